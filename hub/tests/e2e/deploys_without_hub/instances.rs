//! Two hubs that manage one Ingress, each with a policy of its own.

use fleetgate_local_setup::{
    Replica,
    resource::{SECRETS, items},
};
use serde_json::json;

use super::*;

#[tokio::test]
async fn two_instances_each_keep_their_host_whichever_is_down_and_each_removes_only_its_own_policy() {
    let site = site_with(AdmissionPolicies::InForce).await;
    let (east, namespace) = (&site.east, format!("{}-second", site.namespace));
    let zone = format!("second-{}", site.zone);
    site.control.create_namespace(&namespace).await.unwrap();
    let args = ["serve", "--instance=second", "--manage=*", "--zone", &zone, "--namespace", &namespace];
    let second = Replica::new(east.fleet(), binary(), &site.access(site.control), &args).unwrap();
    second.flag("webhook-url", second.webhook_url());
    let (first, started) = tokio::join!(site.start_hub(&["--manage=*"]), second.start());
    started.unwrap();
    let registrations = site.control.objects(SECRETS, &namespace);
    registrations.create(&site.access(east).registration("east")).await.unwrap();
    site.register(east).await;
    condition(&site, "east", "PolicyInForce").await;
    eventually("the second hub's webhook and policy work", async || {
        let cluster = site.control.objects(WORKLOAD_CLUSTERS, &namespace).get("east").await?;
        expect_condition(&cluster, "WebhooksSynced", "True")?;
        expect_condition(&cluster, "DeploysWithoutHub", "True")
    })
    .await;
    let created = east.create(&ingress("shared")).await;
    let hosts = rule_hosts(&created);
    assert_eq!(hosts.len(), 3);
    let apply = async |path: &str| {
        let plain = json!({"spec": {"rules": [rule(OWN_HOST, &[path])], "tls": null}});
        let stored = east.ingresses().patch("shared", &plain).await.unwrap();
        let (rules, tls) = (items(&stored["spec"]["rules"]), items(&stored["spec"]["tls"]));
        assert!(
            rules.len() == 3 && hosts.iter().all(|host| rules.contains(&rule(host, &[path]))),
            "{stored}"
        );
        assert!(
            tls.len() == 2 && items(&created["spec"]["tls"]).iter().all(|it| tls.contains(it)),
            "{stored}"
        );
        stored
    };
    assert_eq!(apply("/").await["spec"], created["spec"]);

    first.process().kill();
    apply("/one-is-down").await;
    second.process().stop().await.unwrap();
    apply("/both-are-down").await;

    second.start().await.unwrap();
    eventually("the second hub takes its rule back", async || {
        let annotations = east.ingresses().get("shared").await?["metadata"]["annotations"].take();
        ensure!(annotations["carried.fleetgate.dev/second"].is_null(), "{annotations}");
        Ok(())
    })
    .await;
    registrations.delete("east").await.unwrap();
    let names = async || Ok(Vec::from_iter(policies(east).await?.iter().map(name)));
    eventually_equals("the policies and bindings", ["fleetgate"; 2], names).await;
    let kept = [rule(OWN_HOST, &["/both-are-down"]), rule(hosts[1], &["/both-are-down"])];
    let rules = async || Ok(east.ingresses().get("shared").await?["spec"]["rules"].take());
    eventually_equals("the rules", json!(kept), rules).await;
}
