//! The application that every tool deploys to east: the Ingress `shop`, in either form.

use fleetgate_local_setup::{Replica, cluster::AdmissionPolicies, resource::items};
use serde_json::{Value, json};

use crate::{fixture::*, page};

/// How an API server refuses a write that would drop a live host while the hub is down.
pub(crate) const HELD_BY_KEEP: &str = "keep.fleetgate.dev";

/// A site whose hub manages every namespace of east.
pub(crate) async fn running() -> (Site, Replica) {
    running_with(&["--manage=*"]).await
}

pub(crate) async fn running_with(flags: &[&str]) -> (Site, Replica) {
    let site = Site::new().await;
    let hub = site.start_hub(flags).await;
    site.register(&site.east).await;
    (site, hub)
}

/// A site whose east is this test's own, and runs admission policies. The pool's clusters do not.
pub(crate) async fn site_with_policies() -> Site {
    let mut site = Site::new().await;
    site.own_east(AdmissionPolicies::InForce).await;
    site
}

/// The page's example, with another path.
pub(crate) fn explicit(site: &Site, path: &str) -> Value {
    let mut ingress = page::yaml(site, "kind: Ingress");
    ingress["spec"]["rules"][0]["http"]["paths"][0]["path"] = path.into();
    ingress
}

/// The same backend under a host of the user's own.
pub(crate) fn plain(site: &Site, path: &str) -> Value {
    let http = explicit(site, path)["spec"]["rules"][0]["http"].take();
    with_rules("shop", &[json!({"host": OWN_HOST, "http": http})])
}

pub(crate) async fn live(site: &Site) -> Value {
    site.east.ingresses().get("shop").await.unwrap()
}

/// Panics unless the live Ingress has a managed host, with a rule for this path and a `tls` entry.
pub(crate) async fn assert_serves(site: &Site, path: &str) {
    let ingress = live(site).await;
    let (host, spec) = (host_of(&ingress), &ingress["spec"]);
    let managed = items(&spec["rules"]).iter().filter(|rule| rule["host"] == host);
    assert_eq!(managed.map(|rule| &rule["http"]["paths"][0]["path"]).collect::<Vec<_>>(), [path], "{spec}");
    assert_eq!(spec["tls"], json!([{"hosts": [host], "secretName": host}]));
}
