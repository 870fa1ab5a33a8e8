//! What the hub and one cluster's sync loop tell each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube_core::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    digest,
    epoch::Epoch,
    gateway::Gateways,
    host_naming::Host,
    ownership::{Component, HubId},
    route::{Cause, Route},
    route_type::RouteType,
    scope::{Coverage, Scope},
    webhook::Configuration,
};

/// A cluster's observed state. It is sent only after every list is complete, so a route that it lacks has
/// been deleted, unless its kind is in `unread`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub routes: Vec<Route>,
    /// The kinds of which nothing is known now. The hub keeps the routes of those that it has.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unread: BTreeSet<RouteType>,
    /// As in [`Scope::gateways`]. Absent while they cannot be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateways: Option<Gateways>,
    pub webhook: WebhookState,
    /// The digest of the caBundle that the cluster's configuration holds.
    pub ca_bundle: Option<String>,
    /// The epoch that the cluster's configuration holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<Epoch>,
    pub deliveries: Vec<Delivery>,
    /// Whether the hub runs in this cluster, which is so if it has the Secret in [`Assignment::hub_marker`].
    pub holds_hub: Option<bool>,
    /// Each feature that is off in this cluster, with the right or the CRD that it lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features_off: Vec<String>,
    /// As in [`Scope::cloud_classes`]. Absent while the account may not watch the classes.
    pub cloud_classes: Option<BTreeSet<String>>,
    /// Absent while it is not known, or the policy is being repaired.
    pub admission_policy: Option<PolicyState>,
    /// An object that the sync loop keeps failing to write, with the cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_failure: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum WebhookState {
    /// Not known yet, or being repaired.
    #[default]
    Pending,
    /// A dry-run Ingress came back mutated.
    Working,
    Failing(String),
}

/// The state of the MutatingAdmissionPolicy that keeps a route's host while the hub is down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PolicyState {
    /// A dry run came back with the policy's mark.
    Working,
    /// The API server has no such API.
    NotServed,
    /// The account may not watch the policies or their bindings.
    Forbidden,
    /// [`Desired::admission_policy`] is false.
    NotWanted,
    /// The cluster's own team applies the admission configuration.
    NotPushed,
    Failing(String),
}

/// The result of writing one revision of a FleetWebhook to a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    /// The name of the webhook configurations in the cluster.
    pub name: String,
    pub revision: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The hub's desired state for a cluster. It may be incomplete, so the sync loop leaves alone whatever it
/// does not mention.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Desired {
    /// The sync loop is idle without an assignment, and starts over when it changes.
    pub assignment: Option<Arc<Assignment>>,
    /// The hub's epoch. The sync loop writes nothing to a cluster that holds a later one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<Epoch>,
    /// An epoch that the cluster has reported and the hub has not signed. The sync loop disregards it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forged_epoch: Option<Epoch>,
    pub own_webhooks: OwnWebhooks,
    /// Whether the cluster should have the MutatingAdmissionPolicy. `None` leaves it as it is.
    pub admission_policy: Option<bool>,
    /// The FleetWebhooks' configurations. If present, the list is complete: any other with the hub's label is
    /// deleted, except the hub's own and those in `undecided_webhooks`.
    pub fleet_webhooks: Option<Vec<Arc<Configuration>>>,
    /// The names of configurations that stay as they are although `fleet_webhooks` lacks them.
    pub undecided_webhooks: Vec<String>,
    /// The operator has given the cluster's addresses, so its Ingresses need none.
    pub has_fixed_addresses: bool,
    /// Whether each namespace gets the host that it asks for, keyed by [`placement`].
    pub grants: BTreeMap<String, Grant>,
    /// What the users of a host have to do, keyed by [`placement`]. The sync loop writes these as Events.
    pub notices: BTreeMap<String, Vec<String>>,
    /// Keyed by [`placement`]. Hosts with the default terms are omitted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub terms: BTreeMap<String, Terms>,
    /// What the hub has found of each copy that its host's owner has in the cluster, keyed by [`placement`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub copies: BTreeMap<String, CopyState>,
}

