//! Uses every public item of release 0.1.0, as a crate that depends on it may.
//!
//! If this stops compiling or fails, the change breaks such crates. Mend the change, not this file.
#![allow(clippy::type_complexity, reason = "signatures are spelled out to pin them")]
#![allow(clippy::unwrap_used, reason = "a failed step is a failed test")]

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use kube::Resource;
use kube::core::{ClusterResourceScope, NamespaceResourceScope, ObjectMeta};
use plimsoll_api::census::{self, EnforcementReport, KubeletCensus, NodeGroup, Problem, VersionGroup};
use plimsoll_api::conditions::{self, Condition, ConditionStatus, reasons};
use plimsoll_api::kernel_modules::{
    self, ImageChoice, KernelMapping, Modprobe, ModprobeArgs, Module, ModuleConfig, ModuleContainer,
    ModuleCounts, ModuleEntries, ModuleEntry, ModuleLoader, ModuleSpec, ModuleStatus, NodeModules,
    NodeModulesConfig, RegistryTls, Toleration, labels,
};
use plimsoll_api::os_rollout::{
    self, Config, ConfigEntry, ConfigSet, NamespacedName, Os, OsInstance, OsInstanceSpec, OsInstanceStatus,
    OsSpec, TimeWindow,
};
use plimsoll_api::release::{self, HistoryEntry, Release, ReleaseSpec, SecretName, VersionStatus};
use plimsoll_api::shared_volumes::{ClaimReference, SharedVolume, SharedVolumeSpec, SharedVolumeStatus};
use plimsoll_api::{
    ClusterConfiguration, HostedCluster, HostedClusterSpec, HostedClusterStatus, HostedControlPlane,
    HostedControlPlaneSpec, HostedControlPlaneStatus, InvalidVersion, NodeConfiguration, SecretKeyReference,
    Version, annotations, crds,
};
use plimsoll_featuregates::{FeatureGates, Gate};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// What nearly every type implements.
trait Data: Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned {}

impl<T: Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned> Data for T {}

macro_rules! implements {
    ($name:ident: $($bound:ident),+) => {{
        fn check<T: Send + Sync + Unpin $(+ $bound)+>() {}
        check::<$name>();
    }};
}

/// Each field is public, and of exactly this type.
macro_rules! fields {
    ($name:ident { $($field:ident: $kind:ty),+ $(,)? }) => {
        $(let _: fn($name) -> $kind = |value| value.$field;)+
    };
}

/// Users can write this struct as a literal, so a new field breaks them too.
macro_rules! only_fields {
    ($name:ident { $($field:ident: $kind:ty),+ $(,)? }) => {
        let _: fn($($kind),+) -> $name = |$($field),+| $name { $($field),+ };
    };
}

#[track_caller]
fn text(constant: &'static str, released: &str) {
    assert_eq!(constant, released);
}

#[track_caller]
fn resource<K: Resource<DynamicType = (), Scope = S>, S>(api_version: &str, kind: &str, plural: &str) {
    assert_eq!(K::api_version(&()), api_version);
    assert_eq!(K::kind(&()), kind);
    assert_eq!(K::plural(&()), plural);
}

fn decode<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

