//! The Lease that any user may read: whether managers are at work, and whether the guard is installed.

use std::convert::Infallible;
use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use plimsoll_api::annotations::{MANAGED_BY, PLIMSOLL};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;

use super::protection::Part;
use crate::k8s::{Action, Client, Driver, Error, Key, Reconciler, path};
use crate::shard::RedactedLeases;
use crate::shard::lease::ROLE;

const ANNOTATION: &str = "plimsoll.dev/liveness";
const FIELD_MANAGER: &str = "plimsoll-liveness";
/// The Leases are renewed together, so one copy waits for them all.
const DELAY: Duration = Duration::from_millis(250);
/// A shard's Lease is renewed after a third of its duration, so its copy is never much older than half of it.
const COPIES_PER_LEASE: u32 = 5;

/// It holds the Leases' own times, so it goes stale by itself.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Liveness {
    pub leases: RedactedLeases,
    /// `None` if the guard is off, or its policies cannot be listed.
    pub guard: Option<Vec<Part>>,
}

impl Liveness {
    /// One that does not decode confirms nothing.
    pub async fn read(client: &Client, lease: &Key) -> Result<Self, Error> {
        let lease: Option<Lease> = client.find(&path::object::<Lease>(lease)).await?;
        let json = lease.as_ref().and_then(|lease| lease.annotations().get(ANNOTATION));
        Ok(json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default())
    }
}

pub struct LivenessWriter<'a, C> {
    pub client: &'a Client,
    pub lease: &'a Key,
    pub lease_duration: Duration,
    pub current: &'a dyn Fn() -> Liveness,
    /// Completes when a Lease has changed.
    pub changed: C,
}

impl<C: AsyncFnMut()> LivenessWriter<'_, C> {
    /// Run it only while the first shard is held.
    pub async fn run(self) -> Infallible {
        let mut reconciler = LivenessReconciler { writer: self, stored: None, due: Instant::now() };
        Driver::new("liveness").run(&mut reconciler).await
    }

    async fn write(&self, liveness: &Liveness) -> Result<(), Error> {
        let labels = json!({ROLE: "liveness", MANAGED_BY: PLIMSOLL});
        let annotations = json!({ANNOTATION: serde_json::to_string(liveness).unwrap_or_default()});
        let object =
            json!({"metadata": {"name": self.lease.name, "labels": labels, "annotations": annotations}});
        match self.client.merge_patch(&path::object::<Lease>(self.lease), FIELD_MANAGER, &object).await {
            Err(error) if error.is_not_found() => self
                .client
                .create(&path::collection::<Lease>(&self.lease.namespace), FIELD_MANAGER, &object)
                .await
                .map(drop),
            written => written.map(drop),
        }
    }
}

struct LivenessReconciler<'a, C> {
    writer: LivenessWriter<'a, C>,
    stored: Option<Liveness>,
    /// Renewals alone wait until then.
    due: Instant,
}

impl<C: AsyncFnMut()> Reconciler for LivenessReconciler<'_, C> {
    type Error = Error;

    async fn reconcile(&mut self) -> Result<Action, Error> {
        let wanted = (self.writer.current)();
        if self.stored.as_ref() == Some(&wanted) {
            return Ok(Action::await_change());
        }
        let is_news =
            |stored: &Liveness| wanted.leases.differs_from(&stored.leases) || wanted.guard != stored.guard;
        if Instant::now() < self.due && !self.stored.as_ref().is_none_or(is_news) {
            return Ok(Action::await_change().requeue_at(self.due));
        }
        self.writer.write(&wanted).await?;
        (self.stored, self.due) =
            (Some(wanted), Instant::now() + self.writer.lease_duration / COPIES_PER_LEASE);
        Ok(Action::await_change().wrote(true))
    }

    async fn changed(&mut self) {
        (self.writer.changed)().await;
        tokio::time::sleep(DELAY).await;
        // The coming pass covers the changes during the delay too.
        (self.writer.changed)().now_or_never();
    }
}
