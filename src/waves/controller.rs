//! Judges each sequence, and stores its status. Only the holder of the first shard runs it.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use plimsoll_api::conditions::{READY, UPGRADE_GUARDED};
use plimsoll_api::sequence::{UpgradeSequence, UpgradeSequenceStatus};

use super::progress::Cluster;
use super::sequence::Sequence;
use super::{metrics, soak, summary};
use crate::k8s::conditions::merge;
use crate::k8s::events::{Event, EventRecorder};
use crate::k8s::optional::{Followed, View};
use crate::k8s::{Action, Client, Driver, Error, Reconciler, write};
use crate::telemetry::series::Series;

const FIELD_MANAGER: &str = "plimsoll-waves";
/// A pass makes no request unless something has changed, so it need not follow every cluster.
const PERIOD: Duration = Duration::from_secs(2);
/// In a large fleet, passes get one part in this many of the time.
const TIME_SHARES: u32 = 200;
/// As for the guard's limits: two minutes by default, which outlasts any takeover.
const LEASES_PER_STATUS: u32 = 8;
const RENEWALS_PER_STATUS: u32 = 4;

/// Every cluster of every shard.
pub trait Clusters {
    /// It fails while the caches may be stale.
    async fn read(&mut self) -> Result<Vec<Rc<Cluster>>, Error>;
}

pub struct SequenceController<'a, C> {
    /// With no queue. A renewal behind the writes of a large wave would come too late, and close the wave again.
    pub client: &'a Client,
    pub events: &'a Client,
    pub sequences: Followed<Rc<Sequence>>,
    pub clusters: C,
    pub scope: &'a str,
    pub lease_duration: Duration,
}

impl<C: Clusters> SequenceController<'_, C> {
    pub async fn run(self) -> Infallible {
        let (events, sender) = EventRecorder::new();
        let mut reconciler =
            SequenceReconciler { inputs: self, events, series: Series::for_fleet(), expected: None };
        tokio::join!(Driver::new("waves").run(&mut reconciler), sender).0
    }
}

struct SequenceReconciler<'a, C> {
    inputs: SequenceController<'a, C>,
    events: EventRecorder,
    series: Series,
    /// The sequences as the last pass left them. `None` if it did not finish.
    expected: Option<Vec<UpgradeSequence>>,
}

/// Without their resourceVersions, which our own writes change.
fn contents(view: &View<Rc<Sequence>>) -> Vec<UpgradeSequence> {
    let mut objects = Vec::from_iter(view.objects.iter().map(|sequence| sequence.object.clone()));
    objects.iter_mut().for_each(|object| object.metadata.resource_version = None);
    objects
}

impl<C: Clusters> Reconciler for SequenceReconciler<'_, C> {
    type Error = Error;

    async fn reconcile(&mut self) -> Result<Action, Error> {
        let view = self.inputs.sequences.read();
        self.expected = None;
        if view.objects.is_empty() || view.why_incomplete().is_some() {
            self.series.replace([]);
            return Ok(Action::await_change());
        }
        let started = Instant::now();
        let clusters = self.inputs.clusters.read().await?;
        let clusters = Vec::from_iter(clusters.iter().map(Rc::as_ref));
        let now = Utc::now().trunc_subsecs(0);
        let ours = view.objects.iter().filter(|sequence| self.is_ours(sequence, &clusters, now));
        let judged = Vec::from_iter(ours.map(|sequence| (sequence, self.judge(sequence, &clusters, now))));
        self.series
            .replace(judged.iter().flat_map(|(sequence, (status, _))| metrics::of(&sequence.name(), status)));

        let period = (started.elapsed() * TIME_SHARES).min(self.inputs.lease_duration).max(PERIOD);
        let mut action = Action::await_change().requeue_after(period);
        // One sequence that cannot be written must not make the others stale.
        let mut failure = None;
        let mut expected = contents(&view);
        for (sequence, (status, events)) in judged {
            let ends =
                status.waves.iter().flat_map(|wave| &wave.minors).filter_map(|entry| entry.soak_ends_at);
            if let Some(left) = ends.filter_map(|end| (end - Utc::now()).to_std().ok()).min() {
                action = action.requeue_after(left.min(period));
            }
            if let Some(object) =
                expected.iter_mut().find(|object| object.metadata.name == sequence.object.metadata.name)
            {
                object.status = status.clone();
            }
            match self.store(sequence, status, events).await {
                Ok(wrote) => action = action.wrote(wrote),
                Err(error) => failure = Some(error),
            }
        }
        self.expected = failure.is_none().then_some(expected);
        failure.map_or(Ok(action), Err)
    }

    /// Not for our own write. While clusters keep changing, each write would bring the next, and each wakes every cluster.
    async fn changed(&mut self) {
        loop {
            self.inputs.sequences.next_change().await;
            let view = self.inputs.sequences.read();
            if view.why_incomplete().is_some() || self.expected != Some(contents(&view)) {
                return;
            }
        }
    }
}

