//! The conditions that follow from the evidence. No I/O.

use plimsoll_api::HostedCluster;
use plimsoll_api::conditions::ConditionStatus::{False, True, Unknown};
use plimsoll_api::conditions::{
    self, Condition, KUBELET_VERSION_SKEW_SUPPORTED, KUBELETS_ALLOW_UPGRADE,
    MINIMUM_KUBELET_VERSION_ENFORCED, MINIMUM_KUBELET_VERSION_SATISFIED, NODE_POOL_VERSIONS_SUPPORTED,
    VALID_CONFIGURATION,
};

use super::{Evidence, health};
use crate::kubelet::{Minor, Rule};
use crate::message::{Reason, Verdict};
use crate::mode::Mode;
use crate::settings::Enforcement;

const NO_MINIMUM: &str = "No minimum kubelet version is set.";

/// Whether a condition of this type is one of the verdicts.
pub fn is_verdict(mode: Mode, type_: &str) -> bool {
    let always = [
        MINIMUM_KUBELET_VERSION_SATISFIED,
        KUBELET_VERSION_SKEW_SUPPORTED,
        KUBELETS_ALLOW_UPGRADE,
        MINIMUM_KUBELET_VERSION_ENFORCED,
        NODE_POOL_VERSIONS_SUPPORTED,
    ];
    let in_standalone_mode = type_ == VALID_CONFIGURATION || health::TYPES.contains(&type_);
    always.contains(&type_) || in_standalone_mode && mode.writes_valid_configuration()
}

/// Whether a manager has stored verdicts on the cluster.
pub fn is_judged(hc: &HostedCluster) -> bool {
    conditions::find(&hc.status.conditions, KUBELET_VERSION_SKEW_SUPPORTED).is_some()
}

/// Whether a verdict of this type is True, with no census, where no floor is set.
pub(super) fn follows_from_floor(type_: &str) -> bool {
    [MINIMUM_KUBELET_VERSION_SATISFIED, VALID_CONFIGURATION].contains(&type_)
}

pub fn all(mode: Mode, evidence: &Evidence) -> Vec<Condition> {
    let satisfied = satisfied(evidence);
    let verdicts = [
        (VALID_CONFIGURATION, valid_configuration(evidence, &satisfied)),
        (MINIMUM_KUBELET_VERSION_SATISFIED, satisfied),
        (KUBELET_VERSION_SKEW_SUPPORTED, skew_supported(evidence)),
        (KUBELETS_ALLOW_UPGRADE, allow_upgrade(evidence)),
        (MINIMUM_KUBELET_VERSION_ENFORCED, enforced(evidence)),
    ];
    let pools = pools_supported(evidence).map(|verdict| (NODE_POOL_VERSIONS_SUPPORTED, verdict));
    let ours = verdicts.iter().chain(&pools).filter(|(type_, _)| is_verdict(mode, type_));
    ours.map(|(type_, verdict)| verdict.condition(type_)).collect()
}

pub fn satisfied(evidence: &Evidence) -> Verdict {
    match (&evidence.settings.floor, evidence.obstacle()) {
        (Err(error), _) if evidence.paused.is_none() => {
            Verdict::new(False, Reason::InvalidMinimum, error.to_string())
        }
        (_, Some(obstacle)) => obstacle,
        (Ok(Some(floor)), None) => {
            let mut verdict = ask_nodes(evidence, Rule::Minimum(*floor));
            if let (Some(policy), Ok(_)) = (&evidence.settings.floor_policy, evidence.trusted()) {
                verdict.message += &format!(" The minimum comes from the KubeletPolicy {policy}.");
            }
            verdict
        }
        (Ok(None) | Err(_), None) => Verdict::new(True, Reason::NoMinimum, NO_MINIMUM),
    }
}

/// What a command is told: the rule must hold for the nodes, and for the pools' templates.
pub fn ask(evidence: &Evidence, rule: Rule) -> Verdict {
    match evidence.trusted() {
        Ok(census) => ask_pools(evidence, &[rule]).into_iter().fold(rule.ask(census), Verdict::and),
        Err(unknown) => unknown,
    }
}

fn ask_nodes(evidence: &Evidence, rule: Rule) -> Verdict {
    evidence.trusted().map_or_else(|unknown| unknown, |census| rule.ask(census))
}

fn ask_pools(evidence: &Evidence, rules: &[Rule]) -> Option<Verdict> {
    Some(evidence.pools()?.map_or_else(|unknown| unknown, |pools| pools.ask(rules)))
}

pub fn skew_supported(evidence: &Evidence) -> Verdict {
    skew_rule(evidence).map_or_else(|unknown| unknown, |rule| ask_nodes(evidence, rule))
}

pub fn allow_upgrade(evidence: &Evidence) -> Verdict {
    let rule = match api_servers(evidence) {
        Ok((_, newest)) => Rule::Upgrade { policy: evidence.skew_policy(), to: newest.next() },
        Err(unknown) => return unknown,
    };
    match ask_nodes(evidence, rule) {
        nodes if nodes.status == True => ask_pools(evidence, &[rule]).into_iter().fold(nodes, Verdict::and),
        nodes => nodes,
    }
}

/// `None` where pools are not judged.
pub fn pools_supported(evidence: &Evidence) -> Option<Verdict> {
    let pools = evidence.pools()?;
    let judge = || {
        let skew = skew_rule(evidence)?;
        let pools = pools?;
        Ok(match &evidence.settings.floor {
            Ok(floor) => pools.ask(&Vec::from_iter(floor.map(Rule::Minimum).into_iter().chain([skew]))),
            Err(error) => Verdict::unknown(Reason::InvalidSetting, error.to_string()).and(pools.ask(&[skew])),
        })
    };
    Some(judge().unwrap_or_else(|unknown| unknown))
}

