//! Runs the sequences' controller, and reads every shard's clusters for it as a command would.

use std::collections::HashMap;
use std::convert::Infallible;
use std::rc::Rc;

use chrono::Utc;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::guard::asked_by;
use crate::guard::protection::{Part, Protection};
use crate::hcp::Fleet;
use crate::hostedcluster::placement;
use crate::hostedcluster::trust::{self, Observer, Stored};
use crate::k8s::optional::View;
use crate::k8s::{Client, Error, Index, Key};
use crate::settings::Enforcement;
use crate::shard::lease::{Coverage, LiveShards};
use crate::waves::{Cluster, Clusters, Progress, SequenceController};

/// Every replica caches every cluster, so the one that holds the first shard can judge them all.
pub async fn judge(fleet: &Fleet, client: &Client, leases: &Index<Lease>) -> Infallible {
    let Some(sequences) = &fleet.sequences else { return std::future::pending().await };
    loop {
        let controller = SequenceController {
            client,
            events: &fleet.environment.clients.events,
            sequences: sequences.track(&Key::default()),
            clusters: StoredClusters { fleet, leases, known: HashMap::new(), guard: None },
            scope: &fleet.scope,
            lease_duration: fleet.lease_duration,
        };
        fleet.shards[0].term.during(|| controller.run()).await;
    }
}

struct StoredClusters<'a> {
    fleet: &'a Fleet,
    leases: &'a Index<Lease>,
    /// Decoding is most of the cost, so a cluster is read again only when its objects have changed.
    known: HashMap<Key, Known>,
    /// The guard's policies, as they were when those were read.
    guard: Option<View<Part>>,
}

struct Known {
    control_plane: Key,
    resource_versions: [Option<String>; 2],
    cluster: Rc<Cluster>,
}

impl Clusters for StoredClusters<'_> {
    async fn read(&mut self) -> Result<Vec<Rc<Cluster>>, Error> {
        let fleet = self.fleet;
        fleet.check_caches()?;
        let guard = fleet.guard.as_ref().map(|guard| guard.parts.view(&Key::default()));
        if guard != self.guard {
            self.known.clear();
            self.guard = guard;
        }
        let leases = self.leases.all("");
        let live = LiveShards::among(leases.iter().map(|lease| &lease.object), Timestamp::now());

        let mut last = std::mem::take(&mut self.known);
        let mut clusters = Vec::new();
        for key in fleet.clusters.keys("") {
            let is_current =
                |known: &Known| known.resource_versions == self.resource_versions(&key, &known.control_plane);
            let Some(known) = last.remove(&key).filter(is_current).or_else(|| self.decode(&key)) else {
                continue;
            };
            clusters.push(match live.coverage(&key) {
                Coverage::Confirmed => known.cluster.clone(),
                _ => Rc::new(Cluster { progress: Progress::Unknown, ..(*known.cluster).clone() }),
            });
            self.known.insert(key, known);
            tokio::task::consume_budget().await;
        }
        Ok(clusters)
    }
}

impl StoredClusters<'_> {
    fn resource_versions(&self, cluster: &Key, control_plane: &Key) -> [Option<String>; 2] {
        [
            self.fleet.clusters.resource_version(cluster),
            self.fleet.control_planes.resource_version(control_plane),
        ]
    }

    fn decode(&self, key: &Key) -> Option<Known> {
        let (mode, hc) = (self.fleet.environment.mode, self.fleet.clusters.get(key)?);
        let placement = &placement::find(mode, &hc, &self.fleet.control_planes);
        let stored = Stored { mode, hc: &hc, placement, default_enforcement: Enforcement::Off };
        let evidence = trust::decide(stored, Observer::Leases(Coverage::Confirmed), Utc::now());
        let guard =
            self.guard.as_ref().and_then(|parts| Protection::of(&hc, asked_by(&evidence), Some(parts)));
        let cluster = Cluster {
            key: key.clone(),
            uid: hc.uid().unwrap_or_default(),
            labels: hc.labels().clone(),
            progress: if hc.metadata.deletion_timestamp.is_some() {
                Progress::NotCounted
            } else {
                evidence.progress()
            },
            weak_guard: guard.map_or(Some("NotInstalled"), |guard| (!guard.denies()).then(|| guard.word())),
        };
        let control_plane = placement.place().unwrap_or_default();
        let resource_versions = self.resource_versions(key, &control_plane);
        Some(Known { control_plane, resource_versions, cluster: Rc::new(cluster) })
    }
}
