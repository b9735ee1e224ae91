//! The HostedCluster controller: sends settings down, decides what can be trusted, judges it, and
//! writes the status.

mod controller;
mod events;
mod evidence;
mod metrics;
pub mod placement;
pub mod send_down;
mod status;
pub mod trust;
pub mod verdict;

pub use controller::StatusController;
pub use evidence::Evidence;
