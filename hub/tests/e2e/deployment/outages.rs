//! What users see while the hub, or its cluster, is away.

use fleetgate_local_setup::resource::DNS_RECORDS;
use serde_json::{Value, json};

use super::stage::leads;
use crate::fixture::*;

fn explicit(name: &str, host: &str) -> Value {
    let mut ingress = with_rules(name, &[rule(host, &["/"])]);
    ingress["metadata"]["annotations"]["fleetgate.dev/host"] = host.split('.').next().into();
    ingress["spec"]["tls"] = json!([{"hosts": [host], "secretName": host}]);
    ingress
}

#[tokio::test]
async fn with_the_hubs_api_server_frozen_derived_hosts_are_admitted_and_dns_answers() {
    let mut site = Site::new().await;
    let _control = site.own_control().await;
    let (east, hub) = (&site.east, site.start_hub(&["--manage=*"]).await);
    site.register(east).await;
    let live = east.expose("live").await;
    eventually_answers(&hub, &live, &[east.address()]).await;

    site.control.process().freeze().unwrap();

    let early = east.expose("early").await;
    let refusal = east.refusal(&annotated("shop", "fleetgate.dev/host", "shop")).await;
    assert!(refusal.contains("try again"), "{refusal}");
    eventually_equals("\"the hub leads\"", false, async || leads(&hub).await).await;
    let late = east.expose("late").await;
    hub.ready().await.unwrap();
    steadily_answers(Timer::Lease, &hub, &live, &[east.address()]).await;

    site.control.process().thaw().unwrap();
    for host in [live, early, late] {
        eventually_answers(&hub, &host, &[east.address()]).await;
    }
}

#[tokio::test]
async fn with_no_hub_everyday_writes_pass_no_host_is_dropped_or_taken_and_all_is_adopted_later() {
    let (site, hub) = Site::running().await;
    let (east, shop) = (&site.east, format!("shop.{}", site.zone));
    let (ingresses, rival) = (east.ingresses(), east.within(&format!("{}-rival", east.namespace)).await);
    let live = host_of(&ingresses.apply(&ingress("live")).await.unwrap());
    let (leaving, deleted) = (east.expose("leaving").await, east.expose("deleted").await);
    ingresses.apply(&explicit("shop", &shop)).await.unwrap();
    rival.create(&ingress("innocent")).await;
    eventually_answers(&hub, &deleted, &[east.address()]).await;
    eventually_answers(&hub, &leaving, &[east.address()]).await;

    hub.process().kill();

    assert!(!is_managed(&east.create(&ingress("new")).await));
    east.set_addresses("new", &[east.address()]).await;
    east.set_addresses("live", &[east.address()]).await;
    ingresses.patch("live", &json!({"metadata": {"labels": {"team": "shop"}}})).await.unwrap();
    ingresses.delete("deleted").await.unwrap();
    let mut opt_out = annotated("leaving", "fleetgate.dev/managed", "false");
    opt_out["spec"]["tls"] = Value::Null;
    ingresses.patch("leaving", &opt_out).await.unwrap();
    let mut edited = explicit("shop", &shop);
    edited["spec"]["rules"] = json!([rule(&shop, &["/", "/cart"])]);
    ingresses.apply(&edited).await.unwrap();

    assert_held_by("keep", ingresses.apply(&ingress("live")).await);
    assert_held_by("keep", ingresses.patch("live", &json!({"spec": {"tls": null}})).await);
    for host in [&shop, &live, &format!("*.{}", site.zone)] {
        let theft = with_rules("innocent", &[rule(host, &["/"])]);
        assert_held_by("claim", rival.ingresses().create(&with_rules("thief", &[rule(host, &["/"])])).await);
        assert_held_by("claim", rival.ingresses().patch("innocent", &theft).await);
    }
    rival.create(&annotated("hopeful", "fleetgate.dev/host", "shop")).await;
    assert!(rule_hosts(&ingresses.get("live").await.unwrap()).contains(&&*live));

    hub.start().await.unwrap();

    let new = host_of(&east.adopted("new").await);
    for (host, addresses) in
        [(new, &[east.address()][..]), (live, &[east.address()]), (deleted, &[]), (leaving, &[])]
    {
        eventually_answers(&hub, &host, addresses).await;
    }
    rival.warning_on("hopeful").await;
    assert_eq!(rule_hosts(&rival.ingresses().get("hopeful").await.unwrap()), [OWN_HOST]);
    assert_eq!(site.objects(DNS_RECORDS).get(&shop).await.unwrap()["spec"]["ownerNamespace"], east.namespace);
}

#[tokio::test]
async fn under_ignore_every_write_passes_and_a_dropped_host_comes_back() {
    let (site, hub) = Site::running_with(&["--manage=*", "--failure-policy=ignore"]).await;
    let ingresses = site.east.ingresses();
    let host = host_of(&ingresses.apply(&ingress("live")).await.unwrap());

    hub.process().kill();
    assert_eq!(rule_hosts(&ingresses.apply(&ingress("live")).await.unwrap()), [OWN_HOST]);

    hub.start().await.unwrap();
    let has_host = async || Ok(rule_hosts(&ingresses.get("live").await?).contains(&&*host));
    eventually_equals("\"the host is back\"", true, has_host).await;
}

#[tokio::test]
async fn under_fail_no_write_passes_outside_kube_system() {
    let (site, hub) = Site::running_with(&["--failure-policy=fail"]).await;

    hub.process().kill();

    assert_held_by("main", site.east.ingresses().create(&ingress("new")).await);
    site.east.within("kube-system").await.create(&ingress("dashboard")).await;
}
