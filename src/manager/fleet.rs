//! `plimsoll manager`: every controller, for every guest in this replica's shards.

use std::convert::Infallible;
use std::rc::Rc;

use futures::StreamExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::coordination::v1::Lease;
use plimsoll_api::{HostedCluster, HostedControlPlane};
use plimsoll_featuregates::Gate;
use tokio::sync::{Notify, mpsc, watch};

use super::{Common, STARTING, optional_kinds, sequences};
use crate::discovery::UnservedSources;
use crate::guard::liveness::{Liveness, LivenessWriter};
use crate::guard::protection;
use crate::guard::{FleetGuard, HeartbeatWriter};
use crate::guest::kubeconfig::Allowances;
use crate::guest::{KubeconfigStore, OwnCredentials, SecretChanges};
use crate::hcp::{self, Fleet};
use crate::hostedcluster::{OwnerLabels, PolicyStatus};
use crate::k8s::optional::{ApiDiscovery, ClusterIndex};
use crate::k8s::{Client, Index, Key, PriorityClients, Proxies, path};
use crate::mode::{self, Choice};
use crate::settings::Enforcement;
use crate::settings::policy::KUBELET_POLICY;
use crate::shard::lease::{self, Scope};
use crate::shard::{Confirmations, Identity, LeaseTerm, RedactedLeases, Replica, SHARDS, Shard};

pub struct FleetOptions {
    /// Sorted. Empty means all.
    pub namespaces: Vec<String>,
    pub lease_namespace: String,
    pub external_hcco: bool,
    /// Whether it may read only the Secrets in `lease_namespace`.
    pub has_only_own_secrets: bool,
    pub providers: Vec<&'static str>,
    /// The upgrade guard's default action. `None` while the guard is off.
    pub upgrade_guard: Option<Enforcement>,
    pub owner_labels: OwnerLabels,
    pub allow: Allowances,
    pub guest_proxies: Proxies,
    pub panic_on_annotation: Option<String>,
}

