//! One guest's connection: its kubeconfig, the Node feed that its controllers share, and whether it answers.

mod api_servers;
mod credentials;
mod feed;
pub mod kubeconfig;
mod node;
mod reachability;
mod secret_changes;

pub use credentials::{Credentials, SecretRef, Source, Unusable};
pub use feed::{Feed, View};
pub use reachability::Reachability;
pub use secret_changes::SecretChanges;
