//! Judges a separate `plimsoll hcco` by its Lease, so that a dead one leaves nothing green.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use plimsoll_api::HostedControlPlane;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use crate::hcco::{STANDING_ANNOTATION, Standing};
use crate::k8s::decode::Revisions;
use crate::k8s::{Client, Tracked, Watcher, path};
use crate::shard::liveness::{duration_of, holder_of};

/// `patience` is how long to wait for a first sign of life, where there is no Lease to say.
pub async fn follow(
    management: &Client,
    mut hcp: Tracked<HostedControlPlane>,
    mut lease: Tracked<Lease>,
    patience: Duration,
    standing: &watch::Sender<Standing>,
) -> Infallible {
    // A Lease that was there before us may have been dead for days. Only a change is a sign of life.
    let first = lease.read();
    let mut seen = first.as_ref().and_then(|lease| lease.resource_version());
    let mut expiry = Some(Instant::now() + first.map_or(patience, |lease| duration_of(&lease)));
    loop {
        let has_expired = match expiry {
            Some(at) => timeout_at(at, lease.changed()).await.is_err(),
            None => {
                lease.changed().await;
                false
            }
        };
        let renewed =
            lease.read().filter(|lease| holder_of(lease).is_some() && lease.resource_version() != seen);
        let next = if let Some(renewed) = renewed {
            seen = renewed.resource_version();
            expiry = Some(Instant::now() + duration_of(&renewed));
            Standing::from_word(renewed.annotations().get(STANDING_ANNOTATION).map_or("", String::as_str))
        } else if has_expired {
            expiry = None;
            Standing::Lapsed(format!(
                "No plimsoll hcco is renewing the Lease {}. Start it, or check its log.",
                lease.key()
            ))
        } else {
            continue;
        };
        let is_new_trust = next == Standing::Vouched && *standing.borrow() != next;
        if let Some(at) = expiry.filter(|_| is_new_trust)
            && timeout_at(at, catch_up(management, &mut hcp)).await.is_err()
        {
            continue;
        }
        standing.send_if_modified(|standing| std::mem::replace(standing, next) != *standing);
    }
}

/// The Lease's watch may be ahead of the control plane's, and vouches only for the newer census.
async fn catch_up(management: &Client, hcp: &mut Tracked<HostedControlPlane>) {
    let path = path::named(&path::collection::<HostedControlPlane>(&hcp.key().namespace), &hcp.key().name);
    loop {
        let live = Box::pin(Watcher::list_once(management, path.clone(), Revisions)).await;
        let cached = hcp.read().and_then(|hcp| hcp.resource_version());
        if live.is_ok_and(|mut live| live.pop().map(|live| live.resource_version) == cached) {
            return;
        }
        _ = timeout(Duration::from_secs(1), hcp.changed()).await;
    }
}
