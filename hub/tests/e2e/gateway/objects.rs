//! Gateways and routes as JSON.

use fleetgate_local_setup::{Traefik, gateway_api::KINDS, net::port};

use super::*;
use crate::traffic::outside::PORT;

/// The platform's namespace.
pub(crate) const INFRA: &str = "infra";

/// Of the played controller, and open to every namespace. Its listeners are `http`, `https` and `tls`, in this order.
pub(crate) fn gateway(name: &str, mode: &str) -> Value {
    let listeners = [
        listener("http", "HTTP", port::HTTP),
        listener("https", "HTTPS", port::HTTPS),
        listener("tls", "TLS", port::HTTPS),
    ];
    json!({
        "kind": "Gateway",
        "metadata": {"name": name, "annotations": {"fleetgate.dev/listeners": mode}},
        "spec": {
            "gatewayClassName": PlayedController::CLASS,
            "allowedListeners": {"namespaces": {"from": "All"}},
            "listeners": listeners,
        },
    })
}

pub(super) fn traefik_gateway(mode: &str) -> Value {
    changed(gateway("shared", mode), json!({"gatewayClassName": Traefik::GATEWAY_CLASS}))
}

pub(super) fn not_opted_in(mut gateway: Value) -> Value {
    gateway["metadata"]["annotations"] = json!({});
    gateway
}

pub(super) fn listener(name: &str, protocol: &str, port: u16) -> Value {
    let mut listener = json!({
        "name": name,
        "protocol": protocol,
        "port": port,
        "allowedRoutes": {"namespaces": {"from": "All"}},
    });
    match protocol {
        "HTTPS" => listener["tls"] = json!({"certificateRefs": [{"name": "default"}]}),
        "TLS" => listener["tls"] = json!({"mode": "Passthrough"}),
        _ => {}
    }
    listener
}

pub(crate) fn parent(gateway: &str) -> Value {
    json!({"name": gateway, "namespace": INFRA})
}

/// For [`OWN_HOST`] and the Service `echo`, under the Gateway `shared`. It is probed at [`PORT`].
pub(super) fn route(kind: Resource, name: &str) -> Value {
    json!({
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": {"name": name, "annotations": {"fleetgate.dev/health-port": PORT.to_string()}},
        "spec": {
            "parentRefs": [parent("shared")],
            "hostnames": [OWN_HOST],
            "rules": [{"backendRefs": [{"name": "echo", "port": 9}]}],
        },
    })
}

pub(crate) fn http_route(name: &str) -> Value {
    route(HTTP_ROUTES, name)
}

/// Probed at Traefik's port, with a name of its own and this backend.
pub(super) fn traefik_route(kind: Resource, name: &str, backend: &Value) -> Value {
    let spec = json!({"hostnames": [format!("{name}.example.com")], "rules": [{"backendRefs": [backend]}]});
    with(changed(route(kind, name), spec), &[("health-port", &port::HTTPS.to_string())])
}

/// An unmanaged object of any kind that has this one host name.
pub(super) fn naming(kind: Resource, name: &str, host: &str) -> Value {
    let mut listener = listener("own", "HTTP", port::HTTP);
    listener["hostname"] = host.into();
    let spec = match kind.kind {
        "Gateway" => json!({"gatewayClassName": "other", "listeners": [listener]}),
        "ListenerSet" => json!({"parentRef": parent("shared"), "listeners": [listener]}),
        _ => changed(route(kind, name), json!({"hostnames": [host]}))["spec"].take(),
    };
    with(json!({"kind": kind.kind, "metadata": {"name": name}, "spec": spec}), &[("managed", "false")])
}

/// With a merge patch of its spec.
pub(crate) fn changed(mut object: Value, spec: Value) -> Value {
    json_patch::merge(&mut object["spec"], &spec);
    object
}

pub(super) fn kind_of(object: &Value) -> Resource {
    KINDS.into_iter().find(|kind| object["kind"] == kind.kind).unwrap()
}

pub(super) fn parents(route: &Value) -> &[Value] {
    items(&route["spec"]["parentRefs"])
}

/// Panics unless the last parent is one of the hub's.
#[track_caller]
pub(super) fn added_parent(route: &Value) -> &Value {
    let last = parents(route).last().unwrap();
    assert!(last["name"].as_str().unwrap().starts_with("fleetgate-"), "{route}");
    last
}

/// Panics unless nothing of fleetgate's is in a route that [`route`] made.
#[track_caller]
pub(super) fn assert_plain(stored: &Value) {
    assert_eq!((&stored["spec"]["hostnames"], parents(stored).len()), (&json!([OWN_HOST]), 1), "{stored}");
    for key in ["kuadrant.io/managed-hosts", "fleetgate.dev/added"] {
        assert!(stored["metadata"]["annotations"][key].is_null(), "{stored}");
    }
}
