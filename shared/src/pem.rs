//! Certificates and keys in PEM.

use pem::{EncodeConfig, LineEnding, Pem};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::CertifiedKey,
};

use crate::https::provider;

const CERTIFICATE: &str = "CERTIFICATE";

/// The certificates in a PEM text, skipping other blocks such as keys. Empty if the text is malformed.
pub fn certificates(text: &str) -> Vec<CertificateDer<'static>> {
    let der = |block: Pem| match block.tag() {
        CERTIFICATE | "X509 CERTIFICATE" => Some(block.into_contents()),
        // `openssl x509 -trustout` puts its trust settings after the certificate.
        "TRUSTED CERTIFICATE" => first_element(block.contents()).map(<[u8]>::to_vec),
        _ => None,
    };
    blocks(text).filter_map(der).map(CertificateDer::from).collect()
}

/// The DER sequence that `der` starts with. A certificate is too long for the short form of a length.
fn first_element(der: &[u8]) -> Option<&[u8]> {
    let [0x30, form @ 0x81..=0x83, rest @ ..] = der else { return None };
    let digits = rest.get(..usize::from(form - 0x80))?;
    let length = digits.iter().fold(0, |length, digit| length * 256 + usize::from(*digit));
    der.get(..2 + digits.len() + length)
}

/// The DER of the first private key, which may be PKCS#8, PKCS#1 or SEC1.
pub fn private_key(text: &str) -> Option<Vec<u8>> {
    blocks(text).find(|block| block.tag().ends_with("PRIVATE KEY")).map(Pem::into_contents)
}

/// `None` unless `key`, in any common format, is the key of the first certificate.
pub fn certified_key(certificate: &str, key: &str) -> Option<CertifiedKey> {
    let key = PrivateKeyDer::try_from(private_key(key)?).ok()?;
    CertifiedKey::from_der(certificates(certificate), key, &provider()).ok()
}

pub fn encode_certificate(der: &[u8]) -> String {
    encode(CERTIFICATE, der)
}

pub fn encode_key(key: &PrivateKeyDer<'_>) -> String {
    let tag = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    encode(tag, key.secret_der())
}

fn encode(tag: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(tag, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

fn blocks(text: &str) -> impl Iterator<Item = Pem> + use<> {
    pem::parse_many(text).unwrap_or_default().into_iter()
}