/// The hub's part of a ManagedHost's conditions. It names no other cluster or namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyState {
    /// Why the copy could not serve a request, apart from its endpoints.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unready: Option<Box<Cause>>,
    /// Why the copy is not in the host's answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unpublished: Option<Box<Cause>>,
    /// The cluster's probes, or this copy's, are turned off.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unprobed: bool,
    /// Its health path has not been fetched yet, so `unready` says nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub untried: bool,
    /// The copy has a weight of its own, which a DNS provider or a secondary cannot follow.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignores_weight: bool,
}

/// What the sync loop needs to decide whether another namespace's rule blocks a host's key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    /// The host's verified custom hosts. This cluster's Ingress may not list them all.
    pub custom_hosts: Vec<String>,
    /// No other cluster can take the host over, so this one gets the key in spite of a foreign rule.
    pub is_last_resort: bool,
}

/// Which hub a sync loop works for, and which routes it manages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub hub: HubId,
    pub scope: Scope,
    pub hub_marker: Option<HubMarker>,
}

impl Assignment {
    /// The name of the dry-run Ingress that checks the webhook.
    pub fn probe_name(&self) -> String {
        format!("fleetgate-probe-{}", self.hub)
    }

    /// The component label on the Secrets that the sync loop writes.
    pub fn key_component(&self) -> Component {
        match self.scope.coverage {
            Coverage::Workloads { .. } => Component::Key,
            Coverage::HubIngress { .. } => Component::HubKey,
        }
    }
}

/// A Secret by which a sync loop recognises the hub's own cluster. Another cluster could have a Secret of the
/// same name, but not with the same UID.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HubMarker {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// The configurations that send the cluster's Ingresses to the hub.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OwnWebhooks {
    #[default]
    Unknown,
    /// The hub has no webhook URL. Holds the reason.
    Unavailable(String),
    Pushed(Vec<Arc<Configuration>>),
    /// The cluster's own team applies the configurations, and the sync loop only checks that they work.
    Observed,
}

/// The hub's answer to a namespace that asks for a host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Grant {
    /// The key is absent while it is being issued, and when none is needed.
    Granted(Option<Arc<KeyPair>>),
    Refused(String),
}

/// `<namespace>/<host>`, which identifies a host in a namespace and is also the path of its TLS Secret.
pub fn placement(namespace: &str, host: &Host) -> String {
    format!("{namespace}/{host}")
}

/// The contents of a TLS Secret, in PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyPair {
    pub certificate: String,
    pub key: String,
    pub ca: Arc<str>,
}

impl KeyPair {
    pub fn from_secret(secret: &Secret) -> Self {
        let bytes =
            |key: &str| secret.data.as_ref().and_then(|data| data.get(key)).map(|entry| entry.0.clone());
        let text = |key: &str| String::from_utf8(bytes(key).unwrap_or_default()).unwrap_or_default();
        Self { certificate: text("tls.crt"), key: text("tls.key"), ca: text("ca.crt").into() }
    }

    pub fn to_secret(&self, metadata: ObjectMeta) -> Secret {
        let entries = [("tls.crt", &*self.certificate), ("tls.key", &self.key), ("ca.crt", &self.ca)];
        let data = entries.into_iter().filter(|(_, pem)| !pem.is_empty());
        Secret {
            metadata,
            type_: Some("kubernetes.io/tls".into()),
            data: Some(data.map(|(key, pem)| (key.to_owned(), ByteString(pem.into()))).collect()),
            ..Secret::default()
        }
    }

    pub fn digest(&self) -> String {
        digest::of(&[self.certificate.as_bytes(), self.key.as_bytes(), self.ca.as_bytes()])
    }
}

impl fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyPair").finish_non_exhaustive()
    }
}
