//! The one decision on whether a stored census may be believed, for the manager and the commands. No I/O.

mod pools;
#[cfg(test)]
pub mod tests;

use chrono::{DateTime, Utc};
use kube::ResourceExt;
use plimsoll_api::annotations::CLUSTER_UID;
use plimsoll_api::census::KubeletCensus;
use plimsoll_api::conditions::{
    self, Condition, ConditionStatus, KUBELET_VERSION_SKEW_SUPPORTED, MINIMUM_KUBELET_VERSION_SATISFIED,
    NODE_POOL_VERSIONS_SUPPORTED,
};
use plimsoll_api::{HostedCluster, HostedControlPlane};

use super::evidence::{Evidence, Misconfigured, Paused};
use super::placement::Placement;
use super::{Resolved, verdict};
use crate::hcco::{Freshness, Staleness};
use crate::k8s::Error;
use crate::kubelet::census::was_taken_with;
use crate::message::{Reason, Verdict};
use crate::mode::{ENFORCEMENT_CONTROLLER, Mode, installed, set_stored_inherited, stored_inherited};
use crate::settings::{Enforcement, Inherited, Pause, census_settings};
use crate::shard::lease::Coverage;

const NO_MANAGER: &str = "No live manager holds this cluster's Lease, so what is stored may be stale. Check that \
                          Plimsoll is running, and that this machine's clock is right.";
const UNCONFIRMED: &str = "The manager has not confirmed this cluster's stored census: it has only just started, or \
                           cannot write. If this lasts, check its log.";
const NOT_JUDGED: &str = "No manager has judged this cluster. Is the MinimumKubeletVersion gate on?";

/// What is stored about one cluster.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub mode: Mode,
    pub hc: &'a HostedCluster,
    pub placement: &'a Placement,
    pub default_enforcement: Enforcement,
}

/// How the reader knows whether that is current.
#[derive(Clone, Copy, Debug)]
pub enum Observer<'a> {
    /// The manager, which follows the guest, the pools and the policies. It also knows if the
    /// settings cannot be sent down.
    Manager { freshness: &'a Freshness, resolved: &'a Resolved, send_down_error: Option<&'a Error> },
    /// A command, which has read the manager's Leases.
    Leases(Coverage),
}

pub fn decide(stored: Stored, observer: Observer, now: DateTime<Utc>) -> Evidence {
    let inherited = match observer {
        Observer::Manager { resolved, .. } => resolved.inherited.clone(),
        Observer::Leases(_) => stored.placement.live().map(stored_inherited).unwrap_or_default(),
    };
    let as_stored = Evidence { pools: pools::decide(stored, observer), ..read(stored, inherited, now) };
    let distrust = match observer {
        Observer::Manager { freshness, send_down_error, .. } => {
            why_manager_distrusts(stored, &as_stored, freshness, send_down_error)
        }
        Observer::Leases(Coverage::NoManager) => Some(Verdict::waiting(NO_MANAGER)),
        Observer::Leases(Coverage::Unconfirmed) => Some(Verdict::waiting(UNCONFIRMED)),
        Observer::Leases(Coverage::Confirmed) if !verdict::is_judged(stored.hc) => {
            Some(Verdict::waiting(NOT_JUDGED))
        }
        Observer::Leases(Coverage::Confirmed) => {
            withheld_answer(stored.hc, &as_stored).or_else(|| lost_floor(stored.hc, &as_stored))
        }
    };
    // After a takeover, the cache may hold an older census than the one that the field came from.
    let may_be_behind =
        matches!(observer, Observer::Manager { freshness: Freshness::Unconfirmed | Freshness::Stale(_), .. });
    Evidence {
        oldest: if may_be_behind { stored.mode.oldest(stored.hc) } else { as_stored.oldest },
        census: distrust.map_or(as_stored.census, Err),
        ..as_stored
    }
}

/// The Unknown that takes the census's place, if there is one.
fn why_manager_distrusts(
    stored: Stored,
    evidence: &Evidence,
    freshness: &Freshness,
    send_down_error: Option<&Error>,
) -> Option<Verdict> {
    let hc = stored.hc;
    let would_turn_true = || {
        let verdicts = verdict::all(stored.mode, evidence);
        let needs_no_census = verdict::satisfied(evidence).reason == Reason::NoMinimum;
        let from_census =
            |verdict: &&Condition| !(needs_no_census && verdict::follows_from_floor(&verdict.type_));
        // A cluster that only now gets this condition keeps its others. `status::hold_new_true` covers it.
        let verdicts = verdicts.iter().filter(|verdict| verdict.type_ != NODE_POOL_VERSIONS_SUPPORTED);
        verdicts.filter(from_census).any(|verdict| is_new_true(&hc.status.conditions, verdict))
    };
    let has_census = evidence.census.is_ok();
    let cause = match freshness {
        Freshness::Current => None,
        // That there is no control plane, or no census yet, says more than that it is late.
        Freshness::Stale(_) if !matches!(stored.placement, Placement::Found(_)) => None,
        Freshness::Stale(Staleness::WriteOverdue) if evidence.census == Err(not_read()) => None,
        Freshness::Stale(cause) => Some(Verdict::waiting(cause.to_string())),
        Freshness::Updating { .. } => (has_census && would_turn_true()).then(not_read),
        Freshness::Unconfirmed => {
            let disagrees =
                evidence.oldest != stored.mode.oldest(hc) || withheld_answer(hc, evidence).is_some();
            (has_census && (disagrees || would_turn_true())).then(not_read)
        }
    };
    let is_waiting = cause.is_some()
        || evidence.census.as_ref().is_err_and(|unknown| unknown.reason == Reason::WaitingForCensus);
    let send_down_failure = send_down_error.filter(|_| is_waiting).map(|error| {
        Verdict::waiting(format!("The HostedControlPlane cannot be created or updated: {error}."))
    });
    send_down_failure.or(cause)
}

