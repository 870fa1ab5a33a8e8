//! A registration that cannot work says why, shows no credential and holds up nothing else.

mod duplicates;
mod tls;

use fleetgate_local_setup::{
    Replica,
    cluster::Credential,
    net::Relay,
    resource::{EVENTS, SECRETS, WORKLOAD_CLUSTERS},
};
use serde_json::{Value, json};

use crate::fixture::*;

const TOKEN: &str = "credential-that-must-stay-secret";

async fn assert_never_shown(site: &Site, hub: &Replica, credential: &str) {
    for resource in [WORKLOAD_CLUSTERS, EVENTS] {
        let objects = Value::from(site.objects(resource).list("").await.unwrap()).to_string();
        assert!(!objects.contains(credential), "{objects}");
    }
    assert!(!hub.process().log().contains(credential));
}

#[tokio::test]
async fn each_bad_registration_names_its_cause_while_a_good_one_is_served() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let stranger = site.west.kubeconfig(Credential::Token(TOKEN.into()));
    let powerless = site.west.service_account(&site.west.namespace, "powerless").await.unwrap();
    let (cut, stalled) =
        (Relay::to(site.west.api_addr()).await.unwrap(), Relay::to(site.west.api_addr()).await.unwrap());
    cut.cut();
    stalled.stall();
    let mut wrong_ca = stranger.clone();
    wrong_ca.ca = site.access(&site.east).ca;
    let broken = stranger.yaml().replace(TOKEN, &format!("[{TOKEN}"));
    let cases = [
        (stranger.clone().via(&stalled).registration("silent"), "Unreachable", ""),
        (registration("broken", "kubeconfig", &broken), "InvalidSecret", "YAML"),
        (stranger.clone().via(&cut).registration("cut"), "Unreachable", ""),
        (wrong_ca.registration("wrong-ca"), "Unreachable", "certificate"),
        (stranger.registration("stranger"), "Unauthorized", "credentials"),
        (powerless.registration("powerless"), "Forbidden", "kube-system"),
    ];

    for (secret, ..) in &cases {
        site.objects(SECRETS).create(secret).await.unwrap();
    }

    site.register(&site.east).await;
    eventually_answers(&hub, &site.east.expose("echo").await, &[site.east.address()]).await;
    for (secret, reason, cause) in &cases {
        let message = site.disconnected(&name(secret), reason).await;
        assert!(!message.is_empty() && message.contains(cause), "{}: {message}", name(secret));
    }
    let Credential::Token(powerless_token) = powerless.credential else { panic!("not a token") };
    assert_never_shown(&site, &hub, TOKEN).await;
    assert_never_shown(&site, &hub, &powerless_token).await;
}

#[tokio::test]
async fn a_secret_that_names_a_program_or_a_file_is_refused_and_neither_is_used() {
    let site = Site::new().await;
    let hub = site.start_hub(&[]).await;
    let fleet = site.control.fleet();
    // The file holds a working token, so a hub that read it would show up in the audit log.
    let account = site.east.admin_account("from-file").await;
    let Credential::Token(token) = &account.credential else { panic!("not a token") };
    let trace = fleet.path("program-ran");
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace]});
    let mut kubeconfig: Value = serde_saphyr::from_str(&account.yaml()).unwrap();

    for (field, value) in [("exec", exec), ("tokenFile", json!(fleet.write("credential", token).unwrap()))] {
        kubeconfig["users"][0]["user"] = json!({field: value});
        let secret = &registration(&field.to_lowercase(), "kubeconfig", &kubeconfig.to_string());
        site.objects(SECRETS).create(secret).await.unwrap();

        let message = site.disconnected(&name(secret), "InvalidSecret").await;
        assert!(message.contains(field), "{field}: {message}");
    }
    assert!(!trace.exists());
    let account_user = format!("system:serviceaccount:{}:from-file", site.east.namespace);
    assert_eq!(site.east.calls_by(&account_user).unwrap(), []);
    assert_never_shown(&site, &hub, token).await;
}

