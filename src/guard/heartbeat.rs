//! Writes one shard's GuardHeartbeat: at once when a limit changes, soon after other changes, and before it expires.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::{Rc, Weak};
use std::time::Duration;

use chrono::{DateTime, Utc};
use kube::ResourceExt;
use plimsoll_api::annotations::{MANAGED_BY, PLIMSOLL};
use plimsoll_api::guard::{ANY, GuardHeartbeat, GuardHeartbeatSpec, GuardedCluster, UNKNOWN};
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::entry::{self, Judged};
use super::limit;
use super::target::Target;
use crate::hcco::Freshness;
use crate::hostedcluster::Distrust;
use crate::k8s::conditions::timestamp;
use crate::k8s::{Action, Client, Driver, Error, Key, Observed, Reconciler, path, write};
use crate::settings::Enforcement;
use crate::shard::Confirmation;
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
/// With more of a shard's clusters awaited, as behind a large wave's writes, their confirmations are not urgent.
const MAX_AWAITED: usize = 8;

/// What a shard's clusters and its writer share.
#[derive(Default)]
pub struct Heartbeat {
    slots: RefCell<BTreeMap<Key, Weak<Slot>>>,
    changed: Rc<Notify>,
}

/// One cluster's part. It lasts as long as that cluster's task.
pub(super) struct Slot {
    changed: Rc<Notify>,
    /// Since the writer last asked whether the change is urgent.
    has_changed: Cell<bool>,
    /// Whether the HostedCluster tells its users that it is guarded.
    is_annotated: Cell<bool>,
    confirmation: Confirmation,
    judged: RefCell<Option<Judged>>,
    /// Until then, the confirmation is only the last holder's.
    has_been_current: Cell<bool>,
    /// `None` while it cannot be told, which keeps the objects that are stored.
    target: RefCell<Option<Target>>,
    pub published: watch::Sender<Option<Published>>,
}

/// What the writer has made of a slot.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Published {
    pub entry: GuardedCluster,
    /// Why the stored heartbeat lacks the cluster's objects or its action.
    pub unstored: Option<Error>,
}

impl Heartbeat {
    pub(super) fn slot(&self, cluster: &Key, confirmation: Confirmation) -> Rc<Slot> {
        let slot = Rc::new(Slot {
            changed: self.changed.clone(),
            has_changed: Cell::new(false),
            is_annotated: Cell::new(false),
            confirmation,
            judged: RefCell::default(),
            has_been_current: Cell::new(false),
            target: RefCell::default(),
            published: watch::Sender::default(),
        });
        self.slots.borrow_mut().insert(cluster.clone(), Rc::downgrade(&slot));
        slot
    }

    /// It visits every slot, but builds an entry only for those that have changed.
    fn has_urgent_change(
        &self,
        stored: &GuardHeartbeatSpec,
        default_action: Enforcement,
        next_renewal: DateTime<Utc>,
    ) -> bool {
        let slots = self.slots.borrow();
        let awaited = slots.values().filter_map(Weak::upgrade).filter(|slot| slot.is_awaited()).count();
        slots.iter().any(|(cluster, slot)| {
            // A deleted cluster's limit must not pass to a new one of its name.
            let Some(slot) = slot.upgrade() else { return true };
            slot.has_changed.take()
                && (slot.is_urgent(cluster, stored, default_action)
                    || awaited <= MAX_AWAITED && slot.needs_renewal(cluster, stored, next_renewal))
        })
    }

    fn live_slots(&self) -> BTreeMap<Key, Rc<Slot>> {
        let mut slots = self.slots.borrow_mut();
        slots.retain(|_, slot| slot.strong_count() > 0);
        slots.iter().filter_map(|(cluster, slot)| Some((cluster.clone(), slot.upgrade()?))).collect()
    }
}

impl Slot {
    pub fn set_judged(&self, judged: Judged) {
        self.has_been_current.set(self.has_been_current.get() || judged.freshness == Freshness::Current);
        // A confirmation that has come back must be written too.
        let is_overdue = self.is_confirmed()
            && self.published.borrow().as_ref().is_some_and(|last| last.entry.valid_until.is_some());
        if self.judged.replace(Some(judged)) != *self.judged.borrow() || is_overdue {
            self.mark_changed();
        }
    }

