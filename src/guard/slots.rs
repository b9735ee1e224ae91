//! What each of a shard's clusters wants in its GuardHeartbeat, and whether that can wait. No I/O.

use std::cell::{Cell, LazyCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};

use chrono::{DateTime, Utc};
use plimsoll_api::guard::{GuardHeartbeatSpec, GuardedCluster, UNKNOWN};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::entry::{self, Judged};
use super::target::Target;
use crate::hcco::Freshness;
use crate::k8s::conditions::timestamp;
use crate::k8s::{Error, Key};
use crate::settings::Enforcement;
use crate::shard::Confirmation;

/// With more of a shard's clusters awaited, as behind a large wave's writes, their confirmations are not urgent.
const MAX_AWAITED: usize = 8;

/// What a shard's clusters and its writer share.
#[derive(Default)]
pub struct Slots {
    by_cluster: RefCell<BTreeMap<Key, Weak<Slot>>>,
    changes: Rc<Changes>,
}

/// The clusters whose slots have changed or gone since the writer last looked.
#[derive(Default)]
struct Changes {
    clusters: RefCell<BTreeSet<Key>>,
    notify: Notify,
}

/// One cluster's part. It lasts as long as that cluster's task.
pub(super) struct Slot {
    cluster: Key,
    changes: Rc<Changes>,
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

impl Slots {
    pub(super) fn add(&self, cluster: &Key, confirmation: Confirmation) -> Rc<Slot> {
        let slot = Rc::new(Slot {
            cluster: cluster.clone(),
            changes: self.changes.clone(),
            is_annotated: Cell::new(false),
            confirmation,
            judged: RefCell::default(),
            has_been_current: Cell::new(false),
            target: RefCell::default(),
            published: watch::Sender::default(),
        });
        self.by_cluster.borrow_mut().insert(cluster.clone(), Rc::downgrade(&slot));
        slot
    }

    pub(super) fn len(&self) -> usize {
        self.by_cluster.borrow().len()
    }

    pub(super) async fn changed(&self) {
        self.changes.notify.notified().await;
    }

    /// Among the changes since this or [`Self::take_snapshot`] was last called.
    pub(super) fn has_urgent_change(
        &self,
        stored: &GuardHeartbeatSpec,
        default_action: Enforcement,
        next_renewal: DateTime<Utc>,
    ) -> bool {
        let slots = self.by_cluster.borrow();
        let awaited = LazyCell::new(|| {
            slots.values().filter_map(Weak::upgrade).filter(|slot| slot.is_awaited()).count()
        });
        self.changes.clusters.take().iter().any(|cluster| {
            // A deleted cluster's limit must not pass to a new one of its name.
            let Some(slot) = slots.get(cluster).and_then(Weak::upgrade) else { return true };
            slot.is_urgent(stored, default_action)
                || slot.needs_renewal(stored, next_renewal) && *awaited <= MAX_AWAITED
        })
    }

    /// The slots that still exist, for a pass that takes in every change.
    pub(super) fn take_snapshot(&self) -> BTreeMap<Key, Rc<Slot>> {
        self.changes.clusters.take();
        let mut slots = self.by_cluster.borrow_mut();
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
        self.changes.clusters.borrow_mut().insert(self.cluster.clone());
        self.changes.notify.notify_one();
    }

    /// The entry that follows `last`. `None` until the cluster has been judged.
    pub fn entry(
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

    /// Whether its objects replace those that are stored.
    pub fn knows_objects(&self) -> bool {
        self.judged.borrow().is_some() && self.target.borrow().is_some()
    }

    pub fn object_keys(&self) -> Vec<String> {
        let target = self.target.borrow();
        let objects = target.iter().flat_map(|target| &target.objects);
        objects
            .map(|object| {
                format!("{}/{}/{}/{}", object.group, object.kind, self.cluster.namespace, object.name)
            })
            .collect()
    }

    /// Whether `stored` judges an edit of the cluster wrongly.
    fn is_urgent(&self, stored: &GuardHeartbeatSpec, default_action: Enforcement) -> bool {
        let name = self.cluster.to_string();
        let was = stored.clusters.get(&name);
        let Some(is) = self.entry(was, default_action, Utc::now()) else { return false };
        let has_moved = |key: &String| stored.objects.get(key).map_or(was.is_some(), |owner| *owner != name);
        self.object_keys().iter().any(has_moved) || entry::is_urgent(was, &is, self.is_annotated.get())
    }

    /// Whether the cluster is confirmed again, and its stored entry would expire by `time`.
    fn needs_renewal(&self, stored: &GuardHeartbeatSpec, time: DateTime<Utc>) -> bool {
        let end = stored.clusters.get(&self.cluster.to_string()).and_then(|entry| entry.valid_until.as_ref());
        self.is_annotated.get() && self.is_confirmed() && end.is_some_and(|end| *end <= timestamp(time))
    }

    /// Unconfirmed until a write or a first read is done, and not because its guest is down.
    fn is_awaited(&self) -> bool {
        self.confirmation.has_deadline() && !self.is_confirmed()
    }

    pub fn is_confirmed(&self) -> bool {
        self.has_been_current.get() && self.confirmation.holds(Instant::now())
    }

    /// Tells the cluster's task how a write went. `before` is what still stands if it has failed.
    pub fn publish(&self, wanted: &GuardHeartbeatSpec, before: &GuardHeartbeatSpec, error: Option<&Error>) {
        let name = self.cluster.to_string();
        let Some(entry) = wanted.clusters.get(&name) else { return };
        // While a known limit only waits for a current census, what the HostedCluster shows is left alone.
        let only_waits =
            |judged: &Judged| judged.entry.limit.minor != UNKNOWN && entry.limit.minor == UNKNOWN;
        if self.judged.borrow().as_ref().is_none_or(only_waits) {
            return;
        }
        let stands = || {
            before.clusters.get(&name).is_some_and(|before| before.action == entry.action)
                && self.object_keys().iter().all(|key| before.objects.contains_key(key))
        };
        let published =
            Some(Published { entry: entry.clone(), unstored: error.filter(|_| !stands()).cloned() });
        if *self.published.borrow() != published {
            self.published.send_replace(published);
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.mark_changed();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};

    use super::*;
    use crate::providers::guarded::VersionObject;
    use crate::shard::{Confirmations, Confirmed};

    fn entry() -> Value {
        json!({"action": "Warn", "limit": {"minor": 34}})
    }

    /// Of a confirmed and unchanged cluster, where the heartbeat holds only `known` and is renewed at noon.
    fn is_urgent(known: Value, cluster: &str, object: &str, is_annotated: bool, unconfirmed: usize) -> bool {
        let stored = json!({"clusters": {"ns/known": known}, "objects": {"g/K/ns/a": "ns/known"}});
        let slots = Slots::default();
        let add = |name: &str| {
            let key = Key::new("ns", name);
            slots.add(&key, Confirmations::default().entry(&key, true))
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
        slots.has_urgent_change(&serde_json::from_value(stored).unwrap(), Enforcement::Warn, noon)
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
    fn a_slot_that_has_gone_is_urgent_until_a_pass_has_seen_that() {
        let (slots, key) = (Slots::default(), Key::new("ns", "a"));
        let add = || slots.add(&key, Confirmations::default().entry(&key, true));
        let is_urgent =
            || slots.has_urgent_change(&GuardHeartbeatSpec::default(), Enforcement::Warn, Utc::now());
        drop(add());
        assert!(is_urgent());
        drop(add());
        assert!(slots.take_snapshot().is_empty() && !is_urgent());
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
