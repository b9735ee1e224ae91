//! One cluster as the commands see it, however it was read. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use chrono::NaiveDate;
use plimsoll_api::conditions::ConditionStatus;

use super::{Hosted, NodeList};
use crate::calendar::{Calendar, Note, Topic};
use crate::guard::protection::Protection;
use crate::guest::SecretRef;
use crate::hostedcluster::{Distrust, Evidence};
use crate::k8s::Key;
use crate::kubelet::pool_census::PoolGroup;
use crate::kubelet::{Floor, Group, Inventory, Pools, Problem, Requirement, Rule, assess};
use crate::mode::stored_pools;
use crate::preflight::CheckResult;
use crate::settings::{Notice, ScheduledFloor};
use crate::shard::{Cause, Unserved};
use crate::verdict::{Verdict, explain};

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
    /// Where the command has read the nodes itself.
    pub own_nodes: Option<NodeList>,
    /// Where a HostedCluster's kubeconfig may be, in the manager's order.
    pub kubeconfig_secrets: Vec<SecretRef>,
    /// For their names only, because they may be stale.
    pub stored_pools: Pools,
    /// Empty unless the checks have been run.
    pub preflight: Vec<CheckResult>,
}

impl Cluster {
    pub(super) fn new(identity: Identity, evidence: Evidence) -> Self {
        Self {
            context: None,
            identity,
            labels: BTreeMap::new(),
            evidence,
            is_stale: false,
            is_being_deleted: false,
            notices: Vec::new(),
            guard: None,
            own_nodes: None,
            kubeconfig_secrets: Vec::new(),
            stored_pools: Pools::default(),
            preflight: Vec::new(),
        }
    }

    pub fn hosted(hosted: Hosted) -> Self {
        Self {
            kubeconfig_secrets: hosted.kubeconfig_secrets(),
            stored_pools: hosted.control_plane.and_then(|hcp| stored_pools(&hcp)).unwrap_or_default(),
            labels: hosted.labels,
            is_stale: hosted.is_stale,
            is_being_deleted: hosted.is_being_deleted,
            notices: hosted.notices,
            guard: hosted.guard,
            ..Self::new(Identity::Hosted(hosted.key), hosted.evidence)
        }
    }

    pub fn plain(nodes: NodeList) -> Self {
        Self { context: nodes.context.clone(), ..Self::unread(nodes.source.clone()) }.with_own_nodes(nodes)
    }

    /// A plain cluster whose nodes are still to be read.
    pub fn unread(source: String) -> Self {
        Self::new(Identity::Plain(source), Evidence::none(Distrust::NOT_READ))
    }

    pub fn with_own_nodes(self, nodes: NodeList) -> Self {
        Self {
            evidence: self.evidence.with_own_census(nodes.census(), &nodes.groups()),
            own_nodes: Some(nodes),
            ..self
        }
    }

    /// For answers from nodes that the command has read itself. Only a manager knows the pools and the waves.
    pub fn withhold_if_unconfirmed(&self, answers: &mut [Verdict]) {
        if let Err(cause @ (Distrust::NoManager | Distrust::Unconfirmed | Distrust::NotJudged)) =
            self.evidence.census()
            && self.namespace().is_some()
        {
            let safe = answers.iter_mut().filter(|answer| answer.status == ConditionStatus::True);
            safe.for_each(|answer| *answer = cause.verdict());
        }
    }

    pub fn failed_context(message: String) -> Self {
        Self::new(Identity::FailedContext, Evidence::none(Distrust::ContextUnreadable(message)))
    }

    /// Its name is the source's, with the provider's where a HostedCluster has that name or there is none to give.
    pub fn unserved(entry: Unserved) -> Self {
        let or_any = |name: &str| if name.is_empty() { "*".to_owned() } else { name.to_owned() };
        let name = match &entry.cause {
            Cause::NameTaken | Cause::Unlisted(_) => format!("{}:{}", entry.provider, or_any(&entry.name)),
            _ => or_any(&entry.name),
        };
        Self::new(
            Identity::Hosted(Key::new(or_any(&entry.namespace), name)),
            Evidence::none(Distrust::Unserved(entry)),
        )
    }

