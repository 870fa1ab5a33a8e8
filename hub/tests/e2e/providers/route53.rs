//! `--dns-provider route53` against moto.

use fleetgate_local_setup::net::fresh_address;

use super::{
    route53_stage::{Stage, elements},
    *,
};

#[tokio::test]
async fn going_from_one_cluster_to_two_and_back_never_fails_or_empties_the_name() {
    let stage = Stage::running().await;
    let (site, [east, west]) = (&stage.site, stage.site.addresses());
    let neighbour = expose_as(site, "neighbour").await;
    let host = site.east.expose("echo").await;
    stage.weighs(&host, &[(east, 100)]).await;
    stage.weighs(&neighbour, &[(east, 100)]).await;
    stage.front.lock().writes.clear();

    for _ in 0..2 {
        site.west.expose("echo").await;
        stage.weighs(&host, &[(east, 100), (west, 100)]).await;
        site.west.ingresses().delete("echo").await.unwrap();
        stage.weighs(&host, &[(east, 100)]).await;
    }
    let writes = std::mem::take(&mut stage.front.lock().writes).concat();
    assert_eq!(elements(&writes, "Action"), ["UPSERT", "DELETE", "UPSERT", "DELETE"]);
    assert_eq!(elements(&writes, "Value"), vec![west.to_string(); 4]);

    site.west.expose("echo").await;
    site.steer(site.east.name(), json!({"weight": 8000})).await;
    site.steer(site.west.name(), json!({"weight": 2000})).await;
    stage.weighs(&host, &[(east, 255), (west, 64)]).await;

    for cluster in [&site.east, &site.west] {
        cluster.ingresses().delete("echo").await.unwrap();
    }
    eventually_equals("ownership records", 0, async || Ok(stage.sets(&host, "TXT").await?.len())).await;
    stage.weighs(&host, &[]).await;
    stage.weighs(&neighbour, &[(east, 255)]).await;
    assert_eq!(operations(&stage.hub, "write", "rejected").await, 0.0);
}

#[tokio::test]
async fn throttling_and_an_invalid_host_are_reported_and_lose_nothing() {
    let mut stage = Stage::without_zone().await;
    let first = expose_as(&stage.site, "first").await;
    assert!(not_ready(&stage.site, &first, "ProviderRefused").await.contains("no hosted zone"));

    stage.front.lock().throttle = Some("Throttling");
    stage.create_zone().await;
    let (site, hub) = (&stage.site, &stage.hub);
    let (bad, last) = (expose_as(site, "bad").await, expose_as(site, "last").await);
    for host in [&first, &bad, &last] {
        not_ready(site, host, "ProviderThrottled").await;
    }
    stage.front.lock().throttle = Some("PriorRequestNotComplete");
    goes_on_to(hub, "write", "throttled").await;

    stage.front.lock().invalid = Some("bad.");
    stage.front.lock().throttle = None;
    for host in [&first, &last] {
        stage.weighs(host, &[(site.east.address(), 100)]).await;
        site.host_ready(host, "True").await;
    }
    assert!(not_ready(site, &bad, "RecordRejected").await.contains("InvalidChangeBatch"));

    stage.front.lock().invalid = None;
    site.host_ready(&bad, "True").await;
}

#[tokio::test]
async fn a_zone_of_many_pages_is_repaired_in_batches_that_fit_and_then_left_alone() {
    let stage = Stage::running().await;
    let (site, hub) = (&stage.site, &stage.hub);
    let host = expose_as(site, "shop").await;
    stage.weighs(&host, &[(site.east.address(), 100)]).await;
    let mark = stage.sets(&host, "TXT").await.unwrap().remove(0);

    hub.process().stop().await.unwrap();
    let (theirs, taken) = (fresh_address().unwrap().to_string(), format!("taken.{}", site.zone));
    let left_behind = (0..520).flat_map(|number| {
        let host = format!("old{number}.{}", site.zone);
        [(format!("_fleetgate.{host}"), "TXT", mark.clone()), (host, "A", theirs.clone())]
    });
    stage.upsert(left_behind.chain([(taken.clone(), "A", theirs.clone())])).await;
    stage.front.lock().writes.clear();
    hub.start().await.unwrap();

    eventually_equals("A records", 2, async || Ok(stage.sets(&site.zone, "A").await?.len())).await;
    expose_as(site, "taken").await;
    not_ready(site, &taken, "RecordConflict").await;
    goes_on_to(hub, "read", "ok").await;
    assert_eq!(stage.sets(&taken, "A").await.unwrap(), [theirs]);
    stage.weighs(&host, &[(site.east.address(), 100)]).await;
    assert_eq!(operations(hub, "write", "rejected").await, 0.0);
    assert_eq!(stage.front.lock().writes.len(), 2);
}

