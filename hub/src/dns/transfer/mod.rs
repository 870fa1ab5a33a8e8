//! Zone transfers to secondary name servers.

pub(super) mod notify;
pub(super) mod versions;

use std::{iter::once, sync::Arc};

use hickory_proto::{
    op::Message,
    rr::{Name, RData, Record, RecordType, rdata::TXT},
};
use plan::custom::CHALLENGE_LABEL;

use self::versions::{HostVersion, Version};
use super::tsig::Signer;

/// This many records fit a message of 65,535 bytes even if each has the longest name and text.
const RECORDS_A_MESSAGE: usize = 100;

/// The messages of one transfer. Each is built when it is asked for, so a slow secondary holds little memory.
pub struct Transfer {
    /// A response without records.
    frame: Message,
    signer: Signer,
    records: Box<dyn Iterator<Item = Record> + Send>,
}

impl Transfer {
    pub(super) fn new(version: Arc<Version>, frame: Message, signer: Signer) -> Self {
        let (apex, ttl) = (&version.apex, version.apex.settings.ttl);
        let soa = apex.soa(version.serial);
        let name_servers = once(apex).chain(&version.delegated).flat_map(|zone| zone.ns_records());
        let start = Vec::from_iter(once(soa.clone()).chain(name_servers).chain(apex.glue()));
        let hosts = (0..version.hosts.len()).flat_map(move |position| records(&version.hosts[position], ttl));
        Self { frame, signer, records: Box::new(start.into_iter().chain(hosts).chain(once(soa))) }
    }
}

impl Iterator for Transfer {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let mut message = self.frame.clone();
        message.answers = self.records.by_ref().take(RECORDS_A_MESSAGE).collect();
        if message.answers.is_empty() { None } else { self.signer.sign(message) }
    }
}

/// Whether the request is an IXFR from a secondary that has this serial or a later one. Any other gets the whole zone,
/// as RFC 1995 allows.
pub(super) fn is_up_to_date(request: &Message, serial: u32) -> bool {
    let has_serial = |record: &Record| match &record.data {
        RData::SOA(soa) => soa.serial.wrapping_sub(serial) < 1 << 31,
        _ => false,
    };
    request.queries.iter().all(|query| query.query_type == RecordType::IXFR)
        && request.authorities.iter().any(has_serial)
}

/// A name that is too long for DNS is left out. No query can ask for it either.
fn records(HostVersion { host, addresses, ttl: own_ttl, challenges }: &HostVersion, ttl: u32) -> Vec<Record> {
    let Ok(name) = Name::from_ascii(format!("{host}.")) else { return Vec::new() };
    let addresses = addresses
        .iter()
        .map(|address| Record::from_rdata(name.clone(), own_ttl.unwrap_or(ttl), (*address).into()));
    let challenges = challenges.iter().filter_map(|value| {
        let text = RData::TXT(TXT::try_from(value.clone()).ok()?);
        Some(Record::from_rdata(name.prepend_label(CHALLENGE_LABEL).ok()?, ttl, text))
    });
    addresses.chain(challenges).collect()
}
