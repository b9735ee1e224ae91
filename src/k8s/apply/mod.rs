//! The one apply engine: server-side apply, but only where something differs.

mod discovery;
mod drift;

use std::borrow::Cow;

pub use discovery::{Discovery, Location, ObjectId};

use serde_json::{Value, json};

use super::decode::parse;
use super::{Client, Error, sha256};

/// The manifest's hash. Comparing fields would miss one that was removed from the manifest.
pub const HASH: &str = "plimsoll.dev/applied-hash";
/// A real UID has 36.
const MAX_UID_BYTES: usize = 128;

/// An object as we want it.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest(Value);

impl Manifest {
    /// `metadata` must be an object, and its `annotations` an object or absent.
    pub fn new(mut object: Value) -> Self {
        let hash = sha256(object.to_string());
        object["metadata"]["annotations"][HASH] = json!(hash[..20]);
        Self(object)
    }

    /// The manifest with its namespace set or, with `""`, cleared.
    pub fn in_namespace(&self, namespace: &str) -> Cow<'_, Self> {
        if self.0["metadata"]["namespace"].as_str().unwrap_or_default() == namespace {
            return Cow::Borrowed(self);
        }
        let mut moved = self.clone();
        moved.0["metadata"]["namespace"] = if namespace.is_empty() { Value::Null } else { json!(namespace) };
        Cow::Owned(moved)
    }

    /// The manifest after `edit`. It keeps its hash, and so stands for the same manifest.
    pub fn edited(&self, edit: impl FnOnce(&mut Value)) -> Self {
        let mut edited = self.clone();
        edit(&mut edited.0);
        edited
    }

    pub fn object(&self) -> &Value {
        &self.0
    }
}

/// How much of an object is ours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ownership {
    /// Fields that others add are theirs.
    Shared,
    /// A field that anyone adds to `spec` is drift.
    Sole,
    /// We only create it, and never update it.
    Seed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Unchanged,
    Created,
    /// The manifest had changed.
    Updated,
    /// The object had drifted from the manifest.
    Repaired,
}

pub struct Applier<'a> {
    pub client: &'a Client,
    pub manager: &'a str,
}

impl Applier<'_> {
    /// Returns what was done, and the object as it now is.
    pub async fn apply(
        &self,
        path: &str,
        manifest: &Manifest,
        ownership: Ownership,
    ) -> Result<(Outcome, Value), Error> {
        self.apply_over(self.client.find(path).await?, path, manifest, ownership).await
    }

    /// Like [`Self::apply`], for a caller that has read the object already.
    pub async fn apply_over(
        &self,
        live: Option<Value>,
        path: &str,
        manifest: &Manifest,
        ownership: Ownership,
    ) -> Result<(Outcome, Value), Error> {
        let outcome = self.needed(manifest, live.as_ref(), ownership);
        if let Some(live) = live {
            if outcome == Outcome::Unchanged {
                return Ok((outcome, live));
            }
            // An apply cannot remove what another manager owns, so the object is replaced.
            if ownership == Ownership::Sole && drift::has_foreign_spec(&live, self.manager) {
                let uid = uid_of(&live)?;
                // A decoded reply can take tens of MiB, so none is held across an await.
                drop(live);
                self.client.delete(path, uid.as_deref()).await?;
            }
        }
        Ok((outcome, self.force(path, manifest).await?))
    }

    /// Applies without reading the object first.
    pub async fn force(&self, path: &str, manifest: &Manifest) -> Result<Value, Error> {
        parse(&self.client.server_side_apply(path, self.manager, manifest.object()).await?)
    }

    /// What [`Self::apply`] would do.
    pub fn needed(&self, manifest: &Manifest, live: Option<&Value>, ownership: Ownership) -> Outcome {
        needed(self.manager, manifest, live, ownership)
    }
}

fn needed(manager: &str, manifest: &Manifest, live: Option<&Value>, ownership: Ownership) -> Outcome {
    let Some(live) = live else { return Outcome::Created };
    match ownership {
        Ownership::Seed => Outcome::Unchanged,
        Ownership::Sole if drift::has_foreign_spec(live, manager) => Outcome::Repaired,
        _ if applied_hash(live) != applied_hash(manifest.object()) => Outcome::Updated,
        _ if !drift::holds(manifest.object(), live, manager) => Outcome::Repaired,
        _ => Outcome::Unchanged,
    }
}

pub fn applied_hash(object: &Value) -> &Value {
    &object["metadata"]["annotations"][HASH]
}

/// An object's UID, which unlike the rest of a reply is small enough to keep.
pub fn uid_of(live: &Value) -> Result<Option<String>, Error> {
    match live["metadata"]["uid"].as_str() {
        Some(uid) if uid.len() > MAX_UID_BYTES => Err(Error::Malformed("an object with a valid UID")),
        uid => Ok(uid.map(str::to_owned)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn manifest(replicas: u32) -> Manifest {
        Manifest::new(json!({"metadata": {"name": "a"}, "spec": {"replicas": replicas}}))
    }

    /// The live object, after another manager has set one field of its spec.
    fn edited(manifest: &Manifest, field: &str, value: Value) -> Value {
        let mut fields = json!({});
        fields["f:spec"][format!("f:{field}")] = json!({});
        let mut live = manifest.object().clone();
        live["spec"][field] = value;
        live["metadata"]["managedFields"] =
            json!([{"manager": "them", "operation": "Update", "fieldsV1": fields}]);
        live
    }

    #[test]
    fn what_is_needed_depends_on_ownership() {
        use Outcome::{Created, Repaired, Unchanged, Updated};

        let wanted = manifest(1);
        for (case, live, expected) in [
            ("missing", None, [Created, Created, Created]),
            ("as applied", Some(wanted.object().clone()), [Unchanged, Unchanged, Unchanged]),
            ("an earlier manifest", Some(manifest(2).object().clone()), [Updated, Updated, Unchanged]),
            (
                "our field changed",
                Some(edited(&wanted, "replicas", json!(3))),
                [Repaired, Repaired, Unchanged],
            ),
            ("a field added", Some(edited(&wanted, "paused", json!(true))), [Unchanged, Repaired, Unchanged]),
        ] {
            let outcomes = [Ownership::Shared, Ownership::Sole, Ownership::Seed]
                .map(|ownership| needed("us", &wanted, live.as_ref(), ownership));
            assert_eq!(outcomes, expected, "{case}");
        }
    }

    #[test]
    fn an_overlong_uid_is_a_malformed_reply() {
        let with_length = |length: usize| uid_of(&json!({"metadata": {"uid": "u".repeat(length)}}));
        assert_eq!(with_length(128), Ok(Some("u".repeat(128))));
        assert!(matches!(with_length(129), Err(Error::Malformed(_))));
        assert_eq!(uid_of(&json!({"metadata": {}})), Ok(None));
    }
}
