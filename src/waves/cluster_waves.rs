//! One cluster's wave in each sequence that it is in, and what they allow. No I/O.

use std::collections::BTreeMap;
use std::rc::Rc;

use chrono::{DateTime, Utc};
use plimsoll_api::conditions::ConditionStatus::{False, True};
use plimsoll_api::sequence::ClusterWave;

use super::explain;
use super::opening::Opening;
use super::sequence::Sequence;
use crate::k8s::optional::View;
use crate::kubelet::Minor;
use crate::verdict::{Reason, Verdict};

/// The manager stores it on the HostedCluster, so that a command needs no access to the sequences.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterWaves(pub Vec<ClusterWave>);

impl ClusterWaves {
    /// `running` is the minor of the cluster's newest API server. `scope` is this installation's.
    pub(super) fn resolve(
        sequences: &View<Rc<Sequence>>,
        scope: &str,
        labels: &BTreeMap<String, String>,
        running: Option<Minor>,
        now: DateTime<Utc>,
    ) -> Self {
        if let Some(cause) = sequences.why_incomplete() {
            return Self::unknown(cause);
        }
        Self(
            sequences
                .objects
                .iter()
                .filter_map(|sequence| wave_in(sequence, scope, labels, running, now))
                .collect(),
        )
    }

    /// Where not even its sequences are known.
    pub fn unknown(cause: String) -> Self {
        Self(vec![unknown(ClusterWave::default(), cause)])
    }

    /// Whether they differ only in their reasons and messages.
    pub(super) fn allows_the_same_as(&self, other: &Self) -> bool {
        let [own, other] = [self, other]
            .map(|waves| waves.0.iter().map(|wave| (&wave.sequence, &wave.wave, &wave.open_up_to)));
        own.eq(other)
    }

    /// Whether a control plane that runs `running` may go to `target`. `None` for a cluster in no sequence.
    pub fn verdict(&self, running: Minor, target: Minor) -> Option<Verdict> {
        let judge = |wave: &ClusterWave| match Opening::parse(&wave.open_up_to) {
            _ if target <= running => {
                Verdict::new(True, Reason::AsExpected, format!("The control plane has {target} already."))
            }
            opening if opening.allows(target) => {
                let message = format!(
                    "Wave {} of the UpgradeSequence {} is open for {target}.",
                    wave.wave, wave.sequence
                );
                Verdict::new(True, Reason::AsExpected, message)
            }
            Opening::Unknown => Verdict::unknown(Reason::SequenceUnknown, &wave.message),
            _ => Verdict::new(
                False,
                Reason::parse(&wave.reason).unwrap_or(Reason::WaitingForWave),
                &wave.message,
            ),
        };
        self.0.iter().map(judge).reduce(Verdict::and)
    }

    /// The highest minor that they all allow, and why not the next. `None` if there is no limit.
    pub fn limit(&self, running: Minor) -> Option<(Minor, String)> {
        let limit = self.0.iter().filter_map(|wave| Opening::parse(&wave.open_up_to).limit(running)).min()?;
        Some((limit, self.verdict(running, limit.next())?.message))
    }
}

fn wave_in(
    sequence: &Sequence,
    scope: &str,
    labels: &BTreeMap<String, String>,
    running: Option<Minor>,
    now: DateTime<Utc>,
) -> Option<ClusterWave> {
    let (name, status) = (sequence.name(), sequence.status());
    let mut own = ClusterWave::default();
    own.sequence = name.clone();
    let waves = match &sequence.waves {
        Ok(waves) => waves,
        // It may be meant for any cluster.
        Err(cause) => {
            return Some(unknown(own, format!("The UpgradeSequence {name} cannot be used: {cause}.")));
        }
    };
    let position = sequence.wave_of(labels)?;
    own.wave = waves[position].name.clone();
    if sequence.is_stale(now) {
        let cause = format!(
            "No manager has judged the UpgradeSequence {name} lately, so it opens nothing. If this lasts, check the manager's log."
        );
        return Some(unknown(own, cause));
    }
    if status.scope != scope {
        let cause = format!(
            "An installation with other --namespaces judges the UpgradeSequence {name}. Give each installation sequences that select only its own clusters."
        );
        return Some(unknown(own, cause));
    }

    // An edit closes a wave at once. It opens one only once it has been judged.
    let judged =
        waves[position].among(&status.waves).map_or(Opening::None, |wave| Opening::parse(&wave.open_up_to));
    let opening = Opening::of(waves, &status.waves, position).min(judged);
    own.open_up_to = opening.to_string();
    if let Some(limit) = running.and_then(|running| opening.limit(running)) {
        let (reason, message) = explain::why_closed(&name, waves, &status.waves, position, limit.next());
        (own.reason, own.message) = (reason.as_str().into(), message);
    } else if opening != Opening::Any {
        own.message = format!("Wave {} of the UpgradeSequence {name} is open up to {opening}.", own.wave);
    }
    Some(own)
}

