//! One cluster's side of the guard: it feeds its shard's heartbeat, and shows the result on the HostedCluster.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use kube::ResourceExt;
use plimsoll_api::HostedCluster;
use plimsoll_api::annotations::{
    GUARDED_AT, PUBLISHED_FOR_GUARD, RUNNING_MINOR, UNGUARDED, UPGRADE_ACTION, UPGRADE_BLOCKERS,
    UPGRADE_LIMIT,
};
use plimsoll_api::guard::{GuardedCluster, UNKNOWN, UNLIMITED};
use tokio::sync::watch;
use tokio::time::Instant;

use super::entry::{Judged, asked_by};
use super::protection::{self, Part, Protection};
use super::schemas::{self, VersionFields};
use super::slots::{Published, Slot, Slots};
use super::target::{self, Target, Unguarded};
use crate::hcco::Freshness;
use crate::hostedcluster::Evidence;
use crate::k8s::events::{Event, EventRecorder};
use crate::k8s::optional::{ClusterIndex, Followed, View};
use crate::k8s::write::set_entry;
use crate::k8s::{Action, Driver, Error, Key, PriorityClients, Reconciler, Tracked};
use crate::providers::Source;
use crate::settings::Enforcement;
use crate::shard::{Confirmation, SHARDS, shard_of};
use crate::telemetry::series::{Gauge, Series};
use crate::verdict::Reason;

/// A cluster and its provider's objects come and go in either order.
const EVENT_DELAY: Duration = Duration::from_secs(20);
/// How often a cluster that gives way to others' first verdicts looks again.
const BACKLOG_DELAY: Duration = Duration::from_secs(20);
const NO_KNOWN_LIMIT: &str = "unknown";
const FIELD_MANAGER: &str = "plimsoll-upgrade-guard";

static SERIES: Gauge = Gauge {
    name: "plimsoll_upgrade_guard_info",
    help: "The upgrade guard's action for the cluster, and whether that is in effect.",
    labels: &["action", "state"],
};

/// What all clusters share while the guard is on.
pub struct FleetGuard {
    pub default_action: Enforcement,
    pub scope: String,
    pub slots: [Slots; SHARDS],
    pub parts: Rc<ClusterIndex<Part>>,
    pub version_fields: VersionFields,
}

pub struct ClusterGuard<'a> {
    /// `None` while the guard is off.
    on: Option<(&'a FleetGuard, Rc<Slot>)>,
    /// What the cluster's settings ask for, and whether it is up. `None` until it has been judged.
    asked: watch::Sender<Option<(Option<Enforcement>, bool)>>,
}

impl<'a> ClusterGuard<'a> {
    pub fn new(fleet: Option<&'a FleetGuard>, cluster: &Key, confirmation: Confirmation) -> Self {
        let on = fleet.map(|fleet| (fleet, fleet.slots[shard_of(cluster)].add(cluster, confirmation)));
        Self { on, asked: watch::Sender::default() }
    }

    /// It does no I/O, so that no write can delay a lower limit.
    pub fn judge(&self, evidence: &Evidence, freshness: &Freshness) {
        if let Some((_, slot)) = &self.on {
            slot.set_judged(Judged::new(evidence, freshness));
        }
        let asked = Some((asked_by(evidence), evidence.settings.phase.is_none()));
        self.asked.send_if_modified(|last| std::mem::replace(last, asked) != asked);
    }

    /// `sources` are those with the cluster's name, and `None` beside HyperShift.
    pub async fn run(
        &self,
        clients: &PriorityClients,
        hc: Tracked<HostedCluster>,
        sources: Option<Followed<Source>>,
    ) -> Infallible {
        let (events, sender) = EventRecorder::new();
        let mut publisher = Publisher {
            guard: self,
            clients,
            series: Series::new(&hc.key().namespace, &hc.key().name),
            hc,
            sources: sources.filter(|_| self.on.is_some()),
            parts: self.on.as_ref().map(|(fleet, _)| fleet.parts.track(&Key::default())),
            asked: self.asked.subscribe(),
            published: self.on.as_ref().map(|(_, slot)| slot.published.subscribe()),
            events,
            last_gap: None,
            may_write: true,
        };
        tokio::join!(Driver::new("upgrade-guard").run(&mut publisher), sender).0
    }
}

struct Publisher<'a> {
    guard: &'a ClusterGuard<'a>,
    clients: &'a PriorityClients,
    hc: Tracked<HostedCluster>,
    sources: Option<Followed<Source>>,
    parts: Option<Followed<Part>>,
    asked: watch::Receiver<Option<(Option<Enforcement>, bool)>>,
    published: Option<watch::Receiver<Option<Published>>>,
    series: Series,
    events: EventRecorder,
    /// With the time at which its Event is due, until that is recorded.
    last_gap: Option<(Reason, Option<Instant>)>,
    may_write: bool,
}

