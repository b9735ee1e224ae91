//! What follows from a census as a whole.

use std::collections::BTreeMap;

use plimsoll_api::Version;
use plimsoll_api::census::{GuestPools, KubeletCensus};

use super::Minor;

/// The key in a census's `settings` for an API server's raised `--min-compatibility-version`.
const MIN_COMPATIBILITY: &str = "kube-apiserver/min-compatibility-version";

pub fn min_compatibility(census: &KubeletCensus) -> Option<Minor> {
    census.settings.get(MIN_COMPATIBILITY)?.parse().ok().map(Minor::of)
}

pub fn set_min_compatibility(census: &mut KubeletCensus, version: Version) {
    census.settings.insert(MIN_COMPATIBILITY.into(), version.to_string());
}

/// Whether the census was taken under exactly these annotations.
pub fn was_taken_with(census: &KubeletCensus, annotations: &BTreeMap<String, String>) -> bool {
    census.settings.iter().filter(|(key, _)| *key != MIN_COMPATIBILITY).eq(annotations)
}

pub fn set_taken_with(census: &mut KubeletCensus, annotations: &BTreeMap<String, String>) {
    census.settings.retain(|key, _| key == MIN_COMPATIBILITY);
    census.settings.extend(annotations.clone());
}

/// The versions that the nodes in `other` may have. They lie between the last two that are listed.
pub(super) fn unlisted_range(census: &KubeletCensus) -> Option<(Version, Version)> {
    let [.., before, last] = &census.versions[..] else { return None };
    (census.other > 0).then_some((before.version, last.version))
}

/// All of a census that can change the status of an answer about nodes. The rest is counts and names.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    /// Each minor may have a floor of its own.
    oldest_of_each_minor: Vec<Version>,
    unlisted: Option<(Version, Version)>,
    api_servers: [Option<Version>; 2],
    min_compatibility: Option<Minor>,
    skew_limit: Option<u8>,
    most_nodes_ready: Option<bool>,
    guest_pools: GuestPools,
    has_unparsable: bool,
    has_counted: bool,
    has_nodes: bool,
}

impl Summary {
    pub fn of(census: &KubeletCensus) -> Self {
        let mut oldest_of_each_minor = Vec::from_iter(census.versions.iter().map(|group| group.version));
        oldest_of_each_minor.dedup_by_key(|version| Minor::of(*version));
        Self {
            oldest_of_each_minor,
            unlisted: unlisted_range(census),
            api_servers: [census.oldest_api_server, census.api_server],
            min_compatibility: min_compatibility(census),
            skew_limit: census.skew_limit,
            most_nodes_ready: census.most_nodes_ready,
            guest_pools: census.guest_pools.clone(),
            has_unparsable: census.unparsable.count > 0,
            has_counted: census.counted() > 0,
            has_nodes: census.total() > 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::kubelet::floor::tests::any_version;
    use crate::kubelet::{Bucket, Floor, Inventory, NodeCounts, Requirement, Rule, Scope, assess};

    #[test]
    fn the_compatibility_version_survives_beside_the_annotations() {
        let annotations = BTreeMap::from([("plimsoll.dev/cluster-uid".to_owned(), "u".to_owned())]);
        let mut census = KubeletCensus::default();
        set_min_compatibility(&mut census, Version::new(1, 35, 0));
        set_taken_with(&mut census, &annotations);
        assert_eq!(min_compatibility(&census), Some(Minor::of(Version::new(1, 35, 0))));
        assert!(was_taken_with(&census, &annotations) && !was_taken_with(&census, &BTreeMap::new()));
    }

    fn census() -> impl Strategy<Value = KubeletCensus> {
        let mut buckets = ["v1.30.0", "v1.32.0", "v1.32.2", "v1.34.0", "fake", ""].map(Bucket::of).to_vec();
        buckets.push(Bucket::Excluded);
        prop::collection::vec(prop::sample::select(buckets), 0..4).prop_map(|nodes| {
            nodes
                .into_iter()
                .enumerate()
                .map(|(n, bucket)| (n.to_string(), bucket))
                .collect::<NodeCounts>()
                .census()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn equal_summaries_give_equal_answers(a in census(), b in census(), minimum in any_version(), patch in any_version()) {
            let requirement = Requirement { floor: Floor::new(Some(minimum), [patch]), target: Some(Minor::of(patch)), ..Requirement::default() };
            let [of_a, of_b] = [&a, &b].map(|census| {
                let inventory = Inventory::new(census, &[], None);
                [Rule::Floor, Rule::Target].map(|rule| assess(&inventory, requirement.clone()).safety(rule, Scope::All))
            });
            prop_assert!(Summary::of(&a) != Summary::of(&b) || of_a == of_b);
        }
    }
}
