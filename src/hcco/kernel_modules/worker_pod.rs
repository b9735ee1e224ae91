//! The pod that loads or unloads one module on one node, and what it says afterwards. No I/O.

use k8s_openapi::api::core::v1::Pod;
use kube::{Resource, ResourceExt};
use plimsoll_api::annotations::{MANAGED_BY, PLIMSOLL};
use plimsoll_api::kernel_modules::{ModuleEntry, NodeModulesConfig};
use serde_json::{Value, json};

use crate::guest::SlimNode;
use crate::k8s::{Key, Selector, path};
use crate::text::sha256;

pub const FINALIZER: &str = "kmm.node.kubernetes.io/nodemodulesconfig-reconciler";
/// Where an unloader runs when its Module's namespace is being deleted, and takes no new pods.
pub const REFUGE: &str = "kube-system";
const ACTION: &str = "kmm.node.kubernetes.io/worker-action";
const HASH: &str = "kmm.node.kubernetes.io/worker-hash";
const CONFIG: &str = "kmm.node.kubernetes.io/worker-config";
/// The status entry that success stands for, with the boot in which the pod was made.
const ENTRY: &str = "plimsoll.dev/module-entry";

/// Paths are arguments, never part of the script.
const EXTRACT: &str =
    r#"for path in "$@"; do mkdir -p "/tmp$path" && cp -R "$path/." "/tmp$path" || exit 1; done"#;

pub fn collection() -> String {
    path::with(&path::collection::<Pod>(""), "labelSelector", &format!("{ACTION},{MANAGED_BY}={PLIMSOLL}"))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub is_load: bool,
    pub entry: ModuleEntry,
}

pub fn key_of(entry: &ModuleEntry) -> Key {
    Key::new(&entry.namespace, &entry.name)
}

impl Job {
    /// `None` for a pod that speaks for a Module in another namespace.
    pub fn of(pod: &Pod) -> Option<Self> {
        let entry: ModuleEntry = serde_json::from_str(pod.annotations().get(ENTRY)?).ok()?;
        let is_at_home =
            pod.namespace().is_some_and(|namespace| namespace == entry.namespace || namespace == REFUGE);
        // Anyone can make such a pod, and its name ends up in labels.
        let fits = Selector::is_label_key(&plimsoll_api::kernel_modules::labels::version_schedule_pod(
            &entry.namespace,
            &entry.name,
        ));
        (is_at_home && fits)
            .then(|| Self { is_load: pod.labels().get(ACTION).is_some_and(|action| action == "Load"), entry })
    }

