//! The HostedCluster controller: sends settings down, judges what comes back, and writes the status.

mod evidence;
mod metrics;
pub mod placement;
pub mod send_down;
pub mod status;
pub mod verdict;

pub use evidence::{Evidence, Unknown};
