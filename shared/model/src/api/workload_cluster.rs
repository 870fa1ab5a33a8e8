use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube_derive::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Clients, Conditions, Lifecycle};
use crate::{epoch::Epoch, gateway::Gateways, protocol::Delivery, scope::NO_CLASS};

const fn default_weight() -> i32 {
    100
}

const fn default_probes() -> bool {
    true
}

/// How DNS steers traffic to the cluster. Set by the operator.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(crates(kube_core = "::kube_core"))]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "fleetgate.dev",
    version = "v1alpha1",
    kind = "WorkloadCluster",
    doc = "A registered cluster.",
    namespaced,
    category = "fleetgate",
    status = "WorkloadClusterStatus",
    derive = "PartialEq",
    printcolumn(
        name = "Connected",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Connected')].status"
    ),
    printcolumn(
        name = "Webhooks",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='WebhooksSynced')].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Connected')].reason"
    ),
    printcolumn(name = "Weight", type_ = "integer", json_path = ".spec.weight"),
    printcolumn(name = "Drained", type_ = "boolean", json_path = ".spec.drained"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct WorkloadClusterSpec {
    /// The cluster's share of DNS answers, relative to the other clusters of the same priority.
    #[serde(default = "default_weight")]
    #[schemars(range(min = 0, max = 10_000))]
    pub weight: i32,
    /// Only the available clusters with the highest priority get traffic. The others stand by.
    #[serde(default)]
    pub priority: i32,
    /// Takes the cluster out of every DNS answer.
    #[serde(default)]
    pub drained: bool,
    /// Set to false for a cluster that clients can reach but the hub cannot. Its addresses are then never
    /// probed, and stay published.
    #[serde(default = "default_probes")]
    pub probes: bool,
    /// IP addresses or names that replace those of every Ingress and Gateway, for a cluster behind NAT.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 253)))]
    #[x_kube(validation = Rule::new("self.all(a, a.matches('^([0-9A-Za-z][-.0-9A-Za-z]*|[.0-9A-Fa-f]*:[.0-9A-Fa-f]*:[.:0-9A-Fa-f]*)$'))")
        .message("each address is an IP address or a DNS name, without a port"))]
    pub addresses: Vec<String>,
    /// Whom the cluster is nearest to. A client gets the serving clusters that match it most specifically, or all if none does.
    // Shared, because the plan of each host in the cluster holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clients: Option<Arc<Clients>>,
    /// Set by `fleetgate cluster token` for a cluster that an agent serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentAccess>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentAccess {
    /// The SHA-256 of the agent's token.
    #[schemars(regex(pattern = "^[0-9a-f]{64}$"))]
    pub token_hash: String,
}

impl Default for WorkloadClusterSpec {
    fn default() -> Self {
        Self {
            weight: default_weight(),
            priority: 0,
            drained: false,
            probes: default_probes(),
            addresses: Vec::new(),
            clients: None,
            agent: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadClusterStatus {
    /// Connected and WebhooksSynced are always present. DeploysWithoutHub, FeaturesAvailable, Restricted, RemovalWaiting,
    /// WritesSucceed and Orphaned appear only when they apply.
    #[serde(default)]
    pub conditions: Conditions,
    /// The registration Secret, as namespace/name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Identifies the run of `fleetgate cluster add` that wrote the credentials which the conditions describe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added_at: Option<String>,
    /// The cluster's identity: the UID of its kube-system namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_uid: Option<String>,
    /// The hub itself runs in this cluster, so its own Ingress there is exempt from the webhook.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_hub: bool,
    /// The epoch of the last restored hub that wrote to the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<Epoch>,
    /// Set by `fleetgate restore`, and removed at the cluster's next report. Until then its routes are the backup's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_at: Option<Time>,
    /// The version that the cluster's agent last reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_version: Option<String>,
    /// The digest of the caBundle in the cluster's webhook configuration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_bundle_digest: Option<String>,
    /// The revision of each FleetWebhook that the cluster has applied or refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deliveries: Vec<Delivery>,
    /// The IngressClasses of a cloud's load balancer, whose Ingresses must opt in. An empty name stands for the
    /// Ingresses that name no class.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cloud_classes: Vec<String>,
    /// The Gateways that have opted in, by namespace/name. One that is deleted stays while a route names it.
    #[serde(default, skip_serializing_if = "Gateways::is_empty")]
    pub gateways: Gateways,
}

impl WorkloadCluster {
    pub const CONNECTED: &str = "Connected";
    pub const WEBHOOKS_SYNCED: &str = "WebhooksSynced";
    /// The reason of both conditions while another registration serves the same cluster.
    pub const DUPLICATE: &str = "Duplicate";
    pub const FEATURES_AVAILABLE: &str = "FeaturesAvailable";
    pub const WRITES_SUCCEED: &str = "WritesSucceed";
    pub const RESTRICTED: &str = "Restricted";
    /// With the value `cloud`, it says that a cloud's load balancer serves the Ingresses without a class, as on GKE.
    pub const NO_CLASS_LABEL: &str = "fleetgate.dev/no-class";

    pub fn uid_of_cluster(&self) -> Option<&str> {
        self.status.as_ref()?.cluster_uid.as_deref()
    }

    pub fn is_connected(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.conditions.holds(Self::CONNECTED))
    }

    /// Whether another registration serves the same cluster.
    pub fn is_duplicate(&self) -> bool {
        self.condition(Self::WEBHOOKS_SYNCED).is_some_and(|synced| synced.reason == Self::DUPLICATE)
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.get(kind)
    }

    /// False for a cluster whose own team applies the hub's webhook configurations.
    pub fn takes_pushes(&self) -> bool {
        !self.has_label("fleetgate.dev/push-webhooks", "false")
    }

    /// The classes that the cluster has reported as a cloud's, and [`NO_CLASS`] if the operator says so.
    pub fn cloud_classes(&self) -> BTreeSet<String> {
        let reported = self.status.iter().flat_map(|status| status.cloud_classes.iter().cloned());
        reported.chain(self.has_label(Self::NO_CLASS_LABEL, "cloud").then(|| NO_CLASS.into())).collect()
    }

    pub fn gateways(&self) -> Gateways {
        self.status.as_ref().map(|status| status.gateways.clone()).unwrap_or_default()
    }

    fn has_label(&self, key: &str, value: &str) -> bool {
        let found = self.metadata.labels.as_ref().and_then(|labels| labels.get(key));
        found.is_some_and(|found| found.eq_ignore_ascii_case(value))
    }

    /// When the hub was restored, if it still waits for this cluster's first report since then. One whose Secret
    /// is gone cannot report.
    pub fn awaited_since(&self) -> Option<&Time> {
        self.status
            .as_ref()?
            .restored_at
            .as_ref()
            .filter(|_| self.is_served() && !self.spec.drained && !self.awaits_removal())
    }

    pub fn holds_hub(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.holds_hub)
    }

    /// A restricted cluster keeps the hosts that it has, and gets no new ones.
    pub fn is_restricted(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.conditions.holds(Self::RESTRICTED))
    }

    pub fn lifecycle(&self) -> Lifecycle {
        let stored = self.status.as_ref().map_or(Lifecycle::Registered, WorkloadClusterStatus::lifecycle);
        if self.is_revoked() { Lifecycle::Orphaned } else { stored }
    }

    pub fn is_orphaned(&self) -> bool {
        self.lifecycle() == Lifecycle::Orphaned
    }

    /// Whether the cluster is still registered. False as soon as its deregistration starts.
    pub fn is_served(&self) -> bool {
        self.lifecycle() == Lifecycle::Registered
    }
}