pub async fn run_fleet(common: &Common, options: FleetOptions) -> anyhow::Result<()> {
    let secrets = Rc::new(SecretChanges::default());
    let source = |clients: &PriorityClients| KubeconfigStore::Secrets {
        management: clients.reads.clone(),
        changes: secrets.clone(),
        allow: options.allow,
        proxies: options.guest_proxies.clone(),
        own: (!options.external_hcco).then(|| OwnCredentials {
            namespace: options.lease_namespace.clone(),
            index: ClusterIndex::new(|_| {}),
            are_all: options.has_only_own_secrets,
        }),
    };
    let is_on = |gate| common.gates.is_enabled(gate);
    let api_discovery =
        ApiDiscovery::new(&common.management, optional_kinds::NOTICED_WITHIN.min(common.grace / 4));
    let environment = tokio::select! {
        biased;
        () = common.stopped() => return Ok(()),
        environment = common.environment(source) => environment?,
        // Otherwise the first verdict would wait for these requests after those for the CRDs.
        never = api_discovery.prefetch(&KUBELET_POLICY), if is_on(Gate::KubeletPolicy) => match never {},
    };
    let is_active = !environment.enabled.is_empty();
    let watches = common.watches(&environment);
    let scope = Scope::new(&options.lease_namespace, &options.namespaces);
    anyhow::ensure!(
        !is_on(Gate::ClusterDiscovery) || environment.mode.discovers_clusters(),
        "the ClusterDiscovery gate works only in standalone mode: HyperShift's clusters have their HostedClusters"
    );
    let (candidates, queue) = mpsc::unbounded_channel();
    let discovered = candidates.clone();
    let discovers = is_on(Gate::ClusterDiscovery);
    let providers = if discovers { options.providers } else { Vec::new() };
    // A HostedCluster that was written by hand has its provider's skew limit too.
    let reads_skew_limits = is_on(Gate::NodePools) && environment.mode.discovers_clusters();
    let guard = options.upgrade_guard.filter(|_| is_on(Gate::MinimumKubeletVersion)).map(|default_action| {
        FleetGuard {
            default_action,
            scope: scope.id.clone(),
            slots: Default::default(),
            version_fields: Default::default(),
            parts: ClusterIndex::new(|_| {}),
        }
    });
    let source_kinds = optional_kinds::sources(
        &providers,
        reads_skew_limits,
        guard.is_some() && environment.mode.discovers_clusters(),
    );
    let unserved = Rc::new(UnservedSources::default());
    let reviewed = unserved.clone();
    let source_changed = move |key: &Key| {
        if discovers {
            reviewed.review(key);
        }
        _ = discovered.send(key.clone());
    };
    let fleet = Rc::new(Fleet {
        environment,
        clusters: Index::compressing(),
        control_planes: Index::compressing(),
        pools: is_on(Gate::NodePools).then(|| ClusterIndex::new(|_| {})),
        policies: is_on(Gate::KubeletPolicy).then(|| ClusterIndex::new(|_| {})),
        sequences: is_on(Gate::UpgradeSequence).then(|| ClusterIndex::new(|_| {})),
        sources: (!source_kinds.is_empty()).then(|| ClusterIndex::new(source_changed)),
        templates: ClusterIndex::new(|_| {}),
        providers,
        source_kinds,
        unserved,
        namespaces: options.namespaces,
        scope: scope.id.clone(),
        liveness: scope.liveness_lease(),
        owner_labels: options.owner_labels,
        hcco_leases: options.external_hcco.then(Index::new),
        guard,
        lease_duration: common.identity.lease_duration,
        management: watches.health().clone(),
        replaced_definitions: watch::Sender::default(),
        panic_on_annotation: options.panic_on_annotation,
        // Withdrawing twice does no harm, and with every gate off nothing else is written.
        shards: std::array::from_fn(|_| Shard {
            term: if is_active { LeaseTerm::vacant() } else { LeaseTerm::unconditional() },
            confirmations: Confirmations::default(),
        }),
    });
    let leases = Index::<Lease>::new();
    let [leases_changed, liveness_changed] = [Notify::new(), Notify::new()];

    let namespaces = if fleet.namespaces.is_empty() { vec![String::new()] } else { fleet.namespaces.clone() };
    let caches_filled = async || {
        watches.filled().await;
        optional_kinds::listed(&fleet).await;
    };
    // Only those that were woken are polled.
    let mut parts: FuturesUnordered<LocalBoxFuture<Infallible>> = FuturesUnordered::new();
    for namespace in &namespaces {
        let came_or_went = |keys: Vec<Key>| {
            for key in keys {
                fleet.came_or_went(&key);
                _ = candidates.send(key);
            }
        };
        parts.push(watches.fill(
            &fleet.clusters,
            namespace,
            path::collection::<HostedCluster>(namespace),
            came_or_went,
        ));
    }
    // Each cluster's control plane may have a namespace of its own, so these cannot be confined.
    parts.push(watches.fill(
        &fleet.control_planes,
        "",
        path::collection::<HostedControlPlane>(""),
        |places| {
            for place in places {
                let hcp = fleet.control_planes.get(&place);
                // One that is beside its cluster displaces no other, and thousands may share its namespace.
                if hcp.as_ref().and_then(|hcp| mode::creator(hcp)).as_ref() != Some(&place) {
                    fleet.control_planes.wake(&place.namespace, mode::may_have_own_namespace);
                }
                if let Some(cluster) = hcp.and_then(|hcp| mode::cluster_of(&hcp)) {
                    _ = candidates.send(cluster);
                }
            }
        },
    ));
    if is_active {
        parts.push(watches.fill(&leases, "", scope.path(), |_| {
            leases_changed.notify_one();
            liveness_changed.notify_one();
        }));
        parts.push(Box::pin(write_liveness(&fleet, &common.identity, &leases, &liveness_changed)));
        if let Some(hcco_leases) = &fleet.hcco_leases {
            parts.push(watches.fill(hcco_leases, "", lease::hccos_path(), drop));
        } else {
            let is_narrow = options.has_only_own_secrets || common.mode == Choice::Hypershift;
            let whole = if is_narrow { std::slice::from_ref(&options.lease_namespace) } else { &namespaces };
            let names = fleet.environment.mode.control_plane_secrets();
            let names = if !options.has_only_own_secrets && (is_narrow || !fleet.namespaces.is_empty()) {
                names
            } else {
                &[]
            };
            parts.extend(whole.iter().map(|namespace| watches.secrets(&secrets, namespace, None)));
            parts.extend(names.iter().map(|name| watches.secrets(&secrets, "", Some(name))));
            if is_narrow {
                let is_unwatched = move |secret: &Key| {
                    !whole.contains(&secret.namespace) && !names.contains(&secret.name.as_str())
                };
                parts.push(Box::pin(secrets.poll(is_unwatched, common.grace)));
            }
        }
    }
    parts.push(Box::pin(optional_kinds::follow(&api_discovery, &fleet, &namespaces)));
    parts.push(Box::pin(write_policy_status(&fleet, &common.management)));
    parts.push(Box::pin(sequences::judge(&fleet, &common.management, &leases)));
    parts.push(Box::pin(write_heartbeats(&fleet, &common.identity, &scope)));
    parts.push(Box::pin(async {
        caches_filled().await;
        // Before any task can write.
        let mut clusters = fleet.clusters.keys("").into_iter().filter_map(|key| fleet.clusters.get(&key));
        if let Some(replaced) = clusters.find_map(|hc| mode::check_not_replaced(&hc).err()) {
            fleet.replaced_definitions.send_replace(Some(replaced));
            return std::future::pending().await;
        }
        common.readiness.clear(STARTING);
        hcp::supervise(fleet.clone(), queue).await
    }));

    let hold_shards = async {
        if !is_active || common.unless_stopped(caches_filled()).await.is_none() {
            return common.stopped().await;
        }
        let replica = Replica {
            identity: &common.identity,
            scope: &scope,
            leases: &leases,
            leases_changed: &leases_changed,
            shards: &fleet.shards,
            has_verdict: &|cluster| fleet.has_verdict(cluster),
            unserved: &|shard| fleet.unserved(shard),
        };
        replica.run(common.stopped()).await;
    };
    let mut replaced = fleet.replaced_definitions.subscribe();
    tokio::select! {
        Some(never) = parts.next() => match never {},
        _ = replaced.changed() => replaced.borrow().clone().map_or(Ok(()), |replaced| Err(replaced.into())),
        () = hold_shards => Ok(()),
    }
}

