//! The one Node watch that all of a guest's controllers share.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use plimsoll_api::census::{KubeletCensus, Problem};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::Instrument;

use super::api_servers::{ApiServers, ask_version};
use super::node::{NodeDecoder, NodeRecord};
use super::{Reachability, SlimNode};
use crate::k8s::{Change, Client, Error, MAX_ITEMS, Timing, Turnstile, Watcher, path};
use crate::kubelet::Tally;

/// How often the watch's result is checked against a consistent list.
const AUDIT_PERIOD: Duration = Duration::from_secs(600);

const MAX_CHANGED_BYTES: usize = 256 << 20;

/// What is known of a guest. It changes only when a fact does, never for a heartbeat.
#[derive(Default)]
pub struct View {
    pub tally: Tally,
    /// Empty unless details were asked for.
    pub nodes: BTreeMap<String, Rc<SlimNode>>,
    /// The JSON that `nodes` has changed by since the last list. Too much forces a new one.
    weight: usize,
    /// Set once the grace period has passed with no answer.
    pub problem: Option<Problem>,
    /// The watch has failed, and the nodes have not been listed since.
    pub is_interrupted: bool,
    /// How often they have been listed after that. Each time, the API server may be a new one.
    pub recoveries: u32,
    api_servers: ApiServers,
    listed: bool,
    version_asked: bool,
}

impl View {
    /// Whether a complete list has been read, and the guest still answers.
    pub fn is_current(&self) -> bool {
        self.listed && self.version_asked && self.problem.is_none()
    }

    pub fn census(&self) -> Option<KubeletCensus> {
        let mut census = self.is_current().then(|| self.tally.census())?;
        (census.oldest_api_server, census.api_server) =
            (self.api_servers.oldest(), self.api_servers.newest());
        Some(census)
    }

    /// Returns whether anything changed.
    fn absorb(&mut self, change: Change<NodeRecord>) -> bool {
        match change {
            Change::Listed(nodes) => {
                self.tally = nodes.iter().map(|node| (&node.name, node.bucket)).collect();
                (self.nodes, self.weight) =
                    (nodes.into_iter().filter_map(|node| Some((node.name, node.detail?))).collect(), 0);
                self.recoveries += u32::from(self.is_interrupted);
                (self.listed, self.is_interrupted) = (true, false);
                true
            }
            Change::Applied(node) => {
                let detail = node.detail.filter(|detail| self.nodes.get(&node.name) != Some(detail));
                self.weight += detail.as_ref().map_or(0, |_| node.weight);
                self.tally.set(&node.name, node.bucket)
                    | detail.map(|detail| self.nodes.insert(node.name, detail)).is_some()
            }
            Change::Deleted(node) => {
                self.nodes.remove(&node.name);
                self.tally.remove(&node.name)
            }
            Change::Alive | Change::Failed(_) => false,
        }
    }
}

pub struct Feed {
    client: Client,
    reachability: Rc<Reachability>,
    decoder: NodeDecoder,
    view: watch::Sender<View>,
    relisted: Notify,
}

impl Feed {
    /// `stored` is the last census of this guest, if there is one.
    pub fn new(
        client: &Client,
        reachability: &Rc<Reachability>,
        decoder: NodeDecoder,
        stored: Option<&KubeletCensus>,
    ) -> Self {
        let api_servers =
            stored.map(|census| ApiServers::resume(census.oldest_api_server, census.api_server));
        let view =
            watch::Sender::new(View { api_servers: api_servers.unwrap_or_default(), ..View::default() });
        Self {
            client: client.clone(),
            reachability: reachability.clone(),
            decoder,
            view,
            relisted: Notify::new(),
        }
    }

    /// The deadline for one request to a guest.
    pub fn request_deadline(grace: Duration) -> Duration {
        (grace / 2).min(Duration::from_secs(30))
    }

