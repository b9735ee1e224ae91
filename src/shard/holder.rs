//! Takes, renews and releases one Lease.
//!
//! Every write is a compare-and-swap. Others' Leases expire by our own clock, counted from when we
//! last saw them change, so clocks need not agree. Our own term is counted from when the renewal
//! was sent, and ends a fifth early.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use plimsoll_api::annotations::{MANAGED_BY, PLIMSOLL};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::Tenure;
use crate::k8s::{Client, Error, Pacer, Tracked, path};

const FIELD_MANAGER: &str = "plimsoll-lease";

/// Who we are to other replicas.
#[derive(Clone)]
pub struct Identity {
    /// On no lane, so that no backlog can cost us a Lease.
    pub client: Client,
    pub name: String,
    pub lease_duration: Duration,
}

/// The annotations of a Lease that we hold.
pub type Notes = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    Hold,
    Yield,
    /// Yield, and return once that is stored.
    Resign,
}

pub fn holder_of(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

pub fn duration_of(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    Duration::from_secs(seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0))
}

/// When a Lease was last seen to change.
#[derive(Default)]
pub struct Sighting(Option<(Option<String>, Instant)>);

impl Sighting {
    pub fn expiry(&mut self, lease: &Lease) -> Instant {
        self.0.take_if(|(seen, _)| *seen != lease.resource_version());
        self.0.get_or_insert_with(|| (lease.resource_version(), Instant::now())).1 + duration_of(lease)
    }
}

pub struct Holder<'a> {
    pub identity: &'a Identity,
    pub lease: Tracked<Lease>,
    pub labels: BTreeMap<String, String>,
    pub claim: watch::Receiver<Claim>,
    pub notes: watch::Receiver<Notes>,
    /// Sees the Lease before a term's first write, to set notes that claim nothing from an earlier term.
    pub before_term: &'a dyn Fn(Option<&Lease>),
    pub tenure: &'a Tenure,
}

impl Holder<'_> {
    pub async fn run(mut self) {
        let (mut sighting, mut pacer, mut renew_at) =
            (Sighting::default(), Pacer::new("lease"), Instant::now());
        let duration = self.identity.lease_duration;
        loop {
            let (claim, read, now) = (*self.claim.borrow_and_update(), self.lease.read(), Instant::now());
            let read = read.as_ref().map(|lease| &lease.object);
            let holder = read.and_then(holder_of);
            let is_ours = holder == Some(&self.identity.name);
            let others_until =
                read.filter(|_| holder.is_some() && !is_ours).map(|lease| sighting.expiry(lease));
            // Work stops before the release is sent.
            if others_until.is_some() || claim != Claim::Hold || self.tenure.deadline().is_none() {
                self.tenure.end();
            }

            let (wanted, mut wake_at) = match claim {
                Claim::Hold if others_until.is_some_and(|until| until > now) => (None, others_until),
                Claim::Hold => {
                    if !self.tenure.is_held() {
                        (self.before_term)(read);
                    }
                    let notes = self.notes.borrow_and_update().clone();
                    let is_current = self.tenure.is_held()
                        && now < renew_at
                        && read.is_none_or(|lease| is_ours && has(lease, &notes));
                    if is_current { (None, Some(renew_at)) } else { (Some(self.held(read, notes)), None) }
                }
                Claim::Yield | Claim::Resign if is_ours => (read.cloned().map(released), None),
                Claim::Yield => (None, None),
                Claim::Resign => return,
            };
            if let Some(wanted) = wanted {
                pacer.begin().await;
                let sent = Instant::now();
                let deadline =
                    self.tenure.deadline().map_or(sent + duration / 3, |end| end.min(sent + duration / 3));
                let outcome =
                    timeout_at(deadline, self.write(read, &wanted)).await.unwrap_or(Err(Error::Timeout));
                if outcome.is_ok() && claim == Claim::Hold {
                    self.tenure.extend(sent + duration * 4 / 5);
                    renew_at = sent + duration / 3;
                    wake_at = Some(renew_at);
                }
                pacer.end(&outcome);
            } else {
                pacer.forget_failure();
            }
            tokio::select! {
                () = self.lease.changed() => {}
                Ok(()) = self.claim.changed() => {}
                Ok(()) = self.notes.changed() => {}
                () = pacer.due(wake_at.into_iter().chain(self.tenure.deadline()).min()) => {}
            }
        }
    }

    async fn write(&self, read: Option<&Lease>, wanted: &Lease) -> Result<bool, Error> {
        let client = &self.identity.client;
        match read {
            Some(read) => self.lease.update(client, FIELD_MANAGER, read, wanted).await,
            None => client
                .create(
                    &path::collection::<Lease>(&self.lease.key().namespace),
                    FIELD_MANAGER,
                    &json!(wanted),
                )
                .await
                .map(|_| true),
        }
    }

    fn held(&self, read: Option<&Lease>, notes: Notes) -> Lease {
        let mut lease = read.cloned().unwrap_or_default();
        lease.metadata.name = Some(self.lease.key().name.clone());
        lease
            .labels_mut()
            .extend(self.labels.clone().into_iter().chain([(MANAGED_BY.into(), PLIMSOLL.into())]));
        lease.annotations_mut().extend(notes);
        let (spec, now) = (lease.spec.get_or_insert_default(), Some(MicroTime(Timestamp::now())));
        if spec.holder_identity.replace(self.identity.name.clone()).as_ref() != Some(&self.identity.name) {
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.identity.lease_duration.as_secs_f64().ceil() as i32);
        lease
    }
}

fn has(lease: &Lease, notes: &Notes) -> bool {
    notes.iter().all(|(key, value)| lease.annotations().get(key) == Some(value))
}

fn released(mut lease: Lease) -> Lease {
    lease.spec.get_or_insert_default().holder_identity = None;
    lease
}
