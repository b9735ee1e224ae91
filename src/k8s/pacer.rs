//! The rhythm of a reconcile loop: retries, a rate limit, and its log lines and metrics.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Backoff, Error};
use crate::telemetry;

/// A flapping guest, or a fight with another writer, gets a burst and then ten writes a second.
const WRITE_COST: Duration = Duration::from_millis(100);
const BURST: Duration = Duration::from_secs(2);

pub struct Pacer {
    controller: &'static str,
    backoff: Backoff,
    retry_at: Option<Instant>,
    not_before: Instant,
    /// When the cost of the writes so far will have been paid off.
    paid_at: Instant,
    started: Instant,
    last_error: Option<Box<Error>>,
}

impl Pacer {
    pub fn new(controller: &'static str) -> Self {
        let (now, backoff) = (Instant::now(), Backoff::up_to(Duration::from_secs(10)));
        Self {
            controller,
            backoff,
            retry_at: None,
            not_before: now,
            paid_at: now,
            started: now,
            last_error: None,
        }
    }

    /// Call before reading a pass's inputs.
    pub async fn begin(&mut self) {
        if self.not_before > Instant::now() {
            sleep_until(self.not_before).await;
        }
        self.started = Instant::now();
    }

    /// Call with whether the pass wrote anything.
    pub fn end(&mut self, outcome: &Result<bool, Error>) {
        let now = Instant::now();
        // A conflict only means that the watch is about to bring a newer object.
        let failure = outcome.as_ref().err().filter(|error| !error.is_conflict());
        telemetry::process::reconciled(self.controller, now - self.started, failure.is_some());
        if let Some(error) = failure.filter(|error| self.last_error.as_deref() != Some(error)) {
            tracing::warn!(controller = self.controller, %error, "a pass failed, and will be retried");
        }
        self.last_error = failure.cloned().map(Box::new);

        if *outcome != Ok(false) {
            self.paid_at = self.paid_at.max(now) + WRITE_COST;
            self.not_before = now + (self.paid_at - now).saturating_sub(BURST);
        }
        self.retry_at = outcome.as_ref().err().map(|error| now + self.backoff.delay_after(error));
        match (outcome, self.retry_at) {
            (Err(error), Some(at)) if error.retry_after().is_some() => self.not_before = at,
            (Ok(_), _) => self.backoff.reset(),
            _ => {}
        }
    }

    /// The failed pass is no longer wanted.
    pub fn forget_failure(&mut self) {
        self.retry_at = None;
    }

    /// Completes when a failed pass is due again, or at `also`. With neither, it never does.
    pub async fn due(&self, also: Option<Instant>) {
        match self.retry_at.into_iter().chain(also).min() {
            Some(at) => sleep_until(at).await,
            None => std::future::pending().await,
        }
    }
}
