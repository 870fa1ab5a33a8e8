//! The webhook's certificate and the CA, as they are replaced.

mod clock;
mod intermediate;
mod safeguards;

use std::{
    cell::Cell,
    fs,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use fleetgate_local_setup::{
    Echo, Replica, Traefik,
    net::{Relay, https},
    resource::{SECRETS, secret_text},
};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

use super::stage::{Front, calls_the_webhook, client_config, doctor, secret, under_traffic};
use crate::fixture::*;

const DAY: u64 = 24 * 3600;

/// The certificate of a replica's own TLS port, if `ca` vouches for it as `host`.
async fn presented(hub: &Replica, host: &str, ca: &str) -> Result<Vec<u8>> {
    let client = https::trusting(ca)?.tls_info(true).resolve(host, hub.webhook_addr()).build()?;
    let response = client.get(format!("https://{host}:{}/", hub.webhook_addr().port())).send().await?;
    let tls = response.extensions().get::<reqwest::tls::TlsInfo>();
    Ok(tls.and_then(|tls| tls.peer_certificate()).context("no certificate")?.to_vec())
}

async fn bundle(cluster: &Workload) -> Result<String> {
    Ok(client_config(cluster).await?.1)
}

async fn ca_entry(site: &Site, key: &str) -> Result<String> {
    secret_text(&site.objects(SECRETS).get("fleetgate-ca").await?, key)
}

async fn eventually_trusts(cluster: &Workload, authorities: &[&str]) {
    eventually(&format!("{} trusts {} CAs", cluster.name(), authorities.len()), async || {
        let bundle = bundle(cluster).await?;
        let all = authorities.iter().all(|ca| bundle.contains(ca.trim()));
        ensure!(all && bundle.matches("BEGIN").count() == authorities.len(), "{bundle}");
        Ok(())
    })
    .await;
}

fn valid(names: &[&str], seconds_ago: u64, seconds_left: u64) -> CertificateParams {
    let mut params =
        CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    params.not_before = now - Duration::from_secs(seconds_ago);
    params.not_after = now + Duration::from_secs(seconds_left);
    params
}

fn ca_params(name: &str, days_ago: u64, days_left: u64) -> CertificateParams {
    let mut params = valid(&[], days_ago * DAY, days_left * DAY);
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// Stores a CA that is 300 days old for the hub to find, and gives its certificate.
async fn supply_ca(site: &Site, name: &str, days_left: u64) -> String {
    let ca =
        CertifiedIssuer::self_signed(ca_params(name, 300, days_left), KeyPair::generate().unwrap()).unwrap();
    let supplied = secret("fleetgate-ca", &[("tls.crt", &ca.pem()), ("tls.key", &ca.key().serialize_pem())]);
    site.objects(SECRETS).create(&supplied).await.unwrap();
    ca.pem()
}

async fn reaches_stage(hub: &Replica, stage: &str) {
    let series = format!("fleetgate_ca_rotation{{stage=\"{stage}\"}}");
    eventually_reports(hub, &series, 1.0).await;
}

async fn keeps_signing(timer: Timer, site: &Site, ca: &str) {
    steadily(timer, "the same CA signs", async || {
        ensure!(site.ca().await == ca, "another does");
        Ok(())
    })
    .await;
}

/// `status` and `doctor` both tell the operator to run this.
async fn asks_for(site: &Site, hub: &Replica, command: &str) {
    let status = site.command(&["status"]).await.unwrap();
    assert!(status.contains(command), "{status}");
    let check = doctor(site, hub, "CA").await.unwrap();
    assert!(check["outcome"] == "warning" && check["fix"].as_str().unwrap().contains(command), "{check}");
}

#[tokio::test]
async fn a_client_with_the_bundle_makes_requests_all_through_a_rotation_and_none_fails() {
    let site = Site::new().await;
    let (east, hub) = (&site.east, site.start_hub(&["--manage=*"]).await);
    site.register(east).await;
    let _echo = Echo::start(east, &east.namespace).await.unwrap();
    let _traefik = Traefik::start(east).await.unwrap();
    let (host, old) = (host_of(&east.create(&ingress("echo")).await), site.ca().await);
    let fetch = async |ca: &str| https::fetch(&host, "/", east.address(), ca).await;
    eventually("the host is served", async || fetch(&old).await).await;
    assert_eq!(site.command(&["ca", "bundle"]).await.unwrap(), old);
    fails_saying(site.command(&["ca", "switch"]).await, "ca rotate");

    let said = site.command(&["ca", "rotate", "--deadline=1s"]).await.unwrap();

    assert!(said.contains("ca bundle") && said.contains("ca switch"), "{said}");
    let (both, done) = (site.command(&["ca", "bundle"]).await.unwrap(), Cell::new(false));
    let client = async {
        while !done.get() {
            fetch(&both).await.unwrap();
            tokio::time::sleep(Duration::from_millis(40)).await;
        }
    };
    let operator = async {
        restart(&hub).await;
        reaches_stage(&hub, "waiting").await;
        asks_for(&site, &hub, "ca switch").await;
        keeps_signing(Timer::CaSwitch, &site, &old).await;
        fetch(&old).await.expect("a client that has not got the bundle yet");
        site.command(&["ca", "switch"]).await.unwrap();
        reaches_stage(&hub, "retiring").await;
        reaches_stage(&hub, "steady").await;
        done.set(true);
    };
    tokio::join!(client, operator);

    let new = site.command(&["ca", "bundle"]).await.unwrap();
    assert_eq!(both, format!("{old}{new}"));
    fetch(&new).await.unwrap();
    fails_saying(fetch(&old).await, "UnknownIssuer");
}

#[tokio::test]
async fn a_rotation_reaches_every_cluster_before_anything_is_signed_and_fails_no_call() {
    let site = Site::new().await;
    let (east, west, front) = (&site.east, &site.west, Front::ingress(&site).await);
    let replicas = [front.start(&[]).await, front.start(&[]).await];
    let (cable, access) = (Relay::to(west.api_addr()).await.unwrap(), site.access(west));
    site.register(east).await;
    site.register_as("west", &access.via(&cable)).await;
    let host = east.expose("live").await;
    let (old_key, old) = (east.key(&host).await, site.ca().await);
    let url = reqwest::Url::parse(&client_config(east).await.unwrap().0).unwrap();
    let webhook_host = url.host_str().unwrap();

    let rotation = async {
        cable.cut();
        site.command(&["ca", "rotate"]).await.unwrap();
        let new = ca_entry(&site, "next.crt").await.unwrap();
        eventually_trusts(east, &[&old, &new]).await;
        let refusal = site.command(&["ca", "rotate"]).await.unwrap_err().to_string();
        assert!(refusal.contains("ca switch"), "{refusal}");
        site.command(&["ca", "switch"]).await.unwrap();
        let warning = site.warning_on("fleetgate-ca").await;
        let status = site.command(&["status"]).await.unwrap();
        assert!(status.contains("waits for west until"), "{status}");
        assert!(warning.contains("west") && !warning.contains("east,"), "{warning}");
        let refusal = site.command(&["ca", "rotate"]).await.unwrap_err().to_string();
        assert!(refusal.contains("under way"), "{refusal}");
        steadily(Timer::CaSwitch, "the old CA signs", async || {
            presented(&replicas[0], webhook_host, &old).await.map(drop)
        })
        .await;

        cable.mend();
        for replica in &replicas {
            eventually("the new CA signs", async || presented(replica, webhook_host, &new).await).await;
        }
        for cluster in [east, west] {
            assert!(bundle(cluster).await.unwrap().contains(new.trim()));
        }
        eventually_trusts(east, &[&new]).await;
        eventually_trusts(west, &[&new]).await;
    };
    under_traffic(west, rotation).await;

    let (key, new) = (east.key(&host).await, site.ca().await);
    assert_ne!(key["data"]["tls.crt"], old_key["data"]["tls.crt"]);
    let parse = |pem: &str| x509_parser::pem::parse_x509_pem(pem.as_bytes()).unwrap().1;
    assert_eq!(parse(&secret_text(&key, "ca.crt").unwrap()).contents, parse(&new).contents);
    fails_saying(ca_entry(&site, "previous.crt").await, "the Secret has no previous.crt");
}

#[tokio::test]
async fn an_unreachable_cluster_delays_a_rotation_only_until_the_deadline_and_catches_up() {
    let site = Site::new().await;
    let hub = site.start_hub(&[]).await;
    let cable = Relay::to(site.west.api_addr()).await.unwrap();
    site.register_as("west", &site.access(&site.west).via(&cable)).await;
    cable.cut();

    site.command(&["ca", "rotate", "--now", "--deadline=3s"]).await.unwrap();

    let (new, address) = (ca_entry(&site, "next.crt").await.unwrap(), hub.webhook_addr().ip().to_string());
    eventually("the new CA signs", async || presented(&hub, &address, &new).await).await;
    assert!(site.warning_on("fleetgate-ca").await.contains("west"));
    assert!(!bundle(&site.west).await.unwrap().contains(new.trim()));
    cable.mend();
    eventually_equals("\"west has the new CA\"", true, async || {
        Ok(bundle(&site.west).await?.contains(new.trim()))
    })
    .await;
    calls_the_webhook(&site.west).await;
}

#[tokio::test]
async fn an_old_ca_of_the_hubs_gets_a_next_one_by_itself_which_waits() {
    let site = Site::new().await;
    let old = supply_ca(&site, "fleetgate CA 0123abcd", 40).await;

    let hub = site.start_hub(&[]).await;

    let next = eventually("there is a next CA", async || ca_entry(&site, "next.crt").await).await;
    keeps_signing(Timer::CaSwitch, &site, &old).await;
    assert_eq!(site.command(&["ca", "bundle"]).await.unwrap(), old + &next);
    asks_for(&site, &hub, "ca switch").await;
}

#[tokio::test]
async fn the_hub_switches_by_itself_in_the_old_cas_last_week() {
    let site = Site::new().await;
    let old = supply_ca(&site, "fleetgate CA 0123abcd", 6).await;

    let hub = site.start_hub(&[]).await;

    eventually_equals("the retiring CA", old, async || ca_entry(&site, "previous.crt").await).await;
    let (new, address) = (site.ca().await, hub.webhook_addr().ip().to_string());
    eventually("the new CA signs", async || presented(&hub, &address, &new).await).await;
}

#[tokio::test]
async fn the_operators_ca_is_followed_only_by_the_next_one_that_they_bring() {
    let site = Site::new().await;
    let old = supply_ca(&site, "Example Corp", 40).await;

    let hub = site.start_hub(&[]).await;

    assert!(site.warning_on("fleetgate-ca").await.contains("--from"));
    reaches_stage(&hub, "next_needed").await;
    asks_for(&site, &hub, "ca rotate --from").await;
    fails_saying(site.command(&["ca", "rotate", "--now"]).await, "--from");

    let key = || KeyPair::generate().unwrap();
    let root = CertifiedIssuer::self_signed(ca_params("Example Root", 1, 900), key()).unwrap();
    let next = CertifiedIssuer::signed_by(ca_params("Example Issuing", 1, 900), key(), &root).unwrap();
    let directory = site.control.fleet().path("next-ca");
    fs::create_dir(&directory).unwrap();
    let bring = async |key: &KeyPair| {
        for (file, text) in [("tls.crt", next.pem() + &root.pem()), ("tls.key", key.serialize_pem())] {
            fs::write(directory.join(file), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        }
        site.command(&["ca", "rotate", "--from", directory.to_str().unwrap()]).await
    };
    fails_saying(bring(&key()).await, "not the key");
    assert_eq!(site.command(&["ca", "bundle"]).await.unwrap(), old);
    bring(next.key()).await.unwrap();
    assert_eq!(site.command(&["ca", "bundle"]).await.unwrap(), old + &next.pem() + &root.pem());
    site.command(&["ca", "switch"]).await.unwrap();

    let address = hub.webhook_addr().ip().to_string();
    eventually("the root alone will do", async || presented(&hub, &address, &root.pem()).await).await;
}

#[tokio::test]
async fn the_serving_certificate_is_renewed_without_a_restart() {
    let site = Site::new().await;
    let hub = site.start_hub(&[]).await;
    let (ca, address) = (site.ca().await, hub.webhook_addr().ip().to_string());
    let ca_key = KeyPair::from_pem(&ca_entry(&site, "tls.key").await.unwrap()).unwrap();
    let (issuer, key) = (Issuer::from_ca_cert_pem(&ca, ca_key).unwrap(), KeyPair::generate().unwrap());
    // Two thirds of its life are over in eight seconds.
    let ageing = valid(&[&address], 32, 28).signed_by(&key, &issuer).unwrap();
    let entries = [("tls.crt", &*ageing.pem()), ("tls.key", &key.serialize_pem())];

    site.objects(SECRETS)
        .patch("fleetgate-webhook-tls", &secret("fleetgate-webhook-tls", &entries))
        .await
        .unwrap();

    let is_ageing = async || Ok(presented(&hub, &address, &ca).await? == ageing.der().as_ref());
    eventually_equals("\"the ageing certificate is served\"", true, is_ageing).await;
    eventually("it is replaced", async || {
        // Panics once it has expired, since the renewal has to come first.
        ensure!(!is_ageing().await.unwrap());
        Ok(())
    })
    .await;
}
