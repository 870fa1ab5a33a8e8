//! HTTPRoutes, GRPCRoutes and TLSRoutes, which have the same shape as far as fleetgate reads them.

use kube::{Api, Client, ResourceExt, core::Object};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    GROUP, Mode,
    attachment::Attachment,
    conditions::Condition,
    mutation,
    own::{self, Holder},
};
use crate::{
    annotation::TLS,
    kubernetes::client,
    route_kind::{
        Claim, Mutation, Refusal, RouteKind,
        patch::{Operation, operation},
    },
    route_type::RouteType,
    scope::Scope,
};

/// It is only ever patched, so the fields omitted here are not lost.
pub type GatewayRoute = Object<Spec, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub(super) parent_refs: Vec<ParentRef>,
    pub(super) hostnames: Vec<String>,
    pub(super) rules: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ParentRef {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) namespace: Option<String>,
    pub(super) name: String,
    /// Such as `sectionName` and `port`.
    #[serde(flatten)]
    pub(super) rest: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub(super) parents: Vec<ParentStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ParentStatus {
    pub(super) parent_ref: ParentRef,
    pub(super) controller_name: String,
    pub(super) conditions: Vec<Condition>,
}

impl ParentRef {
    pub(super) fn to(holder: Holder, namespace: Option<&str>, name: &str) -> Self {
        let (group, kind) = (Some(GROUP.into()), Some(holder.kind().into()));
        Self { group, kind, namespace: namespace.map(Into::into), name: name.into(), rest: Map::new() }
    }

    /// `None` for a parent of another kind, such as a mesh's Service.
    pub(super) fn holder(&self) -> Option<Holder> {
        let is_named = |holder: &Holder| self.kind.as_deref().unwrap_or("Gateway") == holder.kind();
        Holder::BOTH.into_iter().find(is_named).filter(|_| self.group.as_deref().is_none_or(|it| it == GROUP))
    }

    /// The parent's `namespace/name`, for a route in `namespace`.
    pub(super) fn path(&self, namespace: &str) -> String {
        format!("{}/{}", self.namespace.as_deref().unwrap_or(namespace), self.name)
    }

    /// Whether it names a listener of `instance`.
    pub(super) fn is_added_by(&self, instance: &str) -> bool {
        self.holder().is_some() && own::instance_of(&self.name) == Some(instance)
    }

    pub(super) fn is_users_gateway(&self) -> bool {
        self.holder() == Some(Holder::Gateway) && own::instance_of(&self.name).is_none()
    }
}

/// The Gateways that the route's author has named, as `namespace/name`.
pub fn gateways(route: &GatewayRoute) -> Vec<String> {
    let (namespace, mut paths) = (route.namespace().unwrap_or_default(), Vec::new());
    for path in route.spec.parent_refs.iter().filter(|it| it.is_users_gateway()).map(|it| it.path(&namespace))
    {
        if !paths.contains(&path) {
            paths.push(path);
        }
    }
    paths
}

/// The first of its Gateways that has opted in, and the mode for this route.
pub(super) fn serving_gateway(route: &GatewayRoute, scope: &Scope) -> Option<(String, Mode)> {
    gateways(route).into_iter().find_map(|path| {
        let mode = scope.gateways.get(&path)?.listeners;
        Some((path, if has_external_tls(route) { Mode::External } else { mode }))
    })
}

fn has_external_tls(route: &GatewayRoute) -> bool {
    route.typed(TLS).as_deref() == Some("external")
}

