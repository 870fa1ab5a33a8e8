//! The page says how old its data is, and shows awkward fleets as they are.

use std::net::Ipv6Addr;

use fleetgate_local_setup::net::Relay;

use super::*;

const SELECT_A_HOST: &str = "getSelection().selectAllChildren(document.querySelector('#hosts tbody th'))";

async fn is_live(browser: &Browser, expected: bool) {
    eventually_equals("\"the page says Live\"", expected, async || {
        Ok(browser.texts("#refresh").await == ["Live"])
    })
    .await;
}

/// Waits until the page shows an age of at least `seconds`.
async fn shows_age(browser: &Browser, seconds: u32) {
    eventually(&format!("the data is shown as {seconds} s old"), async || {
        let text = browser.texts("#age:not([hidden])").await.concat();
        let age = text.split(' ').find_map(|word| word.parse::<u32>().ok());
        anyhow::ensure!(age >= Some(seconds), "{text:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn it_is_not_live_while_text_is_selected_the_api_server_is_down_or_the_hub_has_stopped() {
    let site = Site::new().await;
    let cable = Relay::to(site.control.api_addr()).await.unwrap();
    let hub = site.replica(&site.access(site.control).via(&cable), &["--manage=*"]);
    hub.flag("webhook-url", hub.webhook_url()).start().await.unwrap();
    site.register(&site.east).await;
    site.east.expose("first").await;
    let browser = Browser::start(site.control.fleet()).await;
    browser.emulate("light", [1200, 600]).await;
    browser.open(&format!("http://{}/", hub.http_addr())).await;
    shows(&browser, "#hosts tr", "east 100%").await;
    is_live(&browser, true).await;

    browser.evaluate(SELECT_A_HOST).await;
    site.east.expose("second").await;
    is_live(&browser, false).await;
    shows(&browser, "#age", "while text is selected").await;
    shows_age(&browser, 4).await;
    assert!(browser.evaluate("getSelection().toString()").await.as_str().unwrap().contains("first"));
    browser.evaluate("getSelection().removeAllRanges()").await;
    shows(&browser, "#hosts tr", "second").await;
    is_live(&browser, true).await;

    cable.cut();
    shows(&browser, "#stale", "stand still").await;
    is_live(&browser, false).await;
    shows_age(&browser, 7).await;
    browser.screenshot("status-stale").await;
    assert!(hub.metric("fleetgate_stale_seconds").await.unwrap() > 0.0);
    cable.mend();
    is_live(&browser, true).await;

    hub.process().kill();
    shows(&browser, "#refresh", "Offline").await;
    shows_age(&browser, 4).await;
}

#[tokio::test]
async fn it_shows_each_familys_shares_finds_pasted_names_and_fits_long_ones_on_a_phone() {
    let mut site = Site::new().await;
    site.zone = format!("{}.example.test", "applications".repeat(5));
    let hub = site.start_hub(&["--manage=*"]).await;
    let [long_cluster, long_namespace] = ["production", "department"].map(|word| word.repeat(6));
    let east = site.access(&site.east);
    tokio::join!(site.register_as(&long_cluster, &east), site.register(&site.west));
    site.steer(&long_cluster, json!({"weight": 300, "probes": false})).await;
    site.steer("west", json!({"probes": false})).await;
    let (east, west) = (site.east.within(&long_namespace).await, site.west.within(&long_namespace).await);
    let name = "storefront".repeat(6);
    let host = east.expose(&name).await;
    west.create(&ingress(&name)).await;
    west.set_addresses(&name, &[west.address(), Ipv6Addr::LOCALHOST.into()]).await;
    site.west.expose("other").await;
    let (browser, url) = (Browser::start(site.control.fleet()).await, format!("http://{}/", hub.http_addr()));
    browser.emulate("light", [1200, 890]).await;
    browser.open(&url).await;

    shows(&browser, "#hosts tr", &format!("{long_cluster} 75% of IPv4 west 25% of IPv4, 100% of IPv6")).await;
    shows(&browser, "#hosts .title", "Hosts 2").await;

    for pasted in [
        format!("https://{host}/cart?id=1"),
        format!("{}.", host.to_uppercase()),
        format!("{host}:443"),
        "::".into(),
    ] {
        browser.open(reqwest::Url::parse_with_params(&url, [("q", &pasted)]).unwrap().as_str()).await;
        let found = browser.texts("#hosts tbody th a").await;
        assert_eq!(found, [host.as_str()], "{pasted}");
    }

    let cut_off = "[document.documentElement, ...document.querySelectorAll('.card')].filter(it => it.scrollWidth > it.clientWidth).length";
    for (view, query) in [("list", String::new()), ("host", format!("?host={host}"))] {
        browser.open(&format!("{url}{query}")).await;
        for size in [[360, 1300], [1200, 890]] {
            browser.emulate("light", size).await;
            browser.screenshot(&format!("status-long-{view}-{}", size[0])).await;
            assert_eq!(browser.evaluate(cut_off).await, 0, "{view} at {size:?}");
        }
    }
}
