use fleetgate_shared::{route_kind::RouteKind, service::Service};

use super::*;

fn service(kind: &str, annotations: Value, ports: Value) -> Service {
    let metadata = json!({"name": "echo", "namespace": "default", "annotations": annotations});
    serde_json::from_value(json!({"metadata": metadata, "spec": {"type": kind, "ports": ports}})).unwrap()
}

#[test]
fn only_a_load_balancer_that_opts_in_gets_a_host_and_a_typo_does_not_take_it_away() {
    let claim =
        |kind, annotations| service(kind, annotations, json!([])).mutate(&everywhere()).unwrap().claim;
    assert_eq!(claim("LoadBalancer", json!({})), None);
    assert_eq!(claim("ClusterIP", json!({"fleetgate.dev/managed": "true"})), None);
    let managed = claim("LoadBalancer", json!({"fleetgate.dev/managed": " True"})).unwrap();
    assert_eq!(
        (managed.host.as_str(), managed.certificate),
        ("echo-default-b2466a08916a924b.apps.test", true)
    );

    let mistyped = service(
        "LoadBalancer",
        json!({"fleetgate.dev/managed": "true", "fleetgate.dev/ttl": "soon"}),
        json!([]),
    );
    assert!(mistyped.mutate(&everywhere()).is_err());
    let unclear = service("LoadBalancer", json!({"fleetgate.dev/managed": "no"}), json!([]));
    assert_eq!(unclear.current_claim(&everywhere()), None);
    assert_eq!(mistyped.current_claim(&everywhere()), Some(managed));
}

#[test]
fn the_first_tcp_port_is_probed_in_silence_and_udp_is_not() {
    let check = |ports| service("LoadBalancer", json!({}), ports).usual_check();
    let mixed = check(json!([{"port": 53, "protocol": "UDP"}, {"port": 5432}, {"port": 9187}]));
    assert_eq!((mixed.port, mixed.silent, mixed.off), (5432, true, false));
    assert!(check(json!([{"port": 53, "protocol": "UDP"}])).off);
}
