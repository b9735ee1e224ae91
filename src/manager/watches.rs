//! The watches on the management cluster, and what they mean for readiness.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::guest::SecretChanges;
use crate::hcp::BlindSpots;
use crate::k8s::decode::{Objects, Revisions};
use crate::k8s::{Change, Client, Decoder, Index, Key, Timing, Watcher, path};
use crate::telemetry::Readiness;

pub struct Watches {
    client: Client,
    readiness: Readiness,
    timing: Timing,
    /// How many indexes still wait for their first list.
    unfilled: watch::Sender<usize>,
    grace: Duration,
    blind_spots: watch::Sender<BlindSpots>,
}

impl Watches {
    pub fn new(client: &Client, readiness: &Readiness, grace: Duration, poll: Option<Duration>) -> Self {
        let timing = Timing { poll, ..Timing::MANAGEMENT };
        Self {
            client: client.clone(),
            readiness: readiness.clone(),
            timing,
            unfilled: watch::Sender::new(0),
            grace,
            blind_spots: watch::Sender::default(),
        }
    }

    pub fn blind_spots(&self) -> watch::Receiver<BlindSpots> {
        self.blind_spots.subscribe()
    }

    /// Keeps `index` current, and after each change tells `came_or_went` which keys did, if any.
    pub fn fill<'a, K: Resource + DeserializeOwned>(
        &'a self,
        index: &'a Index<K>,
        namespace: &'a str,
        path: String,
        mut came_or_went: impl FnMut(Vec<Key>) + 'a,
    ) -> LocalBoxFuture<'a, Infallible> {
        self.unfilled.send_modify(|count| *count += 1);
        let mut filled = false;
        Box::pin(self.follow(namespace, path, Objects::<K>::default(), move |change| {
            if matches!(change, Change::Listed(_)) && !std::mem::replace(&mut filled, true) {
                self.unfilled.send_modify(|count| *count -= 1);
            }
            came_or_went(index.absorb(namespace, change));
        }))
    }

    /// Completes once every index has been filled. Until then, an absent object proves nothing.
    pub async fn filled(&self) {
        _ = self.unfilled.subscribe().wait_for(|count| *count == 0).await;
    }

    /// Follows the Secrets in `namespace` (`""` for all), or only those called `name`.
    pub fn secrets<'a>(
        &'a self,
        changes: &'a SecretChanges,
        namespace: &'a str,
        name: Option<&'a str>,
    ) -> LocalBoxFuture<'a, Infallible> {
        let all = path::collection::<Secret>(namespace);
        let covers = move |key: &Key| {
            (namespace.is_empty() || key.namespace == namespace) && name.is_none_or(|name| key.name == name)
        };
        let path = name.map_or(all.clone(), |name| path::named(&all, name));
        Box::pin(self.follow(namespace, path, Revisions, move |change| changes.absorb(covers, change)))
    }

    async fn follow<D: Decoder>(
        &self,
        namespace: &str,
        path: String,
        decoder: D,
        mut absorb: impl FnMut(Change<D::Item>),
    ) -> Infallible {
        let mut watcher = Watcher::new(&self.client, path.clone(), decoder, self.timing);
        let (mut last_error, mut failing_since) = (None, None);
        loop {
            match watcher.next().await {
                Change::Failed(error) => {
                    self.readiness.block(&path, error.to_string());
                    if failing_since.get_or_insert_with(Instant::now).elapsed() > self.grace {
                        let spot = (namespace.to_owned(), error.to_string());
                        self.blind_spots
                            .send_if_modified(|spots| spots.insert(path.clone(), spot.clone()) != Some(spot));
                    }
                    if last_error.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::error!(path, %error, "cannot follow the management cluster, and will retry");
                    }
                }
                change => {
                    if last_error.take().is_some() {
                        self.readiness.clear(&path);
                        self.blind_spots.send_if_modified(|spots| spots.remove(&path).is_some());
                        failing_since = None;
                    }
                    absorb(change);
                }
            }
        }
    }
}
