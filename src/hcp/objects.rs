//! The objects that give a cluster's task work.

use plimsoll_api::{HostedCluster, HostedControlPlane};

use super::Fleet;
use crate::hostedcluster::placement::{self, ControlPlane};
use crate::k8s::optional::Followed;
use crate::k8s::{Changes, Key};
use crate::mode::{control_plane_of, creator};
use crate::providers::Source;

pub fn has_work(fleet: &Fleet, key: &Key) -> bool {
    let in_scope = fleet.namespaces.is_empty() || fleet.namespaces.contains(&key.namespace);
    let sources = fleet.sources.as_ref().filter(|_| !fleet.providers.is_empty());
    let has_source = || sources.is_some_and(|sources| !sources.view(key).objects.is_empty());
    in_scope && (fleet.clusters.contains(key) || orphan(fleet, key).is_some() || has_source())
}

/// A control plane that we created for a cluster that is gone, or has been recreated.
pub fn orphan(fleet: &Fleet, key: &Key) -> Option<ControlPlane> {
    [&control_plane_of(key), key].into_iter().filter_map(|place| fleet.control_planes.get(place)).find(
        |hcp| {
            let is_served = fleet.clusters.get(key).is_some_and(|hc| placement::serves(hcp, &hc));
            let is_ours =
                fleet.environment.mode.creates_control_planes() && creator(hcp).as_ref() == Some(key);
            is_ours && !is_served && hcp.metadata.deletion_timestamp.is_none()
        },
    )
}

/// Follows all of them, for a task that reads them through the fleet.
pub struct Objects {
    hc: Changes<HostedCluster>,
    apart: Changes<HostedControlPlane>,
    beside: Changes<HostedControlPlane>,
    sources: Option<Followed<Source>>,
}

impl Objects {
    pub fn of(fleet: &Fleet, key: &Key) -> Self {
        Self {
            hc: fleet.clusters.changes(key),
            apart: fleet.control_planes.changes(&control_plane_of(key)),
            beside: fleet.control_planes.changes(key),
            sources: fleet.sources.as_ref().map(|sources| sources.track(key)),
        }
    }

    pub fn key(&self) -> &Key {
        self.hc.key()
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            () = self.hc.changed() => {}
            () = self.apart.changed() => {}
            () = self.beside.changed() => {}
            () = Followed::changed(&mut self.sources) => {}
        }
    }

    pub async fn until(&mut self, is_done: impl Fn() -> bool) {
        while !is_done() {
            self.changed().await;
        }
    }
}
