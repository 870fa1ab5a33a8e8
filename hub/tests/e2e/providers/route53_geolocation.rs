//! Countries and continents on Route 53.

use fleetgate_local_setup::resource::{DNS_RECORDS, items};

use super::{
    route53_stage::{Stage, elements},
    *,
};
use crate::nearest::loses;

impl Stage {
    /// Waits until each location of the host leads to these addresses and weights, each with a health check. Records
    /// without geolocation count as the location "".
    async fn routes(&self, host: &str, expected: &[(&str, IpAddr, u8)]) {
        let expected =
            BTreeSet::from_iter(expected.iter().map(|(at, ip, weight)| format!("{at} {ip} {weight} 1")));
        eventually_equals(host, expected, async || {
            let listed = self.listing().await?;
            let at = |name: &str| {
                let sets = elements(&listed, "ResourceRecordSet").into_iter();
                Vec::from_iter(
                    sets.filter(|set| elements(set, "Name") == [name] && elements(set, "Type") == ["A"]),
                )
            };
            let mut routes = BTreeSet::new();
            for set in at(&format!("{host}.")) {
                let location =
                    [elements(set, "ContinentCode"), elements(set, "CountryCode")].concat().concat();
                let target = elements(set, "DNSName").pop();
                ensure!(target.is_none() || elements(set, "EvaluateTargetHealth") == ["true"], "{set}");
                for leaf in target.map_or(vec![set], at) {
                    let [value, weight] = ["Value", "Weight"].map(|name| elements(leaf, name).concat());
                    routes.insert(format!(
                        "{location} {value} {weight} {}",
                        elements(leaf, "HealthCheckId").len()
                    ));
                }
            }
            Ok(routes)
        })
        .await;
    }
}

#[tokio::test]
async fn a_host_goes_from_a_simple_record_to_geolocation_and_back_to_weights_in_one_write_each() {
    let stage = Stage::with_health_checks().await;
    let (site, hub, [east, west]) = (&stage.site, &stage.hub, stage.site.addresses());
    let host = site.expose_everywhere(hub, "echo").await;
    site.steer("east", json!({"weight": 9001})).await;
    site.steer("west", json!({"weight": 10})).await;
    let weighted = [("", east, 255), ("", west, 1)];
    stage.routes(&host, &weighted).await;
    let writes = || std::mem::take(&mut stage.front.lock().writes);
    writes();

    site.steer("west", json!({"clients": {"countries": ["de"], "continents": ["AS"]}})).await;
    let located = [("*", east, 255), ("*", west, 1), ("AS", west, 10), ("DE", west, 10)];
    stage.routes(&host, &located).await;
    let [write] = writes().try_into().unwrap();
    assert_eq!(elements(&write, "Action"), [&["DELETE"; 2][..], &["UPSERT"; 6]].concat());
    let is_alias = Vec::from_iter(elements(&write, "Change").iter().map(|it| it.contains("AliasTarget")));
    assert!(is_alias.is_sorted(), "Route 53 wants the targets before their aliases: {write}");

    // Networks change no record, and neither does a new leader.
    site.steer("west", json!({"clients": {"networks": ["127.78.1.0/24"]}})).await;
    loses(site, &host, Some("regardless of spec.clients.networks")).await;
    restart(hub).await;
    goes_on_to(hub, "read", "ok").await;
    assert_eq!(writes(), [""; 0]);

    site.steer("west", json!({"clients": null})).await;
    stage.routes(&host, &weighted).await;
    assert_eq!((writes().len(), stage.sets(&site.zone, "A").await.unwrap().len()), (1, 2));
    loses(site, &host, None).await;

    // A simple record that its owner hands over.
    let (mark, shop) = (stage.sets(&host, "TXT").await.unwrap().remove(0), format!("shop.{}", site.zone));
    site.steer("west", json!({"clients": {"countries": ["DE"], "continents": ["AS"]}})).await;
    stage.routes(&host, &located).await;
    stage.upsert([(shop.clone(), "A", east.to_string())]).await;
    for cluster in [&site.east, &site.west] {
        cluster.create(&annotated("shop", "fleetgate.dev/host", "shop")).await;
        cluster.set_addresses("shop", &[cluster.address()]).await;
    }
    eventually_equals("the published clusters", 2, async || {
        Ok(items(&site.objects(DNS_RECORDS).get(&shop).await?["spec"]["endpoints"]).len())
    })
    .await;
    not_ready(site, &shop, "RecordConflict").await;
    writes();
    stage.upsert([(format!("_fleetgate.{shop}"), "TXT", mark)]).await;
    stage.routes(&shop, &located).await;
    let first = writes().remove(0);
    assert!(elements(&first, "Action").starts_with(&["DELETE", "UPSERT"]), "{first}");

    for (cluster, name) in
        [(&site.east, "echo"), (&site.west, "echo"), (&site.east, "shop"), (&site.west, "shop")]
    {
        cluster.ingresses().delete(name).await.unwrap();
    }
    eventually_equals("A records", 0, async || Ok(stage.sets(&site.zone, "A").await?.len())).await;
    assert_eq!(operations(hub, "write", "rejected").await, 0.0);
}