/// The `backendRefs` whose weight is not 0.
pub(super) fn backend_refs(route: &GatewayRoute) -> impl Iterator<Item = &Value> {
    let all = route.spec.rules.iter().flat_map(|rule| items(&rule["backendRefs"]));
    all.filter(|backend| backend["weight"] != 0)
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The condition `ResolvedRefs` that each controller has given the route as it is now.
pub(super) fn resolutions(route: &GatewayRoute) -> impl Iterator<Item = &Condition> {
    let parents = route.status.iter().flat_map(|status| &status.parents);
    parents
        .flat_map(|parent| &parent.conditions)
        .filter(|it| it.r#type == "ResolvedRefs" && it.is_of(route.metadata.generation))
}

fn has_listener_for(route: &GatewayRoute, host: &str) -> bool {
    let gateways = gateways(route);
    let is_for_host = |parent: &ParentRef| {
        let instance = own::instance_of(&parent.name);
        instance.is_some_and(|it| gateways.iter().any(|gateway| own::name(it, host, gateway) == parent.name))
    };
    route.spec.parent_refs.iter().any(is_for_host)
}

impl RouteKind for GatewayRoute {
    fn api(client: &Client, kind: RouteType, namespace: Option<&str>) -> Api<Self> {
        client::dynamic_api(client, &kind.resource(), namespace)
    }

    fn route_type(&self) -> RouteType {
        let named = self.types.as_ref().and_then(|types| RouteType::named(&types.kind));
        named.filter(|kind| kind.is_of_gateway_api()).unwrap_or(RouteType::HTTPRoute)
    }

    fn mutate(&self, scope: &Scope) -> Result<Mutation<Self>, Refusal> {
        mutation::mutate(scope, self)
    }

    fn strip(&self, scope: &Scope) -> Mutation<Self> {
        mutation::strip(scope, self, Vec::new())
    }

    fn patch_to<O: Operation>(&self, mutated: &Self) -> Vec<O> {
        let operations = [
            operation(["metadata", "annotations"], self.annotations(), mutated.annotations()),
            operation(["spec", "hostnames"], &self.spec.hostnames, &mutated.spec.hostnames),
            operation(["spec", "parentRefs"], &self.spec.parent_refs, &mutated.spec.parent_refs),
        ];
        operations.into_iter().flatten().collect()
    }

    fn rule_hosts(&self) -> impl Iterator<Item = &str> {
        self.spec.hostnames.iter().map(String::as_str)
    }

    fn has_rule_for(&self, host: &str) -> bool {
        self.matches_any_host() || self.rule_hosts().any(|listed| listed == host)
    }

    fn backends(&self, _: &str) -> Vec<Option<String>> {
        let own = self.namespace().unwrap_or_default();
        // Without a ReferenceGrant, the state of another namespace's Service is not this one's to learn.
        let is_granted = resolutions(self).map(|it| it.status == "True").min();
        let service = |backend: &Value| {
            let is = |field: &str, usual: &str| backend[field].as_str().is_none_or(|given| given == usual);
            let (namespace, name) =
                (backend["namespace"].as_str().unwrap_or(&own), backend["name"].as_str()?);
            (is("group", "") && is("kind", "Service") && (namespace == own || is_granted == Some(true)))
                .then(|| format!("{namespace}/{name}"))
        };
        backend_refs(self).map(service).collect()
    }

    fn balancer(&self, scope: &Scope) -> String {
        format!("Gateway {}", serving_gateway(self, scope).map(|(path, _)| path).unwrap_or_default())
    }

    fn zone_class<'a>(&'a self, scope: &'a Scope) -> Option<&'a str> {
        scope.gateways.get(&serving_gateway(self, scope)?.0)?.class.as_deref()
    }

    fn uses_secret(&self, name: &str) -> bool {
        has_listener_for(self, name) || (self.route_type() == RouteType::TLSRoute && !has_external_tls(self))
    }

    fn paths_of(&self, _: &str) -> Vec<String> {
        let path = |matched: &Value| match matched["method"]["service"].as_str() {
            Some(service) => format!("/{service}"),
            None => matched["path"]["value"].as_str().unwrap_or("/").into(),
        };
        let of_rule = |rule: &Value| match items(&rule["matches"]) {
            [] => vec!["/".into()],
            matches => matches.iter().map(path).collect(),
        };
        self.spec.rules.iter().flat_map(of_rule).collect()
    }

    fn matches_any_host(&self) -> bool {
        self.spec.hostnames.is_empty()
    }

    fn attachment(&self, scope: &Scope) -> Option<Attachment> {
        Some(Attachment::of(scope, self))
    }

    fn is_live(&self, scope: &Scope, Claim { host, .. }: &Claim) -> bool {
        self.has_rule_for(host.as_str())
            && serving_gateway(self, scope)
                .is_some_and(|(_, mode)| mode == Mode::External || has_listener_for(self, host.as_str()))
    }
}
