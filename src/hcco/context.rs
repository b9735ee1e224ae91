//! What a guest's controller works with.

use std::convert::Infallible;
use std::time::Duration;

use plimsoll_api::HostedControlPlane;
use plimsoll_api::conditions::{Condition, ConditionStatus};
use tokio::sync::watch;

use super::report::Report;
use crate::guest::View;
use crate::k8s::{Backoff, Client, Error, Key, Tracked};
use crate::mode::{Mode, installed};

#[derive(Clone)]
pub struct Context {
    pub mode: Mode,
    pub grace: Duration,
    /// The HostedCluster's name, for metrics and for naming things in the guest.
    pub cluster: Key,
    pub hcp: Tracked<HostedControlPlane>,
    pub guest: Client,
    pub view: watch::Receiver<View>,
    /// One publisher writes all controllers' reports to the HostedControlPlane.
    pub report: watch::Sender<Report>,
}

impl Context {
    /// Sets one part of the report.
    pub fn report<T: PartialEq>(&self, part: impl FnOnce(&mut Report) -> &mut T, value: T) {
        self.report.send_if_modified(|report| {
            let part = part(report);
            std::mem::replace(part, value) != *part
        });
    }

    pub fn set_condition(
        &self,
        type_: &'static str,
        status: ConditionStatus,
        reason: &str,
        message: impl Into<String>,
    ) {
        self.report(
            |report| report.conditions.entry(type_).or_default(),
            Condition::new(type_, status, reason, message),
        );
    }

    pub async fn view_changed(&mut self) {
        if self.view.changed().await.is_err() {
            std::future::pending().await
        }
    }

    pub fn is_installed(&self, controller: &str) -> bool {
        self.hcp.clone().read().is_some_and(|hcp| installed(&hcp).contains(controller))
    }

    /// Records that `controller` has something to withdraw. Call it before putting that in the
    /// guest, so that no crash can leave it there unknown.
    pub async fn mark_installed(&self, controller: &'static str) {
        self.report(|report| report.installed.entry(controller).or_default(), true);
        self.hcp.clone().until(|hcp| installed(&hcp?.object).contains(controller).then_some(())).await;
    }

    /// Runs `withdraw` whenever the record says that `controller` has something in the guest.
    pub async fn keep_withdrawn<F>(
        &mut self,
        controller: &'static str,
        withdraw: impl Fn() -> F,
    ) -> Infallible
    where
        F: Future<Output = Result<(), Error>>,
    {
        loop {
            self.report.send_if_modified(|report| report.installed.remove(controller).is_some());
            self.hcp.until(|hcp| installed(&hcp?.object).contains(controller).then_some(())).await;
            let mut backoff = Backoff::up_to(self.grace / 2);
            while let Err(error) = Box::pin(withdraw()).await {
                tracing::warn!(controller, %error, "cannot withdraw from the guest yet");
                tokio::time::sleep(backoff.delay_after(&error)).await;
            }
            tracing::info!(controller, "withdrew from the guest");
            self.report.send_modify(|report| _ = report.installed.insert(controller, false));
            // A replica that still has the gate on may install again.
            self.hcp.until(|hcp| (!installed(&hcp?.object).contains(controller)).then_some(())).await;
        }
    }
}
