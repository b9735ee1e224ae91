//! A cluster's next entry in its heartbeat, from the last one and what its task has judged. No I/O.

use plimsoll_api::guard::{GuardedCluster, UNKNOWN};

use super::limit;
use crate::hcco::Freshness;
use crate::hostedcluster::trust::step::{Step, step};
use crate::hostedcluster::{Distrust, Evidence};
use crate::settings::Enforcement;

#[derive(Clone, Debug, PartialEq)]
pub struct Judged {
    pub entry: GuardedCluster,
    pub freshness: Freshness,
    /// What the cluster's annotation, its source or a policy asks for.
    pub asked: Option<Enforcement>,
    /// A policy that cannot be read may ask for more.
    pub may_ask_more: bool,
}

pub fn asked_by(evidence: &Evidence) -> Option<Enforcement> {
    // A mistyped Deny must not let an upgrade through.
    evidence.settings.upgrade_guard.as_ref().map_or(Some(Enforcement::Deny), |asked| *asked)
}

impl Judged {
    pub fn new(evidence: &Evidence, freshness: &Freshness) -> Self {
        let asked = asked_by(evidence);
        let may_ask_more = asked.is_none() && evidence.settings.policies_unknown.is_some();
        Self { entry: limit::judge(evidence), freshness: freshness.clone(), asked, may_ask_more }
    }

    /// `now` is an RFC 3339 time.
    pub fn after(&self, last: Option<&GuardedCluster>, default: Enforcement, now: &str) -> GuardedCluster {
        let mut never_judged = GuardedCluster::default();
        never_judged.limit = limit::unknown(&Distrust::NOT_READ.to_string());
        let last = last.unwrap_or(&never_judged);
        let mut next = self.entry.clone();
        if self.freshness != Freshness::Current {
            // Without a current census, each limit can only fall.
            let claim = next.limit.minor.cmp(&last.limit.minor);
            if step(&self.freshness, claim) != Step::Publish && limits(&next) != [UNKNOWN; 2] {
                next.limit = last.limit.clone();
            }
            if limits(&next)[1] > limits(last)[1] {
                next.topology_limit = last.topology_limit.clone();
            }
            next.running = None;
        }

        // A return to it always passes, so it is kept while the guest cannot be observed.
        let has_recovered = last.limit.minor == UNKNOWN && next.limit.minor != UNKNOWN;
        match &mut next.running {
            Some(running)
                if has_recovered || last.running.as_ref().is_none_or(|last| last.minor != running.minor) =>
            {
                running.since = now.into()
            }
            running => running.clone_from(&last.running),
        }
        let published = Enforcement::parse(&last.action).ok().filter(|_| self.may_ask_more);
        next.action = self.asked.unwrap_or(default.max(published.unwrap_or(default))).name().into();
        next
    }
}

/// The control plane's and the topology's.
fn limits(entry: &GuardedCluster) -> [u32; 2] {
    [entry.limit.minor, entry.topology_limit.as_ref().unwrap_or(&entry.limit).minor]
}

