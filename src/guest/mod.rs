//! One guest's connection: its kubeconfig, the Node feed that its controllers share, and whether it answers.

mod api_servers;
mod credentials;
mod feed;
pub mod kubeconfig;
mod node;
mod node_patch;
mod reachability;
mod secret_changes;
mod slim_node;

pub use api_servers::ask_version;
pub use credentials::{Credentials, SecretRef, Source, Unusable};
pub use feed::{Feed, View};
pub use node::{NodeDecoder, list_nodes};
pub use node_patch::NodePatch;
pub use reachability::Reachability;
pub use secret_changes::SecretChanges;
pub use slim_node::{NodeCondition, SlimNode, Taint};
