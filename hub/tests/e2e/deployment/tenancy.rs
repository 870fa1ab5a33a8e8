//! Hubs that share a fleet, and versions that share a hub.

use anyhow::ensure;
use fleetgate_local_setup::{
    Replica,
    resource::{SECRETS, items},
};
use serde_json::json;

use super::stage::{Front, calls_the_webhook, client_config, review};
use crate::fixture::*;

#[tokio::test]
async fn two_instances_share_an_ingress_and_each_removes_only_its_own() {
    let (site, first) = Site::running().await;
    let (east, namespace) = (&site.east, format!("{}-second", site.namespace));
    let zone = format!("second-{}", site.zone);
    site.control.create_namespace(&namespace).await.unwrap();
    let args = ["serve", "--instance=second", "--manage=*", "--zone", &zone, "--namespace", &namespace];
    let access = site.control.superuser(&namespace).unwrap();
    let second = Replica::new(site.control.fleet(), binary(), &access, &args).unwrap();
    second.flag("webhook-url", second.webhook_url()).start().await.unwrap();
    let first_host = east.expose("shared").await;
    let (alone, key) = (east.ingresses().get("shared").await.unwrap(), east.key(&first_host).await);
    let configuration = east.webhooks().get("fleetgate").await.unwrap();

    let registrations = site.control.objects(SECRETS, &namespace);
    registrations.create(&east.superuser(&namespace).unwrap().registration("east")).await.unwrap();

    let shared = eventually("both hubs have added a rule", async || {
        let ingress = east.ingresses().get("shared").await?;
        ensure!(rule_hosts(&ingress).len() == 3, "{ingress}");
        Ok(ingress)
    })
    .await;
    let second_host = rule_hosts(&shared).into_iter().find(|host| host.ends_with(&zone)).unwrap();
    let listed = shared["metadata"]["annotations"]["kuadrant.io/managed-hosts"].as_str().unwrap();
    assert!(listed.contains(&first_host) && listed.contains(second_host), "{listed}");
    eventually_answers(&first, &first_host, &[east.address()]).await;
    eventually_answers(&second, second_host, &[east.address()]).await;
    let reapplied = json!({"spec": {"rules": ingress("shared")["spec"]["rules"], "tls": null}});
    assert_eq!(east.ingresses().patch("shared", &reapplied).await.unwrap()["spec"], shared["spec"]);
    for host in [first_host.as_str(), second_host] {
        let told = async || {
            let events =
                east.objects(fleetgate_local_setup::resource::EVENTS, &east.namespace).list("").await?;
            let mut messages = events.iter().map(|it| it["message"].to_string());
            Ok(messages.any(|it| it.contains(host) && it.contains("not answered a probe")))
        };
        eventually_equals("\"the host is announced\"", true, told).await;
    }
    let writes = || [&site.namespace, &namespace].map(|user| east.writes_by(user).unwrap());
    let before = writes();
    steadily(Timer::Heartbeat, "neither hub writes", async || {
        ensure!(writes() == before, "{:?}", writes());
        Ok(())
    })
    .await;

    registrations.delete("east").await.unwrap();

    east.loses_key(second_host).await;
    let after = east.ingresses().get("shared").await.unwrap();
    assert_eq!(after["spec"], alone["spec"]);
    assert_eq!(after["metadata"]["annotations"], alone["metadata"]["annotations"]);
    assert_eq!(east.webhooks().find("second").await.unwrap(), None);
    assert_eq!(east.webhooks().get("fleetgate").await.unwrap(), configuration);
    assert_eq!(east.key(&first_host).await, key);
}

#[tokio::test]
async fn an_upgrade_that_changes_the_configuration_writes_it_once() {
    let site = Site::new().await;
    let front = Front::direct(&site).await;
    let old = front.start(&["--failure-policy=ignore"]).await;
    site.register(&site.east).await;
    let state = async || {
        let pushed = site.east.webhooks().get("fleetgate").await?;
        Ok((items(&pushed["webhooks"]).len(), pushed["metadata"]["generation"].as_u64().unwrap()))
    };
    let (_, generation) = state().await.unwrap();
    let stays = async |timer, expected| {
        steadily(timer, "the configuration is left alone", async || {
            let seen = state().await?;
            ensure!(seen == expected, "{seen:?}");
            Ok(())
        })
        .await;
    };

    let _new = front.start(&["--failure-policy=protect"]).await;
    stays(Timer::Watches, (3, generation)).await;
    old.process().stop().await.unwrap();
    eventually_equals("the configuration", (7, generation + 1), state).await;
    old.start().await.unwrap();
    // Nor does it take the Lease back.
    stays(Timer::Lease, (7, generation + 1)).await;
}

#[tokio::test]
async fn a_path_that_a_replica_does_not_know_is_not_found() {
    let site = Site::new().await;
    let front = Front::direct(&site).await;
    let hub = front.start(&[]).await;
    site.register(&site.east).await;
    let url = client_config(&site.east).await.unwrap().0.replace("/ingresses", "/v2/httproutes");
    let object = json!({"kind": "HTTPRoute", "spec": {"rules": "of another shape"}});

    let error = review(&hub, &url, "a", &object).await.unwrap_err().to_string();
    assert!(error.contains("404"), "{error}");

    let error = review(&hub, &url.replace("/east/", "/west/"), "a", &object).await.unwrap_err().to_string();
    assert!(error.contains("403"), "{error}");
}

#[tokio::test]
async fn a_team_can_apply_the_rendered_configuration_in_place_of_a_push() {
    let site = Site::new().await;
    let (east, hub) = (&site.east, site.start_hub(&["--manage=*"]).await);
    let mut registration = site.access(east).registration("east");
    registration["metadata"]["labels"]["fleetgate.dev/push-webhooks"] = "false".into();
    site.objects(SECRETS).create(&registration).await.unwrap();
    site.cluster_condition("east", "Connected", "True").await;
    site.cluster_condition("east", "WebhooksSynced", "False").await;

    let rendered = site.command(&["webhooks", "render", "east"]).await.unwrap();
    east.kubectl(&["create", "-f", "-"], &rendered).await.unwrap();

    calls_the_webhook(east).await;
    site.cluster_condition("east", "WebhooksSynced", "True").await;
    eventually_answers(&hub, &east.expose("live").await, &[east.address()]).await;
    let writes = east.writes_by(&site.namespace).unwrap();
    assert!(writes.iter().all(|call| call.resource != "mutatingwebhookconfigurations"), "{writes:?}");
    let error = site.command(&["webhooks", "render", "west"]).await.unwrap_err().to_string();
    assert!(error.contains("west"), "{error}");
}
