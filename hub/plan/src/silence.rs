//! What stands in for a cluster's routes when its RouteSlices were deleted before this process could read them.

use std::net::SocketAddr;

use model::{
    api::{DNSRecord, Withheld},
    route::{HealthCheck, KeyState, Route},
    steering::{NoEndpoints, Steering},
};

use crate::{
    certificate::SourceKey,
    publishes,
    reasons::{NO_ENDPOINTS, NO_WEIGHT},
    tenant_namespace,
};

/// Whether the cluster is in the record's answer, or could take over. Unlike [`recalled_route`], it is cheap enough to
/// ask of every record for every cluster.
pub fn has_addresses_of(record: &DNSRecord, cluster: &str) -> bool {
    publishes(record, cluster) || reserve(record, cluster).is_some()
}

fn reserve<'a>(record: &'a DNSRecord, cluster: &str) -> Option<&'a Withheld> {
    record
        .withheld()
        .find(|it| it.cluster == cluster && !it.addresses.is_empty())
        .filter(|_| !publishes(record, cluster))
}

/// A route that keeps the cluster in the host's answer as the DNSRecord has it, or else as a standby. `None` if the
/// record has no address of it.
/// The record does not have the path of an HTTP probe, so the route is probed by TCP.
pub fn recalled_route(record: &DNSRecord, cluster: &str, key: Option<&SourceKey>) -> Option<Route> {
    let endpoints = record.spec.endpoints.iter().filter(|endpoint| endpoint.set_identifier == cluster);
    let reserve = reserve(record, cluster);
    let published = endpoints.flat_map(|endpoint| &endpoint.targets);
    let addresses: Vec<String> =
        published.chain(reserve.iter().flat_map(|it| &it.addresses)).cloned().collect();
    let (owner, status) = (&record.spec.owner_namespace, record.status.as_ref());
    let probes = status.iter().flat_map(|status| &status.probes);
    let probed = probes
        .filter_map(|note| note.address.parse::<SocketAddr>().ok())
        .find(|probed| addresses.contains(&probed.ip().to_string()));
    let port = probed.map_or(443, |probed| probed.port());
    let is_weightless = reserve.is_some_and(|it| it.reason == NO_WEIGHT);
    let has_key = key.is_some_and(|key| key.holders.has_name(cluster));
    (!addresses.is_empty()).then(|| Route {
        namespace: tenant_namespace(owner).into(),
        uid: format!("recalled-{cluster}"),
        isolated: owner.contains('@'),
        live: true,
        key: if has_key { KeyState::Copied } else { KeyState::NotNeeded },
        // Another port may be a Service's, whose server must be sent nothing.
        health: Some(HealthCheck {
            port,
            silent: ![80, 443].contains(&port),
            off: probed.is_none(),
            ..HealthCheck::default()
        }),
        custom_hosts: status.iter().flat_map(|it| &it.custom_hosts).map(|it| it.name.clone()).collect(),
        addresses,
        steering: Steering { standby: reserve.is_some(), weight: is_weightless.then_some(0), ttl: None },
        no_endpoints: (reserve.filter(|it| it.reason == NO_ENDPOINTS))
            .map(|it| NoEndpoints { cause: it.message.clone(), needs_all: false }),
        ..Route::default()
    })
}