#[test]
fn the_items_of_annotations() {
    text(annotations::MINIMUM_KUBELET_VERSION, "plimsoll.dev/minimum-kubelet-version");
    text(annotations::KUBECONFIG_SECRET, "plimsoll.dev/kubeconfig-secret");
    text(annotations::SERVER, "plimsoll.dev/server");
    text(annotations::EXCLUDE_NODES, "plimsoll.dev/exclude-nodes");
    text(annotations::SKEW_POLICY, "plimsoll.dev/skew-policy");
    text(annotations::ENFORCEMENT, "plimsoll.dev/enforcement");
    text(annotations::GUEST_FEATURES, "plimsoll.dev/guest-features");
    text(annotations::RELEASE_PROFILE, "plimsoll.dev/release-profile");
    text(annotations::RELEASE_FEATURE_SET, "plimsoll.dev/release-feature-set");
    text(annotations::RELEASE_CAPABILITIES, "plimsoll.dev/release-capabilities");
    text(annotations::OLDEST_KUBELET_VERSION, "plimsoll.dev/oldest-kubelet-version");
    text(annotations::KUBELET_CENSUS, "plimsoll.dev/kubelet-census");
    text(annotations::CLUSTER, "hypershift.openshift.io/cluster");
    text(annotations::CLUSTER_UID, "plimsoll.dev/cluster-uid");
    text(annotations::PAUSED_UNTIL, "plimsoll.dev/paused-until");
    text(annotations::LAST_PAUSE, "plimsoll.dev/last-pause");
    text(annotations::INSTALLED, "plimsoll.dev/installed");
    text(annotations::PRUNE, "plimsoll.dev/prune");
    text(annotations::MANAGED_BY, "app.kubernetes.io/managed-by");
    text(annotations::PART_OF, "app.kubernetes.io/part-of");
    text(annotations::PLIMSOLL, "plimsoll");

    let settings: &'static [&'static str] = annotations::SETTINGS;
    for setting in [
        annotations::MINIMUM_KUBELET_VERSION,
        annotations::KUBECONFIG_SECRET,
        annotations::SERVER,
        annotations::EXCLUDE_NODES,
        annotations::SKEW_POLICY,
        annotations::ENFORCEMENT,
        annotations::GUEST_FEATURES,
        annotations::RELEASE_PROFILE,
        annotations::RELEASE_FEATURE_SET,
        annotations::RELEASE_CAPABILITIES,
    ] {
        assert!(settings.contains(&setting), "{setting}");
    }
}

#[test]
fn the_items_of_census() {
    implements!(KubeletCensus: Data, JsonSchema);
    fields!(KubeletCensus {
        settings: BTreeMap<String, String>,
        problem: Option<Problem>,
        oldest: Option<Version>,
        newest: Option<Version>,
        api_server: Option<Version>,
        oldest_api_server: Option<Version>,
        versions: Vec<VersionGroup>,
        other: u32,
        unparsable: NodeGroup,
        unreported: NodeGroup,
        excluded: u32,
        enforcement: Option<EnforcementReport>,
    });
    implements!(NodeGroup: Data, Eq, JsonSchema);
    only_fields!(NodeGroup { count: u32, names: Vec<String> });
    implements!(VersionGroup: Data, Eq, JsonSchema);
    only_fields!(VersionGroup { version: Version, nodes: NodeGroup });
    implements!(Problem: Data, Eq, JsonSchema, Display);
    fields!(Problem { reason: String, cause: String, since: Option<DateTime<Utc>> });
    implements!(EnforcementReport: Data, Eq, JsonSchema);
    fields!(EnforcementReport {
        minimum: Version,
        action: String,
        armed: Option<Version>,
        reason: String,
        message: String,
    });

    assert_eq!(census::MAX_VERSIONS, 32_usize);
    assert_eq!(census::MAX_NAMES, 3_usize);

    let counted: fn(&KubeletCensus) -> u32 = KubeletCensus::counted;
    let total: fn(&KubeletCensus) -> u32 = KubeletCensus::total;
    let census: KubeletCensus = decode(json!({"other": 2, "excluded": 1}));
    assert_eq!(counted(&census), 2);
    assert_eq!(total(&census), 3);
    let problem: Problem = Problem::new("Reason", "cause");
    assert_eq!(problem, Problem::new("Reason", String::from("cause")));
    assert_eq!(problem.to_string(), "cause");
}

