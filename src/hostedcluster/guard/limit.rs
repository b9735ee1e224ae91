//! How far a cluster's control plane may be raised, and who stands in the way. No I/O.

use kube::ResourceExt;
use plimsoll_api::HostedCluster;
use plimsoll_api::annotations::{RUNNING_MINOR, UPGRADE_ACTION, UPGRADE_BLOCKERS, UPGRADE_LIMIT};

use crate::hcco::Freshness;
use crate::hostedcluster::{Evidence, verdict};
use crate::k8s::write::set_entry;
use crate::kubelet::{Minor, Pools, Rule, why_incomplete};
use crate::message::printable;
use crate::settings::Enforcement;

/// The API server drops a policy's message if it is over 5 KiB.
const MAX_NAMES: usize = 5;
const MAX_NAME_BYTES: usize = 253;

/// The highest minor that a cluster's nodes and pools allow. The more permissive is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Unknown,
    UpTo(Minor),
    /// It has no nodes and no pools.
    Unlimited,
}

impl Limit {
    /// Unknown unless every kubelet and template is known.
    pub fn of(evidence: &Evidence) -> Self {
        let (Ok(census), Ok(pools)) = (evidence.trusted(), evidence.pools().transpose()) else {
            return Self::Unknown;
        };
        if why_incomplete(census).is_some() || pools.and_then(Pools::why_incomplete).is_some() {
            return Self::Unknown;
        }
        let templates = pools.into_iter().flat_map(Pools::templates).map(|(_, version)| version.minor());
        match templates.chain(census.oldest.map(Minor::of)).min() {
            Some(oldest) => Self::UpTo(evidence.skew_policy().highest_control_plane(oldest)),
            None => Self::Unlimited,
        }
    }

    pub fn minor(self) -> Option<Minor> {
        if let Self::UpTo(minor) = self { Some(minor) } else { None }
    }

    fn text(self) -> String {
        match self {
            Self::Unknown => "unknown".into(),
            Self::UpTo(minor) => minor.to_string(),
            Self::Unlimited => "none".into(),
        }
    }

    fn parse(text: &str) -> Self {
        if text == "none" { Self::Unlimited } else { text.parse().map_or(Self::Unknown, Self::UpTo) }
    }
}

/// What is published for one cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Guard {
    pub action: Enforcement,
    limit: Limit,
    blockers: Option<String>,
    /// A return to it always passes, so it is kept while the guest cannot be observed.
    running: Option<Minor>,
}

impl Guard {
    /// `last` is what is published now. Only a current census raises its limit.
    pub fn judge(
        evidence: &Evidence,
        freshness: &Freshness,
        default: Enforcement,
        last: Option<Self>,
    ) -> Self {
        let action = match evidence.settings.upgrade_guard {
            Ok(Some(action)) => action,
            // The action that is published may be a policy's.
            Ok(None) if evidence.settings.policies_unknown.is_some() => {
                last.as_ref().map_or(default, |last| last.action.max(default))
            }
            Ok(None) => default,
            // A mistyped Deny must not let an upgrade through.
            Err(_) => Enforcement::Deny,
        };
        let last = last.unwrap_or(Self { action, limit: Limit::Unknown, blockers: None, running: None });
        let limit = Limit::of(evidence);
        if limit > last.limit && *freshness != Freshness::Current {
            return Self { action, ..last };
        }
        Self {
            action,
            limit,
            blockers: limit.minor().map(|highest| blockers(evidence, highest.next())),
            running: verdict::api_servers(evidence).map(|(_, newest)| newest).ok().or(last.running),
        }
    }

    pub fn published_on(hc: &HostedCluster) -> Option<Self> {
        let value = |key| hc.annotations().get(key);
        Some(Self {
            action: Enforcement::parse(value(UPGRADE_ACTION)?).ok()?,
            limit: value(UPGRADE_LIMIT).map_or(Limit::Unknown, |text| Limit::parse(text)),
            blockers: value(UPGRADE_BLOCKERS).cloned(),
            running: value(RUNNING_MINOR).and_then(|text| text.parse().ok()),
        })
    }

    pub(super) fn publish_on(self, hc: &mut HostedCluster) {
        let annotations = hc.annotations_mut();
        set_entry(annotations, UPGRADE_ACTION, Some(self.action.name()));
        set_entry(annotations, UPGRADE_LIMIT, Some(self.limit.text()));
        set_entry(annotations, UPGRADE_BLOCKERS, self.blockers);
        set_entry(annotations, RUNNING_MINOR, self.running.map(|minor| minor.to_string()));
    }
}

