//! Dynamic updates (RFC 2136) to a primary name server, which is read by zone transfer.

mod exchange;

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use fleetgate_shared::{
    host_naming::{Host, Zone},
    ownership::HubId,
};
use hickory_proto::{
    op::{Message, OpCode, Query, ResponseCode},
    rr::{DNSClass, Name, RData, Record, RecordType, TSigner, rdata::TXT},
};

use self::exchange::Server;
use super::{
    Failure, Fault, Provider,
    diff::Change,
    epoch,
    records::{Contents, Key, Kind, Node, Set, Weights, claims_challenge_only},
    spread::Spread,
};
use crate::{
    hosts::lookups::{self, Lookups, Reach},
    store::writer::Gate,
};

/// Bytes in one unit of load. A full batch of 1,000 units, a header and a signature fit in a 65,535-byte message.
const BYTES_A_LOAD: usize = 60;
/// A record's fixed fields, and the length bytes of its name and text.
const RECORD_OVERHEAD: usize = 13;
/// The record sets that must be absent for a host to be claimed.
const UNCLAIMED: [(Node, RecordType); 4] = [
    (Node::Host, RecordType::A),
    (Node::Host, RecordType::AAAA),
    (Node::Owner, RecordType::TXT),
    (Node::Challenge, RecordType::TXT),
];

pub(super) struct Rfc2136 {
    zone: Zone,
    server: Server,
    /// The apex of the server's zone that contains the hub's zone, as of the last read.
    apex: Name,
    /// The NS records of that apex.
    name_servers: Vec<lookups::Server>,
    epoch: epoch::Record,
    lookups: Arc<Lookups>,
    spread: Spread,
}

impl Rfc2136 {
    pub(super) fn new(
        zone: Zone,
        hub: &HubId,
        address: SocketAddr,
        key: TSigner,
        gate: Gate,
        lookups: Arc<Lookups>,
    ) -> Self {
        let epoch = epoch::Record::of(&zone, hub);
        Self {
            zone,
            server: Server { address, key, gate },
            apex: Name::root(),
            name_servers: Vec::new(),
            epoch,
            lookups,
            spread: Spread::default(),
        }
    }

    async fn find_apex(&self) -> Result<Name, Failure> {
        let zone = absolute(self.zone.as_str())?;
        let response = self.server.send(question(zone.clone(), RecordType::SOA)).await?.response().await?;
        let mut records = response.answers.iter().chain(&response.authorities);
        let soa =
            records.find(|record| record.record_type() == RecordType::SOA && record.name.zone_of(&zone));
        soa.filter(|_| response.metadata.authoritative).map(|soa| soa.name.clone()).ok_or_else(|| {
            let failing = response.metadata.response_code == ResponseCode::ServFail;
            let fault = if failing { Fault::Unavailable } else { Fault::Refused };
            self.server.says(fault, format_args!("does not serve the zone {} to this hub", self.zone))
        })
    }

    /// An update that the server makes only while the epoch record is as it was read. An update's prerequisites travel
    /// as answers, and its changes as authorities.
    fn begin_update(&self) -> Result<Message, Failure> {
        let mut update = question(self.apex.clone(), RecordType::SOA);
        update.metadata.op_code = OpCode::Update;
        update.answers = match &self.epoch.found {
            Some(set) => records(&self.epoch.name, &Kind::Txt, &Set { ttl: 0, ..set.clone() })?,
            None => vec![valueless(&self.epoch.name, RecordType::TXT, DNSClass::NONE)?],
        };
        Ok(update)
    }

    async fn update(&self, update: Message) -> Result<(), Failure> {
        let code = self.server.send(update).await?.response().await?.metadata.response_code;
        let (fault, remedy) = match code {
            ResponseCode::NoError => return Ok(()),
            ResponseCode::NotAuth | ResponseCode::NotImp => {
                (Fault::Refused, "name the zone's primary server")
            }
            ResponseCode::Refused => {
                (Fault::Rejected, "let the TSIG key update this name and those under it")
            }
            ResponseCode::YXRRSet | ResponseCode::NXRRSet => {
                (Fault::Rejected, "someone else is changing the name")
            }
            // BIND also answers SERVFAIL for one name with too many records.
            _ => (Fault::Rejected, "see its log"),
        };
        Err(self.server.says(fault, format_args!("does not take the update ({code}); {remedy}")))
    }
}

