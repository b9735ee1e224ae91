//! Counts each KubeletPolicy's clusters by their verdicts. Only the holder of the first shard runs it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use plimsoll_api::HostedCluster;
use plimsoll_api::conditions::ConditionStatus::{False, True};
use plimsoll_api::conditions::{self, MINIMUM_KUBELET_VERSION_SATISFIED, READY};
use plimsoll_api::policy::{KubeletPolicy, KubeletPolicyStatus};

use crate::k8s::conditions::merge;
use crate::k8s::optional::Followed;
use crate::k8s::{Action, Client, Driver, Error, Index, Key, Reconciler, path, write};
use crate::message::{Reason, Verdict};
use crate::mode::Mode;
use crate::settings::Policy;

const FIELD_MANAGER: &str = "plimsoll-policy";
/// A pass costs no request unless a count has changed, so it need not follow every cluster.
const RECOUNT_PERIOD: Duration = Duration::from_secs(2);
/// In a large fleet, a count decodes other replicas' clusters. It gets one part in this many of the time.
const TIME_SHARES: u32 = 100;

pub struct PolicyStatus<'a> {
    mode: Mode,
    client: &'a Client,
    policies: Option<Followed<Policy>>,
    clusters: &'a Index<HostedCluster>,
    /// By UID.
    stored: HashMap<String, KubeletPolicyStatus>,
}

impl<'a> PolicyStatus<'a> {
    pub async fn run(
        mode: Mode,
        client: &'a Client,
        policies: Followed<Policy>,
        clusters: &'a Index<HostedCluster>,
    ) -> Infallible {
        Driver::new("policy")
            .run(&mut Self { mode, client, policies: Some(policies), clusters, stored: HashMap::new() })
            .await
    }

    async fn store(&self, policy: &Policy, status: &KubeletPolicyStatus) -> Result<bool, Error> {
        let path = path::object::<KubeletPolicy>(&Key::new("", &policy.name));
        let Some(read) = self.client.find::<KubeletPolicy>(&path).await? else { return Ok(false) };
        let mut wanted = read.clone();
        wanted.status = status.clone();
        wanted.status.conditions = merge(
            &read.status.conditions,
            |type_| type_ == READY,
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
        let policies = view.map(|view| view.objects).unwrap_or_default();
        self.stored.retain(|uid, _| policies.iter().any(|policy| policy.uid == *uid));
        if policies.is_empty() {
            return Ok(Action::await_change());
        }
        let now = Utc::now();
        let mut statuses: Vec<KubeletPolicyStatus> = policies.iter().map(uncounted).collect();
        let mut spent = Duration::ZERO;
        for key in self.clusters.keys("") {
            let started = Instant::now();
            if let Some(hc) = self.clusters.get(&key) {
                policies
                    .iter()
                    .zip(&mut statuses)
                    .for_each(|(policy, status)| count(status, self.mode, policy, &hc, now));
            }
            spent += started.elapsed();
            tokio::task::consume_budget().await;
        }
        let mut action = Action::await_change().requeue_after(RECOUNT_PERIOD.max(spent * TIME_SHARES));
        for (policy, status) in policies.iter().zip(statuses) {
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

fn uncounted(policy: &Policy) -> KubeletPolicyStatus {
    let ready = match &policy.rules {
        Ok(_) => Verdict::new(True, Reason::AsExpected, "The policy is valid."),
        Err(cause) => {
            Verdict::new(False, Reason::InvalidSetting, format!("The policy cannot be used: {cause}."))
        }
    };
    let mut status = KubeletPolicyStatus::default();
    status.observed_generation = policy.generation;
    status.conditions = vec![ready.condition(READY)];
    status
}

fn count(
    status: &mut KubeletPolicyStatus,
    mode: Mode,
    policy: &Policy,
    hc: &HostedCluster,
    now: DateTime<Utc>,
) {
    if !policy.matches(&hc.metadata) {
        return;
    }
    let rules = policy.rules.as_ref().ok();
    let floor = rules.and_then(|rules| rules.floor(now));
    let coming = rules.and_then(|rules| rules.coming(now).map(|(floor, _)| floor).max());
    let oldest = mode.oldest(hc);
    let satisfied = conditions::find(&hc.status.conditions, MINIMUM_KUBELET_VERSION_SATISFIED);
    // A True from before this policy's floor has reached the cluster must not count.
    let counter = match satisfied.and_then(Reason::of) {
        Some(Reason::KubeletTooOld) => &mut status.below_minimum,
        Some(Reason::AsExpected) if oldest >= floor => &mut status.satisfied,
        Some(Reason::NoMinimum) if floor.is_none() => &mut status.satisfied,
        Some(Reason::NoNodes) => &mut status.satisfied,
        _ => &mut status.unknown,
    };
    *counter += 1;
    status.clusters += 1;
    status.due += u32::from(oldest.is_some() && oldest < coming);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::settings::policy::tests::policy;

    #[test]
    fn a_cluster_counts_as_satisfied_only_under_this_policys_floor() {
        let schedule = json!([{"minimumKubeletVersion": "1.34", "from": "2027-01-01T00:00:00Z"}]);
        let policy = policy("p", json!({"minimumKubeletVersion": "1.32", "schedule": schedule}));
        for (reason, oldest, expected) in [
            ("AsExpected", Some("1.34.0"), [1, 0, 0, 0]),
            ("AsExpected", Some("1.33.0"), [1, 0, 0, 1]),
            ("AsExpected", Some("1.31.0"), [0, 0, 1, 1]),
            ("NoMinimum", Some("1.34.0"), [0, 0, 1, 0]),
            ("NoNodes", None, [1, 0, 0, 0]),
            ("KubeletTooOld", Some("1.31.0"), [0, 1, 0, 1]),
            ("GuestUnreachable", None, [0, 0, 1, 0]),
        ] {
            let conditions = json!([{"type": MINIMUM_KUBELET_VERSION_SATISFIED, "reason": reason}]);
            let hc = serde_json::from_value(
                json!({"status": {"oldestKubeletVersion": oldest, "conditions": conditions}}),
            )
            .unwrap();
            let mut status = uncounted(&policy);
            count(&mut status, Mode::Standalone, &policy, &hc, DateTime::UNIX_EPOCH);
            assert_eq!(
                [status.satisfied, status.below_minimum, status.unknown, status.due],
                expected,
                "{reason}"
            );
        }
    }
}
