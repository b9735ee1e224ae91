//! Whether the pools that are stored on a control plane may be believed. No I/O.

use kube::ResourceExt;
use plimsoll_api::conditions::{self, NODE_POOL_VERSIONS_SUPPORTED};

use super::{NO_MANAGER, Observer, Stored, UNCONFIRMED};
use crate::kubelet::Pools;
use crate::message::{Reason, Verdict};
use crate::mode::stored_pools;
use crate::settings::excluded_pools;
use crate::shard::lease::Coverage;

const NOT_STORED: &str = "The cluster's current pools have not been stored on its HostedControlPlane yet.";

/// `None` where pools are not judged.
///
/// The manager judges only what it has stored, and says that it waits while that is behind. So a
/// confirmed status also confirms the stored pools, and a command needs no access to the real ones.
pub fn decide(stored: Stored, observer: Observer) -> Option<Result<Pools, Verdict>> {
    let found = stored.placement.live().and_then(stored_pools);
    let coverage = match observer {
        Observer::Manager { resolved, send_down_error, .. } => {
            let current = resolved.pools.as_ref()?;
            let cause = send_down_error
                .map(|error| format!(" The last attempt failed: {error}."))
                .unwrap_or_default();
            return Some(
                found
                    .filter(|found| found == current)
                    .ok_or_else(|| Verdict::waiting(format!("{NOT_STORED}{cause}"))),
            );
        }
        Observer::Leases(coverage) => coverage,
    };
    let condition = conditions::find(&stored.hc.status.conditions, NODE_POOL_VERSIONS_SUPPORTED);
    if condition.is_none() && found.is_none() {
        return None;
    }
    // Any other reason may hide that the stored pools are behind.
    let is_about_pools = |reason| {
        use Reason::{AsExpected, NoPools, PoolTooNew, PoolTooOld, PoolVersionUnknown, PoolsUnreadable};
        [AsExpected, NoPools, PoolTooNew, PoolTooOld, PoolVersionUnknown, PoolsUnreadable].contains(&reason)
    };
    let waiting = condition.filter(|condition| !Reason::of(condition).is_some_and(is_about_pools));
    let found = found.filter(|found| found.excluded == excluded_pools(stored.hc.annotations()));
    Some(match (coverage, waiting) {
        (Coverage::NoManager, _) => Err(Verdict::waiting(NO_MANAGER)),
        (Coverage::Unconfirmed, _) => Err(Verdict::waiting(UNCONFIRMED)),
        (Coverage::Confirmed, Some(condition)) => Err(Verdict::waiting(&condition.message)),
        (Coverage::Confirmed, None) => found.ok_or_else(|| Verdict::waiting(NOT_STORED)),
    })
}

#[cfg(test)]
mod tests {
    use plimsoll_api::Version;
    use plimsoll_api::annotations::EXCLUDE_POOLS;

    use super::*;
    use crate::hcco::Freshness;
    use crate::hostedcluster::trust::tests::Fixture;
    use crate::hostedcluster::{Resolved, verdict};
    use crate::kubelet::Rule;
    use crate::kubelet::pools::tests::pools;
    use crate::mode::{Mode, set_stored_pools};

    fn store(mut cluster: Fixture, stored: Option<&Pools>) -> Fixture {
        set_stored_pools(cluster.hcp.as_mut().unwrap(), stored);
        cluster
    }

    /// With the status that the manager gives it.
    fn judged(stored: Option<&Pools>, current: Option<&Pools>) -> Fixture {
        let mut cluster = store(Fixture::new(Mode::Standalone, &["1.33.0"]), stored);
        let resolved = &Resolved { pools: current.cloned(), ..Resolved::default() };
        let observer = Observer::Manager { freshness: &Freshness::Current, resolved, send_down_error: None };
        cluster.hc.status.conditions = verdict::all(cluster.mode, &cluster.decide(observer));
        cluster
    }

    #[test]
    fn a_command_says_safe_only_of_the_pools_that_the_manager_sees() {
        let [good, old] = ["1.33", "1.31"].map(|version| pools(&[version]));
        let (good, old) = (Some(&good), Some(&old));
        for (case, cluster, in_status, in_command) in [
            ("the gate is off", judged(None, None), None, "AsExpected"),
            ("all is well", judged(good, good), Some("AsExpected"), "AsExpected"),
            ("too old", judged(old, old), Some("PoolTooOld"), "PoolTooOld"),
            ("the write is stuck", judged(good, old), Some("WaitingForCensus"), "WaitingForCensus"),
            ("nothing is stored yet", judged(None, good), Some("WaitingForCensus"), "WaitingForCensus"),
            ("someone removed it", store(judged(good, good), None), Some("AsExpected"), "WaitingForCensus"),
            (
                "a new exclusion",
                judged(good, good).annotated(EXCLUDE_POOLS, "x"),
                Some("AsExpected"),
                "WaitingForCensus",
            ),
        ] {
            let condition = conditions::find(&cluster.hc.status.conditions, NODE_POOL_VERSIONS_SUPPORTED);
            assert_eq!(condition.map(|condition| &*condition.reason), in_status, "{case}");
            let evidence = cluster.decide(Observer::Leases(Coverage::Confirmed));
            let answer = verdict::ask(&evidence, Rule::Minimum(Version::new(1, 32, 0)));
            assert_eq!(answer.reason.as_str(), in_command, "{case}");
        }
    }
}