fn skew_rule(evidence: &Evidence) -> Result<Rule, Verdict> {
    api_servers(evidence).map(|(oldest, newest)| Rule::Skew {
        policy: evidence.skew_policy(),
        oldest,
        newest,
    })
}

/// The oldest and the newest.
pub fn api_servers(evidence: &Evidence) -> Result<(Minor, Minor), Verdict> {
    let census = evidence.trusted()?;
    let newest = census.api_server;
    let newest = newest
        .ok_or_else(|| Verdict::waiting("The guest's /version has not given the API server's version."))?;
    Ok((Minor::of(census.oldest_api_server.unwrap_or(newest)), Minor::of(newest)))
}

pub fn enforced(evidence: &Evidence) -> Verdict {
    let floor = match (evidence.obstacle(), &evidence.settings.floor) {
        (Some(obstacle), _) => return obstacle,
        (None, Err(error)) => return Verdict::unknown(Reason::InvalidSetting, error.to_string()),
        (None, Ok(floor)) => *floor,
    };
    let action = evidence.enforcement;
    let wanted = floor.filter(|_| action != Enforcement::Off);
    if wanted.is_none() && !evidence.may_have_policy {
        return match floor {
            None => Verdict::new(False, Reason::NoMinimum, NO_MINIMUM),
            Some(_) => Verdict::new(
                False,
                Reason::EnforcementOff,
                "Enforcement is Off, so a node of any version may join.",
            ),
        };
    }
    let report = match evidence.trusted() {
        Ok(census) => census.enforcement.as_ref(),
        Err(unknown) => return unknown,
    };
    let Some(floor) = wanted else {
        return Verdict::waiting(
            "Any admission policy has yet to be withdrawn from the guest. If this lasts, see the log for why.",
        );
    };
    let report = report.filter(|report| report.minimum == floor && report.action == action.name());
    let Some(report) = report else {
        return Verdict::waiting("Waiting for the guest's admission policy to be checked.");
    };
    let reason = Reason::parse(&report.reason).unwrap_or(Reason::WaitingForCensus);
    let status = match reason {
        Reason::AsExpected => True,
        Reason::WaitingForCensus => Unknown,
        _ => False,
    };
    Verdict::new(status, reason, &report.message)
}

fn valid_configuration(evidence: &Evidence, satisfied: &Verdict) -> Verdict {
    let floor_error = evidence.settings.floor.as_ref().err().map(ToString::to_string);
    let error = floor_error.or(evidence.misconfigured.as_ref().map(ToString::to_string));
    match (error, satisfied.status) {
        (Some(error), _) => Verdict::new(False, Reason::InvalidConfiguration, error),
        (None, False) => Verdict::new(False, Reason::InvalidConfiguration, &satisfied.message),
        (None, True) => Verdict::new(True, Reason::AsExpected, "Configuration passes validation"),
        (None, Unknown) => satisfied.clone(),
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_api::annotations::{ENFORCEMENT, MINIMUM_KUBELET_VERSION, SKEW_POLICY};
    use serde_json::json;

    use super::*;
    use crate::hcco::Freshness;
    use crate::hostedcluster::trust::tests::Fixture;

    #[test]
    fn each_obstacle_outranks_the_last() {
        let shown = |cluster: &Fixture| {
            let verdicts = all(Mode::Standalone, &cluster.in_manager(&Freshness::Current));
            format!("{} {}", verdicts[1].reason, verdicts[0].status)
        };
        let mut cluster = Fixture { hcp: None, ..Fixture::new(Mode::Standalone, &[]) };
        assert_eq!(shown(&cluster), "WaitingForCensus Unknown");
        for (key, value, expected) in [
            (MINIMUM_KUBELET_VERSION, "", "NoMinimum True"),
            (SKEW_POLICY, "bad", "InvalidSetting False"),
            (MINIMUM_KUBELET_VERSION, "bad", "InvalidMinimum False"),
        ] {
            cluster = cluster.annotated(key, value);
            assert_eq!(shown(&cluster), expected);
        }
        cluster.hc.spec.paused_until = Some("true".into());
        assert_eq!(shown(&cluster), "ReconciliationPaused False");
    }

    #[test]
    fn enforcement_is_true_or_off_only_on_a_report_for_what_is_asked_now() {
        let report =
            |minimum, action, reason| json!({"minimum": minimum, "action": action, "reason": reason});
        for (asked, report, expected) in [
            ("Deny", report("1.32.0", "Deny", "AsExpected"), "True/AsExpected"),
            ("Deny", report("1.31.0", "Deny", "AsExpected"), "Unknown/WaitingForCensus"),
            ("Deny", report("1.32.0", "Warn", "WarnOnly"), "Unknown/WaitingForCensus"),
            ("Deny", report("1.32.0", "Deny", "Unsupported"), "False/Unsupported"),
            ("Deny", json!(null), "Unknown/WaitingForCensus"),
            ("Off", report("1.32.0", "Deny", "AsExpected"), "Unknown/WaitingForCensus"),
            ("Off", json!(null), "False/EnforcementOff"),
        ] {
            let cluster = Fixture::new(Mode::Standalone, &["1.33.0"]).annotated(ENFORCEMENT, asked);
            let cluster =
                cluster.with_census(|census| census.enforcement = serde_json::from_value(report).unwrap());
            let verdict = enforced(&cluster.in_manager(&Freshness::Current));
            assert_eq!(format!("{}/{}", verdict.status, verdict.reason), expected);
        }
    }
}
