//! The whole fleet's pools, in which each cluster's can be followed on their own. No I/O.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use tokio::sync::watch;

use super::{PoolKind, PoolObject, Role};
use crate::k8s::Key;
use crate::kubelet::{Pool, Pools};

/// One kind, in one namespace or with `""` in all.
struct Source {
    kind: &'static PoolKind,
    namespace: String,
    /// By cluster, and then by name.
    roles: BTreeMap<Key, BTreeMap<String, Role>>,
    cluster_of: HashMap<Key, Key>,
    state: State,
}

#[derive(Clone, PartialEq)]
enum State {
    Listing,
    Current,
    Unreadable(String),
}

#[derive(Clone, Copy)]
pub struct SourceId(usize);

#[derive(Default)]
pub struct PoolIndex {
    sources: RefCell<Vec<Source>>,
    followers: RefCell<HashMap<Key, watch::Sender<()>>>,
    /// Signals each change of a source's state.
    states: watch::Sender<()>,
}

impl PoolIndex {
    /// Until its first list arrives, the pools of every cluster that it covers are unknown.
    pub(super) fn register(&self, kind: &'static PoolKind, namespace: &str) -> SourceId {
        let mut sources = self.sources.borrow_mut();
        sources.push(Source {
            kind,
            namespace: namespace.into(),
            roles: BTreeMap::new(),
            cluster_of: HashMap::new(),
            state: State::Listing,
        });
        SourceId(sources.len() - 1)
    }

    /// Completes once every kind has been listed, or has failed to be.
    pub async fn listed(&self) {
        let is_listing = || self.sources.borrow().iter().any(|source| source.state == State::Listing);
        _ = self.states.subscribe().wait_for(|()| !is_listing()).await;
    }

    pub(super) fn replace(&self, id: SourceId, objects: Vec<PoolObject>) {
        let listed: BTreeMap<Key, PoolObject> =
            objects.into_iter().map(|object| (object.key.clone(), object)).collect();
        let known = Vec::from_iter(self.sources.borrow()[id.0].cluster_of.keys().cloned());
        for key in known.iter().filter(|key| !listed.contains_key(key)) {
            self.remove(id, key);
        }
        listed.into_values().for_each(|object| self.apply(id, object));
        self.set_state(id, State::Current);
    }

    pub(super) fn apply(&self, id: SourceId, object: PoolObject) {
        let cluster = Key::new(&object.key.namespace, object.cluster);
        let is_known = |source: &Source| {
            source.roles.get(&cluster)?.get(&object.key.name).map(|role| *role == object.role)
        };
        if is_known(&self.sources.borrow()[id.0]) == Some(true) {
            return;
        }
        self.remove(id, &object.key);
        let source = &mut self.sources.borrow_mut()[id.0];
        source.roles.entry(cluster.clone()).or_default().insert(object.key.name.clone(), object.role);
        self.wake(&cluster);
        source.cluster_of.insert(object.key, cluster);
    }

    pub(super) fn remove(&self, id: SourceId, key: &Key) {
        let source = &mut self.sources.borrow_mut()[id.0];
        let Some(cluster) = source.cluster_of.remove(key) else { return };
        if source
            .roles
            .get_mut(&cluster)
            .is_some_and(|roles| roles.remove(&key.name).is_some() && roles.is_empty())
        {
            source.roles.remove(&cluster);
        }
        self.wake(&cluster);
    }

    /// What was last seen stays, so that a pool that was too old still blocks. Returns whether this is news.
    pub(super) fn set_unreadable(&self, id: SourceId, cause: String) -> bool {
        self.set_state(id, State::Unreadable(cause))
    }

    fn set_state(&self, id: SourceId, state: State) -> bool {
        let is_news = std::mem::replace(&mut self.sources.borrow_mut()[id.0].state, state.clone()) != state;
        if is_news {
            self.followers.borrow().values().for_each(|follower| follower.send_replace(()));
            self.states.send_replace(());
        }
        is_news
    }

    fn wake(&self, cluster: &Key) {
        self.followers.borrow().get(cluster).inspect(|follower| follower.send_replace(()));
    }

