//! Services of type LoadBalancer. One is managed only by its own annotation, and is never changed.

use k8s_openapi::api::core::v1;
use kube::{Api, Client, Resource, ResourceExt, api::ObjectMeta};
use serde::Deserialize;

use crate::{
    annotation::{HOST, MANAGED, TLS},
    kubernetes::client,
    route::HealthCheck,
    route_kind::{
        self, Claim, Mutation, Refusal, RouteKind,
        intent::{self, Intent, SYSTEM_NAMESPACE},
        naming,
        patch::Operation,
    },
    route_type::RouteType,
    scope::Scope,
};

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = v1::Service)]
#[serde(default)]
pub struct Service {
    metadata: ObjectMeta,
    spec: Spec,
    status: v1::ServiceStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    r#type: Option<String>,
    ports: Vec<Port>,
}

#[derive(Clone, Debug, Deserialize)]
struct Port {
    port: u16,
    protocol: Option<String>,
}

impl Port {
    fn protocol(&self) -> &str {
        self.protocol.as_deref().unwrap_or("TCP")
    }
}

impl Service {
    fn is_load_balancer(&self) -> bool {
        self.spec.r#type.as_deref() == Some("LoadBalancer")
    }
}

fn is_wanted(_: &Scope, service: &Service, _: bool, warnings: &mut Vec<String>) -> bool {
    if !service.is_load_balancer() {
        warnings
            .push("only a Service of type LoadBalancer gets a managed host; the opt-in is ignored".into());
    }
    service.is_load_balancer()
}

impl RouteKind for Service {
    fn api(client: &Client, _: RouteType, namespace: Option<&str>) -> Api<Self> {
        client::api_in(client, namespace)
    }

    fn route_type(&self) -> RouteType {
        RouteType::Service
    }

    fn mutate(&self, scope: &Scope) -> Result<Mutation<Self>, Refusal> {
        let mut warnings = Vec::new();
        let is_managed = intent::opts_in(self)
            && matches!(intent::read(scope, self, is_wanted, &mut warnings)?, Intent::Manage(_));
        let claim = is_managed.then(|| self.current_claim(scope)).flatten();
        Ok(Mutation { route: self.clone(), claim, warnings })
    }

    fn strip(&self, _: &Scope) -> Mutation<Self> {
        Mutation::unchanged(self, Vec::new())
    }

    fn patch_to<O: Operation>(&self, _: &Self) -> Vec<O> {
        Vec::new()
    }

    fn rule_hosts(&self) -> impl Iterator<Item = &str> {
        std::iter::empty()
    }

    fn backends(&self, _: &str) -> Vec<Option<String>> {
        vec![Some(format!("{}/{}", self.namespace().unwrap_or_default(), self.name_any()))]
    }

    fn balancer(&self, _: &Scope) -> String {
        format!("Service {}", self.name_any())
    }

    fn uses_secret(&self, _: &str) -> bool {
        self.typed(TLS).as_deref() != Some("external")
    }

    fn paths_of(&self, _: &str) -> Vec<String> {
        self.spec.ports.iter().map(|port| format!("{} {}", port.protocol(), port.port)).collect()
    }

    fn matches_any_host(&self) -> bool {
        true
    }

    fn addresses(&self) -> Vec<String> {
        let balancers = self.status.load_balancer.iter().flat_map(|it| it.ingress.iter().flatten());
        route_kind::balancer_addresses(balancers.map(|it| (&it.ip, &it.hostname)))
    }

    fn usual_check(&self) -> HealthCheck {
        let silent = HealthCheck { silent: true, ..HealthCheck::default() };
        match self.spec.ports.iter().find(|port| port.protocol() == "TCP") {
            Some(Port { port, .. }) => HealthCheck { port: *port, ..silent },
            None => HealthCheck { off: true, ..silent },
        }
    }

    fn is_live(&self, _: &Scope, _: &Claim) -> bool {
        true
    }

    /// Nothing on a Service records its host, so this is the one that it asks for.
    fn current_claim(&self, scope: &Scope) -> Option<Claim> {
        let namespace = self.namespace().filter(|_| self.metadata.name.is_some())?;
        let opts_in = self.typed(MANAGED).map_or(self.annotation(HOST).is_some(), |it| it == "true");
        if !opts_in || !self.is_load_balancer() || namespace == SYSTEM_NAMESPACE {
            return None;
        }
        let claim = naming::claim(scope, self).ok()?;
        Some(Claim { certificate: self.uses_secret(claim.host.as_str()), ..claim })
    }
}