impl Reconciler for Publisher<'_> {
    type Error = Error;

    async fn reconcile(&mut self) -> Result<Action, Error> {
        let (asked, is_up) = self.asked.borrow_and_update().unwrap_or_default();
        let published = self.published.as_mut().and_then(|published| published.borrow_and_update().clone());
        let sources = self.sources.as_mut().map(Followed::read);
        let parts = self.parts.as_mut().map(Followed::read);
        let Some(hc) = self.hc.read() else { return Ok(Action::await_change()) };

        let (mut wanted, mut action) = (hc.object.clone(), Action::await_change());
        if let Some((fleet, slot)) = &self.guard.on {
            let mut target = target::of(&hc, sources.as_ref());
            let is_untold = matches!(target, Err(Unguarded::Unreadable(_)));
            slot.set_target((!is_untold).then(|| target.clone().unwrap_or_default()));
            slot.set_annotated(hc.annotations().contains_key(UPGRADE_ACTION));
            let Some(published) = published else { return Ok(Action::await_change()) };
            if let Some(object) = target
                .iter()
                .flat_map(|target| target.objects.first())
                .find(|object| target::is_guarded_by_group(object))
            {
                match Box::pin(fleet.version_fields.has_version(&self.clients.reads, &object.kind)).await {
                    Some(true) => {}
                    Some(false) => target = Err(Unguarded::UnknownKind(object.clone())),
                    None => action = action.requeue_after(schemas::RETRY_AFTER),
                }
            }
            annotate(
                &mut wanted,
                &published.entry,
                place(&hc, target, &published, parts.as_ref(), &fleet.scope),
            );
        } else {
            wanted.annotations_mut().retain(|key, _| !PUBLISHED_FOR_GUARD.contains(&key.as_str()));
        }
        let is_watched = is_up && hc.metadata.deletion_timestamp.is_none();
        let action = action.requeue_at(self.report(
            &hc,
            Protection::of(&wanted, asked, parts.as_ref()).filter(|_| is_watched),
            asked.is_some(),
        ));

        // No limit says as much as an unknown one does. A gap in the guard must show at once.
        let limit = |hc: &HostedCluster| hc.annotations().get(UPGRADE_LIMIT).cloned();
        if self.clients.has_backlog()
            && limit(&hc).is_none()
            && limit(&wanted).is_some_and(|limit| limit == NO_KNOWN_LIMIT)
            && Protection::of(&wanted, asked, parts.as_ref()).is_some_and(|shown| shown.state() == "Guarded")
        {
            return Ok(action.requeue_after(BACKLOG_DELAY));
        }
        if !self.may_write {
            return Ok(action);
        }
        let wrote = self.hc.update(&self.clients.routine, FIELD_MANAGER, &hc, &wanted).await;
        // The chart takes the permission away with the guard.
        self.may_write = self.guard.on.is_some() || !wrote.as_ref().is_err_and(Error::is_forbidden);
        Ok(action.wrote(self.may_write && wrote?))
    }

    async fn changed(&mut self) {
        let published = async { self.published.as_mut()?.changed().await.ok() };
        tokio::select! {
            () = self.hc.changed() => {}
            () = Followed::changed(&mut self.sources) => {}
            () = Followed::changed(&mut self.parts) => {}
            Ok(()) = self.asked.changed() => {}
            Some(()) = published => {}
        }
    }
}

impl Publisher<'_> {
    /// The default action alone causes no Event, or each cluster of a provider without one would have a Warning.
    /// Returns when one is due.
    fn report(
        &mut self,
        hc: &HostedCluster,
        protection: Option<Protection>,
        is_asked: bool,
    ) -> Option<Instant> {
        self.series
            .replace(protection.iter().map(|shown| SERIES.sample(&[shown.action.name(), shown.state()], 1)));
        let gap = protection.filter(|_| is_asked).and_then(|protection| protection.gap());
        self.last_gap.take_if(|(last, _)| gap.as_ref().is_none_or(|(reason, _)| reason != last));
        let (reason, message) = gap?;
        let delay = if reason == Reason::Unguarded { EVENT_DELAY } else { Duration::ZERO };
        let (_, due) = self.last_gap.get_or_insert((reason, Some(Instant::now() + delay)));
        if due.take_if(|due| *due <= Instant::now()).is_some() {
            self.events.record(&self.clients.events, hc, Event::warning(reason.as_str(), message));
        }
        *due
    }
}

/// The object that is guarded, or why none is.
fn place(
    hc: &HostedCluster,
    target: Result<Target, Unguarded>,
    published: &Published,
    parts: Option<&View<Part>>,
    scope: &str,
) -> Result<String, String> {
    let target = target.map_err(|why| why.to_string())?;
    if let Some(error) = &published.unstored {
        return Err(format!("The manager cannot write its GuardHeartbeat: {error}."));
    }
    let namespace = hc.namespace().unwrap_or_default();
    let scopes = Vec::from_iter(
        parts.into_iter().flat_map(|parts| protection::scopes(parts, &namespace, Enforcement::Warn)),
    );
    if !scopes.is_empty() && !scopes.contains(&scope) {
        return Err(
            "The manager's --namespaces differ from the chart's, so the policies do not read its heartbeats."
                .into(),
        );
    }
    Ok(target.objects.first().map(ToString::to_string).unwrap_or_default())
}

fn annotate(hc: &mut HostedCluster, entry: &GuardedCluster, place: Result<String, String>) {
    let (limit, blockers) = match entry.limit.minor {
        UNKNOWN => (NO_KNOWN_LIMIT.into(), None),
        UNLIMITED => ("none".into(), None),
        minor => (format!("1.{minor}"), Some(&entry.limit.cause)),
    };
    let annotations = hc.annotations_mut();
    set_entry(annotations, UPGRADE_ACTION, Some(&entry.action));
    set_entry(annotations, UPGRADE_LIMIT, Some(limit));
    set_entry(annotations, UPGRADE_BLOCKERS, blockers);
    set_entry(
        annotations,
        RUNNING_MINOR,
        entry.running.as_ref().map(|running| format!("1.{}", running.minor)),
    );
    set_entry(annotations, GUARDED_AT, place.as_ref().ok());
    set_entry(annotations, UNGUARDED, place.err());
}
