//! One supervised task for each cluster.

use std::collections::HashSet;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::{Fleet, cluster};
use crate::k8s::Key;

const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(5);

/// `candidates` names each cluster that came or went, or whose control plane did.
pub async fn supervise(fleet: Rc<Fleet>, mut candidates: UnboundedReceiver<Key>) -> Infallible {
    let (mut tasks, mut running) = (JoinSet::new(), HashSet::new());
    loop {
        let key = tokio::select! {
            Some(key) = candidates.recv() => key,
            Some(Ok(key)) = tasks.join_next() => {
                running.remove(&key);
                key
            }
            else => std::future::pending().await,
        };
        if cluster::has_work(&fleet, &key) && running.insert(key.clone()) {
            let span = tracing::error_span!("cluster", cluster = %key);
            tasks.spawn_local(run(fleet.clone(), key).instrument(span));
        }
    }
}

async fn run(fleet: Rc<Fleet>, key: Key) -> Key {
    if AssertUnwindSafe(cluster::run(&fleet, &key)).catch_unwind().await.is_err() {
        tracing::error!("the cluster's task panicked, and will be restarted");
        tokio::time::sleep(PAUSE_AFTER_PANIC).await;
    }
    key
}
