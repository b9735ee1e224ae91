//! The conditions that follow from the evidence. No I/O.

use plimsoll_api::Version;
use plimsoll_api::census::KubeletCensus;
use plimsoll_api::conditions::ConditionStatus::{False, True};
use plimsoll_api::conditions::{Condition, MINIMUM_KUBELET_VERSION_SATISFIED, VALID_CONFIGURATION, reasons};

use super::{Evidence, Unknown};
use crate::kubelet::{Offenders, doubt};
use crate::mode::Mode;
use crate::text::count;

/// Whether a condition of this type is one of the verdicts.
pub fn is_verdict(mode: Mode, type_: &str) -> bool {
    // A False `ValidConfiguration` halts HyperShift's operator, so beside it that type is never ours.
    [MINIMUM_KUBELET_VERSION_SATISFIED].contains(&type_)
        || type_ == VALID_CONFIGURATION && mode == Mode::Standalone
}

pub fn all(mode: Mode, evidence: &Evidence) -> Vec<Condition> {
    let satisfied = satisfied(evidence);
    let mut verdicts = vec![valid_configuration(evidence, &satisfied), satisfied];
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
        (Ok(None) | Err(_), ..) => {
            Condition::new(TYPE, True, reasons::NO_MINIMUM, "No minimum kubelet version is set.")
        }
        (_, _, Err(unknown)) => unknown.condition(TYPE),
        (Ok(Some(floor)), _, Ok(census)) => meets_floor(census, *floor),
    }
}

pub fn meets_floor(census: &KubeletCensus, floor: Version) -> Condition {
    let offence = Offenders::find(census, |version| version < floor).map(|old| {
        let message = format!(
            "{} Upgrade {} or lower the minimum.",
            old.describe(&format!("below {floor}")),
            old.pronoun()
        );
        (reasons::KUBELET_TOO_OLD, message)
    });
    judge(
        MINIMUM_KUBELET_VERSION_SATISFIED,
        census,
        offence,
        &format!("Every kubelet is at or above {floor}."),
    )
}

/// An offence outranks doubt, and doubt outranks all being well.
fn judge(type_: &str, census: &KubeletCensus, offence: Option<(&str, String)>, all_well: &str) -> Condition {
    let mut condition = match (offence, doubt(census)) {
        (Some((reason, message)), _) => Condition::new(type_, False, reason, message),
        (None, Some(doubt)) => Unknown::new(reasons::KUBELET_VERSION_UNKNOWN, doubt).condition(type_),
        (None, None) if census.counted() == 0 => {
            Condition::new(type_, True, reasons::NO_NODES, "The guest has no counted nodes.")
        }
        (None, None) => Condition::new(type_, True, reasons::AS_EXPECTED, all_well),
    };
    if census.excluded > 0 {
        condition.message += &format!(" {} excluded.", count(census.excluded, "node"));
    }
    condition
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
    use super::*;
    use crate::kubelet::{Bucket, Tally};
    use crate::mode::Pause;

    fn census(versions: &[&str]) -> KubeletCensus {
        versions
            .iter()
            .enumerate()
            .map(|(n, text)| (format!("worker-{n}"), Bucket::of(text)))
            .collect::<Tally>()
            .census()
    }

    #[test]
    fn the_census_decides_in_order_of_severity() {
        for (versions, reason) in [
            (&[][..], "NoNodes"),
            (&["v1.30.0-rc.1", ""], "AsExpected"),
            (&[""], "KubeletVersionUnknown"),
            (&["v1.31.0", "fake"], "KubeletVersionUnknown"),
            (&["v1.29.9", "fake"], "KubeletTooOld"),
        ] {
            assert_eq!(meets_floor(&census(versions), Version::new(1, 30, 0)).reason, reason, "{versions:?}");
        }
    }

    #[test]
    fn the_message_names_the_oldest_nodes_first() {
        assert_eq!(
            meets_floor(&census(&["v1.31.2", "v1.32.0", "v1.30.4"]), Version::new(1, 32, 0)).message,
            "2 of 3 nodes run a kubelet below 1.32.0: worker-2 (1.30.4), worker-0 (1.31.2). Upgrade them or lower the minimum."
        );
    }

    #[test]
    fn each_obstacle_outranks_the_last() {
        let settings = Mode::Standalone.cluster_settings(&Default::default());
        let mut evidence = Evidence {
            settings,
            pause: None,
            unusable: None,
            census: Err(Unknown::waiting_for_list()),
            oldest: None,
        };
        let mut after = |change: fn(&mut Evidence)| {
            change(&mut evidence);
            let verdicts = all(Mode::Standalone, &evidence);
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
