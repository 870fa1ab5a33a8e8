//! `explain`, `status`, `cluster list`, `drain` and `undrain`.

use fleetgate_local_setup::resource::{DNS_RECORDS, items};
use serde_json::json;
use tokio::net::TcpListener;

use super::*;

/// Waits until `explain` gives west this reason and agrees with DNS, and gives the message.
async fn west_is(site: &Site, hub: &fleetgate_local_setup::Replica, host: &str, reason: &str) -> String {
    eventually(&format!("west is {reason}"), async || {
        let explained = fleetgate(site, &["explain", host, "-o", "json"]).await;
        anyhow::ensure!(explained.code == Some(0), "{explained:?}");
        let explained = explained.json();
        let west =
            items(&explained["hosts"][0]["clusters"]).iter().find(|it| it["cluster"] == "west").unwrap();
        let answered = hub.dns().addresses(host).await?.contains(&site.west.address());
        anyhow::ensure!(west["reason"] == reason && west["inAnswer"] == answered, "{west}");
        Ok(west["message"].as_str().unwrap().to_owned())
    })
    .await
}

#[tokio::test]
async fn explain_gives_the_one_reason_why_a_cluster_is_not_in_the_answer() {
    let (site, hub) = Site::running().await;
    // Only west listens, and an address that never answers would be left out beside it.
    site.steer("east", json!({"probes": false})).await;
    let listener = TcpListener::bind((site.west.address(), 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut shop = annotated("shop", "fleetgate.dev/host", "shop");
    shop["metadata"]["annotations"]["fleetgate.dev/health-port"] = port.to_string().into();
    let host = host_of(&site.east.create(&shop).await);
    site.east.set_addresses("shop", &[site.east.address()]).await;
    let west_is = async |reason| west_is(&site, &hub, &host, reason).await;

    west_is("NoIngress").await;
    site.west.secrets().create(&json!({"metadata": {"name": host}})).await.unwrap();
    site.west.create(&shop).await;
    assert!(west_is("KeyNotCopied").await.contains("delete or rename"));
    site.west.secrets().delete(&host).await.unwrap();
    west_is("NoAddress").await;
    site.west.set_addresses("shop", &[site.west.address()]).await;
    west_is("Published").await;
    for (drained, reason) in [(true, "Drained"), (false, "Published")] {
        site.steer("west", json!({"drained": drained})).await;
        west_is(reason).await;
    }
    eventually_reports(&hub, r#"fleetgate_probe_targets{state="up"}"#, 1.0).await;
    drop(listener);
    assert!(
        west_is("Unhealthy")
            .await
            .contains(&format!("{}:{port} (TCP: connection refused)", site.west.address()))
    );

    let by_ingress = fleetgate(&site, &["explain", &format!("{}/shop", site.east.namespace)]).await;
    assert_eq!(by_ingress.row(&host), [&host, "is", "degraded"]);
    assert_eq!(by_ingress.row("Certificate")[1..5], ["expires", "in", "89", "days,"]);
    assert_eq!(
        by_ingress.row("east"),
        ["east", "yes,", "100%", "Published", &site.east.address().to_string()]
    );
    assert_eq!(by_ingress.row("west")[..3], ["west", "no", "Unhealthy"]);
    for typed in ["shop".to_owned(), format!(" HTTPS://{}:443/cart", host.to_uppercase()), format!("{host}.")]
    {
        assert_eq!(fleetgate(&site, &["explain", &typed]).await.text(), by_ingress.text());
    }

    site.label("east", json!({"team": "shop"})).await;
    let spec = json!({"namespaces": ["*"], "clusterSelector": {"matchLabels": {"team": "shop"}}, "outside": "Ignore"});
    site.objects(POLICIES).create(&json!({"metadata": {"name": "only-east"}, "spec": spec})).await.unwrap();
    assert!(west_is("Policy").await.contains("SamenessPolicy only-east"));

    fleetgate(&site, &["explain", "nobody"])
        .await
        .fails_saying(&["no route has the host nobody.", "fleetgate status"]);
    fleetgate(&site, &["explain", "www.elsewhere.test"]).await.fails_saying(&[&site.zone]);
    fleetgate(&site, &["explain", "default/none"]).await.fails_saying(&["fleetgate.dev/managed"]);
}

#[tokio::test]
async fn status_follows_a_drain_and_says_when_the_hub_is_gone() {
    let (site, hub) = Site::running().await;
    let host = site.expose_everywhere(&hub, "echo").await;
    let only = site.west.expose("only-west").await;
    site.host_ready(&only, "True").await;
    site.steer("east", json!({"weight": 300})).await;
    let traffic = async || {
        Ok(fleetgate(&site, &["status"])
            .await
            .row(&host)
            .join(" ")
            .contains("ready east 75%, west 25% expires"))
    };
    eventually_equals("\"the split shows\"", true, traffic).await;

    let drained = fleetgate(&site, &["cluster", "drain", "west"]).await;

    assert!(
        drained.text().contains("out of the answers of 2 host") && drained.stderr.contains(&only),
        "{drained:?}"
    );
    assert_eq!(hub.dns().addresses(&host).await.unwrap(), [site.east.address()].into());
    let listed = fleetgate(&site, &["cluster", "list"]).await;
    assert_eq!(listed.row("east"), ["east", "ready", "push", "300", "0", "1"]);
    assert_eq!(listed.row("west"), ["west", "drained", "push", "100", "0", "0"]);
    let status = fleetgate(&site, &["status", "-o", "json"]).await.json();
    assert!(status["hub"]["leader"].is_string() && status["hub"]["zone"] == site.zone, "{status}");
    assert_eq!(
        (&status["hosts"][0]["host"], &status["hosts"][0]["state"]),
        (&json!(only), &json!("waiting"))
    );
    assert_eq!(
        fleetgate(&site, &["cluster", "list", "-o=JSON"]).await.json()["clusters"],
        status["clusters"]
    );

    assert_eq!(fleetgate(&site, &["cluster", "undrain", "west", "-o", "json"]).await.json()["hosts"], 2);
    assert_eq!(hub.dns().addresses(&only).await.unwrap(), [site.west.address()].into());
    fleetgate(&site, &["cluster", "undrain", "north"]).await.fails_saying(&["no cluster \"north\""]);

    hub.process().stop().await.unwrap();
    assert!(fleetgate(&site, &["status"]).await.text().contains("No replica leads"));
    fleetgate(&site, &["cluster", "drain", "west", "--timeout=1s"])
        .await
        .fails_saying(&["gave up", "fleetgate doctor"]);
}

#[tokio::test]
async fn a_drain_waits_for_a_record_that_does_not_name_the_cluster_yet() {
    let (site, hub) = Site::running().await;
    let host = site.expose_everywhere(&hub, "echo").await;
    site.host_ready(&host, "True").await;
    hub.process().stop().await.unwrap();
    let behind = json!({"spec": {"endpoints": []}, "status": {"withheld": []}});
    site.objects(DNS_RECORDS).patch(&host, &behind).await.unwrap();

    for verb in ["drain", "undrain"] {
        let steered = fleetgate(&site, &["cluster", verb, "west", "--timeout=1s"]).await;
        steered.fails_saying(&[&host, "does not show it"]);
    }
}

#[tokio::test]
async fn a_drain_is_done_only_once_the_dns_provider_has_it() {
    let site = Site::new().await;
    let bind =
        fleetgate_local_setup::services::Bind::start(site.control.fleet(), &site.zone, "").await.unwrap();
    let (primary, key) = (
        format!("--rfc2136-server={}", bind.dns().0),
        format!("--rfc2136-key-file={}", bind.key_file().display()),
    );
    let hub = site.start_hub(&["--manage=*", "--dns-provider=rfc2136", &primary, &key]).await;
    tokio::join!(site.register(&site.east), site.register(&site.west));
    let host = site.expose_everywhere(&hub, "echo").await;
    eventually_equals(&host, 2, async || Ok(bind.dns().addresses(&host).await?.len())).await;

    bind.process().freeze().unwrap();
    fleetgate(&site, &["cluster", "drain", "west", "--timeout=2s"])
        .await
        .fails_saying(&["DNS has not followed"]);
    bind.process().thaw().unwrap();

    fleetgate(&site, &["cluster", "drain", "west"]).await.text();
    assert_eq!(bind.dns().addresses(&host).await.unwrap(), [site.east.address()].into());
    assert!(
        fleetgate(&site, &["explain", &host])
            .await
            .text()
            .contains("rfc2136. The provider has these records")
    );
}