#[test]
fn the_items_of_conditions() {
    implements!(ConditionStatus: Data, Copy, Eq, JsonSchema, Display);
    implements!(Condition: Data, Eq, JsonSchema);
    fields!(Condition {
        type_: String,
        status: ConditionStatus,
        reason: String,
        message: String,
        observed_generation: Option<i64>,
        last_transition_time: Option<String>,
    });

    text(conditions::MINIMUM_KUBELET_VERSION_SATISFIED, "MinimumKubeletVersionSatisfied");
    text(conditions::VALID_CONFIGURATION, "ValidConfiguration");
    text(conditions::KUBELET_VERSION_SKEW_SUPPORTED, "KubeletVersionSkewSupported");
    text(conditions::KUBELETS_ALLOW_UPGRADE, "KubeletsAllowUpgrade");
    text(conditions::MINIMUM_KUBELET_VERSION_ENFORCED, "MinimumKubeletVersionEnforced");
    text(conditions::CLUSTER_VERSION_RELEASE_ACCEPTED, "ClusterVersionReleaseAccepted");
    text(conditions::CLUSTER_VERSION_PROGRESSING, "ClusterVersionProgressing");
    text(conditions::CLUSTER_VERSION_SUCCEEDING, "ClusterVersionSucceeding");
    text(conditions::NODE_ROLLOUT_SUCCEEDING, "NodeRolloutSucceeding");
    text(conditions::KERNEL_MODULES_MANAGED, "KernelModulesManaged");
    text(conditions::SHARED_VOLUMES_MANAGED, "SharedVolumesManaged");
    text(reasons::AS_EXPECTED, "AsExpected");
    text(reasons::NO_MINIMUM, "NoMinimum");
    text(reasons::NO_NODES, "NoNodes");
    text(reasons::KUBELET_TOO_OLD, "KubeletTooOld");
    text(reasons::KUBELET_TOO_NEW, "KubeletTooNew");
    text(reasons::INVALID_MINIMUM, "InvalidMinimum");
    text(reasons::INVALID_CONFIGURATION, "InvalidConfiguration");
    text(reasons::WAITING_FOR_CENSUS, "WaitingForCensus");
    text(reasons::GUEST_UNREACHABLE, "GuestUnreachable");
    text(reasons::INVALID_KUBECONFIG, "InvalidKubeconfig");
    text(reasons::INVALID_SETTING, "InvalidSetting");
    text(reasons::KUBELET_VERSION_UNKNOWN, "KubeletVersionUnknown");
    text(reasons::RECONCILIATION_PAUSED, "ReconciliationPaused");
    text(reasons::ENFORCEMENT_OFF, "EnforcementOff");
    text(reasons::WARN_ONLY, "WarnOnly");
    text(reasons::WAITING_FOR_NODES, "WaitingForNodes");
    text(reasons::ABOVE_API_SERVER, "AboveAPIServer");
    text(reasons::UNSUPPORTED, "Unsupported");
    text(reasons::RETRIEVING_PAYLOAD, "RetrievingPayload");
    text(reasons::RETRIEVE_PAYLOAD_FAILED, "RetrievePayloadFailed");
    text(reasons::PAYLOAD_LOADED, "PayloadLoaded");
    text(reasons::NO_RELEASE, "NoRelease");
    text(reasons::UPDATE_PAYLOAD_RESOURCE_INVALID, "UpdatePayloadResourceInvalid");
    text(reasons::UPDATE_PAYLOAD_RESOURCE_FORBIDDEN, "UpdatePayloadResourceForbidden");
    text(reasons::UPDATE_PAYLOAD_RESOURCE_NOT_FOUND, "UpdatePayloadResourceNotFound");
    text(reasons::UPDATE_PAYLOAD_RESOURCE_TYPE_MISSING, "UpdatePayloadResourceTypeMissing");
    text(reasons::UPDATE_PAYLOAD_FAILED, "UpdatePayloadFailed");
    text(reasons::WORKLOAD_NOT_AVAILABLE, "WorkloadNotAvailable");
    text(reasons::WORKLOAD_NOT_PROGRESSING, "WorkloadNotProgressing");
    text(reasons::CLUSTER_OPERATOR_NOT_AVAILABLE, "ClusterOperatorNotAvailable");
    text(reasons::CLUSTER_OPERATOR_DEGRADED, "ClusterOperatorDegraded");
    text(reasons::PROGRESSING, "Progressing");
    text(reasons::UPSTREAM_OPERATOR_PRESENT, "UpstreamOperatorPresent");
    text(reasons::GUEST_REQUEST_FAILED, "GuestRequestFailed");
    text(reasons::NODE_FAILED, "NodeFailed");
    text(reasons::INVALID_ROLLOUT, "InvalidRollout");
    text(reasons::INVALID_MODULE, "InvalidModule");
    text(reasons::VOLUME_FAILED, "VolumeFailed");

    // With no wildcard: a user's match may have none either.
    let name = |status: ConditionStatus| match status {
        ConditionStatus::True => "True",
        ConditionStatus::False => "False",
        ConditionStatus::Unknown => "Unknown",
    };
    for status in [ConditionStatus::True, ConditionStatus::False, ConditionStatus::Unknown] {
        assert_eq!(status.to_string(), name(status));
        assert_eq!(json!(status), json!(name(status)));
    }
    assert_eq!(ConditionStatus::default(), ConditionStatus::Unknown);

    let find: for<'a> fn(&'a [Condition], &str) -> Option<&'a Condition> = conditions::find;
    let borrowed: Condition = Condition::new("Type", ConditionStatus::True, "Reason", "message");
    let owned = [Condition::new("Type", ConditionStatus::True, "Reason", String::from("message"))];
    assert_eq!(find(&owned, "Type"), Some(&borrowed));
}

