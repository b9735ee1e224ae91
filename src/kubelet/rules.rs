//! The questions that can be asked of a census, and their answers.

use plimsoll_api::Version;
use plimsoll_api::census::KubeletCensus;
use plimsoll_api::conditions::ConditionStatus;

use super::{Minor, Offenders, SkewPolicy, why_incomplete};
use crate::message::count;
use crate::message::{Reason, Verdict};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// No kubelet is below this.
    Minimum(Version),
    /// Every kubelet is supported by all API servers from `oldest` to `newest`.
    Skew { policy: SkewPolicy, oldest: Minor, newest: Minor },
    /// No kubelet is left behind by a move to this minor.
    Upgrade { policy: SkewPolicy, to: Minor },
}

impl Rule {
    pub fn control_plane(policy: SkewPolicy, minor: Minor) -> Self {
        Self::Skew { policy, oldest: minor, newest: minor }
    }

    pub fn is_too_old(self, kubelet: Version) -> bool {
        match self {
            Self::Minimum(floor) => kubelet < floor,
            Self::Skew { policy, newest: to, .. } | Self::Upgrade { policy, to } => {
                Minor::of(kubelet) < policy.oldest_kubelet(to)
            }
        }
    }

    pub fn is_too_new(self, kubelet: Version) -> bool {
        matches!(self, Self::Skew { oldest, .. } if Minor::of(kubelet) > oldest)
    }

    pub fn is_broken_by(self, kubelet: Version) -> bool {
        self.is_too_old(kubelet) || self.is_too_new(kubelet)
    }

    fn for_census(mut self, census: &KubeletCensus) -> Self {
        if let Self::Skew { policy, .. } | Self::Upgrade { policy, .. } = &mut self {
            *policy = policy.for_census(census);
        }
        self
    }

    /// One node that breaks the rule makes it False, even if other nodes' versions are unknown.
    pub fn ask(self, census: &KubeletCensus) -> Verdict {
        let offence = self.for_census(census).offence(census);
        let (status, reason, mut message) = match (offence, why_incomplete(census)) {
            (Some((reason, message)), _) => (ConditionStatus::False, reason, message),
            (None, Some(cause)) => (ConditionStatus::Unknown, Reason::KubeletVersionUnknown, cause),
            _ if census.counted() == 0 => {
                (ConditionStatus::True, Reason::NoNodes, "The guest has no counted nodes.".into())
            }
            _ => (ConditionStatus::True, Reason::AsExpected, self.all_well()),
        };
        if census.excluded > 0 {
            message += &format!(" {} excluded.", count(census.excluded, "node"));
        }
        Verdict { status, reason, message }
    }

    fn offence(self, census: &KubeletCensus) -> Option<(Reason, String)> {
        if let Some(old) = Offenders::find(census, |kubelet| self.is_too_old(kubelet)) {
            let (offence, advice) = match self {
                Self::Minimum(floor) => (format!("below {floor}"), "or lower the minimum".to_owned()),
                Self::Skew { policy, newest: to, .. } | Self::Upgrade { policy, to } => (
                    format!("too old for a {to} control plane"),
                    format!("to {} or newer", policy.oldest_kubelet(to)),
                ),
            };
            return Some((
                Reason::KubeletTooOld,
                format!("{} Upgrade {} {advice}.", old.describe(&offence), old.pronoun()),
            ));
        }
        let Self::Skew { oldest, .. } = self else { return None };
        let new = Offenders::find(census, |kubelet| self.is_too_new(kubelet))?;
        let offence = new.describe(&format!("newer than a {oldest} control plane"));
        Some((
            Reason::KubeletTooNew,
            format!("{offence} Upgrade the control plane or downgrade {}.", new.pronoun()),
        ))
    }

    fn all_well(self) -> String {
        match self {
            Self::Minimum(floor) => format!("Every kubelet is at or above {floor}."),
            Self::Skew { oldest, newest, .. } if oldest != newest => {
                format!("Every kubelet is supported by API servers from {oldest} to {newest}.")
            }
            Self::Skew { newest, .. } => format!("Every kubelet is supported by a {newest} control plane."),
            Self::Upgrade { to, .. } => format!("Every kubelet allows an upgrade to {to}."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubelet::{Bucket, NodeCounts};

    fn census(versions: &[&str]) -> KubeletCensus {
        versions
            .iter()
            .enumerate()
            .map(|(n, text)| (format!("worker-{n}"), Bucket::of(text)))
            .collect::<NodeCounts>()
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
            assert_eq!(
                Rule::Minimum(Version::new(1, 30, 0)).ask(&census(versions)).reason.as_str(),
                reason,
                "{versions:?}"
            );
        }
    }

    #[test]
    fn excluding_every_node_proves_nothing() {
        let census = [("node", Bucket::Excluded)].into_iter().collect::<NodeCounts>().census();
        let verdict = Rule::Minimum(Version::new(1, 30, 0)).ask(&census);
        assert_eq!(
            (verdict.status, verdict.reason),
            (ConditionStatus::Unknown, Reason::KubeletVersionUnknown)
        );
    }

    #[test]
    fn the_message_names_the_oldest_nodes_first() {
        assert_eq!(
            Rule::Minimum(Version::new(1, 32, 0)).ask(&census(&["v1.31.2", "v1.32.0", "v1.30.4"])).message,
            "2 of 3 nodes run a kubelet below 1.32.0: worker-2 (1.30.4), worker-0 (1.31.2). Upgrade them or lower the minimum."
        );
    }

    #[test]
    fn of_two_api_servers_the_older_sets_the_ceiling_and_the_newer_the_floor() {
        let minor = |minor| Minor::of(Version::new(1, minor, 0));
        let rule = Rule::Skew { policy: SkewPolicy::default(), oldest: minor(33), newest: minor(34) };
        let reasons = ["v0.33.0", "v1.30.9", "v1.31.0", "v1.33.99", "v1.34.0", "v2.32.0"]
            .map(|text| rule.ask(&census(&[text])).reason.as_str());
        assert_eq!(
            reasons,
            ["KubeletTooOld", "KubeletTooOld", "AsExpected", "AsExpected", "KubeletTooNew", "KubeletTooNew"]
        );
    }
}
