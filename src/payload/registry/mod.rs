//! Pulls a payload from an OCI registry. Every byte is checked against a digest, and no error
//! repeats what the registry said.

mod connection;
mod image;
pub mod pull_secret;

use std::collections::BTreeMap;
use std::io::{self, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::TryStreamExt;
use ring::digest;
use serde::Deserialize;
use tokio_util::io::{StreamReader, SyncIoBridge};

pub use self::connection::Unavailable;
use self::connection::{Connection, Denied, read_body};
pub use self::image::Image;
use self::pull_secret::Login;
use super::Files;
use super::layers::LayerError;
use crate::k8s::{batching, sha256};

const MEDIA_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";
const MAX_IMAGE_BYTES: u64 = 2 << 30;
const MAX_LAYERS: usize = 128;
const MAX_MANIFEST_BYTES: usize = 4 << 20;

/// Where the operator lets payloads come from.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Registries {
    /// The registries, each with an optional path, from which payloads may be pulled [default: none]
    #[arg(long, value_delimiter = ',', value_name = "HOST[/PATH],...")]
    pub payload_allowed_registries: Vec<String>,
    /// Those of them that are spoken to over plain HTTP
    #[arg(long, value_delimiter = ',', value_name = "HOST,...")]
    pub payload_plain_http_registries: Vec<String>,
}

/// An image's manifest, which has `layers`, or an index of images, which has `manifests`.
#[derive(Deserialize)]
struct Manifest {
    layers: Option<Vec<Descriptor>>,
    manifests: Option<Vec<Descriptor>>,
}

#[derive(Clone, Deserialize)]
struct Descriptor {
    digest: String,
    size: u64,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Deserialize)]
struct Platform {
    os: String,
}

/// An image whose manifest this login was able to read.
pub struct ResolvedImage {
    connection: Connection,
    /// Pinned to `digest`.
    pub image: Image,
    pub digest: String,
    manifest: Manifest,
}

impl Registries {
    pub(super) fn check(&self, image: &Image) -> Result<()> {
        let is_allowed = self.payload_allowed_registries.iter().any(|scope| image.is_within(scope));
        ensure!(is_allowed, "its registry is not in --payload-allowed-registries");
        Ok(())
    }

    /// As the kubelet does, tries each login until one can read the image. With none, the pull is anonymous.
    pub(super) async fn resolve(&self, image: &Image, logins: &[Login]) -> Result<ResolvedImage> {
        self.check(image)?;
        let (last, others) = logins.split_last().unwrap_or((&Login::Anonymous, &[]));
        for login in others {
            match self.resolve_as(image, login).await {
                Err(error) if error.is::<Denied>() => {}
                resolved => return resolved,
            }
        }
        self.resolve_as(image, last).await
    }

    async fn resolve_as(&self, image: &Image, login: &Login) -> Result<ResolvedImage> {
        let is_plain_http = self.payload_plain_http_registries.iter().any(|host| host == image.registry());
        let connection = Connection::open(image, login, is_plain_http).await?;
        let (manifest, digest) = read_manifest(&connection, image).await?;
        Ok(ResolvedImage { connection, image: image.at(&digest), digest, manifest })
    }
}

async fn read_manifest(connection: &Connection, image: &Image) -> Result<(Manifest, String)> {
    let reply = connection.get(&format!("manifests/{}", image.reference()), MEDIA_TYPES).await?;
    let body = read_body(reply, MAX_MANIFEST_BYTES).await?.context("its manifest is larger than 4 MiB")?;
    let digest = format!("sha256:{}", sha256(&body));
    ensure!(
        image.digest().is_none_or(|asked| asked == digest),
        "its manifest does not match its sha256 digest"
    );
    let manifest = serde_json::from_slice::<Manifest>(&body)
        .ok()
        .filter(|manifest| manifest.layers.is_some() || manifest.manifests.is_some())
        .context("the registry's answer is not an image manifest")?;
    Ok((manifest, digest))
}

