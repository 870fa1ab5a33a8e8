//! Names outside the zone, proven in their owner's DNS.

use anyhow::ensure;
use fleetgate_local_setup::{
    Echo, Pebble, Traefik,
    net::https,
    resource::{CERTIFICATES, DNS_RECORDS, expect_condition},
};
use serde_json::{Value, json};

use super::{acme, certificate, certifies, keeps, outside::Resolver, record_says, says};
use crate::fixture::*;

const CUSTOM_HOSTS: &str = "fleetgate.dev/custom-hosts";
const READY: &str = "CustomHostsReady";
const APEX: &str = "customer.test";
const WWW: &str = "www.customer.test";

fn serving(name: &str) -> Value {
    with_rules("shop", &[rule(name, &["/"])])
}

#[tokio::test]
async fn a_name_is_certified_and_reserved_for_as_long_as_its_dns_proves_it() {
    let resolver = Resolver::start().await;
    let (site, hub) = Site::running_with(&["--manage=*", &resolver.flag()]).await;
    let stranger = site.west.stranger().await;
    let mut shop = serving(WWW);
    shop["metadata"]["annotations"][CUSTOM_HOSTS] = format!("{WWW}, {APEX}").into();

    let host = host_of(&site.east.create(&shop).await);

    record_says(&site, &host, [READY, "Pending", &format!("`{WWW}. CNAME {host}.`")]).await;
    record_says(&site, &host, [READY, "Pending", &format!("`_fleetgate.{APEX}. TXT \"{host}\"`")]).await;
    let event = site.east.warning_on("shop").await;
    assert!(event.contains(&format!("CNAME {host}.")) && event.contains("_acme-challenge."), "{event}");
    certifies(&site.east, &host, &[]).await;
    let is_free = async |name| match stranger.ingresses().post(&serving(name), "dryRun=All").await?.success()
    {
        Err(error) if error.to_string().contains("verified for the namespace") => Ok(false),
        other => other.map(|_| true),
    };
    assert!(is_free(WWW).await.unwrap());

    resolver.cname(WWW, &host);
    resolver.txt(&format!("_fleetgate.{APEX}"), &host);
    record_says(&site, &host, [READY, "Verified", ""]).await;
    certifies(&site.east, &host, &[APEX, WWW]).await;
    let message = stranger.refusal(&serving(WWW)).await;
    assert!(message.contains(&format!("verified for the namespace {}", site.east.namespace)), "{message}");
    site.west.create(&serving(WWW)).await;
    // Asking for the name is not proving it.
    let rival = host_of(&stranger.create(&annotated("rival", CUSTOM_HOSTS, APEX)).await);
    record_says(&site, &rival, [READY, "Pending", "not verified"]).await;
    certifies(&stranger, &rival, &[]).await;

    let proven = certificate(&site.east, &host).await;
    resolver.fail().await;
    restart(&hub).await;
    keeps(Timer::Proof, &site.east, &host, &proven).await;
    expect_condition(&site.objects(DNS_RECORDS).get(&host).await.unwrap(), READY, "True").unwrap();
    stranger.refuses(&serving(WWW), "verified for the namespace").await;

    resolver.remove(WWW);
    resolver.recover();
    record_says(&site, &host, [READY, "Pending", &format!("{WWW} is not verified")]).await;
    certifies(&site.east, &host, &[APEX]).await;
    eventually_equals("\"the name is free\"", true, async || is_free(WWW).await).await;
    assert!(!is_free(APEX).await.unwrap());
}

