//! cert-manager as the issuer. Its controller does not run here: the test plays it.

use anyhow::ensure;
use data_encoding::BASE64;
use fleetgate_local_setup::{
    net::{fresh_address, port},
    resource::{CERTIFICATES, CRDS, Resource, SECRETS, managed_host, secret_text},
};
use serde_json::{Value, json};

use super::{certificate, keeps, record_says};
use crate::fixture::*;

const THEIR_CERTIFICATES: Resource = Resource::new("cert-manager.io/v1", "Certificate", "certificates");
const ISSUERS: Resource = Resource::new("cert-manager.io/v1", "Issuer", "issuers");

/// ring cannot make an RSA key. This one guards nothing.
const RSA_PKCS8: &[u8] = include_bytes!("outside/throwaway-rsa.der");
/// What PKCS#8 puts before the PKCS#1 form of a 2048-bit key.
const PKCS8_HEADER: usize = 26;

/// The control cluster is shared, and no other test may install these.
async fn install(site: &Site, resource: Resource) {
    site.control.objects(CRDS, "").create(&resource.schemaless_crd()).await.unwrap();
    eventually("the kind is served", async || site.objects(resource).list("").await).await;
}

fn status(kind: &str, status: &str, message: &str) -> Value {
    json!({"status": {"conditions": [{"type": kind, "status": status, "message": message}]}})
}

/// Whether cert-manager would replace the host's Secret, given that its certificate fits. With none of its annotations
/// on the Secret, only a kind or a group other than the default makes it.
async fn would_reissue(site: &Site, host: &str) -> anyhow::Result<bool> {
    let wanted = site.objects(THEIR_CERTIFICATES).get(host).await?["spec"]["issuerRef"].take();
    let secret = site.objects(SECRETS).get(&format!("{host}-source")).await?;
    let noted =
        |part: &str| secret["metadata"]["annotations"][format!("cert-manager.io/issuer-{part}")].as_str();
    let has_any = ["name", "kind", "group"].into_iter().any(|part| noted(part).is_some());
    Ok((has_any && wanted["name"] != noted("name").unwrap_or_default())
        || wanted["kind"] != noted("kind").unwrap_or("Issuer")
        || wanted["group"] != noted("group").unwrap_or("cert-manager.io"))
}

/// Plays the garbage collector, once the hub has deleted the host's Certificate.
async fn collect_garbage(site: &Site, host: &str) {
    let (certificates, source) = (site.objects(THEIR_CERTIFICATES), format!("{host}-source"));
    let left = eventually("the Certificate is deleted", async || {
        let found = certificates.find(host).await?;
        ensure!(found.iter().all(|it| it["metadata"]["deletionTimestamp"].is_string()), "{found:?}");
        Ok(found)
    });
    if left.await.is_some_and(|it| it["metadata"]["finalizers"] == json!(["orphan"])) {
        site.objects(SECRETS).patch(&source, &json!({"metadata": {"ownerReferences": null}})).await.unwrap();
        certificates.patch(host, &json!({"metadata": {"finalizers": null}})).await.unwrap();
    } else {
        site.objects(SECRETS).delete(&source).await.unwrap();
    }
}

/// Writes the Secret as cert-manager does with `--enable-certificate-owner-ref`, and gives its certificate. Like Venafi,
/// it takes no request without a subject.
async fn issue(site: &Site, host: &str, key: &rcgen::KeyPair, key_pem: &str) -> String {
    let asked = site.objects(THEIR_CERTIFICATES).get(host).await.unwrap();
    assert!(asked["spec"]["commonName"] == host || asked["spec"]["subject"].is_object(), "{asked}");
    let certificate =
        rcgen::CertificateParams::new([host.to_owned()]).unwrap().self_signed(key).unwrap().pem();
    let data = json!({"tls.crt": BASE64.encode(certificate.as_bytes()), "tls.key": BASE64.encode(key_pem.as_bytes())});
    let owner = json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "name": host, "uid": asked["metadata"]["uid"]});
    let metadata = json!({"name": format!("{host}-source"), "ownerReferences": [owner]});
    let mut secret = json!({"metadata": metadata, "type": "kubernetes.io/tls", "data": data});
    for part in ["name", "kind", "group"] {
        secret["metadata"]["annotations"][format!("cert-manager.io/issuer-{part}")] =
            asked["spec"]["issuerRef"][part].clone();
    }
    let secrets = site.objects(SECRETS);
    if let Err(error) = secrets.create(&secret).await {
        assert!(error.to_string().contains("already exists"), "{error}");
        secrets.patch(&name(&secret), &secret).await.unwrap();
    }
    certificate
}