impl ResolvedImage {
    pub async fn pull(&self) -> Result<Files> {
        let layers = self.layers().await?;
        ensure!(layers.len() <= MAX_LAYERS, "it has more than {MAX_LAYERS} layers");
        let total_bytes = layers.iter().map(|layer| layer.size).fold(0, u64::saturating_add);
        ensure!(total_bytes <= MAX_IMAGE_BYTES, "it is larger than 2 GiB");

        let mut files = Files::default();
        for (layer, number) in layers.iter().zip(1..) {
            let verifier = Verifier::of(layer)?;
            // By digest alone: a descriptor's `urls` could lead to any host.
            let reply = self.connection.get(&format!("blobs/{}", layer.digest), "*/*").await?;
            let chunks = reply.bytes_stream().inspect_ok(|_| batching::suspend()).map_err(io::Error::other);
            let blob = SyncIoBridge::new(StreamReader::new(chunks));
            let title = layer.title();
            let unpack = tokio::task::spawn_blocking(move || {
                files.add_layer(VerifiedBlob { blob, verifier }, title.as_deref()).map(|()| files)
            });
            files = unpack.await?.map_err(|error| anyhow!("layer {number}: {error}"))?;
        }
        files.without_base_image()
    }

    async fn layers(&self) -> Result<Vec<Descriptor>> {
        if let Some(layers) = &self.manifest.layers {
            return Ok(layers.clone());
        }
        // A payload is the same on every architecture. Taking the first makes all replicas agree.
        let is_for_linux =
            |entry: &&Descriptor| entry.platform.as_ref().is_none_or(|platform| platform.os == "linux");
        let entry = self.manifest.manifests.iter().flatten().find(is_for_linux);
        let entry = entry
            .filter(|entry| entry.hash("sha256").is_some())
            .context("its index has no image for Linux")?;
        let (manifest, _) = read_manifest(&self.connection, &self.image.at(&entry.digest)).await?;
        manifest.layers.context("its index leads to another index")
    }
}

impl Descriptor {
    /// The digest's bytes, if it is of this algorithm.
    fn hash(&self, algorithm: &str) -> Option<Vec<u8>> {
        hex::decode(self.digest.strip_prefix(algorithm)?.strip_prefix(':')?).ok()
    }

    /// The name of the file that ORAS pushed as this layer.
    fn title(&self) -> Option<String> {
        self.annotations.as_ref()?.get("org.opencontainers.image.title").cloned()
    }
}

struct Verifier {
    remaining: u64,
    hasher: digest::Context,
    expected: Vec<u8>,
}

impl Verifier {
    fn of(layer: &Descriptor) -> Result<Self> {
        for (name, algorithm) in [("sha256", &digest::SHA256), ("sha512", &digest::SHA512)] {
            if let Some(expected) = layer.hash(name) {
                return Ok(Self { remaining: layer.size, hasher: digest::Context::new(algorithm), expected });
            }
        }
        bail!("a layer's digest is neither sha256 nor sha512")
    }
}

/// Holds a blob to its stated size and digest. The digest is checked at its very end.
struct VerifiedBlob<R> {
    blob: R,
    verifier: Verifier,
}

impl<R: Read> Read for VerifiedBlob<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mismatch = || io::Error::other(LayerError::Mismatch);
        let Verifier { remaining, hasher, expected } = &mut self.verifier;
        let count = self.blob.read(buffer).map_err(|_| mismatch())?;
        *remaining = remaining.checked_sub(count as u64).ok_or_else(mismatch)?;
        hasher.update(&buffer[..count]);
        let has_ended = count == 0 && !buffer.is_empty();
        if has_ended && hasher.clone().finish().as_ref() != expected.as_slice() {
            return Err(mismatch());
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stated_blob_is_read_to_its_end() {
        let digest = format!("sha256:{}", sha256("blob"));
        let layer = Descriptor { digest, size: 4, platform: None, annotations: None };
        for (served, is_read) in [("blob", true), ("blo", false), ("blobs", false), ("glob", false)] {
            let mut blob = VerifiedBlob { blob: served.as_bytes(), verifier: Verifier::of(&layer).unwrap() };
            assert_eq!(io::copy(&mut blob, &mut io::sink()).is_ok(), is_read, "{served}");
        }
    }
}
