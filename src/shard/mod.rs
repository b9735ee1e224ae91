//! Leases: which replica serves which cluster, and whether anyone does.

mod assignment;
mod doubts;
mod holder;
pub mod liveness;
mod replica;
mod tenure;

pub use assignment::{SHARDS, shard_of};
pub use doubts::Doubts;
pub use holder::{Claim, Holder, Identity, Notes};
pub use replica::{Replica, Scope, Shard};
pub use tenure::Tenure;

/// Label on our Leases: `shard`, `member` or `hcco`.
pub const ROLE: &str = "plimsoll.dev/lease";
