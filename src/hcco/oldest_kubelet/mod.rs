//! Reports the oldest kubelet, with the rest of the census. `kubelet/node_counts.rs` computes it.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::LocalBoxFuture;

use super::{Context, GuestController};

/// Counting the pools takes a pass over all nodes.
const POOL_COUNT_INTERVAL: Duration = Duration::from_secs(1);

pub struct OldestKubelet;

impl GuestController for OldestKubelet {
    fn name(&self) -> &'static str {
        "Census"
    }

    fn takes_census(&self) -> bool {
        true
    }

    fn run(&self, context: Context) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(async move {
            tokio::select! {
                biased;
                never = report_census(context.clone()) => never,
                never = report_pools(context) => never,
            }
        })
    }
}

async fn report_census(mut context: Context) -> Infallible {
    loop {
        let census = context.node_state.borrow_and_update().census();
        if census.is_some() {
            context.reporter.set(|report| &mut report.census, census);
        }
        context.nodes_changed().await;
    }
}

async fn report_pools(mut context: Context) -> Infallible {
    loop {
        let groups = {
            let state = context.node_state.borrow_and_update();
            // Stored groups must not stand for good. A node in no pool can only lower a topology's limit.
            state.pool_groups().or_else(|| state.is_metadata_unreadable.then(Vec::new))
        };
        if groups.is_some() {
            context.reporter.set(|report| &mut report.pool_groups, groups);
            tokio::time::sleep(POOL_COUNT_INTERVAL).await;
        }
        context.nodes_changed().await;
    }
}
