//! Zone transfers to a real BIND.

use std::time::SystemTime;

use fleetgate_local_setup::{net::fresh_address, resource::CERTIFICATES, services::Bind};
use hickory_proto::{op::ResponseCode, rr::RecordType};
use serde_json::json;

use crate::{fixture::*, nearest::loses};

/// BIND asks by itself only every five minutes, so each change that arrives here was announced by NOTIFY.
#[tokio::test]
async fn bind_follows_the_zone_through_a_restart_of_the_hub_and_serves_it_without_the_hub() {
    let site = Site::new().await;
    let (zone, [east, west]) = (&site.zone, site.addresses());
    // Enough records for a transfer of several messages.
    let servers = Vec::from_iter((0..60).map(|number| format!("ns{number}.{zone}={east}")));
    let hub = site.replica(&site.access(site.control), &["--manage=*"]);
    let secondary = Bind::secondary(site.control.fleet(), zone, hub.dns().0).await.unwrap();
    hub.flag("webhook-url", hub.webhook_url()).flag("dns-nameservers", servers.join(","));
    hub.flag("dns-transfer-key-file", secondary.key_file().display()).flag("dns-notify", secondary.dns().0);
    let started = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    hub.start().await.unwrap();
    tokio::join!(site.register(&site.east), site.register(&site.west));
    secondary.restart().await.unwrap();

    let soa = secondary.dns().soa(zone).await.unwrap();
    assert!(u64::from(soa.serial) >= started && soa.expire == 14 * 86_400, "{soa}");
    resolves(secondary.dns(), &format!("ns59.{zone}"), &[east]).await;
    let host = site.expose_everywhere(&hub, "echo").await;
    site.steer(site.west.name(), json!({"weight": 25, "clients": {"networks": ["127.78.1.0/24"]}})).await;
    let lost = "secondaries of the hub give every client all published clusters, regardless of the weights and the nearest";
    loses(&site, &host, Some(lost)).await;
    resolves(secondary.dns(), &host, &[east, west]).await;
    let challenge = json!({"status": {"acme": {"challenges": ["proof"]}}});
    site.objects(CERTIFICATES).patch(&host, &challenge).await.unwrap();
    let name = format!("_acme-challenge.{host}");
    eventually_equals(&name, ["proof"], async || Ok(Vec::from_iter(secondary.dns().texts(&name).await?)))
        .await;
    let unsigned = hub.dns().tcp(zone, RecordType::AXFR).await.unwrap();
    assert_eq!((unsigned.metadata.response_code, unsigned.answers.len()), (ResponseCode::Refused, 0));

    hub.process().kill();
    let last = secondary.serial().await.unwrap();
    assert_eq!(secondary.dns().addresses(&host).await.unwrap(), [east, west].into());
    site.steer(site.west.name(), json!({"drained": true})).await;
    hub.start().await.unwrap();
    assert!(hub.dns().soa(zone).await.unwrap().serial > last);
    resolves(secondary.dns(), &host, &[east]).await;

    site.east.ingresses().delete("echo").await.unwrap();
    resolves(secondary.dns(), &host, &[]).await;
    for series in ["notifies_total{outcome=\"acknowledged\"}", "transfers_total{outcome=\"sent\"}"] {
        assert!(hub.metric(&format!("fleetgate_dns_{series}")).await.unwrap() > 0.0, "{series}");
    }
}

#[tokio::test]
async fn a_secondary_with_another_secret_gets_nothing_and_the_hub_says_so() {
    let site = Site::new().await;
    let (fleet, zone) = (site.control.fleet(), &site.zone);
    let hub = site.replica(
        &site.access(site.control),
        &[&format!("--dns-nameservers=ns.{zone}={}", fresh_address().unwrap())],
    );
    let secondary = Bind::secondary(fleet, zone, hub.dns().0).await.unwrap();
    let key_file = fleet.write("other.key", &Bind::key("hub", b"another secret")).unwrap();
    hub.flag("webhook-url", hub.webhook_url());
    hub.flag("dns-transfer-key-file", key_file.display()).flag("dns-notify", secondary.dns().0);
    secondary.process().start().unwrap();
    eventually("BIND listens", async || secondary.dns().udp(zone, RecordType::SOA).await).await;

    hub.start().await.unwrap();
    eventually_logs(hub.process(), "check that it has the zone and the key").await;
    secondary.process().start().unwrap();

    eventually_logs(secondary.process(), "tsig indicates error").await;
    fails_saying(secondary.serial().await, "no SOA");
    assert_eq!(hub.metric("fleetgate_dns_transfers_total{outcome=\"sent\"}").await.unwrap(), 0.0);
}
