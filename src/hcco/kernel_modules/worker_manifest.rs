//! Builds the pod that runs one job. No I/O.

use kube::Resource;
use plimsoll_api::annotations::{FIRMWARE_DIR, MANAGED_BY, PLIMSOLL};
use plimsoll_api::kernel_modules::{Modprobe, NodeModulesConfig};
use serde_json::{Value, json};

use super::worker_pod::{ACTION, ENTRY, FALLBACK_NAMESPACE, FINALIZER, Job};
use crate::guest::SlimNode;
use crate::k8s::sha256;

const HASH: &str = "kmm.node.kubernetes.io/worker-hash";
const CONFIG: &str = "kmm.node.kubernetes.io/worker-config";
const TOLERATIONS: &str = "kmm.node.kubernetes.io/worker-tolerations";

/// Paths are arguments, never part of the script.
const EXTRACT: &str =
    r#"for path in "$@"; do mkdir -p "/tmp$path" && cp -R "$path/." "/tmp$path" || exit 1; done"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    ModuleNamespace,
    /// The Module's service account and pull secret do not exist there.
    FallbackNamespace,
}

impl Placement {
    pub fn namespace(self, job: &Job) -> &str {
        match self {
            Self::ModuleNamespace => &job.entry.namespace,
            Self::FallbackNamespace => FALLBACK_NAMESPACE,
        }
    }
}

/// What all of a guest's workers share.
pub struct WorkerSettings<'a> {
    pub image: &'a str,
    pub firmware_dir: &'a str,
}

pub fn manifest(
    job: &Job,
    node: &SlimNode,
    owner: &NodeModulesConfig,
    settings: &WorkerSettings,
    placement: Placement,
) -> Value {
    let action = if job.is_load { "Load" } else { "Unload" };
    json!({
        "metadata": {
            "namespace": placement.namespace(job),
            "name": pod_name(job, node, placement),
            "annotations": annotations(job, settings),
            "labels": {
                "kmm.node.kubernetes.io/module.name": job.entry.name,
                ACTION: action,
                MANAGED_BY: PLIMSOLL,
            },
            "finalizers": [FINALIZER],
            "ownerReferences": owner.controller_owner_ref(&()).map(|owner| [owner]),
        },
        "spec": pod_spec(job, node, settings, placement),
    })
}

fn pod_name(job: &Job, node: &SlimNode, placement: Placement) -> String {
    let name = format!("kmm-worker-{}-{}", node.name(), job.entry.name);
    if placement == Placement::ModuleNamespace && name.len() <= 253 {
        return name;
    }
    let hash = sha256(format!("{} {}", node.name(), job.key()));
    format!("kmm-worker-{}", &hash[..20])
}

fn annotations(job: &Job, settings: &WorkerSettings) -> Value {
    let entry = &job.entry;
    let entry_json = json!(entry).to_string();
    let hash = sha256(format!("{} {entry_json}", job.is_load));
    let mut annotations = json!({
        ENTRY: entry_json,
        CONFIG: serde_saphyr::to_string(&entry.config).unwrap_or_default(),
        TOLERATIONS: serde_saphyr::to_string(&entry.tolerations).unwrap_or_default(),
        HASH: hash[..16],
    });
    if job.is_load && !entry.version.is_empty() {
        annotations["kmm.node.kubernetes.io/worker-module-version"] = json!(entry.version);
    }
    if job.has_firmware() {
        annotations[FIRMWARE_DIR] = json!(settings.firmware_dir);
    }
    let order = &entry.config.modprobe.modules_loading_order;
    if !order.is_empty() {
        annotations["kmm.node.kubernetes.io/modules-order"] = json!(order.join(","));
    }
    annotations
}

fn pod_spec(job: &Job, node: &SlimNode, settings: &WorkerSettings, placement: Placement) -> Value {
    let entry = &job.entry;
    let config = &entry.config;
    let is_fallback = placement == Placement::FallbackNamespace;
    let service_account = if is_fallback { "default" } else { entry.service_account_name.as_str() };
    let pull_policy = if is_fallback { "IfNotPresent" } else { config.image_pull_policy.as_str() };
    let pull_secret = if is_fallback { None } else { entry.image_repo_secret.as_ref() };
    // No taint may keep a module from being unloaded.
    let tolerations = if job.is_load { json!(entry.tolerations) } else { json!([{"operator": "Exists"}]) };
    let verb = if job.is_load { "load" } else { "unload" };
    let mut args = vec!["worker", "kmod", verb, "/etc/kmm-worker/config.yaml"];
    if job.has_firmware() {
        args.extend(["--firmware-dir", settings.firmware_dir]);
    }
    let volumes = volumes(job, settings);
    // KMM's.
    let resources =
        json!({"requests": {"cpu": "500m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "128Mi"}});

    let extractor = json!({
        "name": "image-extractor",
        "image": config.container_image,
        "command": extract_command(&config.modprobe, node),
        "imagePullPolicy": pull_policy,
        "resources": resources,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "image", "mountPath": "/tmp"}],
    });
    let worker = json!({
        "name": "worker",
        "image": settings.image,
        "resources": resources,
        "securityContext": security_context(job),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "args": args,
        "volumeMounts": volumes.iter().map(Volume::mount).collect::<Value>(),
    });
    json!({
        "nodeName": node.name(),
        "restartPolicy": "OnFailure",
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 0,
        "serviceAccountName": service_account,
        "imagePullSecrets": pull_secret.map(|secret| [secret]),
        "tolerations": tolerations,
        "initContainers": [extractor],
        "containers": [worker],
        "volumes": volumes.iter().map(Volume::definition).collect::<Value>(),
    })
}

/// Copies the modules for the node's kernel, and any firmware, out of the module's image.
fn extract_command(modprobe: &Modprobe, node: &SlimNode) -> Vec<String> {
    let kernel = &node.status.node_info.kernel_version;
    let mut command = Vec::from(["/bin/sh", "-c", EXTRACT, "sh"].map(String::from));
    command.push(absolute(&format!("{}/lib/modules/{kernel}", modprobe.dir_name)));
    if !modprobe.firmware_path.is_empty() {
        command.push(absolute(&modprobe.firmware_path));
    }
    command
}

fn absolute(path: &str) -> String {
    format!("/{}", path.trim_matches('/'))
}

/// Setting the kernel's firmware path needs a writable /sys, and so a privileged container.
fn security_context(job: &Job) -> Value {
    if job.is_load && job.has_firmware() {
        json!({"privileged": true, "runAsUser": 0})
    } else {
        json!({"runAsUser": 0, "capabilities": {"add": ["SYS_MODULE"]}, "seLinuxOptions": {"type": "spc_t"}})
    }
}

struct Volume<'a> {
    name: &'static str,
    mount_path: &'a str,
    read_only: bool,
    source: Value,
}

