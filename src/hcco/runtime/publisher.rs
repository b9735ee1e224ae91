//! Writes a guest's report to its HostedControlPlane.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use chrono::Utc;
use plimsoll_api::HostedControlPlane;
use tokio::sync::watch;
use tokio::time::Instant;

use super::freshness::WRITE_TIMEOUT;
use super::report::{Answers, Parts, Report, differ_only_in_detail};
use super::session_config::SessionConfig;
use super::{Environment, Expiry, FreshnessTracker, Staleness};
use crate::guest::Reachability;
use crate::k8s::{Action, Driver, Error, Reconciler, Tracked};
use crate::mode::pool_groups;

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
        details_pending_since: None,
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
    /// Since when the stored counts and names may have differed from the report's.
    details_pending_since: Option<Instant>,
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
        // Beside a change of status alone, the pools would cost the verdict a second request.
        // They wait for one interval at most, or a run of such changes would keep them out for good.
        let have_waited = self.details_pending_since.is_some_and(|at| at.elapsed() >= mode.detail_interval());
        let has_pool_groups = is_detail || have_waited || wanted.metadata != read.metadata;
        if has_pool_groups {
            self.report.borrow().add_pool_groups(&mut wanted, &self.parts());
        }
        self.set_details_pending(wanted != read.object);
        if is_detail {
            self.confirm(Instant::now(), expiry);
            if wanted == read.object {
                return Ok(Action::await_change());
            }
            if Instant::now() < self.details_due {
                return Ok(Action::await_change().requeue_at(self.details_due));
            }
            let action = Action::await_change().wrote(self.write(&read, &wanted).await?);
            return Ok(if self.confirm_details(&wanted) {
                action
            } else {
                action.requeue_at(self.details_due)
            });
        }

        let answers = Answers::stored_in(mode, &wanted, &self.config.condition_types);
        if Answers::stored_in(mode, &read, &self.config.condition_types) != answers {
            // The reporter knows of changes in the guest, but not of someone's edit to the control plane.
            self.freshness.saw_change();
        }
        let as_of = Instant::now();
        let wrote = self.write(&read, &wanted).await.inspect_err(|error| {
            // Either means that the watch is about to bring news.
            if !error.is_conflict() && !error.is_not_found() {
                self.freshness.fail(Staleness::WriteFailed(error.clone()));
            }
        })?;
        let action = Action::await_change().wrote(wrote);
        if has_pool_groups {
            self.confirm_details(&wanted);
        }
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

    /// Pools' verdicts and a topology's limit depend on which nodes each pool has. So counts and names
    /// have a deadline too, though a longer one than an answer.
    fn set_details_pending(&mut self, are_pending: bool) {
        let Environment { mode, grace, .. } = *self.environment;
        let since = are_pending.then(|| self.details_pending_since.unwrap_or_else(Instant::now));
        let timeout = grace.max(mode.detail_interval() + WRITE_TIMEOUT);
        self.freshness.set_details_deadline(since.map(|since| since + timeout));
        self.details_pending_since = since;
    }

    /// Returns whether the control plane now holds the counts and names of `wanted`.
    fn confirm_details(&mut self, wanted: &HostedControlPlane) -> bool {
        let details = |hcp: &HostedControlPlane| (self.environment.mode.census(hcp), pool_groups(hcp));
        let are_stored = self.hcp.peek().is_some_and(|stored| details(&stored) == details(wanted));
        self.set_details_pending(!are_stored);
        are_stored
    }

    async fn write(&mut self, read: &HostedControlPlane, wanted: &HostedControlPlane) -> Result<bool, Error> {
        let mode = self.environment.mode;
        let client = self.environment.clients.pick(mode.census(read).is_some());
        let wrote = self.hcp.update(client, FIELD_MANAGER, read, wanted).await?;
        self.details_due = Instant::now() + mode.detail_interval();
        Ok(wrote)
    }
}
