//! Checks that agents can reach the hub's TLS port. It reads only the hub cluster's objects, so it can also show what
//! an installation needs before an upgrade.

mod route;

use std::collections::BTreeSet;

use fleetgate_shared::{agent::REPORT_PATH, api::WorkloadCluster};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service, networking::v1::Ingress};
use kube::ResourceExt;
use plan::delivery::{CALLER, WebhookConfig};
use serde_json::json;

use self::route::{Front, Route};
use super::Check;
use crate::{
    certificates::authority::serving,
    cli::Hub,
    store::{profile::Profile, service},
};

pub(super) const NAME: &str = "Agents";

pub(super) async fn check(hub: &Hub, profile: &Profile) -> anyhow::Result<Vec<Check>> {
    let mut agents = hub.list::<WorkloadCluster>().await?;
    agents.retain(|cluster| cluster.spec.agent.is_some());
    if agents.is_empty() {
        return Ok(Vec::new());
    }
    // Without a URL every cluster's own check fails, and gives the cause.
    let Some(url) = webhook_url(hub).await? else { return Ok(Vec::new()) };
    let (ingresses, http_routes, services) =
        tokio::try_join!(hub.list::<Ingress>(), route::http_routes(hub), hub.list::<Service>())?;
    let fronts =
        Vec::from_iter(ingresses.iter().map(Front::Ingress).chain(http_routes.iter().map(Front::HttpRoute)));
    let uri = url.parse::<http::Uri>()?;
    let route = |path| Route::find(uri.host().unwrap_or_default(), path, &fronts, &services);
    let check = match (route(REPORT_PATH), own_url(hub, profile, &services).await?) {
        (Some(route), _) if route.is_encrypted => through_the_front(&agents, &route, &url),
        (_, Some(own)) => on_their_service(hub, &agents, &own),
        (Some(route), None) => Check::failed(
            NAME,
            format!(
                "{} sends the agents of {} to the plain port, which must not carry their tokens and keys",
                route.front,
                names(&agents)
            ),
            format!(
                "{} Then replace each token: {} cluster token NAME",
                remedy(hub, route.front).await?,
                hub.command()
            ),
        ),
        (None, None) => match route("/clusters/") {
            // If an agent is connected, it must reach the hub in some other way.
            Some(admission) if !agents.iter().any(WorkloadCluster::is_connected) => Check::failed(
                NAME,
                format!(
                    "the agents of {} have no way in: {} has no path for them",
                    names(&agents),
                    admission.front
                ),
                remedy(hub, admission.front).await?,
            ),
            _ => without_a_front(hub, &agents, &url).await?,
        },
    };
    Ok(vec![check])
}

/// Lists every name, however many, since each cluster may need a fix.
fn names<'a>(clusters: impl IntoIterator<Item = &'a WorkloadCluster>) -> String {
    Vec::from_iter(clusters.into_iter().map(ResourceExt::name_any)).join(", ")
}

/// The route looks right, but only a connected agent proves that the controller serves it.
fn through_the_front(agents: &[WorkloadCluster], route: &Route<'_>, url: &str) -> Check {
    let way = format!("{} sends {url} on to the TLS port", route.front);
    if agents.iter().any(WorkloadCluster::is_connected) {
        return Check::ok(NAME, way);
    }
    let controller = if route.needs_traefiks_crds {
        "If it has HTTP 404, turn on Traefik's kubernetesCRD provider (--providers.kubernetescrd), or set \
         agents.via=service."
    } else {
        "If it has HTTP 404 or 5xx, read the controller's log."
    };
    Check::warning(
        NAME,
        format!("{way}, but no agent is connected: {}", names(agents)),
        format!("Start each agent with that URL, and read its log. {controller}"),
    )
}

