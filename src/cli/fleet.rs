//! Reads HostedClusters for the operator's commands. It needs no Secret and no CRD.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use plimsoll_api::annotations::UPGRADE_ACTION;
use plimsoll_api::sequence::UpgradeSequence;
use plimsoll_api::{HostedCluster, HostedControlPlane};

use super::connection::{Connection, connect_as};
use super::daemon;
use super::first_contact::{NoHostedClusterApi, Origin};
use crate::guard::liveness::Liveness;
use crate::guard::protection::{self, Part};
use crate::hostedcluster::placement;
use crate::k8s::decode::Objects;
use crate::k8s::optional::View;
use crate::k8s::{Change, Client, Error, Index, Key, Observed, Peer, Watcher, path};
use crate::mode::{control_plane_of, for_viewers};
use crate::settings::SourceRecord;
use crate::shard::lease::{self, Coverage, LiveShards, Scope};
use crate::shard::{Cause, Unserved};
use crate::view::Hosted;
use crate::waves::{Sequence, UPGRADE_SEQUENCE};

#[derive(clap::Args)]
pub struct ScopeArgs {
    /// Path to a kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use. Except for `nodes` and `waves`, it may be given more than once
    #[arg(long, value_name = "NAME")]
    pub context: Vec<String>,
    /// The HostedClusters' namespace [default: the context's; for `waves`, all]
    #[arg(short, long, value_parser = daemon::namespace)]
    pub namespace: Option<String>,
    /// Where the manager keeps its Leases [default: look in all namespaces]
    #[arg(long, value_name = "NAMESPACE", value_parser = daemon::namespace)]
    pub lease_namespace: Option<String>,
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

impl SelectionArgs {
    pub fn is_given(&self) -> bool {
        self.all_namespaces || self.selector.is_some()
    }
}

/// `NAME`, or `NAMESPACE/NAME` as the commands print it.
#[derive(Clone)]
pub struct ClusterName {
    pub namespace: Option<String>,
    pub name: String,
}

impl std::str::FromStr for ClusterName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) =
            text.split_once('/').map_or((None, text), |(namespace, name)| (Some(namespace), name));
        Ok(Self {
            namespace: namespace.map(daemon::namespace).transpose()?,
            name: daemon::object_name(name)?,
        })
    }
}

pub struct Reader {
    pub client: Client,
    /// Empty for all.
    namespace: String,
    path: String,
    lease_namespace: Option<String>,
    name: Option<String>,
    origin: Origin,
}

impl ScopeArgs {
    pub fn only_context(&self) -> Result<Option<&str>> {
        ensure!(self.context.len() <= 1, "give --context only once");
        Ok(self.context.first().map(String::as_str))
    }

    pub fn reader(
        &self,
        context: Option<&str>,
        name: Option<&ClusterName>,
        selection: &SelectionArgs,
    ) -> Result<Reader> {
        let in_name = name.and_then(|name| name.namespace.as_ref());
        if let (Some(in_name), Some(in_flag)) = (in_name, &self.namespace) {
            ensure!(in_name == in_flag, "the name is in namespace {in_name}, and -n gives {in_flag}");
        }
        let Connection { client, namespace, origin, .. } =
            connect_as(Peer::Management, self.kubeconfig.as_deref(), context)?;
        let namespace = if selection.all_namespaces {
            String::new()
        } else {
            in_name.or(self.namespace.as_ref()).cloned().unwrap_or(namespace)
        };
        let name = name.map(|name| name.name.clone());
        let all = path::collection::<HostedCluster>(&namespace);
        let path = match (&name, &selection.selector) {
            (Some(name), _) => path::named(&all, name),
            (None, Some(selector)) => path::with(&all, "labelSelector", selector),
            (None, None) => all,
        };
        Ok(Reader { client, namespace, path, lease_namespace: self.lease_namespace.clone(), name, origin })
    }
}

