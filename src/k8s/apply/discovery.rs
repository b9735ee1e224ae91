//! Finds where a kind is served.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::k8s::{Client, Error, Key, path};
use crate::message::printable;

/// In all API versions together. An inventory, which the guest can edit, may name any number of those.
const MAX_CACHED_KINDS: usize = 1024;
/// For a kind, its plural or an API version. The longest valid one is a group of 253 and a version of 63.
const MAX_NAME_BYTES: usize = 320;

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

    /// The API group and the kind, without the version.
    pub fn group_kind(&self) -> (&str, &str) {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group);
        (group, &self.kind)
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
    /// As in kubectl: `default` if a namespaced object names none, and empty for a cluster-scoped one.
    pub namespace: String,
}

#[derive(Deserialize)]
struct ResourceList {
    resources: Vec<ApiResource>,
}

#[derive(Deserialize)]
struct ApiResource {
    /// The plural, as in a path.
    name: String,
    kind: String,
    namespaced: bool,
}

/// Caches the served kinds by API version. A miss always asks the server again.
#[derive(Default)]
pub struct Discovery(RefCell<HashMap<String, Vec<ApiResource>>>);

impl Discovery {
    /// `None` if the server has no such kind.
    pub async fn locate(&self, client: &Client, id: &ObjectId) -> Result<Option<Location>, Error> {
        if let Some(location) = self.cached(id) {
            return Ok(Some(location));
        }
        match client.find::<ResourceList>(&path::group_version(&id.api_version)).await? {
            Some(list) => self.locate_and_cache(id, list.resources),
            None => Ok(None),
        }
    }

    fn cached(&self, id: &ObjectId) -> Option<Location> {
        let cache = self.0.borrow();
        locate_among(cache.get(&id.api_version)?, id)
    }

    /// Answers from the whole reply, so that a full cache never makes a served kind look missing.
    fn locate_and_cache(
        &self,
        id: &ObjectId,
        mut resources: Vec<ApiResource>,
    ) -> Result<Option<Location>, Error> {
        // Subresources repeat their parent's kind.
        resources.retain(|resource| !resource.name.contains('/'));
        if resources.iter().any(|resource| resource.name.len().max(resource.kind.len()) > MAX_NAME_BYTES) {
            return Err(Error::Malformed("a list of resources with valid names"));
        }
        let location = locate_among(&resources, id);
        self.store(&id.api_version, resources);
        Ok(location)
    }

    fn store(&self, api_version: &str, mut resources: Vec<ApiResource>) {
        let mut cache = self.0.borrow_mut();
        cache.remove(api_version);
        if resources.is_empty() || api_version.len() > MAX_NAME_BYTES {
            return;
        }
        resources.truncate(MAX_CACHED_KINDS);
        resources.shrink_to_fit();
        let cached_kinds: usize = cache.values().map(Vec::len).sum();
        if cached_kinds + resources.len() > MAX_CACHED_KINDS {
            cache.clear();
        }
        cache.insert(api_version.to_owned(), resources);
    }
}

fn locate_among(resources: &[ApiResource], id: &ObjectId) -> Option<Location> {
    let resource = resources.iter().find(|resource| resource.kind == id.kind)?;
    let namespace = if !resource.namespaced {
        ""
    } else if id.namespace.is_empty() {
        "default"
    } else {
        id.namespace.as_str()
    };
    let collection = path::resource(&id.api_version, &resource.name, namespace);
    Some(Location { path: path::member(&collection, &id.name), namespace: namespace.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(api_version: &str, kind: &str, namespace: &str) -> ObjectId {
        ObjectId {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: "a".into(),
        }
    }

    fn resource(name: &str, kind: &str, namespaced: bool) -> ApiResource {
        ApiResource { name: name.into(), kind: kind.into(), namespaced }
    }

    /// The kinds `K0`, `K1` and so on.
    fn numbered(count: usize) -> Vec<ApiResource> {
        (0..count).map(|number| resource(&format!("k{number}s"), &format!("K{number}"), false)).collect()
    }

    fn cached_kinds(discovery: &Discovery) -> usize {
        discovery.0.borrow().values().map(Vec::len).sum()
    }

    #[test]
    fn a_namespace_is_defaulted_or_dropped_as_by_kubectl() {
        let discovery = Discovery::default();
        let resources = vec![
            resource("pods/status", "Pod", true),
            resource("pods", "Pod", true),
            resource("nodes", "Node", false),
        ];
        discovery.locate_and_cache(&id("v1", "Pod", ""), resources).unwrap();
        for (kind, namespace, expected) in [
            ("Pod", "ns", Some("/api/v1/namespaces/ns/pods/a")),
            ("Pod", "", Some("/api/v1/namespaces/default/pods/a")),
            ("Node", "stray", Some("/api/v1/nodes/a")),
            ("Other", "", None),
        ] {
            let found = discovery.cached(&id("v1", kind, namespace)).map(|location| location.path);
            assert_eq!(found.as_deref(), expected, "{kind} in {namespace:?}");
        }
    }

    #[test]
    fn the_cache_is_bounded_over_all_api_versions() {
        let discovery = Discovery::default();
        for version in 0..30 {
            let wanted = id(&format!("x.io/v{version}"), "K0", "");
            discovery.locate_and_cache(&wanted, numbered(100)).unwrap();
            assert!(discovery.cached(&wanted).is_some());
            assert!(cached_kinds(&discovery) <= MAX_CACHED_KINDS);
        }
    }

    #[test]
    fn a_kind_that_does_not_fit_in_the_cache_is_still_found() {
        let discovery = Discovery::default();
        let last = id("x.io/v1", &format!("K{MAX_CACHED_KINDS}"), "");
        assert!(discovery.locate_and_cache(&last, numbered(MAX_CACHED_KINDS + 1)).unwrap().is_some());
        assert_eq!(cached_kinds(&discovery), MAX_CACHED_KINDS);
    }

    #[test]
    fn empty_lists_and_overlong_names_are_not_cached() {
        let discovery = Discovery::default();
        let overlong = "x".repeat(MAX_NAME_BYTES + 1);
        let wanted = id("v1", "K0", "");
        assert!(discovery.locate_and_cache(&wanted, Vec::new()).unwrap().is_none());
        assert!(discovery.locate_and_cache(&wanted, vec![resource(&overlong, "K0", false)]).is_err());
        assert!(discovery.locate_and_cache(&id(&overlong, "K0", ""), numbered(1)).unwrap().is_some());
        assert!(discovery.0.borrow().is_empty());
    }
}
