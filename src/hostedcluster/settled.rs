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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hostedcluster::trust::Observer;
    use crate::hostedcluster::trust::tests::Fixture;
    use crate::mode::Mode;
    use crate::shard::lease::Coverage;

    fn at_revisions(hc: &str, hcp: &str) -> Fixture {
        let mut cluster = Fixture::new(Mode::Standalone, &["v1.33.0"]);
        cluster.hc.metadata.resource_version = Some(hc.into());
        cluster.hcp.as_mut().unwrap().metadata.resource_version = Some(hcp.into());
        cluster
    }

    fn settle(cluster: &Fixture) -> Option<Settled> {
        let evidence = cluster.decide(Observer::Leases(Coverage::Confirmed));
        Settled::new(&cluster.hc, &cluster.placement(), Resolved::default(), &evidence)
    }

    #[test]
    fn any_other_input_is_judged_again() {
        let settled = settle(&at_revisions("1", "1")).unwrap();
        let with_pools = Resolved { pools: Some(Default::default()), ..Resolved::default() };
        for (case, cluster, resolved, is_same) in [
            ("the same", at_revisions("1", "1"), Resolved::default(), true),
            ("the cluster", at_revisions("2", "1"), Resolved::default(), false),
            ("its control plane", at_revisions("1", "2"), Resolved::default(), false),
            ("no control plane", Fixture { hcp: None, ..at_revisions("1", "1") }, Resolved::default(), false),
            ("its pools", at_revisions("1", "1"), with_pools, false),
        ] {
            assert_eq!(settled.has_inputs(&cluster.hc, &cluster.placement(), &resolved), is_same, "{case}");
        }
    }

    #[test]
    fn a_paused_cluster_is_never_settled() {
        let mut cluster = at_revisions("1", "1");
        cluster.hc.spec.paused_until = Some("2027-01-01T00:00:00Z".into());
        assert!(settle(&cluster).is_none());
    }
}
