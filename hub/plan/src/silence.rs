//! What stands in for a cluster's routes when its RouteSlices were deleted before this process could read them.

use std::net::SocketAddr;

use model::{
    api::DNSRecord,
    route::{HealthCheck, KeyState, Route},
};

use crate::{certificate::SourceKey, tenant_namespace};

/// A route that keeps the cluster in the host's answer as the DNSRecord has it. `None` if it is not in that answer.
/// The record does not have the path of an HTTP probe, so the route is probed by TCP.
pub fn recalled_route(record: &DNSRecord, cluster: &str, key: Option<&SourceKey>) -> Option<Route> {
    let endpoints = record.spec.endpoints.iter().filter(|endpoint| endpoint.set_identifier == cluster);
    let addresses: Vec<String> = endpoints.flat_map(|endpoint| endpoint.targets.clone()).collect();
    let (owner, status) = (&record.spec.owner_namespace, record.status.as_ref());
    let probes = status.iter().flat_map(|status| &status.probes);
    let probed = probes
        .filter_map(|note| note.address.parse::<SocketAddr>().ok())
        .find(|probed| addresses.contains(&probed.ip().to_string()));
    let port = probed.map_or(443, |probed| probed.port());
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
        ..Route::default()
    })
}
