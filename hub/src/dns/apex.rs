//! The records of a zone itself: its SOA, its NS records and their addresses.

use std::{collections::BTreeSet, net::IpAddr, str::FromStr};

use anyhow::Context;
use fleetgate_shared::host_naming::Zone;
use hickory_proto::rr::{
    Name, RData, Record,
    rdata::{NS, SOA},
};
use serde::{Deserialize, Serialize};

/// How often a secondary asks for the serial, in case it has missed a NOTIFY, and how soon again after a failure.
const REFRESH: i32 = 300;
const RETRY: i32 = 60;
/// How long a secondary serves the zone without reaching its primary.
const EXPIRE: i32 = 14 * 86_400;

/// One entry of `--dns-nameservers`.
#[derive(Clone)]
pub(crate) struct NsFlag {
    pub(crate) name: String,
    pub(crate) address: Option<IpAddr>,
}

impl FromStr for NsFlag {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (name, address) =
            text.split_once('=').map_or((text, None), |(name, address)| (name, Some(address)));
        Ok(Self {
            name: name.parse::<Zone>()?.to_string(),
            address: address
                .map(|address| address.trim().parse())
                .transpose()
                .context("use NAME or NAME=IP")?,
        })
    }
}

/// What a server must know of a zone besides its hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ZoneSettings {
    pub domain: Zone,
    pub ttl: u32,
    /// The name of each NS record, with addresses for it. They are `None` until the hub has found them. A name may
    /// be listed more than once.
    pub name_servers: Vec<(String, Option<BTreeSet<IpAddr>>)>,
}

/// [`ZoneSettings`] with its names parsed, so that no query pays for that.
#[derive(Clone, PartialEq)]
pub(crate) struct Apex {
    pub(crate) settings: ZoneSettings,
    pub(super) name: Name,
    primary: Name,
    hostmaster: Name,
    name_servers: Vec<(Name, Option<BTreeSet<IpAddr>>)>,
}

impl Apex {
    pub(super) fn new(settings: ZoneSettings) -> anyhow::Result<Self> {
        let absolute = |name: &str| Name::from_ascii(format!("{name}."));
        let name = absolute(settings.domain.as_str())?;
        let name_servers: Vec<(Name, Option<BTreeSet<IpAddr>>)> = settings
            .name_servers
            .iter()
            .map(|(server, addresses)| Ok((absolute(server)?, addresses.clone())))
            .collect::<anyhow::Result<_>>()?;
        let primary = name_servers.first().context("the zone needs a name server")?.0.clone();
        Ok(Self { hostmaster: name.prepend_label("hostmaster")?, settings, name, primary, name_servers })
    }

    pub(super) fn soa(&self, serial: u32) -> Record {
        let ttl = self.settings.ttl;
        let soa =
            SOA::new(self.primary.clone(), self.hostmaster.clone(), serial, REFRESH, RETRY, EXPIRE, ttl);
        Record::from_rdata(self.name.clone(), ttl, RData::SOA(soa))
    }

    pub(super) fn ns_records(&self) -> impl Iterator<Item = Record> {
        let record = |name: &Name| {
            Record::from_rdata(self.name.clone(), self.settings.ttl, RData::NS(NS(name.clone())))
        };
        self.server_names().into_iter().map(record)
    }

    /// The addresses of the name servers that are inside the zone.
    pub(super) fn glue(&self) -> impl Iterator<Item = Record> {
        self.server_names().into_iter().filter(|name| self.name.zone_of(name)).flat_map(|name| {
            let record =
                |address: IpAddr| Record::from_rdata(name.clone(), self.settings.ttl, address.into());
            self.server_addresses(name).into_iter().map(record)
        })
    }

    /// False until the addresses of every name server have been looked for.
    pub(super) fn is_complete(&self) -> bool {
        self.name_servers.iter().all(|(_, addresses)| addresses.is_some())
    }

    pub(super) fn server_names(&self) -> BTreeSet<&Name> {
        self.name_servers.iter().map(|(name, _)| name).collect()
    }

    pub(super) fn server_addresses(&self, name: &Name) -> BTreeSet<IpAddr> {
        let entries = self.name_servers.iter().filter(|(server, _)| server == name);
        entries.flat_map(|(_, addresses)| addresses.iter().flatten().copied()).collect()
    }

    pub(super) fn awaits_addresses(&self, name: &Name) -> bool {
        self.name_servers.iter().any(|(server, addresses)| addresses.is_none() && server == name)
    }
}
