//! One cluster's policy and binding in its guest: the requests that install, try, watch and remove them.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::select_all;
use k8s_openapi::api::core::v1::Node;
use serde::de::IgnoredAny;
use tokio::sync::Notify;

use super::policy::{self, Policy};
use crate::k8s::apply::{Applier, Outcome, Tenure};
use crate::k8s::decode::Revisions;
use crate::k8s::{Change, Client, Error, Key, Timing, Watcher, path};

const FIELD_MANAGER: &str = "plimsoll-enforcement";
/// An API server loads policies once a second.
const PROBE_INTERVAL: Duration = Duration::from_millis(600);
const PROBES: usize = 25;

pub struct Installation {
    guest: Client,
    pub name: String,
    /// The resourceVersions of the policy and its binding, as we left them.
    seen: RefCell<[Option<String>; 2]>,
}

impl Installation {
    pub fn of(cluster: &Key, guest: &Client) -> Self {
        Self { guest: guest.clone(), name: policy::name_for(cluster), seen: RefCell::default() }
    }

    /// A list, because unlike a read it fails where the guest has no such API.
    pub async fn exists(&self) -> Result<bool, Error> {
        let [policies, _] = policy::collections();
        Ok(!Watcher::list_once(&self.guest, path::named(&policies, &self.name), Revisions).await?.is_empty())
    }

    /// What became of the policy, and of its binding.
    pub async fn install(&self, policy: &Policy<'_>) -> Result<[Outcome; 2], Error> {
        let applier = Applier { client: &self.guest, manager: FIELD_MANAGER };
        let mut outcomes = [Outcome::Unchanged; 2];
        for (part, (collection, manifest)) in policy::collections().iter().zip(policy.manifests()).enumerate()
        {
            let (outcome, live) =
                applier.apply(&path::member(collection, &self.name), &manifest, Tenure::Sole).await?;
            self.seen.borrow_mut()[part] = live["metadata"]["resourceVersion"].as_str().map(Into::into);
            outcomes[part] = outcome;
        }
        Ok(outcomes)
    }

    pub async fn remove(&self) -> Result<(), Error> {
        for path in policy::collections().map(|collection| path::member(&collection, &self.name)) {
            // Look first: a credential that could never write has nothing to delete.
            if self.guest.find_metadata::<IgnoredAny>(&path).await?.is_some() {
                self.guest.delete(&path, None).await?;
            }
        }
        self.seen.take();
        Ok(())
    }

    /// Tries for a while to join an old node, as a dry run. Returns whether this policy refused it.
    pub async fn refuses_a_join(&self, policy: &Policy<'_>) -> Result<bool, Error> {
        let nodes = path::with(&path::collection::<Node>(""), "dryRun", "All");
        let complaint = format!("{}.", policy.complaint());
        for _ in 0..PROBES {
            tokio::time::sleep(PROBE_INTERVAL).await;
            match self.guest.create(&nodes, FIELD_MANAGER, &policy.probe()).await {
                Err(error) if error.mentions(&self.name) && error.mentions(&complaint) => return Ok(true),
                Err(error) if !error.mentions("ValidatingAdmissionPolicy") => return Err(error),
                _ => {}
            }
        }
        Ok(false)
    }

    /// Notifies `drifted` whenever either object may not be as we left it.
    pub async fn watch(&self, grace: Duration, drifted: &Notify) -> Infallible {
        let watches = policy::collections().into_iter().enumerate().map(|(part, collection)| {
            let path = path::named(&collection, &self.name);
            let mut watcher = Watcher::new(&self.guest, path, Revisions, Timing::guest(grace));
            Box::pin(async move {
                loop {
                    let revision = match watcher.next().await {
                        Change::Listed(mut found) => found.pop(),
                        Change::Applied(revision) => Some(revision),
                        Change::Deleted(_) => None,
                        // Whatever broke the watch may also keep us from mending the policy.
                        Change::Failed(error) if error.code().is_some() => None,
                        Change::Alive | Change::Failed(_) => continue,
                    };
                    if revision.map(|revision| revision.resource_version) != self.seen.borrow()[part] {
                        drifted.notify_one();
                    }
                }
            })
        });
        select_all(watches).await.0
    }
}
