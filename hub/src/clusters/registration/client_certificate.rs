//! Finds out why the TLS library would refuse a client certificate. It refuses several that kubectl takes.

use data_encoding::BASE64;
use fleetgate_shared::{pem, text};
use x509_parser::{parse_x509_certificate, x509::X509Version};

use crate::store::x509;

/// The text in a kubeconfig's field that ends in `-data`. Empty if it is not base64 of a text.
pub(crate) fn decode(data: &str) -> String {
    let bytes = BASE64.decode(data.as_bytes()).unwrap_or_default();
    text::decode(&bytes).unwrap_or_default().into_owned()
}

/// Checks the two `-data` fields, and writes them anew. kube reads fewer forms of PEM than [`check`] does.
pub(super) fn rewritten(certificate_data: &str, key_data: &str) -> Result<[String; 2], String> {
    let (certificate, key) = (decode(certificate_data), decode(key_data));
    check(&certificate, &key)?;
    let chain = pem::certificates(&certificate).iter().map(|der| pem::encode_certificate(der)).collect();
    Ok([chain, pem::encode_key(&x509::key::read(&key)?)].map(|text| BASE64.encode(text.as_bytes())))
}

/// Both are PEM. The error has a remedy, and quotes neither.
pub(crate) fn check(certificate: &str, key: &str) -> Result<(), String> {
    let chain = pem::certificates(certificate);
    let Some(Ok((_, parsed))) = chain.first().map(|der| parse_x509_certificate(der)) else {
        return Err("its client certificate is damaged, or is not PEM in base64; copy it again".into());
    };
    if parsed.version() != X509Version::V3 {
        return Err("its client certificate is X.509 v1, as MicroK8s makes them, which kubectl takes and fleetgate does \
                    not; have it signed again with an extension, such as extendedKeyUsage=clientAuth"
            .into());
    }
    x509::key::read(key).map_err(|fault| format!("its client key {fault}"))?;
    match pem::certified_key(certificate, key) {
        Some(_) => Ok(()),
        None => Err(
            "its client key is not that of its client certificate, or that has a critical extension which \
                     fleetgate does not know; give a pair that belongs together"
                .into(),
        ),
    }
}
