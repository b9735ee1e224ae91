//! The whole fleet's objects of some kinds, in which each cluster's can be followed on their own. No I/O.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use tokio::sync::watch;

use super::{Kind, Object};
use crate::k8s::Key;

/// One kind, in one namespace or with `""` in all.
struct Source<T: 'static> {
    kind: &'static Kind<T>,
    namespace: String,
    /// By cluster, and then by name.
    facts: BTreeMap<Key, BTreeMap<String, T>>,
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

pub struct ClusterIndex<T: 'static> {
    sources: RefCell<Vec<Source<T>>>,
    followers: RefCell<HashMap<Key, watch::Sender<()>>>,
    /// Signals each change of a source's state.
    states: watch::Sender<()>,
    on_change: Box<dyn Fn(&Key)>,
}

/// One cluster's objects.
pub struct View<T> {
    pub objects: Vec<T>,
    /// The API group of each kind that may have others, and why.
    pub unreadable: Vec<(&'static str, String)>,
}

impl<T> View<T> {
    pub fn why_incomplete(&self) -> Option<String> {
        self.unreadable.first().map(|(_, cause)| cause.clone())
    }

    pub fn is_unreadable(&self, kind: &Kind<T>) -> bool {
        self.unreadable.iter().any(|(group, _)| *group == kind.group)
    }
}

impl<T: Clone + PartialEq> ClusterIndex<T> {
    /// `on_change` is told each cluster whose objects change. It must not read the index.
    pub fn new(on_change: impl Fn(&Key) + 'static) -> Rc<Self> {
        Rc::new(Self {
            sources: RefCell::default(),
            followers: RefCell::default(),
            states: watch::Sender::default(),
            on_change: Box::new(on_change),
        })
    }

    /// Until its first list arrives, the objects of every cluster that it covers are unknown.
    pub(super) fn register(&self, kind: &'static Kind<T>, namespace: &str) -> SourceId {
        let mut sources = self.sources.borrow_mut();
        sources.push(Source {
            kind,
            namespace: namespace.into(),
            facts: BTreeMap::new(),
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

    pub(super) fn replace(&self, id: SourceId, objects: Vec<Object<T>>) {
        let listed: BTreeMap<Key, Object<T>> =
            objects.into_iter().map(|object| (object.key.clone(), object)).collect();
        let known = Vec::from_iter(self.sources.borrow()[id.0].cluster_of.keys().cloned());
        for key in known.iter().filter(|key| !listed.contains_key(key)) {
            self.remove(id, key);
        }
        listed.into_values().for_each(|object| self.apply(id, object));
        self.set_state(id, State::Current);
    }

    pub(super) fn apply(&self, id: SourceId, object: Object<T>) {
        let cluster = Key::new(&object.key.namespace, object.cluster);
        let is_known = |source: &Source<T>| {
            source.facts.get(&cluster)?.get(&object.key.name).map(|facts| *facts == object.facts)
        };
        if is_known(&self.sources.borrow()[id.0]) == Some(true) {
            return;
        }
        self.remove(id, &object.key);
        let source = &mut self.sources.borrow_mut()[id.0];
        source.facts.entry(cluster.clone()).or_default().insert(object.key.name.clone(), object.facts);
        self.wake(&cluster);
        source.cluster_of.insert(object.key, cluster);
    }

    pub(super) fn remove(&self, id: SourceId, key: &Key) {
        let source = &mut self.sources.borrow_mut()[id.0];
        let Some(cluster) = source.cluster_of.remove(key) else { return };
        if source
            .facts
            .get_mut(&cluster)
            .is_some_and(|facts| facts.remove(&key.name).is_some() && facts.is_empty())
        {
            source.facts.remove(&cluster);
        }
        self.wake(&cluster);
    }

    /// What was last seen stays, so that a pool that was too old still blocks an upgrade. Returns whether this is news.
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
        (self.on_change)(cluster);
        self.followers.borrow().get(cluster).inspect(|follower| follower.send_replace(()));
    }

    pub fn track(self: &Rc<Self>, cluster: &Key) -> Followed<T> {
        let changes = self.followers.borrow_mut().entry(cluster.clone()).or_default().subscribe();
        Followed { index: self.clone(), cluster: cluster.clone(), changes }
    }

    pub fn view(&self, cluster: &Key) -> View<T> {
        let sources = self.sources.borrow();
        let covering =
            || sources.iter().filter(|source| ["", &cluster.namespace].contains(&&*source.namespace));
        let objects = covering().filter_map(|source| source.facts.get(cluster)).flat_map(BTreeMap::values);
        let unreadable = covering().filter_map(|Source { kind, state, .. }| match state {
            State::Current => None,
            State::Listing => {
                Some((kind.group, format!("The {} objects have not been listed yet.", kind.kind)))
            }
            State::Unreadable(cause) => {
                Some((kind.group, format!("The {} objects cannot be listed: {cause}.", kind.kind)))
            }
        });
        View { objects: objects.cloned().collect(), unreadable: unreadable.collect() }
    }
}

pub struct Followed<T: 'static> {
    index: Rc<ClusterIndex<T>>,
    cluster: Key,
    changes: watch::Receiver<()>,
}

impl<T: Clone + PartialEq> Followed<T> {
    /// The objects now. [`Self::changed`] then waits for later ones.
    pub fn read(&mut self) -> View<T> {
        self.changes.mark_unchanged();
        self.index.view(&self.cluster)
    }

    /// `None` stands for a gate that is off, and never changes.
    pub async fn changed(followed: &mut Option<Self>) {
        match followed {
            // The sender lives as long as any receiver.
            Some(followed) => _ = followed.changes.changed().await,
            None => std::future::pending().await,
        }
    }
}

impl<T> Drop for Followed<T> {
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

    const KIND: Kind<&str> = Kind {
        kind: "K",
        group: "g",
        plural: "ks",
        versions: &[],
        label_selector: "",
        decode: |_| unreachable!(),
    };

    fn object(name: &'static str, cluster: &str) -> Object<&'static str> {
        Object { key: Key::new("ns", name), cluster: cluster.into(), facts: name }
    }

    #[test]
    fn a_cluster_sees_its_own_objects_and_wakes_only_for_a_change_to_them() {
        let index = ClusterIndex::new(|_| {});
        let id = index.register(&KIND, "");
        let elsewhere = index.register(&KIND, "other");
        let mut followed = index.track(&Key::new("ns", "a"));
        let steps: [(&dyn Fn(), bool, &str); 8] = [
            (&|| {}, false, "?"),
            (&|| index.replace(id, vec![object("p", "a"), object("q", "b")]), true, "p"),
            (&|| index.replace(id, vec![object("p", "a")]), false, "p"),
            (&|| index.apply(id, object("r", "a")), true, "pr"),
            (&|| _ = index.set_unreadable(elsewhere, "no".into()), true, "pr"),
            (&|| _ = index.set_unreadable(id, "no".into()), true, "pr?"),
            (&|| index.apply(id, object("p", "b")), true, "r?"),
            (&|| index.replace(id, Vec::new()), true, ""),
        ];
        for (step, wakes, expected) in steps {
            step();
            assert_eq!(followed.changes.has_changed().unwrap(), wakes, "{expected}");
            let view = followed.read();
            assert_eq!(view.objects.concat() + if view.is_unreadable(&KIND) { "?" } else { "" }, expected);
        }
        drop(followed);
        assert!(index.followers.borrow().is_empty());
    }
}
