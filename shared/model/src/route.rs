//! The summary of a route that a cluster reports and the hub plans with.

use std::{collections::BTreeSet, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    annotation::{SHARED_WITH, STANDBY},
    host_naming::{Host, Zone},
    route_type::RouteType,
    steering::{NoEndpoints, Steering},
};

/// The most addresses that are read from a route's status.
pub const MAX_ADDRESSES: usize = 64;
pub const MAX_CUSTOM_HOSTS: usize = 10;
/// The most custom hosts of one managed host, across all of its Ingresses. One certificate names them all.
pub const MAX_CUSTOM_HOSTS_PER_HOST: usize = 25;
pub const MAX_SHARED_WITH: usize = 20;
pub const MAX_FOREIGN_RULES: usize = 100;
/// A route's own custom hosts, and those that its host may have from others.
pub const MAX_MISSING_RULES: usize = MAX_CUSTOM_HOSTS + MAX_CUSTOM_HOSTS_PER_HOST;
const MAX_PATH: usize = 256;

/// One managed route in one cluster. The host is not stored, because the hub computes it from these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    /// If absent, it is an Ingress.
    #[serde(default, skip_serializing_if = "RouteType::is_ingress")]
    pub kind: RouteType,
    pub namespace: String,
    pub name: String,
    /// The object's UID. If an object has several routes, the additional ones add a suffix.
    pub uid: String,
    /// The label in the default zone, or the full name, that the route chose. If absent, the host is derived from the namespace and name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen: Option<String>,
    /// The zone of a derived host, unless it is the default one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Zone>,
    /// True if `zone` is only where a new host would go, so that one which exists elsewhere counts. It is never stored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub zone_is_open: bool,
    /// True if the route has a rule for the host without asking for it as its managed host. That only keeps
    /// the name reserved for its owner.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mention: bool,
    /// True if a SamenessPolicy isolates the namespace, so that this route is for a host private to this cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub isolated: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub namespace_terminating: bool,
    /// Whether the stored route serves the host. False until it is adopted.
    pub live: bool,
    pub key: KeyState,
    /// A digest of the cluster's copy of the key. Absent if there is no copy, or its digest is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_digest: Option<String>,
    /// IP addresses and names from the load-balancer status.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
    /// When the route's load-balancer status became empty. While this is set, addresses holds the last known ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub emptied_at: Option<Time>,
    /// The health check. If absent, it is a TCP probe on port 443. It is always set for a route that needs no key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthCheck>,
    #[serde(default, skip_serializing_if = "Steering::is_default")]
    pub steering: Steering,
    /// Set while the route's backends have no ready endpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_endpoints: Option<NoEndpoints>,
    /// True while the cluster has not read the backends' endpoints. It is only reported, and never stored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub awaits_endpoints: bool,
    /// Why no listener of the route's Gateway serves it under the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unattached: Option<Cause>,
    /// True while a status that `unattached` depends on is of an older generation. It is only reported, and never stored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub awaits_status: bool,
    /// For the ManagedHost. It is neither sent nor stored, or each edit of the route would cost the hub a write.
    #[serde(skip)]
    pub generation: Option<i64>,
    /// Names outside the zone that the route asks for, whether verified or not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub custom_hosts: Vec<String>,
    /// The other namespaces that may have rules for the host and its custom hosts in this cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_with: Vec<String>,
    /// Rules for the host or its custom hosts in this cluster, from namespaces that the host is not shared with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_rules: Vec<ForeignRule>,
    /// Set by the hub if a foreign rule has contested the host ever since this route was first reported.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub always_contested: bool,
    /// Why the controller does not serve the host with its certificate, although the key is there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_problem: Option<String>,
    /// Set by the hub when the cluster's copy of the key is first reported gone, until there is one again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_missing_since: Option<Time>,
    /// The host's custom hosts that no rule in this cluster matches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_rules: Vec<String>,
    /// Set if a route of another class or kind has the same host in this cluster, and its load balancer comes first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Split {
    /// The name of the other route.
    pub yields_to: String,
    /// The kind of the other route. If absent, it is an Ingress.
    #[serde(default, skip_serializing_if = "RouteType::is_ingress")]
    pub kind: RouteType,
    /// True if this route has paths that the other one's load balancer lacks.
    pub has_own_paths: bool,
}

