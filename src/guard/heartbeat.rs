//! Writes one shard's GuardHeartbeat: at once when a limit changes, soon after other changes, and before it expires.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use kube::ResourceExt;
use plimsoll_api::annotations::{MANAGED_BY, PLIMSOLL};
use plimsoll_api::guard::{ANY, GuardHeartbeat, GuardHeartbeatSpec};
use serde_json::json;
use tokio::time::Instant;

use super::limit;
use super::slots::{Slot, Slots};
use crate::hostedcluster::Distrust;
use crate::k8s::conditions::timestamp;
use crate::k8s::{Action, Client, Driver, Error, Key, Observed, Reconciler, path, write};
use crate::settings::Enforcement;
use crate::shard::lease::SCOPE;

const FIELD_MANAGER: &str = "plimsoll-upgrade-guard";
/// A limit lasts this many Lease durations: two minutes by default, which outlasts any takeover.
const LEASES_PER_LIMIT: u32 = 8;
const RENEWALS_PER_LIMIT: u32 = 4;
/// A burst of changes, as at a start, shares its writes.
const MIN_INTERVAL: Duration = Duration::from_millis(250);
/// Each write costs the API server a pass over the whole shard. So after one, changes that are not urgent wait this
/// long for each cluster of the shard. Otherwise a first start or a takeover would take quadratic time.
const DELAY_PER_CLUSTER: Duration = Duration::from_millis(50);

pub struct HeartbeatWriter<'a> {
    pub client: &'a Client,
    pub name: String,
    /// The chart's bindings select it by this.
    pub scope: &'a str,
    pub lease_duration: Duration,
    pub default_action: Enforcement,
    pub slots: &'a Slots,
    pub cluster_exists: &'a dyn Fn(&Key) -> bool,
    /// Whether it also speaks for HyperShift's HostedClusters that no manager has seen.
    pub covers_unjudged: bool,
}

impl HeartbeatWriter<'_> {
    /// Run it only while the shard is held.
    pub async fn run(&self) -> Infallible {
        let mut reconciler = HeartbeatReconciler {
            writer: self,
            stored: GuardHeartbeat::default(),
            must_read: true,
            wanted: None,
            renew_at: Instant::now(),
            written_at: Instant::now(),
        };
        Driver::new("guard-heartbeat").min_interval(MIN_INTERVAL).run(&mut reconciler).await
    }

    /// `last` is what was wanted before. `stored` is what the policies see, and its `validUntil` is kept.
    fn next(
        &self,
        last: &GuardHeartbeatSpec,
        stored: &GuardHeartbeatSpec,
        slots: &BTreeMap<Key, Rc<Slot>>,
        now: DateTime<Utc>,
    ) -> GuardHeartbeatSpec {
        let mut next = last.clone();
        next.valid_until.clone_from(&stored.valid_until);
        next.clusters
            .retain(|name, _| Key::parse(name).is_some_and(|cluster| (self.cluster_exists)(&cluster)));
        let is_replaced = |owner: &str| {
            let slot = Key::parse(owner).and_then(|cluster| slots.get(&cluster));
            slot.is_some_and(|slot| slot.knows_objects())
        };
        next.objects.retain(|_, owner| !is_replaced(owner));
        let mut confirmed = BTreeSet::new();
        for (cluster, slot) in slots {
            let name = cluster.to_string();
            let Some(entry) = slot.entry(last.clusters.get(&name), self.default_action, now) else {
                continue;
            };
            next.objects.extend(slot.object_keys().into_iter().map(|key| (key, name.clone())));
            confirmed.extend(slot.is_confirmed().then(|| name.clone()));
            next.clusters.insert(name, entry);
        }
        // Whatever is not confirmed keeps the time that it has, so neither a renewal nor a restart prolongs it.
        for (name, entry) in &mut next.clusters {
            let has = stored
                .clusters
                .get(name)
                .map(|entry| entry.valid_until.as_ref().unwrap_or(&stored.valid_until));
            entry.valid_until = (!confirmed.contains(name))
                .then(|| has.cloned().unwrap_or_else(|| timestamp(DateTime::UNIX_EPOCH)));
        }
        next.objects.retain(|_, cluster| next.clusters.contains_key(cluster));
        if self.covers_unjudged {
            let unjudged = next.clusters.entry(ANY.into()).or_default();
            unjudged.action = self.default_action.name().into();
            unjudged.limit = limit::unknown(&Distrust::NotJudged.to_string());
        }
        next
    }
}

