//! Which listeners a route asks for, and what its controllers have answered.

use std::collections::BTreeSet;

use kube::ResourceExt;

use super::{
    Mode,
    conditions::{Verdict, verdict},
    covers,
    listeners::{Listener, Spec, Tenant},
    own::Holder,
    route::{GatewayRoute, backend_refs, resolutions, serving_gateway},
};
use crate::{
    route_kind::{RouteKind, backends},
    route_type::RouteType,
    scope::Scope,
    steering::NoEndpoints,
};

#[derive(Debug)]
pub struct Attachment {
    kind: RouteType,
    hostnames: Vec<String>,
    /// The user's parents that are Gateways.
    parents: Vec<Parent>,
    /// The first Gateway that has opted in, and the mode for this route.
    pub(crate) serving: Option<(String, Mode)>,
    /// This instance's objects among the parents, by `namespace/name`.
    pub(crate) ours: Vec<(Holder, String)>,
    answers: Vec<Answer>,
    /// Set if the controller cannot reach a backend that the route cannot do without.
    pub(crate) unresolved: Option<NoEndpoints>,
}

#[derive(Debug)]
struct Parent {
    gateway: String,
    section: Option<String>,
    port: Option<u64>,
}

/// Whether a controller has accepted the route for one parent.
#[derive(Debug)]
struct Answer {
    parent: (Holder, String),
    controller: String,
    verdict: Verdict,
}

impl Attachment {
    pub(super) fn of(scope: &Scope, route: &GatewayRoute) -> Self {
        let (namespace, refs) = (route.namespace().unwrap_or_default(), &route.spec.parent_refs);
        let parents = refs.iter().filter(|it| it.is_users_gateway()).map(|it| Parent {
            gateway: it.path(&namespace),
            section: it.rest.get("sectionName").and_then(|name| name.as_str()).map(Into::into),
            port: it.rest.get("port").and_then(|port| port.as_u64()),
        });
        let ours = refs.iter().filter(|it| it.is_added_by(&scope.instance));
        let answers = route.status.iter().flat_map(|status| &status.parents).filter_map(|it| {
            Some(Answer {
                parent: (it.parent_ref.holder()?, it.parent_ref.path(&namespace)),
                controller: it.controller_name.clone(),
                verdict: verdict(&it.conditions, route.metadata.generation, "Accepted", &[]),
            })
        });
        Self {
            kind: route.route_type(),
            hostnames: route.spec.hostnames.clone(),
            parents: parents.collect(),
            serving: serving_gateway(route, scope),
            ours: ours.filter_map(|it| Some((it.holder()?, it.path(&namespace)))).collect(),
            answers: answers.collect(),
            unresolved: unresolved(route),
        }
    }

    pub(crate) fn gateways(&self) -> impl Iterator<Item = &str> {
        self.parents.iter().map(|parent| parent.gateway.as_str())
    }

    /// Only the status entries of `controller` count. A route keeps those of a controller that no longer serves the parent.
    pub(crate) fn accepted_by(&self, holder: Holder, path: &str, controller: Option<&str>) -> Verdict {
        let for_parent = self.answers.iter().filter(|it| it.parent.0 == holder && it.parent.1 == path);
        let answers = for_parent.filter(|it| controller.is_none_or(|name| it.controller == name));
        answers.map(|it| it.verdict.clone()).max().unwrap_or(Verdict::Unsaid)
    }

    /// Whether the route takes requests for `name`, on a listener that does.
    pub(crate) fn covers(&self, name: &str) -> bool {
        self.hostnames.is_empty() || self.hostnames.iter().any(|hostname| covers(hostname, name))
    }

    /// Whether the route is attached to this listener of `gateway`, by the rules of Gateway API. A controller's word is
    /// not enough: Traefik calls every parent accepted once any has accepted, and that may be our own.
    pub(crate) fn is_on(&self, gateway: &str, listener: &Listener, tenant: Tenant<'_>) -> bool {
        let asks = |parent: &Parent| {
            parent.gateway == gateway
                && parent.section.as_ref().is_none_or(|section| *section == listener.name)
                && parent.port.is_none_or(|port| port == u64::from(listener.port))
        };
        let shares_a_name = listener.hostname.as_ref().is_none_or(|hostname| {
            self.covers(hostname) || self.hostnames.iter().any(|name| listener.covers(name))
        });
        self.parents.iter().any(asks) && shares_a_name && listener.allows(self.kind, tenant)
    }

