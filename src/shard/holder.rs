//! Takes, renews and releases one Lease.
//!
//! Every write is a compare-and-swap. Others' Leases expire by our own clock, counted from when we
//! last saw them change, so clocks need not agree. Our own term is counted from when the renewal
//! was sent, and ends a fifth early.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use plimsoll_api::annotations::{MANAGED_BY, PLIMSOLL};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::LeaseTerm;
use super::lease::{duration_of, holder_of, term_length};
use crate::k8s::{Action, Client, Driver, Error, Reconciler, Tracked, batching, path};

const FIELD_MANAGER: &str = "plimsoll-lease";
/// The content can change with time alone, so it is polled while it may.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Who we are to other replicas.
#[derive(Clone)]
pub struct Identity {
    /// It has no limit on concurrency, so that no backlog can cost us a Lease.
    pub client: Client,
    pub name: String,
    pub lease_duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    Hold,
    Yield,
    /// Yield, and return once that is stored.
    Resign,
}

/// What a Lease says, besides who holds it.
pub trait LeaseContent {
    /// Sees the Lease before a term's first write, so that nothing is claimed from an earlier term.
    fn start_term(&self, _earlier: Option<&Lease>) {}

    /// As of now. Every renewal carries them.
    fn annotations(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// Whether `stored` must be written before its next renewal is due.
    fn is_outdated(&self, _stored: &Lease) -> bool {
        false
    }

    /// Stays pending for as long as `stored` is sure not to be outdated, which spares a fleet at rest the polling.
    fn while_steady<'a>(&'a self, _stored: &'a Lease) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {})
    }
}

/// When a Lease was last seen to change.
#[derive(Default)]
pub struct LastChange(Option<(Option<String>, Instant)>);

impl LastChange {
    pub fn expiry(&mut self, lease: &Lease) -> Instant {
        self.0.take_if(|(seen, _)| *seen != lease.resource_version());
        let (_, seen_at) = self.0.get_or_insert_with(|| (lease.resource_version(), Instant::now()));
        *seen_at + duration_of(lease)
    }
}

pub struct Holder<'a> {
    pub identity: &'a Identity,
    pub lease: Tracked<Lease>,
    pub labels: BTreeMap<String, String>,
    pub claim: watch::Receiver<Claim>,
    pub content: &'a dyn LeaseContent,
    pub term: &'a LeaseTerm,
}

impl Holder<'_> {
    pub async fn run(self) {
        let driver = Driver::new("lease").max_backoff(self.identity.lease_duration / 3);
        let mut reconciler =
            LeaseReconciler { holder: self, last_change: LastChange::default(), renew_at: Instant::now() };
        driver.run_until_stopped(&mut reconciler).await;
    }

    async fn write(&self, read: Option<&Lease>, wanted: &Lease) -> Result<(), Error> {
        let client = &self.identity.client;
        let write = async {
            match read {
                Some(read) => self.lease.update(client, FIELD_MANAGER, read, wanted).await.map(drop),
                None => {
                    let leases = path::collection::<Lease>(&self.lease.key().namespace);
                    client.create(&leases, FIELD_MANAGER, &json!(wanted)).await.map(drop)
                }
            }
        };
        let next_renewal = Instant::now() + self.identity.lease_duration / 3;
        let deadline = self.term.deadline().map_or(next_renewal, |end| end.min(next_renewal));
        timeout_at(deadline, write).await.unwrap_or(Err(Error::Timeout))
    }

    fn renewed(&self, read: Option<&Lease>) -> Lease {
        let mut lease = read.cloned().unwrap_or_default();
        lease.metadata.name = Some(self.lease.key().name.clone());
        lease.labels_mut().extend(self.labels.clone());
        lease.labels_mut().insert(MANAGED_BY.into(), PLIMSOLL.into());
        lease.annotations_mut().extend(self.content.annotations());
        let now = Some(MicroTime(Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() != Some(&self.identity.name) {
            spec.holder_identity = Some(self.identity.name.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.identity.lease_duration.as_secs_f64().ceil() as i32);
        lease
    }
}

struct LeaseReconciler<'a> {
    holder: Holder<'a>,
    last_change: LastChange,
    renew_at: Instant,
}

impl Reconciler for LeaseReconciler<'_> {
    type Error = Error;

    async fn reconcile(&mut self) -> Result<Action, Error> {
        let claim = *self.holder.claim.borrow_and_update();
        let read = self.holder.lease.read();
        let read = read.as_ref().map(|lease| &lease.object);
        let is_ours = read.and_then(holder_of) == Some(&self.holder.identity.name);
        let others = read.filter(|lease| !is_ours && holder_of(lease).is_some());
        let others_until = others.map(|lease| self.last_change.expiry(lease));

        let was_held = self.holder.term.is_held();
        // Work stops before the release is sent.
        if others.is_some() || claim != Claim::Hold || !was_held {
            self.holder.term.end();
        }
        match (claim, read) {
            (Claim::Hold, _) if others_until > Some(Instant::now()) => {
                Ok(Action::await_change().requeue_at(others_until))
            }
            (Claim::Hold, _) => self.hold(read, is_ours).await,
            (Claim::Yield | Claim::Resign, Some(read)) if is_ours => self.release(read, was_held).await,
            (Claim::Yield, _) => Ok(Action::await_change()),
            (Claim::Resign, _) => Ok(Action::stop()),
        }
    }

    async fn changed(&mut self) {
        let Holder { lease, claim, content, term, .. } = &mut self.holder;
        let stored = lease.peek();
        let needs_attention = async {
            // Without a term there is nothing to keep current, and no work to stop.
            if !term.is_held() {
                return std::future::pending().await;
            }
            loop {
                if let Some((stored, end)) = stored.as_ref().zip(term.deadline()) {
                    _ = timeout_at(end, content.while_steady(stored)).await;
                }
                sleep_until(batching::next_tick(POLL_INTERVAL)).await;
                if !term.is_held() || stored.as_ref().is_some_and(|stored| content.is_outdated(stored)) {
                    return;
                }
            }
        };
        tokio::select! {
            () = lease.changed() => {}
            Ok(()) = claim.changed() => {}
            () = needs_attention => {}
        }
    }
}

impl LeaseReconciler<'_> {
    async fn hold(&mut self, read: Option<&Lease>, is_ours: bool) -> Result<Action, Error> {
        let holder = &self.holder;
        let is_current = read.is_none_or(|lease| is_ours && !holder.content.is_outdated(lease));
        if !holder.term.is_held() {
            holder.content.start_term(read);
        } else if is_current && Instant::now() < self.renew_at {
            return Ok(Action::await_change().requeue_at(self.renew_at));
        }
        let (sent, next_renewal) = (Instant::now(), batching::next_tick(holder.identity.lease_duration / 3));
        holder.write(read, &holder.renewed(read)).await?;
        holder.term.extend(sent + term_length(holder.identity.lease_duration));
        self.renew_at = next_renewal;
        Ok(Action::await_change().requeue_at(self.renew_at).wrote(true))
    }

    async fn release(&self, read: &Lease, was_held: bool) -> Result<Action, Error> {
        // A last renewal gives the next holder a whole duration in which to confirm the clusters.
        let mut released = if was_held { self.holder.renewed(Some(read)) } else { read.clone() };
        released.spec.get_or_insert_default().holder_identity = None;
        self.holder.write(Some(read), &released).await?;
        Ok(Action::await_change().wrote(true))
    }
}
