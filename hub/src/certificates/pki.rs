//! Makes and reads certificates.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use fleetgate_shared::{https, pem, protocol::KeyPair, trust::fingerprints};
use jiff::Timestamp;
use plan::{
    after,
    certificate::{BACKDATE, Leaf},
};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyIdMethod, KeyUsagePurpose, SigningKey,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use time::OffsetDateTime;
use x509_parser::{certificate::X509Certificate, extensions::ParsedExtension, parse_x509_certificate};

use crate::store::x509;

const CA_LIFE: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// Clients keep the CA that they were given, so it should outlast a clock that was set to the wrong time zone.
const CA_BACKDATE: Duration = Duration::from_secs(2 * 24 * 3600);

/// A CA that can sign.
pub(crate) struct Signer {
    pub(crate) certificate: String,
    pub(crate) leaf: Leaf,
    issuer: Issuer<'static, rcgen::KeyPair>,
    /// The CA's subject name, in DER.
    subject: Vec<u8>,
    /// What a server sends after its own certificate, for clients that trust only the root.
    intermediates: String,
}

impl Signer {
    pub(crate) fn new(certificate: String, key: &str) -> anyhow::Result<Self> {
        let key = private_key(key)?;
        let leaf = x509::inspect(&certificate, &key.serialize_pem())
            .context("tls.crt is not the certificate of tls.key")?;
        let chain = pem::certificates(&certificate);
        let own = chain.first().context("tls.crt holds no certificate")?;
        let (_, parsed) = parse_x509_certificate(own)?;
        ensure!(parsed.is_ca(), "tls.crt is not a CA's certificate; issue it with basicConstraints=CA:TRUE");
        let is_intermediate =
            |der: &&CertificateDer<'_>| parse_x509_certificate(der).is_ok_and(|(_, it)| !x509::is_root(&it));
        Ok(Self {
            issuer: nameless_issuer(&parsed, key),
            subject: parsed.subject().as_raw().into(),
            intermediates: chain
                .iter()
                .filter(is_intermediate)
                .map(|der| pem::encode_certificate(der))
                .collect(),
            certificate,
            leaf,
        })
    }

    pub(crate) fn fingerprint(&self) -> String {
        fingerprints(&self.certificate).into_iter().next().unwrap_or_default()
    }

    /// The private key, in PKCS#8.
    pub(crate) fn key(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// Whether the pair is from this CA, and has the chain that it sends now.
    pub(crate) fn has_issued(&self, pair: &KeyPair) -> bool {
        *pair.ca == self.certificate && pair.certificate.ends_with(&self.intermediates)
    }

    /// A new key with a server certificate for `names`.
    pub(crate) fn issue(
        &self,
        names: Vec<String>,
        life: Duration,
        now: Timestamp,
    ) -> anyhow::Result<KeyPair> {
        let mut params = params(names, life, now)?;
        // A common name holds only 64 bytes, so host names go only in the subject alternative names.
        params.distinguished_name.push(DnType::OrganizationName, "fleetgate");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = self.with_exact_issuer(params.signed_by(&key, &self.issuer)?.der())?;
        let certificate = pem::encode_certificate(&certificate) + &self.intermediates;
        Ok(KeyPair { certificate, key: key.serialize_pem(), ca: self.certificate.as_str().into() })
    }

    /// Re-signs the certificate with the CA's exact subject as its issuer.
    fn with_exact_issuer(&self, certificate: &[u8]) -> anyhow::Result<Vec<u8>> {
        let [body, algorithm, _signature] = &elements(certificate)?[..] else {
            anyhow::bail!("not a certificate")
        };
        let mut fields = elements(body)?;
        // The issuer is the fourth field, after the version, the serial number and the algorithm (RFC 5280, 4.1).
        fields.get_mut(3).context("not a certificate")?.clone_from(&self.subject);
        let body = sequence(&fields);
        let signature = self.issuer.key().sign(&body)?;
        let signature =
            yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
        Ok(sequence(&[body, algorithm.clone(), signature]))
    }
}

/// rcgen never sees the CA's name. It gets one such as `DC=corp, DC=example` wrong, and panics on others.
fn nameless_issuer(ca: &X509Certificate<'_>, key: rcgen::KeyPair) -> Issuer<'static, rcgen::KeyPair> {
    let mut params = CertificateParams::default();
    for extension in ca.extensions() {
        if let ParsedExtension::SubjectKeyIdentifier(id) = extension.parsed_extension() {
            params.key_identifier_method = KeyIdMethod::PreSpecified(id.0.into());
        }
    }
    Issuer::new(params, key)
}

pub(crate) fn new_ca(instance: &str, now: Timestamp) -> anyhow::Result<KeyPair> {
    // Each CA has a name of its own, so that a bundle of two is never ambiguous.
    let name = format!("{instance:.40} CA {:08x}", fastrand::u32(..));
    let key = new_key()?;
    Ok(KeyPair { certificate: self_signed(&name, &key, now)?, key: key.serialize_pem(), ca: "".into() })
}

/// For a CA that [`new_ca`] made: a certificate that is valid now. It has the same name and key, so it verifies
/// whatever the former one does.
pub(crate) fn redated(ca: &Signer, now: Timestamp) -> anyhow::Result<String> {
    let der = pem::certificates(&ca.certificate).into_iter().next().context("the CA has no certificate")?;
    let (_, parsed) = parse_x509_certificate(&der)?;
    let name = parsed.subject().iter_common_name().next().context("the CA has no name")?;
    self_signed(name.as_str()?, ca.issuer.key(), now)
}

fn self_signed(name: &str, key: &rcgen::KeyPair, now: Timestamp) -> anyhow::Result<String> {
    let mut params = params(Vec::new(), CA_LIFE, now)?;
    params.not_before -= CA_BACKDATE;
    // rcgen would derive it from the key, and two certificates of one issuer must not share a serial number.
    params.serial_number = Some(fastrand::u64(1..).into());
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params.self_signed(key)?.pem())
}

/// Whether [`new_ca`] made the certificate.
pub(crate) fn is_made_by(instance: &str, certificate: &str) -> bool {
    let chain = pem::certificates(certificate);
    let Some(Ok((_, parsed))) = chain.first().map(|der| parse_x509_certificate(der)) else { return false };
    let name = parsed.subject().to_string();
    let number = name.strip_prefix(&format!("CN={instance:.40} CA "));
    parsed.subject() == parsed.issuer()
        && number
            .is_some_and(|number| number.len() == 8 && number.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// The key in a PEM text, in PKCS#8, PKCS#1 or SEC1. No error quotes it.
pub(crate) fn private_key(text: &str) -> anyhow::Result<rcgen::KeyPair> {
    const DAMAGED: &str = "tls.key is damaged";
    let key = x509::key::read(text).map_err(|fault| anyhow!("tls.key {fault}"))?;
    let der = key.secret_der().to_vec();
    let pkcs8 = match key {
        PrivateKeyDer::Pkcs8(_) => der,
        // rcgen reads only PKCS#8, so wrap the PKCS#1 or SEC1 key with a version and its algorithm (RFC 5208, 5).
        bare => {
            let loaded = https::provider().key_provider.load_private_key(bare).ok().context(DAMAGED)?;
            let algorithm = elements(&loaded.public_key().context(DAMAGED)?)?.into_iter().next();
            sequence(&[
                yasna::construct_der(|writer| writer.write_u8(0)),
                algorithm.context(DAMAGED)?,
                yasna::construct_der(|writer| writer.write_bytes(&der)),
            ])
        }
    };
    rcgen::KeyPair::try_from(pkcs8).ok().context(DAMAGED)
}

fn elements(der: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    x509::key::elements(der).context("it is not in DER")
}

fn sequence(elements: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|writer| elements.iter().for_each(|der| writer.next().write_der(der)))
    })
}

