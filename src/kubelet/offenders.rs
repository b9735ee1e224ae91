//! Who in a census breaks a rule, and whose version is unknown.

use plimsoll_api::Version;
use plimsoll_api::census::{KubeletCensus, VersionGroup};

use crate::message::{count, printable, some_of};

const LONGEST_NAME: usize = 253;

/// The counted nodes whose version breaks a rule.
pub struct Offenders<'a> {
    census: &'a KubeletCensus,
    groups: Vec<&'a VersionGroup>,
}

impl<'a> Offenders<'a> {
    /// `breaks` must be a threshold. The oldest and newest are always listed, so `None` then means none.
    pub fn find(census: &'a KubeletCensus, breaks: impl Fn(Version) -> bool) -> Option<Self> {
        let groups: Vec<_> = census.versions.iter().filter(|group| breaks(group.version)).collect();
        (!groups.is_empty()).then_some(Self { census, groups })
    }

    /// How many are certain.
    pub fn count(&self) -> u32 {
        let listed = self.groups.iter().map(|group| group.nodes.count).fold(0, u32::saturating_add);
        if self.groups_beside_the_gap() == 2 { listed.saturating_add(self.census.other) } else { listed }
    }

    /// Unlisted versions lie between the last two that are listed.
    fn groups_beside_the_gap(&self) -> usize {
        self.census.versions.iter().rev().take(2).filter(|group| self.groups.contains(group)).count()
    }

    /// `2 of 40 nodes run a kubelet <offence>: worker-3 (1.30.4), worker-9 (1.31.2).`
    pub fn describe(&self, offence: &str) -> String {
        let names = self.groups.iter().flat_map(|group| {
            group
                .nodes
                .names
                .iter()
                .map(|name| format!("{} ({})", printable(name, LONGEST_NAME), group.version))
        });
        let at_least =
            if self.census.other > 0 && self.groups_beside_the_gap() == 1 { "At least " } else { "" };
        let verb = if self.count() == 1 { "runs" } else { "run" };
        let all = count(self.census.counted(), "node");
        let names = some_of(names, self.count() as usize);
        format!("{at_least}{} of {all} {verb} a kubelet {offence}: {names}.", self.count())
    }

    /// `it` or `them`.
    pub fn pronoun(&self) -> &'static str {
        if self.count() == 1 { "it" } else { "them" }
    }
}

/// Why a census with no offender still proves nothing.
pub fn why_incomplete(census: &KubeletCensus) -> Option<String> {
    let unparsable = &census.unparsable;
    let all = count(census.counted(), "node");
    if unparsable.count > 0 {
        let names = some_of(
            unparsable.names.iter().map(|name| printable(name, LONGEST_NAME)),
            unparsable.count as usize,
        );
        return Some(format!(
            "The kubelet version of {} of {all} does not parse: {names}. Replace such nodes, or leave them out \
             with the plimsoll.dev/exclude-nodes annotation. The fake nodes of a vCluster count as such.",
            unparsable.count
        ));
    }
    if census.counted() == 0 && census.excluded > 0 {
        return Some(
            "Every node is excluded, so no kubelet is judged. Narrow the exclude-nodes selector.".into(),
        );
    }
    (census.versions.is_empty() && census.unreported.count > 0).then(|| {
        format!("No kubelet version has been reported yet by {all}. Check that the kubelets are running.")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubelet::{Bucket, NodeCounts};

    #[test]
    fn a_count_over_unlisted_versions_is_exact_or_says_that_it_is_not() {
        let census = (0..40)
            .map(|patch| (format!("n{patch}"), Bucket::of(&format!("1.30.{patch}"))))
            .collect::<NodeCounts>()
            .census();
        let below = |patch| Offenders::find(&census, |version| version.patch < patch).unwrap().describe("x");
        assert!(below(10).starts_with("10 of 40 nodes run"), "{}", below(10));
        assert!(below(35).starts_with("At least 31 of 40"), "{}", below(35));
        assert!(below(99).starts_with("40 of 40"), "{}", below(99));
    }
}