    /// The Gateway's listener whose port and TLS settings are copied for the host. `None` if the Gateway has TLS listeners
    /// for this kind, and none of them admits the route.
    pub(crate) fn model(&self, gateway: &str, spec: &Spec, tenant: Tenant<'_>) -> Option<Listener> {
        let mut secure =
            spec.listeners.iter().filter(|it| it.has_tls() && it.can_carry(self.kind)).peekable();
        if secure.peek().is_none() {
            return Some(Listener { port: 443, protocol: "HTTPS".into(), ..Listener::default() });
        }
        let allowed = secure.filter(|listener| listener.allows(self.kind, tenant));
        allowed.min_by_key(|listener| (!self.is_on(gateway, listener, tenant), listener.port != 443)).cloned()
    }
}

/// With one backend of several unresolved, the others may still serve, and their endpoints decide.
fn unresolved(route: &GatewayRoute) -> Option<NoEndpoints> {
    let mode = backends::mode(route).unwrap_or(backends::Mode::Any);
    let needs_all = mode == backends::Mode::All;
    let names: BTreeSet<_> =
        backend_refs(route).map(|it| (it["namespace"].as_str(), it["name"].as_str())).collect();
    let failing = resolutions(route).find(|it| it.status == "False")?;
    let own = route.metadata.namespace.as_deref();
    let are_all_foreign = names.iter().all(|(namespace, _)| namespace.is_some() && *namespace != own);
    let is_decisive =
        needs_all || names.len() == 1 || (are_all_foreign && failing.reason == "RefNotPermitted");
    (mode != backends::Mode::Off && is_decisive).then(|| NoEndpoints {
        cause: format!("its controller cannot use a backend ({})", failing.words()),
        needs_all,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::scope::Coverage;

    fn attachment(parent: Value, status: Value) -> Attachment {
        let route = json!({
            "apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute",
            "metadata": {"namespace": "shop", "generation": 2},
            "spec": {"parentRefs": [parent], "hostnames": ["a.corp.test"]},
            "status": {"parents": status},
        });
        let coverage = Coverage::Workloads { namespaces: Vec::new(), classes: Vec::new() };
        let scope = Scope::new("fleetgate", "apps.test".parse().unwrap(), coverage);
        Attachment::of(&scope, &serde_json::from_value(route).unwrap())
    }

    #[test]
    fn the_hosts_listener_is_never_on_a_port_that_the_gateway_keeps_from_the_route() {
        let from = |from: &str| json!({"namespaces": {"from": from, "selector": {"matchLabels": {"public": "yes"}}}});
        let http = json!({"name": "http", "port": 80, "protocol": "HTTP", "allowedRoutes": from("All")});
        let https = |name: &str, port: u16, allowed| json!({"name": name, "port": port, "protocol": "HTTPS", "allowedRoutes": allowed});
        let only_grpc = json!({"namespaces": {"from": "All"}, "kinds": [{"kind": "GRPCRoute"}]});
        for (section, others, label, port) in [
            ("http", vec![], "no", Some(443)),
            ("http", vec![https("public", 8443, from("Selector"))], "no", None),
            ("http", vec![https("public", 8443, from("Selector"))], "yes", Some(8443)),
            ("http", vec![https("own", 8443, from("Same")), https("grpc", 9443, only_grpc)], "yes", None),
            (
                "inner",
                vec![https("public", 443, from("All")), https("inner", 9443, from("All"))],
                "no",
                Some(9443),
            ),
        ] {
            let listeners = Vec::from_iter(others.iter().chain([&http]));
            let spec: Spec = serde_json::from_value(json!({"listeners": listeners})).unwrap();
            let labels = [("public".into(), label.into())].into();
            let route = attachment(
                json!({"name": "shared", "namespace": "infra", "sectionName": section}),
                json!([]),
            );
            let model =
                route.model("infra/shared", &spec, Tenant { is_gateways_own: false, labels: Some(&labels) });
            assert_eq!(model.map(|listener| listener.port), port, "{section} {others:?} {label}");
        }
    }

    #[test]
    fn only_the_present_controllers_word_on_the_present_generation_counts() {
        let verdict = |entries: &[(&str, &str, i64)]| {
            let entry = |(controller, status, generation): &(&str, &str, i64)| {
                let condition = json!({"type": "Accepted", "status": status, "reason": "Why", "observedGeneration": generation});
                json!({"parentRef": {"name": "shared"}, "controllerName": controller, "conditions": [condition]})
            };
            let route = attachment(json!({"name": "shared"}), entries.iter().map(entry).collect());
            route.accepted_by(Holder::Gateway, "shop/shared", Some("now"))
        };
        assert_eq!(verdict(&[("former", "True", 2)]), Verdict::Unsaid);
        assert_eq!(verdict(&[("now", "False", 1)]), Verdict::Outdated);
        assert_eq!(verdict(&[("now", "True", 1), ("now", "False", 2)]), Verdict::Fails("Why".into()));
        assert_eq!(verdict(&[("now", "False", 2), ("now", "True", 2)]), Verdict::Holds);
    }
}
