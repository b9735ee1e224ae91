//! The HostedCluster controller: sends settings down, decides what can be trusted, judges it, and
//! writes the status.

mod controller;
mod distrust;
mod events;
mod evidence;
mod health;
mod inputs;
pub mod judge;
pub mod metrics;
mod owner_labels;
pub mod placement;
mod policy_effect;
pub mod policy_status;
pub mod send_down;
mod settled;
mod status;
pub mod trust;

pub use controller::StatusController;
pub use distrust::Distrust;
pub use evidence::Evidence;
pub use inputs::{FleetInputs, PoolInputs, Resolved};
pub use owner_labels::OwnerLabels;
pub use policy_status::PolicyStatus;
