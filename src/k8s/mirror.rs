//! A watched collection, for controllers that decide over all of it at once.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;

use futures::future::LocalBoxFuture;
use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use super::decode::Objects;
use super::{Change, Client, Decoder, Error, Index, Key, Observed, Timing, Watcher};

/// The most JSON that one collection may add up to between two lists.
const MAX_BYTES: usize = 128 << 20;

pub struct Mirror<K> {
    path: String,
    index: Rc<Index<K>>,
    state: RefCell<Option<Result<(), Error>>>,
}

/// A mirror of any kind.
pub trait Mirrored {
    fn follow<'a>(
        &'a self,
        client: &'a Client,
        timing: Timing,
        changed: &'a Notify,
    ) -> LocalBoxFuture<'a, Infallible>;

    /// `None` before the first list. After an error, the content cannot be trusted.
    fn state(&self) -> Option<Result<(), Error>>;
}

impl<K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + PartialEq> Mirror<K> {
    pub fn of(path: String) -> Self {
        Self { path, index: Index::new(), state: RefCell::default() }
    }

    pub fn all(&self) -> Vec<Rc<Observed<K>>> {
        self.index.all("")
    }

    pub fn get(&self, key: &Key) -> Option<Rc<Observed<K>>> {
        self.index.get(key)
    }

    /// Writes what differs, and sees its own write at once.
    pub async fn update(&self, client: &Client, manager: &str, read: &K, wanted: &K) -> Result<bool, Error> {
        self.index.track(&Key::of(read.meta())).update(client, manager, read, wanted).await
    }
}

/// Counts what it decodes. Running out forces a new list, which counts only what exists.
struct Weighed<K>(Objects<K>, usize);

impl<K: Resource + DeserializeOwned> Decoder for Weighed<K> {
    type Item = Observed<K>;

    fn list_item(&mut self, json: &[u8]) -> Result<Observed<K>, Error> {
        self.1 += json.len().max(1024);
        if self.1 > MAX_BYTES {
            self.1 = 0;
            return Err(Error::TooLarge("128 MiB for one kind"));
        }
        self.0.list_item(json)
    }
}

impl<K: Resource + DeserializeOwned> Mirrored for Mirror<K> {
    fn follow<'a>(
        &'a self,
        client: &'a Client,
        timing: Timing,
        changed: &'a Notify,
    ) -> LocalBoxFuture<'a, Infallible> {
        Box::pin(async move {
            let mut watcher =
                Watcher::new(client, self.path.clone(), Weighed(Objects::<K>::default(), 0), timing);
            loop {
                match watcher.next().await {
                    Change::Alive => continue,
                    // One broken watch is routine, and the next list mends it.
                    Change::Failed(error) => {
                        _ = self.state.replace_with(|state| (*state != Some(Ok(()))).then_some(Err(error)))
                    }
                    change => {
                        self.index.absorb("", change);
                        self.state.replace(Some(Ok(())));
                    }
                }
                changed.notify_one();
            }
        })
    }

    fn state(&self) -> Option<Result<(), Error>> {
        self.state.borrow().clone()
    }
}
