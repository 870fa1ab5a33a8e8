//! Reads the CA that an operator brings, and refuses one whose certificates no client would accept.

use std::{io::ErrorKind, path::Path, time::Duration};

use anyhow::{Context, anyhow, ensure};
use fleetgate_shared::{https, pem, protocol::KeyPair, text};
use jiff::Timestamp;
use plan::certificate::CLOCK_SKEW;
use rustls::{
    CertificateError, RootCertStore, client::verify_server_cert_signed_by_trust_anchor, pki_types::UnixTime,
    server::ParsedCertificate,
};

use super::{
    chain,
    order::{self, Ordered},
};
use crate::certificates::pki::{self, Signer};

/// Reads `tls.crt`, `tls.key` and any `ca.crt` from `directory`, and checks that the CA can issue certificates for
/// `names`.
pub(crate) fn read(directory: &Path, names: &[String], now: Timestamp) -> anyhow::Result<KeyPair> {
    let text = |name: &str, tool: &str| {
        let file = directory.join(name);
        text::read(&file).map_err(|error| match error.kind() {
            ErrorKind::InvalidData => anyhow!(
                "{} is not text; save it as PEM, not as DER: `openssl {tool} -inform der -in FILE` prints that",
                file.display()
            ),
            _ => anyhow!("cannot read {}: {error}", file.display()),
        })
    };
    let ca = directory.join("ca.crt").exists().then(|| text("ca.crt", "x509")).transpose()?;
    let files = KeyPair {
        certificate: text("tls.crt", "x509")?,
        key: text("tls.key", "pkey")?,
        ca: ca.unwrap_or_default().into(),
    };
    parse(&files, names, now)
}

/// Gives the CA's certificate first, then those above it, and the key in PKCS#8.
pub fn parse(files: &KeyPair, names: &[String], now: Timestamp) -> anyhow::Result<KeyPair> {
    let key = pki::private_key(&files.key)?;
    let Ordered { chain: certificate, strays } = order::of(&files.certificate, &files.ca, &key)?;
    // Everything in the file would be trusted.
    ensure!(
        strays.is_empty(),
        "tls.crt also holds \"{}\", which is not in the CA's chain; remove it",
        chain::name(&strays)
    );
    chain::check_dates(&certificate, now)?;
    chain::check_usage(&certificate)?;
    let signer = Signer::new(certificate.clone(), &key.serialize_pem())?;
    for name in names {
        try_out(&signer, name, now)
            .with_context(|| format!("clients would refuse this CA's certificate for {name}"))?;
    }
    Ok(KeyPair { certificate, key: signer.key(), ca: "".into() })
}

/// Issues and verifies a trial certificate, to find name constraints and a broken chain before any host is affected.
fn try_out(signer: &Signer, name: &str, now: Timestamp) -> anyhow::Result<()> {
    let issued = signer.issue(vec![name.into()], Duration::from_secs(3600), now)?;
    let leaf = pem::certificates(&issued.certificate).into_iter().next().context("none was issued")?;
    let mut chain = pem::certificates(&issued.ca);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(chain.pop());
    // The CA may have been made a moment ago, by a clock that is a little ahead.
    let time = UnixTime::since_unix_epoch((now.as_duration() + CLOCK_SKEW).unsigned_abs());
    let algorithms = https::provider().signature_verification_algorithms.all;
    match verify_server_cert_signed_by_trust_anchor(
        &ParsedCertificate::try_from(&leaf)?,
        &roots,
        &chain,
        time,
        algorithms,
    ) {
        // A root may use a signature algorithm that clients support and rustls does not, such as P-521.
        Err(rustls::Error::InvalidCertificate(
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        )) => Ok(()),
        verdict => Ok(verdict?),
    }
}