fn on_their_service(hub: &Hub, agents: &[WorkloadCluster], url: &str) -> Check {
    let absent = names(agents.iter().filter(|cluster| !cluster.is_connected()));
    if absent.is_empty() {
        return Check::ok(NAME, format!("their URL is {url}"));
    }
    Check::warning(
        NAME,
        format!("their URL is {url}, and those of {absent} are not connected"),
        format!(
            "In each agent's Secret, set `url` to that and `ca.crt` to the CA in the Secret {}.",
            hub.hub_cluster.name(serving::agents::TRUST_SECRET)
        ),
    )
}

async fn remedy(hub: &Hub, front: Front<'_>) -> anyhow::Result<String> {
    let Front::Ingress(ingress) = front else { return Ok(expose_the_service(hub)) };
    Ok(match route::controller(hub, ingress).await? {
        Some(via) => format!(
            "Apply this version's chart with agents.via={via}, or add manifests/kustomize/{via} to your overlay's \
             `components`. The agents keep their URL."
        ),
        None => expose_the_service(hub),
    })
}

async fn webhook_url(hub: &Hub) -> anyhow::Result<Option<String>> {
    let Some(WebhookConfig::Configurations(all)) = hub.webhook_config().await? else {
        return Ok(None);
    };
    let url = all.first().and_then(|it| it.webhooks.first()?.client_config.url.as_deref());
    Ok(url.and_then(|url| Some(url.split_once(&format!("/clusters/{CALLER}"))?.0.to_owned())))
}

/// The URL at which agents call the TLS port directly. `None` until the serving certificate has that name.
async fn own_url(hub: &Hub, profile: &Profile, services: &[Service]) -> anyhow::Result<Option<String>> {
    let name = hub.hub_cluster.name(serving::agents::SERVICE);
    let service = services.iter().find(|service| service.name_any() == name);
    let hosts: BTreeSet<String> = match service {
        Some(service) if profile.agent_hosts.is_empty() => service::external_addresses(service),
        _ => profile.agent_hosts.clone(),
    };
    let certified = hub.serving_certificate().await?.map(|leaf| leaf.names);
    let host = certified.into_iter().flatten().find(|name| hosts.contains(name));
    let port = service.and_then(|service| {
        let spec = service.spec.as_ref()?;
        let port = spec.ports.as_ref()?.first()?;
        let is_on_nodes = spec.type_.as_deref() == Some("NodePort") && !profile.agent_hosts.is_empty();
        if is_on_nodes { port.node_port } else { Some(port.port) }
    });
    let port = port.filter(|port| *port != 443).map(|port| format!(":{port}")).unwrap_or_default();
    Ok(host.map(|host| {
        if host.contains(':') { format!("https://[{host}]{port}") } else { format!("https://{host}{port}") }
    }))
}

/// Without an Ingress or HTTPRoute the proxy in front of the hub is unknown, so this guesses from the flags in the hub's
/// Deployments.
async fn without_a_front(hub: &Hub, agents: &[WorkloadCluster], url: &str) -> anyhow::Result<Check> {
    let deployments = hub.list::<Deployment>().await?;
    let specs = Vec::from_iter(deployments.iter().map(|deployment| json!(deployment.spec).to_string()));
    let is_set = |setting: &str| specs.iter().any(|spec| spec.contains(setting));
    let (cause, fix) = if is_set("WEBHOOK_PLAIN_ADDR") || is_set("--webhook-plain-addr") {
        (
            "the plain port",
            "Make sure that /agent reaches --webhook-addr. The plain port answers agents 404.".into(),
        )
    } else if is_set("--role=webhook") {
        ("pods that do not serve agents", expose_the_service(hub))
    } else {
        return Ok(Check::ok(NAME, format!("no Ingress or HTTPRoute leads {url} to the plain port")));
    };
    Ok(Check::warning(
        NAME,
        format!("the agents of {} need a URL, and {url} may lead to {cause}", names(agents)),
        fix,
    ))
}

fn expose_the_service(hub: &Hub) -> String {
    format!(
        "Apply this version's manifests, and give the Service {} an outside address (agents.service.type=LoadBalancer, \
         or a node port with --agent-hosts). Run this again for the URL to give each agent.",
        hub.hub_cluster.name(serving::agents::SERVICE)
    )
}
