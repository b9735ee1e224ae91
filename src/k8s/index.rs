//! A cache of one kind, in which each object can be followed on its own.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{Change, Client, Error, Key, Observed, write};

type Current<K> = Option<Rc<Observed<K>>>;

struct Slot<K> {
    current: watch::Sender<Current<K>>,
    /// The resourceVersion of our own write, until the watch reaches it. Earlier events are stale.
    ahead_at: Option<String>,
}

pub struct Index<K> {
    slots: RefCell<BTreeMap<Key, Slot<K>>>,
}

impl<K: Resource> Index<K> {
    pub fn new() -> Rc<Self> {
        Rc::new(Self { slots: RefCell::default() })
    }

    /// Takes in a change from the watch of `namespace` (`""` for all). Returns the keys that came or went.
    pub fn absorb(&self, namespace: &str, change: Change<Observed<K>>) -> Vec<Key> {
        let updates: Vec<(Key, Option<Observed<K>>)> = match change {
            Change::Applied(object) if self.is_behind(&object) => Vec::new(),
            Change::Applied(object) => vec![(Key::of(object.meta()), Some(object))],
            Change::Deleted(object) => vec![(Key::of(object.meta()), None)],
            Change::Listed(objects) => {
                let listed: BTreeSet<Key> = objects.iter().map(|object| Key::of(object.meta())).collect();
                let known = self.all(namespace).into_iter().map(|object| Key::of(object.meta()));
                let gone = known.filter(|key| !listed.contains(key)).map(|key| (key, None));
                gone.chain(objects.into_iter().map(|object| (Key::of(object.meta()), Some(object)))).collect()
            }
            Change::Alive | Change::Failed(_) => Vec::new(),
        };
        updates.into_iter().filter_map(|(key, object)| self.store(&key, object).then_some(key)).collect()
    }

    /// Whether this event is from before our own last write.
    pub(super) fn is_behind(&self, object: &K) -> bool {
        let slots = self.slots.borrow();
        let ahead_at = slots.get(&Key::of(object.meta())).and_then(|slot| slot.ahead_at.as_ref());
        ahead_at.is_some_and(|ours| Some(ours) != object.meta().resource_version.as_ref())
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
            slot.current.send_replace(Some(Rc::new(written)));
        }
    }

    /// Returns whether the object came or went.
    fn store(&self, key: &Key, object: Option<Observed<K>>) -> bool {
        let mut slots = self.slots.borrow_mut();
        let slot = slots.entry(key.clone()).or_insert_with(Slot::empty);
        slot.ahead_at = None;
        let identity = |object: &K| (object.meta().uid.clone(), object.meta().resource_version.clone());
        let old = slot.current.borrow().as_deref().map(|old| identity(old));
        let new = object.as_deref().map(identity);
        if old != new {
            slot.current.send_replace(object.map(Rc::new));
        }
        if new.is_none() && slot.current.is_closed() {
            slots.remove(key);
        }
        old.map(|(uid, _)| uid) != new.map(|(uid, _)| uid)
    }

    pub fn get(&self, key: &Key) -> Current<K> {
        self.slots.borrow().get(key)?.current.borrow().clone()
    }

    /// The objects in `namespace`, or with `""` in all.
    pub fn all(&self, namespace: &str) -> Vec<Rc<Observed<K>>> {
        let mut objects = Vec::new();
        self.visit(namespace, |_, slot| objects.extend(slot.current.borrow().clone()));
        objects
    }

    /// Wakes whoever follows one of the chosen objects in `namespace`.
    pub fn wake(&self, namespace: &str, is_chosen: impl Fn(&Key) -> bool) {
        self.visit(namespace, |key, slot| {
            if is_chosen(key) {
                slot.current.send_modify(|_| {});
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
        let current =
            self.slots.borrow_mut().entry(key.clone()).or_insert_with(Slot::empty).current.subscribe();
        Tracked { index: self.clone(), key: Rc::new(key.clone()), current }
    }
}

impl<K> Slot<K> {
    fn empty() -> Self {
        Self { current: watch::Sender::new(None), ahead_at: None }
    }
}

#[derive(Clone)]
pub struct Tracked<K> {
    index: Rc<Index<K>>,
    key: Rc<Key>,
    current: watch::Receiver<Current<K>>,
}

impl<K> Tracked<K> {
    pub fn key(&self) -> &Key {
        &self.key
    }

    pub fn index(&self) -> &Index<K> {
        &self.index
    }

    /// The object now. [`Self::changed`] then waits for a later one.
    pub fn read(&mut self) -> Current<K> {
        self.current.borrow_and_update().clone()
    }

    /// The object now, without affecting [`Self::changed`].
    pub fn peek(&self) -> Current<K> {
        self.current.borrow().clone()
    }

    pub async fn changed(&mut self) {
        // The slot, and so the sender, lives as long as any receiver.
        _ = self.current.changed().await;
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
        self.index.store_own_write(read, written);
        Ok(true)
    }
}

impl<K> Drop for Tracked<K> {
    fn drop(&mut self) {
        let mut slots = self.index.slots.borrow_mut();
        if slots
            .get(&*self.key)
            .is_some_and(|slot| slot.current.receiver_count() == 1 && slot.current.borrow().is_none())
        {
            slots.remove(&*self.key);
        }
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