impl<C> SequenceReconciler<'_, C> {
    /// Installations that serve different namespaces see different clusters, so only one may judge a sequence.
    fn is_ours(&self, sequence: &Sequence, clusters: &[&Cluster], now: DateTime<Utc>) -> bool {
        let has_clusters = || clusters.iter().any(|cluster| sequence.wave_of(&cluster.labels).is_some());
        let is_free = sequence.is_stale(now)
            && (self.inputs.scope == "all" || sequence.waves.is_err() || has_clusters());
        sequence.status().scope == self.inputs.scope || is_free
    }

    fn judge(
        &self,
        sequence: &Sequence,
        clusters: &[&Cluster],
        now: DateTime<Utc>,
    ) -> (UpgradeSequenceStatus, Vec<Event>) {
        let mut sequence = sequence.clone();
        // Another installation's soaks are of other clusters. Our own scope changes with our namespaces.
        if sequence.status().scope != self.inputs.scope && !soak::has_seen_any(sequence.status(), clusters) {
            sequence.object.status.waves.clear();
        }
        let (mut status, events) = match &sequence.waves {
            Ok(waves) => {
                let (status, restarts) = soak::next_status(&sequence, waves, clusters, now);
                let events = summary::events(waves, &sequence.status().waves, &status.waves, &restarts);
                (status, events)
            }
            Err(_) => (sequence.status().clone(), Vec::new()),
        };
        let generation = sequence.object.metadata.generation;
        let conditions = summary::conditions(&sequence, &status.waves, clusters);
        let is_ours = |type_: &str| [READY, UPGRADE_GUARDED].contains(&type_);
        status.conditions = merge(&status.conditions, is_ours, &conditions, generation, now);
        status.observed_generation = generation.unwrap_or_default();
        status.scope = self.inputs.scope.into();

        let validity =
            TimeDelta::from_std(self.inputs.lease_duration * LEASES_PER_STATUS).unwrap_or_default();
        let renewed = now + validity;
        let is_due = status
            .valid_until
            .is_none_or(|until| (renewed - until).abs() >= validity / RENEWALS_PER_STATUS as i32);
        if is_due || status != *sequence.status() {
            status.valid_until = Some(renewed);
        }
        (status, events)
    }

    /// The write fails if the cached sequence is behind, so no soak is judged from an old status.
    async fn store(
        &self,
        sequence: &Sequence,
        status: UpgradeSequenceStatus,
        events: Vec<Event>,
    ) -> Result<bool, Error> {
        if status == *sequence.status() {
            return Ok(false);
        }
        let wanted = UpgradeSequence { status, ..sequence.object.clone() };
        write::replace_status(self.inputs.client, FIELD_MANAGER, &wanted).await?;
        events.into_iter().for_each(|event| self.events.record(self.inputs.events, &wanted, event));
        Ok(true)
    }
}