    /// Adds a floor from the command line to the one in force.
    pub fn raise_floor(&mut self, extra: &Floor) {
        if let Ok(floor) = &mut self.evidence.settings.floor {
            *floor = floor.highest(extra);
        }
    }

    /// Every counted node that has a version. None without a census that can be trusted.
    pub fn nodes_by_pool(&self) -> impl Iterator<Item = &PoolGroup> {
        self.evidence.inventory().into_iter().flat_map(Inventory::nodes_by_pool)
    }

    /// The scheduled floors that its nodes or pools would miss, the first to start first.
    pub fn due(&self) -> impl Iterator<Item = (&ScheduledFloor, Note)> {
        self.evidence.settings.schedule.iter().filter_map(|next| {
            let requirement = Requirement { floor: next.floor(), ..Requirement::default() };
            let inventory = self.evidence.last_known_inventory();
            let assessment = assess(&inventory, requirement);
            let short = Vec::from_iter(assessment.short_of_floor());
            let of_nodes = short
                .iter()
                .flat_map(|group| group.by_pool())
                .filter_map(|nodes| nodes.grouping.pool.as_deref());
            let templates = short.iter().copied().filter_map(Group::pool).map(|pool| &*pool.name);
            let pools: BTreeSet<&str> = of_nodes.chain(templates).collect();
            let subject = format!("{} on {}", explain::floor(&next.floor()), next.from.date_naive());
            let fact = format!("The KubeletPolicy {} raises the minimum to {subject}", next.policy);
            let nodes = assessment.nodes_with(Problem::TooOld, Rule::Floor);
            (!short.is_empty())
                .then(|| (next, Note::new(Topic::ScheduledMinimum, subject, fact, nodes, &pools)))
        })
    }

    /// What is coming for its nodes.
    pub fn notes(&self, calendar: &Calendar, today: NaiveDate) -> Vec<Note> {
        self.due().map(|(_, note)| note).chain(calendar.notes(self.nodes_by_pool(), today)).collect()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.identity, Identity::FailedContext)
    }

    pub fn is_unserved(&self) -> bool {
        matches!(self.evidence.census(), Err(Distrust::Unserved(_)))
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
    use crate::hostedcluster::trust::tests::Fixture;
    use crate::kubelet::Bucket;
    use crate::kubelet::pool_census::{self, Grouping};
    use crate::mode::{Mode, set_pool_groups};

    /// `ns/a`, with a floor of 1.32 and a 1.34 API server. Its pools are `pool-0` and so on, and its first
    /// node is in the pool `first`.
    pub fn cluster_with(first: &str, kubelets: &[&str], templates: &[&str]) -> Cluster {
        let mut fixture = Fixture::new(Mode::Standalone, kubelets).with_pools(templates);
        if let Some(Bucket::Version(version)) = kubelets.first().map(|text| Bucket::of(text)) {
            let grouping = Grouping { pool: Some(first.into()), ..Grouping::default() };
            set_pool_groups(
                fixture.hcp.as_mut().unwrap(),
                &pool_census::count([(version, &grouping)].into_iter()),
            );
        }
        Cluster::new(Identity::Hosted(Key::new("ns", "a")), fixture.in_manager(&Freshness::Current))
    }

    #[test]
    fn each_node_and_pool_has_one_cause() {
        // The first node is in pool-0.
        for (kubelets, templates, expected) in [
            (&["1.34.0"][..], &["1.34"][..], "{}"),
            (&["1.29.0"], &["1.29"], "{NodesBelowMinimum: 1}"),
            (&["1.29.0", "1.30.0"], &["1.34", "1.31"], "{NodesBelowMinimum: 2, PoolsUnsupported: 1}"),
            (&["1.35.0"], &["1.35"], "{NodesOutOfSkew: 1}"),
            (&["1.34.0"], &["1.30"], "{PoolsUnsupported: 1}"),
            (&["1.34.0"], &[""], "{}"),
        ] {
            let cluster = cluster(kubelets, templates);
            let causes = crate::kubelet::causes::causes(&cluster.evidence.assess().unwrap());
            assert_eq!(format!("{causes:?}"), expected, "{kubelets:?} {templates:?}");
        }
    }

    pub fn cluster(kubelets: &[&str], templates: &[&str]) -> Cluster {
        cluster_with("pool-0", kubelets, templates)
    }
}
