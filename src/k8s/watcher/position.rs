//! Where a reply stands in the server's history.

use serde::Deserialize;

use crate::k8s::Error;

/// A list, an object or a bookmark, as far as its place in the history goes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Versioned {
    pub metadata: Position,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Position {
    pub resource_version: String,
    pub r#continue: String,
}

/// A watch from no resourceVersion would start at the present, and miss deletions.
pub(super) fn usable(resource_version: String) -> Result<String, Error> {
    let fits = (1..=128).contains(&resource_version.len());
    fits.then_some(resource_version).ok_or(Error::Malformed("a list or event with a resourceVersion"))
}

/// False if they cannot be compared.
pub(super) fn is_at_most(resource_version: &str, limit: &str) -> bool {
    matches!((resource_version.parse::<u128>(), limit.parse::<u128>()), (Ok(version), Ok(limit)) if version <= limit)
}
