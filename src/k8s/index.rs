//! The objects of one kind, in a [`Store`].

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::store::{Store, Subscription, Value};
use super::stored::{MAX_UNCOMPRESSED, Stored, StoredObjects};
use super::{Change, Client, Error, Key, Observed, write};

/// How long a write waits for another to the same object, which may hang.
const MAX_WAIT_FOR_OTHER_WRITE: Duration = Duration::from_secs(1);

type Current<K> = Option<Rc<Observed<K>>>;

/// What an index can hold.
pub trait Object: Resource + Serialize + DeserializeOwned {}
impl<K: Resource + Serialize + DeserializeOwned> Object for K {}

struct Entry<K> {
    stored: Option<Stored<K>>,
    /// How many track it. An object that is tracked stays decoded.
    readers: u32,
    /// The resourceVersion of our own write, until the watch reaches it. Earlier events are stale.
    ahead_at: Option<String>,
}

impl<K> Default for Entry<K> {
    fn default() -> Self {
        Self { stored: None, readers: 0, ahead_at: None }
    }
}

impl<K> Value for Entry<K> {
    fn is_empty(&self) -> bool {
        self.stored.is_none() && self.readers == 0
    }
}

pub struct Index<K> {
    store: Rc<Store<Entry<K>>>,
    may_compress: bool,
}

impl<K: Object> Index<K> {
    pub fn new() -> Rc<Self> {
        Rc::new(Self { store: Rc::default(), may_compress: false })
    }

    /// Once it is large, it compresses the objects that nothing tracks. Each read of one then decodes it.
    pub fn compressing() -> Rc<Self> {
        Rc::new(Self { store: Rc::default(), may_compress: true })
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
        let is_behind = |entry: &Entry<K>| Some(Some(entry.ahead_at.as_ref()?) != resource_version.as_ref());
        self.store.read(key, is_behind).unwrap_or_default()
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
        self.store.update(&Key::of(read.meta()), |entry| {
            entry.ahead_at = written.meta().resource_version.clone();
            entry.stored = Some(written.into());
            true
        });
    }

    /// Returns whether the object came or went.
    fn store(&self, key: &Key, object: Option<Stored<K>>) -> bool {
        let mut came_or_went = false;
        self.update(key, |entry| {
            entry.ahead_at = None;
            let [old, new] = [&entry.stored, &object].map(|stored| stored.as_ref().map(Stored::revision));
            let is_news = old != new;
            came_or_went = old.map(|(uid, _)| uid) != new.map(|(uid, _)| uid);
            if is_news {
                entry.stored = object;
            }
            is_news
        });
        came_or_went
    }

    /// Afterwards, keeps the object in the form that its followers need.
    fn update(&self, key: &Key, update: impl FnOnce(&mut Entry<K>) -> bool) {
        let compresses = self.may_compress && self.store.len() > MAX_UNCOMPRESSED;
        self.store.update(key, |entry| {
            let is_news = update(entry);
            if entry.readers > 0 {
                entry.stored = entry.stored.take().map(Stored::decoded);
            } else if compresses {
                entry.stored = entry.stored.take().map(Stored::compressed);
            }
            is_news
        });
    }

    pub fn get(&self, key: &Key) -> Current<K> {
        self.store.read(key, |entry| entry.stored.as_ref().map(Stored::object))
    }

    /// It never decodes the object.
    pub fn resource_version(&self, key: &Key) -> Option<String> {
        self.store.read(key, |entry| entry.stored.as_ref()?.revision().1)
    }

    /// Nor does this.
    pub fn uid(&self, key: &Key) -> Option<String> {
        self.store.read(key, |entry| entry.stored.as_ref()?.revision().0)
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.store.read(key, |entry| entry.stored.as_ref().map(drop)).is_some()
    }

    /// Those of the objects in `namespace`, or with `""` in all.
    pub fn keys(&self, namespace: &str) -> Vec<Key> {
        let mut keys = Vec::new();
        self.store.visit(namespace, |key, entry| keys.extend(entry.stored.as_ref().map(|_| key.clone())));
        keys
    }

    /// The objects in `namespace`, or with `""` in all.
    pub fn all(&self, namespace: &str) -> Vec<Rc<Observed<K>>> {
        let mut objects = Vec::new();
        self.store.visit(namespace, |_, entry| objects.extend(entry.stored.as_ref().map(Stored::object)));
        objects
    }