impl Provider for Rfc2136 {
    fn weights(&self) -> Weights {
        Weights::None
    }

    /// Always transfers the whole zone, because a query cannot tell a host's own record from a wildcard's.
    async fn read(&mut self, _: Option<&[Host]>) -> Result<Contents, Failure> {
        self.apex = self.find_apex().await?;
        let mut transfer = self.server.send(question(self.apex.clone(), RecordType::AXFR)).await?;
        let (mut contents, mut epoch, mut soas) = (Contents::new(), None, 0);
        let mut name_servers = Vec::new();
        // A transfer begins and ends with the SOA. One that breaks off must be an error, or records would seem to be
        // missing.
        while soas < 2 {
            let response = transfer.response().await?;
            let code = response.metadata.response_code;
            if code != ResponseCode::NoError || response.answers.is_empty() {
                let fault = if code == ResponseCode::ServFail { Fault::Unavailable } else { Fault::Refused };
                let what = format!("refuses a zone transfer ({code}); allow transfers for the TSIG key");
                return Err(self.server.says(fault, what));
            }
            for record in &response.answers {
                soas += usize::from(record.record_type() == RecordType::SOA);
                file(&self.zone, record, &mut contents);
                if record.record_type() == RecordType::TXT && self.epoch.is_at(&record.name.to_ascii()) {
                    add_to(epoch.get_or_insert_default(), record);
                }
                note_name_server(record, &self.apex, &mut name_servers);
            }
        }
        (self.epoch.found, self.name_servers) = (epoch, name_servers);
        Ok(contents)
    }

    fn load(&self, change: &Change) -> usize {
        // Overestimate: count every record with the longest name, uncompressed.
        let fixed = Node::Challenge.name(&change.host).len() + RECORD_OVERHEAD;
        let values = change.added().flat_map(|(_, set)| &set.values).map(|value| fixed + value.len().max(16));
        let guards = (UNCLAIMED.len() + 1 + change.removed().count()) * fixed;
        (values.sum::<usize>() + guards).div_ceil(BYTES_A_LOAD)
    }

    async fn write(&mut self, batch: &[Change]) -> Result<(), Failure> {
        let mut update = self.begin_update()?;
        for change in batch {
            update.answers.extend(prerequisites(change)?);
            for (key, _) in change.removed() {
                update.authorities.push(valueless(
                    &key.node.name(&change.host),
                    record_type(&key.kind),
                    DNSClass::ANY,
                )?);
            }
            for (key, set) in change.added() {
                update.authorities.extend(records(&key.node.name(&change.host), &key.kind, set)?);
            }
        }
        self.update(update).await
    }

    /// The primary has a record as soon as it responds, but the CA may ask a secondary.
    async fn serves(
        &mut self,
        host: &Host,
        challenges: &BTreeSet<String>,
    ) -> Result<BTreeSet<String>, Failure> {
        let (reach, name) = (Reach::private(Some(self.server.address)), Node::Challenge.name(host));
        let texts = self.lookups.texts_at(&self.apex, &self.name_servers, reach, &name).await;
        Ok(self.spread.judge(host, challenges, &texts))
    }

    fn epoch(&self) -> Option<&epoch::Record> {
        Some(&self.epoch)
    }

    async fn record_epoch(&mut self, epoch: u64) -> Result<(), Failure> {
        let (mut update, set) = (self.begin_update()?, epoch::set(epoch));
        update.authorities.push(valueless(&self.epoch.name, RecordType::TXT, DNSClass::ANY)?);
        update.authorities.extend(records(&self.epoch.name, &Kind::Txt, &set)?);
        self.update(update).await?;
        self.epoch.found = Some(set);
        Ok(())
    }
}

