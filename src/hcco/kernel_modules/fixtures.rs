//! Objects that this folder's tests share.

use plimsoll_api::kernel_modules::{Module, ModuleEntry};
use serde_json::{from_value, json};

use super::valid_module::ValidModule;
use super::worker_pod::WorkerPod;
use crate::guest::SlimNode;

pub const BOOT: &str = "this-boot";

/// The Ready node `n`, on kernel 6.1.0.
pub fn node() -> SlimNode {
    let status = json!({
        "nodeInfo": {"kernelVersion": "6.1.0", "bootID": BOOT},
        "conditions": [{"type": "Ready", "status": "True"}],
    });
    from_value(json!({"metadata": {"name": "n"}, "status": status})).unwrap()
}

/// The Module `ns/gpu`, which selects every node and has an image for kernel 6.1.0.
pub fn module(version: &str) -> Module {
    let container = json!({
        "version": version,
        "modprobe": {"moduleName": "gpu"},
        "kernelMappings": [{"literal": "6.1.0", "containerImage": "r/gpu:1"}],
    });
    let spec = json!({"moduleLoader": {"container": container}});
    from_value(json!({"metadata": {"namespace": "ns", "name": "gpu"}, "spec": spec})).unwrap()
}

/// [`module`] as loaded on [`node`], in its current boot.
pub fn entry(version: &str) -> ModuleEntry {
    let module = module(version);
    let mut entry = ValidModule::new(&module).unwrap().entry_for(&node()).unwrap();
    entry.boot_id = BOOT.into();
    entry
}

pub fn pod(phase: &str, restarts: i32) -> WorkerPod {
    from_value(json!({"status": {"phase": phase, "containerStatuses": [{"restartCount": restarts}]}}))
        .unwrap()
}
