//! DNS queries.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
};

use fleetgate::dns::{
    apex::ZoneSettings,
    apexes::{Apexes, OtherZone},
    hosts::{HostRecords, Hosts},
    responder::{Responder, Response, Transport},
    shortcut::AddressQuery,
    tsig,
    zone::ZoneData,
};
use fleetgate_shared::{api::Families, host_naming::Host};
use hickory_proto::{
    op::{Message, MessageType},
    rr::{
        RecordType, TSigner,
        rdata::opt::{EdnsCode, EdnsOption},
    },
};
use plan::{
    Plan,
    answer::{Answer, Standing, nearest::Placement},
};
use prometheus::Registry;
use tokio::sync::watch;

use crate::scope;

/// Gives every host that starts with "s" the same plan.
struct OnePlan(Arc<Plan>);

impl Hosts for OnePlan {
    fn is_synced(&self) -> bool {
        true
    }

    fn records(&self, host: &str) -> Option<Arc<dyn HostRecords>> {
        Some(host.starts_with('s').then(|| Arc::clone(&self.0))?)
    }

    fn has_host_under(&self, name: &str) -> bool {
        name.starts_with('e')
    }

    fn names(&self) -> Vec<Host> {
        scope().zone.host("shop.apps.test").into_iter().collect()
    }

    fn changes(&self) -> watch::Receiver<()> {
        watch::channel(()).1
    }
}

static KEY: LazyLock<TSigner> =
    LazyLock::new(|| tsig::key::parse("key transfer { algorithm hmac-sha256; secret c2VjcmV0; };").unwrap());

/// A zone whose hosts have too many addresses to fit in a datagram without EDNS, and depend on the client.
static ZONE: LazyLock<Responder> = LazyLock::new(|| {
    let addresses = (1..40).map(|last| IpAddr::from([127, 0, 0, last])).collect();
    let clients =
        serde_json::from_str(r#"{"networks": ["127.0.0.0/24", "fd00::/8"], "countries": ["DE"]}"#).unwrap();
    let plan = Plan {
        owner: Some("shop".into()),
        answer: Answer {
            standings: [("east".into(), Standing::Published { addresses, weight: 1 })].into(),
            placements: [("east".into(), Placement { clients, families: Families::All })].into(),
            ..Answer::default()
        },
        challenges: ["proof".into()].into(),
        ..Plan::default()
    };
    let name_servers = vec![("ns.apps.test".into(), Some([IpAddr::from([127, 0, 0, 1])].into()))];
    let inner = OtherZone { domain: "sub.apps.test".parse().unwrap(), ttl: 60 };
    let apexes =
        Apexes::new(ZoneSettings { domain: scope().zone, ttl: 10, name_servers }, vec![inner]).unwrap();
    let data = ZoneData {
        hosts: Arc::new(OnePlan(plan.into())),
        apexes: watch::channel(Some(apexes)).1,
        serial: watch::Sender::new(1),
        geo: Default::default(),
    };
    Responder::new(data, Some(KEY.clone()), 1, &Registry::new()).unwrap()
});

/// Checks that only queries are answered, and that the response has the query's id, parses, and fits the client's
/// datagram size. If both the fast path and hickory parse a query, they must agree on its name, type and subnet. The zone is
/// transferred only to a request that was signed here, since no input can guess a signature.
pub fn query(bytes: &[u8]) {
    if let (Some(short), Ok(mut message)) = (AddressQuery::read(bytes), Message::from_vec(bytes)) {
        let question = message.queries.remove(0);
        // Compare bytes, because hickory prints a leading hyphen with a backslash.
        let labels: Vec<&[u8]> = question.name.iter().collect();
        assert_eq!(labels.join(&b'.').to_ascii_lowercase(), short.name.as_bytes());
        assert_eq!(question.query_type, if short.wants_ipv6 { RecordType::AAAA } else { RecordType::A });
        let subnet = match message.edns.as_ref().and_then(|edns| edns.option(EdnsCode::Subnet)) {
            Some(EdnsOption::Subnet(subnet)) => Some((subnet.addr(), subnet.source_prefix())),
            _ => None,
        };
        assert_eq!(subnet, short.subnet.map(|subnet| (subnet.first(), subnet.prefix())));
    }
    check_responses(bytes, false);
    if let Ok(mut message) = Message::from_vec(bytes)
        && message.signature().is_none()
        && message.finalize(&KEY, jiff::Timestamp::now().as_second().unsigned_abs()).is_ok()
        && let Ok(signed) = message.to_vec()
    {
        check_responses(&signed, true);
    }
}

fn check_responses(bytes: &[u8], is_signed: bool) {
    // The second source is above the rate limit nearly always, and the first never.
    let [exempt, limited] = [[127, 0, 0, 1], [192, 0, 2, 1]].map(|source| Transport::Udp(source.into()));
    for transport in [exempt, limited, Transport::Tcp([127, 0, 0, 1].into())] {
        let responses = match ZONE.respond(bytes, transport) {
            None => continue,
            Some(Response::Message(response)) => vec![response],
            Some(Response::Transfer(transfer)) => {
                assert!(is_signed && transport.is_tcp());
                transfer.collect()
            }
        };
        for response in responses {
            assert!(bytes[2] & 0x80 == 0 && response[..2] == bytes[..2]);
            assert_eq!(Message::from_vec(&response).unwrap().metadata.message_type, MessageType::Response);
            let limit = if bytes[10..12] == [0, 0] { 512 } else { 1232 };
            assert!(transport.is_tcp() || response.len() <= limit);
        }
    }
}
