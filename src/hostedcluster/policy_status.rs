//! Counts each KubeletPolicy's clusters by their verdicts. Only the holder of the first shard runs it.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use chrono::{DateTime, SecondsFormat, Utc};
use plimsoll_api::conditions::ConditionStatus::{False, True};
use plimsoll_api::conditions::{
    self, Condition, EFFECTIVE, MINIMUM_KUBELET_VERSION_SATISFIED, READY, UPGRADE_GUARDED,
};
use plimsoll_api::crds::MAX_PATCHES_IN_FORCE;
use plimsoll_api::policy::{KubeletPolicy, KubeletPolicyStatus};
use plimsoll_api::{FloorStatus, HostedCluster, HostedControlPlane};

use super::policy_effect::Effect;
use super::trust::{self, Observer, Stored};
use super::{Evidence, placement};
use crate::k8s::conditions::merge;
use crate::k8s::optional::{Followed, View};
use crate::k8s::{Action, Client, Driver, Error, Index, Key, Observed, Reconciler, path, write};
use crate::kubelet::{Floor, Requirement, assess};
use crate::mode::Mode;
use crate::settings::{Enforcement, Policy};
use crate::shard::lease::Coverage;
use crate::verdict::{Reason, Verdict};

const FIELD_MANAGER: &str = "plimsoll-policy";
/// A pass costs no request unless a count has changed, so it need not follow every cluster.
const RECOUNT_PERIOD: Duration = Duration::from_secs(2);
/// In a large fleet, a count decodes other replicas' clusters. It gets one part in this many of the time.
const TIME_SHARES: u32 = 100;

/// Why a cluster does not get the upgrade guard that is asked for, if it does not.
pub type GuardGap<'a> = &'a dyn Fn(&HostedCluster, Enforcement) -> Option<Verdict>;

pub struct PolicyStatus<'a> {
    mode: Mode,
    client: &'a Client,
    policies: Option<Followed<Policy>>,
    clusters: &'a Index<HostedCluster>,
    control_planes: &'a Index<HostedControlPlane>,
    guard_gap: GuardGap<'a>,
    /// By UID.
    stored: HashMap<String, KubeletPolicyStatus>,
}

impl<'a> PolicyStatus<'a> {
    pub async fn run(
        mode: Mode,
        client: &'a Client,
        policies: Followed<Policy>,
        clusters: &'a Index<HostedCluster>,
        control_planes: &'a Index<HostedControlPlane>,
        guard_gap: GuardGap<'a>,
    ) -> Infallible {
        Driver::new("policy")
            .run(&mut Self {
                mode,
                client,
                policies: Some(policies),
                clusters,
                control_planes,
                guard_gap,
                stored: HashMap::new(),
            })
            .await
    }

    /// As a command would read it. Decoding the control plane is most of the cost, so only `due` asks for it.
    fn stored_evidence(&self, hc: &Observed<HostedCluster>, now: DateTime<Utc>) -> Evidence {
        let placement = &placement::find(self.mode, hc, self.control_planes);
        let stored = Stored { mode: self.mode, hc, placement, default_enforcement: Enforcement::Off };
        trust::decide(stored, Observer::Leases(Coverage::Confirmed), now)
    }

    async fn store(&self, policy: &Policy, status: &KubeletPolicyStatus) -> Result<bool, Error> {
        let path = path::object::<KubeletPolicy>(&Key::new("", &policy.name));
        let Some(read) = self.client.find::<KubeletPolicy>(&path).await? else { return Ok(false) };
        let mut wanted = read.clone();
        wanted.status = status.clone();
        wanted.status.expired_allow_lowering_to = expired_allowance(&read, status);
        wanted.status.conditions = merge(
            &read.status.conditions,
            |type_| [READY, EFFECTIVE, UPGRADE_GUARDED].contains(&type_),
            &status.conditions,
            Some(policy.generation),
            Utc::now(),
        );
        if wanted == read || read.metadata.uid.as_ref() != Some(&policy.uid) {
            return Ok(false);
        }
        // A count that is absent was read as zero, and must still be written.
        write::replace_status(self.client, FIELD_MANAGER, &wanted).await.map(|()| true)
    }
}