    pub fn subscribe(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    /// `lists` is shared by all guests.
    pub async fn run(self, lists: Turnstile) -> Infallible {
        // Tasks of their own, so that neither a heartbeat nor a timer wakes the cluster's controllers.
        // They only read, and end with this future.
        let (feed, mut tasks) = (Rc::new(self), JoinSet::new());
        tasks.spawn_local(feed.clone().follow_nodes(lists).in_current_span());
        tasks.spawn_local(feed.clone().follow_version().in_current_span());
        tasks.spawn_local(feed.watch_the_clock().in_current_span());
        // Only a panic ends one, and the cluster's task then starts over.
        std::panic::resume_unwind(Box::new(tasks.join_next().await))
    }

    async fn follow_nodes(self: Rc<Self>, lists: Turnstile) -> Infallible {
        let grace = self.reachability.grace();
        // A watch that ends on time proves a quiet guest alive, twice in each grace period.
        let timing = Timing {
            watch: grace / 2,
            list: grace.max(Duration::from_secs(10)),
            max_backoff: (grace / 2).min(Duration::from_secs(30)),
            poll: None,
            audit: Some(AUDIT_PERIOD),
        };
        let mut watcher =
            Watcher::new(&self.client, path::collection::<Node>(""), self.decoder.clone(), timing)
                .behind(&lists);
        loop {
            let change = match watcher.next().await {
                Change::Applied(_) if self.view.borrow().tally.len() > MAX_ITEMS => {
                    watcher.fail(Error::TooLarge("100,000 objects"))
                }
                Change::Applied(_) if self.view.borrow().weight > MAX_CHANGED_BYTES => {
                    watcher.fail(Error::TooLarge("256 MiB of changes"))
                }
                change => change,
            };
            if let Change::Failed(error) = change {
                self.reachability.failed(error);
                self.view.send_if_modified(|view| {
                    self.note_problem(view) | !std::mem::replace(&mut view.is_interrupted, true)
                });
                continue;
            }
            match change {
                Change::Listed(_) => self.relisted.notify_one(),
                _ => self.reachability.recovered(),
            }
            self.reachability.answered();
            self.view.send_if_modified(|view| view.absorb(change) | self.note_problem(view));
        }
    }

    async fn watch_the_clock(self: Rc<Self>) -> Infallible {
        loop {
            self.view.send_if_modified(|view| self.note_problem(view));
            // While the guest is down, no new deadline can come sooner than a grace period from now.
            let deadline = Some(self.reachability.deadline()).filter(|deadline| *deadline > Instant::now());
            sleep_until(deadline.unwrap_or(Instant::now() + self.reachability.grace())).await;
        }
    }

    fn note_problem(&self, view: &mut View) -> bool {
        let problem = self.reachability.problem();
        if problem.is_some() {
            self.reachability.export(false);
        }
        std::mem::replace(&mut view.problem, problem) != view.problem
    }

    /// A slow `/version` must not hold back a complete list.
    async fn stop_waiting_for_version(&self) -> Infallible {
        sleep(Duration::from_secs(1)).await;
        self.view.send_if_modified(|view| !std::mem::replace(&mut view.version_asked, true));
        std::future::pending().await
    }

    async fn follow_version(self: Rc<Self>) -> Infallible {
        let grace = self.reachability.grace();
        self.relisted.notified().await;
        let (mut client, mut failures) = (self.client.clone(), 0u8);
        loop {
            let sample = tokio::select! {
                sample = ask_version(&client) => sample,
                never = self.stop_waiting_for_version() => return never,
            };
            drop(client);
            failures = if sample.is_ok() { 0 } else { failures.saturating_add(1) };
            self.view.send_if_modified(|view| {
                let before = (view.version_asked, view.api_servers.oldest(), view.api_servers.newest());
                match sample {
                    Ok(version) => view.api_servers.sampled(version),
                    // The nodes answer and /version does not: stop vouching for the old answer.
                    Err(_) if failures > 12 && view.problem.is_none() => {
                        view.api_servers = ApiServers::default()
                    }
                    Err(_) => {}
                }
                view.version_asked = true;
                before != (true, view.api_servers.oldest(), view.api_servers.newest())
            });
            let hurry = failures <= 12 && (failures > 0 || !self.view.borrow().api_servers.is_settled());
            let pause = if hurry { grace / 12 } else { grace.mul_f64(2.0 + fastrand::f64()) };
            client = tokio::select! {
                // An upgrade ends the connection, so most changes of version show here at once.
                () = self.relisted.notified() => self.client.clone(),
                // Only a new connection can land on another server behind a load balancer. Its
                // handshake is the dearest thing that a guest at rest costs.
                () = sleep(pause) => self.client.reconnected(),
            };
        }
    }
}
