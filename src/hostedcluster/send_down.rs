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
use super::{FleetInputs, Resolved};
use crate::k8s::{Action, Driver, Error, Key, Observed, PriorityClients, Reconciler, Tracked, path, write};
use crate::mode::{Mode, creator};
use crate::settings::Pause;

const FIELD_MANAGER: &str = "plimsoll-hostedcluster";

pub struct SendDown<'a> {
    pub mode: Mode,
    pub clients: &'a PriorityClients,
    pub hc: Tracked<HostedCluster>,
    pub hcp: Tracked<HostedControlPlane>,
    pub fleet: FleetInputs<'a>,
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
        let placement = placement::find(self.mode, &hc, self.hcp.index());
        let now = Utc::now();
        let resolved = self.fleet.read(&hc, placement.live(), now);
        let outcome = self.send(&hc, placement, &resolved).await;
        let error = outcome.clone().err().filter(|error| !error.is_conflict());
        if *self.last_error.borrow() != error {
            self.last_error.send_replace(error);
        }
        Ok(Action::await_change().wrote(outcome?).requeue_at(resolved.review_at(Utc::now())))
    }

    async fn changed(&mut self) {
        tokio::select! {
            () = self.hc.changed() => {}
            () = self.hcp.changed() => {}
            () = self.fleet.changed() => {}
        }
    }
}

impl SendDown<'_> {
    pub async fn run(mut self) -> Infallible {
        Driver::new("hostedcluster").run(&mut self).await
    }

    /// Returns whether it wrote. The pools go in the same write as the floor, which they allow to be armed.
    async fn send(
        &self,
        hc: &Observed<HostedCluster>,
        placement: Placement,
        resolved: &Resolved,
    ) -> Result<bool, Error> {
        let cluster = self.hc.key();
        let paused = Pause::of_cluster(hc, Utc::now()).is_some();
        let with_settings = |mut hcp: HostedControlPlane| {
            resolved.store_in(&mut hcp);
            self.mode.with_settings(&hcp, hc, paused)
        };
        match placement {
            Placement::Found(hcp) if hcp.metadata.deletion_timestamp.is_none() => {
                let wanted = if (self.is_needed)(Some(&hcp)) {
                    with_settings(hcp.object.clone())
                } else {
                    self.mode.without_settings(&hcp)
                };
                self.hcp
                    .update(self.clients.pick(placement::serves(&hcp, hc)), FIELD_MANAGER, &hcp, &wanted)
                    .await
            }
            Placement::Absent(place)
                if self.mode.creates_control_planes()
                    && hc.metadata.deletion_timestamp.is_none()
                    && (self.is_needed)(None) =>
            {
                self.create(&with_settings(blank(cluster, &place)), &place.namespace).await
            }
            // Two clusters raced for one namespace, and this one lost.
            Placement::Unusable(_) if self.mode.creates_control_planes() && hc.decode_error.is_none() => {
                match self.hcp.peek().filter(|hcp| creator(hcp).as_ref() == Some(cluster)) {
                    Some(hcp) => write::delete(&self.clients.routine, &hcp.object).await.map(|()| true),
                    None => Ok(false),
                }
            }
            _ => Ok(false),
        }
    }

    async fn create(&self, hcp: &HostedControlPlane, name: &str) -> Result<bool, Error> {
        let client = &self.clients.routine;
        let mut no_namespace = None;
        if name != self.hc.key().namespace {
            let namespace = json!({"metadata": {"name": name, "labels": {MANAGED_BY: PLIMSOLL}}});
            no_namespace =
                client.create(&path::collection::<Namespace>(""), FIELD_MANAGER, &namespace).await.err();
        }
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
