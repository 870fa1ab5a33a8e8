//! Removes from a cluster everything that the hub put there.

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Secret};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams};

use super::{Assignment, Failure, Progress, admission_policy, adoption, gateways, host_status, webhooks};
use crate::{
    api::ManagedHost,
    gateway::own::Holder,
    ingress::Ingress,
    kubernetes::{
        client,
        watch::{PAGE_SIZE, Watched},
    },
    ownership::Component,
    route_kind::RouteKind,
    route_type::RouteType,
    webhook::Kind,
    with_kind,
};

const AT_ONCE: usize = 8;
/// How often a route is read again at once if it has changed since it was read, as its status may all the time.
const REREADS: usize = 5;

/// Removes everything that the hub put into the cluster, but its own webhook configurations only if it `pushed` them.
/// Run it in [`Progress::persist`].
///
/// It removes the admission policy and the webhook first, so that they add nothing back, and the keys last, so that no
/// rule is left without its key.
pub async fn clean_up(
    client: &Client,
    assignment: &Assignment,
    pushed: bool,
    progress: &Progress,
) -> Result<(), Failure> {
    admission_policy::remove_all(client, assignment)
        .await
        .map_err(Failure::to("remove the admission policy"))?;
    remove_webhooks(client, assignment, pushed)
        .await
        .map_err(Failure::to("remove the webhook configurations"))?;
    remove_component::<Ingress>(client, assignment, Component::Companion, progress)
        .await
        .map_err(Failure::to("remove the Ingresses made for TLS"))?;
    for kind in RouteType::ALL.into_iter().filter(|kind| *kind != RouteType::Service) {
        // The API server may call the webhook for a moment longer, so repeat until a pass finds nothing to strip.
        loop {
            let before = progress.count();
            let stripped = with_kind!(kind, K => strip_routes::<K>(client, assignment, kind, progress).await);
            match stripped.map_err(Failure::to(format!("restore the {}", kind.plural())))? {
                0 => break,
                _ if progress.count() == before => return Err(Failure::PutBack(kind.plural())),
                _ => {}
            }
        }
    }
    remove_listeners(client, assignment, progress)
        .await
        .map_err(Failure::to("remove the hosts' listeners"))?;
    remove_component::<Secret>(client, assignment, assignment.key_component(), progress)
        .await
        .map_err(Failure::to("remove the TLS Secrets"))?;
    remove_managed_hosts(client, assignment, progress).await.map_err(Failure::to("remove the ManagedHosts"))
}

/// Deletes the configurations with the hub's label. If `pushed` is false, the cluster's team applied the
/// hub's own configurations, and those are kept.
pub async fn remove_webhooks(client: &Client, assignment: &Assignment, pushed: bool) -> kube::Result<()> {
    let ours = assignment.hub.listing();
    for kind in Kind::BOTH {
        for found in webhooks::api(client, kind).list_metadata(&ours).await? {
            if pushed || found.metadata.name.as_ref() != Some(&assignment.scope.instance) {
                webhooks::remove(client, kind, &found.metadata).await?;
            }
        }
    }
    Ok(())
}

/// Returns how many routes had something to strip. One that the cluster refuses to change holds up no other.
async fn strip_routes<K: RouteKind>(
    client: &Client,
    assignment: &Assignment,
    kind: RouteType,
    progress: &Progress,
) -> kube::Result<usize> {
    let api = K::api(client, kind, None);
    let mut params = ListParams::default().limit(PAGE_SIZE);
    let (mut stripped, mut refusal) = (0, None);
    loop {
        let page = match api.list(&params).await {
            Err(error) if !kind.is_ingress() && client::is_unavailable(&error) => return Ok(0),
            page => page?,
        };
        let mut outcomes = stream::iter(page.items)
            .map(|route| strip(client, assignment, route, progress))
            .buffer_unordered(AT_ONCE);
        // The page is finished first, since a write that is dropped halfway leaves fleetgate as a field's manager.
        let mut failure = None;
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(was_changed) => stripped += usize::from(was_changed),
                Err(error) => match client::status_code(&error) {
                    Some(404) => {}
                    Some(400 | 403 | 409 | 422 | 500) => refusal = Some(error),
                    Some(_) => failure = Some(error),
                    None => return Err(error),
                },
            }
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if failure.is_some() || params.continue_token.is_none() {
            return failure.or(refusal).map_or(Ok(stripped), Err);
        }
    }
}

async fn strip<K: RouteKind>(
    client: &Client,
    assignment: &Assignment,
    mut route: K,
    progress: &Progress,
) -> kube::Result<bool> {
    let mut rereads = 0;
    loop {
        let mutation = route.strip(&assignment.scope);
        if route.fronts_a_hub() || route.is_terminating() || mutation.patch(&route).is_empty() {
            return Ok(false);
        }
        match adoption::patch_directly(client, &route, &mutation).await {
            Err(error) if client::is_conflict(&error) && rereads < REREADS => rereads += 1,
            patched => {
                progress.note(patched?.meta());
                return Ok(true);
            }
        }
        route = K::api(client, route.route_type(), route.meta().namespace.as_deref())
            .get(&route.name_any())
            .await?;
    }
}

/// Deletes the objects that fleetgate has written with this component label.
async fn remove_component<K: Watched + Resource<Scope = NamespaceResourceScope>>(
    client: &Client,
    assignment: &Assignment,
    component: Component,
    progress: &Progress,
) -> kube::Result<()> {
    let labelled = ListParams::default().labels(&assignment.hub.selector(component));
    let found = Api::<K>::all(client.clone()).list_metadata(&labelled).await?;
    stream::iter(found.into_iter().filter(|found| client::is_written_by_us(&found.metadata)))
        .map(Ok)
        .try_for_each_concurrent(AT_ONCE, |found| async move {
            client::delete_seen::<K>(client, &found.metadata).await.map(|()| progress.note(&found.metadata))
        })
        .await
}

async fn remove_listeners(client: &Client, assignment: &Assignment, progress: &Progress) -> kube::Result<()> {
    for holder in Holder::BOTH {
        stream::iter(gateways::objects::ours(client, assignment, holder).await?)
            .map(Ok)
            .try_for_each_concurrent(AT_ONCE, |seen| async move {
                gateways::objects::remove(client, holder, &seen).await.map(|_| progress.note(&seen))
            })
            .await?;
    }
    Ok(())
}

async fn remove_managed_hosts(
    client: &Client,
    assignment: &Assignment,
    progress: &Progress,
) -> kube::Result<()> {
    stream::iter(host_status::managed_hosts(client, assignment).await?)
        .map(Ok)
        .try_for_each_concurrent(AT_ONCE, |ManagedHost { metadata, .. }| async move {
            client::delete_seen::<ManagedHost>(client, &metadata).await.map(|()| progress.note(&metadata))
        })
        .await
}