    pub fn set_target(&self, target: Option<Target>) {
        if self.target.replace(target) != *self.target.borrow() {
            self.mark_changed();
        }
    }

    pub fn set_annotated(&self, is_annotated: bool) {
        if self.is_annotated.replace(is_annotated) != is_annotated {
            self.mark_changed();
        }
    }

    fn mark_changed(&self) {
        self.has_changed.set(true);
        self.changed.notify_one();
    }

    /// The entry that follows `last`. `None` until the cluster has been judged.
    fn entry(
        &self,
        last: Option<&GuardedCluster>,
        default_action: Enforcement,
        now: DateTime<Utc>,
    ) -> Option<GuardedCluster> {
        let mut entry = self.judged.borrow().as_ref()?.after(last, default_action, &timestamp(now));
        if let Some(target) = &*self.target.borrow() {
            let has_topology = target.objects.iter().any(|object| object.group == "cluster.x-k8s.io");
            entry.topology_limit.take_if(|_| !has_topology);
        }
        Some(entry)
    }

    fn object_keys(&self, cluster: &Key) -> Vec<String> {
        let target = self.target.borrow();
        let objects = target.iter().flat_map(|target| &target.objects);
        objects
            .map(|object| format!("{}/{}/{}/{}", object.group, object.kind, cluster.namespace, object.name))
            .collect()
    }

    /// Whether `stored` judges an edit of the cluster wrongly.
    fn is_urgent(&self, cluster: &Key, stored: &GuardHeartbeatSpec, default_action: Enforcement) -> bool {
        let name = cluster.to_string();
        let was = stored.clusters.get(&name);
        let Some(is) = self.entry(was, default_action, Utc::now()) else { return false };
        let has_moved = |key: &String| stored.objects.get(key).map_or(was.is_some(), |owner| *owner != name);
        self.object_keys(cluster).iter().any(has_moved) || entry::is_urgent(was, &is, self.is_annotated.get())
    }

    /// Whether the cluster is confirmed again, and its stored entry would expire by `time`.
    fn needs_renewal(&self, cluster: &Key, stored: &GuardHeartbeatSpec, time: DateTime<Utc>) -> bool {
        let end = stored.clusters.get(&cluster.to_string()).and_then(|entry| entry.valid_until.as_ref());
        self.is_annotated.get() && self.is_confirmed() && end.is_some_and(|end| *end <= timestamp(time))
    }

    /// Unconfirmed until a write or a first read is done, and not because its guest is down.
    fn is_awaited(&self) -> bool {
        self.confirmation.has_deadline() && !self.is_confirmed()
    }

    fn is_confirmed(&self) -> bool {
        self.has_been_current.get() && self.confirmation.holds(Instant::now())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.changed.notify_one();
    }
}

