//! Keeps a controller that is off out of the guest.

use std::convert::Infallible;

use super::{Context, GuestController};
use crate::k8s::{Action, Driver, Error, Reconciler};

/// Withdraws whenever the control plane records that `controller` has something in the guest.
pub async fn keep_withdrawn(controller: &dyn GuestController, context: Context) -> Infallible {
    let driver = Driver::new("withdrawal").max_backoff(context.grace / 2);
    driver.run(&mut Withdrawal { controller, context, has_withdrawn: false }).await
}

struct Withdrawal<'a> {
    controller: &'a dyn GuestController,
    context: Context,
    /// The guest is clean, and the record has yet to say so.
    has_withdrawn: bool,
}

impl Reconciler for Withdrawal<'_> {
    type Error = Error;

    async fn reconcile(&mut self) -> Result<Action, Error> {
        let name = self.controller.name();
        let context = &mut self.context;
        context.hcp.read();
        if !context.is_installed(name) {
            // From here on the record decides: a replica that still has the gate on may install again.
            context.reporter.update(|report| report.installed.remove(name).is_some());
            self.has_withdrawn = false;
            return Ok(Action::await_change());
        }
        if self.has_withdrawn {
            return Ok(Action::await_change());
        }
        self.controller.withdraw(&context.guest, &context.cluster).await?;
        tracing::info!(controller = name, "withdrew from the guest");
        context.reporter.update(|report| report.installed.insert(name, false) != Some(false));
        self.has_withdrawn = true;
        Ok(Action::await_change().wrote(true))
    }

    async fn changed(&mut self) {
        self.context.hcp.changed().await;
    }
}
