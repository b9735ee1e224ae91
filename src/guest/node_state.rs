//! What is known of a guest's nodes and API servers. No I/O.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use plimsoll_api::census::{GuestPools, KubeletCensus, Problem};
use tokio::time::Instant;

use super::SlimNode;
use super::api_servers::{ServerVersion, VersionSamples};
use super::node::NodeRecord;
use super::readiness::Readiness;
use super::skew_limits::SkewLimits;
use crate::k8s::Change;
use crate::kubelet::NodeCounts;
use crate::kubelet::pool_census::PoolGroup;

/// How long a slow `/version` may hold back a complete list.
const VERSION_TIMEOUT: Duration = Duration::from_secs(3);

/// Whether `/version` has confirmed the versions that are known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum VersionState {
    #[default]
    NotAsked,
    /// The API server may be a new one, and has until then to say.
    Awaited(Instant),
    Confirmed,
    Unknown,
}

/// It changes only when a fact does, never for a heartbeat. Methods that return a bool say whether one did.
#[derive(Default)]
pub struct NodeState {
    pub counts: NodeCounts,
    /// Empty unless details were asked for.
    pub nodes: BTreeMap<String, Rc<SlimNode>>,
    /// Set once the grace period has passed with no answer.
    pub problem: Option<Problem>,
    /// The watch has failed, and the nodes have not been listed since.
    pub is_interrupted: bool,
    /// How often they have been listed after that. Each time, the API server may be a new one.
    pub recoveries: u32,
    /// The list of the nodes' metadata has been failing for a grace period.
    pub is_metadata_unreadable: bool,
    /// Outlives the connection.
    api_servers: Rc<RefCell<VersionSamples>>,
    version: VersionState,
    skew_limits: SkewLimits,
    readiness: Readiness,
    guest_pools: GuestPools,
    /// The pools that the guest defines are being read, and the census waits for them.
    awaits_pools: bool,
    reads_pools: bool,
}

impl NodeState {
    /// `stored` is the last census of this guest, if there is one.
    pub(super) fn new(
        stored: Option<&KubeletCensus>,
        api_servers: Rc<RefCell<VersionSamples>>,
        reads_pools: bool,
    ) -> Self {
        api_servers.replace_with(|samples| stored.map(|stored| samples.resume(stored)).unwrap_or_default());
        Self { api_servers, reads_pools, awaits_pools: reads_pools, ..Self::default() }
    }

    /// Whether a complete list has been read, and the guest still answers.
    pub fn is_current(&self) -> bool {
        matches!(self.version, VersionState::Confirmed | VersionState::Unknown)
            && self.problem.is_none()
            && !self.awaits_pools
    }

    pub fn census(&self) -> Option<KubeletCensus> {
        let mut census = self.is_current().then(|| self.counts.census())?;
        census.skew_limit = self.skew_limits.strictest();
        census.most_nodes_ready = Some(self.readiness.are_most_ready);
        census.guest_pools = self.guest_pools.clone();
        if self.version == VersionState::Confirmed {
            self.api_servers.borrow().add_to(&mut census);
        }
        Some(census)
    }

    pub(super) fn readiness_deadline(&self) -> Option<Instant> {
        self.readiness.deadline
    }

    pub(super) fn settle_readiness(&mut self, now: Instant) -> bool {
        self.readiness.report_if_settled(self.counts.counted(), now)
    }

    /// For decisions that act on the guest. A verdict may stand through a grace period, but they must not.
    pub fn live_census(&self) -> Option<KubeletCensus> {
        self.census().filter(|_| !self.is_interrupted)
    }

    /// `None` until the nodes' metadata has been read.
    pub fn pool_groups(&self) -> Option<Vec<PoolGroup>> {
        self.is_current().then(|| self.counts.pool_groups())?
    }

    /// Only once there is a census, which must never wait for the metadata.
    pub(super) fn needs_metadata(&self) -> bool {
        self.is_current() && !self.is_interrupted && !self.counts.has_all_groupings()
    }

    pub(super) fn add_metadata(&mut self, nodes: Vec<NodeRecord>) {
        self.is_metadata_unreadable = false;
        for node in nodes {
            self.counts.set_grouping_if_absent(&node.name, node.grouping.unwrap_or_default());
        }
    }

    pub(super) fn absorb(&mut self, change: Change<NodeRecord>, now: Instant) -> bool {
        match change {
            Change::Listed(nodes) => {
                self.replace_nodes(nodes, now);
                true
            }
            Change::Applied(node) => {
                self.readiness.set(&node.name, node.is_not_ready);
                let limit_changed = self.skew_limits.set(&node.name, node.skew_limit);
                let count_changed = self.counts.set(&node.name, node.bucket) || limit_changed;
                if count_changed {
                    self.readiness.report_now(self.counts.counted());
                }
                let readiness_changed = self.settle_readiness(now);
                let pool_changed =
                    node.grouping.is_some_and(|grouping| self.counts.set_grouping(&node.name, grouping));
                match node.detail.filter(|detail| self.nodes.get(&node.name) != Some(detail)) {
                    Some(detail) => {
                        self.nodes.insert(node.name, detail);
                        true
                    }
                    None => count_changed || pool_changed || readiness_changed,
                }
            }
            Change::Deleted(node) => {
                self.nodes.remove(&node.name);
                self.skew_limits.set(&node.name, None);
                self.readiness.set(&node.name, false);
                let was_known = self.counts.remove(&node.name);
                self.readiness.report_now(self.counts.counted());
                was_known
            }
            Change::Failed(_) => {
                let is_news = !self.is_interrupted;
                self.is_interrupted = true;
                is_news
            }
            Change::Alive => false,
        }
    }