#[test]
fn the_items_of_hosted() {
    implements!(HostedCluster: Data);
    only_fields!(HostedCluster {
        metadata: ObjectMeta,
        spec: HostedClusterSpec,
        status: HostedClusterStatus,
    });
    implements!(HostedClusterSpec: Data, JsonSchema);
    fields!(HostedClusterSpec {
        paused_until: Option<String>,
        release: ReleaseSpec,
        pull_secret: SecretName,
        configuration: ClusterConfiguration,
    });
    implements!(ClusterConfiguration: Data, JsonSchema);
    fields!(ClusterConfiguration { node: NodeConfiguration });
    implements!(NodeConfiguration: Data, JsonSchema);
    fields!(NodeConfiguration { minimum_kubelet_version: Option<String> });
    implements!(HostedClusterStatus: Data, JsonSchema);
    fields!(HostedClusterStatus {
        oldest_kubelet_version: Option<Version>,
        version: Option<VersionStatus>,
        conditions: Vec<Condition>,
    });
    implements!(HostedControlPlane: Data);
    only_fields!(HostedControlPlane {
        metadata: ObjectMeta,
        spec: HostedControlPlaneSpec,
        status: HostedControlPlaneStatus,
    });
    implements!(HostedControlPlaneSpec: Data, JsonSchema);
    fields!(HostedControlPlaneSpec {
        release_image: String,
        pull_secret: Option<SecretName>,
        paused_until: Option<String>,
        configuration: ClusterConfiguration,
    });
    implements!(HostedControlPlaneStatus: Data, JsonSchema);
    fields!(HostedControlPlaneStatus {
        oldest_kubelet_version: Option<Version>,
        kubelets: Option<KubeletCensus>,
        version_status: Option<VersionStatus>,
        kube_config: Option<SecretKeyReference>,
        conditions: Vec<Condition>,
    });
    implements!(SecretKeyReference: Data, Eq);
    only_fields!(SecretKeyReference { name: String, key: String });

    text(plimsoll_api::GROUP, "hypershift.openshift.io");
    text(plimsoll_api::API_VERSION, "v1beta1");

    let namespace_of: fn(&str, &str) -> String = plimsoll_api::control_plane_namespace;
    assert_eq!(namespace_of("clusters", "prod.eu"), "clusters-prod-eu");
    resource::<HostedCluster, NamespaceResourceScope>(
        "hypershift.openshift.io/v1beta1",
        "HostedCluster",
        "hostedclusters",
    );
    resource::<HostedControlPlane, NamespaceResourceScope>(
        "hypershift.openshift.io/v1beta1",
        "HostedControlPlane",
        "hostedcontrolplanes",
    );
}

