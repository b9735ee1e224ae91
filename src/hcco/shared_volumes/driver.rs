//! The EFS CSI driver's node side, for guests that have none.

use k8s_openapi::api::apps::v1::DaemonSet;
use plimsoll_api::annotations::{KUBELET_ROOT_DIR, MANAGED_BY, PLIMSOLL};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::FIELD_MANAGER;
use super::objects::{CLASS, DRIVER};
use crate::k8s::apply::{Applier, Discovery, Manifest, ObjectId, Outcome, Ownership};
use crate::k8s::decode::MetadataOf;
use crate::k8s::{Client, Error};
use crate::message::count;

pub const NAMESPACE: &str = "kube-system";
pub const DAEMON_SET: &str = "efs-csi-node";
const ACCOUNT: &str = "efs-csi-sa";
const ROLE: &str = "plimsoll-efs-csi-node";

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Installation {
    Unchanged,
    Written,
    /// Another EFS driver is installed, so nothing was applied.
    Foreign,
}

/// The driver's DaemonSet, as it is read back.
pub type DriverPods = MetadataOf<DaemonSet, PodCounts>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodCounts {
    desired_number_scheduled: u32,
    number_ready: u32,
}

/// `None` if each node that should have a ready pod has one.
pub fn why_not_ready(pods: &PodCounts, kubelet_root: &str) -> Option<String> {
    let missing = pods.desired_number_scheduled.saturating_sub(pods.number_ready);
    (missing > 0).then(|| {
        format!(
            "The EFS driver, DaemonSet {NAMESPACE}/{DAEMON_SET}, is not ready on {missing} of {}. If their kubelets' \
             root is not {kubelet_root}, set {KUBELET_ROOT_DIR} on the HostedCluster.",
            count(pods.desired_number_scheduled, "node")
        )
    })
}

pub async fn install(guest: &Client, images: &Images, kubelet_root: &str) -> Result<Installation, Error> {
    let discovery = Discovery::default();
    let mut ours = Vec::new();
    for mut object in objects(images, kubelet_root) {
        let id = ObjectId::of(&object);
        // Only OpenShift has SecurityContextConstraints.
        let Some(location) = discovery.locate(guest, &id).await? else { continue };
        let live = guest.find_metadata::<Value>(&location.path).await?;
        let is_ours = live.is_none_or(|live| live["metadata"]["labels"][MANAGED_BY] == PLIMSOLL);
        if is_ours {
            object["metadata"]["labels"] = json!({MANAGED_BY: PLIMSOLL});
            ours.push((location.path, Manifest::new(object)));
        } else if ["CSIDriver", "DaemonSet"].contains(&&*id.kind) {
            return Ok(Installation::Foreign);
        }
    }
    let applier = Applier { client: guest, manager: FIELD_MANAGER };
    let mut installation = Installation::Unchanged;
    for (path, manifest) in &ours {
        let (outcome, _) = applier.apply(path, manifest, Ownership::Shared).await?;
        if outcome != Outcome::Unchanged {
            installation = Installation::Written;
        }
    }
    Ok(installation)
}

fn objects(images: &Images, kubelet_root: &str) -> [Value; 7] {
    [
        json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "CSIDriver",
            "metadata": {"name": DRIVER},
            "spec": {"attachRequired": false, "podInfoOnMount": false, "volumeLifecycleModes": ["Persistent"]},
        }),
        json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": CLASS},
            "provisioner": DRIVER,
            "reclaimPolicy": "Delete",
            "volumeBindingMode": "Immediate",
        }),
        json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"namespace": NAMESPACE, "name": ACCOUNT},
        }),
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": ROLE},
            "rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch", "patch"]}],
        }),
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": ROLE},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": ROLE},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": ACCOUNT}],
        }),
        security_context_constraints(),
        daemon_set(images, kubelet_root),
    ]
}

fn security_context_constraints() -> Value {
    let any = json!({"type": "RunAsAny"});
    json!({
        "apiVersion": "security.openshift.io/v1",
        "kind": "SecurityContextConstraints",
        "metadata": {"name": "efs-csi-scc"},
        "allowPrivilegedContainer": true,
        "allowHostDirVolumePlugin": true,
        "allowHostNetwork": true,
        "allowHostPorts": true,
        "allowHostIPC": false,
        "allowHostPID": false,
        "readOnlyRootFilesystem": false,
        "allowedCapabilities": ["*"],
        "volumes": ["*"],
        "runAsUser": any,
        "seLinuxContext": any,
        "fsGroup": any,
        "supplementalGroups": any,
        "users": [format!("system:serviceaccount:{NAMESPACE}:{ACCOUNT}")],
    })
}

