//! What the hub adds to the create of an HTTPRoute, beside what it adds to that of an Ingress. A custom resource's own
//! create differs from a built-in kind's, so each is taken against the same create on a cluster with no webhook.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::{
    figure::{Figure, Target, median},
    stage::{NAMESPACE, Stage, UNAUDITED, ingress, name, timed},
};
use crate::{
    gateway_api::{GATEWAYS, HTTP_ROUTES},
    resource::{INGRESSES, WORKLOAD_CLUSTERS, managed_host},
    wait,
};

const TURNS: usize = 300;
/// These first turns are not measured, since an API server is slow on its first requests for a kind.
const WARM_UP: usize = 50;
/// Lets the hub finish the work that follows one create before the next is timed.
const PERIOD: Duration = Duration::from_millis(50);

pub(super) async fn create(binary: &Path) -> Result<Vec<Figure>> {
    let stage = Stage::start(binary, UNAUDITED).await?;
    let (east, bare) = tokio::try_join!(stage.workload_cluster("east"), stage.bare_cluster("bare"))?;
    tokio::try_join!(east.install_gateway_api(), bare.install_gateway_api())?;
    east.objects(GATEWAYS, NAMESPACE).create(&gateway()).await?;
    wait::until("the hub knows the Gateway", async || {
        let status = &stage.objects(WORKLOAD_CLUSTERS).get(east.name()).await?["status"];
        ensure!(status["gateways"][format!("{NAMESPACE}/shared")].is_object(), "{status}");
        Ok(())
    })
    .await?;
    stage.settle().await?;

    let mut samples: [Vec<f64>; 4] = Default::default();
    for turn in 0..WARM_UP + TURNS {
        // With the Ingress's name, the route would find its host already there.
        let (route, ingress) = (route(&format!("route-{turn}")), ingress(&name(turn)));
        let creates = [
            (&east, HTTP_ROUTES, &route),
            (&bare, HTTP_ROUTES, &route),
            (&east, INGRESSES, &ingress),
            (&bare, INGRESSES, &ingress),
        ];
        for ((cluster, kind, object), samples) in creates.into_iter().zip(&mut samples) {
            let next = Instant::now() + PERIOD;
            let time = timed(cluster.objects(kind, NAMESPACE).create(object)).await?;
            samples.extend((turn >= WARM_UP).then_some(time));
            sleep_until(next).await;
        }
    }
    // A create that the webhook left alone would look cheap.
    for kind in [HTTP_ROUTES, INGRESSES] {
        for stored in east.objects(kind, NAMESPACE).list("").await? {
            managed_host(&stored)?;
        }
    }
    let [route, bare_route, ingress, bare_ingress] = samples.map(|times| median(&times));
    Ok(vec![
        Figure::new("Time added to an HTTPRoute create, beside an Ingress's", route - bare_route, "ms")
            .beside(ingress - bare_ingress)
            .target(Target::TimesAtMost(1.0)),
        Figure::new("  HTTPRoute create, median, beside no webhook", route, "ms").beside(bare_route),
        Figure::new("  Ingress create, median, beside no webhook", ingress, "ms").beside(bare_ingress),
    ])
}

/// In this mode a route gets the most: a host, a certificate and one more parent.
fn gateway() -> Value {
    json!({
        "metadata": {"name": "shared", "annotations": {"fleetgate.dev/listeners": "Gateway"}},
        "spec": {"gatewayClassName": "bench", "listeners": [{"name": "http", "protocol": "HTTP", "port": 80}]},
    })
}

/// The counterpart of [`ingress`].
fn route(name: &str) -> Value {
    json!({
        "metadata": ingress(name)["metadata"],
        "spec": {
            "parentRefs": [{"name": "shared"}],
            "hostnames": [format!("{name}.example.com")],
            "rules": [{"backendRefs": [{"name": "web", "port": 80}]}],
        },
    })
}
