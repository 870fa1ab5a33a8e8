//! Several zones on one server, with hosts at any depth.

use std::sync::atomic::Ordering;

use hickory_proto::{
    op::ResponseCode::{NXDomain, NoError, NotAuth, Refused, ServFail},
    rr::{
        Record,
        RecordType::{A, AAAA, ANY, AXFR, NS, SOA, TXT},
    },
};
use plan::{
    Plan,
    answer::{Answer, Standing},
};
use tokio::{sync::watch, time::sleep};

use super::{
    tests::{MOMENT, Plans, TCP, apexes, ask, ask_signed, query, serial, server_of},
    *,
};
use crate::dns::apexes::Apexes;

const ZONES: [(&str, u32); 2] = [("brand.test", 60), ("in.eu.brand.test", 30)];

fn plan(ttl: Option<u32>) -> Option<Plan> {
    let standing = Standing::Published { addresses: [[127, 0, 0, 1].into()].into(), weight: 1 };
    let answer =
        Answer { standings: [("east".into(), standing)].into_iter().collect(), ttl, ..Answer::default() };
    Some(Plan { answer, challenges: ["proof".into()].into(), ..Plan::default() })
}

/// The apex of the inner zone has a challenge and no address, as it does for a wildcard certificate.
fn serve() -> (Arc<Plans>, watch::Sender<Option<Apexes>>, Arc<Responder>) {
    let (plans, zones) = (Plans::of(1), watch::Sender::new(apexes(&ZONES)));
    plans.put("brand.test", plan(Some(5)));
    plans.put("a.b.c.brand.test", plan(None));
    plans.put("shop.in.eu.brand.test", plan(None));
    plans.put("in.eu.brand.test", Some(Plan { challenges: ["proof".into()].into(), ..Plan::default() }));
    let server = server_of(&plans, zones.subscribe(), 0);
    (plans, zones, server)
}

fn shown<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<String> {
    records.into_iter().map(|it| format!("{} {} {}", it.name.to_ascii(), it.ttl, it.record_type())).collect()
}

fn code(server: &Responder, name: &str, kind: RecordType) -> ResponseCode {
    ask(server, &query(name, kind), TCP).metadata.response_code
}

#[tokio::test]
async fn the_innermost_zone_answers_for_its_apex_and_for_hosts_at_any_depth() {
    let (_, _, server) = serve();
    for (name, kind, ttl) in [
        ("brand.test", A, 5),
        ("brand.test", SOA, 60),
        ("brand.test", NS, 60),
        ("_acme-challenge.brand.test", TXT, 60),
        ("A.b.c.Brand.test", A, 60),
        ("_ACME-challenge.a.b.c.brand.test", TXT, 60),
        ("in.eu.brand.test", SOA, 30),
        ("_acme-challenge.in.eu.brand.test", TXT, 30),
        ("shop.in.eu.brand.test", A, 30),
        ("h0.apps.test", A, 10),
    ] {
        let response = ask(&server, &query(name, kind), TCP);
        assert_eq!(shown(&response.answers), [format!("{name}. {ttl} {kind}")]);
        assert!(response.metadata.authoritative && response.additionals.is_empty(), "{response}");
    }
    assert_eq!(shown(&ask(&server, &query("apps.test", NS), TCP).additionals), ["ns.apps.test. 10 A"]);
}

#[tokio::test]
async fn a_name_exists_for_as_long_as_a_host_or_a_zone_is_under_it() {
    let (plans, _, server) = serve();
    for (name, kind, expected, soa) in [
        ("brand.test", AAAA, NoError, "brand.test. 60 SOA"),
        ("c.brand.test", A, NoError, "brand.test. 60 SOA"),
        ("b.c.brand.test", NS, NoError, "brand.test. 60 SOA"),
        ("x.c.brand.test", A, NXDomain, "brand.test. 60 SOA"),
        ("_acme-challenge.c.brand.test", TXT, NXDomain, "brand.test. 60 SOA"),
        (r"a\.b.c.brand.test", A, NXDomain, "brand.test. 60 SOA"),
        ("in.eu.brand.test", A, NoError, "in.eu.brand.test. 30 SOA"),
        ("x.in.eu.brand.test", A, NXDomain, "in.eu.brand.test. 30 SOA"),
    ] {
        let response = ask(&server, &query(name, kind), TCP);
        assert_eq!((response.metadata.response_code, response.answers.len()), (expected, 0), "{name}");
        assert_eq!(shown(&response.authorities), [soa]);
    }

    plans.put("d.c.brand.test", plan(None));
    for name in ["a.b.c.brand.test", "shop.in.eu.brand.test", "in.eu.brand.test"] {
        plans.put(name, None);
    }
    let codes = ["b.c.brand.test", "c.brand.test", "eu.brand.test"].map(|name| code(&server, name, A));
    assert_eq!(codes, [NXDomain, NoError, NoError]);
}

#[tokio::test]
async fn a_dropped_zone_is_refused_on_both_paths_but_only_once_the_zones_are_listed() {
    let (plans, zones, server) = serve();
    zones.send_replace(apexes(&[]));

    assert_eq!([A, ANY, SOA].map(|kind| code(&server, "brand.test", kind)), [Refused; 3]);
    assert_eq!(ask_signed(&server, query("brand.test", AXFR), TCP)[0].metadata.response_code, NotAuth);
    assert_eq!(code(&server, "h0.apps.test", A), NoError);
    plans.is_synced.store(false, Ordering::Relaxed);
    assert_eq!(code(&server, "brand.test", A), ServFail);
}

#[tokio::test]
async fn a_transfer_has_only_its_own_hosts_and_the_delegation_of_an_inner_zone() {
    let (_, _, server) = serve();
    let transfer = |zone: &str| shown(&ask_signed(&server, query(zone, AXFR), TCP)[0].answers);
    assert_eq!(
        transfer("brand.test"),
        [
            "brand.test. 60 SOA",
            "brand.test. 60 NS",
            "in.eu.brand.test. 30 NS",
            "a.b.c.brand.test. 60 A",
            "_acme-challenge.a.b.c.brand.test. 60 TXT",
            "brand.test. 5 A",
            "_acme-challenge.brand.test. 60 TXT",
            "brand.test. 60 SOA",
        ]
    );
    assert_eq!(
        transfer("in.eu.brand.test"),
        [
            "in.eu.brand.test. 30 SOA",
            "in.eu.brand.test. 30 NS",
            "_acme-challenge.in.eu.brand.test. 30 TXT",
            "shop.in.eu.brand.test. 30 A",
            "_acme-challenge.shop.in.eu.brand.test. 30 TXT",
            "in.eu.brand.test. 30 SOA",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_change_raises_only_the_serial_of_its_own_zone() {
    let (plans, zones, server) = serve();
    let following = Arc::clone(&server);
    tokio::spawn(async move { following.versions.follow(false).await });
    let first = serial(&server, "apps.test");
    let raised = || ["apps.test", "brand.test", "in.eu.brand.test"].map(|zone| serial(&server, zone) > first);

    plans.put("new.in.eu.brand.test", plan(None));
    sleep(MOMENT).await;
    assert_eq!(raised(), [false, false, true]);

    zones.send_replace(apexes(&[ZONES[0], ZONES[1], ("us.brand.test", 30)]));
    sleep(MOMENT).await;
    assert_eq!(raised(), [false, true, true]);
    assert_eq!(ask_signed(&server, query("us.brand.test", AXFR), TCP)[0].answers.len(), 3);
}