pub struct HeartbeatWriter<'a> {
    pub client: &'a Client,
    pub name: String,
    /// The chart's bindings select it by this.
    pub scope: &'a str,
    pub lease_duration: Duration,
    pub default_action: Enforcement,
    pub heartbeat: &'a Heartbeat,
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
            slot.is_some_and(|slot| slot.judged.borrow().is_some() && slot.target.borrow().is_some())
        };
        next.objects.retain(|_, owner| !is_replaced(owner));
        let mut confirmed = BTreeSet::new();
        for (cluster, slot) in slots {
            let name = cluster.to_string();
            let Some(entry) = slot.entry(last.clusters.get(&name), self.default_action, now) else {
                continue;
            };
            next.objects.extend(slot.object_keys(cluster).into_iter().map(|key| (key, name.clone())));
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
        let clusters = writer.heartbeat.slots.borrow().len() as u32;
        let due = self.renew_at.min(self.written_at + DELAY_PER_CLUSTER * clusters);
        let next_renewal = Utc::now() + self.renew_at.saturating_duration_since(Instant::now());
        if Instant::now() < due
            && !self.must_read
            && !writer.heartbeat.has_urgent_change(&self.stored.spec, writer.default_action, next_renewal)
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

        let (now, slots) = (Utc::now(), writer.heartbeat.live_slots());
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
        publish(&slots, &wanted.spec, &stored.spec, written.as_ref().err());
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
        self.writer.heartbeat.changed.notified().await;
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

/// `before` is what still stands if the write has failed.
fn publish(
    slots: &BTreeMap<Key, Rc<Slot>>,
    wanted: &GuardHeartbeatSpec,
    before: &GuardHeartbeatSpec,
    error: Option<&Error>,
) {
    for (cluster, slot) in slots {
        let name = cluster.to_string();
        let Some(entry) = wanted.clusters.get(&name) else { continue };
        // While a known limit only waits for a current census, what the HostedCluster shows is left alone.
        if slot
            .judged
            .borrow()
            .as_ref()
            .is_none_or(|judged| judged.entry.limit.minor != UNKNOWN && entry.limit.minor == UNKNOWN)
        {
            continue;
        }
        let stands = || {
            before.clusters.get(&name).is_some_and(|before| before.action == entry.action)
                && slot.object_keys(cluster).iter().all(|key| before.objects.contains_key(key))
        };
        let published =
            Some(Published { entry: entry.clone(), unstored: error.filter(|_| !stands()).cloned() });
        if *slot.published.borrow() != published {
            slot.published.send_replace(published);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::providers::guarded::VersionObject;
    use crate::shard::{Confirmations, Confirmed};

    fn entry() -> Value {
        json!({"action": "Warn", "limit": {"minor": 34}})
    }

    /// Of a confirmed and unchanged cluster, where the heartbeat holds only `known` and is renewed at noon.
    fn is_urgent(known: Value, cluster: &str, object: &str, is_annotated: bool, unconfirmed: usize) -> bool {
        let stored = json!({"clusters": {"ns/known": known}, "objects": {"g/K/ns/a": "ns/known"}});
        let heartbeat = Heartbeat::default();
        let add = |name: &str| {
            let key = Key::new("ns", name);
            heartbeat.slot(&key, Confirmations::default().entry(&key, true))
        };
        let _others = Vec::from_iter((0..unconfirmed).map(|n| add(&n.to_string())));
        let slot = add(cluster);
        slot.confirmation.set(Confirmed::Until(Instant::now() + Duration::from_secs(3600)));
        slot.set_judged(Judged {
            entry: serde_json::from_value(entry()).unwrap(),
            freshness: Freshness::Current,
            asked: None,
            may_ask_more: false,
        });
        let object = VersionObject { group: "g".into(), kind: "K".into(), name: object.into() };
        slot.set_target(Some(Target { objects: vec![object] }));
        slot.set_annotated(is_annotated);
        let noon = "2030-01-01T12:00:00Z".parse().unwrap();
        heartbeat.has_urgent_change(&serde_json::from_value(stored).unwrap(), Enforcement::Warn, noon)
    }

    #[test]
    fn a_known_clusters_new_object_is_urgent_and_so_is_one_that_changes_hands() {
        for (cluster, object, expected) in
            [("known", "a", false), ("known", "b", true), ("new", "a", true), ("new", "b", false)]
        {
            assert_eq!(is_urgent(entry(), cluster, object, false, 0), expected, "{cluster} {object}");
        }
    }

    #[test]
    fn a_cluster_that_is_restored_with_its_annotations_is_urgent() {
        assert!(is_urgent(entry(), "new", "b", true, 0));
    }

    #[test]
    fn a_confirmation_is_urgent_if_the_entry_would_expire_and_few_others_are_awaited() {
        for (valid_until, unconfirmed, expected) in [
            ("2030-01-01T11:59:00Z", 0, true),
            ("2030-01-01T11:59:00Z", 100, false),
            ("2030-01-01T12:01:00Z", 0, false),
        ] {
            let mut known = entry();
            known["validUntil"] = valid_until.into();
            assert_eq!(is_urgent(known, "known", "a", true, unconfirmed), expected, "{valid_until}");
        }
    }
}
