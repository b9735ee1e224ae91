//! Verifies a server against a kubeconfig's CA bundle, and says why one is refused.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme};
use x509_parser::certificate::X509Certificate;

use super::algorithms::{self, Unsupported};

const MAX_RSA_BITS: usize = 8192;

/// As in Go, a certificate that is itself in the bundle needs no issuer, and may be marked as a CA.
#[derive(Debug)]
pub struct BundleVerifier {
    pub bundle: Vec<CertificateDer<'static>>,
    /// For every other certificate, and for the server's proof that it holds the key.
    pub by_chain: Arc<dyn ServerCertVerifier>,
}

impl ServerCertVerifier for BundleVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.bundle.contains(leaf) {
            return verify_pinned(leaf, name, now);
        }
        let verified = self.by_chain.verify_server_cert(leaf, intermediates, name, ocsp_response, now);
        verified.map_err(|error| self.explain(error, leaf, intermediates))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_chain
            .verify_tls12_signature(message, leaf, signature)
            .map_err(|error| self.explain(error, leaf, &[]))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_chain
            .verify_tls13_signature(message, leaf, signature)
            .map_err(|error| self.explain(error, leaf, &[]))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_chain.supported_verify_schemes()
    }
}

impl BundleVerifier {
    /// ring reports a key that it cannot use as a bad signature. This only ever swaps one error for another.
    fn explain(
        &self,
        error: Error,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
    ) -> Error {
        use CertificateError::{
            BadSignature, UnsupportedSignatureAlgorithmContext,
            UnsupportedSignatureAlgorithmForPublicKeyContext,
        };
        let Error::InvalidCertificate(
            BadSignature
            | UnsupportedSignatureAlgorithmContext { .. }
            | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) = error
        else {
            return error;
        };
        let sent: Vec<X509Certificate> =
            [leaf].into_iter().chain(intermediates).filter_map(|der| algorithms::parse(der)).collect();
        let issuers: Vec<X509Certificate> = (self.bundle.iter())
            .filter_map(|der| algorithms::parse(der))
            .filter(|root| sent.iter().any(|certificate| certificate.issuer() == root.subject()))
            .collect();
        let key = sent.iter().chain(&issuers).find_map(|one| algorithms::unsupported_key(one, MAX_RSA_BITS));
        match key.or_else(|| sent.iter().find_map(algorithms::unsupported_signature)) {
            Some(algorithm) => CertificateError::Other(OtherError(Arc::new(algorithm))).into(),
            None => error,
        }
    }
}

/// Everything but the issuer: the dates, the purpose and the name.
fn verify_pinned(
    der: &CertificateDer<'_>,
    name: &ServerName<'_>,
    now: UnixTime,
) -> Result<ServerCertVerified, Error> {
    let certificate = algorithms::parse(der).ok_or(CertificateError::BadEncoding)?;
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < certificate.validity().not_before.timestamp() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now > certificate.validity().not_after.timestamp() {
        return Err(CertificateError::Expired.into());
    }
    let purposes = certificate.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    if purposes.is_some_and(|purposes| !purposes.value.server_auth && !purposes.value.any) {
        return Err(CertificateError::InvalidPurpose.into());
    }
    verify_server_name(&ParsedCertificate::try_from(der)?, name)?;
    Ok(ServerCertVerified::assertion())
}

/// Holds none of the certificate's own text, which is the peer's to choose.
pub fn why_refused(error: &CertificateError) -> String {
    use CertificateError as E;
    let cause = match error {
        E::Expired | E::ExpiredContext { .. } => "has expired",
        E::NotValidYet | E::NotValidYetContext { .. } => "is not valid yet",
        E::UnknownIssuer | E::BadSignature => "does not match the CA",
        E::NotValidForName | E::NotValidForNameContext { .. } => "does not match the name",
        E::InvalidPurpose | E::InvalidPurposeContext { .. } => "is not meant for a server",
        E::UnsupportedSignatureAlgorithmContext { .. }
        | E::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "is signed with an algorithm that Plimsoll does not support"
        }
        E::Other(OtherError(cause)) => &match cause.downcast_ref::<Unsupported>() {
            Some(algorithm) => format!("or its CA uses {algorithm}"),
            // One of webpki's fixed names, such as CaUsedAsEndEntity.
            None => format!("is not acceptable: {cause}"),
        },
        _ => "is malformed",
    };
    format!("the server's TLS certificate {cause}")
}
