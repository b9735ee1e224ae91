//! How an [`Index`](super::Index) holds one object.
//!
//! Every replica caches every cluster, and serves only some. Decoded, HyperShift's two objects take
//! about 30 KiB. Those that nothing reads are kept as compressed JSON, in about a tenth of that.

use std::rc::Rc;

use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::decode::Objects;
use super::{Decoder, Error, Key, Observed};

/// An index this small saves less by compressing than the compressor's code takes.
pub(super) const MAX_UNCOMPRESSED: usize = 200;

pub enum Stored<K> {
    Decoded(Rc<Observed<K>>),
    Compressed(Box<Compressed>),
}

pub struct Compressed {
    key: Key,
    uid: Option<String>,
    resource_version: Option<String>,
    decode_error: Option<String>,
    json: Box<[u8]>,
}

impl<K> From<Observed<K>> for Stored<K> {
    fn from(object: Observed<K>) -> Self {
        Self::Decoded(Rc::new(object))
    }
}

impl<K: Resource + Serialize + DeserializeOwned> Stored<K> {
    pub(super) fn key(&self) -> Key {
        match self {
            Self::Decoded(object) => Key::of(object.meta()),
            Self::Compressed(compressed) => compressed.key.clone(),
        }
    }

    /// Its UID and resourceVersion.
    pub(super) fn revision(&self) -> (Option<String>, Option<String>) {
        match self {
            Self::Decoded(object) => (object.meta().uid.clone(), object.meta().resource_version.clone()),
            Self::Compressed(compressed) => (compressed.uid.clone(), compressed.resource_version.clone()),
        }
    }

    pub(super) fn object(&self) -> Rc<Observed<K>> {
        match self {
            Self::Decoded(object) => object.clone(),
            Self::Compressed(compressed) => {
                let json = zstd::decode_all(&*compressed.json).expect("we compressed it");
                let object: K = serde_json::from_slice(&json).expect("we encoded it");
                Rc::new(Observed { object, decode_error: compressed.decode_error.clone(), size: json.len() })
            }
        }
    }

    pub(super) fn decoded(self) -> Self {
        Self::Decoded(self.object())
    }

    pub(super) fn compressed(self) -> Self {
        let Self::Decoded(object) = &self else { return self };
        let json = serde_json::to_vec(&object.object).ok();
        let Some(json) = json.and_then(|json| zstd::bulk::compress(&json, 1).ok()) else { return self };
        let (uid, resource_version) = self.revision();
        let decode_error = object.decode_error.clone();
        // A copy, because a buffer that shrinks in place leaves a hole in the heap.
        let json = json.as_slice().into();
        Self::Compressed(Box::new(Compressed { key: self.key(), uid, resource_version, decode_error, json }))
    }
}

/// Compresses a long list as it streams in, so that it is never held decoded.
pub struct StoredObjects<K> {
    objects: Objects<K>,
    may_compress: bool,
    listed: usize,
}

impl<K> StoredObjects<K> {
    pub(super) fn new(may_compress: bool) -> Self {
        Self { objects: Objects::default(), may_compress, listed: 0 }
    }
}

impl<K: Resource + Serialize + DeserializeOwned> Decoder for StoredObjects<K> {
    type Item = Stored<K>;

    fn list_item(&mut self, json: &[u8]) -> Result<Stored<K>, Error> {
        let stored = Stored::from(self.objects.list_item(json)?);
        self.listed += 1;
        Ok(if self.may_compress && self.listed > MAX_UNCOMPRESSED { stored.compressed() } else { stored })
    }

    fn event(&mut self, json: &[u8]) -> Result<(Stored<K>, String), Error> {
        let (object, resource_version) = self.objects.event(json)?;
        Ok((object.into(), resource_version))
    }

    fn heap_size(stored: &Stored<K>) -> usize {
        match stored {
            Stored::Decoded(object) => object.size,
            Stored::Compressed(compressed) => compressed.json.len(),
        }
    }
}
