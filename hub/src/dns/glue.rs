//! Finds the addresses of the zone's own name server in the Service `<instance>-dns`.

use std::{collections::BTreeSet, future::pending, net::IpAddr};

use k8s_openapi::api::core::v1::Service;
use plan::answer::Lookup;
use tokio::sync::watch;

use crate::{
    hosts::lookups::Lookups,
    store::{hub_cluster::HubCluster, service},
};

pub(crate) const SERVICE: &str = "dns";

/// Passes the addresses to `note` whenever they may have changed, and never ends. Uses `fallback` while the Service has
/// no address.
pub(crate) async fn follow(
    hub_cluster: HubCluster,
    lookups: Lookups,
    fallback: Option<IpAddr>,
    note: impl Fn(BTreeSet<IpAddr>),
) {
    let (sender, mut targets) = watch::channel(None);
    let announce = |found: BTreeSet<IpAddr>| {
        note(if found.is_empty() { fallback.into_iter().collect() } else { found });
    };
    let resolving = async {
        loop {
            let current: service::Addresses = targets.borrow_and_update().clone();
            tokio::select! {
                () = resolve(&lookups, current.as_ref(), announce) => {}
                _ = targets.changed() => {}
            }
        }
    };
    tokio::join!(service::follow(&hub_cluster, SERVICE, addresses, &sender), resolving);
}

/// Passes the addresses of `targets` to `announce`. If the target is a host name, does so again after each look-up.
async fn resolve(lookups: &Lookups, targets: Option<&BTreeSet<String>>, announce: impl Fn(BTreeSet<IpAddr>)) {
    if let Some(targets) = targets {
        let literal: BTreeSet<IpAddr> = targets.iter().filter_map(|target| target.parse().ok()).collect();
        // If a load balancer has both IPs and a host name, use the IPs. The name would resolve to the same ones.
        match targets.first().filter(|_| literal.is_empty()) {
            None => announce(literal),
            Some(name) => {
                let note = |lookup| {
                    announce(if let Lookup::Answered(found) = lookup { found } else { BTreeSet::new() });
                };
                lookups.follow_balancer(name, Lookup::Untried, note).await;
            }
        }
    }
    pending().await
}

/// The addresses at which the Service takes queries on port 53. A NodePort Service has none, because a node port is
/// never 53. A LoadBalancer's cluster IP is left out, because outside resolvers cannot reach it.
pub(crate) fn addresses(service: &Service) -> BTreeSet<String> {
    let external = service::external_addresses(service);
    let Some(spec) = service.spec.as_ref().filter(|_| external.is_empty()) else { return external };
    match spec.type_.as_deref() {
        Some("ClusterIP") => spec.cluster_ips.iter().flatten().filter(|ip| *ip != "None").cloned().collect(),
        Some("ExternalName") => spec.external_name.iter().cloned().collect(),
        _ => BTreeSet::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cluster_ip_counts_only_for_a_service_that_is_meant_to_have_no_other_address() {
        let inside = ["10.0.0.1", "fd00::1"];
        for (spec, expected) in [
            (json!({"type": "ClusterIP", "clusterIPs": inside}), &inside[..]),
            (
                json!({"type": "ClusterIP", "clusterIPs": inside, "externalIPs": ["192.0.2.1"]}),
                &["192.0.2.1"],
            ),
            (json!({"type": "ClusterIP", "clusterIPs": ["None"]}), &[]),
            (json!({"type": "NodePort", "clusterIPs": inside}), &[]),
            (json!({"type": "LoadBalancer", "clusterIPs": inside}), &[]),
            (json!({"type": "ExternalName", "externalName": "dns.a.test"}), &["dns.a.test"]),
        ] {
            let service = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
            assert_eq!(Vec::from_iter(addresses(&service)), expected, "{spec}");
        }
    }
}