#[test]
fn the_items_of_kernel_modules() {
    implements!(NodeModules: Data);
    fields!(NodeModules {
        boot_id: String,
        loaded: Vec<String>,
        pending: Vec<String>,
        unmapped: Vec<String>,
    });
    implements!(Module: Data);
    only_fields!(Module { metadata: ObjectMeta, spec: ModuleSpec, status: ModuleStatus });
    implements!(ModuleSpec: Data, JsonSchema);
    fields!(ModuleSpec {
        selector: BTreeMap<String, String>,
        tolerations: Vec<Toleration>,
        image_repo_secret: Option<SecretName>,
        module_loader: ModuleLoader,
        device_plugin: Value,
        dra: Value,
        image_rebuild_trigger_generation: Option<i64>,
    });
    implements!(ModuleLoader: Data, JsonSchema);
    fields!(ModuleLoader { service_account_name: String, container: ModuleContainer });
    implements!(ModuleContainer: Data, JsonSchema);
    fields!(ModuleContainer {
        kernel_mappings: Vec<KernelMapping>,
        version: String,
        image_pull_policy: String,
        modprobe: Modprobe,
        defaults: ImageChoice,
    });
    implements!(KernelMapping: Data, JsonSchema);
    fields!(KernelMapping { literal: String, regexp: String, overrides: ImageChoice });
    implements!(ImageChoice: Data, JsonSchema);
    fields!(ImageChoice {
        container_image: String,
        in_tree_module_to_remove: String,
        in_tree_modules_to_remove: Option<Vec<String>>,
        registry_tls: Option<RegistryTls>,
        build: Value,
        sign: Value,
    });
    implements!(RegistryTls: Data, JsonSchema);
    fields!(RegistryTls { insecure: bool, insecure_skip_tls_verify: bool });
    implements!(Modprobe: Data, JsonSchema);
    fields!(Modprobe {
        module_name: String,
        parameters: Vec<String>,
        dir_name: String,
        args: ModprobeArgs,
        raw_args: ModprobeArgs,
        firmware_path: String,
        modules_loading_order: Vec<String>,
    });
    implements!(ModprobeArgs: Data, JsonSchema);
    fields!(ModprobeArgs { load: Vec<String>, unload: Vec<String> });
    implements!(Toleration: Data, JsonSchema);
    fields!(Toleration {
        key: String,
        operator: String,
        value: String,
        effect: String,
        toleration_seconds: Option<i64>,
    });
    implements!(ModuleStatus: Data, JsonSchema);
    fields!(ModuleStatus { module_loader: Option<ModuleCounts> });
    implements!(ModuleCounts: Data, JsonSchema);
    only_fields!(ModuleCounts {
        nodes_matching_selector_number: i32,
        desired_number: i32,
        available_number: i32,
    });
    implements!(NodeModulesConfig: Data);
    only_fields!(NodeModulesConfig { metadata: ObjectMeta, spec: ModuleEntries, status: ModuleEntries });
    implements!(ModuleEntries: Data, JsonSchema);
    fields!(ModuleEntries { modules: Vec<ModuleEntry> });
    implements!(ModuleEntry: Data, JsonSchema);
    fields!(ModuleEntry {
        namespace: String,
        name: String,
        service_account_name: String,
        image_repo_secret: Option<SecretName>,
        tolerations: Vec<Toleration>,
        version: String,
        config: ModuleConfig,
        boot_id: String,
    });
    implements!(ModuleConfig: Data, JsonSchema);
    fields!(ModuleConfig {
        kernel_version: String,
        container_image: String,
        image_pull_policy: String,
        insecure_pull: bool,
        in_tree_modules_to_remove: Vec<String>,
        modprobe: Modprobe,
    });

    text(labels::PREFIX, "kmm.node.kubernetes.io/");
    text(kernel_modules::NODE_MODULES, "plimsoll.dev/modules");

    let key = |of: fn(&str, &str) -> String| of("ns", "gpu");
    assert_eq!(key(labels::ready), "kmm.node.kubernetes.io/ns.gpu.ready");
    assert_eq!(key(labels::version_ready), "kmm.node.kubernetes.io/ns.gpu.version.ready");
    assert_eq!(key(labels::version_module), "kmm.node.kubernetes.io/version-module.ns.gpu");
    assert_eq!(key(labels::version_worker_pod), "beta.kmm.node.kubernetes.io/version-worker-pod.ns.gpu");
    assert_eq!(key(labels::version_schedule_pod), "beta.kmm.node.kubernetes.io/version-schedule-pod.ns.gpu");
    assert_eq!(key(labels::device_plugin_ready), "kmm.node.kubernetes.io/ns.gpu.device-plugin-ready");
    let parse: fn(&str) -> Option<(&str, &str)> = labels::parse_version_ready;
    assert_eq!(parse("kmm.node.kubernetes.io/ns.gpu.version.ready"), Some(("ns", "gpu")));
    resource::<Module, NamespaceResourceScope>("kmm.sigs.x-k8s.io/v1beta1", "Module", "modules");
    resource::<NodeModulesConfig, ClusterResourceScope>(
        "kmm.sigs.x-k8s.io/v1beta1",
        "NodeModulesConfig",
        "nodemodulesconfigs",
    );
}