struct HeartbeatReconciler<'a> {
    writer: &'a HeartbeatWriter<'a>,
    /// As last read or written.
    stored: GuardHeartbeat,
    must_read: bool,
    /// It differs from the stored one while writes fail.
    wanted: Option<GuardHeartbeatSpec>,
    renew_at: Instant,
    written_at: Instant,
}

impl Reconciler for HeartbeatReconciler<'_> {
    type Error = Error;

    async fn reconcile(&mut self) -> Result<Action, Error> {
        let writer = self.writer;
        let clusters = writer.slots.len() as u32;
        let due = self.renew_at.min(self.written_at + DELAY_PER_CLUSTER * clusters);
        let next_renewal = Utc::now() + self.renew_at.saturating_duration_since(Instant::now());
        if Instant::now() < due
            && !self.must_read
            && !writer.slots.has_urgent_change(&self.stored.spec, writer.default_action, next_renewal)
        {
            return Ok(Action::await_change().requeue_at(due));
        }
        let mut unread = None;
        if self.must_read {
            match writer.client.find(&path::object::<GuardHeartbeat>(&Key::new("", &writer.name))).await {
                Ok(found) => self.stored = found.unwrap_or_default(),
                // Without the permission, each cluster must come to say so.
                Err(error) if error.is_forbidden() => unread = Some(error),
                Err(error) => return Err(error),
            }
        }
        let stored = self.stored.clone();

        let (now, slots) = (Utc::now(), writer.slots.take_snapshot());
        let mut wanted = stored.clone();
        wanted.spec = writer.next(self.wanted.as_ref().unwrap_or(&stored.spec), &stored.spec, &slots, now);
        let validity = writer.lease_duration * LEASES_PER_LIMIT;
        let is_due = Instant::now() >= self.renew_at && !wanted.spec.clusters.is_empty();
        let must_write = is_due || wanted != stored;
        if must_write {
            wanted.spec.valid_until = timestamp(now + validity);
        }
        let written = match unread {
            Some(error) => Err(error),
            None => {
                self.wanted = Some(wanted.spec.clone());
                self.write(&stored, wanted.clone()).await
            }
        };
        for slot in slots.values() {
            slot.publish(&wanted.spec, &stored.spec, written.as_ref().err());
        }
        self.must_read = written.is_err();
        self.stored = written?;
        if must_write {
            self.written_at = Instant::now();
            self.renew_at = self.written_at + validity / RENEWALS_PER_LIMIT;
        }
        Ok(Action::await_change()
            .requeue_at((!wanted.spec.clusters.is_empty()).then_some(self.renew_at))
            .wrote(must_write))
    }

    async fn changed(&mut self) {
        self.writer.slots.changed().await;
    }
}

impl HeartbeatReconciler<'_> {
    async fn write(
        &self,
        stored: &GuardHeartbeat,
        mut wanted: GuardHeartbeat,
    ) -> Result<GuardHeartbeat, Error> {
        let HeartbeatWriter { client, name, scope, .. } = self.writer;
        if stored.metadata.name.is_some() || wanted == *stored {
            let written = write::if_changed(client, FIELD_MANAGER, stored, &wanted).await?;
            return Ok(written.map_or(wanted, |written| written.object));
        }
        wanted.metadata.name = Some(name.clone());
        wanted.labels_mut().extend([(SCOPE.into(), (*scope).into()), (MANAGED_BY.into(), PLIMSOLL.into())]);
        let reply =
            client.create(&path::collection::<GuardHeartbeat>(""), FIELD_MANAGER, &json!(wanted)).await?;
        Ok(Observed::decode(&reply)?.object)
    }
}