impl Split {
    /// Whether these are the addresses of two load balancers. Two classes may have the same one. If they only share a
    /// node, the other nodes still lack some paths.
    pub fn are_apart(some: &[String], others: &[String]) -> bool {
        !some.is_empty() && !others.is_empty() && BTreeSet::from_iter(some) != BTreeSet::from_iter(others)
    }

    /// The cause and the remedy, for the route that yields.
    pub fn explain(&self, route: &Route) -> String {
        let effect = if self.has_own_paths {
            "each with only its own paths".into()
        } else {
            let first =
                if self.kind == route.kind { self.yields_to.clone() } else { format!("the {}", self.kind) };
            format!("and only that of {first} is published")
        };
        let (both, remedy) = if self.kind == route.kind {
            let both = format!("the {} {} and {}", self.kind.plural(), self.yields_to, route.name);
            (both, "give them one class and load balancer, or a host each".into())
        } else {
            let both = format!("the {} {} and the {} {}", self.kind, self.yields_to, route.kind, route.name);
            (
                both,
                format!(
                    "to move from one to the other, set {STANDBY} on the old one, and delete it after the TTL"
                ),
            )
        };
        format!("{both} share the host but have different load balancers, {effect}; {remedy}")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ForeignRule {
    pub namespace: String,
    /// The rule's host, which may be a wildcard.
    pub host: String,
}

impl ForeignRule {
    pub fn is_wildcard(&self) -> bool {
        self.host.starts_with('*')
    }

    /// Whether the rule keeps its cluster from serving `host`. A rule for a custom host does so only once that
    /// name is verified, and a wildcard never does.
    pub fn contests(&self, host: &Host, is_verified: impl Fn(&String) -> bool) -> bool {
        self.host == host.as_str() || is_verified(&self.host)
    }
}

impl fmt::Display for ForeignRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { namespace, host } = self;
        write!(
            f,
            "the namespace {namespace} has a rule for {host}, which the Ingress controller could serve under this \
             host's certificate; remove that rule, or name {namespace} in the annotation {SHARED_WITH}"
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct HealthCheck {
    /// The path for an HTTP probe, which runs in addition to the TCP probe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[schemars(with = "i32", range(min = 1, max = 65_535))]
    pub port: u16,
    /// True to probe with HTTP instead of HTTPS.
    pub plain: bool,
    /// True to probe port 80 instead, at an address where the configured port has never answered.
    #[serde(default, rename = "orPort80", skip_serializing_if = "std::ops::Not::not")]
    pub or_port_80: bool,
    /// True if the TCP probe sends nothing, because the protocol at the port is not known.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub silent: bool,
    /// True to send no probe at all.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub off: bool,
}

impl Default for HealthCheck {
    fn default() -> Self {
        Self { path: None, port: 443, plain: false, or_port_80: false, silent: false, off: false }
    }
}

impl HealthCheck {
    pub fn is_valid(&self) -> bool {
        let is_path = |path: &String| {
            path.starts_with('/')
                && path.len() <= MAX_PATH
                // `PathAndQuery` would accept a fragment and silently drop it.
                && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#')
                && path.parse::<http::uri::PathAndQuery>().is_ok()
        };
        self.port > 0 && self.path.iter().all(is_path)
    }
}

/// The state of the host's TLS Secret beside the route.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum KeyState {
    /// TLS terminates elsewhere, or the route brings its own Secret.
    NotNeeded,
    /// The Secret does not exist yet, and no attempt to write it has failed.
    #[default]
    Pending,
    Copied,
    /// A Secret of that name exists and is not fleetgate's.
    Foreign,
    /// The cluster refused the write.
    Failed,
    /// The hub does not give this namespace the key.
    Withheld,
}

/// The reason of a condition that is false, and a message with the remedy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub reason: String,
    pub message: String,
}

impl Cause {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}
