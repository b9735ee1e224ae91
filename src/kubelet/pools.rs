//! A cluster's node pools, and what the rules say of the kubelets that they would start.

use std::fmt;

use plimsoll_api::Version;
use plimsoll_api::conditions::ConditionStatus::{False, True, Unknown};
use serde::{Deserialize, Serialize};

use super::pool_census::Grouping;
use super::{Minor, Rule};
use crate::message::{Reason, Verdict, count, printable, some_of};

/// They must fit in an annotation. The oldest and the newest are always among them.
const MAX_LISTED: usize = 200;
const MAX_UNKNOWN_LISTED: usize = 20;
const MAX_MACHINE_SETS: usize = 200;
const HOW_TO_EXCLUDE: &str = "plimsoll.dev/exclude-pools";

/// The kubelet that a pool's next node would run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum TemplateVersion {
    Exact(Version),
    /// OpenShift's patches do not map to Kubernetes'.
    Minor(Minor),
}

impl TemplateVersion {
    pub fn minor(self) -> Minor {
        match self {
            Self::Exact(version) => Minor::of(version),
            Self::Minor(minor) => minor,
        }
    }

    /// The highest version that it could be, so that a rule judges no more than is known.
    pub fn at_most(self) -> Version {
        match self {
            Self::Exact(version) => version,
            Self::Minor(minor) => minor.with_patch(u32::MAX),
        }
    }
}

impl fmt::Display for TemplateVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(version) => version.fmt(f),
            Self::Minor(minor) => minor.fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pool {
    pub name: String,
    pub kind: String,
    /// `None` if it cannot be told.
    pub version: Option<TemplateVersion>,
    /// A Node names its MachineSet, and not the MachineDeployment.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub machine_sets: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub uses_kubeadm: bool,
}

/// What the manager stores in `plimsoll.dev/node-pools`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pools {
    /// Those of unknown version, and then the oldest first.
    pub pools: Vec<Pool>,
    /// How many more there are. Those with a version lie between the last two that are listed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unlisted: usize,
    /// The names that `plimsoll.dev/exclude-pools` held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excluded: Vec<String>,
    /// Why there may be others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

impl Pools {
    pub fn new(mut pools: Vec<Pool>, excluded: Vec<String>, unreadable: Option<String>) -> Self {
        pools.retain(|pool| !excluded.contains(&pool.name));
        pools.sort_by_key(|pool| (pool.version.map(TemplateVersion::at_most), pool.name.clone()));
        let total = pools.len();
        if total > MAX_LISTED {
            let unknown = pools.iter().filter(|pool| pool.version.is_none()).count();
            pools.drain(unknown.min(MAX_UNKNOWN_LISTED)..unknown);
        }
        if pools.len() > MAX_LISTED {
            pools.drain(MAX_LISTED - 1..pools.len() - 1);
        }
        let mut room = MAX_MACHINE_SETS;
        for pool in &mut pools {
            pool.machine_sets.truncate(room);
            room -= pool.machine_sets.len();
        }
        Self { unlisted: total - pools.len(), pools, excluded, unreadable }
    }

    pub fn templates(&self) -> impl Iterator<Item = (&Pool, TemplateVersion)> {
        self.pools.iter().filter_map(|pool| Some((pool, pool.version?)))
    }

    /// Puts the MachineDeployment in the place of the MachineSet that a node names.
    pub fn rename(&self, grouping: &mut Grouping) {
        let Some(name) = &mut grouping.pool else { return };
        if let Some(owner) = self.pools.iter().find(|pool| pool.machine_sets.contains(name)) {
            name.clone_from(&owner.name);
        }
    }

    /// One pool that breaks a rule makes it False, even if other pools are unknown.
    pub fn ask(&self, rules: &[Rule]) -> Verdict {
        let offence = rules.iter().find_map(|rule| self.too_old(*rule).or_else(|| self.too_new(*rule)));
        offence.or_else(|| self.why_incomplete()).unwrap_or_else(|| match self.pools.is_empty() {
            true => Verdict::new(True, Reason::NoPools, "The cluster has no counted pools."),
            false => Verdict::new(True, Reason::AsExpected, "Every pool would start a supported kubelet."),
        })
    }

    pub fn why_incomplete(&self) -> Option<Verdict> {
        if let Some(cause) = &self.unreadable {
            return Some(Verdict::new(Unknown, Reason::PoolsUnreadable, printable(cause, 700)));
        }
        let unknown: Vec<&Pool> = self.pools.iter().filter(|pool| pool.version.is_none()).collect();
        let names = some_of(unknown.iter().map(|pool| printable(&pool.name, 253)), unknown.len());
        let message = format!(
            "The version of {} cannot be told: {names}. Give each a version or a tagged release image, or name \
             it in {HOW_TO_EXCLUDE}.",
            count(unknown.len(), "pool")
        );
        (!unknown.is_empty()).then(|| Verdict::new(Unknown, Reason::PoolVersionUnknown, message))
    }

    /// For output that names every pool that must move.
    pub fn why_list_is_short(&self) -> Option<String> {
        (self.unlisted > 0)
            .then(|| format!("It has {} more than can be listed.", count(self.unlisted, "pool")))
    }

