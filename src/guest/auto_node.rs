//! Follows the pools that are defined in a guest itself: HyperShift's AutoNode classes.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::NodeState;
use crate::k8s::optional::{self, ApiDiscovery, ClusterIndex};
use crate::k8s::{Client, Key, take_turns};
use crate::providers::hypershift::{AUTO_NODE_KINDS, guest_pools};

/// How long a slow list may hold back the census. After that, the pools are unknown.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_OBJECTS: usize = 1000;

pub(super) async fn follow(client: &Client, grace: Duration, state: &watch::Sender<NodeState>) -> Infallible {
    loop {
        // A guest that is back is asked at once, and not after the wait that its outage has begun.
        let recoveries = state.borrow().recoveries;
        let mut changes = state.subscribe();
        tokio::select! {
            biased;
            () = async { _ = changes.wait_for(|state| state.recoveries != recoveries).await } => {}
            never = read(client, grace, state) => return never,
        }
    }
}

async fn read(client: &Client, grace: Duration, state: &watch::Sender<NodeState>) -> Infallible {
    let discovery = ApiDiscovery::new(client, grace / 2);
    let index = ClusterIndex::limited_to(MAX_OBJECTS, |_| {});
    let watches = take_turns(
        AUTO_NODE_KINDS
            .iter()
            .map(|kind| Box::pin(optional::follow(&discovery, &index, kind, "", grace)) as _),
    );
    let publish = async {
        _ = timeout(LIST_TIMEOUT, index.listed()).await;
        let mut followed = index.track(&Key::default());
        loop {
            let pools = guest_pools(&followed.read());
            state.send_if_modified(|state| state.set_guest_pools(pools));
            followed.next_change().await;
        }
    };
    tokio::select! { never = watches => never, never = publish => never }
}
