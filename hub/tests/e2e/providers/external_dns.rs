//! `--dns-provider external-dns` against a real API server. external-dns itself does not run.

use fleetgate_local_setup::{
    resource::{CRDS, Resource},
    services::Bind,
};

use super::{
    authorities::{public_domain, text},
    *,
};
use crate::nearest::loses;

const DNS_ENDPOINTS: Resource = Resource::new("externaldns.k8s.io/v1alpha1", "DNSEndpoint", "dnsendpoints");

/// The fields that external-dns reads. The API server drops any other.
fn crd() -> Value {
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let list = |items: Value| json!({"type": "array", "items": items});
    let text = json!({"type": "string"});
    let endpoint = object(json!({
        "dnsName": text, "recordType": text, "setIdentifier": text, "recordTTL": {"type": "integer"},
        "targets": list(text.clone()), "providerSpecific": list(object(json!({"name": text, "value": text}))),
    }));
    let schema = object(json!({"spec": object(json!({"endpoints": list(endpoint)}))}));
    json!({
        "metadata": {
            "name": "dnsendpoints.externaldns.k8s.io",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": "externaldns.k8s.io",
            "scope": "Namespaced",
            "names": {"kind": "DNSEndpoint", "plural": "dnsendpoints"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

async fn holds(site: &Site, host: &str, endpoints: &Value) {
    let look = async || Ok(site.objects(DNS_ENDPOINTS).get(host).await?["spec"]["endpoints"].take());
    eventually_equals(host, endpoints.clone(), look).await;
}

/// Without the last two, a second external-dns deletes the hub's records, and a failover waits for up to a minute.
#[test]
fn the_manual_gives_every_flag_that_external_dns_needs() {
    let manual = include_str!("../../../../docs/dns-providers.md");
    let flags = manual.split("```").find(|block| block.contains("--source=crd")).unwrap();
    for flag in ["--policy=sync", "--managed-record-types=TXT", "--txt-owner-id=", "--events"] {
        assert!(flags.contains(flag), "no {flag} in {flags}");
    }
}

/// One test, because the CRD is the whole control cluster's and has to be missing at first.
#[tokio::test]
async fn a_host_has_a_dns_endpoint_from_when_the_crd_is_there_until_it_goes() {
    let site = Site::new().await;
    let (bind, unbound, _front) = public_domain(&site, &site.zone).await;
    let hub = hub_for(&site, &["--dns-provider=external-dns", REPAIR_OFTEN]);
    hub.flag("resolver", unbound.dns().0);
    start(&site, &hub).await;
    let host = site.expose_everywhere(&hub, "echo").await;
    assert!(not_ready(&site, &host, "ProviderRefused").await.contains("no CRD"));

    site.control.objects(CRDS, "").create(&crd()).await.unwrap();
    let targets = BTreeSet::from(site.addresses().map(|address| address.to_string()));
    let merged = json!([{"dnsName": host, "recordType": "A", "recordTTL": 10, "targets": targets}]);
    holds(&site, &host, &merged).await;
    site.host_ready(&host, "True").await;

    drift_is_repaired(&site, &hub, &host, &merged).await;
    a_foreign_object_is_left_alone(&site).await;
    a_challenge_is_pending_until_dns_has_it(&site, &hub, &bind, &host).await;

    site.steer(site.west.name(), json!({"weight": 25, "clients": {"countries": ["DE"]}})).await;
    loses(&site, &host, Some("regardless of the weights and the nearest cluster")).await;
    holds(&site, &host, &merged).await;

    hub.process().stop().await.unwrap();
    hub.flag("external-dns-weights", "aws").start().await.unwrap();
    loses(&site, &host, Some("follows the weights, regardless of the nearest cluster")).await;
    let weighted = [(&site.east, "100"), (&site.west, "25")].map(|(cluster, weight)| {
        json!({
            "dnsName": host, "recordType": "A", "recordTTL": 10, "targets": [cluster.address()],
            "setIdentifier": format!("{}/{}/{}", cluster.name(), cluster.address(), host.split('.').next().unwrap()),
            "providerSpecific": [{"name": "aws/weight", "value": weight}],
        })
    });
    holds(&site, &host, &json!(weighted)).await;

    for cluster in [&site.east, &site.west] {
        cluster.ingresses().delete("echo").await.unwrap();
    }
    site.eventually_holds(DNS_ENDPOINTS, &[&format!("taken.{}", site.zone)]).await;
}

async fn drift_is_repaired(site: &Site, hub: &Replica, host: &str, endpoints: &Value) {
    let extra = json!({"dnsName": "elsewhere.test", "recordType": "MX", "targets": ["10 mail.test"]});
    let drift =
        json!({"metadata": {"labels": {"team": "dns"}}, "spec": {"endpoints": [endpoints[0], extra]}});
    site.objects(DNS_ENDPOINTS).patch(host, &drift).await.unwrap();
    holds(site, host, endpoints).await;
    assert_eq!(site.objects(DNS_ENDPOINTS).get(host).await.unwrap()["metadata"]["labels"]["team"], "dns");

    goes_on_to(hub, "read", "ok").await;
    let writes = operations(hub, "write", "ok").await;
    goes_on_to(hub, "read", "ok").await;
    assert_eq!(operations(hub, "write", "ok").await, writes);
}

async fn a_foreign_object_is_left_alone(site: &Site) {
    let host = format!("taken.{}", site.zone);
    let theirs = site.objects(DNS_ENDPOINTS).create(&json!({"metadata": {"name": host}})).await.unwrap();
    expose_as(site, "taken").await;
    assert!(not_ready(site, &host, "RecordConflict").await.contains("DNSEndpoint"));
    site.east.ingresses().delete("taken").await.unwrap();
    not_ready(site, &host, "Unused").await;
    assert_eq!(site.objects(DNS_ENDPOINTS).get(&host).await.unwrap(), theirs);
}

async fn a_challenge_is_pending_until_dns_has_it(site: &Site, hub: &Replica, bind: &Bind, host: &str) {
    let name = format!("_acme-challenge.{host}");
    challenge(site, host, &["proof"]).await;
    goes_on_to(hub, "poll", "ok").await;
    has_hosts(hub, "pending", 1.0).await;
    assert_eq!(
        site.objects(DNS_ENDPOINTS).get(host).await.unwrap()["spec"]["endpoints"][1],
        json!({"dnsName": name, "recordType": "TXT", "recordTTL": 10, "targets": ["proof"]})
    );

    bind.set(&name, vec![text("proof")]).await.unwrap();
    has_hosts(hub, "published", 1.0).await;
    challenge(site, host, &[]).await;
}
