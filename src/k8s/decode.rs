//! Decoders for whole objects and for their names alone.

use std::marker::PhantomData;
use std::ops::Deref;

use kube::Resource;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use super::client::parse;
use super::{Decoder, Error, Key};
use crate::text::printable;

/// An object as it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Observed<K> {
    pub object: K,
    /// Why only its metadata and conditions could be decoded.
    pub flaw: Option<String>,
}

impl<K> Deref for Observed<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.object
    }
}

impl<K: Resource + DeserializeOwned> Observed<K> {
    /// Salvages what it can, so that one bad object neither fails a list nor goes unreported.
    pub fn decode(json: &[u8]) -> Result<Self, Error> {
        let mut observed = match serde_json::from_slice(json) {
            Ok(object) => Self { object, flaw: None },
            Err(_) => Self::salvage(parse(json)?)?,
        };
        let metadata = observed.object.meta_mut();
        metadata.managed_fields = None;
        // Always present, so that a patch removes single keys and never the whole map.
        metadata.labels.get_or_insert_default();
        metadata
            .annotations
            .get_or_insert_default()
            .remove("kubectl.kubernetes.io/last-applied-configuration");
        Ok(observed)
    }

    fn salvage(whole: Value) -> Result<Self, Error> {
        let path =
            serde_path_to_error::deserialize::<_, K>(&whole).err().map(|error| error.path().to_string());
        let flaw = format!(
            "its field {} is missing or has the wrong form",
            printable(&path.unwrap_or_default(), 200)
        );
        let with_conditions =
            json!({"metadata": whole["metadata"], "status": {"conditions": whole["status"]["conditions"]}});
        let object = K::deserialize(with_conditions)
            .or_else(|_| K::deserialize(json!({"metadata": whole["metadata"]})));
        Ok(Self { object: object.map_err(|_| Error::Malformed("an object"))?, flaw: Some(flaw) })
    }
}

pub struct Objects<K>(PhantomData<K>);

impl<K> Default for Objects<K> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<K: Resource + DeserializeOwned> Decoder for Objects<K> {
    type Item = Observed<K>;

    fn list_item(&mut self, json: &[u8]) -> Result<Observed<K>, Error> {
        Observed::decode(json)
    }
}

/// Which revision of which object, and nothing of its content.
pub struct Revision {
    pub key: Key,
    pub resource_version: String,
}

/// Asks for metadata only, so that a Secret's data never crosses the wire.
pub struct Revisions;

impl Decoder for Revisions {
    type Item = Revision;

    fn accept(&self, watch: bool) -> &'static str {
        match watch {
            true => "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io",
            false => "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io",
        }
    }

    fn list_item(&mut self, json: &[u8]) -> Result<Revision, Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Metadata {
            namespace: String,
            name: String,
            resource_version: String,
        }
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        let Metadata { namespace, name, resource_version } = parse::<Object>(json)?.metadata;
        if namespace.len() + name.len() + resource_version.len() > 1024 {
            return Err(Error::Malformed("an object with a valid name"));
        }
        Ok(Revision { key: Key { namespace, name }, resource_version })
    }
}
