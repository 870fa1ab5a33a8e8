//! Finds the records that answer one query.

use std::{net::IpAddr, sync::Arc};

use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::{DNSClass, Name, RData, Record, RecordType, rdata::TXT},
};
use plan::{
    answer::{Client, nearest::Closeness},
    custom::CHALLENGE_LABEL,
};
use tokio::sync::watch;

use super::{
    apex::Apex,
    apexes::Apexes,
    geo::Geo,
    hosts::{HostRecords, Hosts},
    shortcut::{AddressQuery, MAX_UDP_PAYLOAD},
    subnet::Asker,
    transfer::versions::Versions,
};

/// The bytes of a response besides its name and its addresses: the header, the rest of the question, and EDNS with the
/// longest client subnet.
const FRAME: usize = 12 + 6 + 11 + 24;

/// What a server answers from.
#[derive(Clone)]
pub struct ZoneData {
    pub hosts: Arc<dyn Hosts>,
    /// `None` on a name server that has never heard from its hub.
    pub apexes: watch::Receiver<Option<Apexes>>,
    /// The latest serial of any zone. It starts as the last one that this server is known to have given, or as 0.
    pub serial: watch::Sender<u32>,
    pub geo: Geo,
}

/// How an answer depends on its client. By default it does not.
#[derive(Clone, Copy, Default)]
pub(super) struct Tailoring {
    /// For the client subnet option.
    pub(super) scope: u8,
    pub(super) closeness: Option<Closeness>,
}

impl ZoneData {
    /// The encoded response, if the query is for a host that has such addresses.
    pub(super) fn shortcut(&self, query: &AddressQuery<'_>, asker: Asker) -> Option<(Vec<u8>, Tailoring)> {
        let host = self.hosts.is_synced().then(|| self.hosts.records(&query.name))??;
        // The zone is looked up even if the host has a TTL, because a deleted zone's hosts outlast it.
        let zone_ttl = self.apexes.borrow().as_ref()?.of(&query.name)?.settings.ttl;
        let ttl = host.answer().ttl.unwrap_or(zone_ttl);
        let (addresses, tailoring) = self.addresses(&query.name, &*host, query.wants_ipv6, asker);
        Some((query.answer(addresses.into_iter(), ttl, tailoring.scope)?, tailoring))
    }

    pub(super) fn answer(
        &self,
        query: &Query,
        asker: Asker,
        versions: &Versions,
        response: &mut Message,
        tailoring: &mut Tailoring,
    ) -> ResponseCode {
        if query.query_class != DNSClass::IN {
            return ResponseCode::Refused;
        }
        // The zones are listed with the hosts, so until then any name may be in one.
        let is_synced = self.hosts.is_synced();
        let (apexes, name, kind) = (self.apexes.borrow(), text(&query.name), query.query_type);
        let Some(apexes) = apexes.as_ref().filter(|_| is_synced) else { return ResponseCode::ServFail };
        let Some(apex) = apexes.of(&name) else { return ResponseCode::Refused };
        if apex.awaits_addresses(&query.name) {
            return ResponseCode::ServFail;
        }
        response.metadata.authoritative = true;
        let soa = || apex.soa(versions.serial_of(&apex.settings.domain));
        let (is_apex, mut ttl) = (query.name == apex.name, apex.settings.ttl);
        let found: Option<Vec<RData>> = match (self.hosts.records(&name), kind) {
            (_, RecordType::SOA | RecordType::ANY) if is_apex => Some(vec![soa().data]),
            (_, RecordType::NS) if is_apex => Some(apex.ns_records().map(|record| record.data).collect()),
            (Some(host), RecordType::A | RecordType::AAAA | RecordType::ANY) => {
                // hickory compresses only the first 120 names, so more addresses would take far more room.
                let asker = Asker { max_size: asker.max_size.min(MAX_UDP_PAYLOAD), ..asker };
                let addresses;
                (addresses, *tailoring) = self.addresses(&name, &*host, kind == RecordType::AAAA, asker);
                ttl = host.answer().ttl.unwrap_or(ttl);
                Some(addresses.into_iter().map(RData::from).collect())
            }
            (Some(_), _) => Some(Vec::new()),
            (None, _) if apexes.has_own_name(&name) => Some(server_addresses(apex, query)),
            (None, _) if self.hosts.has_host_under(&name) => Some(Vec::new()),
            (None, _) => self.challenges(&name, kind),
        };
        let code = if found.is_some() { ResponseCode::NoError } else { ResponseCode::NXDomain };
        // The name goes back in the letter case that was asked, which resolvers use against spoofing.
        let records =
            found.into_iter().flatten().map(|data| Record::from_rdata(query.name.clone(), ttl, data));
        response.answers.extend(records);
        if response.answers.is_empty() {
            response.authorities.push(soa());
        } else if kind == RecordType::NS {
            response.additionals.extend(apex.glue());
        }
        code
    }

    /// `None` unless the name is `_acme-challenge.<host>`.
    fn challenges(&self, name: &str, kind: RecordType) -> Option<Vec<RData>> {
        let host = self.hosts.records(name.strip_prefix(CHALLENGE_LABEL)?.strip_prefix('.')?)?;
        let values = host.challenges().iter().filter(|_| kind == RecordType::TXT);
        Some(values.filter_map(|value| TXT::try_from(value.clone()).ok()).map(RData::TXT).collect())
    }

    /// If a response cannot hold them all, it is a random sample. Sending the client to TCP would cost it two more round
    /// trips for addresses that it never tries.
    fn addresses(
        &self,
        name: &str,
        host: &dyn HostRecords,
        wants_ipv6: bool,
        asker: Asker,
    ) -> (Vec<IpAddr>, Tailoring) {
        let (answer, client) = (host.answer(), Client { wants_ipv6, draw: fastrand::u64(..) });
        let (mut addresses, tailoring) =
            match answer.nearest_to(asker.client(), &|address| self.geo.locate(address), wants_ipv6) {
                None => (answer.addresses_for(client), Tailoring::default()),
                Some(nearest) => (
                    nearest.addresses_for(client),
                    Tailoring { scope: asker.scope(nearest.scope), closeness: Some(nearest.closeness) },
                ),
            };
        let record_size = if wants_ipv6 { 28 } else { 16 };
        let room = usize::from(asker.max_size).saturating_sub(FRAME + name.len()) / record_size;
        if addresses.len() > room {
            addresses = fastrand::choose_multiple(addresses, room);
        }
        (addresses, tailoring)
    }
}

fn server_addresses(apex: &Apex, query: &Query) -> Vec<RData> {
    let of_type = |address: &IpAddr| match query.query_type {
        RecordType::A | RecordType::ANY => address.is_ipv4(),
        RecordType::AAAA => address.is_ipv6(),
        _ => false,
    };
    apex.server_addresses(&query.name).into_iter().filter(of_type).map(RData::from).collect()
}

/// The name in lower case and without the final dot. A dot inside a label becomes `?`, so that it matches no host or zone.
pub(super) fn text(name: &Name) -> String {
    let plain = |byte: &u8| if *byte == b'.' { '?' } else { char::from(byte.to_ascii_lowercase()) };
    let mut text = String::new();
    for label in name.iter() {
        text.extend(label.iter().map(plain).chain(['.']));
    }
    text.pop();
    text
}
