//! Kubelet versions and what follows from them. No I/O.

pub mod floor;
mod offenders;
mod tally;

pub use offenders::{Offenders, doubt};
pub use tally::{Bucket, Tally};
