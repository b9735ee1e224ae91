//! One manager among several: announces itself, and holds its share of the shards.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use futures::StreamExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use prometheus::IntGaugeVec;
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::assignment::assign;
use super::confirmations::Now;
use super::holder::LastChange;
use super::lease::{NAMESPACES, Scope, UNCONFIRMED, UNSERVED, holder_of, is_member};
use super::{Claim, Confirmations, Holder, Identity, LeaseContent, LeaseTerm, SHARDS, Unserved, unserved};
use crate::k8s::{Index, Key, batching, path, write};
use crate::telemetry::series::{Gauge, Series};

/// At the start, the Leases that unlock work go first.
const IDLE_SHARD_DELAY: Duration = Duration::from_secs(1);
/// Deleting an abandoned Lease must not hold up a change of members.
const DELETE_TIMEOUT: Duration = Duration::from_secs(1);
/// An export takes a pass over every cluster, and a busy fleet's Leases change many times a second.
const EXPORT_INTERVAL: Duration = Duration::from_millis(500);

static OWNED: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    prometheus::register_int_gauge_vec!(
        "plimsoll_shards_owned",
        "How many of the 16 shards this replica holds.",
        &["scope"]
    )
    .expect("the metric's name is valid, and registered once")
});

static UNSERVED_SERIES: Gauge = Gauge {
    name: "plimsoll_discovery_unserved",
    help: "1 for each source that has no HostedCluster, and for each kind that cannot be listed.",
    labels: &["provider", "reason"],
};

/// What a shard's Lease and its clusters' tasks share.
pub struct Shard {
    pub term: LeaseTerm,
    pub confirmations: Confirmations,
}

pub struct Replica<'a> {
    pub identity: &'a Identity,
    pub scope: &'a Scope,
    /// The scope's Leases, already filled.
    pub leases: &'a Rc<Index<Lease>>,
    /// Notified whenever `leases` changes.
    pub leases_changed: &'a Notify,
    pub shards: &'a [Shard; SHARDS],
    /// Whether a cluster has been judged before.
    pub has_verdict: &'a dyn Fn(&Key) -> bool,
    /// What discovery has missed in a shard. `None` while it is off.
    pub unserved: &'a dyn Fn(usize) -> Option<Vec<Unserved>>,
}

struct ShardContent<'a> {
    replica: &'a Replica<'a>,
    number: usize,
    confirmations: &'a Confirmations,
}

impl ShardContent<'_> {
    fn unserved(&self) -> String {
        (self.replica.unserved)(self.number).map(unserved::to_annotation).unwrap_or_default()
    }
}

impl LeaseContent for ShardContent<'_> {
    fn start_term(&self, earlier: Option<&Lease>) {
        self.confirmations.inherit(earlier, self.replica.has_verdict, Now::get());
    }

    fn annotations(&self) -> BTreeMap<String, String> {
        BTreeMap::from([
            (NAMESPACES.into(), self.replica.scope.namespaces.clone()),
            (UNSERVED.into(), self.unserved()),
            (UNCONFIRMED.into(), json!(self.confirmations.listed(Now::get())).to_string()),
        ])
    }

    fn is_outdated(&self, stored: &Lease) -> bool {
        self.confirmations.differ_from(stored, Now::get())
            || stored.annotations().get(UNSERVED) != Some(&self.unserved())
    }

    fn while_steady<'a>(&'a self, stored: &'a Lease) -> LocalBoxFuture<'a, ()> {
        match self.replica.discovers(self.number) {
            true => Box::pin(async {}),
            false => Box::pin(self.confirmations.while_steady(stored)),
        }
    }
}

/// A member's Lease says only that it is alive.
struct MemberContent;

impl LeaseContent for MemberContent {
    fn while_steady<'a>(&'a self, _stored: &'a Lease) -> LocalBoxFuture<'a, ()> {
        Box::pin(std::future::pending())
    }
}

