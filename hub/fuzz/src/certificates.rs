//! Certificates and keys, as a CA that an operator brings and as a registration's client certificate.

use data_encoding::BASE64;
use fleetgate::{certificates::authority::import, clusters::registration::kubeconfig};
use fleetgate_shared::{pem, protocol::KeyPair};
use jiff::Timestamp;
use serde_json::json;

use crate::registration::build_client;

/// The seeds' certificates are valid then.
const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);

/// Checks that a CA which is taken holds only certificates that were given, starts with that of its key, and is taken
/// again as it is stored.
pub fn import(bytes: &[u8]) {
    let (files, names) = (files(bytes), ["shop.apps.test".into()]);
    if let Ok(ca) = import::parse(&files, &names, NOW) {
        let given = [&*files.certificate, &files.ca].map(pem::certificates).concat();
        let is_given = |der: &[u8]| given.iter().any(|it| it.starts_with(der));
        assert!(pem::certificates(&ca.certificate).iter().all(|der| is_given(der)));
        assert!(pem::certified_key(&ca.certificate, &ca.key).is_some());
        assert!(import::parse(&ca, &names, NOW).unwrap() == ca);
    }
    register(&files);
}

/// A client can be built from a pair that the registration takes.
fn register(files: &KeyPair) {
    let [certificate, key] = [&files.certificate, &files.key].map(|text| BASE64.encode(text.as_bytes()));
    let text = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "a", "user": {"client-certificate-data": certificate, "client-key-data": key}}],
    });
    if let Ok(config) = kubeconfig::read(&text.to_string()) {
        build_client(config).unwrap();
    }
}

/// The input is DER, since a change to base64 seldom leaves a certificate. Each part starts with `@@` and a letter
/// that says what it is. The text before the first part goes into both files as it is.
fn files(mut bytes: &[u8]) -> KeyPair {
    let (mut certificate, mut key, mut ca) = (String::new(), String::new(), String::new());
    while let Some(start) = bytes.windows(2).rposition(|pair| pair == b"@@") {
        let (file, tag, der) = match &bytes[start + 2..] {
            [b'k', der @ ..] => (&mut key, "PRIVATE KEY", der),
            [b't', der @ ..] => (&mut certificate, "TRUSTED CERTIFICATE", der),
            [b'a', der @ ..] => (&mut ca, "CERTIFICATE", der),
            [_, der @ ..] | der @ [] => (&mut certificate, "CERTIFICATE", der),
        };
        file.insert_str(0, &pem::encode_certificate(der).replace(" CERTIFICATE-", &format!(" {tag}-")));
        bytes = &bytes[..start];
    }
    let text = String::from_utf8_lossy(bytes);
    KeyPair { certificate: format!("{text}{certificate}"), key: format!("{text}{key}"), ca: ca.into() }
}
