//! The desired state of one cluster apart from its hosts' keys: its scope and its webhook configurations.

use std::sync::Arc;

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{MatchCondition, MutatingWebhook, WebhookClientConfig},
};
use kube_core::ResourceExt;
use model::{
    annotation::COMPONENT,
    api::{FleetWebhook, FleetWebhookSpec, SamenessPolicy, WebhookEntry, WorkloadCluster},
    ownership::HubId,
    protocol::{Assignment, Desired, OwnWebhooks},
    scope::Scope,
    webhook::{
        Configuration, Kind, REVISION_ANNOTATION, cel_annotation,
        exemptions::{SYSTEM_NAMESPACES, fails_closed, named_vital_resource},
    },
};
use serde::{Deserialize, Serialize};

use crate::{
    rollout::{is_undecided, revision_for},
    sameness,
};

/// The placeholder in the URLs of a [`WebhookConfig`] for the part that differs between clusters.
pub const CALLER: &str = "{cluster}/{token}";

/// The hub's own webhook configurations. Only the leader writes them, and every replica passes them on
/// unchanged, so old and new replicas do not overwrite each other during an upgrade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WebhookConfig {
    Configurations(Vec<Configuration>),
    /// There are none to give. Holds the cause and the remedy. Clusters keep the configurations that they have.
    Unavailable(String),
}

impl WebhookConfig {
    pub fn for_cluster(&self, cluster: &WorkloadCluster, token: &str) -> OwnWebhooks {
        let caller = format!("{}/{token}", cluster.name_any());
        let addressed = |mut configuration: Configuration| {
            for entry in &mut configuration.webhooks {
                entry.client_config.url =
                    entry.client_config.url.as_ref().map(|url| url.replace(CALLER, &caller));
                if let Some(namespace) = hubs_namespace_in(cluster) {
                    let exemption = not_the_hubs_ingress(namespace, configuration.kind);
                    entry.match_conditions.get_or_insert_default().push(exemption);
                }
            }
            Arc::new(configuration)
        };
        match self {
            Self::Configurations(all) => OwnWebhooks::Pushed(all.iter().cloned().map(addressed).collect()),
            Self::Unavailable(cause) => OwnWebhooks::Unavailable(cause.clone()),
        }
    }
}

/// The hub's scope as it applies in one cluster.
pub fn scope_in<'a>(
    cluster: &WorkloadCluster,
    hubs: &Scope,
    policies: impl Iterator<Item = &'a SamenessPolicy>,
) -> Scope {
    Scope {
        sameness: sameness::of_cluster(cluster, policies),
        cloud_classes: cluster.cloud_classes(),
        gateways: cluster.gateways(),
        ..hubs.clone()
    }
}

/// The cluster's desired state, without the per-host parts or an agent's [`own_webhooks`].
/// `token` is the one in its webhook's URL.
pub fn desired(
    assignment: Arc<Assignment>,
    cluster: &WorkloadCluster,
    config: Option<&WebhookConfig>,
    token: &str,
    fleet_webhooks: &[&FleetWebhook],
) -> Desired {
    let instance = &assignment.scope.instance;
    // Thousands of agents' copies would be a large part of the hub's memory, so each is made for its download.
    let own_webhooks = if cluster.spec.agent.is_some() {
        OwnWebhooks::Unknown
    } else {
        own_webhooks(cluster, config, token)
    };
    let due = fleet_webhooks.iter().flat_map(|it| of_fleet_webhook(&assignment.hub, instance, it, cluster));
    let delivered = cluster.takes_pushes().then(|| due.collect());
    let undecided = fleet_webhooks.iter().filter(|webhook| is_undecided(webhook, cluster));
    Desired {
        admission_policy: config.filter(|_| cluster.takes_pushes()).and_then(wants_admission_policy),
        own_webhooks,
        fleet_webhooks: delivered,
        undecided_webhooks: undecided.map(|webhook| delivered_as(instance, webhook)).collect(),
        has_fixed_addresses: !cluster.spec.addresses.is_empty(),
        assignment: Some(assignment),
        ..Desired::default()
    }
}

