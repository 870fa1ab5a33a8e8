//! Whether the hub's accounts may do all that the hub does.

use fleetgate_shared::{gateway, kubernetes::client};
use futures::future::try_join_all;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview},
    core::v1::ServiceAccount,
    rbac::v1::PolicyRule,
};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::Check;
use crate::{
    cli::{Hub, cluster::account, output::some_of},
    store::profile::{DnsProvider, Profile},
};

/// The chart builds the hub's Roles from these files.
const CONTROLLER: &str = include_str!("../../../../manifests/chart/rules/controller.yaml");
const REGISTRATIONS: &str = include_str!("../../../../manifests/chart/rules/registrations.yaml");
const EXTERNAL_DNS: &str = include_str!("../../../../manifests/chart/rules/external-dns.yaml");
const CERT_MANAGER: &str = include_str!("../../../../manifests/chart/rules/cert-manager.yaml");

pub(super) async fn of_hub(hub: &Hub, profile: Option<&Profile>) -> anyhow::Result<Vec<Check>> {
    const NAME: &str = "Hub's RBAC";
    let namespace = &*hub.hub_cluster.namespace;
    let names = [hub.hub_cluster.name("controller"), hub.hub_cluster.instance.to_string()];
    let (split, whole) =
        tokio::try_join!(hub.get::<ServiceAccount>(&names[0]), hub.get::<ServiceAccount>(&names[1]))?;
    let Some(account) = split.or(whole).map(|account| account.name_any()) else {
        let detail = format!("not checked, since there is no ServiceAccount {}", names.join(" or "));
        return Ok(vec![Check::warning(NAME, detail, "Compare the hub's rights with the chart's Role.")]);
    };
    let mut needs = vec![(namespace, CONTROLLER)];
    if let Some(profile) = profile {
        needs.extend(profile.cluster_namespaces.iter().map(|namespace| (namespace.as_str(), REGISTRATIONS)));
        let zones = hub.zones(profile).await?;
        let has_endpoints = zones.all().any(|zone| zone.dns_provider == DnsProvider::ExternalDns);
        needs.extend(has_endpoints.then_some((namespace, EXTERNAL_DNS)));
        needs.extend(
            zones.all().any(|zone| zone.issuer.is_cert_manager()).then_some((namespace, CERT_MANAGER)),
        );
    }
    let mut requests = Vec::new();
    for (namespace, rules) in needs {
        requests.extend(requests_of(Some(namespace), serde_saphyr::from_str(rules)?)?);
    }
    let api = Api::<SubjectAccessReview>::all(hub.hub_cluster.client.clone());
    let user = format!("system:serviceaccount:{namespace}:{account}");
    let groups = [
        "system:authenticated".into(),
        "system:serviceaccounts".into(),
        format!("system:serviceaccounts:{namespace}"),
    ];
    let is_allowed = async |request: &ResourceAttributes| {
        let review = json!({"spec": {"user": user, "groups": groups, "resourceAttributes": request}});
        let review = api
            .create(&client::post(), &serde_json::from_value(review).map_err(kube::Error::SerdeError)?)
            .await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    };
    let denied = hub.call(denied(requests, is_allowed)).await?;
    Ok(vec![if denied.is_empty() {
        Check::ok(NAME, format!("the ServiceAccount {account} has every right that it needs"))
    } else {
        let detail = format!("the ServiceAccount {account} may not {}", some_of(&denied));
        Check::failed(
            NAME,
            detail,
            "Apply the chart again, with the values that match the hub's flags and zones.",
        )
    }])
}

/// The rights in `manifests/workload/rbac.yaml` that an account lacks.
pub(super) struct Lacking {
    pub(super) required: Vec<String>,
    /// Not required, since many clusters have no MutatingAdmissionPolicy.
    pub(super) for_admission_policy: Vec<String>,
}

pub(super) async fn lacking_in_workload(client: &Client, instance: &str) -> anyhow::Result<Lacking> {
    let mut requests = Vec::new();
    for role in account::objects(instance, account::DEFAULT_NAMESPACE)? {
        requests.extend(requests_of(None, role.data["rules"].clone())?);
    }
    let explained = |error| anyhow::Error::msg(client::explain(&error));
    // A right to a kind that the cluster does not have would change nothing there.
    let served = gateway_api_resources(client).await.map_err(explained)?;
    requests.retain(|request| {
        request.group.as_deref() != Some(gateway::GROUP)
            || request.resource.as_ref().is_some_and(|resource| served.contains(resource))
    });
    let api = Api::<SelfSubjectAccessReview>::all(client.clone());
    let is_allowed = async |request: &ResourceAttributes| {
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(request.clone());
        Ok(api.create(&client::post(), &review).await?.status.is_some_and(|status| status.allowed))
    };
    let denied = denied(requests, is_allowed).await.map_err(explained)?;
    let (for_admission_policy, required) =
        denied.into_iter().partition(|right| right.contains("admissionpolic"));
    Ok(Lacking { required, for_admission_policy })
}

async fn gateway_api_resources(client: &Client) -> kube::Result<Vec<String>> {
    match client.list_api_group_resources(&format!("{}/v1", gateway::GROUP)).await {
        Ok(list) => Ok(list.resources.into_iter().map(|resource| resource.name).collect()),
        Err(error) if client::is_missing(&error) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// One request for each resource and verb in a Role's `rules`.
fn requests_of(namespace: Option<&str>, rules: Value) -> serde_json::Result<Vec<ResourceAttributes>> {
    let mut requests = Vec::new();
    for rule in serde_json::from_value::<Option<Vec<PolicyRule>>>(rules)?.unwrap_or_default() {
        let group = rule.api_groups.iter().flatten().next().map_or("", String::as_str);
        for resource in rule.resources.iter().flatten() {
            requests.extend(rule.verbs.iter().map(|verb| request(namespace, group, resource, verb)));
        }
    }
    Ok(requests)
}

fn request(namespace: Option<&str>, group: &str, resource: &str, verb: &str) -> ResourceAttributes {
    let (resource, subresource) =
        resource.split_once('/').map_or((resource, None), |(resource, part)| (resource, Some(part)));
    ResourceAttributes {
        namespace: namespace.map(Into::into),
        group: Some(group.into()),
        resource: Some(resource.into()),
        subresource: subresource.map(Into::into),
        verb: Some(verb.into()),
        ..ResourceAttributes::default()
    }
}

async fn denied(
    requests: Vec<ResourceAttributes>,
    is_allowed: impl AsyncFn(&ResourceAttributes) -> kube::Result<bool>,
) -> kube::Result<Vec<String>> {
    const AT_ONCE: usize = 8;
    let mut denied = Vec::new();
    for batch in requests.chunks(AT_ONCE) {
        let verdicts = try_join_all(batch.iter().map(|request| is_allowed(request))).await?;
        denied.extend(batch.iter().zip(verdicts).filter(|(_, allowed)| !allowed).map(|(request, _)| {
            let words = [&request.verb, &request.resource, &request.subresource];
            words.into_iter().flatten().cloned().collect::<Vec<String>>().join(" ")
        }));
    }
    Ok(denied)
}
