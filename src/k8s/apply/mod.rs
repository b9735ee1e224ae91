//! The one apply engine: server-side apply, but only where something differs.

mod discovery;
mod drift;

use std::borrow::Cow;

pub use discovery::{Discovery, Location, ObjectId};

use serde_json::{Value, json};

use super::decode::parse;
use super::{Client, Error};
use crate::text::sha256;

/// Tells when the manifest has changed, which shows fields that it no longer has.
pub const HASH: &str = "plimsoll.dev/applied-hash";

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

    /// With `""`, in none.
    pub fn in_namespace(&self, namespace: &str) -> Cow<'_, Self> {
        if self.0["metadata"]["namespace"].as_str().unwrap_or_default() == namespace {
            return Cow::Borrowed(self);
        }
        let mut moved = self.clone();
        moved.0["metadata"]["namespace"] = json!(Some(namespace).filter(|namespace| !namespace.is_empty()));
        Cow::Owned(moved)
    }

    pub fn object(&self) -> &Value {
        &self.0
    }
}

/// Whose object it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tenure {
    /// Fields that others add are theirs.
    Shared,
    /// A field that anyone adds to `spec` is drift.
    Sole,
    /// We only create it. After that it is others' to change.
    Seed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Unchanged,
    Created,
    /// The manifest had changed.
    Updated,
    /// Someone had changed the object.
    Mended,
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
        tenure: Tenure,
    ) -> Result<(Outcome, Value), Error> {
        self.apply_over(self.client.find(path).await?, path, manifest, tenure).await
    }

    /// Like [`Self::apply`], for a caller that has read the object already.
    pub async fn apply_over(
        &self,
        live: Option<Value>,
        path: &str,
        manifest: &Manifest,
        tenure: Tenure,
    ) -> Result<(Outcome, Value), Error> {
        let outcome = self.needed(manifest, live.as_ref(), tenure);
        match live {
            Some(live) if outcome == Outcome::Unchanged => return Ok((outcome, live)),
            // An apply cannot remove what another manager owns.
            Some(live) if tenure == Tenure::Sole && drift::has_foreign_spec(&live, self.manager) => {
                self.client.delete(path, live["metadata"]["uid"].as_str()).await?;
            }
            _ => {}
        }
        Ok((outcome, self.force(path, manifest).await?))
    }

    /// Applies without looking first.
    pub async fn force(&self, path: &str, manifest: &Manifest) -> Result<Value, Error> {
        parse(&self.client.server_side_apply(path, self.manager, manifest.object()).await?)
    }

    /// What [`Self::apply`] would do.
    pub fn needed(&self, manifest: &Manifest, live: Option<&Value>, tenure: Tenure) -> Outcome {
        let hash = |object: &Value| object["metadata"]["annotations"][HASH].clone();
        match live {
            None => Outcome::Created,
            Some(_) if tenure == Tenure::Seed => Outcome::Unchanged,
            Some(live) if tenure == Tenure::Sole && drift::has_foreign_spec(live, self.manager) => {
                Outcome::Mended
            }
            Some(live) if hash(live) != hash(manifest.object()) => Outcome::Updated,
            Some(live) if !drift::holds(manifest.object(), live, self.manager) => Outcome::Mended,
            Some(_) => Outcome::Unchanged,
        }
    }
}
