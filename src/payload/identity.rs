//! When two names mean one object, judged without a cluster. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail};

use super::Document;
use crate::k8s::apply::ObjectId;

/// The built-in groups all of whose kinds have no namespace.
const CLUSTER_GROUPS: [&str; 7] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "node.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];
const CLUSTER_KINDS: [(&str, &str); 6] = [
    ("", "Namespace"),
    ("", "Node"),
    ("", "PersistentVolume"),
    ("networking.k8s.io", "IngressClass"),
    ("rbac.authorization.k8s.io", "ClusterRole"),
    ("rbac.authorization.k8s.io", "ClusterRoleBinding"),
];

/// An object's ID without its API version, and without a namespace that is `default` or does not apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Identity<'a> {
    group_kind: (&'a str, &'a str),
    namespace: &'a str,
    name: &'a str,
}

impl<'a> Identity<'a> {
    pub fn of(id: &'a ObjectId) -> Self {
        let group_kind = id.group_kind();
        let is_cluster_scoped = CLUSTER_KINDS.contains(&group_kind)
            || (CLUSTER_GROUPS.contains(&group_kind.0) && id.kind != "CSIStorageCapacity");
        let namespace = if is_cluster_scoped || id.namespace == "default" { "" } else { &id.namespace };
        Self { group_kind, namespace, name: &id.name }
    }
}

pub(super) fn reject_duplicates(documents: &[Arc<Document>]) -> Result<()> {
    let cluster_scoped: BTreeSet<_> = documents
        .iter()
        .filter(|document| document.manifest.object()["spec"]["scope"] == "Cluster")
        .filter_map(|document| document.defines())
        .collect();
    let mut seen = BTreeMap::new();
    for document in documents {
        let mut identity = Identity::of(&document.id);
        if cluster_scoped.contains(&identity.group_kind) {
            identity.namespace = "";
        }
        if let Some(first) = seen.insert(identity, document) {
            bail!("{document} repeats {first}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::payload::load::tests::{object, payload};

    #[test]
    fn a_stray_namespace_hides_no_duplicate() {
        let definition = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "crd")
            + "spec: {group: x.io, scope: Cluster, names: {kind: X}}";
        for (api_version, kind, is_one_object) in [
            ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", true),
            ("x.io/v1", "X", true),
            ("rbac.authorization.k8s.io/v1", "RoleBinding", false),
        ] {
            let bare = object(api_version, kind, "a");
            let text = format!("{bare}---\n{bare}  namespace: stray\n---\n{definition}");
            assert_eq!(payload(&[("f.yaml", &text)]).is_err(), is_one_object, "{kind}");
        }
    }
}