/// Every cluster has some. So this gives no counts, which would be rewritten whenever a pool scales.
fn blockers(evidence: &Evidence, to: Minor) -> String {
    let policy = evidence.skew_policy();
    let rule = Rule::Upgrade { policy, to };
    let shown = |name: &str, version: String| format!("{} ({version})", printable(name, MAX_NAME_BYTES));

    let groups = evidence.trusted().into_iter().flat_map(|census| &census.versions);
    let groups = Vec::from_iter(groups.filter(|group| rule.is_too_old(group.version)));
    let nodes = groups
        .iter()
        .flat_map(|group| group.nodes.names.iter().map(|name| shown(name, group.version.to_string())));
    let node_count = groups.iter().map(|group| group.nodes.count as usize).sum();

    let templates = evidence.pools().into_iter().flatten().flat_map(Pools::templates);
    let pools = templates.filter(|(_, version)| rule.is_too_old(version.at_most()));
    let pools = Vec::from_iter(pools.map(|(pool, version)| shown(&pool.name, version.to_string())));

    let lists = [list("node", nodes, node_count), list("pool", pools.iter().cloned(), pools.len())];
    let lists = Vec::from_iter(lists.into_iter().flatten()).join("; ");
    format!("For {to}, upgrade these to {} or newer: {lists}.", policy.oldest_kubelet(to))
}

fn list(noun: &str, names: impl Iterator<Item = String>, total: usize) -> Option<String> {
    let names = Vec::from_iter(names.take(MAX_NAMES));
    let plural = if total == 1 { "" } else { "s" };
    let others = if total > names.len() { " and others" } else { "" };
    (total > 0).then(|| format!("{noun}{plural} {}{others}", names.join(", ")))
}

#[cfg(test)]
mod tests {
    use plimsoll_api::annotations::UPGRADE_GUARD;

    use super::*;
    use crate::hcco::Staleness;
    use crate::hostedcluster::trust::tests::Fixture;
    use crate::mode::Mode;

    fn judge(cluster: &Fixture, freshness: &Freshness, last: Option<Guard>) -> Guard {
        Guard::judge(&cluster.in_manager(freshness), freshness, Enforcement::Warn, last)
    }

    fn with(kubelets: &[&str]) -> Fixture {
        Fixture::new(Mode::Standalone, kubelets).judged(&Freshness::Current)
    }

    #[test]
    fn only_a_current_census_raises_the_limit_and_the_running_minor_outlasts_an_outage() {
        let stale = Freshness::Stale(Staleness::WriteOverdue);
        for (kubelets, freshness, expected) in [
            (&["1.33.0"][..], &Freshness::Current, "1.36"),
            (&["1.33.0"], &Freshness::Unconfirmed, "1.35"),
            (&["1.30.0"], &Freshness::Unconfirmed, "1.33"),
            (&["1.33.0"], &stale, "unknown"),
            (&["1.33.0", "fake"], &Freshness::Current, "unknown"),
            (&[], &Freshness::Current, "none"),
        ] {
            let last = judge(&with(&["1.32.0"]), &Freshness::Current, None);
            let guard = judge(&with(kubelets), freshness, Some(last));
            assert_eq!(guard.limit.text(), expected, "{kubelets:?} {freshness:?}");
            assert_eq!(guard.running, "1.34".parse().ok());
        }
    }

    #[test]
    fn an_action_that_is_mistyped_denies() {
        for (value, expected) in [("", "Warn"), ("off", "Off"), ("Block", "Deny")] {
            let cluster = with(&["1.33.0"]).annotated(UPGRADE_GUARD, value);
            assert_eq!(judge(&cluster, &Freshness::Current, None).action.name(), expected);
        }
    }

    #[test]
    fn a_pool_that_scales_changes_nothing_and_what_is_published_reads_back() {
        // The fixture names each node by its version.
        let kubelets = Vec::from_iter((0..9).map(|n| format!("1.32.0+{n}")));
        let kubelets = Vec::from_iter(kubelets.iter().map(String::as_str));
        let [few, more] = [6, 9].map(|nodes| judge(&with(&kubelets[..nodes]), &Freshness::Current, None));
        assert_eq!(few, more);
        let mut hc = HostedCluster::default();
        few.publish_on(&mut hc);
        assert_eq!(Guard::published_on(&hc), Some(more));
        assert!(
            hc.annotations()[UPGRADE_BLOCKERS]
                .starts_with("For 1.36, upgrade these to 1.33 or newer: nodes ")
        );
    }
}
