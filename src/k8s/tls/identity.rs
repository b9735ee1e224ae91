//! The client's certificate and key. No error quotes either.

use base64::prelude::{BASE64_STANDARD, Engine};
use pem::Pem;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use secrecy::{ExposeSecret, SecretString};

use super::algorithms::{self, Unsupported};

const MAX_RSA_BITS: usize = 4096;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidIdentity {
    #[error("its client certificate is not a certificate in PEM")]
    NoCertificate,
    #[error("its client key is not a private key in PEM, or is encrypted")]
    NoKey,
    #[error("its client certificate uses {0}")]
    Unsupported(Unsupported),
    #[error("its client key is damaged, or is not RSA, ECDSA or Ed25519")]
    UnusableKey,
    #[error("its client key does not belong to its client certificate")]
    Mismatch,
}

/// Both are PEM in base64, as in a kubeconfig.
pub fn load(
    certificate: &str,
    key: &SecretString,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, InvalidIdentity> {
    let blocks: Vec<Pem> = [key.expose_secret(), certificate].into_iter().flat_map(pem_blocks).collect();
    let certificates = pem_blocks(certificate).into_iter().filter(|block| block.tag() == "CERTIFICATE");
    let chain: Vec<CertificateDer> = certificates.map(|block| block.into_contents().into()).collect();
    // rustls's own check of the pair would refuse an X.509 v1 certificate, which API servers accept.
    let leaf = chain.first().and_then(|der| algorithms::parse(der)).ok_or(InvalidIdentity::NoCertificate)?;
    if let Some(algorithm) = algorithms::unsupported_key(&leaf, MAX_RSA_BITS) {
        return Err(InvalidIdentity::Unsupported(algorithm));
    }

    // Tools disagree on labels, so the content decides between PKCS #1, PKCS #8 and SEC 1.
    let mut keys = blocks.into_iter().filter(|block| block.tag().ends_with("PRIVATE KEY"));
    let key = keys.find_map(|block| PrivateKeyDer::try_from(block.into_contents()).ok());
    let key = provider.key_provider.load_private_key(key.ok_or(InvalidIdentity::NoKey)?);
    let key = key.map_err(|_| InvalidIdentity::UnusableKey)?;
    if key.public_key().is_some_and(|public| *public != *leaf.public_key().raw) {
        return Err(InvalidIdentity::Mismatch);
    }
    Ok(CertifiedKey::new(chain, key))
}

fn pem_blocks(base64: &str) -> Vec<Pem> {
    pem::parse_many(BASE64_STANDARD.decode(base64).unwrap_or_default()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use plimsoll_testbed::Authority;

    use super::*;

    #[test]
    fn a_key_is_read_by_its_content_and_must_belong_to_the_certificate() {
        let authority = Authority::new().unwrap();
        let [me, other] = ["me", "other"].map(|name| authority.user(name, "group").unwrap());
        for (certificate, key, error) in [
            (&me.certificate, me.key.clone(), None),
            (&me.certificate, me.key.replace("PRIVATE KEY", "RSA PRIVATE KEY"), None),
            (&me.certificate, me.key.replace("PRIVATE KEY", "ECDSA PRIVATE KEY").replace('\n', "\r\n"), None),
            (&me.certificate, format!("a comment\n{}{}", me.certificate, me.key), None),
            (&me.certificate, other.key.clone(), Some(InvalidIdentity::Mismatch)),
            (&me.certificate, me.certificate.clone(), Some(InvalidIdentity::NoKey)),
            (&me.key, me.key.clone(), Some(InvalidIdentity::NoCertificate)),
        ] {
            let provider = super::super::crypto_provider();
            let loaded =
                load(&BASE64_STANDARD.encode(certificate), &BASE64_STANDARD.encode(key).into(), &provider);
            assert_eq!(loaded.err(), error);
        }
    }
}
