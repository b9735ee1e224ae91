//! An upgrade, one minor at a time.

use super::{Minor, SkewPolicy};

#[derive(Debug, PartialEq)]
pub struct Hop {
    pub from: Minor,
    pub to: Minor,
    /// The oldest kubelet that `to` supports.
    pub needs: Minor,
    /// The nodes, by position, that must first be upgraded, each with the minor that it then runs.
    pub movers: Vec<(usize, Minor)>,
}

/// Nodes move as late, and as far, as they can, so that each is upgraded as seldom as possible.
pub fn hops(policy: SkewPolicy, from: Minor, to: Minor, mut kubelets: Vec<Minor>) -> Vec<Hop> {
    let starts =
        std::iter::successors(Some(from), |minor| Some(minor.next())).take_while(|minor| *minor < to);
    let hop = |from: Minor| {
        let needs = policy.oldest_kubelet(from.next());
        let behind = kubelets.iter_mut().enumerate().filter(|(_, minor)| **minor < needs);
        Hop {
            from,
            to: from.next(),
            needs,
            movers: behind.map(|(node, minor)| (node, std::mem::replace(minor, from))).collect(),
        }
    };
    starts.map(hop).collect()
}

#[cfg(test)]
mod tests {
    use plimsoll_api::Version;

    use super::*;

    #[test]
    fn a_node_moves_only_when_the_next_hop_would_strand_it() {
        let minor = |minor| Minor::of(Version::new(1, minor, 0));
        let path = hops(SkewPolicy::default(), minor(33), minor(37), vec![minor(30), minor(32)]);
        let movers: Vec<_> = path.into_iter().map(|hop| hop.movers).collect();
        assert_eq!(movers, [vec![(0, minor(30))], vec![], vec![(1, minor(32))], vec![(0, minor(33))]]);
    }
}
