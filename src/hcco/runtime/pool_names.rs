//! Lets other clusters' first verdicts go before the names of a new cluster's pools.
//!
//! The names come from the nodes' metadata, which costs several times as much to list as their versions.

use std::time::Duration;

use plimsoll_api::HostedControlPlane;
use tokio::time::timeout;

use crate::k8s::{PriorityClients, Tracked};
use crate::mode::{Mode, stored_pools};

/// A backlog that ends within this is not worth the long wait.
const SHORT_WAIT: Duration = Duration::from_secs(2);
/// The same for every cluster, so that their lists and writes stay as far apart as their starts.
const LONG_WAIT: Duration = Duration::from_secs(23);

/// Whether the cluster is new, and the names serve only its messages.
pub(super) fn can_wait(mode: Mode, hcp: &HostedControlPlane) -> bool {
    mode.census(hcp).is_none() && !has_pools(hcp)
}

/// A pool's verdict depends on which nodes are its own.
fn has_pools(hcp: &HostedControlPlane) -> bool {
    stored_pools(hcp).is_some_and(|stored| !stored.pools.is_empty())
}

/// Ends at once if the cluster gets a pool.
pub(super) async fn wait(clients: &PriorityClients, mut hcp: Tracked<HostedControlPlane>) {
    let mut gets_a_pool = std::pin::pin!(hcp.until(|hcp| has_pools(&hcp?.object).then_some(())));
    if timeout(SHORT_WAIT, &mut gets_a_pool).await.is_err() && clients.has_backlog() {
        _ = timeout(LONG_WAIT, gets_a_pool).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubelet::{Pool, Pools};
    use crate::mode::set_stored_pools;

    #[test]
    fn only_a_new_cluster_without_pools_can_wait() {
        let pools = |count| Some(Pools::new(vec![Pool::default(); count], Vec::new(), None));
        for (has_census, pools, expected) in
            [(false, None, true), (false, pools(0), true), (false, pools(1), false), (true, None, false)]
        {
            let mut hcp = HostedControlPlane::default();
            Mode::Standalone.set_census(&mut hcp, has_census.then(Default::default));
            set_stored_pools(&mut hcp, pools.as_ref());
            assert_eq!(can_wait(Mode::Standalone, &hcp), expected, "{has_census} {pools:?}");
        }
    }
}
