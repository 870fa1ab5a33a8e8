//! The server below its sockets, where a query can come from any address. Real secondaries are in the end-to-end tests.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use fleetgate_shared::host_naming::{Host, Zone};
use hickory_proto::rr::{
    Name, RData,
    rdata::tsig::{TsigAlgorithm, TsigError},
};
use parking_lot::Mutex;
use plan::{
    Plan,
    answer::{Answer, Standing},
};
use tokio::{sync::watch, time::sleep};

use super::*;
use crate::{
    dns::{
        apex::ZoneSettings,
        apexes::{Apexes, OtherZone},
        hosts::{HostRecords, Hosts},
        tsig::unix_time,
    },
    store::ancestors::Ancestors,
};

const LIMIT: usize = 5;
const OUTSIDE: Transport = Transport::Udp(IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1)));
pub(super) const TCP: Transport = Transport::Tcp(IpAddr::V4(std::net::Ipv4Addr::LOCALHOST));
pub(super) const MOMENT: Duration = Duration::from_millis(2100);

#[derive(Default)]
pub(super) struct Plans {
    pub(super) is_synced: AtomicBool,
    plans: Mutex<BTreeMap<Host, Arc<Plan>>>,
    ancestors: Ancestors,
    changes: watch::Sender<()>,
}

impl Hosts for Plans {
    fn is_synced(&self) -> bool {
        self.is_synced.load(Ordering::Relaxed)
    }

    fn records(&self, host: &str) -> Option<Arc<dyn HostRecords>> {
        Some(self.plans.lock().get(host).cloned()?)
    }

    fn has_host_under(&self, name: &str) -> bool {
        self.ancestors.contains(name)
    }

    fn names(&self) -> Vec<Host> {
        self.plans.lock().keys().cloned().collect()
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}

impl Plans {
    pub(super) fn of(hosts: usize) -> Arc<Self> {
        let plans = Arc::new(Self { is_synced: true.into(), ..Self::default() });
        (0..hosts).for_each(|number| plans.publish(&format!("h{number}"), 1, 100));
        plans
    }

    fn publish(&self, label: &str, last_byte: u8, weight: u32) {
        let standing = Standing::Published { addresses: [[127, 0, 0, last_byte].into()].into(), weight };
        let answer =
            Answer { standings: [("east".into(), standing)].into_iter().collect(), ..Answer::default() };
        self.set(label, answer);
    }

    pub(super) fn set(&self, label: &str, answer: Answer) {
        self.put(&format!("{label}.apps.test"), Some(Plan { answer, ..Plan::default() }));
    }

