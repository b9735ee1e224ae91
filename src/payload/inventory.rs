//! The record of what has been applied, from which a later release's prunings follow.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use plimsoll_api::annotations::{MANAGED_BY, PLIMSOLL, PRUNE};
use serde_json::{Value, json};

use super::identity::Identity;
use super::{Action, Document, FIELD_MANAGER};
use crate::k8s::apply::{Applier, Discovery, Manifest, ObjectId, Tenure};
use crate::k8s::decode::Objects;
use crate::k8s::{Client, Error, Key, Watcher, path};

const FORMAT: &str = "1";
const PREFIX: &str = "plimsoll-inventory-";
/// Deleting one of these destroys data that no release could bring back.
const NEVER_PRUNED: [(&str, &str); 4] = [
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
];

/// A ConfigMap in the cluster that it describes.
pub struct Inventory(Key);

#[derive(Debug, Default, PartialEq)]
pub struct Record {
    /// By the last pass that got to its end.
    pub applied: BTreeSet<ObjectId>,
    /// What passes since then have set out to add.
    pub pending: BTreeSet<ObjectId>,
    /// Some payload has got to its end here, so the next is an update.
    pub has_completed: bool,
}

impl Record {
    pub fn all(&self) -> BTreeSet<ObjectId> {
        &self.applied | &self.pending
    }

    fn stored_in(map: &ConfigMap) -> Result<Self, Error> {
        let entry = |key: &str| map.data.as_ref()?.get(key).map(String::as_str);
        let objects = |key: &str| {
            let list = entry(key).filter(|_| entry("format") == Some(FORMAT));
            let objects = list.and_then(|list| serde_json::from_str(list).ok());
            objects.ok_or(Error::Malformed("an inventory that this release can read"))
        };
        Ok(Self {
            applied: objects("objects")?,
            pending: objects("pending")?,
            has_completed: entry("completed") == Some("true"),
        })
    }
}

/// A dropped object that is to be deleted.
pub struct Leftover<'a> {
    pub id: &'a ObjectId,
    pub path: String,
    pub live: Value,
}

impl Inventory {
    pub fn named(name: &str) -> Self {
        Self(Key::new("kube-system", format!("{PREFIX}{name}")))
    }

    pub fn key(&self) -> &Key {
        &self.0
    }

    pub fn entries(documents: &[Arc<Document>]) -> BTreeSet<ObjectId> {
        documents
            .iter()
            .filter(|document| document.action != Action::Delete)
            .map(|document| document.id.clone())
            .collect()
    }

    pub async fn read(&self, client: &Client) -> Result<Record, Error> {
        let stored = client.find(&path::object::<ConfigMap>(&self.0)).await?;
        stored.as_ref().map_or_else(|| Ok(Record::default()), Record::stored_in)
    }

    pub async fn write(&self, client: &Client, record: &Record) -> Result<(), Error> {
        let manifest = Manifest::new(json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"namespace": self.0.namespace, "name": self.0.name, "labels": {MANAGED_BY: PLIMSOLL}},
            "data": {
                "format": FORMAT, "completed": record.has_completed.to_string(),
                "objects": json!(record.applied).to_string(), "pending": json!(record.pending).to_string(),
            },
        }));
        Applier { client, manager: "plimsoll-inventory" }
            .apply(&path::object::<ConfigMap>(&self.0), &manifest, Tenure::Shared)
            .await
            .map(drop)
    }

    /// What the cluster's other inventories list.
    async fn recorded_elsewhere(&self, client: &Client) -> Result<BTreeSet<ObjectId>, Error> {
        let maps = path::collection::<ConfigMap>(&self.0.namespace);
        let ours = path::with(&maps, "labelSelector", &format!("{MANAGED_BY}={PLIMSOLL}"));
        let mut objects = BTreeSet::new();
        for map in Watcher::list_once(client, ours, Objects::<ConfigMap>::default()).await? {
            if map.name_any().starts_with(PREFIX) && map.name_any() != self.0.name {
                objects.extend(Record::stored_in(&map)?.all());
            }
        }
        Ok(objects)
    }

    /// Those of the `dropped` objects that are to be deleted.
    ///
    /// `kept` holds the UIDs of the release's own objects: one object can go by several names.
    pub async fn leftovers<'a>(
        &self,
        client: &Client,
        discovery: &Discovery,
        dropped: &'a BTreeSet<ObjectId>,
        kept: &BTreeSet<String>,
    ) -> Result<Vec<Leftover<'a>>, Error> {
        if dropped.is_empty() {
            return Ok(Vec::new());
        }
        let elsewhere = self.recorded_elsewhere(client).await?;
        let elsewhere: BTreeSet<Identity> = elsewhere.iter().map(Identity::of).collect();
        let mut leftovers = Vec::new();
        for id in dropped {
            if !NEVER_PRUNED.contains(&id.group_kind())
                && !elsewhere.contains(&Identity::of(id))
                && let Some(location) = discovery.locate(client, id).await?
                && let Some(live) = client.find(&location.path).await?
                && may_prune(&live, kept)
            {
                leftovers.push(Leftover { id, path: location.path, live });
            }
        }
        Ok(leftovers)
    }
}

fn may_prune(live: &Value, kept: &BTreeSet<String>) -> bool {
    let metadata = &live["metadata"];
    let mut managers = metadata["managedFields"].as_array().into_iter().flatten();
    managers.any(|entry| entry["manager"] == FIELD_MANAGER)
        && metadata["annotations"][PRUNE] != "false"
        && metadata["uid"].as_str().is_some_and(|uid| !kept.contains(uid))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored in guests, so every later release must read this very text.
    #[test]
    fn format_1_opens_whole_and_another_does_not_open() {
        let read = |format: &str| {
            let data = json!({
                "format": format, "completed": "true",
                "objects": r#"[{"apiVersion":"v1","kind":"ConfigMap","name":"a","namespace":"ns"}]"#,
                "pending": r#"[{"apiVersion":"v1","kind":"Namespace","name":"b"}]"#,
            });
            Record::stored_in(&serde_json::from_value(json!({"data": data})).unwrap())
        };
        let Record { applied, pending, has_completed } = read("1").unwrap();
        let names = [applied, pending].map(|objects| Vec::from_iter(objects.iter().map(ToString::to_string)));
        assert_eq!(names, [["ConfigMap ns/a"], ["Namespace b"]]);
        assert!(has_completed && read("2").is_err());
    }
}
