//! The status page, in a real browser. Its screenshots are left in `target/tmp`.

mod access;
mod browser;
mod honesty;

use fleetgate_local_setup::{
    Replica,
    net::https,
    resource::{DNS_RECORDS, SECRETS, WORKLOAD_CLUSTERS, secret_text},
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use self::browser::{Browser, ENTER, TAB};
use crate::fixture::*;

const HOSTILE: &str = r#""><img src=x onerror=alert(1)><b>"#;

/// Hosts in several states, and a rollout. West's copy of `checkout` answers probes while the listener lives.
async fn stage() -> (Site, Replica, TcpListener) {
    let mut site = Site::new().await;
    site.zone = "apps.example.test".into();
    let hub = site.start_hub(&["--manage=*"]).await;
    tokio::join!(site.register(&site.east), site.register(&site.west));
    site.steer("east", json!({"weight": 300})).await;
    site.steer("east", json!({"probes": false})).await;
    let listener = TcpListener::bind((site.west.address(), 0)).await.unwrap();
    for (namespace, name, addressed) in [
        ("shop", "checkout", [true, true]),
        ("shop", "storefront", [true, true]),
        ("platform", "api", [true, true]),
        ("platform", "docs", [false, true]),
    ] {
        let mut manifest = annotated(name, "fleetgate.dev/host", name);
        if name == "checkout" {
            manifest["metadata"]["annotations"]["fleetgate.dev/health-port"] =
                listener.local_addr().unwrap().port().to_string().into();
        }
        for (cluster, addressed) in [&site.east, &site.west].into_iter().zip(addressed) {
            let cluster = cluster.within(namespace).await;
            cluster.create(&manifest).await;
            cluster.set_addresses(name, &Vec::from_iter(addressed.then(|| cluster.address()))).await;
        }
    }
    let rules =
        json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]);
    let entry =
        json!({"name": "images.example.test", "path": "/images", "failurePolicy": "Ignore", "rules": rules});
    let endpoint = json!({"url": hub.webhook_url(), "caSecret": "fleetgate-webhook-tls"});
    let spec = json!({"endpoint": endpoint, "validating": [entry]});
    site.objects(FLEET_WEBHOOKS)
        .create(&json!({"metadata": {"name": "image-policy"}, "spec": spec}))
        .await
        .unwrap();
    eventually_reports(&hub, r#"fleetgate_probe_targets{state="up"}"#, 1.0).await;
    (site, hub, listener)
}

async fn shows(browser: &Browser, selector: &str, words: &str) {
    eventually(&format!("{selector} shows {words:?}"), async || {
        let texts = browser.texts(selector).await;
        anyhow::ensure!(texts.iter().any(|text| text.contains(words)), "{texts:#?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn it_follows_the_fleet_and_works_by_keyboard_in_light_and_dark() {
    let (site, hub, listener) = stage().await;
    let (browser, url) = (Browser::start(site.control.fleet()).await, format!("http://{}/", hub.http_addr()));
    let focused = async || browser.evaluate("document.activeElement.id").await;
    browser.emulate("light", [1200, 890]).await;
    browser.open(&url).await;
    shows(
        &browser,
        "#hosts tr",
        "checkout.apps.example.test shop ready east 75% west 25% expires in 89 days",
    )
    .await;
    shows(&browser, "#hosts tr", "west 100% east NoAddress").await;
    shows(&browser, "#rollouts tr", "image-policy done 2 of 2").await;
    let widths = "[...document.querySelector('.bar').children].map(it => Math.round(100 * it.getBBox().width / it.parentNode.clientWidth))";
    assert_eq!(browser.evaluate(widths).await, json!([75, 25]));

    browser.press(&TAB.to_string().repeat(4)).await;
    assert_eq!(focused().await, "Hosts-ready");
    drop(listener);
    shows(
        &browser,
        "#hosts tbody tr:first-child",
        "checkout.apps.example.test shop degraded east 100% west Unhealthy",
    )
    .await;
    assert_eq!(focused().await, "Hosts-ready", "a refresh keeps the focus");
    browser.open(&url).await;
    let mut backgrounds = Vec::new();
    for (name, scheme, size) in
        [("dark", "dark", [1200, 890]), ("narrow", "light", [390, 1300]), ("light", "light", [1200, 890])]
    {
        browser.emulate(scheme, size).await;
        browser.screenshot(&format!("status-{name}")).await;
        assert_eq!(
            browser.evaluate("document.documentElement.scrollWidth <= innerWidth").await,
            true,
            "{name}"
        );
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor").await);
    }
    assert_ne!(backgrounds[0], backgrounds[2]);

    browser.press(&format!("/SHOP unhealthy valid{ENTER}")).await;
    eventually_equals("the hosts found", 1, async || Ok(browser.texts("#hosts tbody tr").await.len())).await;
    eventually_equals("the focus", "host-checkout.apps.example.test", async || {
        browser.press(&TAB.to_string()).await;
        Ok(focused().await)
    })
    .await;
    browser.press(&ENTER.to_string()).await;
    shows(&browser, "#host tr", "west none Unhealthy it does not pass its probes at").await;
    browser.screenshot("status-host").await;

    for number in 0..30 {
        let record = json!({"metadata": {"name": format!("old{number:02}.{}", site.zone)}, "spec": {"ownerNamespace": "old"}});
        site.objects(DNS_RECORDS).create(&record).await.unwrap();
    }
    browser.open(&format!("{url}?q=old")).await;
    shows(&browser, "#hosts .title", "Hosts 30 Page 1 of 2").await;
    browser.evaluate("document.getElementById('hosts-next').click()").await;
    eventually_equals("the second page", 5, async || Ok(browser.texts("#hosts tbody tr").await.len())).await;

    site.objects(WORKLOAD_CLUSTERS).create(&json!({"metadata": {"name": "liar"}, "spec": {}})).await.unwrap();
    let condition = json!({"type": "Connected", "status": "False", "reason": "X", "message": HOSTILE, "lastTransitionTime": "2026-01-01T00:00:00Z"});
    site.objects(WORKLOAD_CLUSTERS).patch_status("liar", &json!({"conditions": [condition]})).await.unwrap();
    for (query, selector) in [("", "#clusters tr"), ("?q=", ".empty"), ("?host=", ".empty")] {
        browser.open(&format!("{url}{query}{}", if query.is_empty() { "" } else { HOSTILE })).await;
        shows(&browser, selector, HOSTILE).await;
        assert_eq!(browser.evaluate("document.images.length").await, 0);
    }
    assert_eq!(browser.console().await, Value::Array(Vec::new()));

    let (_, html) = https::get_plain(hub.http_addr(), "/").await.unwrap();
    let configuration = site.east.webhooks().get("fleetgate").await.unwrap();
    let token =
        configuration["webhooks"][0]["clientConfig"]["url"].as_str().unwrap().rsplit('/').nth(1).unwrap();
    let key =
        secret_text(&site.objects(SECRETS).get("fleetgate-identity").await.unwrap(), "token-key").unwrap();
    assert!([token, &key, "PRIVATE KEY"].iter().all(|secret| !html.contains(secret)));
    hub.process().kill();
    eventually_equals("\"the warning is hidden\"", false, async || Ok(browser.evaluate("lost.hidden").await))
        .await;
}
