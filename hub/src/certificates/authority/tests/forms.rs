//! The forms in which openssl and cert-manager write a CA. Each is tried with `--from` and as the Secret.

use super::*;

macro_rules! key {
    ($name:literal) => {
        include_str!(concat!("../../../store/x509/testdata/", $name, ".pem"))
    };
}

fn both_ways(certificate: &str, key: &str, ca: &str) -> [anyhow::Result<String>; 2] {
    let files = KeyPair { certificate: certificate.into(), key: key.into(), ca: ca.into() };
    [
        import::parse(&files, &["a.zone.test".into()], day(1)).map(|pair| pair.certificate),
        Authority::of("hub".into(), files.to_secret(Default::default())).map(|it| it.bundle()),
    ]
}

#[track_caller]
fn gives(certificate: &str, key: &str, ca: &str, chain: &str) {
    for outcome in both_ways(certificate, key, ca) {
        assert_eq!(outcome.unwrap().replace('\r', ""), chain);
    }
}

/// A root, the intermediate under it, and the CA under that.
fn three() -> [Ca; 3] {
    let under = |name, issuer: &Ca| {
        let mut params = params(name, 0, 900);
        params.use_authority_key_identifier_extension = true;
        Ca::signed_by(params, pki::new_key().unwrap(), issuer).unwrap()
    };
    let top = root(params("root", 0, 900));
    let middle = under("middle", &top);
    let own = under("own", &middle);
    [top, middle, own]
}

#[test]
fn every_kind_of_key_that_the_hub_can_sign_with_is_taken() {
    for key in [key!("sec1-with-parameters"), key!("rsa-3072"), key!("rsa-4096"), key!("ed25519")] {
        let ca = Ca::self_signed(params("own", 0, 900), pki::private_key(key).unwrap()).unwrap().pem();
        gives(&ca, key, "", &ca);
        gives(&ca.replace('\n', "\r\n"), &key.replace('\n', "\r\n"), &ca, &ca);
    }
}

#[test]
fn any_other_key_is_named_with_the_remedy() {
    for (key, words) in [
        (key!("p521"), "is ECDSA P-521, which fleetgate cannot sign with; use a key that is RSA"),
        (key!("explicit"), "explicit parameters"),
        (key!("rsa-1024"), "RSA of 1024 bits"),
        (key!("rsa-1024-pkcs1"), "RSA of 1024 bits"),
        (key!("ed448"), "Ed448"),
        (key!("encrypted-pkcs8"), "encrypted; `openssl pkey"),
        (key!("encrypted-sec1"), "encrypted; `openssl pkey"),
    ] {
        both_ways(&own(900).certificate, key, "")
            .into_iter()
            .for_each(|outcome| fails_saying(outcome, words));
    }
}

#[test]
fn a_chain_may_come_in_any_order_and_may_end_in_ca_crt() {
    let cas = three();
    let (key, [top, middle, own]) = (cas[2].key().serialize_pem(), cas.each_ref().map(Ca::pem));
    let (chain, namesake) = ([&*own, &middle, &top].concat(), root(params("root", 0, 900)).pem());
    for (listed, above) in [
        (vec![&*top, &middle, &own], vec![]),
        (vec![&own, &top, &middle], vec![]),
        (vec![&middle, &own, &top, &own], vec![&*top]),
        (vec![&own, &middle], vec![&namesake, &top]),
        (vec![&own], vec![&top, &middle]),
    ] {
        gives(&listed.concat(), &key, &above.concat(), &chain);
        let files = KeyPair { certificate: listed.concat(), key: key.clone(), ca: above.concat().into() };
        let issued = stored(&files, &[]).signer.issue(vec!["a.test".into()], Duration::from_secs(60), day(1));
        assert_eq!(fingerprints(&issued.unwrap().certificate)[1..], fingerprints(&chain)[..2]);
    }
}

#[test]
fn the_root_in_ca_crt_stays_through_a_switch_and_goes_with_the_old_ca() {
    let [top, middle, _] = three();
    let (present, next) = (KeyPair { ca: top.pem().into(), ..pair(&middle) }, own(2000));
    let switching = rotate(&stored(&present, &[]), Some(next.clone()), true).unwrap();
    let switched = switching.switched(day(1)).unwrap();
    assert_eq!(switched.bundle(), middle.pem() + &top.pem() + &next.certificate);
    assert_eq!(switched.bundle(), switching.bundle());
    assert!(!switched.has(ABOVE));
    assert_eq!(switched.without_previous().unwrap().bundle(), next.certificate);
}

#[test]
fn a_stored_text_is_rewritten_only_if_a_client_could_not_read_it() {
    let ca = own(900);
    let signing =
        |text: &str| stored(&KeyPair { certificate: text.into(), ..ca.clone() }, &[]).signer.certificate;
    let commented = format!("subject=CN = own\n{}{}", ca.certificate, made().certificate);
    assert_eq!(signing(&commented), commented);
    assert_eq!(
        signing(&ca.certificate.lines().map(|line| format!("  {line}\n")).collect::<String>()),
        ca.certificate
    );

    let trusted = include_str!("testdata/trusted.pem");
    for outcome in both_ways(trusted, trusted, "") {
        let certificate = outcome.unwrap();
        assert!(certificate.starts_with("-----BEGIN CERTIFICATE-----"), "{certificate}");
        let der = &fleetgate_shared::pem::certificates(&certificate)[0];
        assert!(x509_parser::parse_x509_certificate(der).unwrap().0.is_empty());
    }
}

#[test]
fn an_intermediate_that_is_signed_with_sha1_is_refused() {
    let file = include_str!("testdata/sha1-intermediate.pem");
    fails_saying(import(file, file), "SHA-1");
}