impl Reader {
    pub async fn read(&self) -> Result<(Vec<Hosted>, Vec<Unserved>)> {
        // The Leases first, because one that confirms a cluster speaks only for what is read after it.
        let (leases, guard) = match self.leases().await {
            Ok((leases, guard)) => (Ok(leases), guard),
            Err(error) => (Err(error), None),
        };
        let live = LiveShards::among(leases.iter().flatten(), Timestamp::now());
        let mut unserved = live.unserved(&self.namespace);
        unserved.retain(|entry| self.name.as_deref().is_none_or(|name| [name, ""].contains(&&*entry.name)));
        let clusters = self.read_with(|cluster| live.coverage(cluster), guard, unserved.is_empty()).await?;
        leases.context("cannot read the manager's Leases (--lease-namespace says where they are)")?;
        // A Lease trails a HostedCluster that has just been created.
        let exists = |entry: &Unserved| {
            clusters.iter().any(|hosted| {
                hosted.key == Key::new(&entry.namespace, &entry.name) && !hosted.is_being_deleted
            })
        };
        unserved.retain(|entry| entry.cause != Cause::NoHostedCluster || !exists(entry));
        // What cannot be named could be the one cluster that was asked for, unless that was found.
        let is_found = !clusters.is_empty() || unserved.iter().any(|entry| !entry.name.is_empty());
        // A list that is cut short may have lost a namesake.
        let may_be_asked_for =
            |entry: &Unserved| self.name.is_none() || !is_found || entry.cause == Cause::TooMany;
        unserved.retain(|entry| !entry.name.is_empty() || may_be_asked_for(entry));
        Ok((clusters, unserved))
    }

    /// For a user who may not list them, their redacted copy, which also has the guard's policies.
    async fn leases(&self) -> Result<(Vec<Lease>, Option<Vec<Part>>)> {
        let path = lease::managers_path(self.lease_namespace.as_deref().unwrap_or_default());
        match Watcher::list_once(&self.client, path, Objects::<Lease>::default()).await {
            Err(error) if error.is_forbidden() => {}
            listed => return Ok((listed?.into_iter().map(|lease| lease.object).collect(), None)),
        }
        let clusters = self.clusters().await?;
        let named = clusters.iter().filter_map(|hc| Key::parse(&for_viewers::stored_on(hc)?.liveness));
        let mut places = BTreeSet::from_iter(named);
        let is_guessed = places.is_empty();
        if is_guessed {
            places.insert(
                Scope::new(self.lease_namespace.as_deref().unwrap_or("plimsoll-system"), &[])
                    .liveness_lease(),
            );
        }
        let (mut leases, mut guard) = (Vec::new(), None);
        for place in places {
            let liveness = match Liveness::read(&self.client, &place).await {
                Err(error) if is_guessed && error.is_forbidden() => Liveness::default(),
                read => read?,
            };
            let uids = clusters.iter().map(|hc| (Key::of(&hc.metadata), hc.uid().unwrap_or_default()));
            leases.extend(liveness.leases.restore(&self.namespace, uids));
            guard = guard.or(liveness.guard);
        }
        // What managers that have stopped last saw is no proof that the guard is still there.
        let is_current = !LiveShards::among(leases.iter(), Timestamp::now()).is_empty();
        Ok((leases, guard.filter(|_| is_current)))
    }

    /// Without asking whether a manager is alive, for commands that read the guest themselves.
    pub async fn read_settings(&self) -> Result<Vec<Hosted>> {
        self.read_with(|_| Coverage::NoManager, None, true).await
    }

    async fn clusters(&self) -> Result<Vec<Observed<HostedCluster>>> {
        match Watcher::list_once(&self.client, self.path.clone(), Objects::<HostedCluster>::default()).await {
            Err(error) if error.is_not_found() => Err(NoHostedClusterApi::new(self.origin.clone()).into()),
            clusters => clusters.context("cannot list HostedClusters"),
        }
    }

