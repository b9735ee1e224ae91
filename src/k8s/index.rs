//! A cache of one kind, in which each object can be followed on its own.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::stored::{MAX_UNCOMPRESSED, Stored, StoredObjects};
use super::{Change, Client, Error, Key, Observed, write};

type Current<K> = Option<Rc<Observed<K>>>;

/// What an index can hold.
pub trait Object: Resource + Serialize + DeserializeOwned {}
impl<K: Resource + Serialize + DeserializeOwned> Object for K {}

struct Slot<K> {
    stored: Option<Stored<K>>,
    changed: watch::Sender<()>,
    /// How many follow it, and how many of those read it. An object that is read stays decoded.
    followers: u32,
    readers: u32,
    /// The resourceVersion of our own write, until the watch reaches it. Earlier events are stale.
    ahead_at: Option<String>,
}

pub struct Index<K> {
    slots: RefCell<BTreeMap<Key, Slot<K>>>,
    may_compress: bool,
}

impl<K: Object> Index<K> {
    pub fn new() -> Rc<Self> {
        Rc::new(Self { slots: RefCell::default(), may_compress: false })
    }

    /// Once it is large, it compresses the objects that nothing tracks. Each read of one then decodes it.
    pub fn compressing() -> Rc<Self> {
        Rc::new(Self { slots: RefCell::default(), may_compress: true })
    }

    /// For the watch that fills it.
    pub fn decoder(&self) -> StoredObjects<K> {
        StoredObjects::new(self.may_compress)
    }

    /// Takes in a change from the watch of `namespace` (`""` for all). Returns the keys that came or went.
    pub fn absorb(&self, namespace: &str, change: Change<impl Into<Stored<K>>>) -> Vec<Key> {
        let keyed = |object: Stored<K>| (object.key(), Some(object));
        let updates: Vec<(Key, Option<Stored<K>>)> = match change {
            Change::Applied(object) => {
                let object: Stored<K> = object.into();
                let is_behind = self.is_behind(&object.key(), &object.revision().1);
                if is_behind { Vec::new() } else { vec![keyed(object)] }
            }
            Change::Deleted(object) => vec![(object.into().key(), None)],
            Change::Listed(objects) => {
                let listed: Vec<_> = objects.into_iter().map(|object| keyed(object.into())).collect();
                let keys: BTreeSet<&Key> = listed.iter().map(|(key, _)| key).collect();
                let mut updates: Vec<_> = self
                    .keys(namespace)
                    .into_iter()
                    .filter(|key| !keys.contains(key))
                    .map(|key| (key, None))
                    .collect();
                updates.extend(listed);
                updates
            }
            Change::Alive | Change::Failed(_) => Vec::new(),
        };
        updates.into_iter().filter_map(|(key, object)| self.store(&key, object).then_some(key)).collect()
    }

    /// Whether an event at this resourceVersion is from before our own last write.
    pub(super) fn is_behind(&self, key: &Key, resource_version: &Option<String>) -> bool {
        self.slots
            .borrow()
            .get(key)
            .is_some_and(|slot| slot.ahead_at.is_some() && slot.ahead_at != *resource_version)
    }

    /// Whether the cached object is the very revision that was read.
    pub(super) fn still_holds(&self, read: &K) -> bool {
        let cached = self.get(&Key::of(read.meta()));
        cached.is_some_and(|cached| cached.meta().resource_version == read.meta().resource_version)
    }

    /// Caches the reply to a write, so that followers need not wait for the watch.
    pub(super) fn store_own_write(&self, read: &K, written: Observed<K>) {
        if !self.still_holds(read) || written.meta().resource_version == read.meta().resource_version {
            return;
        }
        if let Some(slot) = self.slots.borrow_mut().get_mut(&Key::of(read.meta())) {
            slot.ahead_at = written.meta().resource_version.clone();
            slot.stored = Some(written.into());
            slot.changed.send_replace(());
        }
    }

    /// Returns whether the object came or went.
    fn store(&self, key: &Key, object: Option<Stored<K>>) -> bool {
        self.update_slot(key, |slot| {
            slot.ahead_at = None;
            let [old, new] = [&slot.stored, &object].map(|stored| stored.as_ref().map(Stored::revision));
            if old != new {
                slot.stored = object;
                slot.changed.send_replace(());
            }
            old.map(|(uid, _)| uid) != new.map(|(uid, _)| uid)
        })
    }