    fn too_old(&self, rule: Rule) -> Option<Verdict> {
        let (offence, needed) = match rule {
            Rule::Minimum(floor) => (format!("below {floor}"), floor.to_string()),
            Rule::Skew { policy, newest: to, .. } | Rule::Upgrade { policy, to } => {
                (format!("too old for a {to} control plane"), policy.oldest_kubelet(to).to_string())
            }
        };
        let found = self.describe(&offence, |version| rule.is_too_old(version))?;
        let message =
            format!("{found} Update each to {needed} or newer, delete it, or name it in {HOW_TO_EXCLUDE}.");
        Some(Verdict::new(False, Reason::PoolTooOld, message))
    }

    fn too_new(&self, rule: Rule) -> Option<Verdict> {
        let Rule::Skew { oldest, .. } = rule else { return None };
        let found = self
            .describe(&format!("newer than a {oldest} control plane"), |version| rule.is_too_new(version))?;
        let message = format!("{found} Upgrade the control plane, or set each to {oldest}.");
        Some(Verdict::new(False, Reason::PoolTooNew, message))
    }

    /// `2 pools would start a kubelet <offence>: batch (1.30), gpu (1.31.2).`
    fn describe(&self, offence: &str, breaks: impl Fn(Version) -> bool) -> Option<String> {
        let offenders = self.templates().filter(|(_, version)| breaks(version.at_most()));
        let names = Vec::from_iter(
            offenders.map(|(pool, version)| format!("{} ({version})", printable(&pool.name, 253))),
        );
        let at_least = if self.unlisted > 0 { "At least " } else { "" };
        let total = names.len();
        (total > 0).then(|| {
            format!(
                "{at_least}{} would start a kubelet {offence}: {}.",
                count(total, "pool"),
                some_of(names, total)
            )
        })
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::kubelet::SkewPolicy;

    /// Called `pool-0` and so on. An empty version is unknown.
    pub fn pools(versions: &[&str]) -> Pools {
        let pool = |(n, version): (usize, &&str)| Pool {
            name: format!("pool-{n}"),
            version: serde_json::from_value((*version).into()).ok(),
            ..Pool::default()
        };
        Pools::new(versions.iter().enumerate().map(pool).collect(), Vec::new(), None)
    }

    fn rules() -> [Rule; 2] {
        let api_server = Minor::of(Version::new(1, 34, 0));
        [Rule::Minimum(Version::new(1, 32, 5)), Rule::control_plane(SkewPolicy::default(), api_server)]
    }

    #[test]
    fn a_template_is_judged_as_far_as_it_is_known() {
        for (versions, reason) in [
            (&[][..], "NoPools"),
            (&["1.32", "1.32.5", "1.34"], "AsExpected"),
            (&["1.32.4"], "PoolTooOld"),
            (&["1.31", ""], "PoolTooOld"),
            (&["1.35.0"], "PoolTooNew"),
            (&["1.33", ""], "PoolVersionUnknown"),
        ] {
            assert_eq!(pools(versions).ask(&rules()).reason.as_str(), reason, "{versions:?}");
        }
        for (versions, reason) in [(&[][..], "PoolsUnreadable"), (&["1.20"], "PoolTooOld")] {
            let pools = Pools { unreadable: Some("forbidden".into()), ..pools(versions) };
            assert_eq!(pools.ask(&rules()).reason.as_str(), reason);
        }
    }

    #[test]
    fn the_message_names_the_pool_and_both_versions() {
        let message = pools(&["1.33", "1.31"]).ask(&rules()).message;
        assert!(
            message.starts_with("1 pool would start a kubelet below 1.32.5: pool-1 (1.31). Update"),
            "{message}"
        );
    }

    #[test]
    fn any_number_of_pools_gives_the_same_answer() {
        for (filler, odd, reason) in [
            ("1.33", "1.31", "PoolTooOld"),
            ("1.33", "1.35", "PoolTooNew"),
            ("1.33", "", "PoolVersionUnknown"),
            ("", "1.31", "PoolTooOld"),
        ] {
            let many = pools(&[vec![filler; 500], vec![odd], vec![filler; 500]].concat());
            assert!(many.pools.len() <= MAX_LISTED && many.pools.len() + many.unlisted == 1001);
            assert_eq!(many.ask(&rules()).reason.as_str(), reason);
        }
    }

    /// Stored in control planes, so every later release must read this very text.
    #[test]
    fn stored_pools_open_whole() {
        let stored = concat!(
            r#"{"pools":[{"name":"a","kind":"NodePool","version":null},{"name":"b","kind":"NodePool","version":"1.30"},"#,
            r#"{"name":"c","kind":"MachineDeployment","version":"1.31.2","machineSets":["c-x"],"usesKubeadm":true}],"#,
            r#""unlisted":1,"excluded":["d"],"unreadable":"why"}"#,
        );
        let pools: Pools = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&pools).unwrap(), stored);
        let mut grouping = Grouping::new(Some("c-x"), "");
        pools.rename(&mut grouping);
        assert_eq!(grouping.pool.unwrap(), "c");
    }
}
