//! When a guest last answered, and whether that is too long ago.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use chrono::{DateTime, SubsecRound, Utc};
use plimsoll_api::census::Problem;
use plimsoll_api::conditions::reasons::GUEST_UNREACHABLE;
use tokio::time::Instant;

use crate::k8s::{Error, Key};
use crate::telemetry::series::{Gauge, Series};

static UP: Gauge = Gauge {
    name: "plimsoll_guest_up",
    help: "Whether the guest has answered within the grace period.",
    labels: &[],
};
static LAST_CONTACT: Gauge = Gauge {
    name: "plimsoll_guest_last_contact_timestamp_seconds",
    help: "When the guest last answered.",
    labels: &[],
};

/// Outlives a connection, so that rotating the Secret of a dead guest does not restart its grace period.
pub struct Reachability {
    grace: Duration,
    /// The last answer, or before the first, when we began to ask.
    since: Cell<(Instant, DateTime<Utc>)>,
    last_contact: Cell<Option<DateTime<Utc>>>,
    last_error: RefCell<Option<Error>>,
    series: Series,
}

impl Reachability {
    pub fn new(cluster: &Key, grace: Duration) -> Self {
        let series = Series::new(&cluster.namespace, &cluster.name);
        let since = Cell::new((Instant::now(), Utc::now()));
        Self { grace, since, last_contact: Cell::default(), last_error: RefCell::default(), series }
    }

    pub fn grace(&self) -> Duration {
        self.grace
    }

    /// When the guest counts as unreachable, unless it answers first.
    pub fn deadline(&self) -> Instant {
        self.since.get().0 + self.grace
    }

    /// Gives the guest a whole grace period from now.
    pub fn restart(&self) {
        self.since.set((Instant::now(), Utc::now()));
    }

    /// A list has been read. That alone is no recovery, because the watch after it may fail again.
    pub fn listed(&self) {
        self.restart();
        self.last_contact.set(Some(self.since.get().1));
        self.export(true);
    }

    /// A watch has sent an event, or has ended on time.
    pub fn watched(&self) {
        self.listed();
        if self.last_error.take().is_some() {
            tracing::info!("the guest answers again");
        }
    }

    pub fn failed(&self, error: Error) {
        if self.last_error.borrow().as_ref() != Some(&error) {
            tracing::warn!(%error, "cannot follow the guest's nodes, and will retry");
        }
        self.last_error.replace(Some(error));
    }

    pub fn export(&self, up: bool) {
        let contact = self.last_contact.get().map(|time| LAST_CONTACT.sample(&[], time.timestamp() as f64));
        self.series.replace([UP.sample(&[], u8::from(up))].into_iter().chain(contact));
    }

    /// `Some` once the grace period has passed, which the series then show too.
    pub fn problem(&self) -> Option<Problem> {
        (Instant::now() >= self.deadline()).then(|| {
            self.export(false);
            let cause = self.last_error.borrow().as_ref().unwrap_or(&Error::Timeout).to_string();
            let mut problem = Problem::new(GUEST_UNREACHABLE, cause);
            problem.since = Some(self.since.get().1.trunc_subsecs(0));
            problem
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_grace_period_runs_from_the_last_answer_and_not_from_the_last_error() {
        let reachability = Reachability::new(&Key::new("reachability", "a"), Duration::from_secs(60));
        tokio::time::advance(Duration::from_secs(30)).await;
        reachability.watched();
        tokio::time::advance(Duration::from_secs(59)).await;
        reachability.failed(Error::Transport("the connection was refused"));
        assert_eq!(reachability.problem(), None);

        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(reachability.problem().unwrap().cause, "the connection was refused");
        reachability.listed();
        assert_eq!(reachability.problem(), None);
    }
}