    /// Creates the slot for `update`, and afterwards keeps it in the form that its followers need.
    fn update_slot<T>(&self, key: &Key, update: impl FnOnce(&mut Slot<K>) -> T) -> T {
        let mut slots = self.slots.borrow_mut();
        let compresses = self.may_compress && slots.len() > MAX_UNCOMPRESSED;
        let slot = slots.entry(key.clone()).or_insert_with(Slot::empty);
        let output = update(slot);
        if slot.readers > 0 {
            slot.stored = slot.stored.take().map(Stored::decoded);
        } else if compresses {
            slot.stored = slot.stored.take().map(Stored::compressed);
        }
        if slot.stored.is_none() && slot.followers == 0 {
            slots.remove(key);
        }
        output
    }

    pub fn get(&self, key: &Key) -> Current<K> {
        Some(self.slots.borrow().get(key)?.stored.as_ref()?.object())
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.slots.borrow().get(key).is_some_and(|slot| slot.stored.is_some())
    }

    /// Those of the objects in `namespace`, or with `""` in all.
    pub fn keys(&self, namespace: &str) -> Vec<Key> {
        let mut keys = Vec::new();
        self.visit(namespace, |key, slot| keys.extend(slot.stored.as_ref().map(|_| key.clone())));
        keys
    }

    /// The objects in `namespace`, or with `""` in all.
    pub fn all(&self, namespace: &str) -> Vec<Rc<Observed<K>>> {
        let mut objects = Vec::new();
        self.visit(namespace, |_, slot| objects.extend(slot.stored.as_ref().map(Stored::object)));
        objects
    }

    /// Wakes whoever follows one of the chosen objects in `namespace`.
    pub fn wake(&self, namespace: &str, is_chosen: impl Fn(&Key) -> bool) {
        self.visit(namespace, |key, slot| {
            if is_chosen(key) {
                slot.changed.send_replace(());
            }
        });
    }

    fn visit(&self, namespace: &str, mut visit: impl FnMut(&Key, &Slot<K>)) {
        let slots = self.slots.borrow();
        let inside = slots
            .range(Key::new(namespace, "")..)
            .take_while(|(key, _)| namespace.is_empty() || key.namespace == namespace);
        inside.for_each(|(key, slot)| visit(key, slot));
    }

    /// Follows one object, which need not exist yet.
    pub fn track(self: &Rc<Self>, key: &Key) -> Tracked<K> {
        self.follow(key, true)
    }

    /// Like [`Self::track`], for a caller that seldom reads the object.
    pub fn changes(self: &Rc<Self>, key: &Key) -> Changes<K> {
        Changes(self.follow(key, false))
    }

    fn follow(self: &Rc<Self>, key: &Key, reads: bool) -> Tracked<K> {
        let changed = self.update_slot(key, |slot| {
            slot.followers += 1;
            slot.readers += u32::from(reads);
            slot.changed.subscribe()
        });
        Tracked { follower: Rc::new(Follower { index: self.clone(), key: key.clone(), reads }), changed }
    }
}

impl<K> Slot<K> {
    fn empty() -> Self {
        Self { stored: None, changed: watch::Sender::new(()), followers: 0, readers: 0, ahead_at: None }
    }
}

/// Counts in its slot until the last clone of its [`Tracked`] is dropped.
struct Follower<K: Object> {
    index: Rc<Index<K>>,
    key: Key,
    reads: bool,
}

impl<K: Object> Drop for Follower<K> {
    fn drop(&mut self) {
        self.index.update_slot(&self.key, |slot| {
            slot.followers -= 1;
            slot.readers -= u32::from(self.reads);
        });
    }
}

pub struct Changes<K: Object>(Tracked<K>);

impl<K: Object> Changes<K> {
    pub fn key(&self) -> &Key {
        self.0.key()
    }

    pub async fn changed(&mut self) {
        self.0.changed().await;
    }
}

#[derive(Clone)]
pub struct Tracked<K: Object> {
    follower: Rc<Follower<K>>,
    changed: watch::Receiver<()>,
}

impl<K: Object> Tracked<K> {
    pub fn key(&self) -> &Key {
        &self.follower.key
    }

    pub fn index(&self) -> &Index<K> {
        &self.follower.index
    }

    /// The object now. [`Self::changed`] then waits for a later one.
    pub fn read(&mut self) -> Current<K> {
        self.changed.mark_unchanged();
        self.peek()
    }

    /// The object now, without affecting [`Self::changed`].
    pub fn peek(&self) -> Current<K> {
        self.index().get(self.key())
    }

    pub async fn changed(&mut self) {
        // The slot, and so the sender, lives as long as any follower.
        _ = self.changed.changed().await;
    }

    /// Waits until `pick` finds something in the object, or in its absence.
    pub async fn until<T>(&mut self, mut pick: impl FnMut(Current<K>) -> Option<T>) -> T {
        loop {
            match pick(self.read()) {
                Some(found) => return found,
                None => self.changed().await,
            }
        }
    }
}

