//! Pulls a payload from an OCI registry. Every byte is checked against a digest, and no error
//! repeats what the registry said.

use std::io::{self, Read};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use oci_client::Reference;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::{self, ImageIndexEntry, OciDescriptor, OciManifest};
use oci_client::secrets::RegistryAuth;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::Files;
use crate::k8s::sha256;
use crate::message::quote;

const MEDIA_TYPES: [&str; 4] = [
    manifest::OCI_IMAGE_MEDIA_TYPE,
    manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
];
const MAX_IMAGE_BYTES: u64 = 2 << 30;
const MAX_LAYERS: usize = 128;
/// Checked only after oci-client has buffered the manifest. Until then only the timeout bounds it.
const MAX_MANIFEST_BYTES: usize = 4 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Image(Reference);

impl FromStr for Image {
    type Err = anyhow::Error;

    /// The registry must be named, so that a typing error never leads to Docker Hub.
    fn from_str(text: &str) -> Result<Self> {
        let names_registry = text.split_once('/').is_some_and(|(host, _)| is_registry_host(host));
        let reference = text.parse().ok().filter(|_| names_registry);
        reference.map(Self).with_context(|| {
            format!("{} is not an image of the form registry/name:tag or registry/name@digest", quote(text))
        })
    }
}

fn is_registry_host(host: &str) -> bool {
    host == "localhost" || (host.contains(['.', ':']) && !host.starts_with('.'))
}

impl Image {
    pub fn registry(&self) -> &str {
        self.0.registry()
    }

    /// Whether `scope`, a registry with perhaps a path, holds this image.
    pub fn is_within(&self, scope: &str) -> bool {
        let repository = format!("{}/{}/", self.registry(), self.0.repository());
        let prefix = format!("{}/", scope.trim_end_matches('/'));
        repository.starts_with(&prefix)
    }

    pub fn at(&self, digest: &str) -> Self {
        Self(Reference::with_digest(self.registry().into(), self.0.repository().into(), digest.into()))
    }

    pub fn whole(&self) -> String {
        self.0.whole()
    }
}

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

/// An image whose manifest this login was able to read.
pub struct ResolvedImage {
    client: oci_client::Client,
    login: RegistryAuth,
    /// Pinned to `digest`.
    pub image: Image,
    pub digest: String,
    manifest: OciManifest,
}

impl Registries {
    pub(super) fn check(&self, image: &Image) -> Result<()> {
        let is_allowed = self.payload_allowed_registries.iter().any(|scope| image.is_within(scope));
        ensure!(is_allowed, "its registry is not in --payload-allowed-registries");
        Ok(())
    }

    pub(super) async fn resolve(&self, image: &Image, login: RegistryAuth) -> Result<ResolvedImage> {
        self.check(image)?;
        let protocol = ClientProtocol::HttpsExcept(self.payload_plain_http_registries.clone());
        // One client for each login, because a client caches tokens by repository and not by login.
        let build = move || {
            oci_client::Client::try_from(ClientConfig {
                protocol,
                connect_timeout: Some(REQUEST_TIMEOUT),
                read_timeout: Some(REQUEST_TIMEOUT),
                ..Default::default()
            })
        };
        let client = tokio::task::spawn_blocking(build).await?.context("cannot set up TLS for registries")?;
        let (manifest, digest) = read_manifest(&client, image, &login).await?;
        Ok(ResolvedImage { client, login, image: image.at(&digest), digest, manifest })
    }
}

async fn read_manifest(
    client: &oci_client::Client,
    image: &Image,
    login: &RegistryAuth,
) -> Result<(OciManifest, String)> {
    let pull = tokio::time::timeout(REQUEST_TIMEOUT, client.pull_manifest_raw(&image.0, login, &MEDIA_TYPES));
    let (body, _) =
        pull.await.map_err(|_| anyhow!("the registry did not answer in time"))?.map_err(explain)?;
    ensure!(body.len() <= MAX_MANIFEST_BYTES, "its manifest is larger than 4 MiB");
    let digest = format!("sha256:{}", sha256(&body));
    ensure!(
        image.0.digest().is_none_or(|asked| asked == digest),
        "its manifest does not match its sha256 digest"
    );
    let manifest = serde_json::from_slice(&body)
        .map_err(|_| anyhow!("the registry's answer is not an image manifest"))?;
    Ok((manifest, digest))
}