    fn replace_nodes(&mut self, nodes: Vec<NodeRecord>, now: Instant) {
        self.counts.replace(nodes.iter().map(|node| (node.name.as_str(), node.bucket)));
        // After a gap in the watch, any label may have changed.
        if self.is_interrupted {
            self.counts.forget_groupings();
        }
        self.skew_limits = SkewLimits::default();
        self.readiness = Readiness::default();
        for node in &nodes {
            self.skew_limits.set(&node.name, node.skew_limit);
            self.readiness.set(&node.name, node.is_not_ready);
            if let Some(grouping) = &node.grouping {
                self.counts.set_grouping(&node.name, grouping.clone());
            }
        }
        self.readiness.report_now(self.counts.counted());
        self.awaits_pools |= self.reads_pools && self.is_interrupted;
        self.nodes = nodes.into_iter().filter_map(|node| Some((node.name, node.detail?))).collect();
        let may_be_new_server = self.is_interrupted && self.version == VersionState::Confirmed;
        if self.version == VersionState::NotAsked || may_be_new_server {
            self.version = VersionState::Awaited(now + VERSION_TIMEOUT);
        }
        self.recoveries += u32::from(self.is_interrupted);
        self.is_interrupted = false;
    }

    pub(super) fn set_guest_pools(&mut self, pools: GuestPools) -> bool {
        let is_news = std::mem::take(&mut self.awaits_pools) || self.guest_pools != pools;
        self.guest_pools = pools;
        is_news
    }

    pub(super) fn set_problem(&mut self, problem: Option<Problem>) -> bool {
        let is_news = self.problem != problem;
        self.problem = problem;
        is_news
    }

    /// When to stop waiting for `/version`, if the census waits for it.
    pub(super) fn version_deadline(&self) -> Option<Instant> {
        if let VersionState::Awaited(deadline) = self.version { Some(deadline) } else { None }
    }

    pub(super) fn confirm_version(&mut self, sample: ServerVersion) -> bool {
        let mut samples = self.api_servers.borrow().clone();
        samples.add_sample(sample);
        // A census takes a pass over the pools, and nearly every sample repeats the last.
        if self.version == VersionState::Confirmed && samples == *self.api_servers.borrow() {
            return false;
        }
        let before = self.census();
        self.api_servers.replace(samples);
        self.version = VersionState::Confirmed;
        self.census() != before
    }

    pub(super) fn withdraw_version(&mut self) -> bool {
        let is_news = self.version != VersionState::Unknown;
        self.version = VersionState::Unknown;
        is_news
    }

    pub(super) fn has_one_version(&self) -> bool {
        self.api_servers.borrow().is_settled()
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_api::Version;

    use super::*;
    use crate::k8s::Error;
    use crate::kubelet::Bucket;

    fn node(version: &str) -> NodeRecord {
        NodeRecord {
            is_not_ready: false,
            name: "node".into(),
            bucket: Bucket::of(version),
            skew_limit: None,
            grouping: None,
            detail: None,
        }
    }

    fn list(state: &mut NodeState) -> bool {
        state.absorb(Change::Listed(vec![node("v1.31.0")]), Instant::now())
    }

    fn answer(state: &mut NodeState) -> bool {
        state.confirm_version(ServerVersion {
            version: Version::new(1, 33, 0),
            min_compatibility: None,
            skew_limit: None,
        })
    }

    #[test]
    fn a_version_counts_only_once_this_very_server_has_given_it() {
        type Step = (&'static str, fn(&mut NodeState) -> bool, bool, &'static str);
        let steps: [Step; 9] = [
            ("the first list", list, true, "no census"),
            ("/version fails", NodeState::withdraw_version, true, "no version"),
            ("/version answers", answer, true, "1.33.0"),
            ("it answers again", answer, false, "1.33.0"),
            (
                "a heartbeat",
                |state| state.absorb(Change::Applied(node("v1.31.0")), Instant::now()),
                false,
                "1.33.0",
            ),
            ("an audit's list", list, true, "1.33.0"),
            (
                "the watch fails",
                |state| state.absorb(Change::Failed(Error::Timeout), Instant::now()),
                true,
                "1.33.0",
            ),
            ("the next list", list, true, "no census"),
            ("/version hangs", NodeState::withdraw_version, true, "no version"),
        ];
        let mut stored = KubeletCensus::default();
        stored.api_server = Some(Version::new(1, 33, 0));
        let mut state = NodeState::new(Some(&stored), Rc::default(), false);
        for (step, change, is_news, expected) in steps {
            assert_eq!(change(&mut state), is_news, "{step}");
            let shown = match state.census().map(|census| census.api_server) {
                None => "no census".into(),
                Some(None) => "no version".into(),
                Some(Some(version)) => version.to_string(),
            };
            assert_eq!(shown, expected, "{step}");
        }
    }
}