#[tokio::test]
async fn the_hub_asks_cert_manager_says_what_is_missing_and_copies_each_secret_that_it_writes() {
    let (site, builtin) = Site::running().await;
    let older = site.west.expose("older").await;
    let own = certificate(&site.west, &older).await;
    builtin.process().stop().await.unwrap();
    let hub = site.start_hub(&["--manage=*", "--issuer=Issuer/corp", "--retention=1s"]).await;
    eventually("the webhook has moved", async || {
        let reply = site.east.ingresses().post(&ingress("echo"), "dryRun=All").await?;
        managed_host(&reply.success()?)
    })
    .await;
    let host = site.east.expose("echo").await;

    record_says(&site, &host, ["Ready", "NotIssued", "no CRD certificates.cert-manager.io"]).await;
    tokio::join!(install(&site, ISSUERS), install(&site, THEIR_CERTIFICATES));
    record_says(&site, &host, ["Ready", "NotIssued", "there is no Issuer corp"]).await;
    let mut issuer = status("Ready", "False", "its CA is missing");
    issuer["metadata"]["name"] = "corp".into();
    site.objects(ISSUERS).create(&issuer).await.unwrap();
    record_says(&site, &host, ["Ready", "NotIssued", "not ready: its CA is missing"]).await;
    site.objects(ISSUERS).patch("corp", &status("Ready", "True", "")).await.unwrap();

    let asked = site.objects(THEIR_CERTIFICATES).get(&host).await.unwrap();
    assert_eq!(asked["spec"]["dnsNames"], json!([host]));
    assert_eq!(asked["spec"]["secretName"], format!("{host}-source"));
    assert_eq!(
        asked["spec"]["issuerRef"],
        json!({"group": "cert-manager.io", "kind": "Issuer", "name": "corp"})
    );
    assert!(site.names(CERTIFICATES).await.unwrap().is_empty());
    assert!(hub.dns().addresses(&host).await.unwrap().is_empty());

    let pkcs1 = pem::encode(&pem::Pem::new("RSA PRIVATE KEY", &RSA_PKCS8[PKCS8_HEADER..]));
    let first = issue(&site, &host, &RSA_PKCS8.try_into().unwrap(), &pkcs1).await;
    assert_eq!(certificate(&site.east, &host).await, first);
    assert_eq!(secret_text(&site.east.key(&host).await, "tls.key").unwrap(), pkcs1);
    eventually_answers(&hub, &host, &[site.east.address()]).await;

    let key = rcgen::KeyPair::generate().unwrap();
    issue(&site, &host, &key, &pkcs1).await;
    keeps(Timer::Retry, &site.east, &host, &first).await;
    site.objects(SECRETS).delete(&format!("{host}-source")).await.unwrap();
    site.objects(THEIR_CERTIFICATES).patch(&host, &status("Issuing", "False", "denied")).await.unwrap();
    record_says(&site, &host, ["Ready", "NotIssued", "cert-manager says: denied"]).await;
    assert_eq!(certificate(&site.east, &host).await, first);
    assert_eq!(hub.dns().addresses(&host).await.unwrap(), [site.east.address()].into());

    for _ in ["a new Secret", "a renewal in place"] {
        let next = issue(&site, &host, &key, &key.serialize_pem()).await;
        eventually_equals("the copy", next, async || Ok(certificate(&site.east, &host).await)).await;
    }

    // The built-in issuer's certificate serves until cert-manager has replaced it.
    assert_eq!(certificate(&site.west, &older).await, own);
    site.objects(THEIR_CERTIFICATES).patch(&older, &status("Ready", "True", "")).await.unwrap();
    eventually_equals("\"cert-manager would reissue\"", true, async || would_reissue(&site, &older).await)
        .await;
    let noted_issuer = async || {
        let mut source = site.objects(SECRETS).get(&format!("{older}-source")).await?;
        Ok(source["metadata"]["annotations"]["fleetgate.dev/issuer"].take())
    };
    steadily(Timer::Watches, "the old certificate is not taken for cert-manager's", async || {
        ensure!(noted_issuer().await? == "builtin", "it is");
        Ok(())
    })
    .await;
    let next = issue(&site, &older, &key, &key.serialize_pem()).await;
    eventually_equals("the copy", next, async || Ok(certificate(&site.west, &older).await)).await;
    eventually_equals("the issuer noted on the key", "Issuer/corp", noted_issuer).await;
    assert!(!would_reissue(&site, &older).await.unwrap());

    site.east.ingresses().delete("echo").await.unwrap();
    site.eventually_holds(THEIR_CERTIFICATES, &[&older]).await;
    let source = async || Ok(site.objects(SECRETS).find(&format!("{host}-source")).await?.is_some());
    eventually_equals("\"the hub has the key\"", false, source).await;

    hub.process().stop().await.unwrap();
    let external = "StepIssuer.certmanager.step.sm/corp";
    let hub = site.start_hub(&["--manage=*", &format!("--issuer={external}")]).await;
    let wanted = json!({"group": "certmanager.step.sm", "kind": "StepIssuer", "name": "corp"});
    eventually_equals("the issuerRef", wanted, async || {
        Ok(site.objects(THEIR_CERTIFICATES).get(&older).await?["spec"]["issuerRef"].take())
    })
    .await;
    let last = issue(&site, &older, &key, &key.serialize_pem()).await;
    eventually_equals("the issuer noted on the key", external, noted_issuer).await;

    // The next issuer is down, so cert-manager's certificate has to go on serving.
    hub.process().stop().await.unwrap();
    let closed = format!("--acme-directory=https://{}:{}/dir", fresh_address().unwrap(), port::CLOSED);
    let _hub = site.start_hub(&["--manage=*", "--issuer=acme", &closed]).await;
    collect_garbage(&site, &older).await;
    site.eventually_holds(THEIR_CERTIFICATES, &[]).await;
    let kept = site.objects(SECRETS).get(&format!("{older}-source")).await.unwrap();
    assert_eq!(secret_text(&kept, "tls.crt").unwrap(), last);
}

#[tokio::test]
async fn a_cluster_that_loses_its_key_while_the_issuer_is_broken_leaves() {
    let (site, hub) = Site::running().await;
    let host = site.expose_everywhere(&hub, "echo").await;
    hub.process().stop().await.unwrap();
    site.objects(SECRETS).delete(&format!("{host}-source")).await.unwrap();
    let hub = site.start_hub(&["--manage=*", "--issuer=Issuer/missing"]).await;

    site.east.secrets().delete(&host).await.unwrap();

    eventually_answers(&hub, &host, &[site.west.address()]).await;
}
