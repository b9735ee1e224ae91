//! Reads HostedClusters for the operator's commands. It needs no Secret and no CRD.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use chrono::Utc;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use plimsoll_api::conditions::{self, ConditionStatus, KUBELET_VERSION_SKEW_SUPPORTED, reasons};
use plimsoll_api::{HostedCluster, HostedControlPlane};

use super::connection::{Connection, ConnectionArgs};
use super::daemon;
use crate::hostedcluster::placement::{self, ControlPlane, Placement};
use crate::hostedcluster::{Evidence, Unknown, verdict};
use crate::k8s::decode::Objects;
use crate::k8s::{Client, Error, Key, Observed, Watcher, path};
use crate::mode::{Mode, control_plane_of};
use crate::shard::{Doubts, liveness};

const NO_MANAGER: &str = "No live manager holds this cluster's Lease, so what is stored may be stale. Check that \
                          Plimsoll is running, and that this machine's clock is right.";
const UNCONFIRMED: &str = "The manager has not confirmed this cluster's stored census: it has only just started, or \
                           cannot write. If this lasts, check its log.";

#[derive(clap::Args)]
pub struct ScopeArgs {
    #[command(flatten)]
    pub connection: ConnectionArgs,
    /// The HostedClusters' namespace [default: the context's]
    #[arg(short, long, value_parser = daemon::namespace)]
    namespace: Option<String>,
    /// Where the manager keeps its Leases [default: look in all namespaces]
    #[arg(long, value_name = "NAMESPACE", value_parser = daemon::namespace)]
    lease_namespace: Option<String>,
}

#[derive(clap::Args, Default)]
pub struct SelectionArgs {
    /// In all namespaces
    #[arg(short = 'A', long, conflicts_with_all = ["name", "namespace"])]
    pub all_namespaces: bool,
    /// Only HostedClusters with these labels
    #[arg(short = 'l', long, conflicts_with = "name")]
    pub selector: Option<String>,
}

pub struct Cluster {
    pub key: Key,
    pub mode: Mode,
    pub control_plane: Option<ControlPlane>,
    /// Judged here and now, against the current settings.
    pub evidence: Evidence,
    /// No live manager vouches for it, so nothing stored can be believed.
    pub is_stale: bool,
}

pub struct Reader {
    pub client: Client,
    /// Empty for all.
    namespace: String,
    path: String,
    leases_path: String,
    name: Option<String>,
}

impl ScopeArgs {
    pub async fn reader(&self, name: Option<&str>, selection: &SelectionArgs) -> Result<Reader> {
        let Connection { client, namespace } = self.connection.connect().await?;
        let namespace = if selection.all_namespaces {
            String::new()
        } else {
            self.namespace.clone().unwrap_or(namespace)
        };
        let all = path::collection::<HostedCluster>(&namespace);
        let path = match (name, &selection.selector) {
            (Some(name), _) => path::named(&all, name),
            (None, Some(selector)) => path::with(&all, "labelSelector", selector),
            (None, None) => all,
        };
        let leases_path = liveness::leases_path(self.lease_namespace.as_deref().unwrap_or_default(), "shard");
        Ok(Reader { client, namespace, path, leases_path, name: name.map(Into::into) })
    }
}

impl Reader {
    pub async fn read(&self) -> Result<Vec<Cluster>> {
        // The Leases first: one that has stopped doubting a census vouches only for what is read after it.
        let leases =
            Watcher::list_once(&self.client, self.leases_path.clone(), Objects::<Lease>::default()).await;
        let (now, mut clusters) = (Timestamp::now(), self.read_settings().await?);
        let leases =
            leases.context("cannot list the manager's Leases (--lease-namespace narrows the search)")?;
        for cluster in &mut clusters {
            let live: Vec<_> =
                leases.iter().filter(|lease| liveness::shows_manager(lease, &cluster.key, now)).collect();
            let is_vouched_for = live.iter().any(|lease| !Doubts::on(lease).outweigh(&cluster.key, now));
            cluster.is_stale = !is_vouched_for;
            if cluster.is_stale {
                let message = if live.is_empty() { NO_MANAGER } else { UNCONFIRMED };
                cluster.evidence.census = Err(Unknown::waiting(message));
            }
        }
        Ok(clusters)
    }

