//! `--dns-provider rfc2136` against a real BIND.

use std::net::Ipv6Addr;

use fleetgate_local_setup::{net::fresh_address, services::Bind};
use hickory_proto::rr::{
    Name, RData, RecordType,
    rdata::{CNAME, TXT},
};

use super::*;

pub(super) fn hub_of(site: &Site, bind: &Bind, key_file: &std::path::Path) -> Replica {
    let hub = hub_for(site, &["--dns-provider=rfc2136", REPAIR_OFTEN]);
    hub.flag("rfc2136-server", bind.dns().0).flag("rfc2136-key-file", key_file.display());
    hub
}

async fn running(records: &str) -> (Site, Replica, Bind) {
    let site = Site::new().await;
    let bind = Bind::start(site.control.fleet(), &site.zone, records).await.unwrap();
    let hub = hub_of(&site, &bind, bind.key_file());
    start(&site, &hub).await;
    (site, hub, bind)
}

#[tokio::test]
async fn bind_follows_a_host_from_its_first_address_to_its_removal() {
    let (site, hub, bind) = running("").await;
    let host = site.expose_everywhere(&hub, "echo").await;
    resolves(bind.dns(), &host, &site.addresses()).await;
    site.host_ready(&host, "True").await;
    let (owner, proof) = (format!("_fleetgate.{host}"), format!("_acme-challenge.{host}"));
    assert!(bind.dns().texts(&owner).await.unwrap().first().unwrap().starts_with("fleetgate.dev/hub="));

    let both = [site.east.address(), Ipv6Addr::LOCALHOST.into()];
    site.east.set_addresses("echo", &both).await;
    site.steer(site.west.name(), json!({"drained": true})).await;
    resolves(bind.dns(), &host, &both).await;

    for values in [&["one", "two"][..], &[]] {
        challenge(&site, &host, values).await;
        eventually_equals(&proof, values, async || Ok(Vec::from_iter(bind.dns().texts(&proof).await?))).await;
    }

    site.east.ingresses().delete("echo").await.unwrap();
    resolves(bind.dns(), &host, &[]).await;
    assert_eq!(bind.dns().texts(&owner).await.unwrap().len(), 0);
}

#[tokio::test]
async fn drift_is_repaired_and_an_equal_zone_is_not_written_even_after_a_restart() {
    // Enough for a transfer of several messages.
    let filler: String = (0..3000).map(|number| format!("a{number} TXT \"someone else's\"\n")).collect();
    let (site, hub, bind) = running(&filler).await;
    let host = site.expose_everywhere(&hub, "echo").await;
    resolves(bind.dns(), &host, &site.addresses()).await;

    bind.set(&host, vec![fresh_address().unwrap().into()]).await.unwrap();
    resolves(bind.dns(), &host, &site.addresses()).await;

    let serial = bind.serial().await.unwrap();
    restart(&hub).await;
    has_hosts(&hub, "published", 1.0).await;
    goes_on_to(&hub, "read", "ok").await;
    assert_eq!((bind.serial().await.unwrap(), operations(&hub, "write", "ok").await), (serial, 0.0));
}

#[tokio::test]
async fn records_of_others_are_left_alone_and_their_hosts_report_the_conflict() {
    let theirs = fresh_address().unwrap();
    let records = format!(
        "* A {theirs}\nlegacy A {theirs}\nrival A {theirs}\n_fleetgate.rival TXT \"fleetgate.dev/hub=other\"\n\
         alias CNAME legacy\nmail MX 10 legacy\n"
    );
    let (site, hub, bind) = running(&records).await;
    for (label, cause) in [("legacy", "hand it over"), ("rival", "another owner"), ("alias", "CNAME")] {
        let host = expose_as(&site, label).await;
        let message = not_ready(&site, &host, "RecordConflict").await;
        assert!(message.contains(cause), "{message}");
    }
    has_hosts(&hub, "conflict", 3.0).await;
    assert_eq!(bind.serial().await.unwrap(), 1);

    let host = |label: &str| format!("{label}.{}", site.zone);
    bind.set(&host("alias"), Vec::new()).await.unwrap();
    resolves(bind.dns(), &host("alias"), &[site.east.address()]).await;
    site.host_ready(&host("alias"), "True").await;
    resolves(bind.dns(), &expose_as(&site, "mail").await, &[site.east.address()]).await;

    let legacy = RData::CNAME(CNAME(Name::from_ascii(format!("{}.", host("legacy"))).unwrap()));
    bind.set(&host("alias"), vec![legacy]).await.unwrap();
    not_ready(&site, &host("alias"), "RecordConflict").await;
    for label in ["legacy", "rival", "alias", "mail"] {
        site.east.ingresses().delete(label).await.unwrap();
    }
    has_hosts(&hub, "conflict", 0.0).await;
    resolves(bind.dns(), &host("mail"), &[]).await;
    goes_on_to(&hub, "read", "ok").await;
    for label in ["legacy", "rival", "alias"] {
        resolves(bind.dns(), &host(label), &[theirs]).await;
    }
    assert_eq!(bind.dns().udp(&host("mail"), RecordType::MX).await.unwrap().answers.len(), 1);
}