/// P-256, which every Ingress controller takes. Envoy before 1.33 refuses rcgen's default, P-384.
pub(crate) fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn params(names: Vec<String>, life: Duration, now: Timestamp) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.not_before = OffsetDateTime::from_unix_timestamp(now.as_second() - BACKDATE.as_secs())?;
    params.not_after = OffsetDateTime::from_unix_timestamp(after(now, life).as_second())?;
    Ok(params)
}

/// Extracts the certificates from PEM text, leaving out any private key. `None` if there are none.
pub(crate) fn certificates(text: &str) -> Option<String> {
    let all = pem::certificates(text);
    (!all.is_empty()).then(|| all.iter().map(|der| pem::encode_certificate(der)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signer() -> Signer {
        let ca = new_ca("test", Timestamp::now()).unwrap();
        Signer::new(ca.certificate, &ca.key).unwrap()
    }

    #[test]
    fn a_ca_signs_under_a_name_that_rcgen_cannot_write() {
        let ca = new_ca("test", Timestamp::now()).unwrap();
        // The identifier of a common name, then the tag, length and first letter of a UTF8String.
        let usual = b"\x55\x04\x03\x0c\x10t";
        for odd in [b"\x83\x04\x03\x0c\x10t", b"\x55\x04\x03\x13\x10?"] {
            let mut der = pem::certificates(&ca.certificate)[0].to_vec();
            let subject = der.windows(usual.len()).rposition(|bytes| bytes == usual).unwrap();
            der[subject..][..odd.len()].copy_from_slice(odd);
            let signer = Signer::new(pem::encode_certificate(&der), &ca.key).unwrap();
            let pair =
                signer.issue(vec!["a.test".into()], Duration::from_secs(60), Timestamp::now()).unwrap();
            let leaf = &pem::certificates(&pair.certificate)[0];
            let [ca, leaf] = [&der[..], leaf].map(|der| parse_x509_certificate(der).unwrap().1);
            assert!(x509::has_issued(&ca, &leaf));
        }
    }

    #[test]
    fn renewal_is_spread_around_two_thirds_of_the_life() {
        let (signer, now) = (signer(), Timestamp::from_second(1_800_000_000).unwrap());
        let shares: Vec<i64> = (0..40)
            .map(|_| {
                let pair = signer.issue(vec!["a.test".into()], Duration::from_secs(10_000), now).unwrap();
                x509::inspect(&pair.certificate, &pair.key).unwrap().renewal().as_second() - now.as_second()
            })
            .collect();
        assert!(shares.iter().all(|share| (6460..=6870).contains(share)), "{shares:?}");
        assert!(shares.iter().any(|share| *share != shares[0]));
    }

    #[test]
    fn a_certificate_names_hosts_and_addresses_and_needs_its_own_key() {
        let names = vec![format!("{}.example.test", "a".repeat(63)), "127.0.0.1".into(), "::1".into()];
        let issue = || signer().issue(names.clone(), Duration::from_secs(60), Timestamp::now()).unwrap();
        let pair = issue();
        assert_eq!(x509::inspect(&pair.certificate, &pair.key).unwrap().names, names);
        assert_eq!(x509::inspect(&pair.certificate, &issue().key), None);
        assert_eq!(rcgen::KeyPair::from_pem(&pair.key).unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
        let refusal = Signer::new(pair.certificate, &pair.key).err().unwrap();
        assert!(refusal.to_string().starts_with("tls.crt is not a CA's certificate"));
    }
}
