//! Kinds that a management cluster may or may not serve, such as a provider's.
//!
//! One that is not served has no objects. One that is served and cannot be listed is unknown, and never empty.

mod follow;
mod index;

pub use self::follow::{follow, read_live};
pub use self::index::{ClusterIndex, Followed, View};
use super::{Error, Key};

/// `T` is the little that is kept of each object.
pub struct Kind<T> {
    pub kind: &'static str,
    /// Empty for a core kind, which is always served, and of which only the metadata is read.
    pub group: &'static str,
    pub plural: &'static str,
    /// The API versions that `decode` understands, best first.
    pub versions: &'static [&'static str],
    /// Empty for all objects.
    pub label_selector: &'static str,
    pub decode: fn(&[u8]) -> Result<Object<T>, Error>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object<T> {
    pub key: Key,
    /// The name of its cluster, in the same namespace. Empty if it is for all.
    pub cluster: String,
    pub facts: T,
}
