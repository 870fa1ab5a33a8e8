//! Bodies that are too large, too dense, too slow or too many.

use fleetgate_local_setup::resource::WORKLOAD_CLUSTERS;
use futures::future::join_all;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

pub(super) const MIB: usize = 1 << 20;
/// About as many JSON objects as a new Ingress may hold.
pub(super) const DENSEST: usize = 80_000;

pub(super) fn with_junk(objects: usize) -> Value {
    let mut manifest = ingress("echo");
    manifest["spec"]["rules"][0]["http"]["paths"][0]["junk"] = vec![json!({"": 0}); objects].into();
    manifest
}

pub(super) fn report_head(token: &str, header: &str) -> String {
    let (token, uid) = (token.trim(), token.split('_').nth(1).unwrap());
    let credentials = format!("Authorization: Bearer {token}\r\nfleetgate-cluster-uid: {uid}");
    format!("POST /agent/v1/report HTTP/1.1\r\nHost: hub\r\n{credentials}\r\n{header}\r\n\r\n")
}

#[tokio::test]
async fn many_unfinished_bodies_are_refused_and_an_ordinary_review_is_still_answered() {
    let (site, hub) = running().await;
    let webhook = Webhook::of(&hub, &site.east).await;
    let (head, most) = (webhook.head(&format!("Content-Length: {}", 8 * MIB)), vec![b' '; 7 * MIB]);
    let parts = [head.as_bytes(), &most];

    within_memory(hub.process(), 96, "40 unfinished bodies of 7 MiB", async {
        let flood = join_all((0..40).map(|_| status(webhook.addr, &parts)));
        let ordinary = async {
            loop {
                let response = webhook.review(&ingress("echo"), &Value::Null).await.unwrap();
                assert!(response["patch"].is_string(), "{response}");
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        };
        let statuses = tokio::select! {
            statuses = flood => statuses,
            never = ordinary => never,
        };

        let statuses: Vec<u16> = statuses.into_iter().map(Result::unwrap).collect();
        assert!(statuses.contains(&503), "{statuses:?}");
        assert!(statuses.iter().all(|status| matches!(status, 408 | 503)), "{statuses:?}");
    })
    .await;

    // Read to its end, so the budget is free again.
    let head = webhook.head(&format!("Content-Length: {}", most.len()));
    assert_eq!(status(webhook.addr, &[head.as_bytes(), &most]).await.unwrap(), 400);
}

#[tokio::test]
async fn a_review_or_report_that_turns_out_too_large_or_too_dense_gets_413() {
    let (site, hub) = running().await;
    let webhook = Webhook::of(&hub, &site.east).await;
    let door = Door::of(&site, &hub).await;
    let chunked = "Transfer-Encoding: chunked";
    let report = report_head(&site.token("edge").await, chunked);
    let send = async |head: &str, body: &str| {
        let length = format!("{:x}\r\n", body.len());
        let parts = [head.as_bytes(), length.as_bytes(), body.as_bytes(), b"\r\n0\r\n\r\n"];
        if head == report {
            status_on(door.connect().await?, &parts).await
        } else {
            status(webhook.addr, &parts).await
        }
    };
    eventually_equals("an empty report's status", 204, async || send(&report, "{}").await).await;
    let rules = r#"{"":0},"#.repeat(MIB);
    let dense = format!(r#"{{"request": {{"uid": "u", "object": {{"spec": {{"rules": [{rules}0]}}}}}}}}"#);
    let route = |n: u32| json!({"namespace": "a", "name": "b", "uid": n.to_string(), "live": false, "key": "Pending"});
    let too_many = json!({"report": {"routes": Vec::from_iter((0..20_001).map(route)), "webhook": "Pending", "deliveries": []}}).to_string();

    within_memory(hub.process(), 64, "oversized and dense bodies", async {
        for head in [&webhook.head(chunked), &report] {
            for body in [&" ".repeat(9 * MIB), &dense] {
                assert_eq!(send(head, body).await.unwrap(), 413, "{}", &body[..20]);
            }
        }
        assert_eq!(send(&report, &too_many).await.unwrap(), 413);
    })
    .await;

    // Its mutation would take too much, although parsing it would not.
    let denser = with_junk(DENSEST + DENSEST / 20);
    fails_saying(webhook.review(&denser, &Value::Null).await, "413 Payload Too Large");
}

#[tokio::test]
async fn a_slow_report_is_refused_if_its_token_is_revoked_meanwhile() {
    let (site, hub) = running().await;
    let token = site.token("edge").await;
    let door = Door::of(&site, &hub).await;
    let whole = report_head(&token, "Content-Length: 2") + "{}";
    let report = async || status_on(door.connect().await?, &[whole.as_bytes()]).await;
    eventually_equals("a report's status", 204, report).await;
    let mut slow = BufReader::new(door.connect().await.unwrap());
    let mut answer = async |part: &str| {
        slow.write_all(part.as_bytes()).await.unwrap();
        slow.flush().await.unwrap();
        let mut head = String::new();
        while slow.read_line(&mut head).await.unwrap() > "\r\n".len() {}
        head
    };
    let admitted = answer(&report_head(&token, "Content-Length: 2\r\nExpect: 100-continue")).await;
    assert!(admitted.starts_with("HTTP/1.1 100"), "{admitted}");

    site.objects(WORKLOAD_CLUSTERS).delete("edge").await.unwrap();
    eventually_equals("a new report's status", 401, report).await;

    let refused = answer("{}").await;
    assert!(refused.starts_with("HTTP/1.1 401"), "{refused}");
}
