//! Bad specs, a restart, and deletion.

use fleetgate_local_setup::Cluster;
use futures::future::join_all;

use super::*;

const WAITING: &str = r#"fleetgate_removals_waiting{cause="zone"}"#;

#[tokio::test]
async fn a_zones_hosts_outlast_bad_specs_a_restart_and_a_deletion_until_that_is_confirmed() {
    let (site, hub) = Site::running_with(&["--removal-limit=0"]).await;
    let (east, domain) = (&site.east, format!("brand-{}", site.zone));
    let spec = json!({"domain": domain});
    let message = refused_zone(&site, "typo", json!({"domain": "https://a.test"}), "Invalid").await;
    assert!(message.contains("spec.domain"), "{message}");
    add_zone(&site, "brand", spec.clone()).await;
    let host = east.expose_ingress(&with(ingress("shop"), &[("host", "shop"), ("zone", &domain)])).await;
    let (address, key) = ([east.address()], east.key(&host).await["data"].take());
    resolves(hub.dns(), &host, &address).await;

    for taken in [domain.to_uppercase(), site.zone.clone()] {
        refused_zone(&site, "twin", json!({"domain": taken}), "Duplicate").await;
    }
    let message = refused_zone(&site, "brand", json!({"domain": domain, "ttl": "soon"}), "Invalid").await;
    assert!(message.contains("spec.ttl") && message.contains("former spec stays"), "{message}");
    let complaints = site.complaints(&hub).await;
    assert!(complaints.contains("ManagedZone brand") && complaints.contains("spec.ttl"), "{complaints}");
    add_zone(&site, "brand", spec.clone()).await;

    east.settled("shop").await;
    steadily_answers(Timer::Watches, &hub, &host, &address).await;
    hub.process().stop().await.unwrap();
    let clusters: [&Cluster; 2] = [site.control, east];
    let before = clusters.map(|cluster| cluster.writes_by(&site.namespace).unwrap());
    hub.start().await.unwrap();
    eventually_reports(&hub, "fleetgate_leader", 1.0).await;
    let quiet = clusters.iter().zip(&before);
    join_all(quiet.map(|(it, before)| steadily_writes_nothing(Timer::Retry, it, &site.namespace, before)))
        .await;

    site.objects(MANAGED_ZONES).delete("brand").await.unwrap();
    eventually_reports(&hub, WAITING, 1.0).await;
    assert_eq!(hub.dns().addresses(&host).await.unwrap(), address.into());
    add_zone(&site, "brand", spec).await;
    eventually_reports(&hub, WAITING, 0.0).await;
    assert_eq!(east.key(&host).await["data"], key);

    site.objects(MANAGED_ZONES).delete("brand").await.unwrap();
    eventually_reports(&hub, WAITING, 1.0).await;
    site.command(&["confirm", "--yes"]).await.unwrap();
    east.loses_key(&host).await;
    let answers = async || Ok(hub.dns().udp(&host, hickory_proto::rr::RecordType::A).await?.answers.len());
    eventually_equals("the number of answers", 0, answers).await;
}

#[tokio::test]
async fn a_nested_zones_host_moves_out_only_when_confirmed_and_the_zone_can_take_it_back() {
    let (site, hub) = Site::running().await;
    let (east, domain) = (&site.east, format!("corp.{}", site.zone));
    let spec = json!({"domain": domain, "ttl": "77s"});
    add_zone(&site, "corp", spec.clone()).await;
    let host = east.expose_ingress(&with(ingress("db"), &[("host", "db"), ("zone", &domain)])).await;
    let has_its_ttl = async || {
        let reply = hub.dns().udp(&host, hickory_proto::rr::RecordType::A).await?;
        Ok(reply.answers.first().context("no answer")?.ttl == 77)
    };
    eventually_equals("the nested zone answers", true, has_its_ttl).await;
    let full_name = json!({"fleetgate.dev/host": host, "fleetgate.dev/zone": null});
    east.ingresses().patch("db", &json!({"metadata": {"annotations": full_name}})).await.unwrap();

    site.objects(MANAGED_ZONES).delete("corp").await.unwrap();
    eventually_reports(&hub, WAITING, 1.0).await;
    assert!(has_its_ttl().await.unwrap());
    site.command(&["confirm", "--yes"]).await.unwrap();
    eventually_equals("the nested zone answers", false, has_its_ttl).await;

    add_zone(&site, "corp", spec).await;
    eventually_equals("the nested zone answers", true, has_its_ttl).await;
}
