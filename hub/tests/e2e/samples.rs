//! Every file in `samples/` is applied here.

use std::{fs, path::Path};

use data_encoding::BASE64;
use fleetgate_local_setup::{
    Echo, Traefik,
    cluster::Credential,
    net::https,
    resource::{SECRETS, WORKLOAD_CLUSTERS},
    samples,
};

use crate::fixture::*;

fn files_in(directory: &str) -> Vec<std::path::PathBuf> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../samples").join(directory);
    let mut files: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

#[test]
fn no_sample_is_left_out_of_these_tests() {
    let names = |directory| files_in(directory).into_iter().map(|path| path.file_name().unwrap().to_owned());

    assert_eq!(names("").collect::<Vec<_>>(), ["echo-service", "fleet", "gateway-api", "registration"]);
    assert_eq!(names("echo-service").collect::<Vec<_>>(), ["echo.yaml"]);
    // Applied by the tests in `gateway/migration.rs`.
    assert_eq!(names("gateway-api").collect::<Vec<_>>(), ["gateway.yaml", "httproute.yaml"]);
    // Applied by the tests in `fleet/` and `zones/`.
    assert_eq!(
        names("fleet").collect::<Vec<_>>(),
        ["fleet-webhook.yaml", "managed-zone.yaml", "sameness-policy.yaml"]
    );
}

#[tokio::test]
async fn the_echo_sample_is_served_over_verified_https_by_both_clusters() {
    let (site, hub) = Site::running().await;
    let mut running = Vec::new();
    for cluster in [&site.east, &site.west] {
        cluster.kubectl(&["delete", "-n", &cluster.namespace, "service/echo"], "").await.unwrap();
        cluster.kubectl(&["apply", "-n", &cluster.namespace, "-f", "-"], samples::ECHO).await.unwrap();
        let echo = Echo::start(cluster, &cluster.namespace).await.unwrap();
        running.push((echo, Traefik::start(cluster).await.unwrap()));
    }
    let host = host_of(&site.east.ingresses().get("echo").await.unwrap());

    eventually_answers(&hub, &host, &site.addresses()).await;

    let ca = site.ca().await;
    for cluster in [&site.east, &site.west] {
        let fetch = async || https::fetch(&host, "/hello", cluster.address(), &ca).await;
        eventually_equals("the page", format!("echo from {}: /hello\n", cluster.name()), fetch).await;
    }
    let stranger = site.access(&site.east).ca;
    let error = https::fetch(&host, "/", site.east.address(), &stranger).await.unwrap_err();
    assert!(format!("{error:#}").contains("UnknownIssuer"), "{error:#}");
}

#[tokio::test]
async fn each_registration_sample_registers_its_cluster() {
    let files = files_in("registration");
    assert!(!files.is_empty());
    for file in files {
        let site = Site::new().await;
        let _hub = site.start_hub(&["--manage=*"]).await;
        let account = site.east.admin_account("hub").await;
        let Credential::Token(token) = &account.credential else { panic!("not a token") };
        let sample = fs::read_to_string(&file)
            .unwrap()
            .replace("<SERVER>", &account.server)
            .replace("<CA_BASE64>", &BASE64.encode(account.ca.as_bytes()))
            .replace("<TOKEN>", token);

        site.control.kubectl(&["apply", "-n", &site.namespace, "-f", "-"], &sample).await.unwrap();

        site.cluster_condition("east", "WebhooksSynced", "True").await;
        assert!(is_managed(&site.east.create(&ingress("echo")).await), "{}", file.display());
        // kubectl keeps the whole manifest, token included, in an annotation of the Secret.
        let cluster = site.objects(WORKLOAD_CLUSTERS).get("east").await.unwrap();
        assert!(!cluster.to_string().contains(token));
        assert!(
            site.objects(SECRETS)
                .list("")
                .await
                .unwrap()
                .iter()
                .all(|it| it["metadata"]["finalizers"].is_null())
        );
    }
}

also_through_an_agent!(the_echo_sample_is_served_over_verified_https_by_both_clusters,);