    pub fn track(self: &Rc<Self>, cluster: &Key) -> TrackedPools {
        let changes = self.followers.borrow_mut().entry(cluster.clone()).or_default().subscribe();
        TrackedPools { index: self.clone(), cluster: cluster.clone(), changes }
    }

    fn pools_of(&self, cluster: &Key, excluded: Vec<String>) -> Pools {
        let sources = self.sources.borrow();
        let covering =
            || sources.iter().filter(|source| ["", &cluster.namespace].contains(&&*source.namespace));
        let roles = || covering().filter_map(|source| source.roles.get(cluster)).flatten();
        let mut pools: Vec<Pool> = roles()
            .filter_map(|(_, role)| if let Role::Pool(pool) = role { Some(pool.clone()) } else { None })
            .collect();
        for (name, role) in roles() {
            if let Role::PartOf(owner) = role
                && let Some(pool) = pools.iter_mut().find(|pool| pool.name == *owner)
            {
                pool.machine_sets.push(name.clone());
            }
        }
        let unreadable = covering().find_map(|source| match &source.state {
            State::Current => None,
            State::Listing => Some(format!("The {}s have not been listed yet.", source.kind.kind)),
            State::Unreadable(cause) => Some(format!("The {}s cannot be listed: {cause}.", source.kind.kind)),
        });
        Pools::new(pools, excluded, unreadable)
    }
}

pub struct TrackedPools {
    index: Rc<PoolIndex>,
    cluster: Key,
    changes: watch::Receiver<()>,
}

impl TrackedPools {
    /// The pools now, without those named. [`Self::changed`] then waits for later ones.
    pub fn read(&mut self, excluded: Vec<String>) -> Pools {
        self.changes.mark_unchanged();
        self.index.pools_of(&self.cluster, excluded)
    }

    /// `None` stands for the gate being off, and never changes.
    pub async fn changed(pools: &mut Option<Self>) {
        match pools {
            // The sender lives as long as any receiver.
            Some(pools) => _ = pools.changes.changed().await,
            None => std::future::pending().await,
        }
    }
}

impl Drop for TrackedPools {
    fn drop(&mut self) {
        let mut followers = self.index.followers.borrow_mut();
        if followers.get(&self.cluster).is_some_and(|follower| follower.receiver_count() == 1) {
            followers.remove(&self.cluster);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::providers::cluster_api::MACHINE_SET;

    fn pool(name: &str, cluster: &str) -> PoolObject {
        let role = Role::Pool(Pool { name: name.into(), ..Pool::default() });
        PoolObject { key: Key::new("ns", name), cluster: cluster.into(), role }
    }

    #[test]
    fn a_cluster_sees_its_own_pools_and_wakes_only_for_a_change_to_them() {
        let index = Rc::new(PoolIndex::default());
        let id = index.register(&MACHINE_SET, "");
        let elsewhere = index.register(&MACHINE_SET, "other");
        let mut tracked = index.track(&Key::new("ns", "a"));
        let part = PoolObject { role: Role::PartOf("p".into()), ..pool("set", "a") };
        let steps: [(&dyn Fn(), bool, &str); 8] = [
            (&|| {}, false, "?"),
            (&|| index.replace(id, vec![pool("p", "a"), pool("q", "b")]), true, "p"),
            (&|| index.replace(id, vec![pool("p", "a")]), false, "p"),
            (&|| index.apply(id, part.clone()), true, "p+set"),
            (&|| _ = index.set_unreadable(elsewhere, "no".into()), true, "p+set"),
            (&|| _ = index.set_unreadable(id, "no".into()), true, "p+set?"),
            (&|| index.apply(id, pool("p", "b")), true, "?"),
            (&|| index.replace(id, Vec::new()), true, ""),
        ];
        for (step, wakes, expected) in steps {
            step();
            assert_eq!(tracked.changes.has_changed().unwrap(), wakes, "{expected}");
            let pools = tracked.read(Vec::new());
            let names = pools
                .pools
                .iter()
                .flat_map(|pool| [&pool.name].into_iter().chain(&pool.machine_sets).cloned());
            let doubt = if pools.unreadable.is_some() { "?" } else { "" };
            assert_eq!(Vec::from_iter(names).join("+") + doubt, expected);
        }
        drop(tracked);
        assert!(index.followers.borrow().is_empty());
    }
}
