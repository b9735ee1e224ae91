//! One guest under one set of settings: its connections, and the controllers on each.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use chrono::Utc;
use futures::future::{LocalBoxFuture, select_all};
use plimsoll_api::HostedControlPlane;
use plimsoll_api::census::Problem;

use super::former_guests::{Connection, FormerGuest, FormerGuests};
use super::publisher::Reporter;
use super::report::Report;
use super::session_config::SessionConfig;
use super::withdrawal::keep_withdrawn;
use super::{Context, Environment, pool_names};
use crate::guest::{Credentials, NodeDecoder, NodeWatch, Reachability, Unusable, VersionSamples};
use crate::k8s::{Client, Peer, SMALL_PAGE_SIZE, Tracked, limit_cpu, sha256, take_turns};
use crate::settings::is_same_guest;
use crate::verdict::Reason;

pub(super) fn client_for(config: &kube::Config, grace: Duration) -> Result<Client, Unusable> {
    let client = Client::new(config, Peer::Guest, NodeWatch::request_deadline(grace));
    client.map(Client::with_memory_limit).map_err(|error| Unusable::InvalidSettings(error.to_string()))
}

/// The next connection that the credentials give.
pub(super) async fn connect(credentials: &mut Credentials, grace: Duration) -> Result<Connection, Unusable> {
    let config = credentials.next().await?;
    let address = sha256(format!("{} {:?}", config.cluster_url, config.root_cert));
    Ok(Connection { client: client_for(&config, grace)?, address })
}

pub(super) struct Session<'a> {
    pub environment: &'a Environment,
    pub config: &'a SessionConfig,
    pub hcp: Tracked<HostedControlPlane>,
    pub reporter: &'a Reporter,
    pub reachability: &'a Rc<Reachability>,
    pub former_guests: &'a FormerGuests<'a>,
    pub version_samples: &'a Rc<RefCell<VersionSamples>>,
}