impl Reconciler for PolicyStatus<'_> {
    type Error = Error;

    async fn reconcile(&mut self) -> Result<Action, Error> {
        let view = self.policies.as_mut().map(Followed::read).filter(|view| view.why_incomplete().is_none());
        let view = view.unwrap_or(View { objects: Vec::new(), unreadable: Vec::new() });
        let policies = &view.objects;
        self.stored.retain(|uid, _| policies.iter().any(|policy| policy.uid == *uid));
        if policies.is_empty() {
            return Ok(Action::await_change());
        }
        let now = Utc::now();
        let mut statuses: Vec<KubeletPolicyStatus> =
            policies.iter().map(|policy| uncounted(policy, now)).collect();
        let mut effects = Vec::from_iter(policies.iter().map(|policy| Effect::new(policy, now)));
        let mut spent = Duration::ZERO;
        let mut keys = self.clusters.keys("");
        keys.sort();
        for key in keys {
            let started = Instant::now();
            if let Some(hc) = self.clusters.get(&key) {
                let evidence = LazyCell::new(|| self.stored_evidence(&hc, now));
                for ((policy, status), effect) in policies.iter().zip(&mut statuses).zip(&mut effects) {
                    count(status, self.mode, policy, &hc, || &evidence, now);
                    let applies =
                        policy.matches(&hc.metadata) && policy.exemption(&hc.metadata, now).is_none();
                    if let (Ok(rules), true) = (&policy.rules, applies) {
                        note_guard(status, policy, &hc, self.guard_gap);
                        effect.add(self.mode, rules, &hc, &view, now);
                    }
                }
            }
            spent += started.elapsed();
            tokio::task::consume_budget().await;
        }
        let mut action = Action::await_change().requeue_after(RECOUNT_PERIOD.max(spent * TIME_SHARES));
        // The CRD protects a scheduled floor only once the status shows that it has started.
        let starts = policies.iter().flat_map(|policy| &policy.rules).flat_map(|rules| rules.coming(now));
        if let Some(next) = starts.map(|(_, from)| from).min() {
            action = action.requeue_after((next - now).to_std().unwrap_or_default());
        }
        for ((policy, mut status), effect) in policies.iter().zip(statuses).zip(effects) {
            status.conditions.extend(policy.rules.is_ok().then(|| effect.verdict().condition(EFFECTIVE)));
            if self.stored.get(&policy.uid) != Some(&status) {
                action = action.wrote(self.store(policy, &status).await?);
                self.stored.insert(policy.uid.clone(), status);
            }
        }
        Ok(action)
    }

    async fn changed(&mut self) {
        Followed::changed(&mut self.policies).await;
    }
}

/// An `allowLoweringTo` that was left in the spec must not let a later edit drop an entry that has started since.
fn expired_allowance(read: &KubeletPolicy, next: &KubeletPolicyStatus) -> Option<String> {
    let start =
        |status: &KubeletPolicyStatus| status.last_scheduled_start.as_ref()?.parse::<DateTime<Utc>>().ok();
    let was_there = read.status.observed_generation == next.observed_generation;
    let has_expired = was_there && start(next) > start(&read.status)
        || read.status.expired_allow_lowering_to == read.spec.allow_lowering_to;
    read.spec.allow_lowering_to.clone().filter(|_| has_expired)
}

fn uncounted(policy: &Policy, now: DateTime<Utc>) -> KubeletPolicyStatus {
    let ready = match &policy.rules {
        Ok(_) => Verdict::new(True, Reason::AsExpected, "The policy is valid."),
        Err(cause) => {
            Verdict::new(False, Reason::InvalidSetting, format!("The policy cannot be used: {cause}."))
        }
    };
    let mut status = KubeletPolicyStatus::default();
    status.observed_generation = policy.generation;
    status.conditions = vec![ready.condition(READY)];
    if asked_guard(policy).is_some() {
        let guarded = Verdict::new(
            True,
            Reason::AsExpected,
            "The upgrade guard covers every cluster that it matches, unless that has opted out.",
        );
        status.conditions.push(guarded.condition(UPGRADE_GUARDED));
    }
    if let Ok(rules) = &policy.rules {
        status.floor = FloorStatus::from(&rules.floor(now));
        status.floor.minimum_patches.truncate(MAX_PATCHES_IN_FORCE);
        status.last_scheduled_start =
            rules.last_start(now).map(|from| from.to_rfc3339_opts(SecondsFormat::AutoSi, true));
    }
    status
}

fn asked_guard(policy: &Policy) -> Option<Enforcement> {
    policy.rules.as_ref().ok()?.upgrade_guard.filter(|action| *action != Enforcement::Off)
}

/// The condition names the first cluster that is not guarded, or else the first that may not be.
fn note_guard(status: &mut KubeletPolicyStatus, policy: &Policy, hc: &HostedCluster, gap: GuardGap) {
    let is_open =
        |condition: &&mut Condition| condition.type_ == UPGRADE_GUARDED && condition.status != False;
    let Some(condition) = status.conditions.iter_mut().find(is_open) else { return };
    let verdict = asked_guard(policy).and_then(|asked| gap(hc, asked));
    if let Some(mut verdict) = verdict.filter(|verdict| verdict.status != condition.status) {
        verdict.message = format!("{}: {}", Key::of(&hc.metadata), verdict.message);
        *condition = verdict.condition(UPGRADE_GUARDED);
    }
}

