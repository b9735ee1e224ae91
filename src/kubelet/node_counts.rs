//! Node counts by version and by pool, and with them the oldest kubelet, kept up to date one event at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

use plimsoll_api::Version;
use plimsoll_api::census::{KubeletCensus, MAX_NAMES, MAX_VERSIONS, NodeGroup, VersionGroup};

use super::pool_census::{self, Grouping, PoolGroup};

/// Where a node is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bucket {
    Version(Version),
    Unparsable,
    Unreported,
    Excluded,
}

impl Bucket {
    pub fn of(kubelet_version: &str) -> Self {
        match Version::from_reported(kubelet_version) {
            Some(version) => Self::Version(version),
            None if kubelet_version.is_empty() => Self::Unreported,
            None => Self::Unparsable,
        }
    }
}

/// A fleet keeps one for each of its nodes, so it is small.
#[derive(Debug, PartialEq)]
struct Node {
    bucket: Bucket,
    /// `None` until its metadata has been read.
    grouping: Option<Rc<Grouping>>,
}

/// A guest can cause a census with every event, so neither takes a pass over the nodes.
#[derive(Debug, Default, PartialEq)]
pub struct NodeCounts {
    nodes: HashMap<Rc<str>, Node>,
    /// Ordered, so that the names in a census depend on the nodes and not on the order of events.
    buckets: BTreeMap<Bucket, BTreeSet<Rc<str>>>,
    /// How many have a grouping.
    grouped: usize,
    /// The sum of the names' hashes.
    names_digest: u64,
}

fn hash(name: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(name)
}

impl NodeCounts {
    /// Returns whether anything changed.
    pub fn set(&mut self, name: &str, bucket: Bucket) -> bool {
        if self.nodes.get(name).is_some_and(|node| node.bucket == bucket) {
            return false;
        }
        let grouping = self.take(name).and_then(|node| node.grouping);
        self.names_digest = self.names_digest.wrapping_add(hash(name));
        self.grouped += usize::from(grouping.is_some());
        let name: Rc<str> = name.into();
        self.buckets.entry(bucket).or_default().insert(name.clone());
        self.nodes.insert(name, Node { bucket, grouping });
        true
    }

    /// Returns whether the node was there.
    pub fn remove(&mut self, name: &str) -> bool {
        self.take(name).is_some()
    }

    fn take(&mut self, name: &str) -> Option<Node> {
        let node = self.nodes.remove(name)?;
        self.names_digest = self.names_digest.wrapping_sub(hash(name));
        self.grouped -= usize::from(node.grouping.is_some());
        if self.buckets.get_mut(&node.bucket).is_some_and(|names| names.remove(name) && names.is_empty()) {
            self.buckets.remove(&node.bucket);
        }
        Some(node)
    }

    /// Takes in a whole list. The nodes that stay keep their groupings, and are not allocated again.
    pub fn replace<'a>(&mut self, listed: impl Iterator<Item = (&'a str, Bucket)> + Clone) {
        if !self.nodes.is_empty() {
            let names: HashSet<&str> = listed.clone().map(|(name, _)| name).collect();
            let gone = Vec::from_iter(self.names().filter(|name| !names.contains(&***name)).cloned());
            gone.iter().for_each(|name| _ = self.remove(name));
        }
        listed.for_each(|(name, bucket)| _ = self.set(name, bucket));
        self.nodes.shrink_to_fit();
    }

    /// Returns whether anything changed. A node that is not here has been deleted.
    pub fn set_grouping(&mut self, name: &str, grouping: Rc<Grouping>) -> bool {
        let Some(node) = self.nodes.get_mut(name) else { return false };
        let was = node.grouping.replace(grouping);
        self.grouped += usize::from(was.is_none());
        was != node.grouping
    }

    /// For a list that ran beside the watch, and so may be older than an event.
    pub fn set_grouping_if_absent(&mut self, name: &str, grouping: Rc<Grouping>) {
        if self.nodes.get(name).is_some_and(|node| node.grouping.is_none()) {
            self.set_grouping(name, grouping);
        }
    }

    pub fn forget_groupings(&mut self) {
        self.nodes.values_mut().for_each(|node| node.grouping = None);
        self.grouped = 0;
    }

    pub fn has_all_groupings(&self) -> bool {
        self.grouped == self.len()
    }

    /// `None` until every node's metadata has been read.
    pub fn pool_groups(&self) -> Option<Vec<PoolGroup>> {
        let with_versions = self.nodes.values().filter_map(|node| match node.bucket {
            Bucket::Version(version) => Some((version, node.grouping.as_deref()?)),
            _ => None,
        });
        self.has_all_groupings().then(|| pool_census::count(with_versions))
    }

    pub fn names(&self) -> impl Iterator<Item = &Rc<str>> {
        self.nodes.keys()
    }

    /// Tells whether the set of names has changed, without a pass over them.
    pub fn names_digest(&self) -> u64 {
        self.names_digest
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// All but the excluded.
    pub fn counted(&self) -> usize {
        self.len() - self.buckets.get(&Bucket::Excluded).map_or(0, BTreeSet::len)
    }

    /// The counts. Settings and API server versions are the caller's to add.
    pub fn census(&self) -> KubeletCensus {
        self.census_of_at_most(MAX_VERSIONS)
    }

    /// For a census that is not stored, and so can list every version.
    pub fn full_census(&self) -> KubeletCensus {
        self.census_of_at_most(usize::MAX)
    }

    fn census_of_at_most(&self, max_versions: usize) -> KubeletCensus {
        let group = |names: &BTreeSet<Rc<str>>| NodeGroup {
            count: names.len() as u32,
            names: names.iter().take(MAX_NAMES).map(ToString::to_string).collect(),
        };
        let special = |bucket| self.buckets.get(&bucket).map(group).unwrap_or_default();
        let mut versions = self.buckets.iter().filter_map(|(bucket, names)| match bucket {
            Bucket::Version(version) => Some(VersionGroup { version: *version, nodes: group(names) }),
            _ => None,
        });

        let mut census = KubeletCensus::default();
        let newest = versions.next_back();
        census.versions = versions.take(max_versions - 1).chain(newest).collect();
        census.oldest = census.versions.first().map(|group| group.version);
        census.newest = census.versions.last().map(|group| group.version);
        census.unparsable = special(Bucket::Unparsable);
        census.unreported = special(Bucket::Unreported);
        census.excluded = special(Bucket::Excluded).count;
        census.other = self.len() as u32 - census.excluded - census.counted();
        census
    }
}