impl Session<'_> {
    pub async fn run(&self) -> Infallible {
        if self.config.wanted.is_empty() && self.config.leftovers.is_empty() {
            return std::future::pending().await;
        }
        let mut credentials = match self.config.credentials(self.environment) {
            Ok(credentials) => credentials,
            Err(error) => return self.report_problem(Reason::InvalidSetting, error.to_string()).await,
        };
        let mut connection = connect(&mut credentials, self.environment.grace).await;
        loop {
            self.reporter.update(|report| {
                report.forget_findings();
                // It describes the problem, which stands until the guest has been read.
                if let Err(error) = &connection {
                    report.lacks_secret = matches!(error, Unusable::Missing(_));
                }
                true
            });
            let next = tokio::select! {
                biased;
                next = connect(&mut credentials, self.environment.grace) => next,
                never = self.use_connection(&connection) => match never {},
            };
            // The grace period starts anew, because the guest was not asked while its kubeconfig was unusable.
            if connection.as_ref().is_err_and(|error| !matches!(error, Unusable::Unread(..))) {
                self.reachability.restart();
            }
            connection = next;
        }
    }

    async fn use_connection(&self, connection: &Result<Connection, Unusable>) -> Infallible {
        let error = match connection {
            Ok(connection) => {
                self.switch_to(connection);
                return self.run_controllers(&connection.client).await;
            }
            Err(error) => error,
        };
        if let Unusable::Unread(..) = error {
            tracing::warn!("{error}");
            tokio::time::sleep_until(self.reachability.deadline()).await;
        }
        self.report_problem(Reason::InvalidKubeconfig, error.to_string()).await
    }

    /// Another address may be another guest, which leaves the last one with a policy that nothing maintains.
    fn switch_to(&self, connection: &Connection) {
        let last = self.former_guests.current.replace(Some(connection.clone()));
        let Some(last) = last.filter(|last| last.address != connection.address) else { return };
        let installed = self.hcp.peek().map(|hcp| self.environment.installed_in(&hcp)).unwrap_or_default();
        if !installed.is_empty() {
            let cluster = self.config.cluster.clone();
            self.former_guests.add(FormerGuest {
                client: Ok(last.client),
                cluster,
                installed,
                goes_with_cluster: false,
                left_at: Utc::now(),
            });
        }
    }

    async fn report_problem(&self, reason: Reason, cause: String) -> Infallible {
        self.reachability.export(false);
        self.reporter.set(|report| &mut report.problem, Some(Problem::new(reason.as_str(), cause)));
        std::future::pending().await
    }

    fn node_watch(&self, client: &Client, defers_pool_names: bool) -> NodeWatch {
        let stored = self.hcp.peek().and_then(|hcp| self.environment.mode.census(&hcp));
        let stored = stored.filter(|stored| is_same_guest(&stored.settings, &self.config.census_settings));
        let guest = self.config.guest.clone().ok();
        let (exclude, pool_label) = guest.map(|guest| (guest.exclude, guest.pool_label)).unwrap_or_default();
        let needs_details =
            self.config.controllers(self.environment).any(|controller| controller.needs_node_details());
        // A large guest's first page cannot hold all its pools' names, so they would be read twice.
        let is_large = stored.as_ref().is_some_and(|stored| stored.total() as usize > SMALL_PAGE_SIZE);
        let decoder = NodeDecoder::new(exclude, needs_details)
            .with_pool_label(pool_label)
            .with_metadata_in_first_page(!is_large && !defers_pool_names);
        NodeWatch::new(
            client,
            self.reachability,
            decoder,
            stored.as_ref(),
            self.version_samples,
            self.environment.reads_guest_pools,
        )
    }

    async fn run_controllers(&self, client: &Client) -> Infallible {
        let environment = self.environment;
        let defers_pool_names = environment.clients.has_backlog()
            && self.hcp.peek().is_some_and(|hcp| pool_names::can_wait(environment.mode, &hcp));
        let node_watch = self.node_watch(client, defers_pool_names);
        let context = Context {
            mode: environment.mode,
            grace: environment.grace,
            cluster: self.config.cluster.clone(),
            hcp: self.hcp.clone(),
            guest: client.clone(),
            node_state: node_watch.subscribe(),
            reporter: self.reporter.clone(),
        };

        let mut parts: Vec<LocalBoxFuture<Infallible>> = Vec::new();
        let mut controllers: Vec<LocalBoxFuture<Infallible>> = Vec::new();
        for controller in
            environment.all().filter(|controller| self.config.leftovers.contains(&controller.name()))
        {
            controllers.push(Box::pin(limit_cpu(Box::pin(keep_withdrawn(&**controller, context.clone())))));
        }
        if !self.config.wanted.is_empty() {
            let before_pool_names = async move {
                if defers_pool_names {
                    let has_backlog = || environment.clients.has_backlog();
                    Box::pin(pool_names::wait(environment.mode, self.hcp.clone(), has_backlog)).await;
                }
            };
            parts.push(Box::pin(node_watch.run(environment.lists.clone(), before_pool_names)));
            parts.push(Box::pin(report_reachability(context.clone(), environment.takes_census())));
            for controller in self.config.controllers(environment) {
                // The census is never paused for the others, or an old one could be confirmed meanwhile.
                let group = if controller.takes_census() { &mut parts } else { &mut controllers };
                group.push(Box::pin(limit_cpu(controller.run(context.clone()))));
            }
        }
        parts.push(Box::pin(take_turns(controllers)));
        select_all(parts).await.0
    }
}

/// A problem is only ever cleared by a complete list.
async fn report_reachability(mut context: Context, takes_census: bool) -> Infallible {
    loop {
        let problem = context.node_state.borrow_and_update().problem.clone();
        let is_current = context.node_state.borrow().is_current();
        if problem.is_some() {
            context.reporter.set(|report| &mut report.census, None);
            context.reporter.update(Report::forget_proof_of_enforcement);
        }
        if problem.is_some() || is_current {
            context.reporter.set(|report| &mut report.is_connected, is_current && !takes_census);
            context.reporter.set(|report| &mut report.problem, problem);
        }
        context.nodes_changed().await;
    }
}