/// Whether `condition` claims something that the `stored` conditions do not.
pub(super) fn is_new_true(stored: &[Condition], condition: &Condition) -> bool {
    let is_stored = conditions::find(stored, &condition.type_)
        .is_some_and(|stored| stored.status == ConditionStatus::True && stored.message == condition.message);
    condition.status == ConditionStatus::True && !is_stored
}

/// A stored Unknown to a question that the census answers. Its writer had a reason not to believe the census.
fn withheld_answer(hc: &HostedCluster, evidence: &Evidence) -> Option<Verdict> {
    evidence.trusted().ok()?;
    let answers = [
        (KUBELET_VERSION_SKEW_SUPPORTED, verdict::skew_supported(evidence)),
        (MINIMUM_KUBELET_VERSION_SATISFIED, verdict::satisfied(evidence)),
    ];
    answers.into_iter().find_map(|(type_, answer)| {
        let stored = conditions::find(&hc.status.conditions, type_)?;
        let is_withheld =
            stored.status == ConditionStatus::Unknown && Reason::of(stored) != Some(answer.reason);
        is_withheld.then(|| Verdict::waiting(&stored.message))
    })
}

/// The status speaks of a floor that the settings lack, so what the cluster inherits may have been removed.
fn lost_floor(hc: &HostedCluster, evidence: &Evidence) -> Option<Verdict> {
    let stored = conditions::find(&hc.status.conditions, MINIMUM_KUBELET_VERSION_SATISFIED)?;
    let had_floor =
        matches!(Reason::of(stored), Some(Reason::AsExpected | Reason::KubeletTooOld | Reason::NoNodes));
    let message = "The cluster's current settings have not been stored on its HostedControlPlane yet.";
    (had_floor && evidence.settings.floor == Ok(None)).then(|| Verdict::waiting(message))
}

pub(super) fn not_read() -> Verdict {
    Verdict::waiting(Staleness::NotRead.to_string())
}

/// What the objects say, as if they were known to be current.
fn read(stored: Stored, inherited: Inherited, now: DateTime<Utc>) -> Evidence {
    let Stored { mode, hc, placement, default_enforcement } = stored;
    let place = placement.place().unwrap_or_default();
    let own_pause = Pause::of_cluster(hc, now);
    // As it will be once today's settings have reached it.
    let hcp = placement.live().cloned().map(|mut hcp| {
        set_stored_inherited(&mut hcp, &inherited);
        mode.with_settings(&hcp, hc, own_pause.is_some())
    });
    let settings = mode.cluster_settings(hc, inherited);

    let pause = own_pause.max(hcp.as_ref().and_then(|hcp| Pause::of_control_plane(hcp, now)));
    let paused = pause.map(|pause| Paused { pause, only_on: own_pause.is_none().then(|| place.clone()) });
    let misconfigured = match placement {
        Placement::Unusable(cause) => Some(Misconfigured::Placement(cause.clone())),
        Placement::Found(_) | Placement::Absent(_) => {
            settings.first_error().cloned().map(Misconfigured::Setting)
        }
    };

    let any_census = hcp.as_ref().and_then(|hcp| mode.census(hcp));
    let may_have_policy = may_have_policy(hcp.as_ref(), any_census.as_ref());
    let wanted_settings = hcp.as_ref().map(|hcp| census_settings(hcp.annotations())).unwrap_or_default();
    let census = any_census.filter(|census| was_taken_with(census, &wanted_settings));
    let oldest = match &census {
        Some(census) if census.problem.is_none() => census.oldest,
        Some(census) => census.oldest.or(mode.oldest(hc)),
        None => mode.oldest(hc),
    };
    let census = match census {
        Some(census) => usable(census),
        None if hcp.is_some() => Err(not_read()),
        None => Err(Verdict::waiting(format!(
            "The HostedControlPlane {place} does not exist yet, or is being deleted."
        ))),
    };
    let enforcement = settings.enforcement.clone().ok().flatten().unwrap_or(default_enforcement);
    Evidence { settings, enforcement, paused, misconfigured, census, pools: None, oldest, may_have_policy }
}

fn usable(census: KubeletCensus) -> Result<KubeletCensus, Verdict> {
    let Some(problem) = &census.problem else { return Ok(census) };
    let reason = Reason::parse(&problem.reason).unwrap_or(Reason::WaitingForCensus);
    Err(Verdict::unknown(reason, problem.to_string()))
}

/// The record of a policy is lost with its control plane. Only a census with no report shows that
/// the guest has been checked since.
fn may_have_policy(hcp: Option<&HostedControlPlane>, census: Option<&KubeletCensus>) -> bool {
    let (Some(hcp), Some(census)) = (hcp, census) else { return true };
    installed(hcp).contains(ENFORCEMENT_CONTROLLER)
        || census.enforcement.is_some()
        || census.settings.get(CLUSTER_UID) != hcp.annotations().get(CLUSTER_UID)
}
