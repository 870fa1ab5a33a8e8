//! The trait through which the webhook and the sync loop handle a route, which is any object that asks for a
//! host. It is implemented beside this folder, in `ingress`, `gateway` and `service`.

pub(crate) mod added;
pub(crate) mod backends;
pub(crate) mod cel;
pub(crate) mod companion;
pub mod held;
pub(crate) mod intent;
mod mutation;
pub mod naming;
pub(crate) mod patch;
pub mod steering;
pub mod traffic;

use std::{collections::BTreeSet, fmt::Debug};

use kube::{Api, Client, Resource, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;

use self::{
    companion::{Companion, Found},
    patch::Operation,
};
pub use self::{
    mutation::{Claim, Mutation, Refusal},
    patch::PatchText,
};
use crate::{
    annotation::{COMPONENT, MANAGED_HOSTS},
    gateway::attachment::Attachment,
    host_naming::Host,
    kubernetes::{client, watch},
    route::{HealthCheck, MAX_ADDRESSES},
    route_type::RouteType,
    scope::Scope,
};

/// Evaluates an expression with `K` as the [`RouteKind`] that reads objects of a [`RouteType`].
#[macro_export]
macro_rules! with_kind {
    ($kind:expr, $K:ident => $body:expr) => {{
        use $crate::route_type::RouteType as Type;
        match $kind {
            Type::Ingress => {
                type $K = $crate::ingress::Ingress;
                $body
            }
            Type::HTTPRoute | Type::GRPCRoute | Type::TLSRoute => {
                type $K = $crate::gateway::route::GatewayRoute;
                $body
            }
            Type::Service => {
                type $K = $crate::service::Service;
                $body
            }
        }
    }};
}

pub trait RouteKind: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static {
    /// In one namespace, or across all.
    fn api(client: &Client, kind: RouteType, namespace: Option<&str>) -> Api<Self>;

    fn route_type(&self) -> RouteType;

    /// Gives the route its managed host, or takes back what was added if it is no longer managed.
    fn mutate(&self, scope: &Scope) -> Result<Mutation<Self>, Refusal>;

    /// Removes what fleetgate added to the route, even if its annotations ask for a host.
    fn strip(&self, scope: &Scope) -> Mutation<Self>;

    /// The JSON patch from this route to a mutated copy of it.
    fn patch_to<O: Operation>(&self, mutated: &Self) -> Vec<O>;

    /// Every host and wildcard that the route names, in a rule or for TLS.
    fn names(&self) -> BTreeSet<&str> {
        self.rule_hosts().collect()
    }

    /// The hosts and wildcards that the route has rules for.
    fn rule_hosts(&self) -> impl Iterator<Item = &str>;

    /// The Services that requests for `host` go to, as `namespace/name`. `None` is a backend that cannot be judged.
    fn backends(&self, host: &str) -> Vec<Option<String>>;

    /// A key for the route's load balancer. Two routes with the same key are certain to share one.
    fn balancer(&self, scope: &Scope) -> String;

    fn uses_secret(&self, name: &str) -> bool;

    /// What the route's rules for `host` match, in a form that is only compared.
    fn paths_of(&self, host: &str) -> Vec<String>;

    /// Whether the route takes requests for hosts that it does not name.
    fn matches_any_host(&self) -> bool;

    /// The IP addresses and names in the route's own status, sorted.
    fn addresses(&self) -> Vec<String> {
        Vec::new()
    }

    /// The probe of a route without health annotations.
    fn usual_check(&self) -> HealthCheck {
        HealthCheck::default()
    }

    /// The name of an Ingress's class.
    fn class(&self) -> Option<&str> {
        None
    }

    /// The class by which a ManagedZone takes the route's derived host.
    fn zone_class<'a>(&'a self, _scope: &'a Scope) -> Option<&'a str> {
        self.class()
    }

    /// Whether the route itself holds TLS settings, which a missing Secret could spoil.
    fn has_tls(&self) -> bool {
        false
    }

    /// Why the route does not serve `host` with the Secret of that name, although it uses that Secret.
    fn tls_problem(&self, _host: &str) -> Option<String> {
        None
    }

    /// Why another controller would overwrite the Secret named `host`, because of what the route says.
    fn key_conflict(&self, _host: &str) -> Option<String> {
        None
    }

    /// The companion that some controllers would need to serve `host` with fleetgate's key.
    fn companion(&self, _scope: &Scope, _host: &Host) -> Option<Companion> {
        None
    }

    /// Reads an object that is one of our companions.
    fn read_companion(&self) -> Option<Found> {
        None
    }

    /// How a route of Gateway API is attached to its parents.
    fn attachment(&self, _scope: &Scope) -> Option<Attachment> {
        None
    }

    /// Whether the route has what fleetgate adds for the claim.
    fn is_live(&self, _scope: &Scope, Claim { host, certificate, .. }: &Claim) -> bool {
        self.has_rule_for(host.as_str()) && (!certificate || self.uses_secret(host.as_str()))
    }

    /// The host that a route already serves. It keeps that even if an invalid annotation got past the webhook.
    fn current_claim(&self, scope: &Scope) -> Option<Claim> {
        let host = self.current_host(scope)?;
        let namespace = self.namespace()?;
        let gives_host = |chosen: &Option<String>| {
            let given = scope.host(self.route_type(), &namespace, &self.name_any(), chosen.as_deref());
            given.is_ok_and(|it| it == host || (chosen.is_none() && scope.is_in_any_zone(&it, &host)))
        };
        let annotated = naming::chosen(scope, self).ok().flatten();
        let chosen = [None, annotated, Some(scope.choice_of(&host))].into_iter().find(gives_host)?;
        Some(Claim { chosen, certificate: self.uses_secret(host.as_str()), host })
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    /// An annotation in which letter case and surrounding spaces do not matter.
    fn typed(&self, key: &str) -> Option<String> {
        self.annotation(key).map(|value| value.trim().to_ascii_lowercase())
    }

    fn is_terminating(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    /// Whether this is the route in front of a hub's webhook.
    fn fronts_a_hub(&self) -> bool {
        self.annotation(COMPONENT) == Some("webhook")
    }

    fn has_rule_for(&self, host: &str) -> bool {
        self.rule_hosts().any(|ruled| ruled == host)
    }

    /// The hosts that the route is annotated with, by any hub.
    fn managed_hosts(&self) -> impl Iterator<Item = &str> {
        let listed = self.annotation(MANAGED_HOSTS).unwrap_or_default();
        listed.split(',').map(str::trim).filter(|host| !host.is_empty())
    }

    /// Whether the route is annotated with a host in a zone, and has an address to serve it at.
    fn is_serving(&self, scope: &Scope) -> bool {
        self.managed_hosts().any(|host| scope.zone_of(host).is_some()) && !self.addresses().is_empty()
    }

    /// The host in a zone that the route is annotated with and has a rule for.
    fn current_host(&self, scope: &Scope) -> Option<Host> {
        self.managed_hosts().filter(|name| self.has_rule_for(name)).find_map(|name| scope.host_named(name))
    }
}

/// Every route of the kind. A cluster may lack any kind but Ingresses, and so may an account's rights.
pub async fn list<K: RouteKind>(client: &Client, kind: RouteType) -> kube::Result<Vec<K>> {
    match watch::list(&K::api(client, kind, None), ListParams::default()).await {
        Err(error) if !kind.is_ingress() && client::is_unavailable(&error) => Ok(Vec::new()),
        listed => listed,
    }
}

/// The addresses of a load-balancer status. Some clouds give both an IP and a hostname, and the IP needs no look-up.
pub(crate) fn balancer_addresses<'a>(
    entries: impl Iterator<Item = (&'a Option<String>, &'a Option<String>)>,
) -> Vec<String> {
    let addresses: BTreeSet<&String> =
        entries.filter_map(|(ip, name)| ip.as_ref().or(name.as_ref())).collect();
    addresses.into_iter().take(MAX_ADDRESSES).cloned().collect()
}
