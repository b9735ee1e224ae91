//! Creates standalone control planes, and keeps every control plane's settings current.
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
use crate::k8s::{Action, Driver, Error, Key, Observed, PriorityClients, Reconciler, Tracked, path, write};
use crate::kubelet::Pools;
use crate::mode::{Mode, creator, set_stored_pools};
use crate::providers::TrackedPools;
use crate::settings::{Pause, excluded_pools};

const FIELD_MANAGER: &str = "plimsoll-hostedcluster";

pub struct SendDown<'a> {
    pub mode: Mode,
    pub clients: &'a PriorityClients,
    pub hc: Tracked<HostedCluster>,
    pub hcp: Tracked<HostedControlPlane>,
    pub pools: Option<TrackedPools>,
    /// Whether any controller needs the settings of this control plane, or needs one to exist.
    pub is_needed: &'a dyn Fn(Option<&HostedControlPlane>) -> bool,
    /// Why the last attempt failed.
    pub last_error: watch::Sender<Option<Error>>,
}

impl Reconciler for SendDown<'_> {
    type Error = Error;

    async fn reconcile(&mut self) -> Result<Action, Error> {
        self.hcp.read();
        let Some(hc) = self.hc.read() else { return Ok(Action::await_change()) };
        let pools = self.pools.as_mut().map(|pools| pools.read(excluded_pools(hc.annotations())));
        let outcome = self.send(&hc, pools.as_ref()).await;
        let error = outcome.clone().err().filter(|error| !error.is_conflict());
        if *self.last_error.borrow() != error {
            self.last_error.send_replace(error);
        }
        Ok(Action::await_change().wrote(outcome?))
    }

    async fn changed(&mut self) {
        tokio::select! {
            () = self.hc.changed() => {}
            () = self.hcp.changed() => {}
            () = TrackedPools::changed(&mut self.pools) => {}
        }
    }
}

impl SendDown<'_> {
    pub async fn run(mut self) -> Infallible {
        Driver::new("hostedcluster").run(&mut self).await
    }

    /// Returns whether it wrote. The pools go in the same write as the floor, which they allow to be armed.
    async fn send(&self, hc: &Observed<HostedCluster>, pools: Option<&Pools>) -> Result<bool, Error> {
        let place = self.hcp.key();
        let paused = Pause::of_cluster(hc, Utc::now()).is_some();
        match placement::find(self.mode, hc, &self.hcp.index().all(&place.namespace)) {
            Placement::Found(hcp) if hcp.metadata.deletion_timestamp.is_none() => {
                let mut wanted = if (self.is_needed)(Some(&hcp)) {
                    self.mode.with_settings(&hcp, hc, paused)
                } else {
                    self.mode.without_settings(&hcp)
                };
                set_stored_pools(&mut wanted, pools);
                self.hcp
                    .update(self.clients.pick(placement::serves(&hcp, hc)), FIELD_MANAGER, &hcp, &wanted)
                    .await
            }
            Placement::Absent
                if self.mode.creates_control_planes()
                    && hc.metadata.deletion_timestamp.is_none()
                    && (self.is_needed)(None) =>
            {
                let mut hcp = self.mode.with_settings(&blank(self.hc.key(), place), hc, paused);
                set_stored_pools(&mut hcp, pools);
                self.create(&hcp).await
            }
            // Two clusters raced for one namespace, and this one lost.
            Placement::Unusable(_) if self.mode.creates_control_planes() && hc.decode_error.is_none() => {
                match self.hcp.index().get(place).filter(|hcp| creator(hcp).is_some()) {
                    Some(hcp) => write::delete(&self.clients.routine, &hcp.object).await.map(|()| true),
                    None => Ok(false),
                }
            }
            _ => Ok(false),
        }
    }

    async fn create(&self, hcp: &HostedControlPlane) -> Result<bool, Error> {
        let client = &self.clients.routine;
        let name = &self.hcp.key().namespace;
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
    hcp.metadata.namespace = Some(place.namespace.clone());
    hcp.metadata.name = Some(place.name.clone());
    hcp.labels_mut().insert(MANAGED_BY.into(), PLIMSOLL.into());
    hcp.annotations_mut().insert(CLUSTER.into(), cluster.to_string());
    hcp
}
