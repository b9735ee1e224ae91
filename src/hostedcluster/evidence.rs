//! What can be believed about a cluster, before anything is judged. No I/O.

use chrono::{DateTime, Utc};
use kube::ResourceExt;
use plimsoll_api::census::KubeletCensus;
use plimsoll_api::conditions::{Condition, ConditionStatus, reasons};
use plimsoll_api::{HostedCluster, Version};

use super::placement::Placement;
use crate::k8s::Key;
use crate::k8s::conditions::timestamp;
use crate::kubelet::SkewPolicy;
use crate::mode::{
    ENFORCEMENT_CONTROLLER, Mode, Pause, Settings, census_settings, control_plane_of, installed,
};

/// Why a question has no answer.
#[derive(Clone, Debug, PartialEq)]
pub struct Unknown {
    pub reason: String,
    pub message: String,
}

impl Unknown {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }

    pub fn waiting(message: impl Into<String>) -> Self {
        Self::new(reasons::WAITING_FOR_CENSUS, message)
    }

    pub fn waiting_for_list() -> Self {
        Self::waiting("Waiting for a complete list of the guest's nodes, taken with the current settings.")
    }

    pub fn condition(&self, type_: &str) -> Condition {
        Condition::new(type_, ConditionStatus::Unknown, &self.reason, &self.message)
    }
}

#[derive(Clone)]
pub struct Evidence {
    pub settings: Settings,
    pub pause: Option<Pause>,
    /// A name or setting that cannot be used, the floor aside.
    pub unusable: Option<String>,
    /// A census of a reachable guest, taken with today's settings.
    pub census: Result<KubeletCensus, Unknown>,
    /// The oldest kubelet as last known.
    pub oldest: Option<Version>,
    /// An admission policy may be in the guest.
    pub has_policy: bool,
}

impl Evidence {
    pub fn gather(mode: Mode, hc: &HostedCluster, placement: &Placement, now: DateTime<Utc>) -> Self {
        let settings = mode.cluster_settings(hc);
        let mut evidence = Self {
            unusable: settings.first_error().cloned(),
            settings,
            pause: Pause::of_cluster(hc, now),
            census: Err(Unknown::waiting_for_list()),
            oldest: mode.oldest(hc),
            has_policy: matches!(placement, Placement::Found(hcp) if installed(hcp).contains(ENFORCEMENT_CONTROLLER)),
        };
        match placement {
            Placement::Unusable(cause) => evidence.unusable = Some(cause.clone()),
            Placement::Found(hcp) if hcp.metadata.deletion_timestamp.is_none() => {
                let wanted = mode.with_settings(hcp, hc, evidence.pause.is_some());
                evidence.pause = evidence.pause.max(Pause::of_control_plane(&wanted, now));
                if let Some(census) =
                    mode.census(hcp).filter(|census| census.settings == census_settings(wanted.annotations()))
                {
                    evidence.admit(census);
                }
            }
            Placement::Found(_) | Placement::Absent => {
                let place = control_plane_of(&Key::of(&hc.metadata));
                evidence.census = Err(Unknown::waiting(format!(
                    "The HostedControlPlane {place} does not exist yet, or is being deleted."
                )));
            }
        }
        evidence
    }

    fn admit(&mut self, census: KubeletCensus) {
        self.oldest = census.oldest.or(self.oldest.filter(|_| census.problem.is_some()));
        self.census = match &census.problem {
            None => Ok(census),
            Some(problem) => Err(Unknown::new(&problem.reason, problem.to_string())),
        };
    }

    /// Where the setting is invalid, every verdict is Unknown whatever this gives.
    pub fn skew_policy(&self) -> SkewPolicy {
        self.settings.skew_policy.clone().ok().flatten().unwrap_or_default()
    }

    fn paused(&self) -> Option<Unknown> {
        let end = match self.pause? {
            Pause::Until(end) => format!(" until {}", timestamp(end)),
            Pause::Indefinite => String::new(),
        };
        let message = format!(
            "Reconciliation is paused{end}, so the guest is not observed. Remove spec.pausedUntil to resume."
        );
        Some(Unknown::new(reasons::RECONCILIATION_PAUSED, message))
    }

    /// What makes every verdict Unknown, whatever the census says.
    pub fn obstacle(&self) -> Option<Unknown> {
        self.paused().or_else(|| Some(Unknown::new(reasons::INVALID_SETTING, self.unusable.as_ref()?)))
    }

    /// The census, unless anything at all stands against it.
    pub fn trusted(&self) -> Result<&KubeletCensus, Unknown> {
        self.obstacle().map_or_else(|| self.census.as_ref().map_err(Clone::clone), Err)
    }
}
