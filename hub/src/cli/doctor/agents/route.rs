//! Finds the Ingress or HTTPRoute, and the Service port, in the hub's namespace that serve a given host and path.

use std::fmt;

use fleetgate_shared::{gateway, ingress::is_default_class, kubernetes::client};
use k8s_openapi::{
    api::{
        core::v1::Service,
        networking::v1::{Ingress, IngressClass, IngressServiceBackend, ServiceBackendPort},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::Value;

use crate::cli::Hub;

const TRAEFIK_TRANSPORT: &str = "traefik.ingress.kubernetes.io/service.serverstransport";

/// An object that leads outside calls to a Service.
#[derive(Clone, Copy)]
pub(super) enum Front<'a> {
    Ingress(&'a Ingress),
    HttpRoute(&'a DynamicObject),
}

impl fmt::Display for Front<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ingress(ingress) => write!(formatter, "the Ingress {}", ingress.name_any()),
            Self::HttpRoute(route) => write!(formatter, "the HTTPRoute {}", route.name_any()),
        }
    }
}

impl<'a> Front<'a> {
    /// Each path prefix that it serves for `host`, with the Service behind that.
    fn paths(self, host: &str) -> Vec<(&'a str, Option<IngressServiceBackend>)> {
        match self {
            Self::Ingress(ingress) => {
                let rules = ingress.spec.iter().flat_map(|spec| spec.rules.iter().flatten());
                let of_host = rules.filter(|rule| rule.host.as_deref() == Some(host));
                let paths = of_host.flat_map(|rule| &rule.http).flat_map(|http| &http.paths);
                Vec::from_iter(paths.map(|path| {
                    (
                        path.path.as_deref().unwrap_or_default().trim_end_matches('*'),
                        path.backend.service.clone(),
                    )
                }))
            }
            Self::HttpRoute(route) => {
                let spec = &route.data["spec"];
                let names_host = items(&spec["hostnames"]).any(|name| name == host);
                // The API server gives every rule a match, and every match a path.
                let paths = items(&spec["rules"]).filter(|_| names_host).flat_map(|rule| {
                    let prefixes = items(&rule["matches"]).filter_map(|it| it["path"]["value"].as_str());
                    prefixes.map(|prefix| (prefix, service_of(&rule["backendRefs"][0])))
                });
                paths.collect()
            }
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn service_of(backend: &Value) -> Option<IngressServiceBackend> {
    let port = ServiceBackendPort { number: Some(backend["port"].as_i64()?.try_into().ok()?), name: None };
    Some(IngressServiceBackend { name: backend["name"].as_str()?.into(), port: Some(port) })
}

/// Empty if the cluster lacks the kind, or the user the right to it. Most hubs have no route, and need neither.
pub(super) async fn http_routes(hub: &Hub) -> anyhow::Result<Vec<DynamicObject>> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(gateway::GROUP, "v1", "HTTPRoute"));
    let api = Api::namespaced_with(hub.hub_cluster.client.clone(), &hub.hub_cluster.namespace, &kind);
    match api.list(&ListParams::default()).await {
        Err(error) if client::is_unavailable(&error) => Ok(Vec::new()),
        listed => Ok(hub.explained(listed)?.items),
    }
}

pub(super) struct Route<'a> {
    pub(super) front: Front<'a>,
    pub(super) is_encrypted: bool,
    /// Traefik drops such a route unless its `kubernetesCRD` provider is on.
    pub(super) needs_traefiks_crds: bool,
}