fn daemon_set(images: &Images, kubelet_root: &str) -> Value {
    let sockets = format!("{kubelet_root}/plugins/{DRIVER}/");
    // As upstream: Fargate runs no DaemonSets, and EFS does not serve hybrid nodes.
    let is_supported = json!({"key": "eks.amazonaws.com/compute-type", "operator": "NotIn", "values": ["fargate", "hybrid"]});
    let nodes = json!({"nodeSelectorTerms": [{"matchExpressions": [is_supported]}]});
    let pod = json!({
        // Without the host's network, a restart of the driver hangs every mount.
        "hostNetwork": true,
        "dnsPolicy": "ClusterFirstWithHostNet",
        "serviceAccountName": ACCOUNT,
        "priorityClassName": "system-node-critical",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": nodes}},
        "tolerations": [{"operator": "Exists"}],
        "containers": containers(images, kubelet_root, &sockets),
        "volumes": [
            host_path("kubelet", kubelet_root, "Directory"),
            host_path("plugin", &sockets, "DirectoryOrCreate"),
            host_path("registration", &format!("{kubelet_root}/plugins_registry/"), "Directory"),
            host_path("efs-state", "/var/run/efs", "DirectoryOrCreate"),
            host_path("efs-config", "/var/amazon/efs", "DirectoryOrCreate"),
            host_path("efs-config-legacy", "/etc/amazon/efs", "DirectoryOrCreate"),
        ],
    });
    let labels = json!({"app": DAEMON_SET});
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"namespace": NAMESPACE, "name": DAEMON_SET},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

fn containers(images: &Images, kubelet_root: &str, sockets: &str) -> Value {
    json!([
        {
            "name": "efs-plugin",
            "image": images.efs_driver_image,
            "args": ["--endpoint=unix:/csi/csi.sock"],
            "securityContext": {"privileged": true},
            "env": [{"name": "CSI_NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
            "livenessProbe": {
                "httpGet": {"path": "/healthz", "port": 9809},
                "initialDelaySeconds": 10,
                "timeoutSeconds": 3,
                "failureThreshold": 5,
            },
            "volumeMounts": [
                {"name": "kubelet", "mountPath": kubelet_root, "mountPropagation": "Bidirectional"},
                mount("plugin", "/csi"),
                mount("efs-state", "/var/run/efs"),
                mount("efs-config", "/var/amazon/efs"),
                mount("efs-config-legacy", "/etc/amazon/efs-legacy"),
            ],
        },
        {
            "name": "csi-driver-registrar",
            "image": images.efs_registrar_image,
            "args": ["--csi-address=/csi/csi.sock", format!("--kubelet-registration-path={sockets}csi.sock")],
            "volumeMounts": [mount("plugin", "/csi"), mount("registration", "/registration")],
        },
        {
            "name": "liveness-probe",
            "image": images.efs_probe_image,
            "args": ["--csi-address=/csi/csi.sock", "--health-port=9809"],
            "volumeMounts": [mount("plugin", "/csi")],
        },
    ])
}

fn host_path(name: &str, path: &str, type_: &str) -> Value {
    json!({"name": name, "hostPath": {"path": path, "type": type_}})
}

fn mount(name: &str, path: &str) -> Value {
    json!({"name": name, "mountPath": path})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::path;

    #[test]
    fn only_the_metadata_and_counts_of_the_daemon_set_are_kept() {
        assert_eq!(path::collection::<DriverPods>("ns"), path::collection::<DaemonSet>("ns"));
        let status = json!({"desiredNumberScheduled": 3, "numberReady": 1});
        let whole = json!({"metadata": {"generation": 2}, "spec": {"template": {}}, "status": status});
        let kept: DriverPods = serde_json::from_value(whole).unwrap();
        assert_eq!(json!(kept), json!({"metadata": {"generation": 2}, "status": status}));
        assert!(why_not_ready(&kept.status, "/k").unwrap().contains("not ready on 2 of 3 nodes"));
        assert_eq!(why_not_ready(&PodCounts::default(), "/k"), None);
    }
}
