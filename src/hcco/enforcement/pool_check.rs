//! Whether the pools allow a new floor to be armed. No I/O.

use std::collections::BTreeSet;

use plimsoll_api::Version;
use plimsoll_api::conditions::ConditionStatus;

use crate::kubelet::{Minor, Pool, Pools, Rule, TemplateVersion};
use crate::message::{printable, some_of};

#[derive(Clone, Debug, PartialEq)]
pub enum PoolCheck {
    /// With the cause, in whole sentences.
    Refused(String),
    /// Once each of these pools has a node on the floor's minor, which is all that is known of its template.
    AllowedOnceSeen(Vec<Pool>),
}

impl PoolCheck {
    pub const ALLOWED: Self = Self::AllowedOnceSeen(Vec::new());

    pub fn of(floor: Version, pools: Option<&Pools>) -> Self {
        let Some(pools) = pools else {
            return Self::Refused("The manager has not stored the pools yet.".into());
        };
        let verdict = pools.ask(&[Rule::Minimum(floor)]);
        if verdict.status != ConditionStatus::True {
            return Self::Refused(verdict.message);
        }
        let may_be_below = |version| floor.patch > 0 && version == TemplateVersion::Minor(Minor::of(floor));
        let last_before_gap = pools.pools.iter().rev().nth(1).and_then(|pool| pool.version);
        if pools.unlisted > 0
            && floor.patch > 0
            && last_before_gap.is_some_and(|last| last.minor() == Minor::of(floor))
        {
            return Self::Refused("There are too many pools to check each one's patch.".into());
        }
        let doubtful = pools.templates().filter(|(_, version)| may_be_below(*version));
        Self::AllowedOnceSeen(doubtful.map(|(pool, _)| pool.clone()).collect())
    }

    /// The nodes' own versions are judged apart from this. `seen` gives the pools that have a node on
    /// the floor's minor, and is called only if needed.
    pub fn obstacle<'a>(&self, seen: impl FnOnce() -> BTreeSet<&'a String>) -> Option<String> {
        let pools = match self {
            Self::Refused(cause) => return Some(cause.clone()),
            Self::AllowedOnceSeen(pools) if pools.is_empty() => return None,
            Self::AllowedOnceSeen(pools) => pools,
        };
        let seen = seen();
        let has_node =
            |pool: &Pool| pool.machine_sets.iter().chain([&pool.name]).any(|name| seen.contains(name));
        let unseen = Vec::from_iter(
            pools.iter().filter(|pool| !has_node(pool)).map(|pool| printable(&pool.name, 253)),
        );
        let total = unseen.len();
        (total > 0).then(|| {
            format!(
                "These pools are known only by their minor, and have no node to show their patch: {}. Add a \
                 node to each, name it in plimsoll.dev/exclude-pools, or use a minimum that ends in .0.",
                some_of(unseen, total)
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubelet::pools::tests::pools;

    #[test]
    fn a_floor_waits_for_any_template_that_is_or_may_be_below_it() {
        for (patch, templates, pool_with_node, part) in [
            (0, &["1.32", "1.33.0"][..], "", None),
            (0, &[], "", None),
            (0, &["1.31"], "pool-0", Some("pool-0 (1.31)")),
            (0, &[""], "pool-0", Some("cannot be told")),
            (5, &["1.32.5", "1.33"], "", None),
            (5, &["1.32.4"], "", Some("pool-0 (1.32.4)")),
            (5, &["1.32"], "other", Some("show their patch: pool-0")),
            (5, &["1.32"], "pool-0", None),
            (5, &["1.32"; 300], "pool-0", Some("too many")),
        ] {
            let floor = Version::new(1, 32, patch);
            let seen = pool_with_node.to_owned();
            let obstacle = PoolCheck::of(floor, Some(&pools(templates))).obstacle(|| BTreeSet::from([&seen]));
            assert_eq!(obstacle.is_some(), part.is_some(), "{templates:?}: {obstacle:?}");
            assert!(obstacle.unwrap_or_default().contains(part.unwrap_or_default()), "{templates:?}");
        }
        assert!(PoolCheck::of(Version::new(1, 32, 0), None).obstacle(BTreeSet::new).is_some());
    }
}
