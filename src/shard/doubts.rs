//! The clusters of a shard whose stored census nobody is known to keep current.
//!
//! A live Lease says only that a manager runs. It may have started a moment ago, after a day's
//! outage, or be unable to store the Unknown that it has found. So the Lease names such clusters,
//! each with the time from which `status` and `check` must not believe it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::sync::Notify;

use crate::k8s::Key;

/// Annotation on a shard's Lease: a JSON map from `namespace/name` to a time.
pub(super) const UNCONFIRMED: &str = "plimsoll.dev/unconfirmed";

type Times = BTreeMap<String, Timestamp>;

#[derive(Default)]
pub struct Doubts {
    times: RefCell<Times>,
    pub(super) changed: Notify,
}

impl Doubts {
    pub fn on(lease: &Lease) -> Self {
        let stored = lease.annotations().get(UNCONFIRMED).and_then(|json| serde_json::from_str(json).ok());
        Self { times: RefCell::new(stored.unwrap_or_default()), changed: Notify::new() }
    }

    /// Starts a term. As after any restart, what the `earlier` holder left stands for a grace period.
    pub(super) fn inherit(
        &self,
        earlier: Option<&Lease>,
        clusters: impl Iterator<Item = Key>,
        grace: Duration,
    ) {
        let renewed = earlier.and_then(|lease| lease.spec.as_ref()?.renew_time.as_ref());
        let stands_until = renewed.and_then(|renewed| renewed.0.checked_add(grace).ok()).unwrap_or_default();
        let carried = earlier.map(Self::on).unwrap_or_default().times.take();
        let with_time = |name: String| {
            let time = carried.get(&name).map_or(stands_until, |time| stands_until.min(*time));
            (name, time)
        };
        self.times.replace(clusters.map(|cluster| with_time(cluster.to_string())).collect());
    }

    pub fn raise(&self, cluster: &Key) {
        let now = Timestamp::now();
        if !self.outweigh(cluster, now) {
            self.times.borrow_mut().insert(cluster.to_string(), now);
            self.changed.notify_one();
        }
    }

    pub fn settle(&self, cluster: &Key) {
        if self.times.borrow_mut().remove(&cluster.to_string()).is_some() {
            self.changed.notify_one();
        }
    }

    pub fn outweigh(&self, cluster: &Key, now: Timestamp) -> bool {
        self.times.borrow().get(&cluster.to_string()).is_some_and(|time| *time <= now)
    }

    pub(super) fn annotation(&self) -> String {
        serde_json::json!(*self.times.borrow()).to_string()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_crash_loop_does_not_prolong_the_grace_period() {
        let at = |time: &str| format!("2026-01-01T00:{time}Z");
        let stored = format!(r#"{{"ns/unread":"{}","ns/deleted":"{}"}}"#, at("01:00"), at("01:00"));
        let lease =
            json!({"metadata": {"annotations": {UNCONFIRMED: stored}}, "spec": {"renewTime": at("05:00")}});
        let (doubts, clusters) = (Doubts::default(), ["unread", "read"].map(|name| Key::new("ns", name)));
        doubts.inherit(
            Some(&serde_json::from_value(lease).unwrap()),
            clusters.iter().cloned(),
            Duration::from_secs(60),
        );
        assert_eq!(
            doubts.annotation(),
            json!({"ns/read": at("06:00"), "ns/unread": at("01:00")}).to_string()
        );
        assert_eq!(
            clusters.map(|cluster| doubts.outweigh(&cluster, at("05:30").parse().unwrap())),
            [true, false]
        );
    }
}
