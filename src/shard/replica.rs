//! One manager among several: announces itself, and holds its share of the shards.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use prometheus::IntGaugeVec;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::assignment::assign;
use super::doubts::UNCONFIRMED;
use super::holder::{Sighting, holder_of};
use super::{Claim, Doubts, Holder, Identity, Notes, ROLE, SHARDS, Tenure};
use crate::k8s::{Index, Key, path, write};
use crate::text::sha256;

/// Label: tells apart installations that serve different namespaces.
const SCOPE: &str = "plimsoll.dev/scope";
/// Annotation on a shard's Lease: the namespaces that it covers. Empty means all.
pub(super) const NAMESPACES: &str = "plimsoll.dev/namespaces";
/// At the start, the Leases that unlock work go first.
const IDLE_SHARD_DELAY: Duration = Duration::from_millis(250);

/// A shard's doubts end one by one, and each change of its notes costs a write.
const NOTES_INTERVAL: Duration = Duration::from_millis(500);

static OWNED: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    prometheus::register_int_gauge_vec!(
        "plimsoll_shards_owned",
        "How many of the 16 shards this replica holds.",
        &["scope"]
    )
    .expect("the metric's name is valid, and registered once")
});

/// The replicas that serve the same namespaces, and share one set of Leases.
pub struct Scope {
    lease_namespace: String,
    namespaces: String,
    id: String,
}

impl Scope {
    /// `namespaces` must be sorted.
    pub fn new(lease_namespace: &str, namespaces: &[String]) -> Self {
        let namespaces = namespaces.join(",");
        let id = if namespaces.is_empty() { "all".into() } else { sha256(&namespaces)[..8].into() };
        Self { lease_namespace: lease_namespace.into(), namespaces, id }
    }

    /// Selects this scope's Leases.
    pub fn path(&self) -> String {
        path::with(
            &path::collection::<Lease>(&self.lease_namespace),
            "labelSelector",
            &format!("{SCOPE}={}", self.id),
        )
    }

    fn labels(&self, role: &str) -> BTreeMap<String, String> {
        BTreeMap::from([(ROLE.into(), role.into()), (SCOPE.into(), self.id.clone())])
    }

    fn key(&self, suffix: &str) -> Key {
        Key::new(&self.lease_namespace, format!("plimsoll-{}-{suffix}", self.id))
    }
}

pub(super) fn shard_suffix(shard: usize) -> String {
    format!("shard-{shard}")
}

/// What a shard's Lease and its clusters' tasks share.
pub struct Shard {
    pub tenure: Tenure,
    pub doubts: Doubts,
}

pub struct Replica<'a> {
    pub identity: &'a Identity,
    pub scope: &'a Scope,
    /// The scope's Leases, already filled.
    pub leases: &'a Rc<Index<Lease>>,
    /// Notified whenever `leases` changes.
    pub leases_changed: &'a Notify,
    pub shards: &'a [Shard; SHARDS],
    /// The clusters of a shard that have been judged before.
    pub judged_in: &'a dyn Fn(usize) -> Vec<Key>,
    pub grace: Duration,
}

