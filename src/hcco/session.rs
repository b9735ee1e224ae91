//! One guest under one set of settings: its connections, and the controllers on each.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{LocalBoxFuture, select_all};
use kube::ResourceExt;
use plimsoll_api::HostedControlPlane;
use plimsoll_api::annotations::CLUSTER;
use plimsoll_api::census::Problem;
use plimsoll_api::conditions::reasons::{INVALID_KUBECONFIG, INVALID_SETTING};
use tokio::sync::watch;

use super::report::Report;
use super::{Context, Environment, GuestController};
use crate::guest::{Credentials, Feed, NodeDecoder, Reachability, SecretRef, Unusable};
use crate::k8s::{Client, Key, Peer, Tracked};
use crate::mode::{GuestSettings, census_settings, installed, is_same_guest};

/// All that a session depends on. When it changes, the session starts over.
#[derive(PartialEq)]
pub(super) struct Plan {
    uid: Option<String>,
    pub cluster: Key,
    pub census_settings: BTreeMap<String, String>,
    guest: Result<(GuestSettings, Vec<SecretRef>), String>,
    wanted: Vec<&'static str>,
    /// The controllers that are not wanted, and still have something in the guest.
    leftovers: Vec<&'static str>,
}

impl Plan {
    pub fn of(environment: &Environment, hcp: &HostedControlPlane) -> Self {
        let cluster = hcp
            .annotations()
            .get(CLUSTER)
            .and_then(|text| Key::parse(text))
            .unwrap_or(Key::of(&hcp.metadata));
        let settings = environment.mode.control_plane_settings(hcp);
        let wanted = environment.enabled.iter().filter(|controller| controller.is_wanted(&settings));
        let wanted: Vec<&str> = wanted.map(|controller| controller.name()).collect();
        let names = environment.all().map(|controller| controller.name());
        Self {
            leftovers: names.filter(|name| !wanted.contains(name) && installed(hcp).contains(name)).collect(),
            uid: hcp.uid(),
            census_settings: census_settings(hcp.annotations()),
            wanted,
            guest: settings
                .guest
                .map(|guest| (guest.clone(), environment.mode.kubeconfig_secrets(&cluster, hcp, &guest))),
            cluster,
        }
    }

    pub fn controllers<'a>(
        &'a self,
        environment: &'a Environment,
    ) -> impl Iterator<Item = &'a Rc<dyn GuestController>> {
        environment.enabled.iter().filter(|controller| self.wanted.contains(&controller.name()))
    }

    pub fn credentials(&self, environment: &Environment) -> Result<Credentials, &String> {
        let (guest, secrets) = self.guest.as_ref()?;
        Ok(Credentials::new(
            environment.kubeconfigs.clone(),
            secrets.clone(),
            guest.server.clone(),
            environment.grace / 2,
        ))
    }
}

/// The next client that the credentials give.
pub(super) async fn connect(credentials: &mut Credentials, grace: Duration) -> Result<Client, Unusable> {
    let config = credentials.next().await?;
    let unusable = |error| Unusable::Invalid(format!("The guest's kubeconfig is unusable: {error}."));
    Client::new(&config, Peer::Guest, Feed::request_deadline(grace)).map_err(unusable)
}

pub(super) struct Session<'a> {
    pub environment: &'a Environment,
    pub plan: &'a Plan,
    pub hcp: Tracked<HostedControlPlane>,
    pub report: watch::Sender<Report>,
    /// Kept for the withdrawal, because a cluster's Secret is often deleted with it.
    pub last_client: &'a RefCell<Option<Client>>,
}

impl Session<'_> {
    pub async fn run(&self) -> Infallible {
        if self.plan.wanted.is_empty() && self.plan.leftovers.is_empty() {
            return std::future::pending().await;
        }
        let reachability = Rc::new(Reachability::new(&self.plan.cluster, self.environment.grace));
        let mut credentials = match self.plan.credentials(self.environment) {
            Ok(credentials) => credentials,
            Err(error) => return self.give_up(&reachability, INVALID_SETTING, error).await,
        };
        let mut connection = connect(&mut credentials, self.environment.grace).await;
        loop {
            self.report.send_modify(Report::forget_findings);
            let next = tokio::select! {
                biased;
                next = connect(&mut credentials, self.environment.grace) => next,
                never = self.use_connection(&connection, &reachability) => match never {},
            };
            if matches!(connection, Err(Unusable::Invalid(_))) {
                reachability.restart();
            }
            connection = next;
        }
    }

    async fn use_connection(
        &self,
        connection: &Result<Client, Unusable>,
        reachability: &Rc<Reachability>,
    ) -> Infallible {
        match connection {
            Ok(client) => {
                self.last_client.replace(Some(client.clone()));
                self.run_controllers(client, reachability).await
            }
            Err(Unusable::Invalid(cause)) => self.give_up(reachability, INVALID_KUBECONFIG, cause).await,
            Err(Unusable::Unread(cause)) => {
                tracing::warn!("{cause}");
                tokio::time::sleep_until(reachability.deadline()).await;
                self.give_up(reachability, INVALID_KUBECONFIG, cause).await
            }
        }
    }

    async fn give_up(&self, reachability: &Reachability, reason: &str, cause: &str) -> Infallible {
        reachability.export(false);
        self.report.send_modify(|report| report.problem = Some(Problem::new(reason, cause)));
        std::future::pending().await
    }

    async fn run_controllers(&self, client: &Client, reachability: &Rc<Reachability>) -> Infallible {
        let mut hcp = self.hcp.clone();
        let stored = hcp.read().and_then(|hcp| self.environment.mode.census(&hcp));
        let stored = stored.filter(|stored| is_same_guest(&stored.settings, &self.plan.census_settings));
        let exclude = self.plan.guest.as_ref().ok().and_then(|(guest, _)| guest.exclude.clone());
        let needs_details =
            self.plan.controllers(self.environment).any(|controller| controller.needs_node_details());
        let feed = Feed::new(client, reachability, NodeDecoder::new(exclude, needs_details), stored.as_ref());
        drop(stored);
        let context = Context {
            mode: self.environment.mode,
            grace: self.environment.grace,
            cluster: self.plan.cluster.clone(),
            hcp,
            guest: client.clone(),
            view: feed.subscribe(),
            report: self.report.clone(),
        };

        let mut parts: Vec<LocalBoxFuture<Infallible>> = Vec::new();
        for controller in
            self.environment.all().filter(|controller| self.plan.leftovers.contains(&controller.name()))
        {
            let mut context = context.clone();
            parts.push(Box::pin(async move {
                context
                    .keep_withdrawn(controller.name(), || controller.withdraw(client, &self.plan.cluster))
                    .await
            }));
        }
        if !self.plan.wanted.is_empty() {
            parts.push(Box::pin(feed.run(self.environment.lists.clone())));
            parts.push(Box::pin(relay_problem(context.clone(), self.environment.takes_census())));
            parts.extend(
                self.plan.controllers(self.environment).map(|controller| controller.run(context.clone())),
            );
        }
        select_all(parts).await.0
    }
}

/// A problem is only ever cleared by a complete list.
async fn relay_problem(mut context: Context, takes_census: bool) -> Infallible {
    loop {
        let (problem, is_current) = {
            let view = context.view.borrow_and_update();
            (view.problem.clone(), view.is_current())
        };
        context.report(|report| &mut report.is_connected, is_current && !takes_census);
        if problem.is_some() {
            context.report(|report| &mut report.census, None);
        }
        if problem.is_some() || is_current {
            context.report(|report| &mut report.problem, problem);
        }
        context.view_changed().await;
    }
}
