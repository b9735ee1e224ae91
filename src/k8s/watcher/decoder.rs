//! What a watcher needs to know of a wire format.

use super::position::Versioned;
use crate::k8s::Error;
use crate::k8s::client::{JSON, skim};

/// Turns one wire format into the little that a caller keeps.
pub trait Decoder {
    type Item;

    /// Whether a list may have any number of objects, because the decoder keeps nothing for each.
    const ONLY_COUNTS: bool = false;

    /// The `Accept` header for a list, or for a watch.
    fn accept(&self, _watch: bool) -> &'static str {
        JSON
    }

    /// Adds the format's own parameters.
    fn query(&self, path: &str, _watch: bool) -> String {
        path.to_owned()
    }

    /// For a page that is small, and so can afford to say more of each object.
    fn small_page_query(&self, path: &str) -> String {
        self.query(path, false)
    }

    /// Sees a list's other fields before its items, and again when the list is `complete`.
    fn envelope(&mut self, _json: &[u8], _complete: bool) -> Result<(), Error> {
        Ok(())
    }

    fn list_item(&mut self, json: &[u8]) -> Result<Self::Item, Error>;

    /// An event's object, and its resourceVersion.
    fn event(&mut self, json: &[u8]) -> Result<(Self::Item, String), Error> {
        Ok((self.list_item(json)?, skim::<Versioned>(json)?.metadata.resource_version))
    }

    /// About how many bytes an item holds on the heap.
    fn heap_size(item: &Self::Item) -> usize;
}
