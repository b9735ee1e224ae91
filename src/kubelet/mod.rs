//! Kubelet versions and what follows from them. No I/O.

pub mod calendar;
pub mod census;
pub mod floor;
mod node_counts;
mod offenders;
pub mod pool_census;
pub mod pools;
mod rules;
mod skew;
pub mod upgrade_path;

pub use node_counts::{Bucket, NodeCounts};
pub use offenders::{Offenders, why_incomplete};
pub use pools::{Pool, Pools, TemplateVersion};
pub use rules::Rule;
pub use skew::{InvalidSkewPolicy, Minor, SkewPolicy};
