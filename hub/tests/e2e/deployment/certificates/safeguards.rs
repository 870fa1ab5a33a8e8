//! What keeps a rotation, or a CA of the operator's, from breaking hosts unnoticed.

use fleetgate_local_setup::resource::{CERTIFICATES, DNS_RECORDS, expect_condition};
use rcgen::{GeneralSubtree, NameConstraints};
use serde_json::json;

use super::*;
use crate::traffic::outside::Resolver;

const CUSTOM: &str = "www.customer.test";

type Ca = CertifiedIssuer<'static, KeyPair>;

fn root(params: CertificateParams) -> Ca {
    Ca::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// Whether `ca rotate --from` passed, and all that it printed.
async fn bring(site: &Site, ca: &Ca, flags: &[&str]) -> (bool, String) {
    let directory = site.control.fleet().path(&format!("ca-{}", site.namespace));
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("tls.crt"), ca.pem()).unwrap();
    fs::write(directory.join("tls.key"), ca.key().serialize_pem()).unwrap();
    let mut command = tokio::process::Command::from(fleetgate_on(site.control.kubeconfig_file()));
    command.args(["ca", "rotate", "-n", &site.namespace, "--from"]).arg(directory).args(flags);
    let output = command.output().await.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

async fn doctor_fails(site: &Site, hub: &Replica, detail: &str, fix: &str) {
    let check = doctor(site, hub, "CA").await.unwrap();
    let says = |field: &str, words| check[field].as_str().is_some_and(|text| text.contains(words));
    assert!(check["outcome"] == "failed" && says("detail", detail) && says("fix", fix), "{check}");
}

#[tokio::test]
async fn a_custom_host_that_the_cas_name_constraints_rule_out_never_breaks_its_managed_host() {
    let (site, resolver) = (Site::new().await, Resolver::start().await);
    let constrained = |name| {
        let mut params = ca_params(name, 1, 900);
        let permitted_subtrees = vec![GeneralSubtree::DnsName(site.zone.to_string())];
        params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
        root(params)
    };
    let ca = constrained("Zone");
    let supplied = secret("fleetgate-ca", &[("tls.crt", &ca.pem()), ("tls.key", &ca.key().serialize_pem())]);
    site.objects(SECRETS).create(&supplied).await.unwrap();
    let (east, _hub) = (&site.east, site.start_hub(&["--manage=*", &resolver.flag()]).await);
    site.register(east).await;
    let host = host_of(&east.create(&annotated("shop", "fleetgate.dev/custom-hosts", CUSTOM)).await);
    let first = east.key(&host).await["data"].take();

    resolver.cname(CUSTOM, &host);

    eventually("the record says why", async || {
        let found =
            expect_condition(&site.objects(DNS_RECORDS).get(&host).await?, "CustomHostsReady", "False")?;
        let message = found["message"].as_str().unwrap_or_default();
        ensure!(message.contains("name constraints") && message.contains(CUSTOM), "{found}");
        Ok(())
    })
    .await;
    steadily(Timer::Proof, "the host keeps its certificate", async || {
        ensure!(east.secrets().get(&host).await?["data"] == first, "it has another");
        let ready = expect_condition(&site.objects(CERTIFICATES).get(&host).await?, "Ready", "True")?;
        ensure!(ready["reason"] == "Issued", "{ready}");
        Ok(())
    })
    .await;
    let (passed, said) = bring(&site, &constrained("Next"), &[]).await;
    assert!(!passed && said.contains(CUSTOM), "{said}");
}

#[tokio::test]
async fn the_old_ca_stays_in_the_bundle_while_a_published_cluster_serves_its_certificate() {
    let site = Site::new().await;
    let (west, hub) = (&site.west, site.start_hub(&["--manage=*"]).await);
    let agent = site.start_agent(west).await;
    let (host, old) = (west.expose("echo").await, site.ca().await);
    eventually_answers(&hub, &host, &[west.address()]).await;
    site.command(&["ca", "rotate"]).await.unwrap();
    let new = ca_entry(&site, "next.crt").await.unwrap();
    eventually_trusts(west, &[&old, &new]).await;
    eventually("the hub knows that", async || {
        let status = site.command(&["status"]).await?;
        ensure!(!status.contains("waits for west"), "{status}");
        Ok(())
    })
    .await;
    agent.process().stop().await.unwrap();

    site.command(&["ca", "switch"]).await.unwrap();

    reaches_stage(&hub, "retiring").await;
    let (warning, ()) =
        tokio::join!(site.warning_on("fleetgate-ca"), keeps_signing(Timer::CaRetirement, &site, &new));
    assert!(warning.contains("old CA: west"), "{warning}");
    assert_eq!(site.command(&["ca", "bundle"]).await.unwrap(), old + &new);
    let status = site.command(&["status"]).await.unwrap();
    assert!(status.contains("may still be served by west"), "{status}");
    agent.start().await.unwrap();
    reaches_stage(&hub, "steady").await;
    assert_eq!(secret_text(&west.key(&host).await, "ca.crt").unwrap(), new);
}

#[tokio::test]
async fn a_cluster_that_is_away_keeps_the_old_ca_only_until_the_deadline_and_a_leaked_one_not_at_all() {
    let site = Site::new().await;
    let (west, hub) = (&site.west, site.start_hub(&["--manage=*"]).await);
    let cable = Relay::to(west.api_addr()).await.unwrap();
    site.register_as("west", &site.access(west).via(&cable)).await;
    eventually_answers(&hub, &west.expose("echo").await, &[west.address()]).await;
    cable.cut();
    site.command(&["ca", "rotate", "--deadline=1s"]).await.unwrap();
    eventually("west is late", async || {
        let status = site.command(&["status"]).await?;
        ensure!(status.contains("First connect west"), "{status}");
        Ok(())
    })
    .await;
    let said = site.command(&["ca", "switch"]).await.unwrap();
    assert!(said.contains("without west"), "{said}");
    reaches_stage(&hub, "retiring").await;

    let past =
        json!({"metadata": {"annotations": {"fleetgate.dev/rotation-deadline": "2020-01-01T00:00:00Z"}}});
    site.objects(SECRETS).patch("fleetgate-ca", &past).await.unwrap();
    reaches_stage(&hub, "steady").await;

    site.command(&["ca", "rotate", "--now", "--deadline=1s"]).await.unwrap();
    reaches_stage(&hub, "retiring").await;
    reaches_stage(&hub, "steady").await;
}

#[tokio::test]
async fn doctor_fails_for_a_key_in_tls_crt_and_for_a_ca_that_is_about_to_expire() {
    let (site, ca) = (Site::new().await, root(ca_params("Example Corp", 1, 900)));
    let key = ca.key().serialize_pem();
    let supplied = secret("fleetgate-ca", &[("tls.crt", &(ca.pem() + &key)), ("tls.key", &key)]);
    site.objects(SECRETS).create(&supplied).await.unwrap();
    let hub = site.start_hub(&[]).await;
    eventually("the hub has led", async || doctor(&site, &hub, "CA").await).await;
    doctor_fails(&site, &hub, "private key", "ca rotate --now --from DIR").await;

    let (passed, said) = bring(&site, &root(ca_params("First", 0, 2000)), &[]).await;
    assert!(
        passed && said.contains("The next CA is \"CN=First\", and expires in") && !said.contains("warning"),
        "{said}"
    );
    let (passed, said) = bring(&site, &root(ca_params("Brief", 0, 2)), &["--now"]).await;
    assert!(passed && said.contains("replaces \"CN=First\""), "{said}");

    reaches_stage(&hub, "retiring").await;
    reaches_stage(&hub, "steady").await;
    doctor_fails(&site, &hub, "expires in 47 hours", "ca rotate --from DIR").await;
}
