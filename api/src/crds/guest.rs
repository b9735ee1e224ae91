//! The CRDs of the features that live in guests. Each accepts its upstream project's manifests.

use plimsoll_featuregates::{FeatureGates, Gate};
use serde_json::{Value, json};

use super::{Definition, age_column, column, schema};
use crate::kernel_modules::{Module, ModuleEntries, ModuleSpec, ModuleStatus, NodeModulesConfig};
use crate::os_rollout::{Os, OsInstance, OsInstanceSpec, OsInstanceStatus, OsSpec};
use crate::shared_volumes::{SharedVolume, SharedVolumeSpec, SharedVolumeStatus};

/// The guest CRDs of the given gates.
pub fn guest(gates: &FeatureGates) -> Vec<Value> {
    let of_gate = |gate| match gate {
        Gate::OSRollout => os_rollout(),
        Gate::KernelModules => kernel_modules(),
        Gate::SharedVolumes => shared_volumes(),
        _ => Vec::new(),
    };
    gates.enabled().flat_map(of_gate).collect()
}

fn namespaced(
    short_names: &'static [&'static str],
    properties: Value,
    columns: &[(&str, &str)],
) -> Definition<'static> {
    let columns = columns.iter().map(|(name, path)| column(name, path)).chain([age_column()]).collect();
    Definition { scope: "Namespaced", short_names, properties, columns }
}

fn requiring_spec(mut definition: Value) -> Value {
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["required"] = json!(["spec"]);
    definition
}

/// The OS and OSInstance CRDs.
pub fn os_rollout() -> Vec<Value> {
    let mut spec = schema::of::<OsSpec>();
    spec["required"] = json!(["opstype", "osversion", "maxunavailable"]);
    spec["properties"]["opstype"]["enum"] = json!(["upgrade", "config", "rollback"]);
    spec["properties"]["imagetype"]["enum"] = json!(["disk", "docker", "containerd"]);
    spec["properties"]["executionmode"]["enum"] = json!(["parallel", "serial"]);
    let instance =
        json!({"spec": schema::of::<OsInstanceSpec>(), "status": schema::of::<OsInstanceStatus>()});
    vec![
        requiring_spec(
            namespaced(
                &[],
                json!({"spec": spec}),
                &[("Operation", ".spec.opstype"), ("Version", ".spec.osversion")],
            )
            .of::<Os>(),
        ),
        namespaced(
            &[],
            instance,
            &[("Status", ".spec.nodestatus"), ("Failure", r".metadata.annotations.plimsoll\.dev/failure")],
        )
        .of::<OsInstance>(),
    ]
}

/// The Module and NodeModulesConfig CRDs.
pub fn kernel_modules() -> Vec<Value> {
    let mut spec = schema::of::<ModuleSpec>();
    spec["required"] = json!(["selector"]);
    spec["properties"]["moduleLoader"]["properties"]["container"]["x-kubernetes-validations"] = json!([{
        "rule": "has(self.version) == has(oldSelf.version)",
        "message": "version cannot be added or removed: create a new Module",
    }]);
    let columns = [
        ("Version", ".spec.moduleLoader.container.version"),
        ("Refused", r".metadata.annotations.plimsoll\.dev/refused"),
    ];
    let entries = json!({"spec": schema::of::<ModuleEntries>(), "status": schema::of::<ModuleEntries>()});
    vec![
        requiring_spec(
            namespaced(&[], json!({"spec": spec, "status": schema::of::<ModuleStatus>()}), &columns)
                .of::<Module>(),
        ),
        Definition { scope: "Cluster", ..namespaced(&["nmc"], entries, &[]) }.of::<NodeModulesConfig>(),
    ]
}

/// The SharedVolume CRD.
pub fn shared_volumes() -> Vec<Value> {
    let mut spec = schema::of::<SharedVolumeSpec>();
    spec["required"] = json!(["fileSystemID", "accessPointID"]);
    spec["properties"]["fileSystemID"]["pattern"] = json!("^fs-[0-9a-f]{8,40}$");
    spec["properties"]["accessPointID"]["pattern"] = json!("^fsap-[0-9a-f]{8,40}$");
    spec["x-kubernetes-validations"] =
        json!([{"rule": "self == oldSelf", "message": "the IDs cannot change: create a new SharedVolume"}]);
    let columns = [
        ("File System", ".spec.fileSystemID"),
        ("Access Point", ".spec.accessPointID"),
        ("Phase", ".status.phase"),
        ("Claim", ".status.claimRef.name"),
        ("Message", ".status.message"),
    ];
    vec![requiring_spec(
        namespaced(&["sv"], json!({"spec": spec, "status": schema::of::<SharedVolumeStatus>()}), &columns)
            .of::<SharedVolume>(),
    )]
}
