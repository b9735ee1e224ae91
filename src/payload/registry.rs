//! Pulls a payload from an OCI registry. Every byte is checked against a digest, and no error
//! repeats what the registry said.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use oci_client::Reference;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::{self, OciDescriptor, OciManifest};
use oci_client::secrets::RegistryAuth;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::Files;
use crate::text::{quote, sha256};

const MEDIA_TYPES: [&str; 4] = [
    manifest::OCI_IMAGE_MEDIA_TYPE,
    manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
];
const MAX_IMAGE_BYTES: u64 = 2 << 30;
const MAX_LAYERS: usize = 128;
/// oci-client has read it whole by the time that we can tell, so until then only the deadline bounds it.
const MAX_MANIFEST_BYTES: usize = 4 << 20;
const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Image(Reference);

impl FromStr for Image {
    type Err = anyhow::Error;

    /// The registry must be named, so that a typing error never leads to Docker Hub.
    fn from_str(text: &str) -> Result<Self> {
        let names_registry = text.split_once('/').is_some_and(|(host, _)| {
            host.contains(['.', ':']) && !host.starts_with('.') || host == "localhost"
        });
        let reference = text.parse().ok().filter(|_| names_registry);
        reference.map(Self).with_context(|| {
            format!("{} is not an image of the form registry/name:tag or registry/name@digest", quote(text))
        })
    }
}

impl Image {
    pub fn registry(&self) -> &str {
        self.0.registry()
    }

    /// Whether `scope`, a registry with perhaps a path, holds this image.
    pub fn is_within(&self, scope: &str) -> bool {
        format!("{}/{}/", self.registry(), self.0.repository())
            .starts_with(&format!("{}/", scope.trim_end_matches('/')))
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
pub struct Admitted {
    client: oci_client::Client,
    login: RegistryAuth,
    /// By digest.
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

    pub(super) async fn admit(&self, image: &Image, login: RegistryAuth) -> Result<Admitted> {
        self.check(image)?;
        let protocol = ClientProtocol::HttpsExcept(self.payload_plain_http_registries.clone());
        // One client for each login: it remembers tokens by repository alone.
        let build = move || {
            oci_client::Client::try_from(ClientConfig {
                protocol,
                connect_timeout: Some(DEADLINE),
                read_timeout: Some(DEADLINE),
                ..Default::default()
            })
        };
        let client = tokio::task::spawn_blocking(build).await?.context("cannot set up TLS for registries")?;
        let (manifest, digest) = read_manifest(&client, image, &login).await?;
        Ok(Admitted { client, login, image: image.at(&digest), digest, manifest })
    }
}

async fn read_manifest(
    client: &oci_client::Client,
    image: &Image,
    login: &RegistryAuth,
) -> Result<(OciManifest, String)> {
    let pull = tokio::time::timeout(DEADLINE, client.pull_manifest_raw(&image.0, login, &MEDIA_TYPES));
    let (body, _) =
        pull.await.map_err(|_| anyhow!("the registry did not answer in time"))?.map_err(explain)?;
    ensure!(body.len() <= MAX_MANIFEST_BYTES, "its manifest is larger than 4 MiB");
    let digest = format!("sha256:{}", sha256(&body));
    ensure!(
        image.0.digest().is_none_or(|asked| asked == digest),
        "its manifest does not match its sha256 digest"
    );
    Ok((
        serde_json::from_slice(&body)
            .map_err(|_| anyhow!("the registry's answer is not an image manifest"))?,
        digest,
    ))
}

impl Admitted {
    pub async fn pull(&self) -> Result<Files> {
        let layers = self.layers().await?;
        ensure!(layers.len() <= MAX_LAYERS, "it has more than {MAX_LAYERS} layers");
        let size = |layer: &OciDescriptor| u64::try_from(layer.size).unwrap_or(u64::MAX);
        ensure!(
            layers.iter().map(size).fold(0, u64::saturating_add) <= MAX_IMAGE_BYTES,
            "it is larger than 2 GiB"
        );

        let mut files = Files::default();
        for (layer, number) in layers.iter().zip(1..) {
            // By digest alone: a descriptor's `urls` could lead to any host.
            let stream =
                self.client.pull_blob_stream(&self.image.0, layer.digest.as_str()).await.map_err(explain)?;
            let reader = Verified::new(
                SyncIoBridge::new(StreamReader::new(stream)),
                layer.digest.clone(),
                size(layer),
            );
            let unpack = tokio::task::spawn_blocking(move || files.lay_over(reader).map(|()| files));
            files = unpack.await?.map_err(|error| anyhow!("layer {number}: {}", error.root_cause()))?;
        }
        files.without_base_image()
    }

    async fn layers(&self) -> Result<Vec<OciDescriptor>> {
        let index = match &self.manifest {
            OciManifest::Image(image) => return Ok(image.layers.clone()),
            OciManifest::ImageIndex(index) => index,
        };
        // Manifests are the same on every architecture. Taking the first keeps all replicas agreed.
        let for_linux = index
            .manifests
            .iter()
            .find(|entry| entry.platform.as_ref().is_none_or(|platform| platform.os.to_string() == "linux"));
        let entry = for_linux.filter(|entry| {
            entry
                .digest
                .strip_prefix("sha256:")
                .is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        });
        match read_manifest(
            &self.client,
            &self.image.at(&entry.context("its index has no image for Linux")?.digest),
            &self.login,
        )
        .await?
        {
            (OciManifest::Image(image), _) => Ok(image.layers),
            _ => bail!("its index leads to another index"),
        }
    }
}

/// Fails at the end of a blob, or past its stated size, unless it matches its digest.
struct Verified<R> {
    blob: R,
    hash: ring::digest::Context,
    digest: String,
    room: u64,
}

impl<R> Verified<R> {
    fn new(blob: R, digest: String, size: u64) -> Self {
        Self { blob, hash: ring::digest::Context::new(&ring::digest::SHA256), digest, room: size }
    }
}

impl<R: std::io::Read> std::io::Read for Verified<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let mismatch = || std::io::Error::other("it was cut short, or does not match its digest and size");
        let count = self.blob.read(buffer).map_err(|_| mismatch())?;
        self.hash.update(&buffer[..count]);
        self.room = self.room.checked_sub(count as u64).ok_or_else(mismatch)?;
        let has_ended = count == 0 && !buffer.is_empty();
        if has_ended
            && format!("sha256:{}", crate::text::hex(self.hash.clone().finish().as_ref())) != self.digest
        {
            return Err(mismatch());
        }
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
