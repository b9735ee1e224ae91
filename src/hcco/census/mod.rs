//! Reports the kubelet census.

use std::convert::Infallible;

use futures::future::LocalBoxFuture;

use super::{Context, GuestController};

pub const NAME: &str = "Census";

pub struct Census;

impl GuestController for Census {
    fn name(&self) -> &'static str {
        NAME
    }

    fn run(&self, mut context: Context) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(async move {
            loop {
                let census = context.view.borrow_and_update().census();
                context.report(|report| &mut report.census, census);
                context.view_changed().await;
            }
        })
    }
}
