//! The HostedControlPlane controller: runs each guest's controllers, and bubbles their reports up.

mod bubble_up;
mod cluster;
mod fleet;

use std::collections::BTreeMap;
use std::rc::Rc;

use plimsoll_api::{HostedCluster, HostedControlPlane};
use tokio::sync::watch;

pub use fleet::supervise;

use crate::hcco::Environment;
use crate::k8s::Index;

/// The watches that have failed for a whole grace period: by path, the namespace (`""` for all) and the cause.
pub type BlindSpots = BTreeMap<String, (String, String)>;

/// What every cluster's task shares.
pub struct Fleet {
    pub environment: Environment,
    pub clusters: Rc<Index<HostedCluster>>,
    pub control_planes: Rc<Index<HostedControlPlane>>,
    /// The namespaces of the clusters to serve. Empty means all.
    pub namespaces: Vec<String>,
    /// Guests' controllers run in processes of their own.
    pub external_hcco: bool,
    pub blind_spots: watch::Receiver<BlindSpots>,
}