pub fn count<'e>(
    status: &mut KubeletPolicyStatus,
    mode: Mode,
    policy: &Policy,
    hc: &HostedCluster,
    evidence: impl FnOnce() -> &'e Evidence,
    now: DateTime<Utc>,
) {
    if !policy.matches(&hc.metadata) {
        return;
    }
    status.clusters += 1;
    if policy.exemption(&hc.metadata, now).is_some() {
        status.exempt += 1;
        return;
    }
    let rules = policy.rules.iter();
    let floor: Floor = rules.clone().map(|rules| rules.floor(now)).collect();
    let judged_floor = mode.judged_floor(hc);
    let satisfied = conditions::find(&hc.status.conditions, MINIMUM_KUBELET_VERSION_SATISFIED);
    let counter = match satisfied.map(|condition| (condition.status, Reason::of(condition))) {
        Some((_, Some(Reason::KubeletTooOld))) => &mut status.below_minimum,
        // A True from before this policy's floor has reached the cluster must not count.
        Some((True, _)) if judged_floor.covers(&floor) => &mut status.satisfied,
        _ => &mut status.unknown,
    };
    *counter += 1;

    let coming = rules.flat_map(|rules| rules.coming(now)).map(|(floor, _)| floor.clone());
    let floor: Floor = coming.filter(|floor| !judged_floor.covers(floor)).collect();
    let would_miss = |floor| {
        let inventory = evidence().last_known_inventory();
        assess(&inventory, Requirement { floor, ..Requirement::default() }).short_of_floor().next().is_some()
    };
    status.due += u32::from(!floor.is_empty() && would_miss(floor));
}

#[cfg(test)]
mod tests {
    use plimsoll_api::annotations::MINIMUM_KUBELET_VERSION;
    use plimsoll_api::conditions::ConditionStatus::Unknown;
    use serde_json::json;

    use super::*;
    use crate::hcco::{Freshness, Staleness};
    use crate::hostedcluster::trust::tests::Fixture;
    use crate::kubelet::floor::tests::floor;
    use crate::settings::policy::tests::policy;

    fn scheduled() -> Policy {
        let schedule = json!([{"minimumKubeletVersion": "1.34", "minimumPatches": ["1.35.1"], "from": "2027-01-01T00:00:00Z"}]);
        policy("p", json!({"minimumKubeletVersion": "1.32", "schedule": schedule}))
    }

    #[test]
    fn a_cluster_counts_as_satisfied_only_under_this_policys_floor() {
        let (current, stale) = (Freshness::Current, Freshness::Stale(Staleness::NotRead));
        for (judged_floor, kubelets, templates, freshness, expected) in [
            ("1.32", &["1.34.0"][..], &[][..], &current, [1, 0, 0, 0]),
            ("1.32", &["1.33.0"], &[], &current, [1, 0, 0, 1]),
            ("1.32", &["1.34.0"], &["1.33"], &current, [1, 0, 0, 1]),
            ("1.30", &["1.31.0"], &[], &current, [0, 0, 1, 1]),
            ("", &["1.34.0"], &[], &current, [0, 0, 1, 0]),
            ("1.32", &[], &[], &current, [1, 0, 0, 0]),
            ("1.32", &["1.31.0"], &[], &current, [0, 1, 0, 1]),
            ("1.32", &["1.34.0"], &[], &stale, [0, 0, 1, 0]),
            ("1.32", &["1.33.0"], &[], &stale, [0, 0, 1, 1]),
        ] {
            let cluster = Fixture::new(Mode::Hypershift, kubelets).with_pools(templates);
            let cluster = cluster.annotated(MINIMUM_KUBELET_VERSION, judged_floor).judged(freshness);
            let evidence = cluster.decide(Observer::Leases(Coverage::Confirmed));
            let mut status = KubeletPolicyStatus::default();
            count(&mut status, cluster.mode, &scheduled(), &cluster.hc, || &evidence, DateTime::UNIX_EPOCH);
            assert_eq!(
                [status.satisfied, status.below_minimum, status.unknown, status.due],
                expected,
                "{kubelets:?}"
            );
        }
    }

    #[test]
    fn a_cluster_that_is_not_guarded_outweighs_one_that_may_not_be() {
        let policy = policy("p", json!({"upgradeGuard": "Deny"}));
        for (gaps, expected) in
            [(&[][..], True), (&[Unknown], Unknown), (&[Unknown, False], False), (&[False, Unknown], False)]
        {
            let mut status = uncounted(&policy, DateTime::UNIX_EPOCH);
            for gap in gaps {
                let verdict = Verdict::new(*gap, Reason::Unguarded, "");
                note_guard(&mut status, &policy, &HostedCluster::default(), &|_, _| Some(verdict.clone()));
            }
            assert_eq!(conditions::find(&status.conditions, UPGRADE_GUARDED).unwrap().status, expected);
        }
    }

    #[test]
    fn the_status_shows_the_floor_in_force() {
        for (now, in_force, start) in [
            ("2026-12-31T23:59:59Z", "1.32", None),
            ("2027-01-01T00:00:00Z", "1.34+1.35.1", Some("2027-01-01T00:00:00Z")),
        ] {
            let status = uncounted(&scheduled(), now.parse().unwrap());
            assert_eq!(
                (Floor::from(&status.floor), status.last_scheduled_start.as_deref()),
                (floor(in_force), start)
            );
        }
    }
}