impl Volume<'_> {
    fn definition(&self) -> Value {
        let mut volume = self.source.clone();
        volume["name"] = json!(self.name);
        volume
    }

    fn mount(&self) -> Value {
        json!({"name": self.name, "mountPath": self.mount_path, "readOnly": self.read_only})
    }
}

fn volumes<'a>(job: &Job, settings: &WorkerSettings<'a>) -> Vec<Volume<'a>> {
    let host_modules = json!({"hostPath": {"path": "/lib/modules", "type": "Directory"}});
    let config_field = json!({"fieldPath": format!("metadata.annotations['{CONFIG}']")});
    let mut volumes = vec![
        Volume { name: "image", mount_path: "/tmp", read_only: false, source: json!({"emptyDir": {}}) },
        Volume {
            name: "config",
            mount_path: "/etc/kmm-worker",
            read_only: false,
            source: json!({"downwardAPI": {"items": [{"path": "config.yaml", "fieldRef": config_field}]}}),
        },
        Volume { name: "modules", mount_path: "/lib/modules", read_only: true, source: host_modules.clone() },
        // KMM's guide has images link to it, for the in-tree modules that theirs depend on.
        Volume {
            name: "host-modules",
            mount_path: "/host/lib/modules",
            read_only: true,
            source: host_modules,
        },
    ];
    if job.has_firmware() {
        volumes.push(Volume {
            name: "firmware",
            // The same path on both sides, because the worker points the kernel at it.
            mount_path: settings.firmware_dir,
            read_only: false,
            source: json!({"hostPath": {"path": settings.firmware_dir, "type": "DirectoryOrCreate"}}),
        });
    }
    volumes
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;
    use crate::hcco::kernel_modules::fixtures::{entry, node};
    use crate::hcco::kernel_modules::worker_pod::WorkerPod;

    fn build(job: &Job, placement: Placement) -> Value {
        let settings = WorkerSettings { image: "worker:1", firmware_dir: "/lib/firmware" };
        manifest(job, &node(), &NodeModulesConfig::default(), &settings, placement)
    }

    #[test]
    fn a_job_is_read_back_from_its_pod() {
        for (job, placement) in [
            (Job::load(entry("v1")), Placement::ModuleNamespace),
            (Job::unload(entry("")), Placement::FallbackNamespace),
        ] {
            let pod: WorkerPod = from_value(build(&job, placement)).unwrap();
            assert_eq!(pod.node_name(), Some("n"));
            assert_eq!(Job::of(&pod), Some(job));
        }
    }

    #[test]
    fn a_pod_in_the_fallback_namespace_needs_nothing_from_the_modules() {
        let mut job = Job::unload(entry(""));
        job.entry.service_account_name = "loader".into();
        job.entry.image_repo_secret = from_value(json!({"name": "pull"})).unwrap();
        job.entry.config.image_pull_policy = "Always".into();
        let usual = build(&job, Placement::ModuleNamespace);
        let fallback = build(&job, Placement::FallbackNamespace);
        for (field, in_usual, in_fallback) in [
            ("/metadata/namespace", json!("ns"), json!("kube-system")),
            ("/metadata/name", json!("kmm-worker-n-gpu"), json!("kmm-worker-683fffcd6351af8d8d9c")),
            ("/spec/serviceAccountName", json!("loader"), json!("default")),
            ("/spec/imagePullSecrets", json!([{"name": "pull"}]), Value::Null),
            ("/spec/initContainers/0/imagePullPolicy", json!("Always"), json!("IfNotPresent")),
        ] {
            assert_eq!(usual.pointer(field), Some(&in_usual), "{field}");
            assert_eq!(fallback.pointer(field), Some(&in_fallback), "{field}");
        }
    }

    #[test]
    fn only_a_load_with_firmware_is_privileged() {
        for (is_load, firmware, is_privileged) in
            [(true, "", false), (true, "fw", true), (false, "fw", false)]
        {
            let mut job = Job { is_load, entry: entry("") };
            job.entry.config.modprobe.firmware_path = firmware.into();
            assert_eq!(security_context(&job).get("privileged").is_some(), is_privileged, "{job:?}");
        }
    }
}