#[test]
fn the_items_of_os_rollout() {
    implements!(Os: Data);
    only_fields!(Os { metadata: ObjectMeta, spec: OsSpec });
    implements!(OsSpec: Data, JsonSchema);
    fields!(OsSpec {
        opstype: String,
        osversion: String,
        imagetype: String,
        imageurl: String,
        containerimage: String,
        checksum: String,
        flag_safe: bool,
        mtls: bool,
        cacert: String,
        clientcert: String,
        clientkey: String,
        maxunavailable: i64,
        evictpodforce: bool,
        nodeselector: String,
        timewindow: Option<TimeWindow>,
        executionmode: String,
        timeinterval: Option<i64>,
        upgradeconfigs: ConfigSet,
        sysconfigs: ConfigSet,
    });
    implements!(TimeWindow: Data, JsonSchema);
    fields!(TimeWindow { starttime: String, endtime: String });
    implements!(ConfigSet: Data, JsonSchema);
    fields!(ConfigSet { version: String, configs: Vec<Config> });
    implements!(Config: Data, JsonSchema);
    fields!(Config { model: String, configpath: String, contents: Vec<ConfigEntry> });
    implements!(ConfigEntry: Data, JsonSchema);
    fields!(ConfigEntry { key: String, value: Value, operation: String });
    implements!(OsInstance: Data);
    only_fields!(OsInstance { metadata: ObjectMeta, spec: OsInstanceSpec, status: OsInstanceStatus });
    implements!(OsInstanceSpec: Data, JsonSchema);
    fields!(OsInstanceSpec {
        nodestatus: String,
        namespacedname: Option<NamespacedName>,
        upgradeconfigs: ConfigSet,
        sysconfigs: ConfigSet,
    });
    implements!(OsInstanceStatus: Data, JsonSchema);
    fields!(OsInstanceStatus { upgradeconfigs: ConfigSet, sysconfigs: ConfigSet });
    implements!(NamespacedName: Data, JsonSchema);
    only_fields!(NamespacedName { namespace: String, name: String });

    text(os_rollout::INSTANCE_NAMESPACE, "default");
    text(os_rollout::UPGRADING, "upgrade.openeuler.org/upgrading");
    text(os_rollout::CONFIGURING, "upgrade.openeuler.org/configuring");
    text(os_rollout::SERIAL, "upgrade.openeuler.org/serial");
    text(os_rollout::NODE_SELECTOR, "upgrade.openeuler.org/node-selector");
    text(os_rollout::INSTANCE_NODE, "upgrade.openeuler.org/osinstance-node");
    text(os_rollout::CORDONED, "plimsoll.dev/cordoned-for-rollout");
    text(os_rollout::FAILURE, "plimsoll.dev/failure");
    text(os_rollout::ASSIGNED_AT, "plimsoll.dev/assigned-at");
    text(os_rollout::RELEASED_AT, "plimsoll.dev/released-at");
    text(os_rollout::STAGED, "plimsoll.dev/staged");
    text(os_rollout::ACTIVATED, "plimsoll.dev/activated");
    text(os_rollout::ACTIVATED_IN, "plimsoll.dev/activated-in");
    text(os_rollout::AWAITED_MODULES, "plimsoll.dev/awaited-modules");
    text(os_rollout::IDLE, "idle");
    text(os_rollout::CONFIG, "config");
    text(os_rollout::UPGRADE, "upgrade");
    text(os_rollout::ROLLBACK, "rollback");

    let _: fn(&OsSpec) -> ConfigSet = OsSpec::sysconfigs_for_node;
    let _: fn(&OsInstance) -> bool = OsInstance::is_assigned;
    let _: for<'a> fn(&'a OsInstance, &str) -> Option<&'a str> = OsInstance::mark;
    let _: fn(&OsInstance) -> Option<(DateTime<Utc>, &str, &str)> = OsInstance::activation;
    let _: fn(&OsInstance, &str, Option<&str>) -> OsInstance = OsInstance::marked;
    let _: fn(&OsInstance, DateTime<Utc>) -> OsInstance = OsInstance::released;
    resource::<Os, NamespaceResourceScope>("upgrade.openeuler.org/v1alpha1", "OS", "os");
    resource::<OsInstance, NamespaceResourceScope>(
        "upgrade.openeuler.org/v1alpha1",
        "OSInstance",
        "osinstances",
    );
}

