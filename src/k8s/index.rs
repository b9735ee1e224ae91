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

    fn is_behind(&self, object: &K) -> bool {
        let slots = self.slots.borrow();
        let ahead_at = slots.get(&Key::of(object.meta())).and_then(|slot| slot.ahead_at.as_ref());
        ahead_at.is_some_and(|ours| Some(ours) != object.meta().resource_version.as_ref())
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
        self.visit(namespace, |slot| objects.extend(slot.current.borrow().clone()));
        objects
    }

    /// Wakes whoever follows an object in `namespace`.
    pub fn wake(&self, namespace: &str) {
        self.visit(namespace, |slot| slot.current.send_modify(|_| {}));
    }

    fn visit(&self, namespace: &str, visit: impl FnMut(&Slot<K>)) {
        let slots = self.slots.borrow();
        let inside = slots
            .range(Key::new(namespace, "")..)
            .take_while(|(key, _)| namespace.is_empty() || key.namespace == namespace);
        inside.map(|(_, slot)| slot).for_each(visit);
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
    /// Writes what differs, and caches the reply so that followers need not wait for the watch.
    pub async fn update(&self, client: &Client, manager: &str, read: &K, wanted: &K) -> Result<bool, Error> {
        let Some(written) = write::if_changed(client, manager, read, wanted).await? else { return Ok(false) };
        let was = &read.meta().resource_version;
        if let Some(slot) = self.index.slots.borrow_mut().get_mut(&*self.key)
            && slot.current.borrow().as_ref().is_some_and(|cached| cached.meta().resource_version == *was)
            && written.meta().resource_version != *was
        {
            slot.ahead_at = written.meta().resource_version.clone();
            slot.current.send_replace(Some(Rc::new(written)));
        }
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
