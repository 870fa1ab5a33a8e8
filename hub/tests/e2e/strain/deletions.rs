//! Someone else deletes the hub's objects.

use anyhow::ensure;
use fleetgate_local_setup::resource::{CRDS, DNS_RECORDS, ROUTE_SLICES, Resource, WORKLOAD_CLUSTERS};
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn an_agents_deleted_slices_are_back_without_a_report_and_its_hosts_never_go() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let agent = site.start_agent(&site.east).await;
    let (host, east) = (site.east.expose("echo").await, [site.east.address()]);
    site.host_ready(&host, "True").await;
    site.expects_slices_of("east").await;
    agent.process().freeze().unwrap();
    let slices = site.objects(ROUTE_SLICES);

    for slice in site.names(ROUTE_SLICES).await.unwrap() {
        slices.delete(&slice).await.unwrap();
    }

    steadily_answers(Timer::Watches, &hub, &host, &east).await;
    eventually_equals("the stored addresses", [json!(east)], async || {
        let stored = slices.list("").await?.into_iter().filter(|slice| slice["spec"]["cluster"] == "east");
        Ok(Vec::from_iter(stored.map(|mut slice| slice["spec"]["routes"][0]["addresses"].take())))
    })
    .await;
    agent.process().thaw().unwrap();
    site.east.ingresses().delete("echo").await.unwrap();
    eventually_answers(&hub, &host, &[]).await;
}

#[tokio::test]
async fn a_standby_takes_over_before_it_has_reported_to_a_hub_that_started_without_slices() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*", "--shutdown-delay=0s"]).await;
    let agents = tokio::join!(site.start_agent(&site.east), site.start_agent(&site.west));
    let host = site.expose_everywhere(&hub, "echo").await;
    site.steer("east", json!({"priority": 1})).await;
    site.withheld(&host, "west", "Standby").await;
    tokio::join!(site.expects_slices_of("east"), site.expects_slices_of("west"));
    for process in [agents.0.process(), agents.1.process(), hub.process()] {
        process.stop().await.unwrap();
    }
    for slice in site.names(ROUTE_SLICES).await.unwrap() {
        site.objects(ROUTE_SLICES).delete(&slice).await.unwrap();
    }
    hub.start().await.unwrap();
    steadily_answers(Timer::Watches, &hub, &host, &[site.east.address()]).await;

    site.objects(WORKLOAD_CLUSTERS).delete("east").await.unwrap();

    eventually_answers(&hub, &host, &[site.west.address()]).await;
}

#[tokio::test]
async fn the_hub_deletes_cert_managers_certificate_itself_even_if_the_record_was_deleted_first() {
    const THEIRS: Resource = Resource::new("cert-manager.io/v1", "Certificate", "certificates");
    let (mut site, control) = tokio::join!(Site::new(), OwnControl::start("issuing"));
    site.move_to(&control).await;
    site.control.objects(CRDS, "").create(&THEIRS.schemaless_crd()).await.unwrap();
    let _hub = site.start_hub(&["--manage=*", "--issuer=Issuer/corp"]).await;
    site.register(&site.east).await;
    let host = site.east.expose("echo").await;
    site.eventually_holds(THEIRS, &[&host]).await;
    site.withheld(&host, "east", "KeyPending").await;
    site.east.ingresses().delete("echo").await.unwrap();
    eventually("the host is unused", async || {
        let record = site.objects(DNS_RECORDS).get(&host).await?;
        ensure!(record["status"]["unusedSince"].is_string(), "{record}");
        Ok(())
    })
    .await;

    site.objects(DNS_RECORDS).delete(&host).await.unwrap();

    site.eventually_holds(THEIRS, &[]).await;
}
