//! The HostedCluster controller: sends settings down, decides what can be trusted, judges it, and
//! writes the status.

mod controller;
mod events;
mod evidence;
pub mod guard;
mod health;
mod inputs;
mod metrics;
pub mod placement;
mod policy_status;
pub mod send_down;
mod status;
pub mod trust;
pub mod verdict;

pub use controller::StatusController;
pub use evidence::Evidence;
pub use inputs::{FleetInputs, Resolved};
pub use policy_status::PolicyStatus;