    pub fn pod(&self, node: &SlimNode, owner: &NodeModulesConfig, image: &str, in_refuge: bool) -> Value {
        let (entry, config) = (&self.entry, &self.entry.config);
        let modprobe = &config.modprobe;
        let has_firmware = !modprobe.firmware_path.is_empty();
        let absolute = |path: &str| format!("/{}", path.trim_matches('/'));
        let modules =
            absolute(&format!("{}/lib/modules/{}", modprobe.dir_name, node.status.node_info.kernel_version));
        let extract = ["/bin/sh", "-c", EXTRACT, "sh", &modules]
            .map(String::from)
            .into_iter()
            .chain(has_firmware.then(|| absolute(&modprobe.firmware_path)));

        let mut annotations = json!({
            ENTRY: json!(entry).to_string(),
            CONFIG: serde_saphyr::to_string(config).unwrap_or_default(),
            "kmm.node.kubernetes.io/worker-tolerations": serde_saphyr::to_string(&entry.tolerations).unwrap_or_default(),
            HASH: sha256(format!("{} {}", self.is_load, json!(entry)))[..16],
        });
        if self.is_load && !entry.version.is_empty() {
            annotations["kmm.node.kubernetes.io/worker-module-version"] = json!(entry.version);
        }
        if !modprobe.modules_loading_order.is_empty() {
            annotations["kmm.node.kubernetes.io/modules-order"] =
                json!(modprobe.modules_loading_order.join(","));
        }
        let mut mounts = vec![
            ("image", "/tmp", json!({"emptyDir": {}})),
            (
                "config",
                "/etc/kmm-worker",
                json!({"downwardAPI": {"items": [{"path": "config.yaml", "fieldRef": {"fieldPath": format!("metadata.annotations['{CONFIG}']")}}]}}),
            ),
            (
                "host-modules",
                "/lib/modules",
                json!({"hostPath": {"path": "/lib/modules", "type": "Directory"}}),
            ),
        ];
        mounts.extend(has_firmware.then(|| {
            (
                "firmware",
                "/lib/firmware",
                json!({"hostPath": {"path": "/lib/firmware", "type": "DirectoryOrCreate"}}),
            )
        }));
        let volume = |(name, _, source): &(&str, &str, Value)| {
            let mut volume = source.clone();
            volume["name"] = json!(name);
            volume
        };
        let security = match has_firmware && self.is_load {
            true => json!({"privileged": true, "runAsUser": 0}),
            false => {
                json!({"runAsUser": 0, "capabilities": {"add": ["SYS_MODULE"]}, "seLinuxOptions": {"type": "spc_t"}})
            }
        };

        let mut name = format!("kmm-worker-{}-{}", node.name(), entry.name);
        if in_refuge || name.len() > 253 {
            name = format!("kmm-worker-{}", &sha256(format!("{} {}", node.name(), key_of(entry)))[..20]);
        }
        json!({
            "metadata": {
                "namespace": if in_refuge { REFUGE } else { &entry.namespace }, "name": name, "annotations": annotations,
                "labels": {"kmm.node.kubernetes.io/module.name": entry.name, ACTION: if self.is_load { "Load" } else { "Unload" }, MANAGED_BY: PLIMSOLL},
                "finalizers": [FINALIZER], "ownerReferences": owner.controller_owner_ref(&()).map(|owner| [owner]),
            },
            "spec": {
                "nodeName": node.name(), "restartPolicy": "OnFailure", "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 0,
                "serviceAccountName": if in_refuge { "default" } else { &entry.service_account_name },
                "imagePullSecrets": entry.image_repo_secret.as_ref().filter(|_| !in_refuge).map(|secret| [secret]),
                // No taint may keep a module from being unloaded.
                "tolerations": if self.is_load { json!(entry.tolerations) } else { json!([{"operator": "Exists"}]) },
                "initContainers": [{
                    "name": "image-extractor", "image": config.container_image, "command": extract.collect::<Vec<_>>(),
                    "imagePullPolicy": if in_refuge { "IfNotPresent" } else { &config.image_pull_policy },
                    "volumeMounts": [{"name": "image", "mountPath": "/tmp"}],
                }],
                "containers": [{
                    "name": "worker", "image": image, "securityContext": security, "terminationMessagePolicy": "FallbackToLogsOnError",
                    "args": ["worker", "kmod", if self.is_load { "load" } else { "unload" }, "/etc/kmm-worker/config.yaml"],
                    "volumeMounts": mounts.iter().map(|(name, path, _)| json!({"name": name, "mountPath": path, "readOnly": *name == "host-modules"})).collect::<Value>(),
                }],
                "volumes": mounts.iter().map(volume).collect::<Value>(),
            },
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// Not started, or between failed attempts, so it can be cancelled.
    Idle,
    /// Its first attempt may be changing the kernel right now.
    Running,
    Succeeded,
    Failed,
}

/// modprobe takes milliseconds and a pod's status lags, so any word from the kubelet leaves it open.
pub fn may_have_run(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| {
        status.start_time.is_some() || status.phase.as_deref().is_some_and(|phase| phase != "Pending")
    })
}

pub fn stage_of(pod: &Pod) -> Stage {
    let status = pod.status.clone().unwrap_or_default();
    match status.phase.as_deref() {
        Some("Succeeded") => Stage::Succeeded,
        Some("Failed") => Stage::Failed,
        Some("Running")
            if status.container_statuses.iter().flatten().all(|container| container.restart_count == 0) =>
        {
            Stage::Running
        }
        _ => Stage::Idle,
    }
}
