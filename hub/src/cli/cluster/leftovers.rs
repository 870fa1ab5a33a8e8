//! Cleans a workload cluster up without a leader's help.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use fleetgate_shared::{
    api::ManagedHost,
    host_naming::{Zone, ZoneTerms},
    kubernetes::{client::is_unavailable, watch::list},
    ownership::{self, HubId},
    protocol::Assignment,
    route_kind::{self, RouteKind},
    route_type::RouteType,
    scope::Scope,
    sync, with_kind,
};
use k8s_openapi::api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret};
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::{cli::workload::failed, server::settings};

/// A running hub or agent recreates a deleted webhook configuration well within this time.
const REPAIR: Duration = Duration::from_secs(2);

/// What the objects in a workload cluster reveal about the hub that served it.
pub(super) struct Traces {
    pub(super) assignment: Assignment,
    /// The name that the hub knew the cluster by.
    pub(super) cluster: Option<String>,
}

/// `None` when nothing of this instance is in the cluster. It works too if the webhook was deleted by hand.
pub(super) async fn find(client: &Client, instance: &str) -> anyhow::Result<Option<Traces>> {
    let webhook = configuration(client, instance).await?;
    let mut hub = webhook.as_ref().and_then(|webhook| Some(ownership::owner(&webhook.metadata)?.to_owned()));
    if hub.is_none() {
        hub = sync::policy_owner(client, instance).await.map_err(failed("look for the admission policy"))?;
    }
    let url = webhook
        .iter()
        .flat_map(|webhook| webhook.webhooks.iter().flatten())
        .find_map(|entry| entry.client_config.url.as_ref());
    let cluster = url.and_then(|url| Some(url.rsplit('/').nth(2)?.to_owned()));

    // The zones are unknown, so start with a placeholder. `strip` recognises the instance's additions by digest.
    let mut scope = settings::scope(instance, &"invalid".parse()?, &[], &[]);
    let mut hosts = Vec::new();
    for kind in RouteType::ALL.into_iter().filter(|kind| *kind != RouteType::Service) {
        let added = with_kind!(kind, K => added_hosts::<K>(client, kind, &scope).await);
        for (namespace, host) in added.map_err(failed(&format!("list {}", kind.plural())))? {
            if hub.is_none() {
                let key = Api::<Secret>::namespaced(client.clone(), &namespace).get_metadata_opt(&host).await;
                let key = key.map_err(failed("look for TLS Secrets"))?;
                hub = key.and_then(|key| Some(ownership::owner(&key.metadata)?.to_owned()));
            }
            hosts.push(host);
        }
    }
    let has_added = !hosts.is_empty();
    if let Some(hub) = &hub {
        hosts.extend(named_by_objects(client, &HubId(hub.clone())).await?);
    }
    for host in &hosts {
        if scope.zone_of(host).is_none() {
            scope.zones.extend(known_part_of_zone(host).map(ZoneTerms::open));
        }
    }
    let assignment = |hub: String| Assignment { hub: HubId(hub), scope, hub_marker: None };
    Ok(hub.or(has_added.then(|| "unknown".into())).map(|hub| Traces { assignment: assignment(hub), cluster }))
}

/// The namespace and host of each route to which the instance has added one.
async fn added_hosts<K: RouteKind>(
    client: &Client,
    kind: RouteType,
    scope: &Scope,
) -> kube::Result<Vec<(String, String)>> {
    let added = |route: &K| {
        let stripped = route.strip(scope).route;
        let (left, still_managed) = (stripped.names(), Vec::from_iter(stripped.managed_hosts()));
        let host = route.names().into_iter().find(|name| !left.contains(name));
        let host = host.or_else(|| route.managed_hosts().find(|host| !still_managed.contains(host)))?;
        Some((route.namespace()?, host.to_owned()))
    };
    Ok(route_kind::list::<K>(client, kind)
        .await?
        .iter()
        .filter(|it| !it.fronts_a_hub())
        .filter_map(added)
        .collect())
}

/// Removes the webhooks, then cleans up. If a hub or an agent keeps recreating the webhooks for longer than `patience`,
/// it fails without touching any route.
pub(super) async fn remove(
    client: &Client,
    assignment: &Assignment,
    patience: Duration,
) -> anyhow::Result<()> {
    let started = Instant::now();
    let instance = &assignment.scope.instance;
    while configuration(client, instance).await?.is_some_and(|webhook| assignment.hub.owns(&webhook.metadata))
    {
        sync::remove_webhooks(client, assignment, true)
            .await
            .map_err(failed("remove the webhook configurations"))?;
        tokio::time::sleep(REPAIR).await;
        ensure!(
            started.elapsed() < patience || configuration(client, instance).await?.is_none(),
            "the webhook configuration {instance} came back, so a hub or an agent still serves this cluster. Give this \
             command that hub's --kubeconfig and --namespace, or stop the agent"
        );
    }
    let progress = sync::Progress::default();
    progress
        .persist(|| sync::clean_up(client, assignment, true, &progress))
        .await
        .map_err(|failure| anyhow::Error::msg(failure.to_string()))
        .context("the cluster is cleaned up in part; run this again")
}

async fn configuration(
    client: &Client,
    instance: &str,
) -> anyhow::Result<Option<MutatingWebhookConfiguration>> {
    Api::all(client.clone()).get_opt(instance).await.map_err(failed("read the webhook configuration"))
}

/// The hosts of the hub's keys and ManagedHosts. Nothing was added to a route in the explicit form.
async fn named_by_objects(client: &Client, hub: &HubId) -> anyhow::Result<Vec<String>> {
    let keys = ListParams::default().labels(&hub.selector(ownership::Component::Key));
    let keys = Api::<Secret>::all(client.clone())
        .list_metadata(&keys)
        .await
        .map_err(failed("look for TLS Secrets"))?;
    let ours = ListParams::default().labels(&format!("{}={hub}", ownership::HUB_LABEL));
    let managed = match list(&Api::<ManagedHost>::all(client.clone()), ours).await {
        Err(error) if is_unavailable(&error) => Vec::new(),
        listed => listed.map_err(failed("list ManagedHosts"))?,
    };
    let managed = managed.into_iter().filter_map(|it| Some(it.status?.host));
    Ok(keys.iter().map(ResourceExt::name_any).chain(managed).collect())
}

/// Only a derived host is sure to be one label under its zone. The parent of an apex may hold another hub's hosts.
fn known_part_of_zone(host: &str) -> Option<Zone> {
    let parent: Option<Zone> = host.split_once('.').and_then(|(_, parent)| parent.parse().ok());
    parent.filter(|zone| zone.host(host).is_some_and(|host| host.is_derived())).or_else(|| host.parse().ok())
}
