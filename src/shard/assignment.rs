//! Clusters to shards, and shards to replicas. No I/O.
//!
//! Replicas of different releases work side by side during an upgrade, so none of this may change.

use std::collections::BTreeMap;

use crate::k8s::Key;

/// Each costs a write every few seconds, and no more replicas than this can share the work.
pub const SHARDS: usize = 16;

fn hash(text: &str) -> u64 {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    digest.as_ref().iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

pub fn shard_of(cluster: &Key) -> usize {
    (hash(&cluster.to_string()) % SHARDS as u64) as usize
}

/// Rendezvous hashing, with no member given more than its share. Every replica computes the same.
pub fn assign<'a>(members: &[&'a str]) -> [Option<&'a str>; SHARDS] {
    let mut bids: Vec<(u64, usize, &str)> = members
        .iter()
        .flat_map(|member| (0..SHARDS).map(move |shard| (hash(&format!("{shard}/{member}")), shard, *member)))
        .collect();
    bids.sort();
    let share = SHARDS.div_ceil(members.len().max(1));
    let mut owners = [None; SHARDS];
    let mut loads = BTreeMap::<&str, usize>::new();
    for (_, shard, member) in bids {
        let load = loads.entry(member).or_default();
        if owners[shard].is_none() && *load < share {
            owners[shard] = Some(member);
            *load += 1;
        }
    }
    owners
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clusters_shard_is_the_same_in_every_release() {
        assert_eq!(shard_of(&Key::new("clusters", "prod")), 11);
    }

    #[test]
    fn shards_are_shared_evenly_and_few_move_between_members_that_stay() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut needless_moves = 0;
        for round in 0..200 {
            let names: Vec<String> = (0..2 + round % 4).map(|_| random.u64(..).to_string()).collect();
            let members: Vec<&str> = names.iter().map(String::as_str).collect();
            let before = assign(&members[1..]);
            let after = assign(&members);
            assert!(after.iter().all(Option::is_some));
            for member in &members {
                assert!(
                    after.iter().filter(|owner| **owner == Some(member)).count()
                        <= SHARDS.div_ceil(members.len())
                );
            }
            needless_moves +=
                before.iter().zip(after).filter(|(old, new)| *old != new && *new != Some(members[0])).count();
        }
        assert!(needless_moves < 200, "{needless_moves} in 200 joins");
    }
}