    /// Wakes whoever follows one of the chosen objects in `namespace`.
    pub fn wake(&self, namespace: &str, is_chosen: impl Fn(&Key) -> bool) {
        self.store.wake(namespace, is_chosen);
    }

    /// Follows one object, which need not exist yet.
    pub fn track(self: &Rc<Self>, key: &Key) -> Tracked<K> {
        self.update(key, |entry| {
            entry.readers += 1;
            false
        });
        Tracked {
            reader: Rc::new(Reader { index: self.clone(), key: key.clone(), writing: Mutex::default() }),
            changes: self.changes(key),
        }
    }

    /// Like [`Self::track`], for a caller that seldom reads the object.
    pub fn changes(&self, key: &Key) -> Changes<K> {
        Changes(self.store.subscribe(key))
    }
}

/// Counts in its entry until the last clone of its [`Tracked`] is dropped.
struct Reader<K: Object> {
    index: Rc<Index<K>>,
    key: Key,
    writing: Mutex<()>,
}

impl<K: Object> Drop for Reader<K> {
    fn drop(&mut self) {
        self.index.update(&self.key, |entry| {
            entry.readers -= 1;
            false
        });
    }
}

#[derive(Clone)]
pub struct Changes<K>(Subscription<Entry<K>>);

impl<K> Changes<K> {
    pub fn key(&self) -> &Key {
        self.0.key()
    }

    pub async fn changed(&mut self) {
        self.0.changed().await;
    }
}

#[derive(Clone)]
pub struct Tracked<K: Object> {
    reader: Rc<Reader<K>>,
    changes: Changes<K>,
}

impl<K: Object> Tracked<K> {
    pub fn key(&self) -> &Key {
        &self.reader.key
    }

    pub fn index(&self) -> &Index<K> {
        &self.reader.index
    }

    /// The object now. [`Self::changed`] then waits for a later one.
    pub fn read(&mut self) -> Current<K> {
        self.changes.0.mark_seen();
        self.peek()
    }

    /// The object now, without affecting [`Self::changed`].
    pub fn peek(&self) -> Current<K> {
        self.index().get(self.key())
    }

    pub async fn changed(&mut self) {
        self.changes.changed().await;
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
    ///
    /// A cluster's controllers share its objects, so `read` is often outdated by the time that its turn comes.
    /// That is a conflict without a request.
    pub async fn update(&self, client: &Client, manager: &str, read: &K, wanted: &K) -> Result<bool, Error> {
        if read == wanted {
            return Ok(false);
        }
        let (_turn, client) = client.take_turn().await;
        let _writing = tokio::time::timeout(MAX_WAIT_FOR_OTHER_WRITE, self.reader.writing.lock()).await;
        if !self.index().still_holds(read) {
            return Err(Error::conflict());
        }
        let Some(written) = write::if_changed(&client, manager, read, wanted).await? else {
            return Ok(false);
        };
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
        assert_eq!(index.store.len(), 0);
    }

    #[test]
    fn a_large_index_compresses_only_what_nothing_tracks_and_loses_nothing() {
        let index = Index::compressing();
        let last = || Observed { decode_error: Some("cause".into()), ..object("z/last", "1", 1) };
        let others = (0..=MAX_UNCOMPRESSED).map(|n| object(&format!("a/{n}"), "1", 1));
        index.absorb("", Change::Listed(others.chain([last()]).collect()));
        let key = Key::new("z", "last");
        let is_compressed = || {
            index.store.read(&key, |entry| Some(matches!(entry.stored, Some(Stored::Compressed(_))))).unwrap()
        };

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

    #[tokio::test]
    async fn a_write_that_rests_on_an_outdated_read_is_a_conflict_without_a_request() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        _ = crate::k8s::crypto_provider().install_default();
        let mut config =
            kube::Config::new(format!("http://{}", server.local_addr().unwrap()).parse().unwrap());
        config.accept_invalid_certs = true;
        let client = Client::new(&config, crate::k8s::Peer::Management, Duration::from_secs(1)).unwrap();
        let index = Index::new();
        index.absorb("", Change::Applied(object("a/x", "1", 2)));

        let read = object("a/x", "1", 1).object;
        let wanted = ConfigMap { immutable: Some(true), ..read.clone() };
        let outcome = index.track(&Key::new("a", "x")).update(&client, "test", &read, &wanted).await;
        assert!(outcome.unwrap_err().is_conflict());
        assert!(server.accept().is_err());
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
