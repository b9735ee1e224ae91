//! Lets other clusters' first verdicts go before the names of a new cluster's pools.
//!
//! The names come from the nodes' metadata, which costs several times as much to list as their versions.

use std::time::Duration;

use plimsoll_api::HostedControlPlane;
use tokio::time::timeout;

use crate::k8s::Tracked;
use crate::mode::{Mode, stored_pools};

/// A small fleet's backlog has ended by then.
const SHORT_WAIT: Duration = Duration::from_secs(2);
/// The same for every cluster, so that their lists and writes stay as far apart as their starts.
const LONG_WAIT: Duration = Duration::from_secs(25);

/// Whether the cluster is new, and no pool's verdict needs the names.
pub(super) fn can_wait(mode: Mode, hcp: &HostedControlPlane) -> bool {
    mode.census(hcp).is_none() && !has_pools(mode, hcp)
}

/// A pool's verdict depends on which nodes are its own.
fn has_pools(mode: Mode, hcp: &HostedControlPlane) -> bool {
    stored_pools(hcp).is_some_and(|stored| !stored.pools.is_empty())
        || mode.census(hcp).is_some_and(|census| !census.guest_pools.pools.is_empty())
}

/// The short wait, or the long one if there is a backlog still. Either ends as soon as the cluster has a pool.
pub(super) async fn wait(mode: Mode, mut hcp: Tracked<HostedControlPlane>, has_backlog: impl Fn() -> bool) {
    let mut gets_a_pool = std::pin::pin!(hcp.until(|hcp| has_pools(mode, &hcp?.object).then_some(())));
    if timeout(SHORT_WAIT, &mut gets_a_pool).await.is_err() && has_backlog() {
        _ = timeout(LONG_WAIT - SHORT_WAIT, gets_a_pool).await;
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_api::census::KubeletCensus;
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::k8s::{Change, Index, Key, Observed};
    use crate::kubelet::{Pool, Pools};
    use crate::mode::set_stored_pools;

    const MODE: Mode = Mode::Hypershift;

    /// It has a census if `in_guest` is given.
    fn with_pools(stored: Option<usize>, in_guest: Option<usize>) -> HostedControlPlane {
        let mut hcp = HostedControlPlane::default();
        let pools = stored.map(|count| Pools::new(vec![Pool::default(); count], Vec::new(), None));
        set_stored_pools(&mut hcp, pools.as_ref());
        let census = in_guest.map(|count| {
            let mut census = KubeletCensus::default();
            census.guest_pools.pools.resize_with(count, Default::default);
            census
        });
        MODE.set_census(&mut hcp, census);
        hcp
    }

    #[test]
    fn only_a_new_cluster_without_pools_can_wait() {
        for (stored, in_guest, expected) in
            [(None, None, true), (Some(0), None, true), (Some(1), None, false), (None, Some(0), false)]
        {
            assert_eq!(can_wait(MODE, &with_pools(stored, in_guest)), expected, "{stored:?} {in_guest:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_wait_is_long_only_under_a_backlog_and_ends_with_the_first_pool() {
        for (has_backlog, stored, in_guest, seconds) in
            [(false, 0, 0, 2), (true, 0, 0, 25), (true, 1, 0, 9), (true, 0, 1, 9)]
        {
            let (index, started) = (Index::new(), Instant::now());
            let later = async {
                sleep(Duration::from_secs(9)).await;
                let object = with_pools(Some(stored), Some(in_guest));
                index.absorb("", Change::Applied(Observed { object, decode_error: None, size: 0 }));
            };
            let waited = async {
                wait(MODE, index.track(&Key::default()), || has_backlog).await;
                started.elapsed().as_secs()
            };
            assert_eq!(tokio::join!(waited, later).0, seconds, "{has_backlog} {stored} {in_guest}");
        }
    }
}
