//! Gateway API. Traefik serves the modes `Gateway` and `External`. No controller with ListenerSets can be fetched, so
//! the tests that need no request use a played one.

mod bad_input;
mod commands;
mod crds;
mod guard;
mod hosts;
mod lifecycle;
mod listeners;
mod migration;
pub(crate) mod objects;
mod outage;
mod traefik;

use anyhow::{Result, ensure};
use fleetgate_local_setup::{
    Cluster, Replica,
    cluster::Authority,
    gateway_api::{
        GATEWAYS, GRPC_ROUTES, HTTP_ROUTES, LISTENER_SETS, PlayedController, ROUTE_KINDS, TLS_ROUTES,
    },
    resource::{Resource, WORKLOAD_CLUSTERS, items, managed_host},
};
use objects::*;
use serde_json::{Value, json};

use crate::{fixture::*, traffic::outside::Backend};

const FLAGS: [&str; 2] = ["--manage=*", "--gateway-namespaces=infra"];
const OURS: &str = "fleetgate.dev/hub,fleetgate.dev/component=listener";

/// A cluster's played controller, and what answers the probes of its address.
struct Played {
    controller: PlayedController,
    _data_plane: Backend,
}

impl Played {
    async fn start(cluster: &Cluster) -> Self {
        let controller = PlayedController::start(cluster).await.unwrap();
        Self { controller, _data_plane: Backend::open(cluster.address()) }
    }
}

/// A hub with only east registered, whose Gateway has opted in with ListenerSets.
async fn played_site(more_flags: &[&str]) -> (Site, Replica, Played) {
    let site = Site::with_gateway_api().await;
    let (hub, played) = start_on(&site, &[&FLAGS, more_flags].concat()).await;
    (site, hub, played)
}

async fn start_on(site: &Site, flags: &[&str]) -> (Replica, Played) {
    let (hub, played) = tokio::join!(site.start_hub(flags), Played::start(&site.east));
    site.register(&site.east).await;
    opt_in(site, &site.east, &gateway("shared", "ListenerSet")).await;
    (hub, played)
}

/// Applies a Gateway in the platform's namespace, with the Secret that [`gateway`] names.
pub(crate) async fn apply_gateway(cluster: &Cluster, gateway: &Value) {
    cluster.create_namespace(INFRA).await.unwrap();
    let certificate = Authority::new("platform").unwrap().server("default.test").unwrap();
    cluster.store_certificate(INFRA, "default", &certificate).await.unwrap();
    cluster.objects(GATEWAYS, INFRA).apply(gateway).await.unwrap();
}

/// Also waits until the hub knows the Gateway's mode.
async fn opt_in(site: &Site, cluster: &Cluster, gateway: &Value) {
    apply_gateway(cluster, gateway).await;
    let mode = gateway["metadata"]["annotations"]["fleetgate.dev/listeners"].as_str();
    hub_knows(site, cluster, &name(gateway), mode).await;
}

async fn hub_knows(site: &Site, cluster: &Cluster, gateway: &str, mode: Option<&str>) {
    eventually_equals(&format!("the mode of {gateway}"), json!(mode), async || {
        let stored = site.objects(WORKLOAD_CLUSTERS).get(cluster.name()).await?;
        Ok(stored["status"]["gateways"][format!("{INFRA}/{gateway}")]["listeners"].clone())
    })
    .await;
    if mode.is_some() {
        // The webhook learns of that status by a watch, so it can be a moment behind.
        let trial = changed(http_route("trial"), json!({"parentRefs": [parent(gateway)]}));
        let (routes, trial) = (cluster.objects(HTTP_ROUTES, INFRA), with(trial, &[("managed", "true")]));
        let gets_a_host = async || managed_host(&routes.post(&trial, "dryRun=All").await?.success()?);
        eventually(&format!("the webhook knows {gateway}"), gets_a_host).await;
    }
}

/// Gives the route as it was stored.
async fn create(cluster: &Workload, route: &Value) -> Value {
    cluster.all(kind_of(route)).create(route).await.unwrap()
}

/// Creates the route, and gives its host once its ManagedHost is ready.
async fn serve(cluster: &Workload, route: &Value) -> String {
    let host = host_of(&create(cluster, route).await);
    let managed_host = format!("{}-{}", kind_of(route).kind.to_lowercase(), name(route));
    cluster.says(&managed_host, "Ready", "Ready").await;
    host
}

/// Waits until the HTTPRoute has a host, and gives it as it is stored.
async fn adopted(cluster: &Workload, name: &str) -> Value {
    eventually(&format!("{name} is adopted"), async || {
        let route = cluster.all(HTTP_ROUTES).get(name).await?;
        managed_host(&route).map(|_| route)
    })
    .await
}

/// The ListenerSets and Gateways that the hub has made in the namespace.
async fn listener_objects(cluster: &Workload) -> Result<Vec<Value>> {
    Ok([cluster.all(LISTENER_SETS).list(OURS).await?, cluster.all(GATEWAYS).list(OURS).await?].concat())
}

async fn eventually_has_listener_objects(cluster: &Workload, count: usize) -> Vec<Value> {
    eventually(&format!("{} has {count} listener objects", cluster.namespace), async || {
        let found = listener_objects(cluster).await?;
        ensure!(found.len() == count, "{found:?}");
        Ok(found)
    })
    .await
}

/// The ListenerSet or Gateway that the route's last parent names.
async fn listener_of(cluster: &Workload, route: &Value) -> Result<Value> {
    let reference = added_parent(route);
    let kind = if reference["kind"] == "ListenerSet" { LISTENER_SETS } else { GATEWAYS };
    cluster.all(kind).get(reference["name"].as_str().unwrap()).await
}

/// Panics if the hub or an agent has so much as tried to write a Gateway of the platform.
fn assert_platform_untouched(site: &Site, cluster: &Cluster) {
    let writes =
        [cluster.writes_by(&site.namespace).unwrap(), cluster.writes_by(AGENT_USER).unwrap()].concat();
    assert!(
        writes.iter().any(|call| call.resource == "managedhosts"),
        "the audit log has none of our writes"
    );
    let platforms = format!("/namespaces/{INFRA}/gateways");
    assert_eq!(writes.iter().find(|call| call.uri.contains(&platforms)), None);
}
