//! What a guest's controllers have found, and the HostedControlPlane that follows from it. No I/O.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use kube::ResourceExt;
use plimsoll_api::HostedControlPlane;
use plimsoll_api::annotations::{CLUSTER_UID, INSTALLED, KUBELET_CENSUS};
use plimsoll_api::census::{EnforcementReport, KubeletCensus, Problem};
use plimsoll_api::conditions::{self, Condition, ConditionStatus};
use plimsoll_api::release::VersionStatus;

use super::Environment;
use super::session::Plan;
use crate::k8s::conditions::merge;
use crate::k8s::write::set_entry;
use crate::mode::{installed, is_same_guest};

/// Whatever is absent has not been decided yet, and what is stored stands.
#[derive(Debug, Default)]
pub struct Report {
    pub problem: Option<Problem>,
    /// The guest's nodes have been listed. Set only where no census is taken, to stand in for it.
    pub is_connected: bool,
    pub census: Option<KubeletCensus>,
    pub enforcement: Option<Option<EnforcementReport>>,
    pub version: Option<VersionStatus>,
    pub conditions: BTreeMap<&'static str, Condition>,
    /// Whether each controller has something in the guest to withdraw.
    pub installed: BTreeMap<&'static str, bool>,
}

/// Whether anything that a controller wrote is still to be withdrawn.
pub fn has_leftovers(environment: &Environment, hcp: &HostedControlPlane) -> bool {
    hcp.status.kubelets.is_some()
        || [INSTALLED, KUBELET_CENSUS].iter().any(|key| hcp.annotations().contains_key(*key))
        || hcp.status.conditions.iter().any(|condition| environment.reports(&condition.type_))
}

impl Report {
    /// Forgets what was observed. What is stored then stands until there is news.
    pub(super) fn forget_findings(&mut self) {
        (self.census, self.enforcement, self.is_connected) = (None, None, false);
        self.conditions.clear();
    }

    /// Whether the guest has been read, or has failed to be, since this report began.
    pub(super) fn has_news(&self) -> bool {
        self.census.is_some() || self.problem.is_some() || self.is_connected
    }

    pub(super) fn applied_to(
        &self,
        hcp: &HostedControlPlane,
        environment: &Environment,
        plan: &Plan,
        now: DateTime<Utc>,
    ) -> HostedControlPlane {
        let mut wanted = hcp.clone();
        let stored = environment.mode.census(hcp);
        let problem = self.problem.as_ref().map(|problem| carried_over(problem, stored.as_ref()));

        let census = environment.takes_census().then(|| self.census_after(stored, problem.clone(), plan));
        environment.mode.set_census(&mut wanted, census.flatten());

        let types = plan.controllers(environment).flat_map(|controller| controller.condition_types());
        let reported = types.filter_map(|type_| match &problem {
            Some(problem) => {
                Some(Condition::new(type_, ConditionStatus::Unknown, &problem.reason, problem.to_string()))
            }
            None => self.conditions.get(type_).or(conditions::find(&hcp.status.conditions, type_)).cloned(),
        });
        let ours = |type_: &str| environment.reports(type_);
        wanted.status.conditions =
            merge(&hcp.status.conditions, ours, &reported.collect::<Vec<_>>(), hcp.metadata.generation, now);

        wanted.status.version_status = self.version.clone().or(wanted.status.version_status);

        let mut names = installed(hcp);
        for (name, is_installed) in &self.installed {
            _ = if *is_installed { names.insert(name) } else { names.remove(name) };
        }
        set_entry(
            wanted.annotations_mut(),
            INSTALLED,
            Some(Vec::from_iter(names).join(",")).filter(|list| !list.is_empty()),
        );
        wanted
    }

    fn census_after(
        &self,
        stored: Option<KubeletCensus>,
        problem: Option<Problem>,
        plan: &Plan,
    ) -> Option<KubeletCensus> {
        let stored =
            stored.filter(|stored| stored.settings.get(CLUSTER_UID) == plan.census_settings.get(CLUSTER_UID));
        let mut census = match (&problem, &self.census) {
            (None, None) => return stored,
            (None, Some(fresh)) => fresh.clone(),
            (Some(_), _) => stored.clone().unwrap_or_default(),
        };
        census.enforcement = self.enforcement.clone().unwrap_or_else(|| {
            stored.filter(|stored| is_same_guest(&stored.settings, &plan.census_settings))?.enforcement
        });
        census.settings = plan.census_settings.clone();
        census.problem = problem;
        Some(census)
    }
}

/// An outage that spans a restart began when it began.
fn carried_over(problem: &Problem, stored: Option<&KubeletCensus>) -> Problem {
    let earlier =
        stored.and_then(|census| census.problem.as_ref()).filter(|earlier| earlier.reason == problem.reason);
    let mut carried = problem.clone();
    carried.since = earlier.map_or(problem.since, |earlier| earlier.since);
    carried
}

/// Whether two censuses differ only in counts and names, which no verdict's status depends on.
pub(super) fn differ_only_in_detail(old: &KubeletCensus, new: &KubeletCensus) -> bool {
    let essence = |census: &KubeletCensus| {
        let mut essence = census.clone();
        (essence.versions, essence.other, essence.excluded) = Default::default();
        (essence.unparsable, essence.unreported) = Default::default();
        (essence, census.unparsable.count > 0, census.counted() > 0)
    };
    essence(old) == essence(new)
}