impl<S: AsRef<str>> FromIterator<(S, Bucket)> for NodeCounts {
    fn from_iter<I: IntoIterator<Item = (S, Bucket)>>(nodes: I) -> Self {
        let mut counts = Self::default();
        for (name, bucket) in nodes {
            counts.set(name.as_ref(), bucket);
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn bucket() -> impl Strategy<Value = Bucket> {
        prop_oneof![
            8 => (28..34u32, 0..12u32).prop_map(|(minor, patch)| Bucket::Version(Version::new(1, minor, patch))),
            1 => prop::sample::select(vec![Bucket::Unparsable, Bucket::Unreported, Bucket::Excluded]),
        ]
    }

    #[test]
    fn a_list_of_metadata_never_undoes_an_event_or_brings_back_a_node() {
        let mut counts: NodeCounts =
            ["a", "b"].map(|name| (name, Bucket::of("1.33.0"))).into_iter().collect();
        let [old, new] = ["old", "new"].map(|pool| Rc::new(Grouping::new(Some(pool), "")));
        let pools = |counts: &NodeCounts| {
            let groups = counts.pool_groups()?.into_iter();
            Some(
                Vec::from_iter(
                    groups.map(|group| format!("{} in {}", group.count, group.grouping.pool.unwrap())),
                )
                .join(", "),
            )
        };
        assert!(counts.set_grouping("a", new.clone()) && !counts.set_grouping("a", new));
        assert_eq!(pools(&counts), None);
        for name in ["a", "b", "deleted"] {
            counts.set_grouping_if_absent(name, old.clone());
        }
        assert_eq!(pools(&counts).unwrap(), "1 in new, 1 in old");
        counts.replace([("b", Bucket::of("1.34.0"))].into_iter());
        assert_eq!(pools(&counts).unwrap(), "1 in old");
        counts.forget_groupings();
        assert_eq!(pools(&counts), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4980), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_census_equals_a_brute_force_count(
            events in prop::collection::vec((0..120u8, prop::option::weighted(0.8, bucket())), 0..300),
        ) {
            let mut counts = NodeCounts::default();
            let mut truth = BTreeMap::new();
            for (node, bucket) in events {
                let name = format!("node-{node}");
                match bucket {
                    Some(bucket) => prop_assert_eq!(counts.set(&name, bucket), truth.insert(name, bucket) != Some(bucket)),
                    None => prop_assert_eq!(counts.remove(&name), truth.remove(&name).is_some()),
                }
            }
            let group = |wanted: Bucket| {
                let names: Vec<String> = truth.iter().filter(|(_, b)| **b == wanted).map(|(n, _)| n.clone()).collect();
                NodeGroup { count: names.len() as u32, names: names.into_iter().take(3).collect() }
            };
            let mut versions: Vec<Version> =
                truth.values().filter_map(|b| if let Bucket::Version(v) = b { Some(*v) } else { None }).collect();
            versions.sort();
            versions.dedup();
            let unlisted: Vec<Version> = if versions.len() > 32 { versions.drain(31..versions.len() - 1).collect() } else { vec![] };

            let mut relisted: NodeCounts = (60..180).map(|node| (format!("node-{node}"), Bucket::Excluded)).collect();
            relisted.replace(truth.iter().map(|(name, bucket)| (name.as_str(), *bucket)));
            prop_assert_eq!(&counts, &relisted);
            prop_assert_eq!(counts.counted(), truth.len() - group(Bucket::Excluded).count as usize);

            let census = counts.census();
            prop_assert_eq!((census.oldest, census.newest), (versions.first().copied(), versions.last().copied()));
            let listed: Vec<_> = versions.iter().map(|&version| VersionGroup { version, nodes: group(Bucket::Version(version)) }).collect();
            prop_assert_eq!(census.versions, listed);
            prop_assert_eq!(census.other, unlisted.iter().map(|v| group(Bucket::Version(*v)).count).sum::<u32>());
            prop_assert_eq!(census.unparsable, group(Bucket::Unparsable));
            prop_assert_eq!(census.unreported, group(Bucket::Unreported));
            prop_assert_eq!(census.excluded, group(Bucket::Excluded).count);
        }
    }
}
