//! The inputs of a pass that found nothing to change. No I/O.
//!
//! A cluster at rest is confirmed twice a minute. Each time its inputs are read again, so a missed
//! wake-up is still made up for, but they are judged again only if they differ.

use kube::ResourceExt;
use plimsoll_api::HostedCluster;

use super::placement::Placement;
use super::{Evidence, Resolved};
use crate::kubelet::Minor;
use crate::waves::ClusterWaves;

pub struct Settled {
    resource_versions: [String; 2],
    resolved: Resolved,
    pub running_minor: Option<Minor>,
    pub waves: ClusterWaves,
}

fn resource_versions(hc: &HostedCluster, placement: &Placement) -> Option<[String; 2]> {
    Some([hc.resource_version()?, placement.live()?.resource_version()?])
}

impl Settled {
    /// `None` unless the guest is observed. A pause, for one, can end with no change to any input.
    pub fn new(
        hc: &HostedCluster,
        placement: &Placement,
        resolved: Resolved,
        evidence: &Evidence,
    ) -> Option<Self> {
        (evidence.obstacle().is_none() && evidence.paused.is_none()).then_some(Self {
            resource_versions: resource_versions(hc, placement)?,
            resolved,
            running_minor: evidence.running_minor(),
            waves: evidence.waves.clone(),
        })
    }

    pub fn has_inputs(&self, hc: &HostedCluster, placement: &Placement, resolved: &Resolved) -> bool {
        resource_versions(hc, placement).as_ref() == Some(&self.resource_versions)
            && self.resolved == *resolved
    }
}
