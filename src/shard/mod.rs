//! Leases: which replica serves which cluster, and whether anyone does.

mod assignment;
mod holder;
pub mod liveness;
mod replica;
mod tenure;

pub use assignment::{SHARDS, shard_of};
pub use holder::{Claim, Holder, Identity};
pub use replica::{Replica, Scope};
pub use tenure::Tenure;

/// Label on our Leases: `shard`, `member` or `hcco`.
pub const ROLE: &str = "plimsoll.dev/lease";
