//! The record of what has been applied, from which a later release's prunings follow.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use plimsoll_api::annotations::{MANAGED_BY, PLIMSOLL};
use serde_json::{Value, json};

use super::{Action, Document, FIELD_MANAGER};
use crate::k8s::apply::{Applier, Discovery, Manifest, ObjectId, Tenure};
use crate::k8s::{Client, Error, Key, path};

const FORMAT: &str = "1";
/// Deleting one of these destroys data that no release could bring back.
const NEVER_PRUNED: [(&str, &str); 4] = [
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
];

/// A ConfigMap in the cluster that it describes.
pub struct Inventory(Key);

#[derive(Default)]
pub struct Record {
    pub objects: BTreeSet<ObjectId>,
    /// Some payload has got to its end here, so the next is an update.
    pub has_completed: bool,
}

impl Inventory {
    pub fn named(name: &str) -> Self {
        Self(Key::new("kube-system", format!("plimsoll-inventory-{name}")))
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
        let Some(stored) = client.find::<Value>(&path::object::<ConfigMap>(&self.0)).await? else {
            return Ok(Record::default());
        };
        let objects = stored["data"]["objects"].as_str().filter(|_| stored["data"]["format"] == FORMAT);
        let objects = objects
            .and_then(|objects| serde_json::from_str(objects).ok())
            .ok_or(Error::Malformed("an inventory that this release can read"))?;
        Ok(Record { objects, has_completed: stored["data"]["completed"] == "true" })
    }

    pub async fn write(
        &self,
        client: &Client,
        objects: &BTreeSet<ObjectId>,
        has_completed: bool,
    ) -> Result<(), Error> {
        let manifest = Manifest::new(json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"namespace": self.0.namespace, "name": self.0.name, "labels": {MANAGED_BY: PLIMSOLL}},
            "data": {"format": FORMAT, "completed": has_completed.to_string(), "objects": json!(objects).to_string()},
        }));
        Applier { client, manager: "plimsoll-inventory" }
            .apply(&path::object::<ConfigMap>(&self.0), &manifest, Tenure::Shared)
            .await
            .map(drop)
    }

    /// The path and live state of a dropped object, if it is to be deleted.
    ///
    /// `kept` holds the UIDs of the release's own objects: one object can go by several names.
    pub async fn prunable(
        client: &Client,
        discovery: &Discovery,
        id: &ObjectId,
        kept: &BTreeSet<String>,
    ) -> Result<Option<(String, Value)>, Error> {
        let Some(location) =
            discovery.locate(client, id).await?.filter(|_| !NEVER_PRUNED.contains(&id.group_kind()))
        else {
            return Ok(None);
        };
        let is_ours = |live: &Value| {
            let managers = live["metadata"]["managedFields"].as_array().into_iter().flatten();
            managers.into_iter().any(|entry| entry["manager"] == FIELD_MANAGER)
                && live["metadata"]["uid"].as_str().is_some_and(|uid| !kept.contains(uid))
        };
        Ok(client.find(&location.path).await?.filter(is_ours).map(|live| (location.path, live)))
    }
}