impl Replica<'_> {
    /// Runs until `stop` completes, and then hands everything back.
    pub async fn run(&self, stop: impl Future<Output = ()>) {
        let claims: [_; SHARDS] = std::array::from_fn(|_| watch::Sender::new(Claim::Yield));
        let membership = watch::Sender::new(Claim::Hold);

        let holders = (0..SHARDS).map(|shard| self.hold_shard(shard, claims[shard].subscribe()));
        // Unlike `join_all`, it polls only the holder that was woken.
        let holders = FuturesUnordered::from_iter(holders).count();
        let claim_until_stopped = async {
            tokio::select! { () = stop => {}, () = self.claim_our_share(&claims) => {} }
            for claim in claims.iter().chain([&membership]) {
                claim.send_replace(Claim::Resign);
            }
        };
        tokio::join!(biased; claim_until_stopped, holders, self.hold_membership(membership.subscribe()));
    }

    fn discovers(&self, shard: usize) -> bool {
        (self.unserved)(shard).is_some()
    }

    async fn hold_shard(&self, number: usize, mut claim: watch::Receiver<Claim>) {
        let shard = &self.shards[number];
        // Until it is held, any shard could hide a cluster that has yet to be discovered.
        if !self.discovers(number) {
            tokio::select! {
                biased;
                () = shard.confirmations.has_clusters() => {}
                _ = claim.wait_for(|claim| *claim == Claim::Resign) => {}
                () = sleep(IDLE_SHARD_DELAY) => {}
            }
        }
        let holder = Holder {
            identity: self.identity,
            lease: self.leases.track(&self.scope.shard_lease(number)),
            labels: self.scope.labels("shard"),
            claim,
            content: &ShardContent { replica: self, number, confirmations: &shard.confirmations },
            term: &shard.term,
        };
        holder.run().await;
    }

    async fn hold_membership(&self, claim: watch::Receiver<Claim>) {
        let member = self.scope.member_lease(&self.identity.name);
        let holder = Holder {
            identity: self.identity,
            lease: self.leases.track(&member),
            labels: self.scope.labels("member"),
            claim,
            content: &MemberContent,
            term: &LeaseTerm::vacant(),
        };
        holder.run().await;
        _ = self.identity.client.delete(&path::object::<Lease>(&member), None).await;
    }

    /// Keeps our claims equal to our share among the members that are alive.
    async fn claim_our_share(&self, claims: &[watch::Sender<Claim>; SHARDS]) {
        let mut last_changes = BTreeMap::<String, LastChange>::new();
        let mut last_members = Vec::new();
        let (mut series, mut export_at) = (Vec::new(), Instant::now());
        loop {
            let mut others = self.leases.all("");
            others.retain(|lease| is_member(lease) && holder_of(lease) != Some(&self.identity.name));
            last_changes.retain(|name, _| others.iter().any(|lease| lease.name_any() == *name));

            let now = Instant::now();
            let mut members = vec![self.identity.name.clone()];
            let mut abandoned = None;
            // For the metrics, in case no Lease can be written.
            let mut wake_at = batching::next_tick(self.identity.lease_duration / 3);
            for lease in &others {
                let expiry = last_changes.entry(lease.name_any()).or_default().expiry(lease);
                if expiry + self.identity.lease_duration <= now {
                    abandoned = Some(lease);
                } else if let Some(holder) = holder_of(lease).filter(|_| expiry > now) {
                    members.push(holder.to_owned());
                    wake_at = wake_at.min(expiry);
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
            if now >= export_at {
                self.export(&mut series);
                export_at = now + EXPORT_INTERVAL;
            } else {
                wake_at = wake_at.min(export_at);
            }

            // Left by a killed replica. One that was only cut off creates its Lease again.
            if let Some(lease) = abandoned {
                _ = timeout_at(
                    wake_at.min(now + DELETE_TIMEOUT),
                    write::delete(&self.identity.client, &lease.object),
                )
                .await;
            }
            _ = timeout_at(wake_at, self.leases_changed.notified()).await;
        }
    }

    fn export(&self, series: &mut Vec<Series>) {
        let own = (0..SHARDS).filter(|shard| self.shards[*shard].term.is_held());
        series.clear();
        for entry in own.filter_map(self.unserved).flatten() {
            let one = Series::new(&entry.namespace, &entry.name);
            one.replace([UNSERVED_SERIES.sample(&[&entry.provider, entry.cause.reason()], 1)]);
            series.push(one);
        }
        let held = self.shards.iter().filter(|shard| shard.term.is_held()).count();
        OWNED.with_label_values(&[&self.scope.id]).set(held as i64);
        for shard in self.shards {
            shard.confirmations.export(shard.term.is_held());
        }
    }
}
