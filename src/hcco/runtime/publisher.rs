//! Writes a guest's report to its HostedControlPlane.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use chrono::Utc;
use plimsoll_api::HostedControlPlane;
use tokio::sync::watch;
use tokio::time::Instant;

use super::details::{Details, PendingDetails};
use super::report::{Answers, Parts, Report, differ_only_in_detail};
use super::session_config::SessionConfig;
use super::{Environment, Expiry, FreshnessTracker, Staleness, WRITE_TIMEOUT};
use crate::guest::Reachability;
use crate::k8s::{Action, Driver, Error, Reconciler, Tracked};

const FIELD_MANAGER: &str = "plimsoll-hcco";
/// When to write again after a write that was accepted and then not found, as under a mutating webhook.
const REWRITE_DELAY: Duration = Duration::from_secs(2);

/// The one way into a report. It starts the clock on every change that could alter an answer.
#[derive(Clone)]
pub struct Reporter {
    report: watch::Sender<Report>,
    freshness: FreshnessTracker,
}

impl Reporter {
    pub(super) fn new(freshness: &FreshnessTracker) -> Self {
        Self { report: watch::Sender::default(), freshness: freshness.clone() }
    }

    /// Sets one part of the report.
    pub fn set<T: PartialEq>(&self, part: impl FnOnce(&mut Report) -> &mut T, value: T) {
        self.update(|report| {
            let part = part(report);
            let is_news = *part != value;
            *part = value;
            is_news
        });
    }

    /// `change` returns whether it changed anything.
    pub(super) fn update(&self, change: impl FnOnce(&mut Report) -> bool) {
        let before = self.report.borrow().answers();
        if self.report.send_if_modified(change) && self.report.borrow().answers() != before {
            self.freshness.saw_change();
        }
    }
}

pub(super) async fn publish(
    environment: &Environment,
    config: &SessionConfig,
    hcp: Tracked<HostedControlPlane>,
    reporter: &Reporter,
    reachability: &Rc<Reachability>,
) -> Infallible {
    let mut publisher = Publisher {
        environment,
        config,
        hcp,
        report: reporter.report.subscribe(),
        freshness: &reporter.freshness,
        reachability,
        details_due: Instant::now(),
        pending_details: PendingDetails::default(),
    };
    Driver::new("hcco").run(&mut publisher).await
}

struct Publisher<'a> {
    environment: &'a Environment,
    config: &'a SessionConfig,
    hcp: Tracked<HostedControlPlane>,
    report: watch::Receiver<Report>,
    freshness: &'a FreshnessTracker,
    reachability: &'a Rc<Reachability>,
    /// A change of counts or names alone waits until then.
    details_due: Instant,
    pending_details: PendingDetails,
}

impl Reconciler for Publisher<'_> {
    type Error = Error;

    async fn reconcile(&mut self) -> Result<Action, Error> {
        let mode = self.environment.mode;
        self.report.mark_unchanged();
        let Some(read) = self.hcp.read() else { return Ok(Action::await_change()) };
        let mut wanted = self.report.borrow().applied_to(&read, &self.parts(), Utc::now());
        let expiry = self.expiry();

        let is_detail = wanted == read.object || differ_only_in_detail(mode, &read, &wanted);
        let mut with_pool_groups = Box::new(wanted.clone());
        self.report.borrow().add_pool_groups(&mut with_pool_groups, &self.parts());
        let details = Details::of(mode, &with_pool_groups);
        let write_details_by = self.track_details(&read, &details);
        // Beside a change of status alone, the pools would cost the verdict a second request.
        let are_details_late = write_details_by.is_some_and(|at| at <= Instant::now());
        if is_detail || are_details_late || wanted.metadata != read.metadata {
            wanted = *with_pool_groups;
        }
        if is_detail {
            self.confirm(Instant::now(), expiry);
            let Some(write_details_by) = write_details_by else { return Ok(Action::await_change()) };
            let due = self.details_due.min(write_details_by);
            if Instant::now() < due {
                return Ok(Action::await_change().requeue_at(due));
            }
            return self.write(&read, &wanted, details).await;
        }

        let answers = Answers::stored_in(mode, &wanted, &self.config.condition_types);
        if Answers::stored_in(mode, &read, &self.config.condition_types) != answers {
            // The reporter knows of changes in the guest, but not of someone's edit to the control plane.
            self.freshness.saw_change();
        }
        let as_of = Instant::now();
        let action = self.write(&read, &wanted, details).await.inspect_err(|error| {
            // Either means that the watch is about to bring news.
            if !error.is_conflict() && !error.is_not_found() {
                self.freshness.fail(Staleness::WriteFailed(error.clone()));
            }
        })?;
        let stored = self.hcp.peek().map(|hcp| Answers::stored_in(mode, &hcp, &self.config.condition_types));
        if stored != Some(answers) {
            return Ok(action.requeue_after(REWRITE_DELAY));
        }
        self.confirm(as_of, expiry);
        Ok(action)
    }

    async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.report.changed() => {}
            () = self.hcp.changed() => {}
        }
    }
}

impl Publisher<'_> {
    fn parts(&self) -> Parts<'_> {
        Parts {
            mode: self.environment.mode,
            census_settings: self.environment.takes_census().then_some(&self.config.census_settings),
            condition_types: &self.config.condition_types,
            is_ours: Box::new(|type_| self.environment.reports(type_)),
        }
    }

    /// What will end the report, once it is stored. `None` if the guest has not been read yet.
    fn expiry(&self) -> Option<Expiry> {
        let report = self.report.borrow();
        if report.problem.is_some() || self.config.has_no_controllers() {
            return Some(Expiry::Never);
        }
        report.has_read_guest().then(|| Expiry::of_guest(self.reachability))
    }

    fn confirm(&self, as_of: Instant, expiry: Option<Expiry>) {
        match expiry {
            Some(expiry) => self.freshness.confirm(as_of, expiry),
            None => self.freshness.unconfirm(Expiry::Never),
        }
    }

    /// Sets the deadline for counts and names that are out of date, and returns the latest time to write them.
    fn track_details(&mut self, read: &HostedControlPlane, wanted: &Details) -> Option<Instant> {
        let Environment { mode, grace, .. } = *self.environment;
        let since = self.pending_details.update(&Details::of(mode, read), wanted, Instant::now());
        let timeout = grace.max(mode.detail_interval() + WRITE_TIMEOUT);
        self.freshness.set_details_deadline(since.map(|since| since + timeout));
        since.map(|since| since + mode.detail_interval())
    }

    async fn write(
        &mut self,
        read: &HostedControlPlane,
        wanted: &HostedControlPlane,
        details: Box<Details>,
    ) -> Result<Action, Error> {
        let mode = self.environment.mode;
        let client = self.environment.clients.pick(mode.census(read).is_some());
        let wrote = self.hcp.update(client, FIELD_MANAGER, read, wanted).await?;
        self.details_due = Instant::now() + mode.detail_interval();
        let changes_details = details != Details::of(mode, read);
        self.pending_details.record_write(details);
        // A write that has no effect brings no event.
        Ok(Action::await_change().wrote(wrote).requeue_at(changes_details.then_some(self.details_due)))
    }
}
