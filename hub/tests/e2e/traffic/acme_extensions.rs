//! External account binding, profiles, renewal information and the weekly limit. Pebble checks the binding, and the
//! proxy before it plays the rest.

use std::time::Duration;

use anyhow::ensure;
use data_encoding::BASE64URL_NOPAD;
use fleetgate_local_setup::{
    Pebble,
    resource::{CERTIFICATES, CONFIG_MAPS, DNS_RECORDS},
};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    certificate, certifies,
    outside::{AcmeServer, Resolver},
    says,
};
use crate::fixture::*;

const USED: &str = "fleetgate_acme_weekly_certificates";
const WWW: &str = "www.customer.test";

fn window(from_now: SignedDuration) -> [Timestamp; 2] {
    let start = Timestamp::from_second((Timestamp::now() + from_now).as_second()).unwrap();
    [start, start + SignedDuration::from_secs(10)]
}

#[tokio::test]
async fn a_bound_account_orders_a_profile_and_the_weeks_count_outlives_the_host_and_the_hub() {
    let (site, resolver) = (Site::new().await, Resolver::start().await);
    let (fleet, (id, key)) = (site.control.fleet(), Pebble::EXTERNAL_ACCOUNT);
    let pebble = Pebble::start_closed(fleet, resolver.dns, Duration::from_secs(90 * 86_400)).await.unwrap();
    let server = AcmeServer::before(pebble, &site).await;
    server.boulder().window = Some(window(SignedDuration::from_hours(50 * 24)));
    let hub = site.start_hub(&server.with(&["--manage=*", "--retention=1s", "--acme-weekly-limit=1"])).await;
    resolver.delegate(&[hub.dns()]);
    site.register(&site.east).await;
    let host = site.east.expose("echo").await;
    says(&site, CERTIFICATES, &host, ["Ready", "Failed", "set --acme-eab-key-id"]).await;

    let key_file = fleet.write(&format!("{}-eab", site.namespace), "d3Jvbmc").unwrap();
    hub.flag("acme-eab-key-id", id)
        .flag("acme-eab-key-file", key_file.display())
        .flag("acme-profile", "tlsserver");
    restart(&hub).await;
    says(&site, CERTIFICATES, &host, ["Ready", "Failed", "check --acme-eab-key-id"]).await;
    std::fs::write(&key_file, format!("{key}\n")).unwrap();
    site.objects(CERTIFICATES).patch(&host, &json!({"status": {"acme": {"notBefore": null}}})).await.unwrap();

    site.host_ready(&host, "True").await;
    assert_eq!(server.boulder().orders[0]["profile"], "tlsserver");
    eventually_reports(&hub, USED, 1.0).await;
    assert!(!hub.process().log().contains(key));

    site.east.ingresses().delete("echo").await.unwrap();
    site.eventually_holds(DNS_RECORDS, &[]).await;
    restart(&hub).await;
    eventually_reports(&hub, USED, 1.0).await;
    eventually_reports(&hub, "fleetgate_acme_weekly_limit", 1.0).await;
    let report = site.complaints(&hub).await;
    assert!(report.contains("7 days: 1 of 1 for ") && report.contains("renewals go on"), "{report}");
}

#[tokio::test]
async fn a_certificate_is_renewed_in_the_servers_window_even_while_its_new_names_are_rate_limited() {
    let (site, resolver) = (Site::new().await, Resolver::start().await);
    // The hub's own time would be after 160 s, and it asks about such a certificate at most every 4 s.
    let server = AcmeServer::issuing_for(Duration::from_secs(240), &site, resolver.dns).await;
    let [start, end] = window(SignedDuration::from_secs(130));
    server.boulder().window = Some([start, end]);
    let hub = site.start_hub(&server.with(&["--manage=*", &resolver.flag()])).await;
    resolver.delegate(&[hub.dns()]);
    site.register(&site.east).await;
    let host = site.east.expose("echo").await;
    let first = certificate(&site.east, &host).await;
    let settled = eventually("the renewal is planned in the window", async || {
        let stored = site.objects(CERTIFICATES).get(&host).await?;
        let planned: Timestamp = stored["status"]["renewalTime"].as_str().unwrap_or_default().parse()?;
        ensure!((start..=end).contains(&planned) && stored["status"]["acme"].is_null(), "{stored}");
        Ok(stored)
    })
    .await;
    eventually_reports(&hub, USED, 1.0).await;

    let ledger = async || site.objects(CONFIG_MAPS).get("fleetgate-acme-usage").await.unwrap();
    let counted = ledger().await;
    restart(&hub).await;
    let questions = || server.calls(AcmeServer::RENEWAL_INFO, StatusCode::OK).len();
    let before = questions();
    eventually_equals("\"it asks again\"", true, async || Ok(questions() >= before + 2)).await;
    assert_eq!(
        site.objects(CERTIFICATES).get(&host).await.unwrap(),
        settled,
        "the same answer is not written"
    );

    server.boulder().is_exhausted = true;
    resolver.cname(WWW, &host);
    resolver.cname(&format!("_acme-challenge.{WWW}"), &format!("_acme-challenge.{host}"));
    let custom = json!({"metadata": {"annotations": {"fleetgate.dev/custom-hosts": WWW}}});
    site.east.ingresses().patch("echo", &custom).await.unwrap();
    says(&site, CERTIFICATES, &host, ["Ready", "RenewalFailing", "rateLimited"]).await;
    let known = server.boulder().asked_about.clone();
    server.boulder().recalled = known.clone();

    eventually_equals("\"it is renewed\"", true, async || Ok(certificate(&site.east, &host).await != first))
        .await;
    certifies(&site.east, &host, &[]).await;
    let replaced = server.boulder().orders[1]["replaces"].as_str().unwrap().to_owned();
    let (_, pem) = x509_parser::pem::parse_x509_pem(first.as_bytes()).unwrap();
    assert!(
        replaced.ends_with(&format!(".{}", BASE64URL_NOPAD.encode(pem.parse_x509().unwrap().raw_serial())))
    );
    assert_eq!(known, [replaced].into());
    says(&site, CERTIFICATES, &host, ["Ready", "RenewalFailing", "rateLimited"]).await;
    assert_eq!((server.orders(), ledger().await), (2, counted), "neither a restart nor a renewal counts");
}

#[tokio::test]
async fn a_profile_that_the_server_lacks_is_not_ordered() {
    let (site, _resolver, server) = super::acme::stage().await;
    server.boulder().window = Some(window(SignedDuration::ZERO));
    let _hub = site.start_hub(&server.with(&["--manage=*", "--acme-profile=brief"])).await;
    site.register(&site.east).await;

    let host = site.east.expose("echo").await;

    says(&site, CERTIFICATES, &host, ["Ready", "Failed", "no profile brief; change --acme-profile"]).await;
    assert_eq!(server.orders(), 0);
}