#[tokio::test]
async fn acme_certifies_a_name_once_its_challenge_is_delegated() {
    let (site, resolver, server) = acme::stage().await;
    let hub = site.start_hub(&server.with(&[&resolver.flag(), "--retention=1s"])).await;
    resolver.delegate(&[hub.dns()]);
    site.register(&site.east).await;
    let _echo = Echo::start(&site.east, &site.east.namespace).await.unwrap();
    let _traefik = Traefik::start(&site.east).await.unwrap();
    let host = format!("shop.{}", site.zone);
    resolver.cname(WWW, &host);
    let mut shop = serving(WWW);
    shop["metadata"]["annotations"] = json!({CUSTOM_HOSTS: WWW, "fleetgate.dev/host": "shop"});

    site.east.create(&shop).await;

    let delegation = format!("create `_acme-challenge.{WWW}. CNAME _acme-challenge.{host}.`");
    record_says(&site, &host, [READY, "Pending", &format!("is verified. For its certificate, {delegation}")])
        .await;
    certifies(&site.east, &host, &[]).await;

    resolver.cname(&format!("_acme-challenge.{WWW}"), &format!("_acme-challenge.{host}"));

    let root = server.pebble.root().await.unwrap();
    eventually("both names are served", async || {
        for name in [WWW, &host] {
            let page = https::fetch(name, "/", site.east.address(), &root).await?;
            ensure!(page == "echo from east: /\n", "{page}");
        }
        Ok(())
    })
    .await;
    assert_eq!(server.orders(), 2);

    let both = certificate(&site.east, &host).await;
    resolver.fail().await;
    site.east.ingresses().delete("shop").await.unwrap();
    site.east.loses_key(&host).await;
    site.eventually_holds(CERTIFICATES, &[]).await;
    restart(&hub).await;
    eventually("the webhook is back", async || site.east.ingresses().create(&shop).await).await;
    record_says(&site, &host, [READY, "LookupFailing", "cannot be looked up"]).await;
    resolver.recover();
    record_says(&site, &host, [READY, "Verified", ""]).await;
    assert_eq!(
        (certificate(&site.east, &host).await, server.orders()),
        (both, 2),
        "a returning host orders nothing"
    );

    // A name that the server refuses does not cost a new host its own certificate.
    let blog = format!("blog.{}", site.zone);
    resolver.cname(Pebble::BLOCKED, &blog);
    resolver.cname(&format!("_acme-challenge.{}", Pebble::BLOCKED), &format!("_acme-challenge.{blog}"));
    let mut manifest = annotated("blog", CUSTOM_HOSTS, Pebble::BLOCKED);
    manifest["metadata"]["annotations"]["fleetgate.dev/host"] = "blog".into();
    site.east.create(&manifest).await;
    certifies(&site.east, &blog, &[]).await;
    says(&site, CERTIFICATES, &blog, ["Ready", "RenewalFailing", Pebble::BLOCKED]).await;
    record_says(&site, &blog, [READY, "NotCertified", Pebble::BLOCKED]).await;
}

/// Gives east the chosen host `label`, and returns it once `domain` is verified for it.
async fn proven(site: &Site, resolver: &Resolver, label: &str, domain: &str) -> String {
    let host = format!("{label}.{}", site.zone);
    resolver.cname(domain, &host);
    let mut manifest = with_rules(label, &[rule(domain, &["/"])]);
    manifest["metadata"]["annotations"] = json!({CUSTOM_HOSTS: domain, "fleetgate.dev/host": label});
    site.east.create(&manifest).await;
    record_says(site, &host, [READY, "Verified", ""]).await;
    host
}

#[tokio::test]
async fn a_chosen_host_stays_its_owners_while_any_record_of_a_proven_domain_points_at_it() {
    let resolver = Resolver::start().await;
    let (site, hub) = Site::running_with(&["--manage=*", &resolver.flag(), "--retention=1s"]).await;
    let stranger = site.west.stranger().await;
    let host = proven(&site, &resolver, "shop", WWW).await;
    let other = proven(&site, &resolver, "blog", "blog.customer.test").await;
    let is_held = async || {
        steadily(Timer::Proof, "the record stays", async || {
            site.objects(DNS_RECORDS).get(&host).await.map(drop)
        })
        .await;
        stranger.refuses(&annotated("shop", "fleetgate.dev/host", "shop"), "belongs to the namespace").await;
    };
    // The domain's records count, whether or not an Ingress still lists it.
    site.east
        .ingresses()
        .patch("shop", &json!({"metadata": {"annotations": {CUSTOM_HOSTS: null}}}))
        .await
        .unwrap();
    certifies(&site.east, &host, &[]).await;

    for name in ["shop", "blog"] {
        site.east.ingresses().delete(name).await.unwrap();
    }

    site.eventually_holds(CERTIFICATES, &[]).await;
    record_says(&site, &host, ["Ready", "Unused", WWW]).await;
    site.objects(DNS_RECORDS).delete(&other).await.unwrap();
    let taking = annotated("blog", "fleetgate.dev/host", "blog");
    eventually("a deleted record frees its name", async || stranger.ingresses().create(&taking).await).await;

    // Each restart empties the hub's cache, so that it sees exactly these records.
    let (text, challenge) = (format!("_fleetgate.{WWW}"), format!("_acme-challenge.{WWW}"));
    resolver.txt(&text, &host);
    resolver.remove(WWW);
    restart(&hub).await;
    is_held().await;
    resolver.cname(&challenge, &format!("_acme-challenge.{host}"));
    hub.process().stop().await.unwrap();
    resolver.remove(&text);
    hub.start().await.unwrap();
    is_held().await;
    resolver.fail().await;
    resolver.remove(&challenge);
    restart(&hub).await;
    is_held().await;

    resolver.recover();
    site.eventually_holds(DNS_RECORDS, &[&other]).await;
}

