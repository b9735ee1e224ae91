//! What follows from a census as a whole.

use std::collections::BTreeMap;

use plimsoll_api::Version;
use plimsoll_api::census::KubeletCensus;

use super::Minor;

/// The key in a census's `settings` for an API server's raised `--min-compatibility-version`.
///
/// It has no field of its own, because the CRDs of 0.1.0 would prune one. And a reader that does not
/// know this key finds that the settings differ, so it cannot give a wrong answer.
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

/// All of a census that can change the status of an answer. The rest is counts and names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    kubelets: [Option<Version>; 2],
    api_servers: [Option<Version>; 2],
    min_compatibility: Option<Minor>,
    has_unparsable: bool,
    has_counted: bool,
    has_nodes: bool,
}

impl Summary {
    pub fn of(census: &KubeletCensus) -> Self {
        Self {
            kubelets: [census.oldest, census.newest],
            api_servers: [census.oldest_api_server, census.api_server],
            min_compatibility: min_compatibility(census),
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
    use crate::kubelet::{Bucket, NodeCounts, Rule, SkewPolicy};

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
        let mut buckets = ["v1.30.0", "v1.32.0", "v1.34.0", "fake", ""].map(Bucket::of).to_vec();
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
        fn equal_summaries_give_equal_answers(a in census(), b in census(), minor in 29..38u32) {
            let version = Version::new(1, minor, 0);
            for rule in [Rule::Minimum(version), Rule::control_plane(SkewPolicy::default(), Minor::of(version))] {
                let [of_a, of_b] = [&a, &b].map(|census| rule.ask(census));
                prop_assert!(Summary::of(&a) != Summary::of(&b) || (of_a.status, of_a.reason) == (of_b.status, of_b.reason));
            }
        }
    }
}