#[tokio::test]
async fn a_second_secret_for_one_cluster_is_reported_and_deleting_it_removes_nothing() {
    let (site, hub) = Site::running().await;
    let host = site.expose_everywhere(&hub, "echo").await;
    let pushed = site.east.webhooks().get("fleetgate").await.unwrap();
    // Another address, so that only the cluster's identity gives it away.
    let detour = Relay::to(site.east.api_addr()).await.unwrap();

    site.objects(SECRETS).create(&site.access(&site.east).via(&detour).registration("twin")).await.unwrap();

    let message = site.disconnected("twin", "Duplicate").await;
    assert!(message.contains("east"), "{message}");
    site.objects(SECRETS).delete("twin").await.unwrap();
    site.eventually_holds(WORKLOAD_CLUSTERS, &["east", "west"]).await;
    assert_eq!(site.east.webhooks().get("fleetgate").await.unwrap(), pushed);
    assert!(site.east.secrets().find(&host).await.unwrap().is_some());
    eventually_answers(&hub, &host, &site.addresses()).await;
}

#[tokio::test]
async fn of_two_secrets_for_one_name_the_older_runs_and_the_other_gets_an_event() {
    let site = Site::new().await;
    let _hub = site.start_hub(&["--manage=*"]).await;
    site.register(&site.east).await;
    let mut rival = registration("east-kubeconfig", "value", &site.access(&site.west).yaml());
    rival["metadata"]["labels"] = json!({"cluster.x-k8s.io/cluster-name": "east"});

    site.objects(SECRETS).create(&rival).await.unwrap();

    let message = site.warning_on("east-kubeconfig").await;
    assert!(message.contains(&format!("{}/east", site.namespace)), "{message}");
    assert!(is_managed(&site.east.create(&ingress("echo")).await));
    assert_eq!(site.west.calls_by(&site.namespace).unwrap(), []);
}

#[tokio::test]
async fn a_cluster_that_goes_away_keeps_its_addresses_and_catches_up_when_it_returns() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*", "--retention=1s"]).await;
    let cable = Relay::to(site.east.api_addr()).await.unwrap();
    site.register_as("east", &site.access(&site.east).via(&cable)).await;
    let (kept, deleted) = (site.east.expose("kept").await, site.east.expose("deleted").await);
    for host in [&kept, &deleted] {
        eventually_answers(&hub, host, &[site.east.address()]).await;
    }

    cable.cut();
    site.disconnected("east", "Unreachable").await;
    site.east.ingresses().delete("deleted").await.unwrap();
    steadily_answers(Timer::Retry, &hub, &kept, &[site.east.address()]).await;

    cable.mend();
    site.cluster_condition("east", "Connected", "True").await;
    eventually_answers(&hub, &deleted, &[]).await;
    site.east.loses_key(&deleted).await;
    eventually_answers(&hub, &kept, &[site.east.address()]).await;
}

#[tokio::test]
async fn a_cluster_takes_one_connection_which_is_replaced_when_it_closes_or_goes_silent() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let cable = Relay::to(site.east.api_addr()).await.unwrap();
    site.register_as("east", &site.access(&site.east).via(&cable)).await;
    eventually_answers(&hub, &site.east.expose("before").await, &[site.east.address()]).await;
    assert_eq!(cable.connections(), 1);

    cable.close_connections();
    eventually_answers(&hub, &site.east.expose("closed").await, &[site.east.address()]).await;
    let failures = hub.metric(r#"fleetgate_sync_failures_total{reason="Unreachable"}"#).await.unwrap();
    assert_eq!(failures, 0.0, "the watches resume");

    cable.forget_connections();
    eventually_answers(&hub, &site.east.expose("silent").await, &[site.east.address()]).await;
}

#[tokio::test]
async fn credentials_that_stop_working_remove_nothing() {
    let (site, hub) = Site::running_with(&["--manage=*", "--retention=1s"]).await;
    let host = site.expose_everywhere(&hub, "echo").await;

    let expired = site.east.kubeconfig(Credential::Token(TOKEN.into())).registration("east");
    site.objects(SECRETS).apply(&expired).await.unwrap();

    site.disconnected("east", "Unauthorized").await;
    steadily_answers(Timer::Retry, &hub, &host, &site.addresses()).await;
    assert_eq!(host_of(&site.east.ingresses().patch("echo", &ingress("echo")).await.unwrap()), host);
}
