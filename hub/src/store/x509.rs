//! Reads the certificates and keys that Secrets hold.

pub(crate) mod key;

use std::net::IpAddr;

use fleetgate_shared::pem;
use jiff::Timestamp;
use plan::certificate::Leaf;
use x509_parser::{
    certificate::X509Certificate,
    extensions::{GeneralName, ParsedExtension},
    parse_x509_certificate,
};

/// The first certificate in `certificate`, if `key` is its key.
pub(crate) fn inspect(certificate: &str, key: &str) -> Option<Leaf> {
    let certified = pem::certified_key(certificate, key)?;
    let (_, parsed) = parse_x509_certificate(certified.cert.first()?).ok()?;
    let alternatives = parsed.subject_alternative_name().ok()?;
    let names =
        alternatives.iter().flat_map(|names| &names.value.general_names).filter_map(|name| match *name {
            GeneralName::DNSName(name) => Some(name.to_owned()),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                Some(v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
            }
            _ => None,
        });
    Some(Leaf {
        names: names.collect(),
        not_before: Timestamp::from_second(parsed.validity().not_before.timestamp()).ok()?,
        // A certificate that never expires says 9999-12-31, which is a day beyond jiff's range.
        not_after: Timestamp::from_second(
            parsed.validity().not_after.timestamp().min(Timestamp::MAX.as_second()),
        )
        .ok()?,
        jitter: *parsed.signature_value.data.last()?,
        serial: data_encoding::HEXLOWER.encode(parsed.raw_serial()),
    })
}

/// An intermediate may have its issuer's name, as after a change of key.
pub(crate) fn is_root(certificate: &X509Certificate<'_>) -> bool {
    has_issued(certificate, certificate)
}

/// By name and, where both say it, by key. A root that was made again often keeps its name.
pub(crate) fn has_issued(issuer: &X509Certificate<'_>, certificate: &X509Certificate<'_>) -> bool {
    let has = issuer.extensions().iter().find_map(|it| match it.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(key) => Some(key.0),
        _ => None,
    });
    let needs = certificate.extensions().iter().find_map(|it| match it.parsed_extension() {
        ParsedExtension::AuthorityKeyIdentifier(key) => Some(key.key_identifier.as_ref()?.0),
        _ => None,
    });
    issuer.subject().as_raw() == certificate.issuer().as_raw()
        && has.zip(needs).is_none_or(|(has, needs)| has == needs)
}
