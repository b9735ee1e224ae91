//! Writes a manifest that may have fields which the cluster's schema lacks.
//!
//! Server-side apply refuses those with a 500. OpenShift's releases have some, because its own
//! operator decodes each manifest first, which drops them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::FIELD_MANAGER;
use crate::k8s::apply::{Applier, Manifest, Outcome, Ownership, applied_hash};
use crate::k8s::{Client, Error};
use crate::message::{printable, some_of};

/// Annotation: the paths that were dropped, so that later passes do not take them for drift.
const DROPPED: &str = "plimsoll.dev/dropped-fields";
const UNDECLARED: &str = ": field not declared in schema";
/// The server names only one field of each map in a reply.
const MAX_FIELDS: usize = 32;

pub struct Writer<'a> {
    client: &'a Client,
    manifest: &'a Manifest,
    /// A release's fields are dropped. A plain payload's are more likely mistyped, and are refused.
    drops_fields: bool,
    dropped: BTreeSet<String>,
}

impl<'a> Writer<'a> {
    pub fn new(client: &'a Client, manifest: &'a Manifest, live: Option<&Value>, drops_fields: bool) -> Self {
        let mut writer = Self { client, manifest, drops_fields, dropped: BTreeSet::new() };
        if let Some(live) =
            live.filter(|live| drops_fields && applied_hash(live) == applied_hash(manifest.object()))
        {
            let stored = live["metadata"]["annotations"][DROPPED].as_str().unwrap_or_default();
            let paths: Vec<String> = serde_json::from_str(stored).unwrap_or_default();
            writer.dropped = in_manifest(manifest, paths.iter().map(String::as_str));
        }
        writer
    }

    /// What is sent, where that is not the manifest itself.
    fn trimmed(&self) -> Option<Manifest> {
        let trim = |object: &mut Value| {
            self.dropped.iter().for_each(|path| _ = remove(object, path));
            object["metadata"]["annotations"][DROPPED] = json!(json!(self.dropped).to_string());
        };
        (!self.dropped.is_empty()).then(|| self.manifest.edited(trim))
    }

    fn applier(&self) -> Applier<'a> {
        Applier { client: self.client, manager: FIELD_MANAGER }
    }

    pub fn needed(&self, live: Option<&Value>, ownership: Ownership) -> Outcome {
        self.applier().needed(self.trimmed().as_ref().unwrap_or(self.manifest), live, ownership)
    }

    pub async fn write(&mut self, path: &str) -> Result<Value, Error> {
        loop {
            let written = self.applier().force(path, self.trimmed().as_ref().unwrap_or(self.manifest)).await;
            let Err(error) = &written else { return written };
            let before = self.dropped.len();
            if self.drops_fields && before < MAX_FIELDS {
                self.dropped.extend(in_manifest(self.manifest, undeclared(error.server_message())));
            }
            if self.dropped.len() == before {
                return written;
            }
        }
    }

    /// The fields that have been dropped, for a message.
    pub fn dropped(&self) -> Option<String> {
        listed(&self.dropped)
    }

    /// The fields for which `error` refuses the manifest, for a message.
    pub fn refused(&self, error: &Error) -> Option<String> {
        listed(&in_manifest(self.manifest, undeclared(error.server_message())))
    }
}

fn listed(paths: &BTreeSet<String>) -> Option<String> {
    (!paths.is_empty()).then(|| some_of(paths.iter().map(|path| printable(path, 200)), paths.len()))
}

/// The paths that an API server's message names, such as `.spec.containers[name="a"].typo`.
fn undeclared(message: &str) -> impl Iterator<Item = &str> {
    let lines = message.lines().filter_map(|line| line.strip_suffix(UNDECLARED));
    lines.map(|line| line.split_once("): ").map_or(line, |(_, path)| path).trim())
}

/// Those of `paths` that the manifest has, with `[]` for any item. So no word of the server's is kept.
fn in_manifest<'a>(manifest: &Manifest, paths: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
    let found = |path: &String| remove(&mut manifest.object().clone(), path);
    paths.take(MAX_FIELDS).map(without_item_keys).filter(found).collect()
}

fn without_item_keys(path: &str) -> String {
    let mut parts = path.split('[');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |path, part| path + "[]" + part.rsplit_once(']').map_or("", |(_, rest)| rest))
}

/// Returns whether there was such a field. A key may hold dots, so each one is tried.
fn remove(value: &mut Value, path: &str) -> bool {
    let mut found = false;
    match (value, path.strip_prefix("[]"), path.strip_prefix('.')) {
        (Value::Array(items), Some(rest), _) => items.iter_mut().for_each(|item| found |= remove(item, rest)),
        (Value::Object(fields), _, Some(path)) => {
            found = fields.remove(path).is_some();
            for (key, value) in fields {
                found |= path.strip_prefix(key.as_str()).is_some_and(|rest| remove(value, rest));
            }
        }
        _ => {}
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fields_that_the_manifest_has_are_taken_from_a_message() {
        let manifest = Manifest::new(
            json!({"metadata": {}, "userNames": [], "spec": {"a.b": [{"name": "x"}, {"typo": 1}]}}),
        );
        let start = "failed to create typed patch object (ns/a; v1, Kind=X)";
        for (message, expected) in [
            (format!("{start}: .userNames{UNDECLARED}"), vec![".userNames"]),
            (
                format!(
                    "{start}: errors:\n  .spec.a.b[name=\"y\"].typo{UNDECLARED}\n  .userNames{UNDECLARED}"
                ),
                vec![".spec.a.b[].typo", ".userNames"],
            ),
            (format!("{start}: .hunter2{UNDECLARED}"), vec![]),
            (format!("{start}: .userNames: expected string"), vec![]),
        ] {
            assert_eq!(Vec::from_iter(in_manifest(&manifest, undeclared(&message))), expected, "{message}");
        }
    }
}