pub fn own_webhooks(cluster: &WorkloadCluster, config: Option<&WebhookConfig>, token: &str) -> OwnWebhooks {
    if !cluster.takes_pushes() {
        return OwnWebhooks::Observed;
    }
    config.map(|config| config.for_cluster(cluster, token)).unwrap_or_default()
}

/// The policy comes with the hub's own webhook configurations, unless those refuse every write while the hub is down.
fn wants_admission_policy(config: &WebhookConfig) -> Option<bool> {
    let WebhookConfig::Configurations(configurations) = config else { return None };
    Some(!configurations.iter().any(Configuration::needs_the_hub_for_every_write))
}

/// The hub's namespace, if the hub runs in this cluster. In any other, a namespace of that name may be a tenant's.
fn hubs_namespace_in(cluster: &WorkloadCluster) -> Option<&str> {
    cluster.metadata.namespace.as_deref().filter(|_| cluster.holds_hub())
}

/// Exempts the hub's own Ingress from the webhook, so that it can still be edited when the hub is broken.
fn not_the_hubs_ingress(namespace: &str, kind: Kind) -> MatchCondition {
    // The validating configuration handles deletions, which have only an `oldObject`.
    let object = if kind == Kind::Validating { "oldObject" } else { "object" };
    let component = cel_annotation(object, COMPONENT);
    MatchCondition {
        name: "not-the-hubs-ingress".into(),
        expression: format!("!(request.namespace == '{namespace}' && {component} == 'webhook')"),
    }
}

pub fn delivered_as(instance: &str, webhook: &FleetWebhook) -> String {
    format!("{instance}-{}", webhook.name_any())
}

/// Refuses a fail-closed webhook that names a resource from which it would be exempted. Its author would otherwise
/// rely on a policy that is never applied.
pub fn check_rules(spec: &FleetWebhookSpec) -> Result<(), String> {
    let entries = spec.mutating.iter().chain(&spec.validating);
    for entry in entries.filter(|entry| fails_closed(entry.failure_policy.as_deref())) {
        if let Some(resource) = named_vital_resource(entry.rules.as_deref().unwrap_or_default()) {
            return Err(format!(
                "The webhook {} fails closed on {resource}, so an outage of its server would stop every cluster's \
                 nodes or logins. Put that rule into a webhook with failurePolicy: Ignore",
                entry.name
            ));
        }
    }
    Ok(())
}

fn of_fleet_webhook(
    hub: &HubId,
    instance: &str,
    webhook: &FleetWebhook,
    cluster: &WorkloadCluster,
) -> Vec<Arc<Configuration>> {
    let Some(revision) = revision_for(webhook, cluster) else { return Vec::new() };
    let entry = |entry: WebhookEntry| MutatingWebhook {
        client_config: WebhookClientConfig {
            url: Some(format!("{}{}", revision.url, entry.path.unwrap_or_default())),
            ca_bundle: revision.ca_bundle.clone().map(|pem| ByteString(pem.into())),
            service: None,
        },
        name: entry.name,
        rules: entry.rules,
        failure_policy: entry.failure_policy,
        match_policy: entry.match_policy,
        namespace_selector: entry.namespace_selector,
        object_selector: entry.object_selector,
        match_conditions: entry.match_conditions,
        side_effects: entry.side_effects.unwrap_or_else(|| "None".into()),
        timeout_seconds: entry.timeout_seconds,
        admission_review_versions: entry.admission_review_versions.unwrap_or_else(|| vec!["v1".into()]),
        reinvocation_policy: entry.reinvocation_policy,
    };
    let kinds = [(Kind::Mutating, &revision.mutating), (Kind::Validating, &revision.validating)];
    let configurations =
        kinds.into_iter().filter(|(_, entries)| !entries.is_empty()).map(|(kind, entries)| {
            let mut metadata = hub.metadata(&delivered_as(instance, webhook));
            metadata.annotations = Some([(REVISION_ANNOTATION.to_owned(), revision.id.clone())].into());
            let mut configuration =
                Configuration::new(kind, metadata, entries.iter().cloned().map(entry).collect());
            configuration.exempt_namespaces(
                &SYSTEM_NAMESPACES.into_iter().chain(hubs_namespace_in(cluster)).collect::<Vec<&str>>(),
            );
            configuration.exempt_resources();
            Arc::new(configuration)
        });
    configurations.collect()
}
