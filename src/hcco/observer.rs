//! Keeps a session running for one HostedControlPlane, whatever happens to its settings.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use chrono::Utc;
use plimsoll_api::HostedControlPlane;
use tokio::sync::watch;

use super::Environment;
use super::publisher::{Standing, publish};
use super::report::Report;
use super::session::{Plan, Session, connect};
use crate::k8s::{Client, Observed, Tracked};
use crate::mode::{Pause, installed};

const FAREWELL_DEADLINE: Duration = Duration::from_secs(10);

pub struct Observer<'a> {
    environment: &'a Environment,
    standing: watch::Sender<Standing>,
    last_seen: RefCell<Option<Rc<Observed<HostedControlPlane>>>>,
    last_client: RefCell<Option<Client>>,
}

impl<'a> Observer<'a> {
    pub fn new(environment: &'a Environment) -> Self {
        Self {
            environment,
            standing: watch::Sender::default(),
            last_seen: RefCell::default(),
            last_client: RefCell::default(),
        }
    }

    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.subscribe()
    }

    /// Serves the control plane whenever it exists, is `accepted`, and is neither paused nor being deleted.
    pub async fn run(
        &self,
        mut hcp: Tracked<HostedControlPlane>,
        accepted: impl Fn(&HostedControlPlane) -> bool,
    ) -> Infallible {
        let mut plan = None;
        loop {
            let follower = hcp.clone();
            plan = tokio::select! {
                // Settings first, so that nothing is written once a pause has been seen.
                biased;
                next = self.next_plan(&mut hcp, &accepted, plan.as_ref()) => next,
                never = self.serve(plan.as_ref(), follower) => match never {},
            };
            self.interrupted();
        }
    }

    /// Call after dropping [`Self::run`]: what it vouched for is no longer being watched.
    pub fn interrupted(&self) {
        self.standing.send_replace(Standing::Inherited);
    }

    async fn next_plan(
        &self,
        hcp: &mut Tracked<HostedControlPlane>,
        accepted: &impl Fn(&HostedControlPlane) -> bool,
        current: Option<&Plan>,
    ) -> Option<Plan> {
        loop {
            let read = hcp.read().filter(|hcp| accepted(hcp));
            if read.is_some() {
                self.last_seen.replace(read.clone());
            }
            let now = Utc::now();
            let pause = read.as_ref().and_then(|hcp| Pause::of_control_plane(hcp, now));
            let active = read.filter(|hcp| pause.is_none() && hcp.metadata.deletion_timestamp.is_none());
            match active.map(|hcp| Plan::of(self.environment, &hcp)) {
                plan if plan.as_ref() != current => return plan,
                _ => {}
            }
            match pause.and_then(|pause| pause.review_at(now)) {
                Some(at) => _ = tokio::time::timeout_at(at, hcp.changed()).await,
                None => hcp.changed().await,
            }
        }
    }

    async fn serve(&self, plan: Option<&Plan>, hcp: Tracked<HostedControlPlane>) -> Infallible {
        let Some(plan) = plan else { return std::future::pending().await };
        let (report, reports) = watch::channel(Report::default());
        let session = Session {
            environment: self.environment,
            plan,
            hcp: hcp.clone(),
            report,
            last_client: &self.last_client,
        };
        tokio::select! {
            biased;
            never = session.run() => never,
            never = publish(self.environment, plan, hcp, reports, &self.standing) => never,
        }
    }

    /// Withdraws from the guest of a cluster that is gone, if the guest can still be reached.
    ///
    /// `orphan` is its control plane, where that is left. Otherwise it is taken as last seen.
    pub async fn farewell(&self, orphan: Option<Rc<Observed<HostedControlPlane>>>) {
        let client = self.last_client.take();
        let Some(hcp) = orphan.or(self.last_seen.take()).filter(|hcp| !installed(hcp).is_empty()) else {
            return;
        };
        if Pause::of_control_plane(&hcp, Utc::now()).is_some() {
            return tracing::warn!(
                "the cluster was paused when it was deleted, so its guest is left as it is"
            );
        }
        let outcome =
            tokio::time::timeout(FAREWELL_DEADLINE, Box::pin(self.withdraw_all(&hcp, client))).await;
        if let Err(cause) = outcome.unwrap_or(Err("it did not answer in time".into())) {
            tracing::warn!(
                cause,
                "the cluster is gone, but what Plimsoll put in its guest could not be withdrawn"
            );
        }
    }

    async fn withdraw_all(&self, hcp: &HostedControlPlane, client: Option<Client>) -> Result<(), String> {
        let plan = Plan::of(self.environment, hcp);
        let client = match client {
            Some(client) => client,
            None => connect(&mut plan.credentials(self.environment)?, self.environment.grace)
                .await
                .map_err(|error| error.to_string())?,
        };
        let controllers =
            self.environment.all().filter(|controller| installed(hcp).contains(controller.name()));
        let outcomes = futures::future::join_all(
            controllers.map(|controller| controller.withdraw(&client, &plan.cluster)),
        )
        .await;
        outcomes.into_iter().collect::<Result<(), _>>().map_err(|error| error.to_string())
    }
}
