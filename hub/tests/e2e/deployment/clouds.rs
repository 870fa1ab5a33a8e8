//! What clouds' load balancers ask of the hub. None runs here: the tests make their calls.

use anyhow::ensure;
use fleetgate_local_setup::{
    kind::source,
    net::https,
    resource::{SERVICES, items},
};
use serde_json::json;

use super::stage::{client_config, release, review};
use crate::fixture::*;

#[tokio::test]
async fn each_clouds_values_give_one_service_with_both_protocols_and_what_its_load_balancer_needs() {
    let site = Site::new().await;
    let both = "/metadata/annotations/service.beta.kubernetes.io~1aws-load-balancer-enable-tcp-udp-listener";
    for (cloud, field, value) in [
        ("eks", both, "true"),
        ("gke", "/spec/loadBalancerClass", "networking.gke.io/l4-regional-external"),
        ("aks", "/spec/type", "LoadBalancer"),
    ] {
        let values = format!("--values={}", source(&format!("manifests/chart/values-{cloud}.yaml")));
        release(&site, cloud, &["--skip-crds", "--set=ingress.className=none", &values]).await;

        let service = site.objects(SERVICES).get(&format!("{cloud}-dns")).await.unwrap();
        assert_eq!(service.pointer(field).unwrap(), value, "{cloud}");
        let ports = items(&service["spec"]["ports"]).iter().map(|it| json!([it["protocol"], it["port"]]));
        assert_eq!(ports.collect::<Vec<_>>(), [json!(["UDP", 53]), json!(["TCP", 53])], "{cloud}");
    }
}

#[tokio::test]
async fn a_stopping_replica_fails_the_load_balancers_check_and_answers_for_the_whole_shutdown_delay() {
    let site = Site::new().await;
    let hub = site.replica(&site.access(site.control), &["--manage=*", "--shutdown-delay=1h"]);
    hub.flag("webhook-url", hub.webhook_url());
    hub.flag("webhook-plain-addr", hub.webhook_plain_addr()).start().await.unwrap();
    site.register(&site.east).await;
    let (host, (url, _)) = (site.east.expose("echo").await, client_config(&site.east).await.unwrap());
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    let check = async || Ok(https::get_plain(hub.webhook_plain_addr(), "/").await?.0);
    assert_eq!(check().await.unwrap(), 200);

    hub.process().terminate().unwrap();

    eventually_equals("the check's status", 503, check).await;
    steadily(Timer::Shutdown, "the replica answers", async || {
        let response = review(&hub, &url, &site.east.namespace, &ingress("late")).await?;
        ensure!(response["patch"].is_string(), "{response}");
        ensure!(hub.dns().addresses(&host).await?.contains(&site.east.address()));
        Ok(())
    })
    .await;
}
