//! Reconciles a HostedCluster's status with what its control plane reports, and confirms the result.

use std::convert::Infallible;
use std::time::Duration;

use chrono::{DateTime, Utc};
use kube::ResourceExt;
use plimsoll_api::conditions::{self, Condition, ConditionStatus, KUBELET_VERSION_SKEW_SUPPORTED};
use plimsoll_api::{HostedCluster, HostedControlPlane, Version};
use tokio::sync::watch;
use tokio::time::Instant;

use super::settled::Settled;
use super::status::{self, Outcome};
use super::trust::{self, Observer, Stored};
use super::{Evidence, FleetInputs, OwnerLabels, Resolved, events, judge, metrics, placement};
use crate::hcco::enforcement::arming::requested_in;
use crate::hcco::{Environment, FreshUntil, Freshness, FreshnessTracker, Staleness, WRITE_TIMEOUT};
use crate::k8s::events::{Event, EventRecorder};
use crate::k8s::{Action, Driver, Error, HealthChanges, Key, Reconciler, Tracked, WatchHealth, batching};
use crate::kubelet::Minor;
use crate::mode::{for_viewers, stored_inherited};
use crate::settings::Notice;
use crate::shard::lease::Coverage;
use crate::shard::{Confirmation, Confirmed};
use crate::telemetry::series::Series;
use crate::verdict::Reason;
use crate::waves::{ClusterWaves, FollowedWaves};

const FIELD_MANAGER: &str = "plimsoll-hcp";
/// Most guests answer, and most changes are stored, within this. That spares a write that says "waiting".
const WAITING_DELAY: Duration = Duration::from_secs(2);
/// How often a cluster that gives way to others' first verdicts looks again.
const BACKLOG_DELAY: Duration = Duration::from_secs(5);
/// When to write again after a write that was accepted and then not found, as under a mutating webhook.
const REWRITE_DELAY: Duration = Duration::from_secs(2);
const MIN_CONFIRM_INTERVAL: Duration = Duration::from_millis(200);

pub struct StatusController<'a> {
    pub environment: &'a Environment,
    pub hc: Tracked<HostedCluster>,
    pub hcp: Tracked<HostedControlPlane>,
    pub fleet: FleetInputs<'a>,
    /// `None` while the gate is off.
    pub waves: Option<FollowedWaves<'a>>,
    pub freshness: FreshnessTracker,
    pub management: &'a WatchHealth,
    pub send_down_error: watch::Receiver<Option<Error>>,
    pub confirmation: Confirmation,
    /// The Lease that any user may read.
    pub liveness: &'a Key,
    pub owner_labels: &'a OwnerLabels,
    /// Is told the evidence of each pass, for the upgrade guard.
    pub on_judged: &'a dyn Fn(&Evidence, &Freshness),
}

impl StatusController<'_> {
    pub fn run(self) -> impl Future<Output = Infallible> {
        let (events, sender) = EventRecorder::new();
        let mut reconciler = StatusReconciler {
            management_changes: self.management.subscribe(),
            series: Series::new(&self.hc.key().namespace, &self.hc.key().name),
            inputs: self,
            events,
            started: Instant::now(),
            differs_since: None,
            unsent_since: None,
            last_rollback: None,
            notices: Vec::new(),
            settled: None,
        };
        // An async function would also keep room for `self`, twice, in every cluster's task.
        async move { tokio::join!(Driver::new("hcp").run(&mut reconciler), sender).0 }
    }
}

struct StatusReconciler<'a> {
    inputs: StatusController<'a>,
    management_changes: HealthChanges,
    events: EventRecorder,
    series: Series,
    started: Instant,
    /// Since when the stored status has given other answers than it should.
    differs_since: Option<Instant>,
    /// Since when the control plane has lacked the settings that the cluster inherits.
    unsent_since: Option<Instant>,
    last_rollback: Option<DateTime<Utc>>,
    /// Those that have had their Event.
    notices: Vec<Notice>,
    settled: Option<Box<Settled>>,
}

