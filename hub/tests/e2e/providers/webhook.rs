//! `--dns-provider webhook` against a server of our own. No real provider runs.

use std::net::Ipv6Addr;

use fleetgate_local_setup::net::fresh_address;

use super::{epoch::restart_in, webhook_server::WebhookServer, *};

async fn running(site: &Site, server: &WebhookServer) -> Replica {
    let hub = hub_for(site, &["--dns-provider=webhook", "--shutdown-delay=0s", REPAIR_OFTEN]);
    hub.flag("dns-webhook-url", &server.url);
    start(site, &hub).await;
    hub
}

#[tokio::test]
async fn a_host_is_written_once_whatever_the_provider_makes_of_its_records() {
    let (site, server) = (Site::new().await, WebhookServer::start().await);
    let hub = running(&site, &server).await;
    let (theirs, taken) = (fresh_address().unwrap(), format!("taken.{}", site.zone));
    server.put(&taken, "A", &theirs.to_string());
    expose_as(&site, "taken").await;
    let host = site.expose_everywhere(&hub, "echo").await;
    server.holds(&host, &site.addresses()).await;
    site.host_ready(&host, "True").await;
    not_ready(&site, &taken, "RecordConflict").await;

    server.put(&host, "A", &theirs.to_string());
    server.holds(&host, &site.addresses()).await;
    site.east.set_addresses("echo", &[site.east.address(), Ipv6Addr::LOCALHOST.into()]).await;
    site.steer(site.west.name(), json!({"drained": true})).await;
    server.holds(&host, &[site.east.address()]).await;
    challenge(&site, &host, &["one", "two"]).await;
    let proof = format!("_acme-challenge.{host}");
    eventually_equals(&proof, ["one"], async || Ok(server.targets(&proof, "TXT"))).await;

    let writes = server.state.lock().writes;
    goes_on_to(&hub, "read", "ok").await;
    assert_eq!(server.state.lock().writes, writes);
    assert_eq!(operations(&hub, "write", "rejected").await, 0.0);

    challenge(&site, &host, &[]).await;
    let owner = format!("_fleetgate.{host}");
    let name = epoch_name(&site, &server.targets(&owner, "TXT")[0]);
    restart_in(&site, &hub, "9").await;
    eventually_equals(&name, ["\"fleetgate.dev/epoch=9\""], async || Ok(server.targets(&name, "TXT"))).await;
    site.east.ingresses().delete("echo").await.unwrap();
    eventually_equals(&owner, 0, async || Ok(server.targets(&owner, "TXT").len())).await;
    server.holds(&host, &[]).await;
    server.holds(&taken, &[theirs]).await;
}

#[tokio::test]
async fn a_partial_write_or_a_false_success_is_reported_and_leaves_no_record_without_its_owner() {
    let (site, server) = (Site::new().await, WebhookServer::start().await);
    let east = [site.east.address()];
    {
        let mut state = server.state.lock();
        (state.drops, state.fails_at) = (Some("_fleetgate.lost."), Some("bad."));
        state.filter = json!({"include": [site.zone], "exclude": [format!("outside.{}", site.zone)]});
    }
    // Only now, since a running hub would not see the filter before its next listing.
    let hub = running(&site, &server).await;
    let expose = |label| expose_as(&site, label);
    let (bad, good, lost, outside) =
        tokio::join!(expose("bad"), expose("good"), expose("lost"), expose("outside"));

    site.host_ready(&good, "True").await;
    assert!(not_ready(&site, &bad, "RecordRejected").await.contains("HTTP 500"));
    assert!(not_ready(&site, &lost, "RecordRejected").await.contains("reports success, but did not change"));
    assert!(not_ready(&site, &outside, "RecordRejected").await.contains("domain filter"));
    assert_eq!([&good, &lost, &outside].map(|host| server.targets(host, "A").len()), [1, 0, 0]);

    {
        let mut state = server.state.lock();
        (state.drops, state.fails_at, state.filter) = (Some("good."), None, Value::Null);
    }
    site.east.ingresses().delete("good").await.unwrap();
    for host in [&bad, &lost, &outside] {
        server.holds(host, &east).await;
    }
    has_hosts(&hub, "failed", 1.0).await;
    assert_eq!(server.targets(&format!("_fleetgate.{good}"), "TXT").len(), 1);
    server.state.lock().drops = None;
    server.holds(&good, &[]).await;

    server.state.lock().is_endless = true;
    let late = expose_as(&site, "late").await;
    assert!(not_ready(&site, &late, "ProviderRefused").await.contains("more than 16 MiB"));
}
