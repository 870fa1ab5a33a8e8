//! `cluster add` through a proxy, before the hub has started, without traffic, and in another cluster's place.

use std::time::Duration;

use fleetgate_local_setup::resource::CONFIG_MAPS;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

async fn add(site: &Site, name: &str, from: &str, more: &[&str]) -> Ran {
    let instance = format!("--instance={}", site.namespace);
    fleetgate(site, &[&["cluster", "add", name, "--from", from, &instance], more].concat()).await
}

/// The cluster's admin kubeconfig, with more fields in its `cluster` and `user`.
fn edited(cluster: &Cluster, more_of_cluster: Value, more_of_user: Value) -> String {
    let mut file: Value = serde_saphyr::from_str(&std::fs::read_to_string(admin(cluster)).unwrap()).unwrap();
    json_patch::merge(&mut file["clusters"][0]["cluster"], &more_of_cluster);
    json_patch::merge(&mut file["users"][0]["user"], &more_of_user);
    text(&cluster.fleet().write("edited.kubeconfig", &file.to_string()).unwrap()).into()
}

#[tokio::test]
async fn a_kubeconfig_that_works_as_a_secret_works_here_with_its_proxy() {
    let (site, _hub, _) = own_instance(&[]).await;
    let (east, proxy) = (&site.east, site.control.fleet().proxy());
    // Nothing listens at this address of the test's own. Only the proxy takes it to the cluster.
    let address = fresh_address().unwrap();
    proxy.add_host(&address.to_string(), east.address());
    let way = json!({
        "server": format!("https://{address}:{}", east.api_addr().port()),
        "proxy-url": proxy.url(),
        "tls-server-name": east.address().to_string(),
    });
    let stored =
        async || secret_text(&site.objects(SECRETS).get("east").await.unwrap(), "kubeconfig").unwrap();

    add(&site, "east", &edited(east, way, json!({})), &["--timeout=45s"]).await.text();
    assert!(stored().await.contains(&proxy.url()));

    let untidy = json!({
        "server": east.api_addr().to_string(),
        "certificate-authority-data": data_encoding::BASE64_MIME.encode(site.access(east).ca.as_bytes()),
    });
    let untidy = edited(east, untidy, json!({"token": "", "tokenFile": ""}));
    add(&site, "east", &untidy, &["--proxy-url=none"]).await.text();
    assert!(!stored().await.contains("proxy-url"));

    let before = stored().await;
    let both = edited(east, json!({"insecure-skip-tls-verify": true}), json!({}));
    add(&site, "east", &both, &[]).await.fails_saying(&["has a CA and also turns off TLS verification"]);
    add(&site, "east", admin(east), &["--proxy-url=ftp://127.0.0.1"]).await.fails_saying(&["socks5"]);
    assert_eq!(stored().await, before);
}

#[tokio::test]
async fn it_waits_for_a_hub_that_has_not_started_yet() {
    let site = Site::new().await;
    let instance = format!("--instance={}", site.namespace);
    let mut command = Command::from(fleetgate_on(site.control.kubeconfig_file()));
    command.kill_on_drop(true);
    command.args(["cluster", "add", "east", "--from", admin(&site.east), "-n", &site.namespace, &instance]);
    let mut adding = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(adding.stderr.take().unwrap()).lines();
    assert_eq!(progress.next_line().await.unwrap().unwrap(), "Waiting for the hub to start");

    let hub = site.start_hub(&["--manage=*", &instance]).await;

    assert!(adding.wait().await.unwrap().success());
    assert!(is_managed(&site.east.create(&ingress("echo")).await));
    hub.process().stop().await.unwrap();
    site.objects(CONFIG_MAPS).delete(&format!("{}-webhook", site.namespace)).await.unwrap();
    add(&site, "east", admin(&site.east), &["--timeout=1s"]).await.fails_saying(&["gave up", "has led yet"]);
}

#[tokio::test]
async fn a_drained_cluster_joins_without_ever_being_in_an_answer() {
    let (site, hub, instance) = own_instance(&[]).await;
    site.register(&site.east).await;
    let host = site.east.expose("echo").await;
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    site.west.create(&ingress("echo")).await;
    site.west.set_addresses("echo", &[site.west.address()]).await;

    let joining = async {
        let added = add(&site, "west", admin(&site.west), &["--drained"]).await;
        assert!(added.text().contains("cluster undrain west"), "{added:?}");
        site.west.key(&host).await;
        site.withheld(&host, "west", "Drained").await;
        assert_eq!(add(&site, "west", admin(&site.west), &["-o=json"]).await.json()["drained"], true);
    };
    let asking = async {
        loop {
            assert_eq!(hub.dns().addresses(&host).await.unwrap(), [site.east.address()].into());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! { () = joining => {}, () = asking => {} }

    // No version of the object ever had another spec.
    assert_eq!(site.objects(WORKLOAD_CLUSTERS).get("west").await.unwrap()["metadata"]["generation"], 1);
    fleetgate(&site, &["cluster", "undrain", "west", &instance]).await.text();
    eventually_answers(&hub, &host, &site.addresses()).await;
}

#[tokio::test]
async fn a_rebuilt_cluster_takes_the_name_with_its_spec_and_none_of_its_keys() {
    let (site, hub, _) = own_instance(&["--removal-limit=0"]).await;
    site.register_as("prod", &site.access(&site.east)).await;
    let host = site.east.expose("echo").await;
    site.host_ready(&host, "True").await;
    let settings = json!({"metadata": {"labels": {"team": "shop"}}, "spec": {"weight": 7}});
    site.objects(WORKLOAD_CLUSTERS).patch("prod", &settings).await.unwrap();
    let key_in = async |cluster: &Workload| cluster.private_key(&host).await;
    let leaked = key_in(&site.east).await;
    site.west.create(&ingress("echo")).await;
    site.west.set_addresses("echo", &[site.west.address()]).await;
    add(&site, "prod", admin(&site.west), &[]).await.fails_saying(&["is taken", "--replace"]);

    add(&site, "prod", admin(&site.west), &["--replace"]).await.text();

    assert!(!hub.dns().addresses(&host).await.unwrap().contains(&site.east.address()));
    eventually_answers(&hub, &host, &[site.west.address()]).await;
    let new = key_in(&site.west).await;
    assert!(new != leaked && key_in(&site.east).await == leaked);
    let prod = site.objects(WORKLOAD_CLUSTERS).get("prod").await.unwrap();
    assert_eq!((&prod["spec"]["weight"], &prod["metadata"]["labels"]["team"]), (&json!(7), &json!("shop")));

    let again = add(&site, "prod", admin(&site.west), &["--replace"]).await;
    assert!(again.text().starts_with("prod is") && again.stderr.contains("no key is replaced"), "{again:?}");
    assert!(key_in(&site.west).await == new);

    // The cluster leaves before its successor comes, so only the ledger has its spec.
    site.steer("prod", json!({"drained": true})).await;
    site.withheld(&host, "prod", "Drained").await;
    site.objects(SECRETS).delete("prod").await.unwrap();
    site.eventually_holds(WORKLOAD_CLUSTERS, &[]).await;
    add(&site, "prod", admin(&site.east), &["--replace"]).await.text();

    let spec = site.objects(WORKLOAD_CLUSTERS).get("prod").await.unwrap()["spec"].take();
    assert_eq!((&spec["weight"], &spec["drained"]), (&json!(7), &json!(true)));
    eventually_equals("\"east has a key that was used before\"", false, async || {
        Ok([&leaked, &new].contains(&&key_in(&site.east).await))
    })
    .await;
}