impl ResolvedImage {
    pub async fn pull(&self) -> Result<Files> {
        let layers = self.layers().await?;
        ensure!(layers.len() <= MAX_LAYERS, "it has more than {MAX_LAYERS} layers");
        let total_bytes = layers.iter().map(stated_size).fold(0, u64::saturating_add);
        ensure!(total_bytes <= MAX_IMAGE_BYTES, "it is larger than 2 GiB");

        let mut files = Files::default();
        for (layer, number) in layers.iter().zip(1..) {
            // By digest alone: a descriptor's `urls` could lead to any host.
            let stream =
                self.client.pull_blob_stream(&self.image.0, layer.digest.as_str()).await.map_err(explain)?;
            let reader = BlobReader::new(SyncIoBridge::new(StreamReader::new(stream)), stated_size(layer));
            let unpack = tokio::task::spawn_blocking(move || files.add_layer(reader).map(|()| files));
            files = unpack.await?.map_err(|error| anyhow!("layer {number}: {}", error.root_cause()))?;
        }
        files.without_base_image()
    }

    async fn layers(&self) -> Result<Vec<OciDescriptor>> {
        let index = match &self.manifest {
            OciManifest::Image(image) => return Ok(image.layers.clone()),
            OciManifest::ImageIndex(index) => index,
        };
        // A payload is the same on every architecture. Taking the first makes all replicas agree.
        let first_for_linux = index.manifests.iter().find(|entry| is_for_linux(entry));
        let entry = first_for_linux
            .filter(|entry| is_sha256(&entry.digest))
            .context("its index has no image for Linux")?;
        let (manifest, _) = read_manifest(&self.client, &self.image.at(&entry.digest), &self.login).await?;
        match manifest {
            OciManifest::Image(image) => Ok(image.layers),
            OciManifest::ImageIndex(_) => bail!("its index leads to another index"),
        }
    }
}

fn stated_size(layer: &OciDescriptor) -> u64 {
    u64::try_from(layer.size).unwrap_or(u64::MAX)
}

fn is_for_linux(entry: &ImageIndexEntry) -> bool {
    entry.platform.as_ref().is_none_or(|platform| platform.os.to_string() == "linux")
}

fn is_sha256(digest: &str) -> bool {
    digest.strip_prefix("sha256:").is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Holds a blob to its stated size, and replaces errors, which could quote the registry.
///
/// oci-client checks the digest when its stream ends, so a blob must be read to the very end.
struct BlobReader<R> {
    blob: R,
    remaining: u64,
}

impl<R> BlobReader<R> {
    fn new(blob: R, stated_size: u64) -> Self {
        Self { blob, remaining: stated_size }
    }
}

impl<R: Read> Read for BlobReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mismatch = || io::Error::other("it was cut short, or does not match its digest and size");
        let count = self.blob.read(buffer).map_err(|_| mismatch())?;
        self.remaining = self.remaining.checked_sub(count as u64).ok_or_else(mismatch)?;
        Ok(count)
    }
}

fn explain(error: OciDistributionError) -> anyhow::Error {
    use OciDistributionError as E;
    anyhow!(match error {
        E::AuthenticationFailure(_) | E::UnauthorizedError { .. } =>
            "the registry does not accept the pull secret",
        E::ImageManifestNotFoundError(_) | E::RegistryError { .. } =>
            "the registry has no such image, or does not show it to this login",
        E::DigestError(_) => "it does not match its digest",
        E::RequestError(error) if error.is_timeout() => "the registry did not answer in time",
        E::RequestError(error) if error.is_connect() =>
            "cannot connect to the registry, or it does not speak HTTPS that we trust",
        _ => "the registry's answer is an error, or makes no sense",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MISMATCH: &str = "it was cut short, or does not match its digest and size";

    /// Returns these counts of bytes, one for each read, and then fails.
    struct Scripted(std::vec::IntoIter<usize>);

    impl Read for Scripted {
        fn read(&mut self, _buffer: &mut [u8]) -> io::Result<usize> {
            self.0.next().ok_or_else(|| io::Error::other("the registry's own words"))
        }
    }

    fn blob(counts: Vec<usize>, stated_size: u64) -> BlobReader<Scripted> {
        BlobReader::new(Scripted(counts.into_iter()), stated_size)
    }

    #[test]
    fn a_blob_that_is_too_long_or_fails_at_its_end_is_a_mismatch() {
        for counts in [vec![4, 1, 0], vec![4]] {
            let error = io::copy(&mut blob(counts, 4), &mut io::sink()).unwrap_err();
            assert_eq!(error.to_string(), MISMATCH);
        }
    }

    #[test]
    fn a_blob_of_its_stated_size_is_read_whole() {
        let mut reader = blob(vec![3, 1, 0], 4);
        assert_eq!(io::copy(&mut reader, &mut io::sink()).unwrap(), 4);
    }
}
