//! One object of a payload, checked and made ready to apply. No I/O.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::k8s::Error;
use crate::k8s::apply::{Manifest, ObjectId};
use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Apply,
    CreateOnly,
    Delete,
}

#[derive(Debug)]
pub struct Document {
    pub file: String,
    /// Among the file's objects, from 1.
    pub position: usize,
    pub id: ObjectId,
    pub action: Action,
    pub manifest: Manifest,
    /// Never applied. It holds a ClusterOperator's expected versions, and a FeatureGate's gates.
    pub status: Value,
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, document {})", self.id, printable(&self.file, 200), self.position)
    }
}

impl Document {
    pub(super) fn new(file: &str, position: usize, mut object: Value) -> Result<Self> {
        let id = ObjectId::of(&object);
        for (field, value) in
            [("apiVersion", &id.api_version), ("kind", &id.kind), ("metadata.name", &id.name)]
        {
            ensure!(!value.is_empty(), "it has no {field}");
        }
        let metadata = &object["metadata"];
        ensure!(
            metadata["namespace"].is_null() || metadata["namespace"].is_string(),
            "its metadata.namespace is not a string"
        );
        ensure!(
            ![&id.name, &id.namespace].iter().any(|name| *name == "." || *name == ".." || name.contains('/')),
            "its name is not valid"
        );
        for field in ["labels", "annotations"] {
            let is_strings = metadata[field]
                .as_object()
                .is_some_and(|map| map.values().all(|value| value.is_string() || value.is_null()));
            ensure!(
                is_strings || metadata[field].is_null(),
                "its {field} are not all strings: quote numbers and booleans"
            );
        }
        let annotation = |name: &str| metadata["annotations"][name].as_str();
        let action = match annotation("release.openshift.io/delete") {
            Some("true") => Action::Delete,
            Some(_) => bail!("its release.openshift.io/delete annotation may only be \"true\""),
            // Its operator owns it. We only create it, so that it can be waited for.
            None if id.group_kind() == CLUSTER_OPERATOR => Action::CreateOnly,
            None if annotation("release.openshift.io/create-only") == Some("true") => Action::CreateOnly,
            None => Action::Apply,
        };
        let status = remove(&mut object, "status");
        if id.group_kind() == CLUSTER_OPERATOR && object["spec"].is_null() {
            // Its CRD requires one, and real manifests leave it out.
            object["spec"] = json!({});
        }
        leave_to_others(&mut object, &id);
        if id.group_kind() == ("", "Secret") {
            encode_string_data(&mut object)?;
        }
        Ok(Self { file: file.into(), position, id, action, manifest: Manifest::new(object), status })
    }

    pub(super) fn annotation(&self, name: &str) -> Option<&str> {
        self.manifest.object()["metadata"]["annotations"][name].as_str()
    }

    /// Whether it is a Job that the cluster deletes once it has finished.
    pub(super) fn expires(&self) -> bool {
        self.id.group_kind() == JOB && !self.manifest.object()["spec"]["ttlSecondsAfterFinished"].is_null()
    }

    /// Whether `refusal` means that an earlier Job of this name has to make way: a Job's pods cannot change.
    pub fn needs_replacing(&self, refusal: &Error) -> bool {
        self.id.group_kind() == JOB && refusal.mentions("field is immutable")
    }

    /// The group and kind that it defines, if it is a CRD.
    pub(super) fn defines(&self) -> Option<(&str, &str)> {
        let spec = self.id.is_definition().then_some(&self.manifest.object()["spec"])?;
        Some((spec["group"].as_str()?, spec["names"]["kind"].as_str()?))
    }
}

pub(super) const CLUSTER_OPERATOR: (&str, &str) = ("config.openshift.io", "ClusterOperator");
pub(super) const JOB: (&str, &str) = ("batch", "Job");

fn remove(object: &mut Value, field: &str) -> Value {
    object.as_object_mut().and_then(|fields| fields.remove(field)).unwrap_or_default()
}

/// Drops the fields that the server or another controller writes, so that no pass fights them.
fn leave_to_others(object: &mut Value, id: &ObjectId) {
    for field in ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"] {
        remove(&mut object["metadata"], field);
    }
    if id.group_kind() == ("rbac.authorization.k8s.io", "ClusterRole")
        && object.get("aggregationRule").is_some_and(Value::is_object)
    {
        remove(object, "rules");
    }
    if object
        .pointer("/metadata/annotations/service.beta.openshift.io~1inject-cabundle")
        .is_some_and(|value| value == "true")
    {
        let webhooks = (0..object.get("webhooks").and_then(Value::as_array).map_or(0, Vec::len))
            .map(|n| format!("/webhooks/{n}/clientConfig"));
        for pointer in webhooks.chain(["/spec/conversion/webhook/clientConfig".into(), "/spec".into()]) {
            object.pointer_mut(&pointer).map(|holder| remove(holder, "caBundle"));
        }
    }
}

/// The server never returns stringData, so drift in it could not be seen.
fn encode_string_data(secret: &mut Value) -> Result<()> {
    let strings: Option<BTreeMap<String, String>> = serde_json::from_value(remove(secret, "stringData"))
        .ok()
        .context("its stringData is not a map of strings")?;
    ensure!(secret["data"].is_null() || secret["data"].is_object(), "its data is not a map");
    for (key, value) in strings.unwrap_or_default() {
        secret["data"][key] = json!(BASE64_STANDARD.encode(value));
    }
    Ok(())
}
