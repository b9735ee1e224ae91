//! One cluster as the commands see it, however it was read. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use chrono::NaiveDate;

use super::fleet::Hosted;
use super::guard::Protection;
use super::node_list::NodeList;
use crate::hostedcluster::Evidence;
use crate::k8s::Key;
use crate::kubelet::Pools;
use crate::kubelet::calendar::{Calendar, Note, Topic};
use crate::kubelet::pool_census::{self, PoolGroup};
use crate::message::{Reason, Verdict};
use crate::mode::{pool_groups, stored_pools};
use crate::settings::{Notice, ScheduledFloor};

pub enum Identity {
    Hosted(Key),
    /// The file or kubeconfig that it was read from.
    Plain(String),
    /// Stands for whatever clusters a context that failed may have.
    FailedContext,
}

pub struct Cluster {
    pub context: Option<String>,
    pub identity: Identity,
    pub labels: BTreeMap<String, String>,
    pub evidence: Evidence,
    /// No live manager confirms it, so nothing stored can be believed.
    pub is_stale: bool,
    pub is_being_deleted: bool,
    pub notices: Vec<Notice>,
    /// `None` while the upgrade guard is off.
    pub guard: Option<Protection>,
    /// Every counted node that has a version. Empty without a census that can be trusted.
    pub groups: Vec<PoolGroup>,
    /// Where the command has read the nodes itself.
    pub own_nodes: Option<NodeList>,
}

impl Cluster {
    fn new(identity: Identity, evidence: Evidence) -> Self {
        Self {
            context: None,
            identity,
            labels: BTreeMap::new(),
            evidence,
            is_stale: false,
            is_being_deleted: false,
            notices: Vec::new(),
            guard: None,
            groups: Vec::new(),
            own_nodes: None,
        }
    }

    pub fn hosted(hosted: Hosted) -> Self {
        let hcp = hosted.control_plane.as_ref();
        let mut stored = hcp.map(|hcp| pool_groups(hcp)).unwrap_or_default();
        let pools = hcp.and_then(|hcp| stored_pools(hcp)).unwrap_or_default();
        stored.iter_mut().for_each(|group| pools.rename(&mut group.grouping));
        Self {
            labels: hosted.labels,
            is_stale: hosted.is_stale,
            is_being_deleted: hosted.is_being_deleted,
            notices: hosted.notices,
            guard: hosted.guard,
            groups: hosted
                .evidence
                .trusted()
                .map(|census| pool_census::reconcile(census, &stored))
                .unwrap_or_default(),
            ..Self::new(Identity::Hosted(hosted.key), hosted.evidence)
        }
    }

    pub fn plain(nodes: NodeList) -> Self {
        let cluster =
            Self::new(Identity::Plain(nodes.source.clone()), Evidence::without_settings(Ok(nodes.census())));
        Self { context: nodes.context.clone(), groups: nodes.groups(), own_nodes: Some(nodes), ..cluster }
    }

    pub fn with_own_nodes(self, nodes: NodeList) -> Self {
        Self {
            evidence: self.evidence.with_own_census(nodes.census()),
            groups: nodes.groups(),
            own_nodes: Some(nodes),
            ..self
        }
    }

    pub fn failed_context(message: String) -> Self {
        let unknown = Verdict::unknown(Reason::ContextUnreadable, message);
        Self::new(Identity::FailedContext, Evidence::without_settings(Err(unknown)))
    }

    /// The scheduled floors that its nodes or pools would miss, the first to start first.
    pub fn due(&self) -> impl Iterator<Item = (&ScheduledFloor, Note)> {
        self.evidence.settings.schedule.iter().filter_map(|next| {
            let floor = next.minimum_kubelet_version;
            let below = || self.groups.iter().filter(|group| group.version < floor);
            let pools = self.evidence.pools().and_then(Result::ok).into_iter().flat_map(Pools::templates);
            let templates =
                pools.filter(|(_, version)| version.at_most() < floor).map(|(pool, _)| &*pool.name);
            let pools: BTreeSet<&str> =
                below().filter_map(|group| group.grouping.pool.as_deref()).chain(templates).collect();
            let nodes = below().map(|group| group.count).fold(0, u32::saturating_add);
            let subject = format!("{floor} on {}", next.from.date_naive());
            let fact = format!("The KubeletPolicy {} raises the minimum to {subject}", next.policy);
            (nodes > 0 || !pools.is_empty())
                .then(|| (next, Note::new(Topic::ScheduledMinimum, subject, fact, nodes, &pools)))
        })
    }

    /// What is coming for its nodes.
    pub fn notes(&self, calendar: &Calendar, today: NaiveDate) -> Vec<Note> {
        self.due().map(|(_, note)| note).chain(calendar.notes(&self.groups, today)).collect()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.identity, Identity::FailedContext)
    }

    pub fn namespace(&self) -> Option<&str> {
        if let Identity::Hosted(key) = &self.identity { Some(&key.namespace) } else { None }
    }

    /// A cluster without a HostedCluster goes by its context.
    pub fn name(&self) -> &str {
        match &self.identity {
            Identity::Hosted(key) => &key.name,
            Identity::Plain(source) => self.context.as_ref().unwrap_or(source),
            Identity::FailedContext => self.context.as_deref().unwrap_or_default(),
        }
    }

    /// For people. It tells the cluster from any other in the same output.
    pub fn title(&self) -> String {
        match (&self.identity, &self.context) {
            (Identity::Hosted(key), Some(context)) => format!("{key} in {context}"),
            (Identity::Hosted(key), None) => key.to_string(),
            _ => self.name().into(),
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::hcco::Freshness;
    use crate::hostedcluster::Resolved;
    use crate::hostedcluster::trust::Observer;
    use crate::hostedcluster::trust::tests::Fixture;
    use crate::kubelet::pools::tests::pools;
    use crate::mode::{Mode, set_stored_pools};

    /// `ns/a`, with a floor of 1.32 and a 1.34 API server. Its pools are `pool-0` and so on, and its oldest
    /// node is in the first.
    pub fn cluster(kubelets: &[&str], templates: &[&str]) -> Cluster {
        let pools = pools(templates);
        let mut fixture = Fixture::new(Mode::Standalone, kubelets);
        set_stored_pools(fixture.hcp.as_mut().unwrap(), Some(&pools));
        let evidence = fixture.decide(Observer::Manager {
            freshness: &Freshness::Current,
            resolved: &Resolved { pools: Some(pools), ..Resolved::default() },
            send_down_error: None,
        });
        let mut groups = pool_census::reconcile(evidence.trusted().unwrap(), &[]);
        if let Some(oldest) = groups.first_mut() {
            oldest.grouping.pool = Some("pool-0".into());
        }
        Cluster { groups, ..Cluster::new(Identity::Hosted(Key::new("ns", "a")), evidence) }
    }
}