fn unknown(mut wave: ClusterWave, cause: String) -> ClusterWave {
    wave.open_up_to = Opening::Unknown.to_string();
    wave.reason = Reason::SequenceUnknown.as_str().into();
    wave.message = cause;
    wave
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;
    use serde_json::{Value, json};

    use super::*;
    use crate::waves::sequence::UPGRADE_SEQUENCE;
    use crate::waves::sequence::tests::sequence;

    const NOW: DateTime<Utc> = DateTime::UNIX_EPOCH;

    fn with_status(dev: &Value, prod_is_open_up_to: &str) -> Sequence {
        let mut sequence =
            sequence(json!([{"name": "dev", "soak": "2d"}, {"name": "prod", "approvedUpTo": "1.35"}]));
        let mut dev = dev.clone();
        dev["name"] = json!("dev");
        let waves = json!([dev, {"name": "prod", "openUpTo": prod_is_open_up_to}]);
        let status = json!({"scope": "all", "validUntil": NOW + TimeDelta::minutes(1), "waves": waves});
        sequence.object.status = serde_json::from_value(status).unwrap();
        sequence
    }

    /// For a cluster of prod that runs 1.34.
    fn answer(view: &View<Rc<Sequence>>, target: &str, now: DateTime<Utc>) -> String {
        let (labels, running) = (BTreeMap::from([("env".into(), "prod".into())]), "1.34".parse().unwrap());
        let waves = ClusterWaves::resolve(view, "all", &labels, Some(running), now);
        let verdict = waves.verdict(running, target.parse().unwrap()).unwrap();
        let is_within_limit = waves.limit(running).is_none_or(|(limit, _)| limit >= target.parse().unwrap());
        assert_eq!(is_within_limit, verdict.status == True);
        format!("{}/{} {}", verdict.status, verdict.reason, verdict.message)
    }

    #[test]
    fn a_closed_wave_names_what_it_waits_for() {
        let entry = |entry: Value| json!({"clusters": 5, "soakedUpTo": "1.34", "minors": [entry]});
        for (dev, open, target, expected) in [
            (json!({"clusters": 0}), "none", "1.35", "False/EmptyWave*Wave dev has no clusters"),
            (json!({"clusters": 0}), "none", "1.34", "True/AsExpected*has 1.34 already"),
            (
                json!({"clusters": 1, "someClusters": ["n/a"]}),
                "none",
                "1.35",
                "False/WaitingForWave*waits for n/a. It then soaks for 48h.",
            ),
            (
                entry(json!({"minor": "1.35", "finished": 1, "waitingFor": ["n/a", "n/b", "n/c"]})),
                "1.34",
                "1.35",
                "False/WaitingForWave*waits for n/a, n/b, n/c and others.",
            ),
            (
                entry(json!({"minor": "1.35", "finished": 5, "soakEndsAt": "2027-01-01T00:00:00Z"})),
                "1.34",
                "1.35",
                "False/Soaking*its soak ends at 2027-01-01T00:00:00Z.",
            ),
            (
                json!({"clusters": 1, "soakedUpTo": "1.36"}),
                "1.35",
                "1.35",
                "True/AsExpected*is open for 1.35",
            ),
            (
                json!({"clusters": 1, "soakedUpTo": "1.36"}),
                "1.35",
                "1.36",
                "False/NotApproved*approvedUpTo is 1.35",
            ),
            // The status is from before an edit that lowered the approval, or one that raised it.
            (json!({"clusters": 1, "soakedUpTo": "1.36"}), "1.36", "1.36", "False/NotApproved*"),
            (json!({"clusters": 1, "soakedUpTo": "1.36"}), "1.34", "1.35", "False/*"),
        ] {
            let said = answer(&View::of(vec![Rc::new(with_status(&dev, open))]), target, NOW);
            let (start, part) = expected.split_once('*').unwrap();
            assert!(said.starts_with(start) && said.contains(part), "{dev} {target}: {said}");
        }
    }

    #[test]
    fn a_sequence_that_is_stale_foreign_invalid_or_unlisted_opens_nothing() {
        let open = with_status(&json!({"clusters": 1, "soakedUpTo": "1.35"}), "1.35");
        let view = |sequence: &Sequence| View::of(vec![Rc::new(open.clone()), Rc::new(sequence.clone())]);
        assert!(answer(&view(&open), "1.35", NOW).starts_with("True"));

        let mut foreign = open.clone();
        foreign.object.status.scope = "other".into();
        for (view, now) in [
            (view(&open), NOW + TimeDelta::minutes(1)),
            (view(&foreign), NOW),
            (view(&sequence(json!([{"name": "other", "soak": "soon"}]))), NOW),
            (view(&open).without(&UPGRADE_SEQUENCE), NOW),
        ] {
            assert!(answer(&view, "1.35", now).starts_with("Unknown/SequenceUnknown"));
        }
    }
}
