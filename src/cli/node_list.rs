//! The nodes of one cluster, read from a file, from a guest, or through a HostedCluster.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use plimsoll_api::Version;
use plimsoll_api::census::KubeletCensus;

use super::connection::GuestProxyArgs;
use super::first_contact::{self, NoHostedClusterApi};
use super::fleet::{Cluster, ClusterName, ScopeArgs, SelectionArgs};
use super::listed_node::ListedNode;
use super::{connection, node_file, output};
use crate::guest::kubeconfig::Allowances;
use crate::guest::{self, Credentials, ServerVersion, Source};
use crate::k8s::{Client, Error, Peer, Proxies, Selector};
use crate::kubelet::census::set_min_compatibility;
use crate::kubelet::{Bucket, Minor, NodeCounts, SkewPolicy};
use crate::message::count;

const GUEST_DEADLINE: Duration = Duration::from_secs(10);
/// A usage error must not wait long for a server.
const USAGE_HINT_DEADLINE: Duration = Duration::from_secs(3);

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
    #[command(flatten)]
    proxy: GuestProxyArgs,
}

pub struct NodeList {
    /// For the reader: where the nodes came from.
    pub source: String,
    /// With --guest-kubeconfig: the context that was read.
    pub context: Option<String>,
    pub nodes: Vec<ListedNode>,
    /// `None` for a file.
    api_server: Option<Result<ServerVersion, Error>>,
    pub floor: Option<Version>,
    pub policy: SkewPolicy,
}

impl SourceArgs {
    pub fn is_direct(&self) -> bool {
        self.nodes.is_some() || self.guest_kubeconfig.is_some()
    }

    /// `command` is the subcommand with its own flags, for an error that suggests another way.
    pub async fn read(
        &self,
        name: Option<&ClusterName>,
        scope: &ScopeArgs,
        command: &[String],
    ) -> Result<NodeList> {
        let exclude = Selector::parse(self.exclude_nodes.as_deref().unwrap_or_default())
            .map_err(|error| anyhow!("--exclude-nodes: {error}"))?;
        let mut node_list = match (&self.nodes, &self.guest_kubeconfig, name) {
            (Some(file), ..) => from_file(file, exclude.as_ref())?,
            (_, Some(kubeconfig), _) => {
                from_kubeconfig(kubeconfig, scope.connection.context.as_deref(), exclude.as_ref()).await?
            }
            (.., Some(name)) => {
                let reader = scope.reader(Some(name), &SelectionArgs::default())?;
                let clusters = reader.read_settings().await.map_err(|error| self.advise(error, command))?;
                let cluster = clusters.first().context("the HostedCluster is gone")?;
                through_cluster(&reader.client, cluster, self.proxy.proxies()).await?
            }
            _ => return Err(self.no_source(scope, command).await),
        };
        node_list.policy = self.skew_policy.unwrap_or(node_list.policy).for_census(&node_list.census());
        Ok(node_list)
    }

    pub fn advise(&self, error: anyhow::Error, command: &[String]) -> anyhow::Error {
        let policy = first_contact::flag("--skew-policy", self.skew_policy);
        first_contact::advise(error, &[command, &policy].concat())
    }

    /// A usage error, whatever the cluster says.
    async fn no_source(&self, scope: &ScopeArgs, command: &[String]) -> anyhow::Error {
        let read = async { scope.reader(None, &SelectionArgs::default())?.read_settings().await };
        match tokio::time::timeout(USAGE_HINT_DEADLINE, read).await {
            Ok(Err(error)) if error.is::<NoHostedClusterApi>() => anyhow!("{}", self.advise(error, command)),
            _ => anyhow!("name a HostedCluster, or give --nodes or --guest-kubeconfig"),
        }
    }
}

fn from_file(path: &Path, exclude: Option<&Selector>) -> Result<NodeList> {
    let read_file = || {
        let file = std::fs::File::open(path)?;
        node_file::check_size(file.metadata()?.len())?;
        node_file::read(file, exclude)
    };
    let (source, nodes) = match path.to_str() {
        Some("-") => ("standard input".into(), node_file::read(std::io::stdin(), exclude)),
        _ => (path.display().to_string(), read_file()),
    };
    let nodes = nodes.with_context(|| format!("cannot read nodes from {source}"))?;
    // Against no labels at all, a selector such as `!real` would exclude every node.
    let excludes_blindly = nodes.iter().any(|node| !node.has_labels && node.bucket == Bucket::Excluded);
    if excludes_blindly || exclude.is_some() && nodes.iter().all(|node| !node.has_labels) {
        bail!(
            "--exclude-nodes needs labels, and {source} lacks them: save the nodes with -o json or --show-labels"
        );
    }
    Ok(NodeList::new(source, nodes))
}

async fn from_kubeconfig(path: &Path, context: Option<&str>, exclude: Option<&Selector>) -> Result<NodeList> {
    let connection = connection::connect_as(Peer::Guest, Some(path), context)?;
    let node_list = from_guest(&connection.client, path.display().to_string(), exclude).await?;
    Ok(NodeList { context: connection.context, ..node_list })
}

async fn from_guest(client: &Client, source: String, exclude: Option<&Selector>) -> Result<NodeList> {
    let nodes =
        guest::list_nodes(client).await.with_context(|| format!("cannot list the nodes of {source}"))?;
    let nodes = nodes.into_iter().map(|node| ListedNode::new(node, exclude)).collect();
    Ok(NodeList { api_server: Some(ServerVersion::ask(client).await), ..NodeList::new(source, nodes) })
}

async fn through_cluster(management: &Client, cluster: &Cluster, proxies: Proxies) -> Result<NodeList> {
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
        proxies,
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
            from_guest(&client, key.to_string(), settings.exclude.as_ref()).await
        };
        match attempt.await {
            Ok(node_list) => {
                return Ok(NodeList { floor, policy: evidence.skew_policy(), ..node_list });
            }
            Err(error) => failure = error,
        }
    }
    Err(failure.context("cannot read the guest (--guest-kubeconfig reads it another way)"))
}

impl NodeList {
    fn new(source: String, nodes: Vec<ListedNode>) -> Self {
        Self { source, context: None, nodes, api_server: None, floor: None, policy: SkewPolicy::default() }
    }

    pub fn census(&self) -> KubeletCensus {
        let counts: NodeCounts = self.nodes.iter().map(|node| (&node.name, node.bucket)).collect();
        let mut census = counts.census();
        if let Some(Ok(ServerVersion { min_compatibility: Some(version), .. })) = self.api_server {
            set_min_compatibility(&mut census, version);
        }
        census
    }

    /// A table that was cut off between rows looks whole, so every command says this.
    pub fn provenance(&self) -> String {
        let context = self.context.as_ref().map(|name| format!(", context {name}")).unwrap_or_default();
        format!("Read {} from {}{context}.", count(self.nodes.len(), "node"), self.source)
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