impl Replica<'_> {
    /// Runs until `stop` completes, and then hands everything back.
    pub async fn run(&self, has_work: [bool; SHARDS], stop: impl Future<Output = ()>) {
        let claims: [_; SHARDS] = std::array::from_fn(|_| watch::Sender::new(Claim::Yield));
        let membership = watch::Sender::new(Claim::Hold);

        let holders = (0..SHARDS).map(async |shard| {
            if !has_work[shard] {
                sleep(IDLE_SHARD_DELAY).await;
            }
            self.hold_shard(shard, claims[shard].subscribe()).await;
        });
        // Unlike `join_all`, it polls only the holder that was woken.
        let holders = FuturesUnordered::from_iter(holders).count();
        let steer = async {
            tokio::select! { () = stop => {}, () = self.steer(&claims) => {} }
            claims.iter().chain([&membership]).for_each(|claim| _ = claim.send_replace(Claim::Resign));
        };
        tokio::join!(biased; steer, holders, self.belong(membership.subscribe()));
    }

    async fn hold_shard(&self, number: usize, claim: watch::Receiver<Claim>) {
        let (shard, notes) = (&self.shards[number], watch::Sender::default());
        let holder = Holder {
            identity: self.identity,
            lease: self.leases.track(&self.scope.key(&shard_suffix(number))),
            labels: self.scope.labels("shard"),
            claim,
            notes: notes.subscribe(),
            before_term: &|earlier| {
                shard.doubts.inherit(earlier, (self.judged_in)(number).into_iter(), self.grace);
                notes.send_replace(self.notes_on(shard));
            },
            tenure: &shard.tenure,
        };
        let keep_notes = async {
            loop {
                shard.doubts.changed.notified().await;
                sleep(NOTES_INTERVAL).await;
                notes.send_replace(self.notes_on(shard));
            }
        };
        tokio::select! { () = holder.run() => {}, () = keep_notes => {} }
    }

    async fn belong(&self, claim: watch::Receiver<Claim>) {
        let member = self.scope.key(&format!("member-{}", &sha256(&self.identity.name)[..10]));
        let holder = Holder {
            identity: self.identity,
            lease: self.leases.track(&member),
            labels: self.scope.labels("member"),
            claim,
            notes: watch::Sender::default().subscribe(),
            before_term: &|_| {},
            tenure: &Tenure::vacant(),
        };
        holder.run().await;
        _ = self.identity.client.delete(&path::object::<Lease>(&member), None).await;
    }

    fn notes_on(&self, shard: &Shard) -> Notes {
        Notes::from([
            (NAMESPACES.into(), self.scope.namespaces.clone()),
            (UNCONFIRMED.into(), shard.doubts.annotation()),
        ])
    }

    /// Keeps our claims equal to our share among the members that are alive.
    async fn steer(&self, claims: &[watch::Sender<Claim>; SHARDS]) {
        let (mut sightings, mut last_members) = (BTreeMap::<String, Sighting>::new(), Vec::new());
        loop {
            let mut others = self.leases.all("");
            others.retain(|lease| {
                lease.labels().get(ROLE).is_some_and(|role| role == "member")
                    && holder_of(lease) != Some(&self.identity.name)
            });
            sightings.retain(|name, _| others.iter().any(|lease| lease.name_any() == *name));

            let (now, mut members, mut dead) = (Instant::now(), vec![self.identity.name.clone()], None);
            let mut wake_at = now + Duration::from_secs(1);
            for lease in &others {
                match (sightings.entry(lease.name_any()).or_default().expiry(lease), holder_of(lease)) {
                    (expiry, _) if expiry + self.identity.lease_duration <= now => dead = Some(lease),
                    (expiry, Some(holder)) if expiry > now => {
                        members.push(holder.to_owned());
                        wake_at = wake_at.min(expiry);
                    }
                    _ => {}
                }
            }
            if members != last_members {
                tracing::info!(?members, "sharing the shards");
                let owners = assign(&members.iter().map(String::as_str).collect::<Vec<_>>());
                for (claim, owner) in claims.iter().zip(owners) {
                    claim.send_replace(if owner == Some(&self.identity.name) {
                        Claim::Hold
                    } else {
                        Claim::Yield
                    });
                }
                last_members = members;
            }
            OWNED
                .with_label_values(&[&self.scope.id])
                .set(self.shards.iter().filter(|shard| shard.tenure.is_held()).count() as i64);

            // Litter from a killed replica. One that was only cut off creates its Lease again.
            if let Some(lease) = dead {
                _ = tokio::time::timeout_at(wake_at, write::delete(&self.identity.client, &lease.object))
                    .await;
            }
            _ = tokio::time::timeout_at(wake_at, self.leases_changed.notified()).await;
        }
    }
}
