//! Whether DNS leads to a zone, as a resolver sees it. `doctor` and the condition `Delegated` both ask.

pub(crate) mod condition;

use std::collections::BTreeSet;

use fleetgate_shared::{
    api::{self, DNSRecord, Endpoint},
    host_naming::Zone,
};
use futures::future::join_all;
use hickory_proto::rr::RecordType;
use plan::zone::{ServedZone, Zones};

use crate::hosts::lookups::Lookups;

/// A DNSRecord trails DNS, so a host that has just changed can look wrong. This many are tried.
const SAMPLE: usize = 3;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{0} has no NS records")]
    NoNameServers(Zone),
    #[error("the NS records of {zone} name other servers: {others}")]
    OtherNameServers { zone: Zone, others: String },
    #[error("{0} is published but does not resolve")]
    NoAddress(String),
    #[error("{host} resolves to {addresses}, which the hub does not publish")]
    OtherAddresses { host: String, addresses: String },
    #[error("{name} cannot be looked up: {cause}")]
    Lookup { name: String, cause: String },
}

/// What to do about any fault of the zone.
pub(crate) fn remedy(zones: &Zones, zone: &ServedZone) -> String {
    let domain = &zone.domain;
    if zone.has_provider {
        return format!("Delegate {domain}, or its parent, to the name servers of its DNS provider.");
    }
    format!(
        "In the parent zone, point NS records for {domain} to {}, and each of those to port 53 of a name server or of \
         the hub's DNS Service.",
        zones.scope.name_servers.join(" and ")
    )
}

pub(crate) async fn ask(lookups: &Lookups, name: &str, kind: RecordType) -> Result<Vec<String>, Fault> {
    match lookups.ask(name, kind).await {
        Ok(answer) => Ok(answer.records.iter().map(ToString::to_string).collect()),
        Err(error) => Err(Fault::Lookup { name: name.into(), cause: error.to_string() }),
    }
}

/// Checks that the zone's NS records name only the hub's name servers.
pub(crate) async fn check_name_servers(lookups: &Lookups, zones: &Zones, zone: &Zone) -> Result<(), Fault> {
    compare(zone, &ask(lookups, zone.as_str(), RecordType::NS).await?, &zones.scope.name_servers)
}

fn compare(zone: &Zone, found: &[String], own: &[String]) -> Result<(), Fault> {
    // Sorted, because resolvers shuffle records and the message must stay the same.
    let found = BTreeSet::from_iter(found.iter().map(|name| name.trim_end_matches('.').to_ascii_lowercase()));
    if found.is_empty() {
        return Err(Fault::NoNameServers(zone.clone()));
    }
    let others = Vec::from_iter(found.into_iter().filter(|name| !own.contains(name))).join(", ");
    if others.is_empty() { Ok(()) } else { Err(Fault::OtherNameServers { zone: zone.clone(), others }) }
}

/// A few of the zone's published hosts, each with its endpoints.
pub(crate) fn sample<'a>(
    zones: &Zones,
    zone: &Zone,
    records: impl Iterator<Item = &'a DNSRecord>,
) -> Vec<(Endpoint, Vec<Endpoint>)> {
    let is_of_zone = |name: &str| zone.contains(name) && zones.of(name).is_some_and(|it| it.domain == *zone);
    let published = records.filter_map(|it| Some((it.spec.endpoints.first()?, &it.spec.endpoints)));
    let sample = published.filter(|(first, _)| is_of_zone(&first.dns_name)).take(SAMPLE);
    sample.map(|(first, all)| (first.clone(), all.clone())).collect()
}

/// One host that resolves shows that the delegation works. `None` for an empty sample.
pub(crate) async fn check_hosts(
    lookups: &Lookups,
    sample: &[(Endpoint, Vec<Endpoint>)],
) -> Option<Result<String, Fault>> {
    let each = Vec::from_iter(sample.iter().map(|(first, all)| resolves(lookups, first, all)));
    join_all(each).await.into_iter().min_by_key(Result::is_err)
}

async fn resolves(lookups: &Lookups, first: &Endpoint, all: &[Endpoint]) -> Result<String, Fault> {
    let host = first.dns_name.clone();
    let kind = if first.record_type == api::RecordType::A { RecordType::A } else { RecordType::AAAA };
    let found = ask(lookups, &host, kind).await?;
    let addresses = found.join(", ");
    if found.is_empty() {
        Err(Fault::NoAddress(host))
    } else if all.iter().flat_map(|endpoint| &endpoint.targets).any(|target| found.contains(target)) {
        Ok(format!("{host} resolves to {addresses}"))
    } else {
        Err(Fault::OtherAddresses { host, addresses })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hubs_own_name_servers_count_in_any_order_and_letter_case() {
        let (zone, own): (Zone, _) =
            ("brand.test".parse().unwrap(), ["ns1.apps.test", "ns2.apps.test"].map(String::from));
        let verdict = |found: &[&str]| {
            let found = Vec::from_iter(found.iter().map(ToString::to_string));
            compare(&zone, &found, &own).map_err(|fault| fault.to_string())
        };
        assert_eq!(verdict(&["NS2.apps.test.", "ns1.apps.test."]), Ok(()));
        assert_eq!(verdict(&[]).unwrap_err(), "brand.test has no NS records");
        assert_eq!(
            verdict(&["b.old.test.", "ns1.apps.test.", "a.old.test."]).unwrap_err(),
            "the NS records of brand.test name other servers: a.old.test, b.old.test"
        );
    }
}
