//! The life of one cluster: all its controllers, in one task, so that dropping it stops them all.

use std::convert::Infallible;
use std::rc::Rc;

use kube::ResourceExt;
use plimsoll_api::{HostedCluster, HostedControlPlane};
use tokio::sync::watch;

use super::bubble_up::BubbleUp;
use super::{Fleet, presence};
use crate::hcco::{Observer, has_leftovers};
use crate::hostedcluster::placement::{self, ControlPlane};
use crate::hostedcluster::send_down::{self, SendDown};
use crate::k8s::{Error, Key, Observed, Pacer, path};
use crate::mode::{Mode, control_plane_of};
use crate::shard::liveness::hcco_lease;

pub fn has_work(fleet: &Fleet, key: &Key) -> bool {
    let in_scope = fleet.namespaces.is_empty() || fleet.namespaces.contains(&key.namespace);
    in_scope && (fleet.clusters.get(key).is_some() || orphan(fleet, key).is_some())
}

/// A control plane that we created for a cluster that is gone, or has been recreated.
fn orphan(fleet: &Fleet, key: &Key) -> Option<ControlPlane> {
    let hcp = fleet
        .control_planes
        .get(&control_plane_of(key))
        .filter(|_| fleet.environment.mode == Mode::Standalone)?;
    let is_served = fleet.clusters.get(key).is_some_and(|hc| placement::serves(&hcp, &hc));
    let is_ours = placement::creator(&hcp).as_ref() == Some(key);
    (is_ours && !is_served && hcp.metadata.deletion_timestamp.is_none()).then_some(hcp)
}

/// Returns once the cluster is gone, and its control plane with it.
pub async fn run(fleet: &Fleet, key: &Key) {
    let (mut hc, mut hcp) = (fleet.clusters.track(key), fleet.control_planes.track(&control_plane_of(key)));
    let observer = Observer::new(&fleet.environment);
    let mut pacer = Pacer::new("hostedcluster");
    let mut just_served = false;
    loop {
        let read = hc.read();
        hcp.read();
        if let Some(orphan) = orphan(fleet, key) {
            pacer.begin().await;
            let outcome = Box::pin(retire(fleet, key, &observer, orphan)).await;
            pacer.end(&outcome);
            just_served &= outcome.is_err();
            tokio::select! {
                () = hc.changed() => {}
                () = hcp.changed() => {}
                () = pacer.due(None) => {}
            }
        } else if std::mem::take(&mut just_served) {
            observer.farewell(None).await;
        } else if let Some(read) = read {
            let uid = read.uid();
            tokio::select! {
                biased;
                () = hc.until(|hc| (hc.and_then(|hc| hc.uid()) != uid).then_some(())) => just_served = true,
                () = hcp.until(|_| orphan(fleet, key).map(drop)) => {}
                never = serve(fleet, key, read, &observer) => match never {},
            }
        } else {
            return fleet.shard_of(key).doubts.settle(key);
        }
    }
}

async fn retire(
    fleet: &Fleet,
    key: &Key,
    observer: &Observer<'_>,
    orphan: ControlPlane,
) -> Result<bool, Error> {
    let client = &fleet.environment.lanes.routine;
    // The two watches are not in step, and a deletion must not rest on a cache.
    let live = client.find_metadata::<HostedCluster>(&path::object::<HostedCluster>(key)).await?;
    if live.is_some_and(|hc| placement::serves(&orphan, &hc)) {
        return Ok(false);
    }
    if fleet.hcco_leases.is_none() {
        observer.farewell(Some(orphan.clone())).await;
    }
    send_down::remove(client, &orphan).await?;
    tracing::info!("removed the control plane of a deleted cluster");
    Ok(true)
}

async fn serve(
    fleet: &Fleet,
    key: &Key,
    read: Rc<Observed<HostedCluster>>,
    observer: &Observer<'_>,
) -> Infallible {
    let environment = &fleet.environment;
    let (hc, hcp) = (fleet.clusters.track(key), fleet.control_planes.track(&control_plane_of(key)));
    let is_needed = |hcp: Option<&HostedControlPlane>| {
        !environment.enabled.is_empty() || hcp.is_some_and(|hcp| has_leftovers(environment, hcp))
    };
    let (failure, failures) = watch::channel(None);
    let send_down = SendDown {
        mode: environment.mode,
        lanes: &environment.lanes,
        hc: hc.clone(),
        hcp: hcp.clone(),
        is_needed: &is_needed,
        failure: &failure,
    };

    observer.interrupted();
    let external = watch::Sender::default();
    let standing = if fleet.hcco_leases.is_some() { external.subscribe() } else { observer.standing() };
    let bubble_up = BubbleUp {
        environment,
        hc,
        hcp: hcp.clone(),
        standing,
        send_down_failure: failures,
        blind_spots: fleet.blind_spots.clone(),
        doubts: &fleet.shard_of(key).doubts,
    };
    let guest = async {
        match &fleet.hcco_leases {
            Some(leases) => {
                let lease = leases.track(&hcco_lease(hcp.key()));
                presence::follow(&environment.lanes.reads, hcp, lease, fleet.lease_duration, &external).await
            }
            None => observer.run(hcp, |hcp| placement::serves(hcp, &read)).await,
        }
    };
    // In the order in which news travels, so that one poll carries it as far as it can go.
    tokio::select! {
        biased;
        never = send_down.run() => never,
        never = guest => never,
        never = bubble_up.run() => never,
    }
}