/// Adds a transferred record to the host that it bears on, if any.
pub fn file(zone: &Zone, record: &Record, contents: &mut Contents) {
    let record_type = match record.record_type() {
        RecordType::Unknown(39) => "DNAME".into(),
        known => known.to_string(),
    };
    if let Some((host, key)) = Key::locate(zone, &record.name.to_ascii(), &record_type) {
        add_to(contents.entry(host).or_default().entry(key).or_default(), record);
    }
}

fn add_to(set: &mut Set, record: &Record) {
    set.ttl = record.ttl;
    set.values.extend(match &record.data {
        RData::TXT(text) => Some(String::from_utf8_lossy(&text.txt_data.concat()).into_owned()),
        other => other.ip_addr().map(|address| address.to_string()),
    });
}

/// A server whose address is not in the transfer, or comes before its NS record, is looked up later.
fn note_name_server(record: &Record, apex: &Name, servers: &mut Vec<lookups::Server>) {
    match &record.data {
        RData::NS(server) if record.name == *apex => {
            servers.push(lookups::Server { name: server.0.clone(), addresses: Vec::new() });
        }
        data => {
            if let Some(server) = servers.iter_mut().find(|server| server.name == record.name) {
                server.addresses.extend(data.ip_addr());
            }
        }
    }
}

/// Prerequisites that make the server check that the host is still the hub's, or still unclaimed.
fn prerequisites(change: &Change) -> Result<Vec<Record>, Failure> {
    let absent =
        |(node, record_type): (Node, _)| valueless(&node.name(&change.host), record_type, DNSClass::NONE);
    let mark = change.before.get(&Key::OWNER);
    let mut guards = match mark {
        Some(mark) => records(&Node::Owner.name(&change.host), &Kind::Txt, &Set { ttl: 0, ..mark.clone() })?,
        None => Vec::new(),
    };
    let wants_addresses = !change.after.is_empty() && !claims_challenge_only(&change.after);
    let claims_addresses = wants_addresses && (mark.is_none() || claims_challenge_only(&change.before));
    for (node, record_type) in UNCLAIMED {
        let is_claimed = if node == Node::Host { claims_addresses } else { mark.is_none() };
        if is_claimed {
            guards.push(absent((node, record_type))?);
        }
    }
    // A server ignores an address that is added beside a CNAME, and reports success.
    if wants_addresses {
        guards.push(absent((Node::Host, RecordType::CNAME))?);
    }
    Ok(guards)
}

fn question(name: Name, record_type: RecordType) -> Message {
    let mut message = Message::query();
    message.add_query(Query::query(name, record_type));
    message
}

fn absolute(name: &str) -> Result<Name, Failure> {
    Name::from_ascii(format!("{name}.")).map_err(|_| {
        Fault::Rejected.because(format!("The name {name} is too long for DNS; choose a shorter host"))
    })
}

fn record_type(kind: &Kind) -> RecordType {
    match kind {
        Kind::A => RecordType::A,
        Kind::Aaaa => RecordType::AAAA,
        // A change never contains an obstacle, so its type does not matter.
        Kind::Txt | Kind::Obstacle(_) => RecordType::TXT,
    }
}

/// A record without data, which refers to a whole record set. Class ANY means "delete it", and NONE "it must be
/// absent".
fn valueless(name: &str, record_type: RecordType, class: DNSClass) -> Result<Record, Failure> {
    let mut record = Record::update0(absolute(name)?, 0, record_type);
    record.dns_class = class;
    Ok(record)
}

fn records(name: &str, kind: &Kind, set: &Set) -> Result<Vec<Record>, Failure> {
    let name = absolute(name)?;
    let data = set.values.iter().map(|value| match value.parse::<IpAddr>() {
        Ok(address) if *kind != Kind::Txt => Ok(RData::from(address)),
        _ => TXT::try_from(value.clone()).map(RData::TXT),
    });
    let records = data.map(|data| data.map(|data| Record::from_rdata(name.clone(), set.ttl, data)));
    records
        .collect::<Result<_, _>>()
        .map_err(|_| Fault::Rejected.because("A TXT value is longer than 255 bytes"))
}