#[test]
fn the_items_of_release() {
    implements!(ReleaseSpec: Data, Eq, JsonSchema);
    fields!(ReleaseSpec { image: String });
    implements!(SecretName: Data, Eq, JsonSchema);
    only_fields!(SecretName { name: String });
    implements!(VersionStatus: Data, JsonSchema);
    fields!(VersionStatus { desired: Release, history: Vec<HistoryEntry>, requested_image: String });
    implements!(Release: Data, JsonSchema);
    fields!(Release {
        version: String,
        image: String,
        digest: String,
        url: String,
        channels: Vec<String>,
        pull_secret: Option<String>,
        profile: Option<String>,
        feature_set: String,
        capabilities: Vec<String>,
    });
    implements!(HistoryEntry: Data, JsonSchema);
    fields!(HistoryEntry {
        state: String,
        started_time: String,
        completion_time: Option<String>,
        version: String,
        image: String,
        digest: String,
        verified: bool,
    });

    assert_eq!(release::MAX_HISTORY, 100_usize);
}

#[test]
fn the_items_of_shared_volumes() {
    implements!(SharedVolume: Data);
    only_fields!(SharedVolume { metadata: ObjectMeta, spec: SharedVolumeSpec, status: SharedVolumeStatus });
    implements!(SharedVolumeSpec: Data, JsonSchema);
    only_fields!(SharedVolumeSpec { file_system_id: String, access_point_id: String });
    implements!(SharedVolumeStatus: Data, JsonSchema);
    fields!(SharedVolumeStatus { phase: String, claim_ref: Option<ClaimReference>, message: String });
    implements!(ClaimReference: Data, JsonSchema);
    only_fields!(ClaimReference { api_group: String, kind: String, name: String });

    resource::<SharedVolume, NamespaceResourceScope>(
        "aws-efs.managed.openshift.io/v1alpha1",
        "SharedVolume",
        "sharedvolumes",
    );
}

#[test]
fn the_items_of_version() {
    implements!(Version: Data, Copy, Eq, PartialOrd, Ord, Hash, Display, FromStr, JsonSchema);
    only_fields!(Version { major: u32, minor: u32, patch: u32 });
    implements!(InvalidVersion: Clone, Debug, PartialEq, Eq, Error);

    const VERSION: Version = Version::new(1, 32, 9);
    let _: fn(u32, u32, u32) -> Version = Version::new;
    let from_reported: fn(&str) -> Option<Version> = Version::from_reported;
    let parse: fn(&str) -> Result<Version, InvalidVersion> = Version::from_str;
    assert_eq!(from_reported("v1.32.9+k3s1"), Some(VERSION));
    assert_eq!(parse("1.32.9"), Ok(VERSION));
    assert!(matches!(parse("1.32"), Err(InvalidVersion { .. })));
    assert_eq!(VERSION.to_string(), "1.32.9");
    assert_eq!(json!(VERSION), json!("1.32.9"));
}

#[test]
fn the_items_of_crds() {
    let management: fn(&FeatureGates) -> Vec<Value> = crds::management;
    let guest: fn(&FeatureGates) -> Vec<Value> = crds::guest;
    let missing_fields: fn(&Value, &FeatureGates) -> Vec<String> = crds::missing_fields;
    let name_of: fn() -> String = crds::name_of::<HostedCluster>;
    let gates: FeatureGates = Gate::ALL.iter().copied().collect();
    let defines = |definitions: Vec<Value>, name: &str| {
        definitions.iter().any(|definition| definition["metadata"]["name"] == name)
    };

    assert_eq!(name_of(), "hostedclusters.hypershift.openshift.io");
    assert!(defines(management(&gates), "hostedclusters.hypershift.openshift.io"));
    assert!(defines(management(&gates), "hostedcontrolplanes.hypershift.openshift.io"));
    assert!(missing_fields(&management(&gates)[0], &gates).is_empty());

    let of_features: [(Vec<Value>, &str); 5] = [
        (crds::os_rollout(), "os.upgrade.openeuler.org"),
        (crds::os_rollout(), "osinstances.upgrade.openeuler.org"),
        (crds::kernel_modules(), "modules.kmm.sigs.x-k8s.io"),
        (crds::kernel_modules(), "nodemodulesconfigs.kmm.sigs.x-k8s.io"),
        (crds::shared_volumes(), "sharedvolumes.aws-efs.managed.openshift.io"),
    ];
    for (of_feature, name) in of_features {
        assert!(defines(of_feature, name), "{name}");
        assert!(defines(guest(&gates), name), "{name}");
    }
}
