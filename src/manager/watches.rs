//! The watches on the management cluster, and what they mean for readiness.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::guest::SecretChanges;
use crate::k8s::decode::Revisions;
use crate::k8s::{Change, Client, Decoder, Index, Key, Timing, WatchHealth, Watcher, path};
use crate::telemetry::Readiness;

pub struct Watches {
    client: Client,
    readiness: Readiness,
    timing: Timing,
    /// How many indexes still wait for their first list.
    unfilled: watch::Sender<usize>,
    health: Rc<WatchHealth>,
}

impl Watches {
    pub fn new(client: &Client, readiness: &Readiness, grace: Duration, poll: Option<Duration>) -> Self {
        // A quiet watch shows that it works only by ending on time, which it must do within the grace period.
        let watch = Timing::TRUSTED.watch.min(grace / 2);
        let timing = Timing { watch, poll, ..Timing::TRUSTED };
        Self {
            client: client.clone(),
            readiness: readiness.clone(),
            timing,
            unfilled: watch::Sender::new(0),
            health: Rc::new(WatchHealth::new(grace)),
        }
    }

    pub fn health(&self) -> &Rc<WatchHealth> {
        &self.health
    }

    /// Keeps `index` current, and after each change tells `came_or_went` which keys did, if any.
    pub fn fill<'a, K: Resource + Serialize + DeserializeOwned>(
        &'a self,
        index: &'a Index<K>,
        namespace: &'a str,
        path: String,
        mut came_or_went: impl FnMut(Vec<Key>) + 'a,
    ) -> LocalBoxFuture<'a, Infallible> {
        self.unfilled.send_modify(|count| *count += 1);
        let mut filled = false;
        let watcher = Watcher::new(&self.client, path.clone(), index.decoder(), self.timing).resuming();
        Box::pin(self.follow(namespace, path, watcher, move |change| {
            if matches!(change, Change::Listed(_)) && !filled {
                filled = true;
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
        // They are never listed, so that the number of unrelated Secrets does not matter.
        let watcher = Watcher::new(&self.client, path.clone(), Revisions, self.timing).changes_only();
        Box::pin(self.follow(namespace, path, watcher, move |change| changes.absorb(covers, change)))
    }

    async fn follow<D: Decoder>(
        &self,
        namespace: &str,
        path: String,
        mut watcher: Watcher<D>,
        mut absorb: impl FnMut(Change<D::Item>),
    ) -> Infallible {
        let id = self.health.register(namespace);
        let mut last_error = None;
        loop {
            match watcher.next().await {
                Change::Failed(error) => {
                    self.readiness.block(&path, error.to_string());
                    // An API server answers 429 while it fills its cache for a new CRD, as in every install.
                    let is_starting =
                        last_error.is_none() && error.code() == Some(http::StatusCode::TOO_MANY_REQUESTS);
                    if is_starting {
                        tracing::info!(path, %error, "the management cluster asks us to wait");
                    } else if last_error.as_ref() != Some(&error) {
                        tracing::error!(path, %error, "cannot follow the management cluster, and will retry");
                    }
                    last_error = Some(error);
                }
                change => {
                    if last_error.take().is_some() {
                        self.readiness.clear(&path);
                    }
                    absorb(change);
                }
            }
            if !watcher.is_catching_up() {
                self.health.record(id, last_error.clone());
            }
        }
    }
}
