//! Kubelet versions and what follows from them. No I/O.

pub mod floor;
mod offenders;
mod rules;
mod skew;
mod tally;
pub mod upgrade_path;

pub use offenders::{Offenders, doubt};
pub use rules::{Answer, Rule};
pub use skew::{Minor, SkewPolicy};
pub use tally::{Bucket, Tally};
