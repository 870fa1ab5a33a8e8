use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube_derive::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Conditions;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(crates(kube_core = "::kube_core"))]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "fleetgate.dev",
    version = "v1alpha1",
    kind = "DNSRecord",
    doc = "One managed host: who owns it, and the addresses that it resolves to.",
    namespaced,
    category = "fleetgate",
    status = "DNSRecordStatus",
    derive = "PartialEq",
    printcolumn(name = "Owner", type_ = "string", json_path = ".spec.ownerNamespace"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct DNSRecordSpec {
    /// The workload namespace that may use the host: "NAMESPACE@CLUSTER" for an isolated one, and
    /// "(hub)" for the hub's own Ingress.
    #[schemars(length(min = 1, max = 317))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a host cannot change its owner"))]
    pub owner_namespace: String,
    /// One endpoint for each published cluster and record type.
    #[serde(default)]
    pub endpoints: Vec<Endpoint>,
}

/// One cluster's addresses of one record type. The fields are those of an external-dns endpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub dns_name: String,
    /// The IP addresses.
    // They are strings, so that one mistyped address does not make the whole list of DNSRecords fail to parse.
    pub targets: Vec<String>,
    pub record_type: RecordType,
    #[serde(rename = "recordTTL")]
    #[schemars(with = "i32", range(min = 0))]
    pub record_ttl: u32,
    /// The name of the cluster.
    pub set_identifier: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub provider_specific: Vec<ProviderProperty>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RecordType {
    A,
    #[serde(rename = "AAAA")]
    Aaaa,
}

impl RecordType {
    pub fn of(address: &IpAddr) -> Self {
        if address.is_ipv4() { Self::A } else { Self::Aaaa }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProviderProperty {
    pub name: String,
    pub value: String,
}

impl DNSRecord {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.get(kind)
    }

    pub fn withheld(&self) -> impl Iterator<Item = &Withheld> {
        self.status.iter().flat_map(|status| &status.withheld)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DNSRecordStatus {
    /// Ready is true when the certificate is issued, its key is copied and the host is published. Healthy,
    /// CustomHostsReady, ProviderSynced and SteeringApplied appear only when they apply.
    #[serde(default)]
    pub conditions: Conditions,
    /// When the last Ingress stopped using the host. The host is released once the hub's retention period has passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unused_since: Option<Time>,
    /// The cluster whose webhook call reserved the host. It is cleared once an Ingress is seen to use the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved_by: Option<String>,
    /// In a shared zone: the hub has found the name free, and has given it to its owner.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub given: bool,
    /// The clusters that use the host but are not in its endpoints, each with the reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<Withheld>,
    /// The published clusters, if a client's answer depends on which of them is nearest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nearest: Vec<NearestNote>,
    /// Clusters that were serving the host when a ForeignRule, TlsNotServed, SplitHost or NotAttached problem was found. They keep
    /// serving it until a cluster without such a problem takes over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_resorts: Vec<LastResort>,
    /// Protected Ingresses whose deletion was just allowed. They no longer count as serving.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deletions: Vec<Deletion>,
    /// The addresses that have answered a probe, or are failing one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<ProbeNote>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub custom_hosts: Vec<CustomHost>,
    /// Custom hosts that were once verified and whose DNS may still point at this host. While there are any,
    /// a chosen host is not released.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proven_domains: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NearestNote {
    pub cluster: String,
    /// The first few entries of the cluster's spec.clients.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clients: Option<String>,
    /// All if the cluster serves each IP family that it has. OneFailed if all its addresses of one family are
    /// withdrawn. StandIn if it only serves a family that has failed in the other clusters.
    pub families: Families,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Families {
    All,
    OneFailed,
    StandIn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProbeNote {
    /// The IP address and port.
    pub address: String,
    /// The name of the load balancer, if the address comes from one. Its next addresses start with this health.
    #[serde(default, rename = "loadBalancer", skip_serializing_if = "Option::is_none")]
    pub load_balancer: Option<String>,
    /// True if the address has ever accepted a connection. One that never has is left out of DNS only while
    /// another address of the same IP family passes its probes.
    pub answered: bool,
    /// True if the server at the address has ever responded after accepting a connection. From then on, a
    /// connection that gets no response counts as a failure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reacted: bool,
    /// Why the address fails its probes. It is withdrawn from DNS, unless every address fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CustomHost {
    pub name: String,
    /// True if the name's DNS points at this managed host. The name is then reserved for this host's owner.
    pub verified: bool,
    /// True if the name's _acme-challenge record is a CNAME to that of this managed host.
    pub delegated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastResort {
    pub cluster: String,
    /// The cluster's UID, so that a later cluster of the same name does not inherit this entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_uid: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Deletion {
    pub uid: String,
    pub until: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Withheld {
    pub cluster: String,
    /// One of Policy, ForeignRule, KeyWithheld, KeyPending, KeyNotCopied, NotAdopted, TlsNotServed, SplitHost, NoAddress,
    /// NotAttached, NameNotGiven, Drained, Standby, NoWeight, Unhealthy, NeverAnswered or NoEndpoints.
    pub reason: String,
    pub message: String,
    /// Where the cluster could take over, if the reason is Standby, NoWeight or NoEndpoints.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
}
