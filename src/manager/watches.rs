//! The watches on the management cluster, and what they mean for readiness.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::guest::SecretChanges;
use crate::k8s::decode::{Objects, Revisions};
use crate::k8s::{Change, Client, Decoder, Index, Key, Timing, Watcher, path};
use crate::telemetry::Readiness;

pub struct Watches {
    client: Client,
    readiness: Readiness,
    timing: Timing,
    /// How many indexes still wait for their first list.
    unfilled: watch::Sender<usize>,
}

impl Watches {
    pub fn new(client: &Client, readiness: &Readiness, poll: Option<Duration>) -> Self {
        let timing = Timing { poll, ..Timing::MANAGEMENT };
        Self { client: client.clone(), readiness: readiness.clone(), timing, unfilled: watch::Sender::new(0) }
    }

    /// Keeps `index` current, and tells `came_or_went` of each such key.
    pub fn fill<'a, K: Resource + DeserializeOwned>(
        &'a self,
        index: &'a Index<K>,
        namespace: &'a str,
        path: String,
        mut came_or_went: impl FnMut(Key) + 'a,
    ) -> LocalBoxFuture<'a, Infallible> {
        self.unfilled.send_modify(|count| *count += 1);
        let mut filled = false;
        Box::pin(self.follow(path, Objects::<K>::default(), move |change| {
            if matches!(change, Change::Listed(_)) && !std::mem::replace(&mut filled, true) {
                self.unfilled.send_modify(|count| *count -= 1);
            }
            index.absorb(namespace, change).into_iter().for_each(&mut came_or_went);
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
        Box::pin(self.follow(path, Revisions, move |change| changes.absorb(covers, change)))
    }

    async fn follow<D: Decoder>(
        &self,
        path: String,
        decoder: D,
        mut absorb: impl FnMut(Change<D::Item>),
    ) -> Infallible {
        let mut watcher = Watcher::new(&self.client, path.clone(), decoder, self.timing);
        let mut last_error = None;
        loop {
            match watcher.next().await {
                Change::Failed(error) => {
                    self.readiness.block(&path, error.to_string());
                    if last_error.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::error!(path, %error, "cannot follow the management cluster, and will retry");
                    }
                }
                change => {
                    if last_error.take().is_some() {
                        self.readiness.clear(&path);
                    }
                    absorb(change);
                }
            }
        }
    }
}
