//! Names the algorithms that Go supports and ring does not, so that a message gives the true cause.

use x509_parser::certificate::X509Certificate;
use x509_parser::oid_registry as oid;
use x509_parser::prelude::FromDer;
use x509_parser::public_key::PublicKey;

/// Each completes the sentence "… uses …".
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unsupported {
    #[error("a {0}-bit RSA key, which Plimsoll does not support")]
    RsaSize(usize),
    #[error("an ECDSA P-521 key, which Plimsoll does not support")]
    P521,
    #[error("an elliptic curve other than P-256 and P-384, which Plimsoll does not support")]
    OtherCurve,
    #[error("a signature of {0}, which Plimsoll does not support")]
    Signature(&'static str),
}

pub fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509Certificate::from_der(der).ok().map(|(_, certificate)| certificate)
}

/// ring verifies with RSA keys of up to 8,192 bits, and signs with up to 4,096.
pub fn unsupported_key(certificate: &X509Certificate, max_rsa_bits: usize) -> Option<Unsupported> {
    let key = certificate.public_key();
    match key.parsed().ok()? {
        PublicKey::RSA(rsa) => {
            let bits = rsa.modulus.iter().skip_while(|byte| **byte == 0).count() * 8;
            (!(2048..=max_rsa_bits).contains(&bits)).then_some(Unsupported::RsaSize(bits))
        }
        PublicKey::EC(_) => match key.algorithm.parameters.as_ref().and_then(|curve| curve.as_oid().ok()) {
            Some(curve) if curve == oid::OID_EC_P256 || curve == oid::OID_NIST_EC_P384 => None,
            Some(curve) if curve == oid::OID_NIST_EC_P521 => Some(Unsupported::P521),
            _ => Some(Unsupported::OtherCurve),
        },
        _ => None,
    }
}

pub fn unsupported_signature(certificate: &X509Certificate) -> Option<Unsupported> {
    let names = [
        (oid::OID_PKCS1_SHA1WITHRSA, "RSA with SHA-1"),
        (oid::OID_PKCS1_MD5WITHRSAENC, "RSA with MD5"),
        (oid::OID_SIG_ECDSA_WITH_SHA512, "ECDSA with SHA-512"),
    ];
    let found = names.into_iter().find(|(id, _)| *id == certificate.signature_algorithm.algorithm);
    found.map(|(_, name)| Unsupported::Signature(name))
}
