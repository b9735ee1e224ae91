//! Finds where a kind is served.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::k8s::{Client, Error, Key, path};
use crate::text::printable;

/// Names an object of any kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectId {
    pub api_version: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

impl ObjectId {
    pub fn of(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let metadata = &object["metadata"];
        Self {
            api_version: text(&object["apiVersion"]),
            kind: text(&object["kind"]),
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
        }
    }

    /// Whatever the version.
    pub fn group_kind(&self) -> (&str, &str) {
        (self.api_version.split_once('/').map_or("", |(group, _)| group), &self.kind)
    }

    pub fn is_definition(&self) -> bool {
        self.group_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&format!("{} {}", self.kind, Key::new(&self.namespace, &self.name)), 300))
    }
}

pub struct Location {
    pub path: String,
    /// As kubectl takes it: `default` where one is needed and missing, and none where none belongs.
    pub namespace: String,
}

#[derive(Deserialize)]
struct ResourceList {
    resources: Vec<Served>,
}

#[derive(Deserialize)]
struct Served {
    name: String,
    kind: String,
    namespaced: bool,
}

/// Remembers what it has found, and asks again for what it has not.
#[derive(Default)]
pub struct Discovery(RefCell<HashMap<String, Vec<Served>>>);

impl Discovery {
    /// `None` if the server has no such kind.
    pub async fn locate(&self, client: &Client, id: &ObjectId) -> Result<Option<Location>, Error> {
        if self.known(id).is_none()
            && let Some(mut list) = client.find::<ResourceList>(&path::group_version(&id.api_version)).await?
        {
            list.resources.retain(|served| !served.name.contains('/'));
            self.0.borrow_mut().insert(id.api_version.clone(), list.resources);
        }
        Ok(self.known(id))
    }

    fn known(&self, id: &ObjectId) -> Option<Location> {
        let known = self.0.borrow();
        let served = known.get(&id.api_version)?.iter().find(|served| served.kind == id.kind)?;
        let namespace = match id.namespace.as_str() {
            _ if !served.namespaced => "",
            "" => "default",
            namespace => namespace,
        };
        Some(Location {
            path: path::member(&path::resource(&id.api_version, &served.name, namespace), &id.name),
            namespace: namespace.into(),
        })
    }
}
