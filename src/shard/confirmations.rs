//! Which of a shard's clusters have a stored status that their task has recently confirmed.
//!
//! A live Lease says only that a manager runs. So each cluster's task keeps confirming, for a
//! limited time, and the Lease lists every cluster whose confirmation has run out or is about to.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::lease::{Listed, duration_of, listed_on, renewed_at};
use crate::k8s::Key;
use crate::telemetry::series::{Gauge, Series};

/// The longest that the last holder's confirmations stand, whatever the Lease's duration.
const MAX_HANDOVER: Duration = Duration::from_secs(15);
/// The Lease is written out of turn only if readers would otherwise be misled within this.
const LOOK_AHEAD: Duration = Duration::from_secs(3);
const MAX_SHORT_LIST: usize = 32;
/// In a longer list, as behind a large wave's writes, stale clusters that are confirmed again share a write this often.
/// Otherwise both the number of writes and their size would grow with the fleet.
const LONG_LIST_INTERVAL: Duration = Duration::from_secs(5);

static SERIES: Gauge = Gauge {
    name: "plimsoll_hostedcluster_unconfirmed",
    help: "1 while the manager cannot confirm that the cluster's stored status is current.",
    labels: &[],
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Confirmed {
    /// The stored status matched what the task saw, and holds until then. The Lease lists the
    /// cluster only once that time has passed, so a fleet at rest is not listed at all.
    Until(Instant),
    /// A write or a first read is outstanding, and must be done by then. The Lease lists that time in
    /// advance, so the deadline holds even if the Lease cannot be written again.
    Deadline(Instant),
    /// Not confirmed, and the stored status itself says so. The Lease has nothing to add.
    StatusIsUnknown,
}

/// One cluster's entry, which its task keeps renewing.
#[derive(Clone)]
pub struct Confirmation {
    state: Rc<Cell<Confirmed>>,
    /// The shard's.
    changed: Rc<Notify>,
}

impl Confirmation {
    pub fn set(&self, confirmed: Confirmed) {
        match (self.state.replace(confirmed), confirmed) {
            (Confirmed::Until(was), Confirmed::Until(is)) if was <= is => {}
            (was, is) if was == is => {}
            _ => self.changed.notify_one(),
        }
    }

    /// Makes it end by `deadline` at the latest. It never extends or restores one.
    pub fn end_by(&self, deadline: Instant) {
        self.set(match self.state.get() {
            Confirmed::Until(end) | Confirmed::Deadline(end) => Confirmed::Deadline(end.min(deadline)),
            Confirmed::StatusIsUnknown => Confirmed::Deadline(Instant::now()),
        });
    }

    pub fn has_deadline(&self) -> bool {
        matches!(self.state.get(), Confirmed::Deadline(_))
    }

    fn listed_time(&self, now: Instant) -> Option<Instant> {
        match self.state.get() {
            Confirmed::Until(end) => (end <= now).then_some(end),
            Confirmed::Deadline(end) => Some(end),
            Confirmed::StatusIsUnknown => None,
        }
    }

    pub fn holds(&self, now: Instant) -> bool {
        matches!(self.state.get(), Confirmed::Until(end) | Confirmed::Deadline(end) if now < end)
    }
}

struct Entry {
    confirmation: Confirmation,
    /// Present while the cluster is exported as unconfirmed.
    series: Option<Series>,
}

/// One moment on both clocks. Confirmations use the monotonic one, and Leases the wall clock.
#[derive(Clone, Copy)]
pub(super) struct Now {
    instant: Instant,
    wall: Timestamp,
}

impl Now {
    pub fn get() -> Self {
        Self { instant: Instant::now(), wall: Timestamp::now() }
    }

    fn on_wall_clock(self, at: Instant) -> Timestamp {
        let ahead = self.wall.checked_add(at.saturating_duration_since(self.instant));
        ahead
            .and_then(|time| time.checked_sub(self.instant.saturating_duration_since(at)))
            .unwrap_or_default()
    }

    /// A time in the past counts as now.
    fn time_until(self, time: Timestamp) -> Duration {
        time.duration_since(self.wall).try_into().unwrap_or_default()
    }
}

/// Every cluster of one shard, whether or not its task runs.
#[derive(Default)]
pub struct Confirmations {
    entries: RefCell<BTreeMap<Key, Entry>>,
    /// Notified of a new entry, and of any change but a renewal.
    changed: Rc<Notify>,
}

impl Confirmations {
    /// The cluster's entry. A new one confirms nothing.
    pub fn entry(&self, cluster: &Key, has_verdict: bool) -> Confirmation {
        let mut entries = self.entries.borrow_mut();
        let entry = entries.entry(cluster.clone()).or_insert_with(|| {
            let state =
                if has_verdict { Confirmed::Deadline(Instant::now()) } else { Confirmed::StatusIsUnknown };
            self.changed.notify_one();
            let confirmation =
                Confirmation { state: Rc::new(Cell::new(state)), changed: self.changed.clone() };
            Entry { confirmation, series: None }
        });
        entry.confirmation.clone()
    }

    pub fn remove(&self, cluster: &Key) {
        self.entries.borrow_mut().remove(cluster);
    }

    /// Starts a term. What the `earlier` Lease confirmed stands until that Lease would have run out,
    /// so that a handover is no outage and a crash loop prolongs nothing.
    pub(super) fn inherit(&self, earlier: Option<&Lease>, has_verdict: impl Fn(&Key) -> bool, now: Now) {
        let listed = earlier.and_then(listed_on);
        let lease_end = earlier.and_then(|lease| renewed_at(lease)?.checked_add(duration_of(lease)).ok());
        for (cluster, entry) in self.entries.borrow().iter() {
            let end = listed.as_ref().zip(lease_end).map(|(listed, lease_end)| {
                listed.get(&cluster.to_string()).map_or(lease_end, |listed| lease_end.min(*listed))
            });
            let time_left = end.map_or(Duration::ZERO, |end| now.time_until(end).min(MAX_HANDOVER));
            entry.confirmation.set(if has_verdict(cluster) {
                Confirmed::Deadline(now.instant + time_left)
            } else {
                Confirmed::StatusIsUnknown
            });
        }
    }

    pub(super) fn listed(&self, now: Now) -> Listed {
        let entries = self.entries.borrow();
        let listed = entries.iter().filter_map(|(cluster, entry)| {
            let time = entry.confirmation.listed_time(now.instant)?;
            Some((cluster.to_string(), now.on_wall_clock(time)))
        });
        listed.collect()
    }

    /// Whether readers of `lease` would soon come to other answers than they should.
    pub(super) fn differ_from(&self, lease: &Lease, now: Now) -> bool {
        let soon = now.on_wall_clock(now.instant + LOOK_AHEAD);
        let Some(stored) = listed_on(lease) else { return true };
        let wanted = self.listed(now);
        let is_stale = |listed: &Listed, cluster, time| listed.get(cluster).is_some_and(|from| *from <= time);
        let next_write = renewed_at(lease).and_then(|renewed| renewed.checked_add(LONG_LIST_INTERVAL).ok());
        let holds_back = stored.len() > MAX_SHORT_LIST && next_write.is_some_and(|next| now.wall < next);
        let differs = |cluster| {
            // Readers who call it stale for a little longer are safe.
            let can_wait = holds_back && is_stale(&stored, cluster, now.wall);
            let differs_at = |time| is_stale(&stored, cluster, time) != is_stale(&wanted, cluster, time);
            !can_wait && (differs_at(now.wall) || differs_at(soon))
        };
        stored.keys().chain(wanted.keys()).any(differs)
    }

    /// Stays pending while `lease` lists no cluster, and there is none to list.
    pub(super) async fn while_steady(&self, lease: &Lease) {
        if listed_on(lease).is_none_or(|listed| !listed.is_empty()) {
            return;
        }
        let listed_from = |entry: &Entry| match entry.confirmation.state.get() {
            Confirmed::Until(end) => Some(end),
            Confirmed::Deadline(_) => Some(Instant::now()),
            Confirmed::StatusIsUnknown => None,
        };
        let first = self.entries.borrow().values().filter_map(listed_from).min();
        match first {
            Some(first) => _ = timeout_at(first, self.changed.notified()).await,
            None => self.changed.notified().await,
        }
    }

    /// Completes once the shard has a cluster.
    pub(super) async fn has_clusters(&self) {
        while self.entries.borrow().is_empty() {
            self.changed.notified().await;
        }
    }

    /// From here and not from the clusters' tasks, because those may be what is stuck.
    pub(super) fn export(&self, is_held: bool) {
        let now = Instant::now();
        for (cluster, entry) in self.entries.borrow_mut().iter_mut() {
            if !is_held || entry.confirmation.holds(now) {
                entry.series = None;
            } else if entry.series.is_none() {
                let series = Series::new(&cluster.namespace, &cluster.name);
                series.replace([SERIES.sample(&[], 1)]);
                entry.series = Some(series);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::shard::lease::UNCONFIRMED;

    fn time(second: i64) -> Timestamp {
        Timestamp::from_second(1000 + second).unwrap()
    }

    fn now() -> Now {
        Now { instant: Instant::now(), wall: time(0) }
    }

    fn lease(renewed: i64, listed: &[(&str, i64)]) -> Lease {
        let listed: Listed =
            listed.iter().map(|(name, second)| (format!("ns/{name}"), time(*second))).collect();
        let spec = json!({"renewTime": time(renewed), "leaseDurationSeconds": 15});
        let lease =
            json!({"metadata": {"annotations": {UNCONFIRMED: json!(listed).to_string()}}, "spec": spec});
        serde_json::from_value(lease).unwrap()
    }

    /// A shard of the one cluster `ns/a`.
    fn shard() -> (Confirmations, Confirmation) {
        let confirmations = Confirmations::default();
        let confirmation = confirmations.entry(&Key::new("ns", "a"), true);
        (confirmations, confirmation)
    }

    fn listed_second(confirmations: &Confirmations, now: Now) -> Option<i64> {
        confirmations.listed(now).get("ns/a").map(|listed| listed.as_second() - time(0).as_second())
    }

    #[tokio::test(start_paused = true)]
    async fn a_cluster_is_listed_unless_its_task_keeps_confirming() {
        let (confirmations, confirmation) = shard();
        assert_eq!(listed_second(&confirmations, now()), Some(0));

        confirmation.set(Confirmed::Until(Instant::now() + Duration::from_secs(60)));
        assert_eq!(listed_second(&confirmations, now()), None);
        tokio::time::advance(Duration::from_secs(61)).await;
        assert_eq!(listed_second(&confirmations, now()), Some(-1));

        confirmation.set(Confirmed::Until(Instant::now() + Duration::from_secs(60)));
        for deadline in [10, 20] {
            confirmation.end_by(Instant::now() + Duration::from_secs(deadline));
            assert_eq!(listed_second(&confirmations, now()), Some(10));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_term_inherits_no_more_than_the_last_lease_promised() {
        for (case, earlier, has_verdict, second) in [
            ("a handover", Some(lease(-1, &[])), true, Some(14)),
            ("a crash loop", Some(lease(-1, &[("a", 4)])), true, Some(4)),
            ("an outage", Some(lease(-3600, &[])), true, Some(0)),
            ("a clock that is ahead", Some(lease(3600, &[])), true, Some(15)),
            ("no Lease", None, true, Some(0)),
            ("no verdict to distrust", None, false, None),
        ] {
            let (confirmations, _) = shard();
            confirmations.inherit(earlier.as_ref(), |_| has_verdict, now());
            assert_eq!(listed_second(&confirmations, now()), second, "{case}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_lease_is_written_out_of_turn_only_when_it_is_about_to_mislead() {
        let after = |seconds| Instant::now() + Duration::from_secs(seconds);
        for (confirmed, stored, differs) in [
            (Confirmed::Deadline(after(9)), None, false),
            (Confirmed::Deadline(after(2)), None, true),
            (Confirmed::Deadline(after(2)), Some(2), false),
            (Confirmed::Deadline(after(0)), Some(2), true),
            (Confirmed::Until(after(60)), Some(9), false),
            (Confirmed::Until(after(60)), Some(2), true),
            (Confirmed::Until(after(60)), Some(-5), true),
            (Confirmed::Until(after(0)), None, true),
        ] {
            let (confirmations, confirmation) = shard();
            confirmation.set(confirmed);
            let stored = lease(0, &Vec::from_iter(stored.map(|second| ("a", second))));
            assert_eq!(confirmations.differ_from(&stored, now()), differs, "{confirmed:?} {stored:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_recovery_of_a_stale_cluster_waits_in_a_long_list() {
        let others = Vec::from_iter((0..=MAX_SHORT_LIST).map(|n| n.to_string()));
        let [confirmed, stale] =
            [60, 0].map(|left| Confirmed::Until(Instant::now() + Duration::from_secs(left)));
        for (case, state, listed, renewed, differs) in [
            ("it recovers", confirmed, Some(-9), -4, false),
            ("it has waited", confirmed, Some(-9), -5, true),
            ("it is confirmed in time, as after a takeover", confirmed, Some(2), 0, true),
            ("it turns stale", stale, None, 0, true),
        ] {
            let (confirmations, confirmation) = shard();
            confirmation.set(state);
            let stored =
                others.iter().map(|name| (name.as_str(), -9)).chain(listed.map(|second| ("a", second)));
            let stored = lease(renewed, &Vec::from_iter(stored));
            assert_eq!(confirmations.differ_from(&stored, now()), differs, "{case}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_lease_is_looked_at_again_as_soon_as_it_could_mislead() {
        type Change = fn(&Confirmations, &Confirmation);
        fn after(seconds: u64) -> Instant {
            Instant::now() + Duration::from_secs(seconds)
        }
        type Case = (&'static str, &'static [(&'static str, i64)], Change, u64);
        let cases: [Case; 6] = [
            ("nothing renews it", &[], |_, _| {}, 60),
            ("a renewal", &[], |_, own| own.set(Confirmed::Until(after(90))), 60),
            ("an earlier end", &[], |_, own| own.set(Confirmed::Until(after(9))), 5),
            ("a deadline", &[], |_, own| own.end_by(after(90)), 5),
            ("a new cluster", &[], |all, _| _ = all.entry(&Key::new("ns", "b"), true), 5),
            ("it is still listed", &[("a", 9)], |_, _| {}, 0),
        ];
        for (case, listed, change, seconds) in cases {
            let ((confirmations, confirmation), stored) = (shard(), lease(0, listed));
            confirmation.set(Confirmed::Until(after(60)));
            confirmations.changed.notified().await;
            let started = Instant::now();
            let change_later = async {
                tokio::time::sleep_until(after(5)).await;
                change(&confirmations, &confirmation);
            };
            let wait = async {
                confirmations.while_steady(&stored).await;
                started.elapsed().as_secs()
            };
            assert_eq!(tokio::join!(wait, change_later).0, seconds, "{case}");
        }
    }
}