/// Whether the change must be stored at once. A new message may wait, and so may the first limits of a cluster
/// that is not yet annotated as guarded.
pub fn is_urgent(was: Option<&GuardedCluster>, is: &GuardedCluster, is_annotated: bool) -> bool {
    let Some(was) = was else { return is_annotated };
    let has_fallen = limits(is).into_iter().zip(limits(was)).any(|(is, was)| is < was);
    let has_changed = limits(is) != limits(was) || is.running != was.running || is.pools != was.pools;
    is.action != was.action || has_fallen || is_annotated && has_changed
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn entry(value: Value) -> GuardedCluster {
        serde_json::from_value(value).unwrap()
    }

    fn judged(value: Value, freshness: Freshness) -> Judged {
        Judged { entry: entry(value), freshness, asked: None, may_ask_more: false }
    }

    #[test]
    fn only_a_current_census_raises_a_limit() {
        let limits = |limit: u32, topology: Option<u32>| json!({"limit": {"minor": limit}, "topologyLimit": topology.map(|minor| json!({"minor": minor}))});
        for (last, now, freshness, expected) in [
            (None, limits(36, Some(40)), Freshness::Current, (36, Some(40))),
            (None, limits(36, Some(40)), Freshness::Unconfirmed, (UNKNOWN, None)),
            (Some(limits(35, None)), limits(36, Some(40)), Freshness::Unconfirmed, (35, None)),
            (Some(limits(35, Some(37))), limits(35, Some(40)), Freshness::Unconfirmed, (35, Some(37))),
            (Some(limits(35, Some(37))), limits(35, None), Freshness::Unconfirmed, (35, None)),
            (Some(limits(35, Some(37))), limits(34, None), Freshness::Unconfirmed, (34, None)),
            (Some(limits(35, Some(37))), limits(UNKNOWN, None), Freshness::Unconfirmed, (UNKNOWN, None)),
        ] {
            let next = judged(now.clone(), freshness).after(
                last.clone().map(entry).as_ref(),
                Enforcement::Warn,
                "now",
            );
            assert_eq!(
                (next.limit.minor, next.topology_limit.map(|limit| limit.minor)),
                expected,
                "{last:?} {now}"
            );
        }
    }

    #[test]
    fn the_running_minor_outlasts_an_outage_and_is_dated_anew_after_it() {
        let on = |limit: u32, running: Option<u32>| json!({"limit": {"minor": limit}, "running": running.map(|minor| json!({"minor": minor, "since": "then"}))});
        for (last, now, expected) in [
            (on(36, Some(34)), on(37, Some(34)), (34, "then")),
            (on(36, Some(34)), on(36, Some(35)), (35, "now")),
            (on(36, Some(34)), on(UNKNOWN, None), (34, "then")),
            (on(UNKNOWN, Some(34)), on(36, Some(34)), (34, "now")),
            (on(UNKNOWN, Some(34)), on(UNKNOWN, Some(34)), (34, "then")),
            (on(UNKNOWN, None), on(UNKNOWN, Some(34)), (34, "now")),
        ] {
            let running = judged(now, Freshness::Current)
                .after(Some(&entry(last)), Enforcement::Warn, "now")
                .running
                .unwrap();
            assert_eq!((running.minor, &*running.since), expected);
        }
    }

    #[test]
    fn once_a_cluster_is_annotated_only_a_message_may_wait() {
        let known = json!({"action": "Warn", "limit": {"minor": 34}, "running": {"minor": 33}});
        let unknown = json!({"action": "Warn", "limit": {"minor": UNKNOWN}});
        let urgency = |was: Option<&GuardedCluster>, is: &GuardedCluster| {
            [false, true].map(|is_annotated| is_urgent(was, is, is_annotated))
        };
        let (never, once_annotated, always) = ([false, false], [false, true], [true, true]);
        assert_eq!(urgency(None, &entry(known.clone())), once_annotated);
        for (was, field, value, expected) in [
            (&known, "limit", json!({"minor": 35}), once_annotated),
            (&known, "limit", json!({"minor": 34, "cause": "another node"}), never),
            (&known, "limit", json!({"minor": 33}), always),
            (&known, "limit", json!({"minor": UNKNOWN}), always),
            (&known, "topologyLimit", json!({"minor": 36}), once_annotated),
            (&known, "topologyLimit", json!({"minor": 33}), always),
            (&known, "running", json!({"minor": 34}), once_annotated),
            (&known, "action", json!("Off"), always),
            (&unknown, "limit", json!({"minor": 35}), once_annotated),
            (&unknown, "pools", json!({"lowest": 1}), once_annotated),
            (&unknown, "action", json!("Deny"), always),
        ] {
            let mut is = was.clone();
            is[field] = value;
            assert_eq!(urgency(Some(&entry(was.clone())), &entry(is.clone())), expected, "{was} to {is}");
        }
    }

    #[test]
    fn policies_that_cannot_be_read_weaken_no_action() {
        let last = entry(json!({"action": "Deny"}));
        for (asked, may_ask_more, expected) in
            [(None, true, "Deny"), (None, false, "Warn"), (Some(Enforcement::Off), false, "Off")]
        {
            let judged = Judged { asked, may_ask_more, ..judged(json!({}), Freshness::Current) };
            assert_eq!(judged.after(Some(&last), Enforcement::Warn, "now").action, expected);
        }
    }
}