impl Reconciler for StatusReconciler<'_> {
    type Error = Error;

    async fn reconcile(&mut self) -> Result<Action, Error> {
        let environment = self.inputs.environment;
        let mode = environment.mode;
        let now = Instant::now();
        let wall_clock = Utc::now();
        self.inputs.hcp.read();
        self.inputs.freshness.mark_seen();
        let send_down_error = self.inputs.send_down_error.borrow_and_update().clone();
        let Some(hc) = self.inputs.hc.read() else { return Ok(Action::await_change()) };

        let placement = &placement::find(mode, &hc, self.inputs.hcp.index());
        let stored =
            Stored { mode, hc: &hc, placement, default_enforcement: environment.default_enforcement };
        let management = self.management_at(now);
        let report = management.and(self.inputs.freshness.at(now));
        let resolved = self.inputs.fleet.read(&hc, placement.live(), wall_clock);
        let is_current = report.freshness == Freshness::Current && send_down_error.is_none();
        let settled =
            self.settled.take().filter(|settled| is_current && settled.has_inputs(&hc, placement, &resolved));
        if let Some(action) = settled.and_then(|settled| self.confirm_again(settled, &hc, report.until?, now))
        {
            return Ok(action.requeue_at(resolved.review_at(wall_clock)));
        }

        self.record_notices(&hc);
        let observer = Observer::Manager {
            freshness: &report.freshness,
            resolved: &resolved,
            send_down_error: send_down_error.as_ref(),
        };
        let mut evidence = trust::decide(stored, observer, wall_clock);
        let waves_expire_at;
        (evidence.waves, waves_expire_at) = self.read_waves(&hc, evidence.running_minor());

        let outcome = self.outcome(stored, &evidence, &resolved, &report.freshness);
        let wanted = status::next(stored, &outcome, |type_| environment.reports(type_), wall_clock);
        let differs = !status::gives_same_answers(mode, &hc, &wanted);
        self.differs_since = differs.then(|| self.differs_since.unwrap_or(now));

        // With no guest to observe, the status follows from the management cluster alone.
        let is_observed = placement.live().is_some() && evidence.obstacle().is_none();
        let basis = if is_observed { &report } else { &management };
        self.note_unsent(placement.live(), &resolved, now);
        self.confirm(stored, basis, wanted != hc.object, now);
        let action = Action::await_change()
            .requeue_at(resolved.review_at(wall_clock))
            .requeue_at(waves_expire_at)
            .requeue_at(basis.until.map(|until| time_to_confirm_again(now, until)))
            .requeue_at(evidence.paused.as_ref().and_then(|paused| paused.pause.review_at(wall_clock)));

        let only_waits = evidence.obstacle().is_none()
            && status::starts_waiting(&hc.status.conditions, &outcome.conditions);
        if let Some(until) =
            self.delay_before_waiting(&hc, &report.freshness, &evidence).filter(|until| *until > now)
            && only_waits
        {
            return Ok(action.requeue_at(until));
        }
        // Before the write, which may hang. Alerts must fire even if the status cannot be stored.
        (self.inputs.on_judged)(&evidence, &report.freshness);
        self.export(&hc, &wanted, &outcome);
        let is_late =
            matches!(report.freshness, Freshness::Stale(Staleness::NotRead | Staleness::WriteOverdue));
        if only_waits && is_late && self.gives_way(&hc) {
            return Ok(action.requeue_after(BACKLOG_DELAY));
        }
        let is_fault = send_down_error.is_some() || is_fault(&report.freshness, &evidence);
        let wrote = self.write(&hc, &wanted, &outcome, is_fault).await?;

        let is_stored =
            self.inputs.hc.peek().is_some_and(|hc| status::gives_same_answers(mode, &hc, &wanted));
        if !is_stored {
            return Ok(action.wrote(wrote).requeue_after(REWRITE_DELAY));
        }
        self.differs_since = None;
        if is_current && wanted == hc.object && self.unsent_since.is_none() {
            self.settled = Settled::new(&hc, placement, resolved, &evidence).map(Box::new);
        }
        Ok(action.wrote(wrote))
    }

    async fn changed(&mut self) {
        tokio::select! {
            () = self.inputs.hc.changed() => {}
            () = self.inputs.hcp.changed() => {}
            () = self.inputs.freshness.changed() => {}
            () = self.inputs.fleet.changed() => {}
            () = FollowedWaves::changed(&mut self.inputs.waves) => {}
            Ok(()) = self.inputs.send_down_error.changed() => {}
            () = self.management_changes.changed() => {}
        }
    }
}

