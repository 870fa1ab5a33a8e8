//! The CRDs and the rights to them come and go.

use std::time::Duration;

use fleetgate_local_setup::{
    gateway_api::GROUP,
    net::Relay,
    resource::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, CRDS, MANAGED_HOSTS},
    wait,
};

use super::*;

async fn complains_of_features(site: &Site) -> Result<bool> {
    Ok(site.objects(WORKLOAD_CLUSTERS).get("east").await?["status"].to_string().contains("FeaturesAvailable"))
}

#[tokio::test]
async fn crds_that_come_later_are_served_with_no_restart_and_their_removal_harms_no_ingress() {
    let (site, hub) = Site::running_with(&FLAGS).await;
    let east = &site.east;
    let blog = site.expose_everywhere(&hub, "blog").await;
    let key = east.key(&blog).await;
    assert!(!complains_of_features(&site).await.unwrap());

    let played = Played::start(east).await;
    apply_gateway(east, &gateway("shared", "ListenerSet")).await;
    create(east, &http_route("shop")).await;

    let shop = site.derived_host("shop", None);
    let is_served = async || {
        ensure!(hub.dns().addresses(&shop).await? == [east.address()].into(), "it is not");
        Ok(())
    };
    wait::within(Duration::from_secs(30), "the route is served", is_served).await.unwrap();

    // Releases before 1.5 have no ListenerSet.
    drop(played);
    east.objects(CRDS, "").delete(&format!("listenersets.{GROUP}")).await.unwrap();
    east.says("httproute-shop", "Ready", "ModeNotSupported").await;

    east.remove_gateway_api().await.unwrap();

    east.loses_key(&shop).await;
    eventually_answers(&hub, &shop, &[]).await;
    hub_knows(&site, east, "shared", None).await;
    eventually_equals("its ManagedHost", None, async || east.all(MANAGED_HOSTS).find("httproute-shop").await)
        .await;
    assert_eq!(hub.dns().addresses(&blog).await.unwrap(), site.addresses().into());
    assert_eq!(east.key(&blog).await, key);
    site.expose_everywhere(&hub, "news").await;
    assert!(!complains_of_features(&site).await.unwrap());
}

#[tokio::test]
async fn without_the_right_to_gateway_api_routes_keep_their_hosts_also_over_a_restart() {
    let site = Site::with_gateway_api().await;
    let (east, account) = (&site.east, format!("{}-gateways", site.namespace));
    let rbac = "rbac.authorization.k8s.io";
    let roles = east.objects(CLUSTER_ROLES, "");
    let grant = async |more: &[&str]| {
        let own =
            ["", "admissionregistration.k8s.io", "discovery.k8s.io", "fleetgate.dev", "networking.k8s.io"];
        let rules = json!([{"apiGroups": ([&own, more].concat()), "resources": ["*"], "verbs": ["*"]}]);
        roles.apply(&json!({"metadata": {"name": account}, "rules": rules})).await.unwrap();
        let user = format!("system:serviceaccount:{}:hub", east.namespace);
        let can_list = async || Ok(may(east, &user, &["list", "httproutes", "-A"]).await);
        eventually_equals("\"it may list routes\"", !more.is_empty(), can_list).await;
    };
    let binding = json!({
        "metadata": {"name": account},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": account},
        "subjects": [{"kind": "ServiceAccount", "namespace": east.namespace, "name": "hub"}],
    });
    east.objects(CLUSTER_ROLE_BINDINGS, "").create(&binding).await.unwrap();
    let (hub, _played, ()) = tokio::join!(site.start_hub(&FLAGS), Played::start(east), grant(&[GROUP]));
    let cable = Relay::to(east.api_addr()).await.unwrap();
    site.register_as("east", &east.service_account(&east.namespace, "hub").await.unwrap().via(&cable)).await;
    opt_in(&site, east, &gateway("shared", "ListenerSet")).await;
    let shop = serve(east, &http_route("shop")).await;
    let key = east.key(&shop).await;
    let stays = async || {
        steadily_answers(Timer::Watches, &hub, &shop, &[east.address()]).await;
        assert_eq!(east.secrets().get(&shop).await.unwrap(), key);
        assert_eq!(listener_objects(east).await.unwrap().len(), 1);
        east.all(MANAGED_HOSTS).get("httproute-shop").await.unwrap();
        // The webhook must still know the Gateway, or the next deploy would take the host.
        assert_eq!(host_of(&east.all(HTTP_ROUTES).patch("shop", &http_route("shop")).await.unwrap()), shop);
    };

    grant(&[]).await;
    // A watch that is open outlasts the right to it.
    cable.cut();
    site.disconnected("east", "Unreachable").await;
    cable.mend();

    let off = site.cluster_condition("east", "FeaturesAvailable", "False").await;
    assert!(off["message"].to_string().contains("httproutes"), "{off}");
    stays().await;

    restart(&hub).await;
    let blog = eventually("the webhook is back", async || {
        managed_host(&east.ingresses().apply(&ingress("blog")).await?)
    })
    .await;
    east.set_addresses("blog", &[east.address()]).await;
    eventually_answers(&hub, &blog, &[east.address()]).await;
    stays().await;

    east.all(HTTP_ROUTES).delete("shop").await.unwrap();
    grant(&[GROUP]).await;
    eventually_answers(&hub, &shop, &[]).await;
    eventually_equals("\"a feature is off\"", false, async || complains_of_features(&site).await).await;
}
