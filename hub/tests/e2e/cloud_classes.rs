//! Ingresses that a cloud's load balancer serves, under any class name. No such controller runs here: an
//! IngressClass names it, and the tests write the status as it would.

use fleetgate_local_setup::resource::{DNS_RECORDS, SECRETS, WORKLOAD_CLUSTERS};
use serde_json::{Value, json};

use crate::fixture::*;

const ALB: &str = "ingress.k8s.aws/alb";

async fn is_in_use(cluster: &Workload, manifest: &Value) {
    cluster.create(manifest).await;
    cluster.set_addresses(&name(manifest), &[cluster.address()]).await;
}

#[tokio::test]
async fn a_cluster_that_joins_keeps_its_alb_ingresses_as_they_are_until_one_opts_in() {
    let site = Site::new().await;
    let (hub, east) = (site.start_hub(&["--manage=*"]).await, &site.east);
    create_class(east, "public", ALB).await;
    is_in_use(east, &of_class("balanced", "public")).await;
    is_in_use(east, &of_class("other", "nginx")).await;
    let before = east.ingresses().get("balanced").await.unwrap();
    let plan = site.command(&["plan", "--from", east.kubeconfig_file().to_str().unwrap()]).await.unwrap();
    assert!(plan.contains("1 to change") && !plan.contains("balanced"), "{plan}");

    site.register(east).await;

    let other = host_of(&east.adopted("other").await);
    eventually_answers(&hub, &other, &[east.address()]).await;
    assert_eq!(east.ingresses().get("balanced").await.unwrap(), before);
    assert_eq!(site.names(DNS_RECORDS).await.unwrap(), [other]);
    assert!(!is_managed(&east.create(&of_class("new", "public")).await));
    let opt_in = json!({"metadata": {"annotations": {"fleetgate.dev/managed": "true"}}});
    assert!(is_managed(&east.ingresses().patch("balanced", &opt_in).await.unwrap()));
}

#[tokio::test]
async fn a_class_that_is_recognised_late_frees_the_ingresses_that_do_not_serve_and_takes_no_host_down() {
    let (site, hub) = Site::running().await;
    let east = &site.east;
    is_in_use(east, &of_class("serving", "public")).await;
    assert!(is_managed(&east.create(&of_class("stuck", "public")).await));
    let host = host_of(&east.ingresses().get("serving").await.unwrap());
    eventually_answers(&hub, &host, &[east.address()]).await;

    create_class(east, "public", ALB).await;

    eventually_equals("\"stuck is managed\"", false, async || {
        Ok(is_managed(&east.ingresses().get("stuck").await?))
    })
    .await;
    let status = site.objects(WORKLOAD_CLUSTERS).get("east").await.unwrap()["status"].take();
    assert_eq!(status["cloudClasses"], json!(["public"]));
    let plain = json!({"spec": {"rules": ingress("serving")["spec"]["rules"], "tls": null}});
    assert!(rule_hosts(&east.ingresses().patch("serving", &plain).await.unwrap()).contains(&&*host));
    let replacement = of_class("serving", "public").to_string();
    east.kubectl(&["replace", "-n", &east.namespace, "-f", "-"], &replacement).await.unwrap();
    steadily_answers(Timer::Watches, &hub, &host, &[east.address()]).await;
    assert!(is_managed(&site.west.create(&of_class("elsewhere", "public")).await));
}

#[tokio::test]
async fn the_operator_says_of_one_cluster_that_no_class_means_a_clouds() {
    let site = Site::new().await;
    let (_hub, east) = (site.start_hub(&["--manage=*"]).await, &site.east);
    is_in_use(east, &ingress("googles")).await;
    is_in_use(east, &of_class("other", "nginx")).await;
    let mut secret = site.access(east).registration("east");
    secret["metadata"]["labels"]["fleetgate.dev/no-class"] = "Cloud".into();

    site.objects(SECRETS).create(&secret).await.unwrap();
    site.register(&site.west).await;

    east.adopted("other").await;
    assert!(!is_managed(&east.ingresses().get("googles").await.unwrap()));
    assert!(!is_managed(&east.create(&ingress("new")).await));
    assert!(is_managed(&site.west.create(&ingress("new")).await));
}

also_through_an_agent!(a_cluster_that_joins_keeps_its_alb_ingresses_as_they_are_until_one_opts_in);
