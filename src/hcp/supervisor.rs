//! One supervised task for each cluster.

use std::collections::HashSet;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use super::objects::{Objects, has_work};
use super::{Fleet, cluster};
use crate::k8s::Key;

const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(5);

/// `candidates` names each cluster that came or went, or whose control plane or source did.
pub async fn supervise(fleet: Rc<Fleet>, mut candidates: UnboundedReceiver<Key>) -> Infallible {
    let mut tasks = JoinSet::new();
    let mut running = HashSet::new();
    loop {
        let key = tokio::select! {
            Some(key) = candidates.recv() => key,
            Some(Ok(key)) = tasks.join_next() => {
                running.remove(&key);
                key
            }
            else => std::future::pending().await,
        };
        if has_work(&fleet, &key) && running.insert(key.clone()) {
            let span = tracing::error_span!("cluster", cluster = %key);
            tasks.spawn_local(run(fleet.clone(), key).instrument(span));
        }
    }
}

async fn run(fleet: Rc<Fleet>, key: Key) -> Key {
    let term = &fleet.shard_of(&key).term;
    let task = async {
        // Other replicas' clusters wait here, and must not pile up as they are deleted.
        let unwanted =
            async { Objects::of(&fleet, &key).until(|| !has_work(&fleet, &key) && !term.is_held()).await };
        tokio::select! { biased; _ = term.during(|| cluster::run(&fleet, &key)) => {}, () = unwanted => {} }
    };
    if AssertUnwindSafe(task).catch_unwind().await.is_err() {
        // Its confirmation would run out by itself, but nobody watches the guest in the meantime.
        fleet.confirmation(&key).inspect(|confirmation| confirmation.end_by(Instant::now()));
        tracing::error!("the cluster's task panicked, and will be restarted");
        tokio::time::sleep(PAUSE_AFTER_PANIC).await;
    }
    key.clone()
}