    /// `None` removes the host.
    pub(super) fn put(&self, name: &str, plan: Option<Plan>) {
        let (host, exists) = (name.parse::<Zone>().unwrap().host(name).unwrap(), plan.is_some());
        let former = match plan {
            Some(plan) => self.plans.lock().insert(host.clone(), Arc::new(plan)),
            None => self.plans.lock().remove(&host),
        };
        self.ancestors.note(&host, former.is_some(), exists);
        self.changes.send_replace(());
    }
}

fn zone() -> Zone {
    "apps.test".parse().unwrap()
}

fn key(name: &str, secret: &str) -> TSigner {
    TSigner::new(secret.into(), TsigAlgorithm::HmacSha256, Name::from_ascii(name).unwrap(), 300).unwrap()
}

/// `apps.test` with a TTL of 10, and these zones with theirs.
pub(super) fn apexes(others: &[(&str, u32)]) -> Option<Apexes> {
    let name_servers = vec![("ns.apps.test".into(), Some([IpAddr::from([127, 0, 0, 53])].into()))];
    let others = others.iter().map(|(domain, ttl)| OtherZone { domain: domain.parse().unwrap(), ttl: *ttl });
    Some(Apexes::new(ZoneSettings { domain: zone(), ttl: 10, name_servers }, others.collect()).unwrap())
}

pub(super) fn server(plans: &Arc<Plans>, last_serial: u32) -> Arc<Responder> {
    server_of(plans, watch::channel(apexes(&[])).1, last_serial)
}

pub(super) fn server_of(
    plans: &Arc<Plans>,
    apexes: watch::Receiver<Option<Apexes>>,
    last_serial: u32,
) -> Arc<Responder> {
    let data = ZoneData {
        hosts: Arc::<Plans>::clone(plans),
        apexes,
        serial: watch::Sender::new(last_serial),
        geo: Default::default(),
    };
    Arc::new(Responder::new(data, Some(key("transfer", "secret")), LIMIT as u32, &Registry::new()).unwrap())
}

pub(super) fn query(name: &str, record_type: RecordType) -> Message {
    let mut query = Message::query();
    query.add_query(Query::query(Name::from_ascii(format!("{name}.")).unwrap(), record_type));
    query
}

fn messages(server: &Responder, request: &Message, transport: Transport) -> Vec<Vec<u8>> {
    match server.respond(&request.to_vec().unwrap(), transport).unwrap() {
        Response::Message(message) => vec![message],
        Response::Transfer(transfer) => transfer.collect(),
    }
}

pub(super) fn ask(server: &Responder, request: &Message, transport: Transport) -> Message {
    Message::from_vec(&messages(server, request, transport)[0]).unwrap()
}

/// Signs the request, and verifies each response.
pub(super) fn ask_signed(server: &Responder, mut request: Message, transport: Transport) -> Vec<Message> {
    let mut verifier = request.finalize(&key("Transfer", "secret"), unix_time()).unwrap().unwrap();
    let verified = messages(server, &request, transport).into_iter().map(|bytes| {
        verifier.verify(&bytes).unwrap();
        Message::from_vec(&bytes).unwrap()
    });
    verified.collect()
}

pub(super) fn serial(server: &Responder, zone: &str) -> u32 {
    let response = ask(server, &query(zone, RecordType::SOA), TCP);
    let RData::SOA(soa) = &response.answers[0].data else { panic!("{response}") };
    soa.serial
}

/// How many of the requests get a whole answer. The others must get an empty one that is no larger than they are.
fn answered(server: &Responder, requests: impl Iterator<Item = Message>) -> usize {
    let is_whole = |request: &Message| {
        let response = ask(server, request, OUTSIDE);
        let is_small = response.to_vec().unwrap().len() <= request.to_vec().unwrap().len();
        assert!(
            !response.metadata.truncation || (is_small && response.queries == request.queries),
            "{response}"
        );
        !response.metadata.truncation
    };
    requests.filter(is_whole).count()
}

#[tokio::test(start_paused = true)]
async fn above_the_limit_a_name_is_truncated_in_any_letter_case_and_type_but_not_over_tcp() {
    let server = server(&Plans::of(4), 0);
    let forms = [
        ("h0.apps.test", RecordType::A),
        ("H0.Apps.test", RecordType::TXT),
        ("h0.APPS.test", RecordType::ANY),
    ];

    assert_eq!(
        answered(&server, forms.iter().cycle().take(30).map(|(name, kind)| query(name, *kind))),
        LIMIT
    );

    assert_eq!(server.counters.rate_limited.get(), 25);
    assert_eq!(ask(&server, &query("h0.apps.test", RecordType::A), TCP).answers.len(), 1);
    // One of them may share the counter by chance.
    assert!(
        answered(&server, (1..4).map(|number| query(&format!("h{number}.apps.test"), RecordType::A))) >= 2
    );
}

#[tokio::test(start_paused = true)]
async fn made_up_names_and_errors_share_one_limit() {
    let server = server(&Plans::of(1), 0);
    let requests = (0..20).flat_map(|number| {
        let [missing, below, foreign, mut newer, mut forged] =
            ["apps.test", "h0.apps.test", "other.test", "apps.test", "apps.test"]
                .map(|parent| query(&format!("r{number}.{parent}"), RecordType::A));
        newer.edns.insert(Edns::new()).set_version(1);
        forged.finalize(&key(&format!("k{number}"), "guess"), unix_time()).unwrap();
        [missing, below, foreign, newer, forged]
    });
    assert_eq!(answered(&server, requests), LIMIT);
}

#[tokio::test]
async fn a_large_zone_is_sent_whole_in_a_chain_of_signed_messages() {
    let responses = ask_signed(&server(&Plans::of(250), 0), query("APPS.test", RecordType::AXFR), TCP);

    let types: Vec<RecordType> =
        responses.iter().flat_map(|it| &it.answers).map(|it| it.record_type()).collect();
    let expected =
        [&[RecordType::SOA, RecordType::NS][..], &[RecordType::A; 251], &[RecordType::SOA]].concat();
    assert_eq!((responses.len(), types), (3, expected));
}

#[tokio::test]
async fn a_transfer_needs_the_key_the_time_the_zone_and_tcp() {
    let (server, now) = (server(&Plans::of(1), 0), unix_time());
    let unsigned = ask(&server, &query("apps.test", RecordType::AXFR), TCP);
    assert_eq!((unsigned.metadata.response_code, unsigned.answers.len()), (ResponseCode::Refused, 0));

    for (key, time, error) in [
        (key("other", "secret"), now, TsigError::BadKey),
        (key("transfer", "guess"), now, TsigError::BadSig),
        (key("transfer", "secret"), now - 400, TsigError::BadTime),
        (key("transfer", "secret"), 0, TsigError::BadTime),
    ] {
        let mut request = query("apps.test", RecordType::AXFR);
        request.finalize(&key, time).unwrap();
        let response = ask(&server, &request, TCP);
        let tsig = &response.signature().unwrap().data;
        assert_eq!((response.metadata.response_code, response.answers.len()), (ResponseCode::NotAuth, 0));
        assert_eq!((tsig.error, tsig.mac.is_empty()), (Some(error), error != TsigError::BadTime));
    }
    for (name, transport, code) in
        [("h0.apps.test", TCP, ResponseCode::NotAuth), ("apps.test", OUTSIDE, ResponseCode::FormErr)]
    {
        let response = ask_signed(&server, query(name, RecordType::AXFR), transport).remove(0);
        assert_eq!((response.metadata.response_code, response.answers.len()), (code, 0));
    }
    assert_eq!((server.counters.transfers_sent.get(), server.counters.transfers_refused.get()), (0, 7));
}

#[tokio::test]
async fn ixfr_gets_the_whole_zone_only_over_tcp_and_when_the_secondary_is_behind() {
    let server = server(&Plans::of(1), 0);
    let now = serial(&server, "apps.test");
    for (held, transport, records) in
        [(now - 1, TCP, 5), (now, TCP, 1), (now + 1, TCP, 1), (now - 1, OUTSIDE, 1)]
    {
        let mut request = query("apps.test", RecordType::IXFR);
        request.authorities.push(server.versions.of(&zone()).unwrap().apex.soa(held));
        assert_eq!(ask_signed(&server, request, transport)[0].answers.len(), records);
    }
}

#[tokio::test(start_paused = true)]
async fn the_serial_grows_with_each_change_of_a_record_and_a_partial_zone_is_never_sent() {
    assert!(unix_time() <= serial(&server(&Plans::of(0), 7), "apps.test").into());
    // A stored serial may be ahead of the clock.
    let (plans, stored) = (Arc::new(Plans::default()), unix_time() as u32 + 10_000);
    let server = server(&plans, stored);
    let following = Arc::clone(&server);
    tokio::spawn(async move { following.versions.follow(true).await });
    let transfer = || ask_signed(&server, query("apps.test", RecordType::AXFR), TCP).remove(0);

    plans.publish("shop", 1, 100);
    sleep(MOMENT).await;
    assert_eq!(transfer().metadata.response_code, ResponseCode::ServFail);
    plans.is_synced.store(true, Ordering::Relaxed);
    sleep(MOMENT).await;
    assert_eq!((serial(&server, "apps.test"), transfer().answers.len()), (stored + 1, 5));

    plans.publish("shop", 1, 50);
    sleep(MOMENT).await;
    assert_eq!(serial(&server, "apps.test"), stored + 1, "a weight is in no record");
    (2..9).for_each(|last_byte| plans.publish("shop", last_byte, 50));
    sleep(MOMENT).await;
    assert_eq!(
        (serial(&server, "apps.test"), transfer().answers[3].data.to_string()),
        (stored + 2, "127.0.0.8".into())
    );

    for (pause, renewals) in [(15, 1), (200, 1), (110, 2)] {
        sleep(Duration::from_secs(pause)).await;
        assert_eq!(*server.data.serial.borrow(), stored + 2 + renewals);
    }

    plans.is_synced.store(false, Ordering::Relaxed);
    plans.publish("shop", 9, 50);
    sleep(MOMENT).await;
    assert_eq!(transfer().metadata.response_code, ResponseCode::ServFail);
    plans.is_synced.store(true, Ordering::Relaxed);
    sleep(MOMENT).await;
    assert_eq!(transfer().answers[3].data.to_string(), "127.0.0.9");
}

#[tokio::test]
async fn a_host_in_thousands_of_clusters_gets_a_changing_sample_that_fits_the_response() {
    let standing = |number: u16| {
        let addresses = [IpAddr::from(std::net::Ipv4Addr::from_bits(0x7f00_0000 + u32::from(number)))];
        let addresses = addresses.into_iter().chain([[0xfd00, 0, 0, 0, 0, 0, 0, number].into()]).collect();
        (number.to_string(), Standing::Published { addresses, weight: 1 })
    };
    let (plans, label) = (Plans::of(0), ["x".repeat(60), "y".repeat(60)].join("."));
    plans.set(&label, Answer { standings: (1..=5000).map(standing).collect(), ..Answer::default() });
    let (server, udp) = (server(&plans, 0), Transport::Udp([127, 0, 0, 1].into()));
    for kind in [RecordType::A, RecordType::AAAA, RecordType::ANY] {
        let over_tcp = if kind == RecordType::ANY { 1232 } else { 65535 };
        for (transport, payload, size) in [(udp, None, 512), (udp, Some(4096), 1232), (TCP, None, over_tcp)] {
            let mut request = query(&format!("{label}.apps.test"), kind);
            if let Some(payload) = payload {
                request.edns.insert(Edns::new()).set_max_payload(payload);
            }
            let [one, other] = [(); 2].map(|()| messages(&server, &request, transport).remove(0));
            assert!((size - 64..=size).contains(&one.len()), "{kind}: {} of {size} bytes", one.len());
            assert!(!Message::from_vec(&one).unwrap().metadata.truncation);
            assert_ne!(one, other);
        }
    }
}
