//! What may be believed about a cluster. Only [`super::trust::decide`] makes it. No I/O.

use plimsoll_api::Version;
use plimsoll_api::census::KubeletCensus;

use super::placement::NoPlacement;
use crate::k8s::Key;
use crate::k8s::conditions::timestamp;
use crate::kubelet::{Pools, SkewPolicy};
use crate::message::{Reason, Verdict};
use crate::providers::Phase;
use crate::settings::{Annotations, Enforcement, Fields, Inherited, InvalidSetting, Pause, Settings};

/// A name or setting that cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Misconfigured {
    #[error(transparent)]
    Setting(InvalidSetting),
    #[error(transparent)]
    Placement(NoPlacement),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Paused {
    pub pause: Pause,
    /// The control plane, if the pause is on it and not on the HostedCluster.
    pub only_on: Option<Key>,
}

#[derive(Clone, Debug)]
pub struct Evidence {
    pub settings: Settings,
    /// From the cluster's annotation, or else the flag.
    pub enforcement: Enforcement,
    pub paused: Option<Paused>,
    /// The floor aside, which has a verdict of its own.
    pub misconfigured: Option<Misconfigured>,
    /// A census of a reachable guest, taken with today's settings. The error is an Unknown.
    pub(super) census: Result<KubeletCensus, Verdict>,
    /// `None` where pools are not judged. The error is an Unknown.
    pub(super) pools: Option<Result<Pools, Verdict>>,
    /// The oldest kubelet as last known.
    pub oldest: Option<Version>,
    /// The guest has not been shown to be without our admission policy.
    pub(super) may_have_policy: bool,
}

impl Evidence {
    /// For a cluster that has no HostedCluster.
    pub fn without_settings(census: Result<KubeletCensus, Verdict>) -> Self {
        Self {
            settings: Settings::resolve(&Fields::default(), &Annotations::new(), Inherited::default()),
            enforcement: Enforcement::Off,
            paused: None,
            misconfigured: None,
            oldest: census.as_ref().ok().and_then(|census| census.oldest),
            census,
            pools: None,
            may_have_policy: false,
        }
    }

    /// For a command that has just read the guest itself.
    pub fn with_own_census(self, census: KubeletCensus) -> Self {
        let mut settings = self.settings;
        settings.phase = None;
        Self { settings, paused: None, oldest: census.oldest, census: Ok(census), ..self }
    }

    pub fn pools(&self) -> Option<Result<&Pools, Verdict>> {
        Some(self.pools.as_ref()?.as_ref().map_err(Clone::clone))
    }

    /// Where the setting is invalid, every verdict is Unknown whatever this gives.
    pub fn skew_policy(&self) -> SkewPolicy {
        let policy = self.settings.skew_policy.clone().ok().flatten().unwrap_or_default();
        self.census.as_ref().map_or(policy, |census| policy.for_census(census))
    }

    /// What makes every verdict Unknown, whatever the census says.
    pub fn obstacle(&self) -> Option<Verdict> {
        let misconfigured = self.misconfigured.as_ref();
        let misconfigured =
            misconfigured.map(|error| Verdict::unknown(Reason::InvalidSetting, error.to_string()));
        let policies_unknown = self
            .settings
            .policies_unknown
            .as_ref()
            .map(|cause| Verdict::unknown(Reason::PoliciesUnknown, cause));
        self.paused
            .as_ref()
            .map(Paused::verdict)
            .or(misconfigured)
            .or(policies_unknown)
            .or(self.settings.phase.map(not_up))
    }

    /// The census, unless anything at all stands against it.
    pub fn trusted(&self) -> Result<&KubeletCensus, Verdict> {
        match self.obstacle() {
            Some(obstacle) => Err(obstacle),
            None => self.census.as_ref().map_err(Clone::clone),
        }
    }
}

fn not_up(phase: Phase) -> Verdict {
    Verdict::waiting(match phase {
        Phase::Provisioning => "The cluster is still being provisioned.",
        Phase::Asleep => "The cluster is asleep: its provider has scaled its control plane to zero.",
        Phase::Deleting => "The cluster is being deleted.",
    })
}

impl Paused {
    fn verdict(&self) -> Verdict {
        let end = match self.pause {
            Pause::Until(end) => format!(" until {}", timestamp(end)),
            Pause::Indefinite => String::new(),
        };
        let place = self
            .only_on
            .as_ref()
            .map(|hcp| format!(" from the HostedControlPlane {hcp}"))
            .unwrap_or_default();
        let message = format!(
            "Reconciliation is paused{end}, so the guest is not observed. Remove spec.pausedUntil{place} to resume."
        );
        Verdict::unknown(Reason::ReconciliationPaused, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_says_until_when_and_where_to_lift_it() {
        let end = "2027-01-01T00:00:00Z".parse().unwrap();
        for (pause, only_on, part) in [
            (
                Pause::Indefinite,
                None,
                "paused, so the guest is not observed. Remove spec.pausedUntil to resume",
            ),
            (Pause::Until(end), None, "paused until 2027-01-01T00:00:00Z, so"),
            (
                Pause::Indefinite,
                Some(Key::new("ns", "a")),
                "spec.pausedUntil from the HostedControlPlane ns/a to",
            ),
        ] {
            let message = Paused { pause, only_on }.verdict().message;
            assert!(message.contains(part), "{message}");
        }
    }
}
