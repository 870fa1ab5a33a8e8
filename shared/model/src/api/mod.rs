//! The kinds of `fleetgate.dev/v1alpha1`. ManagedHosts live in workload clusters, and all others in the hub's namespace.

#![expect(unreachable_pub, reason = "kube's schema derive repeats each spec inside a function")]
#![expect(clippy::duplicated_attributes, reason = "printer columns share their types")]

mod certificate;
mod clients;
mod condition;
mod dns_provider;
mod dns_record;
mod fleet_webhook;
mod lifecycle;
mod managed_host;
mod name_server;
mod route_slice;
mod sameness_policy;
mod selector;
mod workload_cluster;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_core::CustomResourceExt;

pub use self::{
    certificate::{AcmeOrder, Certificate, CertificateSpec, CertificateStatus, IssuerRef, RenewalInfo},
    clients::{Clients, Network},
    condition::{Conditions, Finding},
    dns_provider::{
        DnsProviderSpec, DnsWebhookSpec, ExternalDnsSpec, ExternalDnsWeights, Rfc2136Spec, Route53Spec,
    },
    dns_record::{
        CustomHost, DNSRecord, DNSRecordSpec, DNSRecordStatus, Deletion, Endpoint, Families, LastResort,
        NearestNote, ProbeNote, ProviderProperty, RecordType, Withheld,
    },
    fleet_webhook::{
        ClusterFailure, FleetWebhook, FleetWebhookSpec, FleetWebhookStatus, Halt, Revision, Rollout,
        RolloutPolicy, WebhookEndpoint, WebhookEntry,
    },
    lifecycle::Lifecycle,
    managed_host::{ManagedHost, ManagedHostSpec, ManagedHostStatus},
    name_server::{NameServer, NameServerSpec, NameServerStatus},
    route_slice::{RouteSlice, RouteSliceSpec},
    sameness_policy::{SamenessPolicy, SamenessPolicySpec, SamenessPolicyStatus},
    selector::ClusterSelector,
    workload_cluster::{AgentAccess, WorkloadCluster, WorkloadClusterSpec, WorkloadClusterStatus},
};

/// The kinds in the hub's namespace.
pub fn definitions() -> Vec<CustomResourceDefinition> {
    vec![
        whole(Certificate::crd()),
        whole(DNSRecord::crd()),
        FleetWebhook::crd(),
        NameServer::crd(),
        RouteSlice::crd(),
        SamenessPolicy::crd(),
        WorkloadCluster::crd(),
    ]
}

pub fn managed_host_definition() -> CustomResourceDefinition {
    whole(ManagedHost::crd())
}

/// Drops the status subresource of a kind that only the hub writes. Spec and status then change in
/// one write, and a restored backup keeps both.
fn whole(mut definition: CustomResourceDefinition) -> CustomResourceDefinition {
    for version in &mut definition.spec.versions {
        version.subresources = None;
    }
    definition
}
