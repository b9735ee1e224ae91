//! What each provider's pools and versions are, a file each, and the watches that follow them.

pub mod cluster_api;
mod follow;
pub mod hypershift;
mod index;
mod node_pool;

pub use self::follow::follow;
pub use self::index::{PoolIndex, TrackedPools};
pub use self::node_pool::{OWNER_ANNOTATION, pool_of_node};
use crate::k8s::{Error, Key};
use crate::kubelet::Pool;

/// A kind of object that is a pool, or a part of one.
pub struct PoolKind {
    pub kind: &'static str,
    pub group: &'static str,
    pub plural: &'static str,
    /// The API versions that `decode` understands, best first.
    pub versions: &'static [&'static str],
    pub decode: fn(&[u8]) -> Result<PoolObject, Error>,
}

/// All that is kept of such an object.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolObject {
    pub key: Key,
    /// The name of its cluster, in the same namespace.
    pub cluster: String,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Pool(Pool),
    /// A MachineSet of this MachineDeployment.
    PartOf(String),
    BeingDeleted,
}