impl<'a> Route<'a> {
    /// The longest path that matches wins, as it does in an Ingress controller or a Gateway.
    pub(super) fn find(host: &str, path: &str, fronts: &[Front<'a>], services: &[Service]) -> Option<Self> {
        let paths = fronts.iter().flat_map(|&front| {
            front.paths(host).into_iter().map(move |(prefix, backend)| (prefix, front, backend))
        });
        let matching = paths.filter(|(prefix, ..)| is_under(path, prefix));
        let (_, front, backend) = matching.max_by_key(|(prefix, ..)| prefix.len())?;
        let is_encrypted = backend.as_ref().is_some_and(|backend| is_tls_port(backend, services));
        let name = backend.as_ref().map(|backend| &backend.name);
        let needs_traefiks_crds = services.iter().any(|service| {
            service.metadata.name.as_ref() == name && service.annotations().contains_key(TRAEFIK_TRANSPORT)
        });
        Some(Self { front, is_encrypted, needs_traefiks_crds })
    }
}

/// A prefix matches whole segments, so `/a` does not serve `/agent`.
fn is_under(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix.trim_end_matches('/'))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Recognises the TLS port by the chart's port names, or by the default port of `--webhook-addr`.
fn is_tls_port(backend: &IngressServiceBackend, services: &[Service]) -> bool {
    let wanted = backend.port.clone().unwrap_or_default();
    let specs = services.iter().filter(|service| service.name_any() == backend.name).flat_map(|it| &it.spec);
    specs
        .flat_map(|spec| spec.ports.iter().flatten())
        .filter(|port| wanted.number.map_or(port.name == wanted.name, |number| number == port.port))
        .any(|port| {
            port.name.as_deref() == Some("https")
                || [IntOrString::String("webhook".into()), IntOrString::Int(8082)]
                    .map(Some)
                    .contains(&port.target_port)
        })
}

/// The value of the chart's `agents.via` for this Ingress's controller, detected as the chart does. `None` if the
/// controller cannot verify the hub's certificate.
pub(super) async fn controller(hub: &Hub, ingress: &Ingress) -> anyhow::Result<Option<&'static str>> {
    let client = &hub.hub_cluster.client;
    let classes = hub.call(Api::<IngressClass>::all(client.clone()).list(&ListParams::default())).await?;
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    let has = async |name: &str| anyhow::Ok(hub.call(definitions.get_opt(name)).await?.is_some());

    let named = ingress.spec.as_ref().and_then(|spec| spec.ingress_class_name.as_ref());
    let named = named.or(ingress.annotations().get("kubernetes.io/ingress.class")).map(String::as_str);
    let class = classes.iter().find(|class| match named {
        Some(name) => class.name_any() == name,
        None => is_default_class(class),
    });
    let controller = class.and_then(|class| class.spec.as_ref()?.controller.as_deref());
    Ok(match controller.or(named).unwrap_or("traefik") {
        name if name.contains("traefik") => has("serverstransports.traefik.io").await?.then_some("traefik"),
        name if name.contains("ingress-nginx") => Some("ingress-nginx"),
        // F5's controller has a class of this name too.
        "nginx" => (!has("virtualservers.k8s.nginx.org").await?).then_some("ingress-nginx"),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use fleetgate_shared::agent::REPORT_PATH;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_longest_path_of_the_hubs_host_decides() {
        let ports = json!([{"name": "plain", "port": 80, "targetPort": 8081}, {"name": "tls", "port": 443, "targetPort": 8082}]);
        let services = [from_value(json!({"metadata": {"name": "hub"}, "spec": {"ports": ports}})).unwrap()];
        let ingress = |host: &str, path: &str, port: Value| -> Ingress {
            let backend = json!({"service": {"name": "hub", "port": port}});
            let paths = json!([{"path": path, "pathType": "Prefix", "backend": backend}]);
            from_value(json!({"spec": {"rules": [{"host": host, "http": {"paths": paths}}]}})).unwrap()
        };
        let plain = |path: &str| ingress("hub.test", path, json!({"name": "plain"}));
        for (ingresses, expected) in [
            (vec![plain("/")], Some(false)),
            (vec![plain("/*")], Some(false)),
            (vec![plain("/clusters")], None),
            (vec![plain("/a")], None),
            (vec![plain("/agent/")], Some(false)),
            (vec![ingress("hub.test", "/agent", json!({"name": "tls"})), plain("/")], Some(true)),
            (vec![plain("/agent"), ingress("hub.test", "/", json!({"number": 443}))], Some(false)),
            (vec![ingress("hub.test", "/", json!({"number": 443}))], Some(true)),
            (vec![ingress("other.test", "/agent", json!({"name": "tls"})), plain("/")], Some(false)),
        ] {
            let fronts = Vec::from_iter(ingresses.iter().map(Front::Ingress));
            let found = Route::find("hub.test", REPORT_PATH, &fronts, &services);
            assert_eq!(found.map(|route| route.is_encrypted), expected, "{}", json!(ingresses));
        }

        let rule = |path: &str, port: u16| json!({"matches": [{"path": {"value": path}}], "backendRefs": [{"name": "hub", "port": port}]});
        for (host, rules, expected) in [
            ("hub.test", vec![rule("/", 80)], Some(false)),
            ("hub.test", vec![rule("/clusters", 80)], None),
            ("hub.test", vec![rule("/agent", 443), rule("/", 80)], Some(true)),
            ("other.test", vec![rule("/", 80)], None),
        ] {
            let route =
                from_value(json!({"metadata": {}, "spec": {"hostnames": [host], "rules": rules}})).unwrap();
            let found = Route::find("hub.test", REPORT_PATH, &[Front::HttpRoute(&route)], &services);
            assert_eq!(found.map(|route| route.is_encrypted), expected, "{host} {rules:?}");
        }
    }
}
