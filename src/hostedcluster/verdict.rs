//! The conditions that follow from the evidence. No I/O.

use plimsoll_api::conditions::ConditionStatus::{False, True};
use plimsoll_api::conditions::{
    Condition, KUBELET_VERSION_SKEW_SUPPORTED, KUBELETS_ALLOW_UPGRADE, MINIMUM_KUBELET_VERSION_ENFORCED,
    MINIMUM_KUBELET_VERSION_SATISFIED, VALID_CONFIGURATION, reasons,
};

use super::{Evidence, Unknown};
use crate::kubelet::{Minor, Rule};
use crate::mode::{Enforcement, Mode};

const NO_MINIMUM: &str = "No minimum kubelet version is set.";

pub const NO_API_SERVER_VERSION: &str = "The guest's /version has not given the API server's version.";

/// Whether a condition of this type is one of the verdicts.
pub fn is_verdict(mode: Mode, type_: &str) -> bool {
    let always = [
        MINIMUM_KUBELET_VERSION_SATISFIED,
        KUBELET_VERSION_SKEW_SUPPORTED,
        KUBELETS_ALLOW_UPGRADE,
        MINIMUM_KUBELET_VERSION_ENFORCED,
    ];
    // A False `ValidConfiguration` halts HyperShift's operator, so beside it that type is never ours.
    always.contains(&type_) || type_ == VALID_CONFIGURATION && mode == Mode::Standalone
}

pub fn all(mode: Mode, evidence: &Evidence, default_enforcement: Enforcement) -> Vec<Condition> {
    let satisfied = satisfied(evidence);
    let enforced = enforced(evidence, default_enforcement)
        .unwrap_or_else(|unknown| unknown.condition(MINIMUM_KUBELET_VERSION_ENFORCED));
    let mut verdicts = vec![
        valid_configuration(evidence, &satisfied),
        satisfied,
        skew_supported(evidence),
        allow_upgrade(evidence),
        enforced,
    ];
    verdicts.retain(|verdict| is_verdict(mode, &verdict.type_));
    verdicts
}

pub fn satisfied(evidence: &Evidence) -> Condition {
    const TYPE: &str = MINIMUM_KUBELET_VERSION_SATISFIED;
    match (&evidence.settings.floor, evidence.obstacle(), &evidence.census) {
        (Err(error), ..) if evidence.pause.is_none() => {
            Condition::new(TYPE, False, reasons::INVALID_MINIMUM, error)
        }
        (_, Some(obstacle), _) => obstacle.condition(TYPE),
        (Ok(None) | Err(_), ..) => Condition::new(TYPE, True, reasons::NO_MINIMUM, NO_MINIMUM),
        (_, _, Err(unknown)) => unknown.condition(TYPE),
        (Ok(Some(floor)), _, Ok(census)) => Rule::Minimum(*floor).ask(census).condition(TYPE),
    }
}

pub fn skew_supported(evidence: &Evidence) -> Condition {
    let policy = evidence.skew_policy();
    against_api_servers(KUBELET_VERSION_SKEW_SUPPORTED, evidence, |oldest, newest| Rule::Skew {
        policy,
        oldest,
        newest,
    })
}

pub fn allow_upgrade(evidence: &Evidence) -> Condition {
    let policy = evidence.skew_policy();
    against_api_servers(KUBELETS_ALLOW_UPGRADE, evidence, |_, newest| Rule::Upgrade {
        policy,
        to: newest.next(),
    })
}

fn against_api_servers(type_: &str, evidence: &Evidence, rule: impl Fn(Minor, Minor) -> Rule) -> Condition {
    let answer = evidence.trusted().and_then(|census| {
        let newest = census.api_server.ok_or_else(|| Unknown::waiting(NO_API_SERVER_VERSION))?;
        Ok(rule(Minor::of(census.oldest_api_server.unwrap_or(newest)), Minor::of(newest)).ask(census))
    });
    answer.map_or_else(|unknown| unknown.condition(type_), |answer| answer.condition(type_))
}

fn enforced(evidence: &Evidence, default: Enforcement) -> Result<Condition, Unknown> {
    let condition = |reason: &str, message: &str| {
        let status = if reason == reasons::AS_EXPECTED { True } else { False };
        Ok(Condition::new(MINIMUM_KUBELET_VERSION_ENFORCED, status, reason, message))
    };
    evidence.obstacle().map_or(Ok(()), Err)?;
    let floor =
        evidence.settings.floor.clone().map_err(|error| Unknown::new(reasons::INVALID_SETTING, error))?;
    let action = evidence.settings.enforcement.clone().ok().flatten().unwrap_or(default);
    if evidence.has_policy && (floor.is_none() || action == Enforcement::Off) {
        evidence.trusted()?;
        return Err(Unknown::waiting(
            "The admission policy has yet to be withdrawn from the guest. If this lasts, see the log for why.",
        ));
    }
    let Some(floor) = floor else { return condition(reasons::NO_MINIMUM, NO_MINIMUM) };
    if action == Enforcement::Off {
        return condition(reasons::ENFORCEMENT_OFF, "Enforcement is Off, so a node of any version may join.");
    }
    match &evidence.trusted()?.enforcement {
        Some(report) if (report.minimum, &*report.action) != (floor, action.name()) => {}
        Some(report) if report.reason == reasons::WAITING_FOR_CENSUS => {
            return Err(Unknown::waiting(&report.message));
        }
        Some(report) => return condition(&report.reason, &report.message),
        None => {}
    }
    Err(Unknown::waiting("Waiting for the guest's admission policy to be checked."))
}

fn valid_configuration(evidence: &Evidence, satisfied: &Condition) -> Condition {
    let invalid =
        |message: &str| Condition::new(VALID_CONFIGURATION, False, reasons::INVALID_CONFIGURATION, message);
    match (evidence.settings.floor.as_ref().err().or(evidence.unusable.as_ref()), satisfied.status) {
        (Some(error), _) => invalid(error),
        (None, False) => invalid(&satisfied.message),
        (None, True) => {
            Condition::new(VALID_CONFIGURATION, True, reasons::AS_EXPECTED, "Configuration passes validation")
        }
        (None, _) => Unknown::new(&satisfied.reason, &satisfied.message).condition(VALID_CONFIGURATION),
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_api::Version;

    use super::*;
    use crate::mode::Pause;

    #[test]
    fn each_obstacle_outranks_the_last() {
        let settings = Mode::Standalone.cluster_settings(&Default::default());
        let mut evidence = Evidence {
            settings,
            pause: None,
            unusable: None,
            census: Err(Unknown::waiting_for_list()),
            oldest: None,
            has_policy: false,
        };
        let mut after = |change: fn(&mut Evidence)| {
            change(&mut evidence);
            let verdicts = all(Mode::Standalone, &evidence, Enforcement::Deny);
            format!("{} {}", verdicts[1].reason, verdicts[0].status)
        };
        assert_eq!(
            after(|e| e.settings.floor = Ok(Some(Version::new(1, 30, 0)))),
            "WaitingForCensus Unknown"
        );
        assert_eq!(after(|e| e.settings.floor = Ok(None)), "NoMinimum True");
        assert_eq!(after(|e| e.unusable = Some("bad".into())), "InvalidSetting False");
        assert_eq!(after(|e| e.settings.floor = Err("bad".into())), "InvalidMinimum False");
        assert_eq!(after(|e| e.pause = Some(Pause::Indefinite)), "ReconciliationPaused False");
    }
}