impl<K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + PartialEq> Tracked<K> {
    /// Writes what differs, and sees its own write at once. Returns whether it wrote.
    pub async fn update(&self, client: &Client, manager: &str, read: &K, wanted: &K) -> Result<bool, Error> {
        let Some(written) = write::if_changed(client, manager, read, wanted).await? else { return Ok(false) };
        self.index().store_own_write(read, written);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;

    fn object(key: &str, uid: &str, revision: u32) -> Observed<ConfigMap> {
        let Key { namespace, name } = Key::parse(key).unwrap();
        let metadata = json!({"namespace": namespace, "name": name, "uid": uid, "resourceVersion": revision.to_string()});
        Observed::decode(json!({"metadata": metadata}).to_string().as_bytes()).unwrap()
    }

    fn revision(tracked: &mut Tracked<ConfigMap>) -> Option<String> {
        tracked.read()?.metadata.resource_version.clone()
    }

    async fn wakes(tracked: &mut Tracked<ConfigMap>) -> bool {
        tokio::time::timeout(Duration::from_secs(3600), tracked.changed()).await.is_ok()
    }

    #[test]
    fn it_names_the_keys_that_came_went_or_were_recreated() {
        let index = Index::new();
        for (namespace, change, keys) in [
            ("", Change::Listed(vec![object("a/x", "1", 1), object("b/y", "2", 1)]), "a/x b/y"),
            ("", Change::Applied(object("a/x", "1", 2)), ""),
            ("", Change::Applied(object("a/x", "other", 3)), "a/x"),
            ("a", Change::Listed(vec![object("a/z", "3", 4)]), "a/x a/z"),
            ("", Change::Failed(Error::Timeout), ""),
            ("", Change::Deleted(object("b/y", "2", 5)), "b/y"),
        ] {
            let named = Vec::from_iter(index.absorb(namespace, change).iter().map(ToString::to_string));
            assert_eq!(named.join(" "), keys);
        }
        assert_eq!(index.all("").len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_follower_wakes_only_for_a_new_revision_of_its_own_object() {
        let index = Index::new();
        let mut tracked = index.track(&Key::new("a", "x"));
        for (change, is_woken) in [
            (Change::Applied(object("a/y", "2", 1)), false),
            (Change::Applied(object("a/x", "1", 2)), true),
            (Change::Listed(vec![object("a/x", "1", 2)]), false),
            (Change::Listed(Vec::new()), true),
        ] {
            index.absorb("", change);
            assert_eq!(wakes(&mut tracked).await, is_woken);
        }
        drop(tracked);
        assert!(index.slots.borrow().is_empty());
    }

    #[test]
    fn a_large_index_compresses_only_what_nothing_tracks_and_loses_nothing() {
        let index = Index::compressing();
        let last = || Observed { decode_error: Some("cause".into()), ..object("z/last", "1", 1) };
        let others = (0..=MAX_UNCOMPRESSED).map(|n| object(&format!("a/{n}"), "1", 1));
        index.absorb("", Change::Listed(others.chain([last()]).collect()));
        let key = Key::new("z", "last");
        let is_compressed = || matches!(index.slots.borrow()[&key].stored, Some(Stored::Compressed(_)));

        let _changes = index.changes(&key);
        assert!(is_compressed());
        let tracked = index.track(&key);
        assert!(!is_compressed());
        let read = tracked.peek().unwrap();
        assert_eq!((&read.object, &read.decode_error), (&last().object, &last().decode_error));
        drop(tracked);
        assert!(is_compressed());
        assert!(index.absorb("", Change::Applied(last())).is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn our_own_write_is_seen_at_once_and_no_earlier_event_undoes_it() {
        let index = Index::new();
        let mut tracked = index.track(&Key::new("a", "x"));
        index.absorb("", Change::Applied(object("a/x", "1", 1)));
        index.store_own_write(&object("a/x", "1", 1), object("a/x", "1", 3));
        assert_eq!(revision(&mut tracked).unwrap(), "3");

        for earlier_or_ours in [2, 3] {
            index.absorb("", Change::Applied(object("a/x", "1", earlier_or_ours)));
            assert!(!wakes(&mut tracked).await);
        }
        index.absorb("", Change::Applied(object("a/x", "1", 4)));
        // A slow reply must not replace what the watch has brought since.
        index.store_own_write(&object("a/x", "1", 1), object("a/x", "1", 3));
        assert_eq!(revision(&mut tracked).unwrap(), "4");
    }
}