#[tokio::test]
async fn a_cluster_where_another_namespace_has_a_rule_for_the_custom_host_gets_no_key() {
    let (site, resolver) = (Site::new().await, Resolver::start().await);
    let hub = site.start_hub(&["--manage=apps-*", &resolver.flag()]).await;
    site.register(&site.east).await;
    let host = proven(&site, &resolver, "shop", WWW).await;
    let stranger = site.west.within("stranger").await;
    stranger.create(&serving(WWW)).await;
    // This copy does not list the name, but the key and the traffic would be for it too.
    site.west.create(&annotated("shop", "fleetgate.dev/host", "shop")).await;
    for cluster in [&site.east, &site.west] {
        cluster.set_addresses("shop", &[cluster.address()]).await;
    }

    site.register(&site.west).await;

    assert!(
        site.withheld(&host, "west", "ForeignRule").await.contains(&format!("stranger has a rule for {WWW}"))
    );
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    assert!(site.west.writes_by(&site.namespace).unwrap().iter().all(|call| call.resource != "secrets"));

    let sharing = json!({"metadata": {"annotations": {"fleetgate.dev/shared-with": "stranger"}}});
    site.west.ingresses().patch("shop", &sharing).await.unwrap();
    eventually_answers(&hub, &host, &site.addresses()).await;
    stranger.create(&with_rules("more", &[rule(WWW, &["/more"])])).await;
}

#[tokio::test]
async fn an_entry_with_our_secret_beside_ingress_shim_is_refused_unless_it_is_stored_already() {
    let (site, resolver) = (Site::new().await, Resolver::start().await);
    let contested = |name: &str| {
        let mut ingress = with_rules(name, &[rule(WWW, &["/"])]);
        ingress["metadata"]["annotations"] =
            json!({"fleetgate.dev/host": name, CUSTOM_HOSTS: WWW, "cert-manager.io/issuer": "ca"});
        ingress["spec"]["tls"] = json!([{"hosts": [WWW], "secretName": format!("{name}.{}", site.zone)}]);
        ingress
    };
    site.east.create(&contested("stored")).await;
    site.east.set_addresses("stored", &[site.east.address()]).await;
    let hub = site.start_hub(&["--manage=*", &resolver.flag()]).await;
    site.register(&site.east).await;

    site.east.refuses(&contested("new"), "cert-manager would overwrite").await;

    eventually_answers(&hub, &format!("stored.{}", site.zone), &[site.east.address()]).await;
    site.east.ingresses().patch("stored", &json!({"metadata": {"labels": {"a": "b"}}})).await.unwrap();
    let mut without_shim = contested("new");
    without_shim["metadata"]["annotations"].as_object_mut().unwrap().remove("cert-manager.io/issuer");
    let created = site.east.create(&without_shim).await;
    let host = host_of(&created);
    assert_eq!(created["spec"]["tls"][1], json!({"hosts": [host], "secretName": host}));
    let shim = json!({"metadata": {"annotations": {"cert-manager.io/issuer": "ca"}}});
    fails_saying(site.east.ingresses().patch("new", &shim).await, "cert-manager would overwrite");
}