#[tokio::test]
async fn a_challenge_counts_as_published_only_once_its_change_is_in_sync() {
    let stage = Stage::running().await;
    let (site, hub) = (&stage.site, &stage.hub);
    stage.front.lock().pending = true;
    let host = expose_as(site, "shop").await;
    site.host_ready(&host, "True").await;

    challenge(site, &host, &["proof"]).await;

    let name = format!("_acme-challenge.{host}");
    eventually_equals(&name, ["\"proof\""], async || stage.sets(&name, "TXT").await).await;
    goes_on_to(hub, "poll", "ok").await;
    has_hosts(hub, "pending", 1.0).await;
    stage.front.lock().denies_polls = true;
    assert!(not_ready(site, &host, "ProviderRefused").await.contains("AccessDenied"));
    *stage.front.lock() = Default::default();
    has_hosts(hub, "published", 1.0).await;

    challenge(site, &host, &[]).await;
    eventually_equals(&name, 0, async || Ok(stage.sets(&name, "TXT").await?.len())).await;
}

#[tokio::test]
async fn a_failover_of_many_hosts_waits_for_no_listing_even_after_a_lost_write_or_leader() {
    let stage = Stage::running().await;
    let (site, [east, west]) = (&stage.site, stage.site.addresses());
    let mut hosts = Vec::new();
    for name in ["a", "b", "c", "d", "e"] {
        hosts.push(site.east.expose(name).await);
        site.west.expose(name).await;
    }
    for host in &hosts {
        stage.weighs(host, &[(east, 100), (west, 100)]).await;
    }
    stage.front.lock().stalls_listings = true;
    eventually_equals("\"a repair is listing\"", true, async || Ok(stage.front.lock().stalled > 0)).await;

    let drains = async |east: bool, west: bool| {
        site.steer(site.east.name(), json!({"drained": east})).await;
        site.steer(site.west.name(), json!({"drained": west})).await;
    };
    let all_have = async |shares: &[(IpAddr, u8)]| {
        for host in &hosts {
            stage.weighs(host, shares).await;
        }
    };
    stage.front.lock().loses_an_answer = true;
    drains(false, true).await;
    all_have(&[(east, 100)]).await;

    let lose_writes_of = async |east: bool, west: bool| {
        stage.front.lock().loses_writes = true;
        drains(east, west).await;
        for host in &hosts {
            not_ready(site, host, "ProviderUnavailable").await;
        }
    };
    drains(false, false).await;
    all_have(&[(east, 100), (west, 100)]).await;
    lose_writes_of(true, false).await;
    stage.front.lock().loses_writes = false;
    all_have(&[(west, 100)]).await;
    assert_eq!(operations(&stage.hub, "write", "rejected").await, 0.0);

    // The withdrawal comes while no replica leads.
    stage.hub.process().stop().await.unwrap();
    drains(false, true).await;
    stage.hub.start().await.unwrap();
    all_have(&[(east, 100)]).await;

    // The leader has stored the withdrawal, and is lost before it is written.
    drains(false, false).await;
    all_have(&[(east, 100), (west, 100)]).await;
    for host in &hosts {
        site.host_ready(host, "True").await;
    }
    lose_writes_of(true, false).await;
    stage.hub.process().stop().await.unwrap();
    stage.front.lock().loses_writes = false;
    stage.hub.start().await.unwrap();
    all_have(&[(west, 100)]).await;
}
