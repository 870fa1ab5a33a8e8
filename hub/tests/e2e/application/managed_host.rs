//! What a developer with no access to the hub sees.

use fleetgate_local_setup::{
    kind::source,
    resource::{
        CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, EVENTS, INGRESSES, MANAGED_HOSTS, WORKLOAD_CLUSTERS, items,
    },
};

use super::*;
use crate::traffic::outside::Backend;

/// The process fleet runs no controller that aggregates roles, so this binds the user to the ones that `view` selects.
async fn give_view(cluster: &Workload, user: &str) {
    let roles = cluster.objects(CLUSTER_ROLES, "");
    for role in roles.list("rbac.authorization.k8s.io/aggregate-to-view").await.unwrap() {
        let binding = json!({
            "metadata": {"name": format!("{user}-{}", name(&role))},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name(&role)},
            "subjects": [{"kind": "User", "name": user}],
        });
        cluster.objects(CLUSTER_ROLE_BINDINGS, "").apply(&binding).await.unwrap();
    }
    let can_list = async || Ok(may(cluster, user, &["list", "managedhosts"]).await);
    eventually_equals("\"the role is in force\"", true, can_list).await;
}

#[tokio::test]
async fn it_is_ready_only_when_a_request_would_succeed_and_goes_with_its_route() {
    let (site, _hub) = Site::running().await;
    let east = &site.east;
    give_view(east, "developer").await;
    let kubectl = async |args: &[&str]| {
        east.kubectl(&[args, &["--as=developer", "-n", &east.namespace]].concat(), "").await
    };
    let host = deploy(east, &app("app", &[])).await;
    east.managed_host_says("app", "Ready", "NeverAnswered").await;
    east.managed_host_says("app", "Published", "Published").await;

    let _controllers = site.addresses().map(Backend::open);

    let page =
        std::fs::read_to_string(source("docs/gitops.md")).unwrap().replace("ingress-shop", "ingress-app");
    let hook = page.split("```yaml").find(|block| block.contains("hook: PostSync")).unwrap();
    let hook: Value = serde_saphyr::from_str(hook.split("```").next().unwrap()).unwrap();
    let args = items(&hook["spec"]["template"]["spec"]["containers"][0]["args"]);
    kubectl(&Vec::from_iter(args.iter().filter_map(Value::as_str))).await.unwrap();
    let table = kubectl(&["get", "managedhosts"]).await.unwrap();
    let row: Vec<&str> = table.lines().nth(1).unwrap().split_whitespace().take(5).collect();
    assert_eq!(row, ["ingress-app", &host, "True", "True", "Published"]);
    fails_saying(kubectl(&["delete", "managedhost/ingress-app"]).await, "forbidden");
    let objects = east.objects(MANAGED_HOSTS, &east.namespace);
    let (object, ingress) =
        (objects.get("ingress-app").await.unwrap(), east.ingresses().get("app").await.unwrap());
    assert_eq!(object["status"]["url"], format!("https://{host}/"));
    assert_eq!(object["metadata"]["ownerReferences"][0]["uid"], ingress["metadata"]["uid"]);

    deploy(&site.west, &app("app", &[])).await;
    east.annotate(INGRESSES, "app", "standby", Some("true")).await;
    assert!(!east.managed_host_says("app", "Published", "Standby").await.contains("west"));
    objects.delete("ingress-app").await.unwrap();
    east.managed_host_says("app", "Ready", "Ready").await;
    set_pods(east, "app-1", &[false]).await;
    east.managed_host_says("app", "Ready", "NoEndpoints").await;

    east.annotate(INGRESSES, "app", "managed", Some("false")).await;
    eventually_equals("the ManagedHost", None, async || objects.find("ingress-app").await).await;
}

#[tokio::test]
async fn without_the_crd_events_say_the_same_until_cluster_add_installs_it_and_detach_cleans_up() {
    let site = Site::new().await;
    let (_hub, bare) = tokio::join!(
        site.start_hub(&["--manage=*", "--dns-ttl=1s"]),
        site.control.fleet().start_cluster("bare")
    );
    let bare = Workload::new(bare.unwrap().into(), "shop").await;
    let _controller = Backend::open(bare.address());
    site.register(&bare).await;
    let off = site.cluster_condition("bare", "FeaturesAvailable", "False").await;
    assert!(off["message"].to_string().contains("managed-hosts.yaml"), "{off}");
    deploy(&bare, &app("app", &[])).await;
    bare.event_on("app", "Ready").await;

    site.steer("bare", json!({"drained": true})).await;
    eventually_equals("\"an Event tells of the drain\"", true, async || {
        let events = bare.objects(EVENTS, "shop").list("").await?;
        Ok(events.iter().any(|it| it["message"].to_string().contains("has drained this cluster")))
    })
    .await;

    let from = format!("--from={}", bare.kubeconfig_file().display());
    site.command(&["cluster", "add", "bare", &from]).await.unwrap();
    bare.managed_host_says("app", "Published", "Drained").await;
    eventually_equals("\"a feature is off\"", false, async || {
        Ok(site.objects(WORKLOAD_CLUSTERS).get("bare").await?.to_string().contains("FeaturesAvailable"))
    })
    .await;

    site.command(&["cluster", "detach", "bare", &from]).await.unwrap();
    assert_eq!(bare.objects(MANAGED_HOSTS, "").list("").await.unwrap(), [] as [Value; 0]);
}

#[tokio::test]
async fn it_is_never_ready_before_the_health_path_passes_and_names_the_generation_that_it_has_judged() {
    let (site, _hub) = Site::running().await;
    let (east, controller) = (&site.east, Backend::open(site.east.address()));
    let objects = east.objects(MANAGED_HOSTS, &east.namespace);
    controller.state().status = http::StatusCode::NOT_FOUND;
    deploy(east, &app("app", &[("health-path", "/")])).await;

    eventually("the health path has failed", async || {
        let status = objects.get("ingress-app").await?["status"].take();
        assert_ne!(status["reason"], "Published");
        anyhow::ensure!(status.to_string().contains("HTTP 404"), "{status}");
        Ok(())
    })
    .await;

    let edited =
        east.ingresses().patch("app", &json!({"spec": {"ingressClassName": "other"}})).await.unwrap();
    let judged = async || Ok(objects.get("ingress-app").await?["status"]["routeGeneration"].take());
    eventually_equals("the generation", edited["metadata"]["generation"].clone(), judged).await;
}

also_through_an_agent!(it_is_ready_only_when_a_request_would_succeed_and_goes_with_its_route);
