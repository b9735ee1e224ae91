//! The nodes of one cluster, read from a file, from a guest, or through a HostedCluster.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use plimsoll_api::Version;
use plimsoll_api::census::KubeletCensus;
use serde::Serialize;

use super::fleet::{Cluster, ScopeArgs, SelectionArgs};
use super::{connection, node_file, output};
use crate::guest::kubeconfig::Allowances;
use crate::guest::{self, Credentials, ServerVersion, SlimNode, Source};
use crate::k8s::{Client, Error, Peer, Selector};
use crate::kubelet::census::set_min_compatibility;
use crate::kubelet::{Bucket, Minor, NodeCounts, SkewPolicy};
use crate::message::count;

const GUEST_DEADLINE: Duration = Duration::from_secs(10);

/// The labels that name a node's pool: HyperShift, Karpenter, EKS, eksctl, GKE and AKS.
const POOL_LABELS: [&str; 7] = [
    "hypershift.openshift.io/nodePool",
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
];

#[derive(clap::Args)]
pub struct SourceArgs {
    /// Read what `kubectl get nodes` printed, as a table, JSON or YAML. `-` is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "guest_kubeconfig"])]
    pub nodes: Option<PathBuf>,
    /// Read any cluster directly, with nothing installed
    #[arg(long, value_name = "FILE", conflicts_with = "name")]
    guest_kubeconfig: Option<PathBuf>,
    /// kubernetes, openshift or a number of minors [default: the HostedCluster's, else kubernetes]
    #[arg(long, value_name = "POLICY")]
    pub skew_policy: Option<SkewPolicy>,
    /// With --nodes or --guest-kubeconfig: a label selector for nodes that do not count
    #[arg(long, value_name = "SELECTOR", conflicts_with = "name")]
    pub exclude_nodes: Option<String>,
}

pub struct NodeList {
    /// For the reader: where the nodes came from.
    pub source: String,
    pub nodes: Vec<SlimNode>,
    /// `None` for a file.
    api_server: Option<Result<ServerVersion, Error>>,
    pub floor: Option<Version>,
    pub policy: SkewPolicy,
    exclude: Option<Selector>,
}

impl SourceArgs {
    pub fn is_direct(&self) -> bool {
        self.nodes.is_some() || self.guest_kubeconfig.is_some()
    }

    pub async fn read(&self, name: Option<&str>, scope: &ScopeArgs) -> Result<NodeList> {
        let exclude = Selector::parse(self.exclude_nodes.as_deref().unwrap_or_default())
            .map_err(|error| anyhow!("--exclude-nodes: {error}"))?;
        let mut node_list = match (&self.nodes, &self.guest_kubeconfig, name) {
            (Some(file), ..) => from_file(file, exclude)?,
            (_, Some(kubeconfig), _) => {
                let client =
                    connection::connect_as(Peer::Guest, Some(kubeconfig), scope.connection.context.clone())
                        .await?
                        .client;
                NodeList { exclude, ..from_guest(&client, kubeconfig.display().to_string()).await? }
            }
            (.., Some(name)) => {
                let reader = scope.reader(Some(name), &SelectionArgs::default()).await?;
                through_cluster(
                    &reader.client,
                    reader.read_settings().await?.first().context("the HostedCluster is gone")?,
                )
                .await?
            }
            _ => bail!("name a HostedCluster, or give --nodes or --guest-kubeconfig"),
        };
        node_list.policy = self.skew_policy.unwrap_or(node_list.policy).for_census(&node_list.census());
        Ok(node_list)
    }
}

fn from_file(file: &Path, exclude: Option<Selector>) -> Result<NodeList> {
    let (source, input): (_, Box<dyn std::io::Read>) = match file.to_str() {
        Some("-") => ("standard input".into(), Box::new(std::io::stdin())),
        _ => (
            file.display().to_string(),
            Box::new(std::fs::File::open(file).with_context(|| format!("cannot read {}", file.display()))?),
        ),
    };
    let nodes = node_file::read(input).with_context(|| format!("cannot read nodes from {source}"))?;
    // Against no labels at all, a selector such as `!real` would exclude every node.
    if exclude.is_some()
        && nodes
            .iter()
            .any(|node| node.metadata.labels.is_empty() && node.bucket(exclude.as_ref()) == Bucket::Excluded)
        || exclude.is_some() && nodes.iter().all(|node| node.metadata.labels.is_empty())
    {
        bail!(
            "--exclude-nodes needs labels, and {source} lacks them: save the nodes with -o json or --show-labels"
        );
    }
    Ok(NodeList { source, nodes, api_server: None, floor: None, policy: SkewPolicy::default(), exclude })
}

