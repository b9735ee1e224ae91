//! The life of one cluster: all its controllers, in one task, so that dropping it stops them all.

use std::convert::Infallible;

use kube::ResourceExt;
use plimsoll_api::{HostedCluster, HostedControlPlane};
use tokio::sync::watch;

use super::objects::{Objects, has_work, orphan};
use super::{Fleet, external_hcco};
use crate::discovery::Discovery;
use crate::guard::ClusterGuard;
use crate::hcco::{FreshnessTracker, GuestRunner, has_leftovers, keep_token_renewed};
use crate::hostedcluster::StatusController;
use crate::hostedcluster::placement;
use crate::hostedcluster::send_down::SendDown;
use crate::k8s::scheduling::only_when_woken;
use crate::k8s::{Action, Driver, Error, Key, Reconciler, Tracked, path, write};
use crate::mode;
use crate::shard::Confirmation;
use crate::shard::lease::hcco_lease;
use crate::waves::FollowedWaves;

/// Returns once the cluster is gone, with its control plane and its source.
pub async fn run(fleet: &Fleet, key: &Key) {
    let discover = async {
        let Some(sources) = fleet.sources.as_ref().filter(|_| !fleet.providers.is_empty()) else {
            return std::future::pending().await;
        };
        let clients = &fleet.environment.clients;
        Box::pin(Discovery::run(
            clients,
            &fleet.providers,
            &fleet.unserved,
            sources.track(key),
            fleet.clusters.track(key),
        ))
        .await
    };
    let runner = GuestRunner::new(&fleet.environment);
    tokio::select! {
        biased;
        never = only_when_woken(Box::pin(discover)) => match never {},
        never = runner.retry_withdrawals() => match never {},
        () = serve_each_incarnation(fleet, key, &runner) => {}
    }
}

async fn serve_each_incarnation(fleet: &Fleet, key: &Key, runner: &GuestRunner<'_>) {
    let mode = fleet.environment.mode;
    let mut cleanup = Cleanup { fleet, runner, objects: Objects::of(fleet, key), was_deleted: false };
    loop {
        Box::pin(Driver::new("hostedcluster").run_until_stopped(&mut cleanup)).await;
        let (Some(read), Some(confirmation)) = (fleet.clusters.get(key), fleet.confirmation(key)) else {
            if !has_work(fleet, key) && !runner.is_withdrawing() {
                return;
            }
            cleanup.changed().await;
            continue;
        };
        if let Err(replaced) = mode::check_not_replaced(&read) {
            fleet.replaced_definitions.send_replace(Some(replaced));
            return std::future::pending().await;
        }
        let uid = read.uid();
        let place = placement::place_of(mode, &read, &fleet.control_planes);
        // Otherwise every task would keep a second, outdated copy of its cluster.
        drop(read);
        let current = || fleet.clusters.get(key).filter(|hc| hc.uid() == uid);
        let must_start_over = || {
            current().is_none_or(|hc| {
                placement::place_of(mode, &hc, &fleet.control_planes) != place
                    || mode::check_not_replaced(&hc).is_err()
            }) || orphan(fleet, key).is_some()
        };
        let serve_in_turn = async {
            // A stored verdict must be confirmed or withdrawn at once. Discovery never waits, so waves count every cluster.
            if !fleet.has_verdict(key) {
                Box::pin(fleet.environment.clients.wait_to_start()).await;
            }
            serve(fleet, key, &place, uid.as_ref(), runner, confirmation).await
        };
        tokio::select! {
            biased;
            () = cleanup.objects.until(must_start_over) => cleanup.was_deleted = current().is_none(),
            never = serve_in_turn => match never {},
        }
    }
}

/// Removes what a deleted cluster has left, and stops once there is nothing.
struct Cleanup<'a> {
    fleet: &'a Fleet,
    runner: &'a GuestRunner<'a>,
    objects: Objects,
    /// The cluster that this task served is gone, and its guest has not been cleaned up.
    was_deleted: bool,
}