    /// Without asking whether a manager is alive, for commands that read the guest themselves.
    pub async fn read_settings(&self) -> Result<Vec<Cluster>> {
        let clusters =
            Watcher::list_once(&self.client, self.path.clone(), Objects::<HostedCluster>::default()).await;
        let clusters = clusters.context("cannot list HostedClusters")?;
        if let (Some(name), []) = (&self.name, &clusters[..]) {
            bail!("there is no HostedCluster {}/{name}", self.namespace);
        }
        let control_planes =
            self.control_planes(&clusters).await.context("cannot list HostedControlPlanes")?;
        let neighbours =
            |hc: &HostedCluster| control_planes.get(&control_plane_of(&Key::of(&hc.metadata)).namespace);
        Ok(clusters.iter().map(|hc| judge(hc, neighbours(hc).map_or(&[], Vec::as_slice))).collect())
    }

    /// Why [`Self::read`] gave nothing.
    pub fn nothing_found(&self) -> String {
        match self.namespace.as_str() {
            "" => "No HostedClusters found.".into(),
            namespace => format!("No HostedClusters found in namespace {namespace}. Try -A."),
        }
    }

    /// By namespace. A few clusters are read one by one, which needs no cluster-wide permission.
    async fn control_planes(
        &self,
        clusters: &[Observed<HostedCluster>],
    ) -> Result<BTreeMap<String, Vec<ControlPlane>>, Error> {
        let mut namespaces: Vec<String> = match clusters.len() {
            ..=5 => clusters.iter().map(|hc| control_plane_of(&Key::of(&hc.metadata)).namespace).collect(),
            _ => vec![String::new()],
        };
        namespaces.retain(|namespace| namespace.is_empty() || Key::is_namespace(namespace));
        let mut found: BTreeMap<String, Vec<ControlPlane>> = BTreeMap::new();
        for path in namespaces.iter().map(|namespace| path::collection::<HostedControlPlane>(namespace)) {
            for hcp in
                Watcher::list_once(&self.client, path, Objects::<HostedControlPlane>::default()).await?
            {
                found.entry(hcp.namespace().unwrap_or_default()).or_default().push(Rc::new(hcp));
            }
        }
        Ok(found)
    }
}

fn judge(hc: &Observed<HostedCluster>, neighbours: &[ControlPlane]) -> Cluster {
    // Only our CRDs can hold the floor's field, and only in standalone mode do we create control planes.
    let is_standalone = hc.spec.configuration.node.minimum_kubelet_version.is_some()
        || neighbours.iter().any(|hcp| placement::creator(hcp).is_some());
    let mode = if is_standalone { Mode::Standalone } else { Mode::Hypershift };
    let placement = placement::find(mode, hc, neighbours);
    let mut evidence = Evidence::gather(mode, hc, &placement, Utc::now());

    // The manager knows one thing that the census cannot say: whether its observer is alive.
    match conditions::find(&hc.status.conditions, KUBELET_VERSION_SKEW_SUPPORTED) {
        None => {
            evidence.census = Err(Unknown::waiting(
                "No manager has judged this cluster. Is the MinimumKubeletVersion gate on?",
            ))
        }
        Some(stored)
            if (stored.status, &*stored.reason)
                == (ConditionStatus::Unknown, reasons::WAITING_FOR_CENSUS)
                && stored.message != verdict::NO_API_SERVER_VERSION =>
        {
            evidence.census = Err(Unknown::waiting(&stored.message));
        }
        Some(_) => {}
    }
    let control_plane = if let Placement::Found(hcp) = placement { Some(hcp) } else { None };
    Cluster { key: Key::of(&hc.metadata), mode, control_plane, evidence, is_stale: true }
}
