//! The ListenerSet or Gateway that fleetgate keeps for a host, beside its routes and its key.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    GROUP, Mode,
    listeners::{AllowedRoutes, Kind, Listener, Namespaces, Spec, Tls},
    route::ParentRef,
};
use crate::{digest, ownership::DEFAULT_INSTANCE, route_type::RouteType};

/// Matches the name of any instance's object.
pub(super) const ANY_PATTERN: &str = "^fleetgate-[0-9a-f]{16}(-.+)?$";

/// A kind that holds listeners.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Holder {
    Gateway,
    ListenerSet,
}

impl Holder {
    pub(crate) const BOTH: [Self; 2] = [Self::Gateway, Self::ListenerSet];

    pub(crate) fn of(mode: Mode) -> Option<Self> {
        match mode {
            Mode::ListenerSet => Some(Self::ListenerSet),
            Mode::Gateway => Some(Self::Gateway),
            Mode::External => None,
        }
    }

    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Gateway => "Gateway",
            Self::ListenerSet => "ListenerSet",
        }
    }
}

/// The Gateway is part of the name, so that a route cannot get onto one Gateway by being accepted by another.
pub(crate) fn name(instance: &str, host: &str, gateway: &str) -> String {
    format!("fleetgate-{}{}", digest::of(&[host.as_bytes(), gateway.as_bytes()]), suffix(instance))
}

pub(super) fn pattern(instance: &str) -> String {
    format!("^fleetgate-[0-9a-f]{{16}}{}$", suffix(instance))
}

fn suffix(instance: &str) -> String {
    if instance == DEFAULT_INSTANCE { String::new() } else { format!("-{instance}") }
}

/// The instance whose object has such a name.
pub(super) fn instance_of(name: &str) -> Option<&str> {
    let (hash, rest) = name.strip_prefix("fleetgate-")?.split_at_checked(digest::LENGTH)?;
    let instance = if rest.is_empty() { Some(DEFAULT_INSTANCE) } else { rest.strip_prefix('-') };
    instance.filter(|_| hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// The spec without its listeners. `parent` is the Gateway's, and `gateway` its `namespace/name`.
pub(crate) fn spec(holder: Holder, gateway: &str, parent: &Spec) -> Spec {
    let (namespace, name) = gateway.split_once('/').unwrap_or_default();
    match holder {
        Holder::Gateway => Spec { gateway_class_name: parent.gateway_class_name.clone(), ..Spec::default() },
        Holder::ListenerSet => Spec {
            parent_ref: Some(ParentRef::to(Holder::Gateway, Some(namespace), name)),
            ..Spec::default()
        },
    }
}

/// Adds a listener for `hostname` that is like the Gateway's `model`, or lets the one that is there take `kind` too. It
/// spells out the API server's defaults, so that a stored one can be compared with it.
pub(crate) fn add_listener(spec: &mut Spec, model: &Listener, hostname: &str, secret: &str, kind: RouteType) {
    let name = listener_name(model, hostname);
    let mut kinds = BTreeSet::from([Kind { group: Some(GROUP.into()), kind: kind.to_string() }]);
    if let Some(at) = spec.listeners.iter().position(|it| it.name == name) {
        kinds.extend(spec.listeners.remove(at).allowed_routes.kinds);
    }
    let mut tls = Tls { options: model.tls.as_ref().and_then(|it| it.options.clone()), ..Tls::default() };
    if model.passes_tls_through() {
        tls.mode = Some("Passthrough".into());
    } else {
        let key: Value = serde_json::json!({"group": "", "kind": "Secret", "name": secret});
        (tls.mode, tls.certificate_refs) = (Some("Terminate".into()), vec![key]);
    }
    let namespaces = Namespaces { from: Some("Same".into()), selector: None };
    spec.listeners.push(Listener {
        name,
        hostname: Some(hostname.into()),
        port: model.port,
        protocol: model.protocol.clone(),
        tls: Some(tls),
        allowed_routes: AllowedRoutes { namespaces, kinds: kinds.into_iter().collect() },
    });
    spec.listeners.sort_by(|one, other| one.name.cmp(&other.name));
}

pub(crate) fn listener_name(model: &Listener, hostname: &str) -> String {
    format!("{}-{}-{}", model.protocol.to_ascii_lowercase(), model.port, digest::of(&[hostname.as_bytes()]))
}