#[tokio::test]
async fn what_waited_out_an_outage_is_published_although_one_host_of_the_batch_is_refused() {
    let (site, hub, bind) = running("").await;
    let steady = expose_as(&site, "steady").await;
    site.host_ready(&steady, "True").await;

    bind.process().kill();
    let mut hosts = Vec::new();
    for label in ["first", "locked", "third"] {
        let host = expose_as(&site, label).await;
        eventually_answers(&hub, &host, &[site.east.address()]).await;
        assert!(not_ready(&site, &host, "ProviderUnavailable").await.contains("does not answer"));
        hosts.push(host);
    }
    assert!(operations(&hub, "read", "unavailable").await > 0.0);
    site.host_ready(&steady, "True").await;
    bind.restart().await.unwrap();

    for host in [&steady, &hosts[0], &hosts[2]] {
        resolves(bind.dns(), host, &[site.east.address()]).await;
        site.host_ready(host, "True").await;
    }
    assert!(not_ready(&site, &hosts[1], "RecordRejected").await.contains("let the TSIG key update"));
}

#[tokio::test]
async fn a_wrong_key_is_named_and_the_right_one_publishes_in_a_parent_zone() {
    let site = Site::new().await;
    let fleet = site.control.fleet();
    let bind = Bind::start(fleet, "test", "").await.unwrap();
    let key_file = fleet.write("wrong.key", &Bind::key("hub", b"not the secret")).unwrap();
    let hub = hub_of(&site, &bind, &key_file);
    start(&site, &hub).await;

    let host = expose_as(&site, "shop").await;
    assert!(not_ready(&site, &host, "ProviderRefused").await.contains("check the key's secret"));

    std::fs::copy(bind.key_file(), key_file).unwrap();
    restart(&hub).await;
    resolves(bind.dns(), &host, &[site.east.address()]).await;
}

#[tokio::test]
async fn a_key_file_that_cannot_work_stops_the_hub_and_is_not_quoted() {
    let site = Site::new().await;
    let not_a_key = site.control.fleet().write("not.key", "s3cret").unwrap();
    let hub = hub_for(&site, &["--dns-provider=rfc2136", "--rfc2136-server=127.0.0.1:20001"]);

    let error = hub.flag("rfc2136-key-file", not_a_key.display()).start().await.unwrap_err().to_string();

    assert!(error.contains("tsig-keygen") && !error.contains("s3cret"), "{error}");
}

#[tokio::test]
async fn a_hub_that_finds_a_later_epoch_at_the_provider_writes_nothing_there() {
    let (site, hub, bind) = running("").await;
    let host = site.expose_everywhere(&hub, "echo").await;
    resolves(bind.dns(), &host, &site.addresses()).await;
    assert!(site.complaints(&hub).await.contains("failover needs the hub"));
    let name =
        epoch_name(&site, bind.dns().texts(&format!("_fleetgate.{host}")).await.unwrap().first().unwrap());
    assert_eq!(bind.dns().texts(&name).await.unwrap().len(), 0);

    bind.set(&name, vec![RData::TXT(TXT::try_from("fleetgate.dev/epoch=7".to_owned()).unwrap())])
        .await
        .unwrap();
    bind.set(&host, vec![site.west.address().into()]).await.unwrap();
    let serial = bind.serial().await.unwrap();
    expose_as(&site, "later").await;

    assert!(not_ready(&site, &host, "HubSuperseded").await.contains("the epoch 7"));
    goes_on_to(&hub, "write", "superseded").await;
    assert_eq!(bind.serial().await.unwrap(), serial);
    bind.set(&name, Vec::new()).await.unwrap();
    resolves(bind.dns(), &host, &site.addresses()).await;
}
