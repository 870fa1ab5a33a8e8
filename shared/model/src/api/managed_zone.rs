use kube_derive::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Conditions, DnsProviderSpec};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(crates(kube_core = "::kube_core"))]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "fleetgate.dev",
    version = "v1alpha1",
    kind = "ManagedZone",
    doc = "A further zone of the hub, beside that of --zone.",
    namespaced,
    category = "fleetgate",
    status = "ManagedZoneStatus",
    derive = "PartialEq",
    printcolumn(name = "Domain", type_ = "string", json_path = ".spec.domain"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
    ),
    printcolumn(
        name = "Delegated",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Delegated')].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct ManagedZoneSpec {
    /// Such as example.org. For another domain, make another ManagedZone.
    #[schemars(length(max = 253))]
    pub domain: String,
    /// The namespaces that may get hosts here: names, or globs with * and ?. By default all may. A shared zone needs it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(max = 63)))]
    pub namespaces: Vec<String>,
    /// The Ingress or Gateway classes whose new derived hosts go here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20), inner(length(max = 253)))]
    pub classes: Vec<String>,
    /// As --issuer takes it. By default builtin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 600))]
    pub issuer: Option<String>,
    /// How long resolvers may keep an answer, such as 60s. By default the hub's --dns-ttl.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 20))]
    pub ttl: Option<String>,
    #[serde(default)]
    pub dns_provider: DnsProviderSpec,
    /// Others have names here too. The hub guards and writes only those that it has given out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// One certificate for all hosts directly under the domain. Whoever has the key of one can then pose as any.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wildcard: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedZoneStatus {
    /// Ready is true when this spec is in force and its provider works. Delegated says whether DNS leads to the zone's
    /// servers. Others appear only when they apply.
    pub conditions: Conditions,
    pub observed_generation: i64,
}

impl ManagedZone {
    pub const READY: &str = "Ready";
    pub const DELEGATED: &str = "Delegated";
}
