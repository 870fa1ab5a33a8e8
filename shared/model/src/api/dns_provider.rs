//! Where a zone's records are published, besides the hub's own name server.

use kube_derive::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// At most one provider is set. With none, only fleetgate's own name servers answer for the zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(crates(kube_core = "::kube_core"))]
#[x_kube(validation = Rule::new(
    "[has(self.rfc2136), has(self.route53), has(self.externalDns), has(self.webhook)].filter(x, x).size() <= 1"
).message("set only one of rfc2136, route53, externalDns and webhook"))]
#[serde(rename_all = "camelCase")]
pub struct DnsProviderSpec {
    /// Dynamic updates, signed with TSIG.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rfc2136: Option<Rfc2136Spec>,
    /// Amazon Route 53.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route53: Option<Route53Spec>,
    /// DNSEndpoints in the hub's namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_dns: Option<ExternalDnsSpec>,
    /// A server that speaks external-dns's provider protocol.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub webhook: Option<DnsWebhookSpec>,
    /// A Secret in the hub's namespace. rfc2136 needs one, with the entry tsig.key. route53 takes one with access-key-id
    /// and secret-access-key, and otherwise uses the hub's own AWS identity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub secret_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rfc2136Spec {
    /// The primary name server, as IP:PORT.
    #[schemars(length(max = 64))]
    pub server: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Route53Spec {
    /// The hosted zone. By default, the one that is named as the zone, or as its closest parent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub zone_id: Option<String>,
    /// Gives records Route 53's own health checks. AWS charges for each.
    #[serde(default)]
    pub health_checks: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExternalDnsSpec {
    /// aws if external-dns writes to Route 53, which takes weights. Otherwise none.
    #[serde(default)]
    pub weights: ExternalDnsWeights,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExternalDnsWeights {
    #[default]
    None,
    Aws,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DnsWebhookSpec {
    /// The provider's URL, such as http://localhost:8888.
    #[schemars(length(max = 2048))]
    pub url: String,
}
