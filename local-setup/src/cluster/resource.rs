//! The kinds that fleets use, and readers for their JSON.

use anyhow::{Context, Result, ensure};
use data_encoding::BASE64;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Resource {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl Resource {
    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural }
    }

    /// A namespaced CRD for this kind that keeps every field and has no status subresource.
    pub fn schemaless_crd(self) -> Value {
        let (group, version) = self.api_version.split_once('/').unwrap_or_default();
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": group, "scope": "Namespaced", "names": {"kind": self.kind, "plural": self.plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        });
        json!({"metadata": {"name": format!("{}.{group}", self.plural)}, "spec": spec})
    }
}

const FLEETGATE: &str = "fleetgate.dev/v1alpha1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub const CERTIFICATES: Resource = Resource::new(FLEETGATE, "Certificate", "certificates");
pub const CLUSTER_ROLE_BINDINGS: Resource = Resource::new(RBAC, "ClusterRoleBinding", "clusterrolebindings");
pub const CLUSTER_ROLES: Resource = Resource::new(RBAC, "ClusterRole", "clusterroles");
pub const CONFIG_MAPS: Resource = Resource::new("v1", "ConfigMap", "configmaps");
pub const CRDS: Resource =
    Resource::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const DEPLOYMENTS: Resource = Resource::new("apps/v1", "Deployment", "deployments");
pub const DNS_RECORDS: Resource = Resource::new(FLEETGATE, "DNSRecord", "dnsrecords");
pub const ENDPOINT_SLICES: Resource = Resource::new("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
pub const EVENTS: Resource = Resource::new("v1", "Event", "events");
pub const FLEET_WEBHOOKS: Resource = Resource::new(FLEETGATE, "FleetWebhook", "fleetwebhooks");
pub const POLICIES: Resource = Resource::new(FLEETGATE, "SamenessPolicy", "samenesspolicies");
pub const INGRESSES: Resource = Resource::new("networking.k8s.io/v1", "Ingress", "ingresses");
pub const INGRESS_CLASSES: Resource = Resource::new("networking.k8s.io/v1", "IngressClass", "ingressclasses");
pub const LEASES: Resource = Resource::new("coordination.k8s.io/v1", "Lease", "leases");
pub const MANAGED_HOSTS: Resource = Resource::new(FLEETGATE, "ManagedHost", "managedhosts");
pub const MANAGED_ZONES: Resource = Resource::new(FLEETGATE, "ManagedZone", "managedzones");
pub const MUTATING_WEBHOOKS: Resource = Resource::new(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
);
pub const VALIDATING_WEBHOOKS: Resource = Resource::new(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
);
pub const NAME_SERVERS: Resource = Resource::new(FLEETGATE, "NameServer", "nameservers");
pub const ADMISSION_POLICIES: Resource = Resource::new(
    "admissionregistration.k8s.io/v1beta1",
    "MutatingAdmissionPolicy",
    "mutatingadmissionpolicies",
);
pub const ADMISSION_POLICY_BINDINGS: Resource = Resource::new(
    "admissionregistration.k8s.io/v1beta1",
    "MutatingAdmissionPolicyBinding",
    "mutatingadmissionpolicybindings",
);
pub const NAMESPACES: Resource = Resource::new("v1", "Namespace", "namespaces");
pub const ROUTE_SLICES: Resource = Resource::new(FLEETGATE, "RouteSlice", "routeslices");
pub const SECRETS: Resource = Resource::new("v1", "Secret", "secrets");
pub const SERVICE_ACCOUNTS: Resource = Resource::new("v1", "ServiceAccount", "serviceaccounts");
pub const SERVICES: Resource = Resource::new("v1", "Service", "services");
pub const WORKLOAD_CLUSTERS: Resource = Resource::new(FLEETGATE, "WorkloadCluster", "workloadclusters");

/// The elements of an array; none for anything else.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The condition, if it has that status. The error shows all of the object's conditions.
pub fn expect_condition(object: &Value, kind: &str, status: &str) -> Result<Value> {
    let conditions = &object["status"]["conditions"];
    let found = items(conditions).iter().find(|it| it["type"] == kind && it["status"] == status);
    found.cloned().with_context(|| format!("{} has the conditions {conditions}", object["metadata"]["name"]))
}

/// One decoded value of a Secret.
pub fn secret_text(secret: &Value, key: &str) -> Result<String> {
    let encoded = secret["data"][key].as_str().with_context(|| format!("the Secret has no {key}"))?;
    Ok(String::from_utf8(BASE64.decode(encoded.as_bytes())?)?)
}

/// The host that one hub gave an Ingress.
pub fn managed_host(ingress: &Value) -> Result<String> {
    let host = ingress["metadata"]["annotations"]["kuadrant.io/managed-hosts"].as_str();
    let host = host.with_context(|| format!("no managed host on {ingress}"))?;
    ensure!(!host.contains(','), "several managed hosts: {host}");
    Ok(host.into())
}
