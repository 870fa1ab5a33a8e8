//! Gateways and ListenerSets, which have the same shape as far as fleetgate reads them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    core::{Object, Selector, SelectorExt},
};
use model::gateway::UnknownMode;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Mode, OptIn,
    conditions::{Condition, Verdict, verdict},
    covers,
    route::ParentRef,
};
use crate::{annotation::LISTENERS, route::MAX_ADDRESSES, route_type::RouteType};

pub type Listeners = Object<Spec, Status>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gateway_class_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) parent_ref: Option<ParentRef>,
    pub(crate) listeners: Vec<Listener>,
    /// A Gateway's own TLS settings. They are only read.
    #[serde(skip_serializing)]
    pub(crate) tls: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Listener {
    pub(crate) name: String,
    pub(crate) hostname: Option<String>,
    pub(crate) port: u16,
    pub(crate) protocol: String,
    pub(crate) tls: Option<Tls>,
    pub(crate) allowed_routes: AllowedRoutes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Tls {
    pub(super) mode: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) certificate_refs: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) options: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AllowedRoutes {
    pub(super) namespaces: Namespaces,
    pub(super) kinds: Vec<Kind>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Namespaces {
    pub(super) from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) selector: Option<Box<LabelSelector>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Kind {
    pub(super) group: Option<String>,
    pub(super) kind: String,
}

/// fleetgate only reads the status, so no field is serialized.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    #[serde(skip_serializing)]
    addresses: Vec<Address>,
    #[serde(skip_serializing)]
    conditions: Vec<Condition>,
    #[serde(skip_serializing)]
    listeners: Vec<ListenerStatus>,
}

#[derive(Clone, Debug, Deserialize)]
struct Address {
    r#type: Option<String>,
    value: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ListenerStatus {
    name: String,
    conditions: Vec<Condition>,
}

/// A route's namespace, as `allowedRoutes` sees it.
#[derive(Clone, Copy)]
pub(crate) struct Tenant<'a> {
    pub(crate) is_gateways_own: bool,
    pub(crate) labels: Option<&'a BTreeMap<String, String>>,
}

/// `None` for a Gateway without the annotation.
pub fn mode(gateway: &Listeners) -> Option<Result<Mode, UnknownMode>> {
    gateway.annotations().get(LISTENERS).map(|text| text.parse())
}

pub fn opt_in(gateway: &Listeners) -> Option<Result<OptIn, UnknownMode>> {
    let passes_tls_through = gateway.spec.listeners.iter().any(Listener::passes_tls_through);
    Some(mode(gateway)?.map(|mode| OptIn {
        class: gateway.spec.gateway_class_name.clone(),
        passes_tls_through,
        ..mode.into()
    }))
}

/// The IP addresses and names in the status, sorted.
pub(crate) fn addresses(gateway: &Listeners) -> Vec<String> {
    let all = gateway.status.iter().flat_map(|status| &status.addresses);
    let usable = all.filter(|it| matches!(it.r#type.as_deref(), None | Some("IPAddress" | "Hostname")));
    let addresses: BTreeSet<&String> = usable.map(|address| &address.value).collect();
    addresses.into_iter().take(MAX_ADDRESSES).cloned().collect()
}

/// Whether each listener is programmed. The object's own conditions count only for a listener that has none, since one
/// bad listener makes Traefik refuse the whole Gateway while it serves the others.
pub(crate) fn programmed(object: &Listeners) -> Vec<Verdict> {
    let judge = |conditions| {
        verdict(conditions, object.metadata.generation, "Programmed", &["Accepted", "ResolvedRefs"])
    };
    let of_listener = |listener: &Listener| {
        let Some(status) = &object.status else { return Verdict::Unsaid };
        match status.listeners.iter().find(|it| it.name == listener.name).map(|it| judge(&it.conditions)) {
            None | Some(Verdict::Unsaid) => judge(&status.conditions),
            // A controller that refuses the whole object may leave the listeners' conditions as they were.
            Some(Verdict::Outdated) => judge(&status.conditions).max(Verdict::Outdated),
            Some(own) => own,
        }
    };
    object.spec.listeners.iter().map(of_listener).collect()
}

impl Spec {
    pub fn hostnames(&self) -> BTreeSet<&str> {
        self.listeners.iter().filter_map(|listener| listener.hostname.as_deref()).collect()
    }

    pub(crate) fn checks_client_certificates(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.get("frontend").is_some())
    }
}

impl Listener {
    pub(crate) fn passes_tls_through(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.mode.as_deref() == Some("Passthrough"))
    }

    pub(crate) fn has_tls(&self) -> bool {
        matches!(self.protocol.as_str(), "HTTPS" | "TLS")
    }

    pub(crate) fn covers(&self, name: &str) -> bool {
        self.hostname.as_ref().is_none_or(|hostname| covers(hostname, name))
    }

    pub(crate) fn can_carry(&self, kind: RouteType) -> bool {
        match self.protocol.as_str() {
            "TLS" => kind == RouteType::TLSRoute,
            "HTTP" | "HTTPS" => kind != RouteType::TLSRoute,
            _ => false,
        }
    }

    /// Whether its protocol and its `allowedRoutes` admit such a route.
    pub(crate) fn allows(&self, kind: RouteType, tenant: Tenant<'_>) -> bool {
        let AllowedRoutes { namespaces, kinds } = &self.allowed_routes;
        let is_selected = || {
            let selector = Selector::try_from(LabelSelector::clone(namespaces.selector.as_ref()?)).ok()?;
            Some(selector.matches(tenant.labels?))
        };
        self.can_carry(kind)
            && (kinds.is_empty() || kinds.iter().any(|allowed| allowed.kind == kind.as_str()))
            && match namespaces.from.as_deref() {
                None | Some("Same") => tenant.is_gateways_own,
                Some("All") => true,
                Some("Selector") => is_selected() == Some(true),
                Some(_) => false,
            }
    }
}
