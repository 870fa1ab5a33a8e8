//! DNS queries.

use std::{
    net::{IpAddr, Ipv4Addr},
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
use fleetgate_shared::{api::Families, cidr::Cidr, host_naming::Host};
use hickory_proto::{
    op::{Message, MessageType, Query, ResponseCode},
    rr::{
        RecordType, TSigner,
        rdata::opt::{ClientSubnet, EdnsCode, EdnsOption},
    },
};
use plan::{
    Plan,
    answer::{Answer, Standing, nearest::Placement},
};
use prometheus::Registry;
use serde_json::json;
use tokio::sync::watch;

use crate::scope;

/// The only address of one cluster, and the clients that are nearest to it.
const WEST: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 1, 1));
const NEAR_WEST: &str = "10.0.0.0/8";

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
    let published = |addresses| Standing::Published { addresses, weight: 1 };
    let east = published((1..40).map(|last| IpAddr::from([127, 0, 0, last])).collect());
    let placed =
        |clients| Placement { clients: serde_json::from_value(clients).unwrap(), families: Families::All };
    let plan = Plan {
        owner: Some("shop".into()),
        answer: Answer {
            standings: [("east".into(), east), ("west".into(), published([WEST].into()))]
                .into_iter()
                .collect(),
            placements: [
                (
                    "east".into(),
                    placed(json!({"networks": ["127.0.0.0/24", "fd00::/8"], "countries": ["DE"]})),
                ),
                ("west".into(), placed(json!({"networks": [NEAR_WEST]}))),
            ]
            .into(),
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
        let subnet = subnet_of(&message).map(|subnet| (subnet.addr(), subnet.source_prefix()));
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
            let parsed = Message::from_vec(&response).unwrap();
            assert_eq!(parsed.metadata.message_type, MessageType::Response);
            Message::from_vec(bytes).iter().for_each(|query| check_subnet(query, &parsed));
            let limit = if bytes[10..12] == [0, 0] { 512 } else { 1232 };
            assert!(transport.is_tcp() || response.len() <= limit);
        }
    }
}

fn subnet_of(message: &Message) -> Option<ClientSubnet> {
    match message.edns.as_ref()?.option(EdnsCode::Subnet)? {
        EdnsOption::Subnet(subnet) => Some(*subnet),
        _ => None,
    }
}

/// An answer repeats the query's client subnet, or a resolver would cache it for all clients. A client inside a cluster's
/// network gets only that cluster.
fn check_subnet(query: &Message, response: &Message) {
    if response.metadata.response_code != ResponseCode::NoError || response.metadata.truncation {
        return;
    }
    let range = |subnet: ClientSubnet| Cidr::new(subnet.addr(), subnet.source_prefix()).unwrap();
    let asked = subnet_of(query).map(range);
    assert_eq!(subnet_of(response).map(range), asked);
    let near_west: Cidr = NEAR_WEST.parse().unwrap();
    let is_near_west = asked.is_some_and(|it| {
        it.first().is_ipv4() && it.prefix() >= near_west.prefix() && near_west.contains(it.first())
    });
    let is_for_host = |query: &Query| {
        query.query_type == RecordType::A && query.name.to_lowercase().to_ascii() == "shop.apps.test."
    };
    if is_near_west && query.queries.iter().any(is_for_host) {
        assert_eq!(Vec::from_iter(response.answers.iter().filter_map(|it| it.data.ip_addr())), [WEST]);
        assert!(subnet_of(response).unwrap().scope_prefix() >= near_west.prefix());
    }
}