impl StatusReconciler<'_> {
    fn management_at(&self, now: Instant) -> FreshUntil {
        match self.inputs.management.current_until(&self.inputs.hc.key().namespace, now) {
            Ok(until) => FreshUntil { freshness: Freshness::Current, until: Some(until) },
            Err(error) => FreshUntil {
                freshness: Freshness::Stale(Staleness::ManagementWatchFailed(error)),
                until: None,
            },
        }
    }

    fn read_waves(&mut self, hc: &HostedCluster, running: Option<Minor>) -> (ClusterWaves, Option<Instant>) {
        self.inputs.waves.as_mut().map(|waves| waves.read(hc.labels(), running)).unwrap_or_default()
    }

    /// `None` if the cluster must be judged after all. The guard has to learn of a confirmation that comes back.
    fn confirm_again(
        &mut self,
        settled: Box<Settled>,
        hc: &HostedCluster,
        until: Instant,
        now: Instant,
    ) -> Option<Action> {
        let (waves, waves_expire_at) = self.read_waves(hc, settled.running_minor);
        if waves != settled.waves || !self.inputs.confirmation.holds(now) {
            return None;
        }
        self.inputs.confirmation.set(Confirmed::Until(until));
        self.settled = Some(settled);
        Some(Action::await_change().requeue_at(waves_expire_at).requeue_at(time_to_confirm_again(now, until)))
    }

    fn record_notices(&mut self, hc: &HostedCluster) {
        let environment = self.inputs.environment;
        let notices = environment.mode.notices(hc);
        for notice in notices.iter().filter(|notice| !self.notices.contains(notice)) {
            let event = Event::warning(notice.reason(), notice.to_string());
            self.events.record(&environment.clients.events, hc, event);
        }
        self.notices = notices;
    }

    fn outcome<'e>(
        &self,
        stored: Stored,
        evidence: &'e Evidence,
        resolved: &Resolved,
        freshness: &Freshness,
    ) -> Outcome<'e> {
        let environment = self.inputs.environment;
        let judged = environment.takes_census().then_some(evidence);
        let mut conditions =
            judged.map(|evidence| status::verdicts(stored, evidence, freshness)).unwrap_or_default();
        conditions.extend(status::relayed(
            stored,
            evidence,
            freshness,
            &environment.condition_types(&evidence.settings),
        ));
        // As it will be once the pools and the inherited settings are stored, which spares the cluster a second write.
        let mut hcp = stored.placement.live().cloned();
        hcp.iter_mut().for_each(|hcp| resolved.store_in(hcp));
        let for_viewers = judged.map(|_| for_viewers::new(stored.hc, hcp.as_ref(), self.inputs.liveness));
        Outcome { evidence: judged, conditions, for_viewers, is_served: !environment.enabled.is_empty() }
    }

    /// The verdicts already follow the new settings. The commands read the stored ones, so this limits the confirmation.
    fn note_unsent(&mut self, hcp: Option<&HostedControlPlane>, resolved: &Resolved, now: Instant) {
        let is_unsent = hcp.is_some_and(|hcp| stored_inherited(hcp) != resolved.inherited);
        self.unsent_since = is_unsent.then(|| self.unsent_since.unwrap_or(now));
    }

    /// Called before the write. The confirmation has a deadline, so it runs out if the write hangs.
    fn confirm(&self, stored: Stored, basis: &FreshUntil, must_write: bool, now: Instant) {
        let confirmation = &self.inputs.confirmation;
        let behind_since =
            must_write.then(|| self.differs_since.unwrap_or(now)).into_iter().chain(self.unsent_since).min();
        let write_deadline = behind_since.map(|since| since + WRITE_TIMEOUT);
        if let Some(confirmed) =
            basis.until.and_then(|until| status::confirmed(&basis.freshness, until, write_deadline))
        {
            // A takeover must not prolong a confirmation for settings that were stale under the last holder already.
            return match (confirmed, self.unsent_since) {
                (Confirmed::Deadline(end), Some(_)) if confirmation.has_deadline() => {
                    confirmation.end_by(end)
                }
                _ => confirmation.set(confirmed),
            };
        }
        let in_command = trust::decide(stored, Observer::Leases(Coverage::Confirmed), Utc::now());
        // A census can turn usable without this task, but the HostedCluster's conditions cannot.
        let skew = conditions::find(&stored.hc.status.conditions, KUBELET_VERSION_SKEW_SUPPORTED);
        let says_unknown = skew.is_none_or(|skew| skew.status == ConditionStatus::Unknown);
        match basis.freshness {
            _ if says_unknown && in_command.census().is_err() => confirmation.set(Confirmed::StatusIsUnknown),
            // The last holder's deadline stands, and so does one that is running already.
            Freshness::Unconfirmed if confirmation.has_deadline() => {}
            Freshness::Unconfirmed => confirmation.end_by(now + WRITE_TIMEOUT),
            _ => confirmation.end_by(now),
        }
    }

    /// Until when a status that would only say "waiting" is not written.
    fn delay_before_waiting(
        &self,
        hc: &HostedCluster,
        freshness: &Freshness,
        evidence: &Evidence,
    ) -> Option<Instant> {
        let after_change = self.differs_since.map(|since| since + WAITING_DELAY);
        let pools_are_on_their_way = evidence.census().is_ok() && matches!(evidence.pools(), Some(Err(_)));
        match freshness {
            // Both end in `Stale`, which limits the delay.
            Freshness::Unconfirmed | Freshness::Updating { .. } if self.gives_way(hc) => {
                Some(Instant::now() + BACKLOG_DELAY)
            }
            Freshness::Unconfirmed => Some(self.started + WAITING_DELAY),
            Freshness::Updating { .. } => after_change,
            Freshness::Current if pools_are_on_their_way => after_change,
            Freshness::Current | Freshness::Stale(_) => None,
        }
    }

    /// Whether others' first verdicts go before a status that says "waiting". Having no verdict says as much.
    fn gives_way(&self, hc: &HostedCluster) -> bool {
        self.inputs.environment.clients.has_backlog() && self.verdicts(hc).next().is_none()
    }

    /// The conditions that we have stored.
    fn verdicts<'c>(&self, hc: &'c HostedCluster) -> impl Iterator<Item = &'c Condition> {
        let environment = self.inputs.environment;
        hc.status.conditions.iter().filter(|condition| {
            judge::is_verdict(environment.mode, &condition.type_) || environment.reports(&condition.type_)
        })
    }

    /// The oldest kubelet before and after, if it went back.
    fn rollback(&self, read: &HostedCluster, wanted: &HostedCluster) -> Option<(Version, Version)> {
        let mode = self.inputs.environment.mode;
        mode.oldest(read).zip(mode.oldest(wanted)).filter(|(was, is)| is < was)
    }

    fn export(&mut self, read: &HostedCluster, wanted: &HostedCluster, outcome: &Outcome) {
        if self.rollback(read, wanted).is_some() {
            self.last_rollback = Some(Utc::now());
        }
        let is_deleted = read.metadata.deletion_timestamp.is_some();
        let owner = self.inputs.owner_labels.sample(read.labels());
        self.series
            .replace(metrics::of_cluster(outcome, self.last_rollback, is_deleted).into_iter().chain(owner));
    }

    async fn write(
        &self,
        read: &HostedCluster,
        wanted: &HostedCluster,
        outcome: &Outcome<'_>,
        is_fault: bool,
    ) -> Result<bool, Error> {
        let environment = self.inputs.environment;
        let had_answer = self.verdicts(read).any(|condition| condition.status != ConditionStatus::Unknown);
        let wrote =
            self.inputs.hc.update(environment.clients.pick(had_answer), FIELD_MANAGER, read, wanted).await?;
        // A cluster that is being deleted loses its guest as a matter of course.
        if wrote && read.metadata.deletion_timestamp.is_none() {
            let stored = &read.status.conditions;
            let changes =
                outcome.conditions.iter().filter_map(|new| events::for_condition(stored, new, is_fault));
            for event in
                changes.chain(self.rollback(read, wanted).map(|(was, is)| events::went_backwards(was, is)))
            {
                self.events.record(&environment.clients.events, read, event);
            }
        }
        Ok(wrote)
    }
}

/// Whether a `WaitingForCensus` has a cause that someone should look at.
fn is_fault(freshness: &Freshness, evidence: &Evidence) -> bool {
    let report = evidence.census().ok().and_then(|census| census.enforcement.as_ref());
    let cannot_enforce = report.is_some_and(|report| {
        requested_in(report) == evidence.settings.valid_floor()
            && Reason::parse(&report.reason) == Some(Reason::WaitingForCensus)
    });
    cannot_enforce || matches!(freshness, Freshness::Stale(cause) if *cause != Staleness::NotRead)
}

/// After three quarters of the time that is left, so that a healthy cluster's confirmation never runs out.
fn time_to_confirm_again(now: Instant, until: Instant) -> Instant {
    let early = now + batching::aligned((until - now) * 3 / 4);
    early.max(now + MIN_CONFIRM_INTERVAL).min(until)
}