impl Reconciler for Cleanup<'_> {
    type Error = Error;

    async fn reconcile(&mut self) -> Result<Action, Error> {
        let key = self.objects.key();
        let Some(orphan) = orphan(self.fleet, key) else {
            if !self.was_deleted {
                return Ok(Action::stop());
            }
            self.runner.clean_up_deleted(None).await;
            self.was_deleted = false;
            return Ok(Action::await_change().requeue_after(std::time::Duration::ZERO));
        };
        let client = &self.fleet.environment.clients.routine;
        // The two watches are not in step, and a deletion must not rest on a cache.
        let live = client.find_metadata::<HostedCluster>(&path::object::<HostedCluster>(key)).await?;
        self.was_deleted = false;
        if live.is_some_and(|hc| placement::serves(&orphan, &hc)) {
            return Ok(Action::await_change());
        }
        if self.fleet.hcco_leases.is_none() {
            self.runner.clean_up_deleted(Some(orphan.clone())).await;
        }
        // It is the record from which another manager would carry on. A new cluster of this name needs its place.
        if self.runner.may_leave_policy() && !self.fleet.clusters.contains(key) {
            return Ok(Action::await_change());
        }
        // Its namespace stays, because others may keep things there.
        write::delete(client, &orphan.object).await?;
        tracing::info!("removed the control plane of a deleted cluster");
        Ok(Action::await_change().wrote(true))
    }

    async fn changed(&mut self) {
        tokio::select! {
            () = self.objects.changed() => {}
            () = self.runner.withdrawals_changed() => {}
        }
    }
}

async fn serve(
    fleet: &Fleet,
    key: &Key,
    place: &Key,
    uid: Option<&String>,
    runner: &GuestRunner<'_>,
    confirmation: Confirmation,
) -> Infallible {
    let environment = &fleet.environment;
    let hc = fleet.clusters.track(key);
    let hcp = fleet.control_planes.track(place);
    let is_needed = |hcp: Option<&HostedControlPlane>| {
        !environment.enabled.is_empty() || hcp.is_some_and(|hcp| has_leftovers(environment, hcp))
    };
    let (last_error, send_down_error) = watch::channel(None);
    let send_down = SendDown {
        mode: environment.mode,
        clients: &environment.clients,
        hc: hc.clone(),
        hcp: hcp.clone(),
        fleet: fleet.inputs(key),
        is_needed: &is_needed,
        last_error,
    };
    let freshness = match fleet.hcco_leases {
        Some(_) => FreshnessTracker::new(environment.grace),
        None => runner.freshness().clone(),
    };
    let guard = ClusterGuard::new(fleet.guard.as_ref(), key, confirmation.clone());
    let sources = fleet
        .sources
        .as_ref()
        .filter(|_| environment.mode.discovers_clusters())
        .map(|sources| sources.track(key));
    let status = StatusController {
        environment,
        hc: hc.clone(),
        hcp: hcp.clone(),
        fleet: fleet.inputs(key),
        waves: (fleet.sequences.as_ref())
            .map(|all| FollowedWaves::new(all.track(&Key::default()), &fleet.scope)),
        freshness: freshness.clone(),
        management: &fleet.management,
        send_down_error,
        confirmation,
        liveness: &fleet.liveness,
        owner_labels: &fleet.owner_labels,
        on_judged: &|evidence, freshness| guard.judge(evidence, freshness),
    };
    let renewal = keep_token_renewed(environment, key, hcp.clone());
    let guest = Box::pin(async {
        match &fleet.hcco_leases {
            Some(leases) => {
                let lease = leases.track(&hcco_lease(hcp.key()));
                external_hcco::follow(
                    &environment.clients.reads,
                    hcp,
                    lease,
                    fleet.lease_duration,
                    &freshness,
                )
                .await
            }
            None => runner.run(hcp, |hcp| placement::serves_uid(hcp, key, uid)).await,
        }
    });
    // In the order in which a change travels, so that one poll carries it as far as it can go.
    tokio::select! {
        biased;
        never = only_when_woken(Box::pin(send_down.run())) => never,
        never = only_when_woken(guest) => never,
        never = status.run() => never,
        never = only_when_woken(Box::pin(guard.run(&environment.clients, hc.clone(), sources))) => never,
        never = only_when_woken(Box::pin(renewal)) => never,
        never = panic_on_request(fleet, hc) => never,
    }
}

async fn panic_on_request(fleet: &Fleet, mut hc: Tracked<HostedCluster>) -> Infallible {
    let Some(annotation) = &fleet.panic_on_annotation else { return std::future::pending().await };
    hc.until(|hc| hc?.annotations().contains_key(annotation).then_some(())).await;
    panic!("the HostedCluster has the annotation {annotation}");
}