    async fn read_with(
        &self,
        coverage: impl Fn(&Key) -> Coverage,
        guard: Option<Vec<Part>>,
        must_exist: bool,
    ) -> Result<Vec<Hosted>> {
        let clusters = self.clusters().await?;
        if let (Some(name), [], true) = (&self.name, &clusters[..], must_exist) {
            bail!("there is no HostedCluster {}/{name}", self.namespace);
        }
        let control_planes = match self.control_planes(&clusters).await {
            Err(error) if error.is_forbidden() => self.control_planes_in_namespace(&clusters).await,
            listed => listed,
        };
        let control_planes = control_planes.context("cannot list HostedControlPlanes")?;
        let is_guarded = clusters.iter().any(|hc| hc.annotations().contains_key(UPGRADE_ACTION));
        let guard = match guard {
            None if is_guarded => protection::read(&self.client).await.ok(),
            copied => copied.map(|objects| View { objects, unreadable: Vec::new() }),
        };
        let judged = |hc: &Observed<HostedCluster>| {
            Hosted::new(hc, &control_planes, coverage(&Key::of(&hc.metadata)), guard.as_ref())
        };
        Ok(clusters.iter().map(judged).collect())
    }

    pub async fn sequences(&self) -> Result<Vec<Rc<Sequence>>> {
        match Watcher::list_once(&self.client, path::collection::<UpgradeSequence>(""), &UPGRADE_SEQUENCE)
            .await
        {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            listed => Ok(listed
                .context("cannot list UpgradeSequences")?
                .into_iter()
                .map(|object| object.facts)
                .collect()),
        }
    }

    /// Why [`Self::read`] gave nothing.
    pub fn nothing_found(&self) -> String {
        match self.namespace.as_str() {
            "" => "No HostedClusters found.".into(),
            namespace => format!("No HostedClusters found in namespace {namespace}. Try -A."),
        }
    }

    /// Those that are beside their clusters, and the copies that the others' clusters carry.
    async fn control_planes_in_namespace(
        &self,
        clusters: &[Observed<HostedCluster>],
    ) -> Result<Rc<Index<HostedControlPlane>>, Error> {
        let path = path::collection::<HostedControlPlane>(&self.namespace);
        let mut all =
            Watcher::list_once(&self.client, path, Objects::<HostedControlPlane>::default()).await?;
        let copies = clusters.iter().filter_map(|hc| for_viewers::control_plane(hc));
        all.extend(copies.map(|object| Observed { object, decode_error: None, size: 0 }));
        let index = Index::new();
        index.absorb("", Change::Listed(all));
        Ok(index)
    }

    /// A few clusters are read one by one, which needs no cluster-wide permission.
    async fn control_planes(
        &self,
        clusters: &[Observed<HostedCluster>],
    ) -> Result<Rc<Index<HostedControlPlane>>, Error> {
        let index = Index::new();
        let list = |path| Watcher::list_once(&self.client, path, Objects::<HostedControlPlane>::default());
        if clusters.len() > 5 {
            index.absorb("", Change::Listed(list(path::collection::<HostedControlPlane>("")).await?));
            return Ok(index);
        }
        for hc in clusters {
            let key = Key::of(&hc.metadata);
            let beside = path::named(&path::collection::<HostedControlPlane>(&key.namespace), &key.name);
            let apart =
                Some(control_plane_of(&key).namespace).filter(|namespace| Key::is_namespace(namespace));
            let apart = apart.map(|namespace| path::collection::<HostedControlPlane>(&namespace));
            let mut places = [apart, Some(beside)];
            if SourceRecord::of(hc).is_some() {
                places.reverse();
            }
            for (position, path) in places.into_iter().flatten().enumerate() {
                // The second place matters only after an edit, and a reader may have no access to it.
                let found = match list(path).await {
                    Err(error) if position > 0 && error.is_forbidden() => Vec::new(),
                    found => found?,
                };
                let is_found = found.iter().any(|hcp| placement::serves(hcp, hc));
                found.into_iter().for_each(|hcp| _ = index.absorb("", Change::Applied(hcp)));
                if is_found {
                    break;
                }
            }
        }
        Ok(index)
    }
}
