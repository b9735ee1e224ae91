//! The HostedControlPlane controller: runs each guest's controllers, and bubbles their reports up.

mod bubble_up;
mod cluster;
mod fleet;
mod presence;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use plimsoll_api::conditions::Condition;
use plimsoll_api::{HostedCluster, HostedControlPlane};
use tokio::sync::watch;

pub use fleet::supervise;

use crate::hcco::Environment;
use crate::hostedcluster::verdict;
use crate::k8s::{Index, Key};
use crate::shard::{SHARDS, Shard, shard_of};

/// The watches that have failed for a whole grace period: by path, the namespace (`""` for all) and the cause.
pub type BlindSpots = BTreeMap<String, (String, String)>;

/// What every cluster's task shares.
pub struct Fleet {
    pub environment: Environment,
    pub clusters: Rc<Index<HostedCluster>>,
    pub control_planes: Rc<Index<HostedControlPlane>>,
    /// The namespaces of the clusters to serve. Empty means all.
    pub namespaces: Vec<String>,
    /// Present when guests' controllers run in processes of their own.
    pub hcco_leases: Option<Rc<Index<Lease>>>,
    pub lease_duration: Duration,
    /// A cluster's task runs only while its shard is held.
    pub shards: [Shard; SHARDS],
    pub blind_spots: watch::Receiver<BlindSpots>,
}

impl Fleet {
    fn shard_of(&self, cluster: &Key) -> &Shard {
        &self.shards[shard_of(cluster)]
    }

    /// The clusters of a shard that have a verdict stored.
    pub fn judged_in(&self, shard: usize) -> Vec<Key> {
        let is_verdict = |condition: &Condition| verdict::is_verdict(self.environment.mode, &condition.type_);
        let judged =
            self.clusters.all("").into_iter().filter(|hc| hc.status.conditions.iter().any(is_verdict));
        judged.map(|hc| Key::of(&hc.metadata)).filter(|cluster| shard_of(cluster) == shard).collect()
    }
}
