//! Withdraws from the guests that a cluster has left: it was deleted, or it names another guest now.

use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Duration;

use chrono::{DateTime, Utc};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use plimsoll_api::HostedCluster;
use prometheus::IntCounter;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Environment;
use crate::guest::policy_name::policy_path;
use crate::k8s::conditions::timestamp;
use crate::k8s::events::{Event, EventRecorder};
use crate::k8s::{Backoff, Client, Error, Key, limit_cpu};
use crate::mode::ENFORCEMENT_CONTROLLER;

/// Ten minutes by default.
const GRACE_PERIODS_TO_TRY: u32 = 10;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// A tenant who keeps editing a cluster must not pile up connections.
const MAX_PENDING: usize = 8;

static GIVEN_UP: LazyLock<IntCounter> = LazyLock::new(|| {
    prometheus::register_int_counter!(
        "plimsoll_withdrawals_given_up_total",
        "Guests in which a deleted or redirected cluster may have left its admission policy."
    )
    .expect("the metric's name is valid, and registered once")
});

/// A client, and what tells its guest from another without asking.
#[derive(Clone)]
pub(super) struct Connection {
    pub client: Client,
    /// A digest of the server's URL and certificate authority.
    pub address: String,
}

#[derive(Clone)]
pub(super) struct FormerGuest {
    /// Or why there is none.
    pub client: Result<Client, String>,
    pub cluster: Key,
    /// The controllers that have something in it.
    pub installed: Vec<&'static str>,
    /// Its provider deletes it with the cluster, so that it does not answer is no fault.
    pub goes_with_cluster: bool,
    pub left_at: DateTime<Utc>,
}

pub(super) struct FormerGuests<'a> {
    environment: &'a Environment,
    /// The connection to the guest that the cluster names now. It outlasts the Secret, which is often deleted first.
    pub current: RefCell<Option<Connection>>,
    /// Each with the time at which it is given up.
    pending: watch::Sender<Vec<(Instant, FormerGuest)>>,
}

impl<'a> FormerGuests<'a> {
    pub fn new(environment: &'a Environment) -> Self {
        LazyLock::force(&GIVEN_UP);
        Self { environment, current: RefCell::default(), pending: watch::Sender::default() }
    }

    pub fn add(&self, guest: FormerGuest) {
        let give_up_at = Instant::now() + self.environment.grace * GRACE_PERIODS_TO_TRY;
        self.pending.send_modify(|pending| pending.push((give_up_at, guest)));
    }

    /// Tries once, and leaves the rest to [`Self::run`].
    pub async fn withdraw_now(&self, guest: FormerGuest) {
        if self.withdraw(&guest).await.is_err() {
            self.add(guest);
        }
    }

    pub fn has_any(&self, is_counted: impl Fn(&FormerGuest) -> bool) -> bool {
        self.pending.borrow().iter().any(|(_, guest)| is_counted(guest))
    }

    pub fn subscribe(&self) -> watch::Receiver<Vec<(Instant, FormerGuest)>> {
        self.pending.subscribe()
    }

    pub async fn run(&self) -> Infallible {
        let mut backoff = Backoff::up_to(MAX_BACKOFF);
        loop {
            _ = self.subscribe().wait_for(|pending| !pending.is_empty()).await;
            let pending = self.pending.borrow().clone();
            let withdrawals =
                futures::future::join_all(pending.iter().map(|(_, guest)| self.withdraw(guest)));
            let outcomes = limit_cpu(Box::pin(withdrawals)).await;
            let mut left = Vec::new();
            for ((give_up_at, guest), outcome) in pending.iter().zip(outcomes) {
                let Err(cause) = outcome else { continue };
                if guest.client.is_ok() && Instant::now() < *give_up_at && left.len() < MAX_PENDING {
                    left.push((*give_up_at, guest.clone()));
                } else {
                    Box::pin(self.give_up(guest, &cause)).await;
                }
            }
            if left.is_empty() {
                backoff.reset();
            }
            // Others may have been added meanwhile.
            self.pending.send_modify(|all| drop(all.splice(..pending.len(), left)));
            sleep(backoff.delay()).await;
        }
    }

    async fn withdraw(&self, guest: &FormerGuest) -> Result<(), String> {
        let client = guest.client.as_ref().map_err(Clone::clone)?;
        let current = self.current.borrow().as_ref().map(|current| current.client.clone());
        let withdrawal = async {
            if let Some(current) = &current
                && is_same_guest(client, current, guest).await?
            {
                return Ok(());
            }
            let controllers =
                self.environment.all().filter(|controller| guest.installed.contains(&controller.name()));
            let withdrawals = controllers.map(|controller| controller.withdraw(client, &guest.cluster));
            futures::future::join_all(withdrawals).await.into_iter().collect()
        };
        timeout(ATTEMPT_TIMEOUT, Box::pin(withdrawal))
            .await
            .unwrap_or(Err(Error::Timeout))
            .map_err(|error| error.to_string())
    }

    async fn give_up(&self, guest: &FormerGuest, cause: &str) {
        if guest.goes_with_cluster {
            return tracing::info!(cause, "the guest has gone with its cluster, so nothing is withdrawn");
        }
        GIVEN_UP.inc();
        let Key { namespace, name } = &guest.cluster;
        let message = format!(
            "The guest that this cluster named until {} may still hold its admission policy: {}. If that guest still runs, remove \
             it with `plimsoll uninstall {namespace}/{name} --guest-kubeconfig FILE`.",
            timestamp(guest.left_at),
            cause.trim_end_matches('.'),
        );
        let subject = ObjectReference {
            namespace: Some(namespace.clone()),
            name: Some(name.clone()),
            ..HostedCluster::default().object_ref(&())
        };
        // Sent before the cluster's task may end.
        let (events, sender) = EventRecorder::new();
        events.record_once(
            &self.environment.clients.events,
            subject,
            Event::warning("WithdrawalFailed", message),
        );
        drop(events);
        sender.await;
    }
}

/// Whether two addresses lead to one guest, as far as the cluster's admission policy shows.
///
/// A cluster without a policy counts as still in the same guest, whose features it may be running.
async fn is_same_guest(former: &Client, current: &Client, guest: &FormerGuest) -> Result<bool, Error> {
    #[derive(serde::Deserialize)]
    struct Policy {
        metadata: kube::core::ObjectMeta,
    }
    let path = policy_path(&guest.cluster);
    let read = async |client: &Client| match client.find_metadata::<Policy>(&path).await {
        Err(error) if error.is_forbidden() => Ok(None),
        found => found.map(|policy| policy.map(|policy| policy.metadata)),
    };
    let Some(in_current) = read(current).await? else {
        return Ok(!guest.installed.contains(&ENFORCEMENT_CONTROLLER));
    };
    match timeout(ATTEMPT_TIMEOUT / 2, read(former)).await.unwrap_or(Err(Error::Timeout)) {
        Ok(in_former) => Ok(in_former.is_some_and(|in_former| in_former.uid == in_current.uid)),
        // An address is often changed because it has stopped working.
        Err(_)
            if in_current
                .creation_timestamp
                .is_some_and(|created| created.0.as_second() < guest.left_at.timestamp()) =>
        {
            Ok(true)
        }
        Err(error) => Err(error),
    }
}