async fn write_liveness(
    fleet: &Fleet,
    identity: &Identity,
    leases: &Index<Lease>,
    changed: &Notify,
) -> Infallible {
    let current = || {
        // A stale cache could name a recreated cluster by its old UID.
        if fleet.check_caches().is_err() {
            return Liveness::default();
        }
        let guard = fleet.guard.as_ref().map(|guard| guard.parts.view(&Key::default()));
        Liveness {
            leases: RedactedLeases::of(leases.all("").iter().map(|lease| &lease.object), |key| {
                fleet.clusters.uid(key)
            }),
            guard: guard.filter(|parts| parts.unreadable.is_empty()).map(|parts| parts.objects),
        }
    };
    loop {
        let writer = LivenessWriter {
            client: &identity.client,
            lease: &fleet.liveness,
            lease_duration: identity.lease_duration,
            current: &current,
            changed: async || changed.notified().await,
        };
        fleet.shards[0].term.during(|| writer.run()).await;
    }
}

/// Each while its shard is held.
async fn write_heartbeats(fleet: &Fleet, identity: &Identity, scope: &Scope) -> Infallible {
    let Some(guard) = &fleet.guard else { return std::future::pending().await };
    let cluster_exists = |cluster: &Key| fleet.clusters.contains(cluster);
    let writers = (0..SHARDS).map(async |shard| {
        let writer = HeartbeatWriter {
            client: &identity.client,
            name: scope.shard_lease(shard).name,
            scope: &scope.id,
            lease_duration: identity.lease_duration,
            default_action: guard.default_action,
            slots: &guard.slots[shard],
            cluster_exists: &cluster_exists,
            covers_unjudged: shard == 0 && !fleet.environment.mode.discovers_clusters(),
        };
        loop {
            fleet.shards[shard].term.during(|| writer.run()).await;
        }
    });
    FuturesUnordered::from_iter(writers).collect::<()>().await;
    std::future::pending().await
}

/// Every replica caches every cluster, so the one that holds the first shard can count them all.
/// `client` has no queue, because a scheduled floor is protected only once the status shows it.
async fn write_policy_status(fleet: &Fleet, client: &Client) -> Infallible {
    let Some(policies) = &fleet.policies else { return std::future::pending().await };
    let environment = &fleet.environment;
    let guard_gap = |hc: &HostedCluster, asked| {
        let parts = fleet.guard.as_ref().map(|guard| guard.parts.view(&Key::default()));
        protection::shortfall(hc, asked, parts.as_ref())
    };
    loop {
        let policies = policies.track(&Key::default());
        let write = || {
            PolicyStatus::run(
                environment.mode,
                client,
                policies,
                &fleet.clusters,
                &fleet.control_planes,
                &guard_gap,
            )
        };
        fleet.shards[0].term.during(write).await;
    }
}
