//! Learns which objects are absent with one list for each crowded collection, and not a read for each.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{Action, Document};
use crate::k8s::decode::Revisions;
use crate::k8s::{Client, Watcher};

/// For fewer objects than this, a list of unknown length is the dearer way.
const CROWD: usize = 8;

type Collection<'a> = ((&'a str, &'a str), &'a str);

/// The names in each collection, or `None` where it could not be listed.
#[derive(Default)]
pub struct Survey<'a>(HashMap<Collection<'a>, OnceCell<Option<BTreeSet<String>>>>);

fn collection_of(document: &Document) -> Collection<'_> {
    (document.id.group_kind(), &document.id.namespace)
}

impl<'a> Survey<'a> {
    pub fn of(documents: &'a [Arc<Document>]) -> Self {
        let mut counts: HashMap<Collection, usize> = HashMap::new();
        documents.iter().for_each(|document| *counts.entry(collection_of(document)).or_default() += 1);
        Self(
            counts
                .into_iter()
                .filter(|(_, count)| *count >= CROWD)
                .map(|(key, _)| (key, OnceCell::new()))
                .collect(),
        )
    }

    /// Never for a create-only object: one that has appeared since the list must not be overwritten.
    pub async fn is_absent(&self, client: &Client, document: &'a Document, path: &str) -> bool {
        let Some(names) = self.0.get(&collection_of(document)).filter(|_| document.action == Action::Apply)
        else {
            return false;
        };
        let list = async || {
            let found =
                Watcher::list_once(client, path.rsplit_once('/')?.0.to_owned(), Revisions).await.ok()?;
            Some(found.into_iter().map(|revision| revision.key.name).collect())
        };
        names.get_or_init(list).await.as_ref().is_some_and(|names| !names.contains(&document.id.name))
    }
}
