//! The HostedControlPlane controller: runs each guest's controllers, and bubbles their reports up.

mod bubble_up;
mod cluster;
mod fleet;
mod presence;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use plimsoll_api::{HostedCluster, HostedControlPlane};
use tokio::sync::watch;

pub use fleet::supervise;

use crate::hcco::Environment;
use crate::k8s::Index;
use crate::shard::{SHARDS, Tenure};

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
    /// A cluster's task runs only while its shard's is held.
    pub tenures: [Tenure; SHARDS],
    pub blind_spots: watch::Receiver<BlindSpots>,
}
