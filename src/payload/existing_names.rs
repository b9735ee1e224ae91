//! Finds which of a payload's objects are absent with one list for each collection, instead of a GET each.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{Action, Document};
use crate::k8s::decode::Revisions;
use crate::k8s::{Client, Decoder, Error, Watcher};

/// For fewer objects, GETs are cheaper than a list of unknown length.
const MIN_OBJECTS_TO_LIST: usize = 8;

/// Group and kind, and namespace.
type CollectionKey<'a> = ((&'a str, &'a str), &'a str);

#[derive(Default)]
struct Collection<'a> {
    in_payload: BTreeSet<&'a str>,
    /// Those of them that the cluster has, or `None` if the list failed.
    existing: OnceCell<Option<BTreeSet<&'a str>>>,
}

#[derive(Default)]
pub struct ExistingNames<'a>(HashMap<CollectionKey<'a>, Collection<'a>>);

fn collection_key(document: &Document) -> CollectionKey<'_> {
    (document.id.group_kind(), &document.id.namespace)
}

impl<'a> ExistingNames<'a> {
    pub fn of(documents: &'a [Arc<Document>]) -> Self {
        let mut collections: HashMap<CollectionKey<'a>, Collection<'a>> = HashMap::new();
        for document in documents {
            collections
                .entry(collection_key(document))
                .or_default()
                .in_payload
                .insert(document.id.name.as_str());
        }
        collections.retain(|_, collection| collection.in_payload.len() >= MIN_OBJECTS_TO_LIST);
        Self(collections)
    }

    /// `false` if only a GET can tell.
    pub async fn is_absent(&self, client: &Client, document: &'a Document, path: &str) -> bool {
        // A create-only object that has appeared since the list must not be overwritten.
        if document.action != Action::Apply {
            return false;
        }
        let Some(collection) = self.0.get(&collection_key(document)) else { return false };
        let existing =
            collection.existing.get_or_init(|| list_existing(client, path, &collection.in_payload)).await;
        existing.as_ref().is_some_and(|names| !names.contains(document.id.name.as_str()))
    }
}

/// Those of the `wanted` names that are in the collection which holds `object_path`.
async fn list_existing<'a>(
    client: &Client,
    object_path: &str,
    wanted: &BTreeSet<&'a str>,
) -> Option<BTreeSet<&'a str>> {
    let (collection_path, _) = object_path.rsplit_once('/')?;
    let mut found = BTreeSet::new();
    let decoder = NameFilter { wanted, found: &mut found };
    Watcher::list_once(client, collection_path.to_owned(), decoder).await.ok()?;
    Some(found)
}

/// Filters a list as it streams in, so that memory follows the payload's size and not the guest's.
struct NameFilter<'a, 'list> {
    wanted: &'list BTreeSet<&'a str>,
    found: &'list mut BTreeSet<&'a str>,
}

impl Decoder for NameFilter<'_, '_> {
    type Item = ();

    fn accept(&self, watch: bool) -> &'static str {
        Revisions.accept(watch)
    }

    fn list_item(&mut self, json: &[u8]) -> Result<(), Error> {
        let name = Revisions.list_item(json)?.key.name;
        if let Some(&wanted) = self.wanted.get(name.as_str()) {
            self.found.insert(wanted);
        }
        Ok(())
    }

    fn heap_size(_: &()) -> usize {
        0
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_large_collections_are_listed() {
        let mut documents = Vec::new();
        for (namespace, count) in [("large", MIN_OBJECTS_TO_LIST), ("small", MIN_OBJECTS_TO_LIST - 1)] {
            for number in 0..count {
                let metadata = json!({"namespace": namespace, "name": number.to_string()});
                let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
                documents.push(Arc::new(Document::new("f.yaml", 1, object).unwrap()));
            }
        }
        let names = ExistingNames::of(&documents);
        assert_eq!(Vec::from_iter(names.0.keys().copied()), [(("", "ConfigMap"), "large")]);
    }

    #[test]
    fn only_names_in_the_payload_are_kept() {
        let wanted = BTreeSet::from(["a", "b"]);
        let mut found = BTreeSet::new();
        let mut filter = NameFilter { wanted: &wanted, found: &mut found };
        for name in ["a", "other", "a"] {
            filter.list_item(json!({"metadata": {"name": name}}).to_string().as_bytes()).unwrap();
        }
        assert_eq!(found, BTreeSet::from(["a"]));
    }
}
