//! The one Node watch that all of a guest's controllers share.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Node;
use plimsoll_api::census::KubeletCensus;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::Instrument;

use super::api_servers::ServerVersion;
use super::node::{NodeDecoder, NodeRecord};
use super::{NodeState, Reachability, VersionSamples, auto_node};
use crate::k8s::{
    Change, Client, Error, ListLimiter, MAX_ITEMS, Reservation, Timing, Watcher, batching, limit_cpu, path,
};

/// How often the watch's result is checked against a new list.
const AUDIT_PERIOD: Duration = Duration::from_secs(600);
/// Lets the verdict be written before the pools are read.
const METADATA_DELAY: Duration = Duration::from_millis(500);

pub struct NodeWatch {
    client: Client,
    reachability: Rc<Reachability>,
    decoder: NodeDecoder,
    state: watch::Sender<NodeState>,
    /// What the nodes' details take of the guest's budget.
    memory: Reservation,
    /// Whether the guest may define pools of its own.
    reads_pools: bool,
    sample_version: Notify,
    check_deadlines: Notify,
}

impl NodeWatch {
    /// `stored` is the last census of this guest, if there is one.
    pub fn new(
        client: &Client,
        reachability: &Rc<Reachability>,
        decoder: NodeDecoder,
        stored: Option<&KubeletCensus>,
        samples: &Rc<RefCell<VersionSamples>>,
        reads_pools: bool,
    ) -> Self {
        Self {
            client: client.clone(),
            reachability: reachability.clone(),
            decoder,
            state: watch::Sender::new(NodeState::new(stored, samples.clone(), reads_pools)),
            reads_pools,
            memory: client.reserve_cache_memory(),
            sample_version: Notify::new(),
            check_deadlines: Notify::new(),
        }
    }

    /// The deadline for one request to a guest.
    pub fn request_deadline(grace: Duration) -> Duration {
        (grace / 2).min(Duration::from_secs(30))
    }

    pub fn subscribe(&self) -> watch::Receiver<NodeState> {
        self.state.subscribe()
    }

    /// `lists` is shared by all guests. The list for the pools' names waits for `before_pool_names`.
    pub async fn run(self, lists: ListLimiter, before_pool_names: impl Future<Output = ()>) -> Infallible {
        // Tasks of their own, so that neither a heartbeat nor a timer wakes the cluster's controllers.
        // They only read, and end with this future.
        let watch = Rc::new(self);
        let for_timers = watch.clone();
        let read_metadata = Box::pin(watch.clone().read_metadata(lists.clone()));
        let mut parts: Vec<LocalBoxFuture<Infallible>> = vec![
            Box::pin(watch.clone().follow_nodes(lists.clone())),
            Box::pin(async move {
                tokio::join!(for_timers.follow_version(&lists), for_timers.enforce_deadlines()).0
            }),
        ];
        if watch.reads_pools {
            parts.push(Box::pin(async move {
                auto_node::follow(&watch.client, watch.reachability.grace(), &watch.state).await
            }));
        }
        let mut tasks = JoinSet::new();
        for part in parts {
            tasks.spawn_local(limit_cpu(part).in_current_span());
        }
        // Only a panic ends one, and the cluster's task then starts over.
        let panic = tokio::select! {
            panic = tasks.join_next() => panic,
            () = before_pool_names => {
                tasks.spawn_local(limit_cpu(read_metadata).in_current_span());
                tasks.join_next().await
            }
        };
        std::panic::resume_unwind(Box::new(panic))
    }

    async fn follow_nodes(self: Rc<Self>, lists: ListLimiter) -> Infallible {
        let timing = Timing { audit: Some(AUDIT_PERIOD), ..Timing::guest(self.reachability.grace()) };
        let nodes = path::collection::<Node>("");
        let mut watcher = Watcher::new(&self.client, nodes, self.decoder.clone(), timing)
            .limited_by(&lists)
            .starting_from_cache();
        loop {
            let mut change = watcher.next().await;
            if let Err(error) = self.make_room_for(&change) {
                change = watcher.fail(error);
            }
            match &change {
                Change::Failed(error) => self.reachability.failed(error.clone()),
                Change::Listed(_) => {
                    self.reachability.listed();
                    self.sample_version.notify_one();
                    self.check_deadlines.notify_one();
                }
                Change::Applied(_) | Change::Deleted(_) | Change::Alive => self.reachability.watched(),
            }
            self.state.send_if_modified(|state| {
                let was_settling = state.readiness_deadline().is_some();
                let nodes_changed = state.absorb(change, Instant::now());
                if !was_settling && state.readiness_deadline().is_some() {
                    self.check_deadlines.notify_one();
                }
                let problem_changed = state.set_problem(self.reachability.problem());
                nodes_changed || problem_changed
            });
        }
    }

