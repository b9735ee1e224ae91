//! Settings for many clusters at once.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::conditions::Condition;
use crate::resource::{is_default, resource};

/// Kubelet settings for every HostedCluster that it matches.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct KubeletPolicy {
    pub metadata: ObjectMeta,
    pub spec: KubeletPolicySpec,
    pub status: KubeletPolicyStatus,
}
resource!(
    KubeletPolicy { spec, status },
    ClusterResourceScope,
    "plimsoll.dev",
    "v1alpha1",
    "KubeletPolicy",
    "kubeletpolicies"
);

/// Which clusters a policy is for, and what it sets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct KubeletPolicySpec {
    /// On the HostedClusters' labels. Absent matches all.
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_selector: Option<LabelSelector>,
    /// The HostedClusters' namespaces. Absent matches all.
    #[serde(skip_serializing_if = "is_default")]
    pub namespaces: Option<Vec<String>>,
    /// A floor, such as "1.32.0". A cluster gets the highest of its own and all its policies'.
    #[serde(skip_serializing_if = "is_default")]
    pub minimum_kubelet_version: Option<String>,
    /// Floors that start by themselves.
    #[serde(skip_serializing_if = "is_default")]
    pub schedule: Vec<ScheduledMinimum>,
    /// `kubernetes`, `openshift` or a number of minors.
    #[serde(skip_serializing_if = "is_default")]
    pub skew_policy: Option<String>,
    /// `Deny`, `Warn` or `Off`.
    #[serde(skip_serializing_if = "is_default")]
    pub enforcement: Option<String>,
    /// `Deny`, `Warn` or `Off`.
    #[serde(skip_serializing_if = "is_default")]
    pub upgrade_guard: Option<String>,
}

/// A floor, and when it starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ScheduledMinimum {
    /// The floor.
    pub minimum_kubelet_version: String,
    /// An RFC 3339 time.
    pub from: String,
}

/// How a policy's clusters stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct KubeletPolicyStatus {
    /// The generation that was counted.
    pub observed_generation: i64,
    /// `Ready` says whether the policy is valid.
    pub conditions: Vec<Condition>,
    /// How many it matches.
    pub clusters: u32,
    /// Those that meet their floor.
    pub satisfied: u32,
    /// Those with a kubelet below their floor.
    pub below_minimum: u32,
    /// The rest.
    pub unknown: u32,
    /// Those with a kubelet below one of this policy's floors that has yet to start.
    pub due: u32,
}
