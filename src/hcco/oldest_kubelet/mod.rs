//! Reports the oldest kubelet, with the rest of the census. `kubelet/node_counts.rs` computes it.

use std::convert::Infallible;

use futures::future::LocalBoxFuture;

use super::{Context, GuestController};

pub struct OldestKubelet;

impl GuestController for OldestKubelet {
    fn name(&self) -> &'static str {
        "Census"
    }

    fn takes_census(&self) -> bool {
        true
    }

    fn run(&self, mut context: Context) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(async move {
            loop {
                let census = context.node_state.borrow_and_update().census();
                if census.is_some() {
                    context.reporter.set(|report| &mut report.census, census);
                }
                context.nodes_changed().await;
            }
        })
    }
}
