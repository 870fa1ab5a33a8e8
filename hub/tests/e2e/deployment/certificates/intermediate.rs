//! A CA of the operator's that is not a root.

use serde_json::json;
use x509_parser::pem::Pem;

use super::*;

type Ca = CertifiedIssuer<'static, KeyPair>;

fn blocks(text: &str) -> Vec<Vec<u8>> {
    Pem::iter_from_buffer(text.as_bytes()).map(|block| block.unwrap().contents).collect()
}

/// A root, and the PEM of the two CAs under it with the lower one's key.
fn hierarchy(name: &str) -> [String; 4] {
    let (params, key) =
        (|level| ca_params(&format!("{name} {level}"), 1, 900), || KeyPair::generate().unwrap());
    let root = Ca::self_signed(params("root"), key()).unwrap();
    let middle = Ca::signed_by(params("middle"), key(), &root).unwrap();
    let own = Ca::signed_by(params("own"), key(), &middle).unwrap();
    [root.pem(), middle.pem(), own.pem(), own.key().serialize_pem()]
}

#[tokio::test]
async fn its_chain_is_sent_in_order_so_a_client_needs_only_the_root() {
    let site = Site::new().await;
    let [root, middle, own, key] = hierarchy("First");
    let supplied = secret(
        "fleetgate-ca",
        &[("tls.crt", &(own.clone() + &middle)), ("tls.key", &key), ("ca.crt", &root)],
    );
    site.objects(SECRETS).create(&supplied).await.unwrap();
    let hub = site.start_hub(&["--manage=*"]).await;
    site.register(&site.east).await;
    let host = site.east.expose("echo").await;
    let is_served_with = async |chain: String, root: &str| {
        eventually("the host and the hub are served with the chain", async || {
            let served = secret_text(&site.east.secrets().get(&host).await?, "tls.crt")?;
            ensure!(blocks(&served)[1..] == blocks(&chain), "{served}");
            presented(&hub, &hub.webhook_addr().ip().to_string(), root).await
        })
        .await;
    };

    is_served_with(own.clone() + &middle, &root).await;
    // 0.1.0 stored the host's certificate alone.
    let source = format!("{host}-source");
    let whole = secret_text(&site.objects(SECRETS).get(&source).await.unwrap(), "tls.crt").unwrap();
    let alone = whole.split_inclusive("-----END CERTIFICATE-----\n").next().unwrap();
    site.objects(SECRETS).patch(&source, &json!({"stringData": {"tls.crt": alone}})).await.unwrap();
    eventually("the certificate is issued again", async || {
        let served = blocks(&secret_text(&site.east.secrets().get(&host).await?, "tls.crt")?);
        ensure!(served.len() == 3 && served != blocks(&whole), "it is not");
        Ok(())
    })
    .await;
    assert_eq!(site.command(&["ca", "bundle"]).await.unwrap(), own + &middle + &root);

    let [root, middle, own, key] = hierarchy("Next");
    let directory = site.control.fleet().path("next-ca");
    fs::create_dir(&directory).unwrap();
    let listed = format!("subject=CN = Next middle\n{middle}{own}").replace('\n', "\r\n");
    let rotate = async |key: &str| {
        for (file, text) in [("tls.crt", &*listed), ("ca.crt", &root), ("tls.key", key)] {
            fs::write(directory.join(file), text).unwrap();
        }
        site.command(&["ca", "rotate", "--now", "--from", directory.to_str().unwrap()]).await
    };
    fails_saying(
        rotate(include_str!("../../../../src/store/x509/testdata/p521.pem")).await,
        "tls.key is ECDSA P-521",
    );
    rotate(&key).await.unwrap();
    is_served_with(own + &middle, &root).await;
    assert!(site.command(&["ca", "bundle"]).await.unwrap().ends_with(&root));
}
