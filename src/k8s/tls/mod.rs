//! TLS that accepts the certificates and keys that kubectl accepts, where rustls alone is stricter.

mod algorithms;
mod identity;
mod verifier;

use std::sync::Arc;

use anyhow::Context;
use kube::client::ConfigExt;
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};

use self::verifier::BundleVerifier;
pub use self::verifier::why_refused;

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is kube's default and builds with cc alone"
)]
pub fn crypto_provider() -> CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    // API servers take the first that is offered, and P-384 costs a millisecond in each handshake.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    provider
}

/// Expects the client's certificate and key inline, as `kubeconfig/` leaves them.
pub fn client_config(config: &kube::Config) -> anyhow::Result<ClientConfig> {
    // kube still provides the system's roots, a pod's rotating CA, and an exec plugin's certificate.
    let mut for_kube = config.clone();
    let certificate = for_kube.auth_info.client_certificate_data.take();
    let key = for_kube.auth_info.client_key_data.take();
    for_kube.root_cert.as_mut().map(Vec::clear);
    let mut tls = for_kube
        .rustls_client_config()
        .context("the system's CA certificates, or its exec plugin's certificate, cannot be used")?;
    // One server, so a small cache. The default is sized for 32.
    tls.resumption = rustls::client::Resumption::in_memory_sessions(16);
    let provider = tls.crypto_provider().clone();

    if let Some((certificate, key)) = certificate.zip(key)
        && !tls.client_auth_cert_resolver.has_certs()
    {
        let identity = identity::load(&certificate, &key, &provider)?;
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    if config.root_cert.is_some() && config.root_cert_file.is_none() && !config.accept_invalid_certs {
        let bundle = bundle(config);
        let mut roots = RootCertStore::empty();
        // As in Go, one bad certificate does not spoil the bundle.
        roots.add_parsable_certificates(bundle.iter().cloned());
        let by_chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build();
        let by_chain = by_chain.context("its certificate-authority-data holds no valid certificate")?;
        tls.dangerous().set_certificate_verifier(Arc::new(BundleVerifier { bundle, by_chain }));
    }
    Ok(tls)
}

/// kubectl checks an https proxy against the kubeconfig's CA. We accept the system's as well.
pub fn for_proxy(for_server: &ClientConfig, config: &kube::Config) -> anyhow::Result<ClientConfig> {
    let mut tls = for_server.clone();
    if !config.accept_invalid_certs {
        let bundle = bundle(config);
        let provider = tls.crypto_provider().clone();
        let by_chain = rustls_platform_verifier::Verifier::new_with_extra_roots(bundle.clone(), provider);
        let by_chain = Arc::new(by_chain.context("there are no CA certificates for its https proxy")?);
        tls.dangerous().set_certificate_verifier(Arc::new(BundleVerifier { bundle, by_chain }));
    }
    // A session that was verified for one must not be resumed with the other.
    tls.resumption = rustls::client::Resumption::disabled();
    Ok(tls)
}

fn bundle(config: &kube::Config) -> Vec<CertificateDer<'static>> {
    config.root_cert.iter().flatten().cloned().map(CertificateDer::from).collect()
}
