//! Creates and removes standalone control planes, and keeps every control plane's settings current.
//!
//! It never looks at a verdict, so a violation cannot block its own cure.

use std::convert::Infallible;

use chrono::Utc;
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use plimsoll_api::annotations::{CLUSTER, MANAGED_BY, PLIMSOLL};
use plimsoll_api::{HostedCluster, HostedControlPlane};
use serde_json::json;
use tokio::sync::watch;

use super::placement::{self, Placement};
use crate::k8s::{Client, Error, Key, Lanes, Observed, Pacer, Tracked, path, write};
use crate::mode::{Mode, Pause};

const FIELD_MANAGER: &str = "plimsoll-hostedcluster";

pub struct SendDown<'a> {
    pub mode: Mode,
    pub lanes: &'a Lanes,
    pub hc: Tracked<HostedCluster>,
    pub hcp: Tracked<HostedControlPlane>,
    /// Whether any controller needs the settings of this control plane, or needs one to exist.
    pub is_needed: &'a dyn Fn(Option<&HostedControlPlane>) -> bool,
    /// Why the last attempt failed.
    pub failure: &'a watch::Sender<Option<Error>>,
}

impl SendDown<'_> {
    pub async fn run(mut self) -> Infallible {
        let mut pacer = Pacer::new("hostedcluster");
        loop {
            pacer.begin().await;
            self.hcp.read();
            if let Some(hc) = self.hc.read() {
                let outcome = Box::pin(self.reconcile(&hc)).await;
                let failure = outcome.clone().err().filter(|error| !error.is_conflict());
                self.failure.send_if_modified(|last| std::mem::replace(last, failure) != *last);
                pacer.end(&outcome);
            }
            tokio::select! {
                () = self.hc.changed() => {}
                () = self.hcp.changed() => {}
                () = pacer.due(None) => {}
            }
        }
    }

    async fn reconcile(&self, hc: &Observed<HostedCluster>) -> Result<bool, Error> {
        let place = self.hcp.key();
        let paused = Pause::of_cluster(hc, Utc::now()).is_some();
        match placement::find(self.mode, hc, &self.hcp.index().all(&place.namespace)) {
            Placement::Found(hcp) if hcp.metadata.deletion_timestamp.is_none() => {
                let wanted = match (self.is_needed)(Some(&hcp)) {
                    true => self.mode.with_settings(&hcp, hc, paused),
                    false => self.mode.without_settings(&hcp),
                };
                self.hcp
                    .update(self.lanes.pick(placement::serves(&hcp, hc)), FIELD_MANAGER, &hcp, &wanted)
                    .await
            }
            Placement::Absent
                if self.mode == Mode::Standalone
                    && hc.metadata.deletion_timestamp.is_none()
                    && (self.is_needed)(None) =>
            {
                self.create(&self.mode.with_settings(&blank(self.hc.key(), place), hc, paused)).await
            }
            // Two clusters raced for one namespace, and this one lost.
            Placement::Unusable(_) if self.mode == Mode::Standalone && hc.flaw.is_none() => {
                match self.hcp.index().get(place).filter(|hcp| placement::creator(hcp).is_some()) {
                    Some(hcp) => remove(&self.lanes.routine, &hcp).await.map(|()| true),
                    None => Ok(false),
                }
            }
            _ => Ok(false),
        }
    }

    async fn create(&self, hcp: &HostedControlPlane) -> Result<bool, Error> {
        let (client, name) = (&self.lanes.routine, &self.hcp.key().namespace);
        let namespace = json!({"metadata": {"name": name, "labels": {MANAGED_BY: PLIMSOLL}}});
        let no_namespace =
            client.create(&path::collection::<Namespace>(""), FIELD_MANAGER, &namespace).await.err();
        // A namespace that we could not create may well exist, so that error matters only now.
        match client.create(&path::collection::<HostedControlPlane>(name), FIELD_MANAGER, &json!(hcp)).await {
            Ok(_) => Ok(true),
            Err(error) => Err(no_namespace.filter(|_| error.is_not_found()).unwrap_or(error)),
        }
    }
}

fn blank(cluster: &Key, place: &Key) -> HostedControlPlane {
    let mut hcp = HostedControlPlane::default();
    (hcp.metadata.namespace, hcp.metadata.name) = (Some(place.namespace.clone()), Some(place.name.clone()));
    hcp.labels_mut().insert(MANAGED_BY.into(), PLIMSOLL.into());
    hcp.annotations_mut().insert(CLUSTER.into(), cluster.to_string());
    hcp
}

/// Deletes a control plane that we created. Its namespace stays: others may keep things there.
pub async fn remove(client: &Client, hcp: &HostedControlPlane) -> Result<(), Error> {
    write::delete(client, hcp).await
}
