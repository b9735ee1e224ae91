//! What the managers tell the upgrade guard's admission policies.
//!
//! The policies only compare numbers. A minor is the `y` of 1.y. A rank is that times [`RANKS_PER_MINOR`], plus the patch.

use std::collections::BTreeMap;

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::resource::{is_default, resource};

/// As a minor: it cannot be told.
pub const UNKNOWN: u32 = 0;
/// As a limit: there is none.
pub const UNLIMITED: u32 = 1000;
/// More than any patch.
pub const RANKS_PER_MINOR: u32 = 1_000_000;
/// In the place of a name: any cluster that has not been judged, or any pool.
pub const ANY: &str = "*";

/// One for each shard. It is written after a cluster's entry changes, and to renew it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct GuardHeartbeat {
    pub metadata: ObjectMeta,
    pub spec: GuardHeartbeatSpec,
}
resource!(
    GuardHeartbeat { spec },
    ClusterResourceScope,
    "plimsoll.dev",
    "v1alpha1",
    "GuardHeartbeat",
    "guardheartbeats"
);

/// A shard's clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GuardHeartbeatSpec {
    /// After this RFC 3339 time, every limit here is stale.
    pub valid_until: String,
    /// From `GROUP/KIND/NAMESPACE/NAME` of an object that holds a control plane's version, to its key in `clusters`.
    pub objects: BTreeMap<String, String>,
    /// By `NAMESPACE/NAME` of the HostedCluster.
    pub clusters: BTreeMap<String, GuardedCluster>,
}

/// What one cluster's edits are judged by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GuardedCluster {
    /// `Deny`, `Warn` or `Off`.
    pub action: String,
    /// Replaces the heartbeat's own, while the manager cannot confirm this cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub valid_until: Option<String>,
    /// For its control plane.
    pub limit: GuardLimit,
    /// For its Cluster API topology, if that differs: Cluster API moves some workers on the way.
    #[serde(skip_serializing_if = "is_default")]
    pub topology_limit: Option<GuardLimit>,
    /// Its oldest API server's minor, as last known.
    #[serde(skip_serializing_if = "is_default")]
    pub running: Option<RunningMinor>,
    /// Absent while its pools' edits cannot be judged.
    #[serde(skip_serializing_if = "is_default")]
    pub pools: Option<PoolBounds>,
}

/// How far a control plane may be raised.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GuardLimit {
    /// The highest that is safe, [`UNKNOWN`] or [`UNLIMITED`].
    pub minor: u32,
    /// Who stands in the way of the next, or why it is unknown.
    pub cause: String,
    /// A closed wave sets it, and not the nodes or pools.
    #[serde(skip_serializing_if = "is_default")]
    pub by_wave: bool,
}

/// A minor that is no raise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct RunningMinor {
    pub minor: u32,
    /// When it was first seen. It says nothing of an object that was created later.
    pub since: String,
}

/// The versions that a pool may be given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PoolBounds {
    /// The rank of the oldest kubelet that both the floor and today's skew allow.
    pub lowest: u32,
    /// The rank of each patch floor.
    pub patches: Vec<u32>,
    /// Both, in words.
    pub requirement: String,
    /// By pool, the ranks below these that its nodes still run.
    pub running: BTreeMap<String, Vec<u32>>,
    /// The pools whose provider chooses the patch.
    pub by_minor: Vec<String>,
    /// The pools that do not count.
    pub excluded: Vec<String>,
}
