//! The upgrade guard: admission policies on the management cluster, and what the managers tell them.
//!
//! A cluster's task works out its limit. Its shard's heartbeat carries that to the policies, and expires.

mod entry;
mod heartbeat;
pub mod limit;
pub mod liveness;
#[cfg(any(test, feature = "demo"))]
pub mod policies;
mod pool_bounds;
pub mod protection;
mod publisher;
mod schemas;
mod slots;
mod target;

pub use self::entry::asked_by;
pub use self::heartbeat::HeartbeatWriter;
pub use self::publisher::{ClusterGuard, FleetGuard};
