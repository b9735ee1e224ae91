//! The EFS CSI driver's node side, for guests that have none.

use plimsoll_api::annotations::{MANAGED_BY, PLIMSOLL};
use serde_json::{Value, json};

use super::objects::{CLASS, DRIVER};
use crate::k8s::apply::{Applier, Discovery, Manifest, ObjectId, Outcome, Tenure};
use crate::k8s::{Client, Error};

pub const NAMESPACE: &str = "kube-system";
pub const DAEMON_SET: &str = "efs-csi-node";
const ACCOUNT: &str = "efs-csi-sa";

#[derive(Clone, clap::Args)]
pub struct Images {
    /// The EFS CSI driver
    #[arg(
        long,
        value_name = "IMAGE",
        default_value = "public.ecr.aws/efs-csi-driver/amazon/aws-efs-csi-driver:v3.4.1"
    )]
    efs_driver_image: String,
    /// Its node registrar
    #[arg(
        long,
        value_name = "IMAGE",
        default_value = "public.ecr.aws/csi-components/csi-node-driver-registrar:v2.17.0-eksbuild.3"
    )]
    efs_registrar_image: String,
    /// Its liveness probe
    #[arg(
        long,
        value_name = "IMAGE",
        default_value = "public.ecr.aws/csi-components/livenessprobe:v2.19.0-eksbuild.3"
    )]
    efs_probe_image: String,
}

/// Returns whether it wrote anything, or `None` if another EFS driver is installed.
pub async fn install(guest: &Client, images: &Images) -> Result<Option<bool>, Error> {
    let (discovery, applier) =
        (Discovery::default(), Applier { client: guest, manager: "plimsoll-shared-volumes" });
    let mut ours = Vec::new();
    for mut object in objects(images) {
        let id = ObjectId::of(&object);
        // Only OpenShift has SecurityContextConstraints.
        let Some(location) = discovery.locate(guest, &id).await? else { continue };
        match guest
            .find_metadata::<Value>(&location.path)
            .await?
            .filter(|live| live["metadata"]["labels"][MANAGED_BY] != PLIMSOLL)
        {
            Some(_) if ["CSIDriver", "DaemonSet"].contains(&&*id.kind) => return Ok(None),
            Some(_) => {}
            None => {
                object["metadata"]["labels"] = json!({MANAGED_BY: PLIMSOLL});
                ours.push((location.path, Manifest::new(object)));
            }
        }
    }
    let mut wrote = false;
    for (path, manifest) in &ours {
        wrote |= applier.apply(path, manifest, Tenure::Shared).await?.0 != Outcome::Unchanged;
    }
    Ok(Some(wrote))
}

fn objects(images: &Images) -> [Value; 7] {
    let (rbac, storage, role) =
        ("rbac.authorization.k8s.io/v1", "storage.k8s.io/v1", json!({"name": "plimsoll-efs-csi-node"}));
    let any = json!({"type": "RunAsAny"});
    [
        json!({"apiVersion": storage, "kind": "CSIDriver", "metadata": {"name": DRIVER},
               "spec": {"attachRequired": false, "podInfoOnMount": false, "volumeLifecycleModes": ["Persistent"]}}),
        json!({"apiVersion": storage, "kind": "StorageClass", "metadata": {"name": CLASS},
               "provisioner": DRIVER, "reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": NAMESPACE, "name": ACCOUNT}}),
        json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": role,
               "rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch", "patch"]}]}),
        json!({"apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": role,
               "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role["name"]},
               "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": ACCOUNT}]}),
        json!({"apiVersion": "security.openshift.io/v1", "kind": "SecurityContextConstraints", "metadata": {"name": "efs-csi-scc"},
               "allowPrivilegedContainer": true, "allowHostDirVolumePlugin": true, "allowHostNetwork": true, "allowHostPorts": true,
               "allowHostIPC": false, "allowHostPID": false, "readOnlyRootFilesystem": false, "allowedCapabilities": ["*"], "volumes": ["*"],
               "runAsUser": any, "seLinuxContext": any, "fsGroup": any, "supplementalGroups": any,
               "users": [format!("system:serviceaccount:{NAMESPACE}:{ACCOUNT}")]}),
        daemon_set(images),
    ]
}

fn daemon_set(images: &Images) -> Value {
    let sockets = format!("/var/lib/kubelet/plugins/{DRIVER}/");
    let volumes = [
        ("kubelet", "/var/lib/kubelet", "Directory"),
        ("plugin", &sockets, "DirectoryOrCreate"),
        ("registration", "/var/lib/kubelet/plugins_registry/", "Directory"),
        ("efs-state", "/var/run/efs", "DirectoryOrCreate"),
        ("efs-config", "/var/amazon/efs", "DirectoryOrCreate"),
        ("efs-config-legacy", "/etc/amazon/efs", "DirectoryOrCreate"),
    ];
    let mount = |name: &str, path: &str| json!({"name": name, "mountPath": path});
    let containers = json!([
        {
            "name": "efs-plugin", "image": images.efs_driver_image, "args": ["--endpoint=unix:/csi/csi.sock"], "securityContext": {"privileged": true},
            "env": [{"name": "CSI_NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
            "livenessProbe": {"httpGet": {"path": "/healthz", "port": 9809}, "initialDelaySeconds": 10, "timeoutSeconds": 3, "failureThreshold": 5},
            "volumeMounts": [
                {"name": "kubelet", "mountPath": "/var/lib/kubelet", "mountPropagation": "Bidirectional"},
                mount("plugin", "/csi"), mount("efs-state", "/var/run/efs"), mount("efs-config", "/var/amazon/efs"),
                mount("efs-config-legacy", "/etc/amazon/efs-legacy"),
            ],
        },
        {
            "name": "csi-driver-registrar", "image": images.efs_registrar_image,
            "args": ["--csi-address=/csi/csi.sock", format!("--kubelet-registration-path={sockets}csi.sock")],
            "volumeMounts": [mount("plugin", "/csi"), mount("registration", "/registration")],
        },
        {
            "name": "liveness-probe", "image": images.efs_probe_image, "args": ["--csi-address=/csi/csi.sock", "--health-port=9809"],
            "volumeMounts": [mount("plugin", "/csi")],
        },
    ]);
    let pod = json!({
        // Without the host's network, a restart of the driver hangs every mount.
        "hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet", "serviceAccountName": ACCOUNT, "priorityClassName": "system-node-critical",
        "nodeSelector": {"kubernetes.io/os": "linux"}, "tolerations": [{"operator": "Exists"}], "containers": containers,
        "volumes": volumes.map(|(name, path, type_)| json!({"name": name, "hostPath": {"path": path, "type": type_}})),
    });
    let labels = json!({"app": DAEMON_SET});
    json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"namespace": NAMESPACE, "name": DAEMON_SET},
           "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}})
}
