//! Argo CD Secrets with `awsAuthConfig`. A front checks tokens as EKS does, before a real API server.

mod front;

use std::net::SocketAddr;

use axum::http::Method;
use data_encoding::HEXLOWER;
use fleetgate_local_setup::{
    Replica,
    net::{fresh_address, port},
    services::Moto,
};
use ring::{digest, hmac};
use serde_json::json;

use self::front::{Eks, Query};
use crate::fixture::*;

const CLUSTER: &str = "prod";
const ROLE: &str = "arn:aws:iam::123456789012:role/fleetgate-east";

/// Signature Version 4, worked out apart from the SDK, over the header that names the cluster.
fn is_signed_by_the_hub(query: &Query) -> bool {
    let sha256 = |text: &str| HEXLOWER.encode(digest::digest(&digest::SHA256, text.as_bytes()).as_ref());
    let mac = |key: &[u8], text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref().to_vec()
    };
    let signed = query.iter().filter(|(key, _)| *key != "X-Amz-Signature");
    let signed = signed.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join("&");
    let headers = format!("host:sts.eu-west-1.amazonaws.com\nx-k8s-aws-id:{CLUSTER}\n\nhost;x-k8s-aws-id");
    let request = sha256(&format!("GET\n/\n{signed}\n{headers}\n{}", sha256("")));
    let time = &query["X-Amz-Date"];
    let scope = [&time[..8], Moto::REGION, "sts", "aws4_request"];
    let key =
        scope.iter().fold(format!("AWS4{}", Moto::SECRET_KEY).into_bytes(), |key, part| mac(&key, part));
    let signature = mac(&key, &format!("AWS4-HMAC-SHA256\n{time}\n{}\n{request}", scope.join("/")));
    HEXLOWER.encode(&signature) == query["X-Amz-Signature"]
}

async fn start_hub(site: &Site, aws: SocketAddr) -> Replica {
    let flags = ["--manage=*", "--eks-roles=arn:aws:iam::*:role/fleetgate-*"];
    let hub = site.replica(&site.access(site.control), &flags);
    Moto::direct(&hub, aws);
    hub.flag("webhook-url", hub.webhook_url()).start().await.unwrap();
    hub
}

#[tokio::test]
async fn a_cluster_is_served_with_tokens_signed_for_its_name() {
    let site = Site::new().await;
    let hub = start_hub(&site, SocketAddr::new(fresh_address().unwrap(), port::CLOSED)).await;
    let eks = Eks::before(&site.east, is_signed_by_the_hub).await;

    eks.register(&site, json!({"clusterName": CLUSTER, "roleARN": ROLE})).await;
    assert!(site.disconnected("eks", "Unauthorized").await.contains("no AWS credentials"));
    eks.register(&site, json!({"clusterName": CLUSTER, "roleARN": "arn:aws:iam::123456789012:role/admin"}))
        .await;
    assert!(site.disconnected("eks", "InvalidSecret").await.contains("--eks-roles"));
    assert_eq!(eks.tokens.lock().len(), 0);
    eks.register(&site, json!({"clusterName": "staging"})).await;
    assert!(site.disconnected("eks", "Unauthorized").await.contains("access entry"));

    eks.register(&site, json!({"clusterName": CLUSTER})).await;

    site.cluster_condition("eks", "WebhooksSynced", "True").await;
    let host = site.east.expose("echo").await;
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    let log = hub.process().log();
    assert!(!log.contains("k8s-aws-v1") && !log.contains(Moto::SECRET_KEY), "{log}");
}

#[tokio::test]
async fn a_role_is_assumed_once_and_signs_the_tokens() {
    let site = Site::new().await;
    let moto = Moto::start(site.control.fleet()).await.unwrap();
    let _hub = start_hub(&site, moto.addr()).await;
    let eks = Eks::before(&site.east, |query| query.contains_key("X-Amz-Security-Token")).await;

    eks.register(&site, json!({"clusterName": CLUSTER, "roleARN": ROLE})).await;

    site.cluster_condition("eks", "WebhooksSynced", "True").await;
    let mut tokens = eks.tokens.lock().clone();
    tokens.dedup();
    assert_eq!(tokens.len(), 1);
    let access_key = tokens[0]["X-Amz-Credential"].split('%').next().unwrap();
    let question = "Action=GetCallerIdentity&Version=2011-06-15".to_owned();
    let caller = moto.call("sts", access_key, Method::POST, "/", question).await.unwrap();
    assert!(caller.contains("assumed-role/fleetgate-east/fleetgate"), "{caller}");
}