    /// Reads the pools of the nodes that a bare Table has listed. From then on, the watch brings them.
    async fn read_metadata(self: Rc<Self>, lists: ListLimiter) -> Infallible {
        let mut failing_since = None;
        loop {
            _ = self.state.subscribe().wait_for(NodeState::needs_metadata).await;
            sleep(METADATA_DELAY).await;
            let recoveries = self.state.borrow().recoveries;
            let list = Watcher::list_once(
                &self.client,
                path::collection::<Node>(""),
                self.decoder.listing_metadata(),
            );
            let listed = Box::pin(lists.admit(list)).await;
            failing_since = listed.is_err().then(|| failing_since.unwrap_or_else(Instant::now));
            if failing_since.is_some_and(|since| since.elapsed() >= self.reachability.grace()) {
                self.state.send_modify(|state| state.is_metadata_unreadable = true);
            }
            match listed {
                Ok(nodes) if self.state.borrow().recoveries == recoveries => {
                    self.state.send_modify(|state| state.add_metadata(nodes));
                }
                Ok(_) => {}
                Err(error) => tracing::debug!(%error, "cannot read the nodes' pools, and will retry"),
            }
            sleep(self.reachability.grace() / 2).await;
        }
    }

    fn make_room_for(&self, change: &Change<NodeRecord>) -> Result<(), Error> {
        let state = self.state.borrow();
        let kept = |node: &NodeRecord| state.nodes.get(&node.name).map_or(0, |detail| detail.size());
        match change {
            Change::Listed(nodes) => self.memory.resize(nodes.iter().map(NodeRecord::detail_size).sum()),
            Change::Applied(_) if state.counts.len() > MAX_ITEMS => Err(Error::TooLarge("100,000 objects")),
            Change::Applied(node) => self.memory.replace(kept(node), node.detail_size()),
            Change::Deleted(node) => self.memory.replace(kept(node), 0),
            Change::Alive | Change::Failed(_) => Ok(()),
        }
    }

    /// Acts when the grace period, or the wait for `/version`, runs out with no answer, or readiness has settled.
    async fn enforce_deadlines(&self) -> Infallible {
        loop {
            let now = Instant::now();
            self.state.send_if_modified(|state| {
                let is_overdue = state.version_deadline().is_some_and(|deadline| deadline <= now);
                let version_changed = is_overdue && state.withdraw_version();
                let problem_changed = state.set_problem(self.reachability.problem());
                state.settle_readiness(now) || version_changed || problem_changed
            });
            // While the guest is down, no new deadline can come sooner than a grace period from now.
            let unreachable_at = Some(self.reachability.deadline())
                .filter(|deadline| *deadline > now)
                .unwrap_or(now + self.reachability.grace());
            let others = [self.state.borrow().version_deadline(), self.state.borrow().readiness_deadline()];
            let next = others.into_iter().flatten().fold(unreachable_at, Instant::min);
            _ = timeout_at(next, self.check_deadlines.notified()).await;
        }
    }

    async fn follow_version(&self, limiter: &ListLimiter) -> Infallible {
        let grace = self.reachability.grace();
        self.sample_version.notified().await;
        let mut is_periodic = false;
        let mut failing_since = None;
        loop {
            let asked = Instant::now();
            // Only a new connection can land on another server behind a load balancer.
            let reconnect = async { ServerVersion::ask(&self.client.reconnected().periodic()).await };
            let sample = match (is_periodic, failing_since) {
                (false, _) => ServerVersion::ask(&self.client).await,
                // Many guests are due at the same tick, and each connection takes memory.
                (true, None) => limiter.admit(Box::pin(reconnect)).await,
                (true, Some(_)) => Box::pin(reconnect).await,
            };
            failing_since = sample.is_err().then(|| failing_since.unwrap_or(asked));
            let has_failed_for = |span: Duration| failing_since.is_some_and(|since| since.elapsed() >= span);
            self.state.send_if_modified(|state| match sample {
                Ok(version) => state.confirm_version(version),
                // As with the nodes, a version that this server has given stands for the grace period.
                Err(_) if state.version_deadline().is_some() || has_failed_for(grace) => {
                    state.withdraw_version()
                }
                Err(_) => false,
            });

            let is_unsettled = failing_since.is_some() || !self.state.borrow().has_one_version();
            let pause = if is_unsettled && !has_failed_for(grace * 2) {
                grace / 12
            } else {
                batching::aligned(grace.mul_f64(2.0 + fastrand::f64()))
            };
            // An upgrade ends the connection and causes a list, so most changes show here at once.
            is_periodic = timeout(pause, self.sample_version.notified()).await.is_err();
        }
    }
}