async fn from_guest(client: &Client, source: String) -> Result<NodeList> {
    let nodes =
        guest::list_nodes(client).await.with_context(|| format!("cannot list the nodes of {source}"))?;
    let api_server = Some(ServerVersion::ask(client).await);
    Ok(NodeList { source, nodes, api_server, floor: None, policy: SkewPolicy::default(), exclude: None })
}

async fn through_cluster(management: &Client, cluster: &Cluster) -> Result<NodeList> {
    let Cluster { evidence, key, .. } = cluster;
    if let Some(cause) = &evidence.misconfigured {
        bail!("{cause}");
    }
    let floor = evidence.settings.floor.clone()?;
    let settings = evidence.settings.guest.clone()?;
    let hcp = cluster.control_plane.as_ref().map(|hcp| hcp.object.clone()).unwrap_or_default();
    let source = Source::Secrets {
        management: management.clone(),
        changes: Default::default(),
        allow: Allowances::default(),
    };

    // People sit outside the management cluster, so the address that the manager prefers comes last.
    let mut failure = anyhow!("there is no kubeconfig for {key}");
    for secret in cluster.mode.kubeconfig_secrets(key, &hcp, &settings).into_iter().rev() {
        let attempt = async {
            let config =
                Credentials::new(source.clone(), vec![secret], settings.server.clone(), GUEST_DEADLINE)
                    .next()
                    .await?;
            let client = Client::new(&config, Peer::Guest, GUEST_DEADLINE)
                .map_err(|error| anyhow!("the guest's kubeconfig is unusable: {error}"))?;
            from_guest(&client, key.to_string()).await
        };
        match attempt.await {
            Ok(node_list) => {
                return Ok(NodeList {
                    floor,
                    policy: evidence.skew_policy(),
                    exclude: settings.exclude,
                    ..node_list
                });
            }
            Err(error) => failure = error,
        }
    }
    Err(failure.context("cannot read the guest (--guest-kubeconfig reads it another way)"))
}

/// A node, as the commands print it.
#[derive(Serialize)]
pub struct NodeSummary<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub pool: Option<&'a str>,
}

impl<'a> NodeSummary<'a> {
    pub fn of(node: &'a SlimNode) -> Self {
        Self {
            name: node.name(),
            version: &node.status.node_info.kubelet_version,
            pool: POOL_LABELS.iter().find_map(|key| node.label(key)),
        }
    }
}

impl NodeList {
    pub fn bucket(&self, node: &SlimNode) -> Bucket {
        node.bucket(self.exclude.as_ref())
    }

    pub fn census(&self) -> KubeletCensus {
        let counts: NodeCounts = self.nodes.iter().map(|node| (node.name(), self.bucket(node))).collect();
        let mut census = counts.census();
        if let Some(Ok(ServerVersion { min_compatibility: Some(version), .. })) = self.api_server {
            set_min_compatibility(&mut census, version);
        }
        census
    }

    /// A table that was cut off between rows looks whole, so every command says this.
    pub fn provenance(&self) -> String {
        format!("Read {} from {}.", count(self.nodes.len(), "node"), self.source)
    }

    /// The control plane's minor. A file does not say, but it is at least the newest kubelet's.
    pub fn control_plane(&self, flag: &str) -> Result<Option<Minor>> {
        if let Some(asked) = self.api_server.clone() {
            let version = asked
                .with_context(|| format!("cannot read the API server's version ({flag} does without)"))?;
            return Ok(Some(Minor::of(version.version)));
        }
        let assumed = self.census().newest.map(Minor::of);
        if let Some(assumed) = assumed {
            output::note(&format!(
                "Taking the control plane to be {assumed}, like the newest kubelet. If it is not, give {flag}."
            ));
        }
        Ok(assumed)
    }
}
