//! Whether the hosts would outlive the hub.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use fleetgate_shared::api::{NameServer, WorkloadCluster};
use hickory_proto::rr::{RData, RecordType};
use kube::ResourceExt;

use super::Check;
use crate::{
    cli::{Hub, backup::succession, name_server::summaries, output::some_of},
    hosts::lookups::Lookups,
    status::{NameServerState, superseded},
    store::profile::{DnsProvider, Profile},
};

pub(super) const NAME: &str = "Outage of the hub";
const ADD_ONE: &str = "Run `fleetgate nameserver serve` in two regions, and list both in --dns-nameservers and in the \
                       parent zone. See docs/name-servers.md.";

pub(super) async fn check(
    hub: &Hub,
    profile: &Profile,
    resolver: Option<SocketAddr>,
) -> anyhow::Result<Vec<Check>> {
    let (servers, clusters) = tokio::try_join!(hub.name_servers(), hub.list::<WorkloadCluster>())?;
    let mut checks = Vec::new();
    if let Some(cause) = superseded(&hub.identity, &clusters, &servers) {
        checks.push(Check::failed("Restore", cause, "Uninstall this hub, and do not detach its clusters."));
    }
    if let Some(cause) = succession::awaited(&clusters) {
        checks.push(Check::warning(
            "Restore",
            cause,
            "Point their agents at this hub. Drain those that are lost.",
        ));
    }
    for server in summaries(&servers) {
        let name = format!("NameServer {}", server.name);
        let fix = format!(
            "Read its log. If it is gone for good, run `{} nameserver revoke {}`.",
            hub.command(),
            server.name
        );
        checks.push(match server.state {
            NameServerState::Current => Check::ok(name, "it follows the hub"),
            NameServerState::Waiting => Check::warning(name, server.message, fix),
            NameServerState::Stale | NameServerState::Failing => Check::failed(name, server.message, fix),
        });
    }
    checks.extend(hub_url(profile, &servers));
    if profile.dns_provider == DnsProvider::Builtin {
        checks.extend(spread(&delegated(&Lookups::new(resolver)?, profile).await, &servers));
    }
    Ok(checks)
}

fn hub_url(profile: &Profile, servers: &[NameServer]) -> Option<Check> {
    let zone_of = |server: &NameServer| {
        server.status.iter().flat_map(|it| &it.hub_host).find_map(|host| profile.scope.reserved_zone_of(host))
    };
    let zone = servers.iter().find_map(zone_of)?;
    let is_inside = |server: &&NameServer| zone_of(server) == Some(zone);
    let names: Vec<String> = servers.iter().filter(is_inside).map(ResourceExt::name_any).collect();
    Some(Check::warning(
        "Hub's URL",
        format!(
            "the --hub-url of {} is inside {zone}, so it cannot follow the hub to a new place",
            some_of(&names)
        ),
        "Give the hub a name outside the zone (ingress.host or agents.hosts), or start them with --hub-address.",
    ))
}

/// The addresses of the zone's NS records.
async fn delegated(lookups: &Lookups, profile: &Profile) -> BTreeSet<IpAddr> {
    let mut addresses = BTreeSet::new();
    for name in profile.scope.name_servers.iter().collect::<BTreeSet<&String>>() {
        let (v4, v6) = tokio::join!(lookups.ask(name, RecordType::A), lookups.ask(name, RecordType::AAAA));
        addresses.extend(v4.iter().chain(&v6).flat_map(|answer| &answer.records).filter_map(RData::ip_addr));
    }
    addresses
}

/// `None` if the delegation cannot be looked up, which another check reports.
fn spread(addresses: &BTreeSet<IpAddr>, servers: &[NameServer]) -> Option<Check> {
    addresses.first()?;
    // An IPv4 and an IPv6 address are usually one machine.
    let v4 = addresses.iter().filter(|address| address.is_ipv4()).count();
    let mut running = servers.iter().filter(|server| server.status.iter().any(|it| it.synced_at.is_some()));
    let regions: BTreeSet<Option<&str>> =
        running.clone().map(|server| server.spec.region.as_deref()).collect();
    let warning = |detail: &str, fix: &str| Some(Check::warning(NAME, detail, fix));
    match Vec::from_iter(regions)[..] {
        _ if v4.max(addresses.len() - v4) == 1 => {
            warning("the delegation has one address, and no host resolves without it", ADD_ONE)
        }
        [] => warning("no name server follows the hub, so nothing fails over outside its region", ADD_ONE),
        [Some(region)] => warning(&format!("every name server is in one region, {region}"), ADD_ONE),
        _ if running.nth(1).is_none() => warning("there is one name server, and so one region", ADD_ONE),
        [None, ..] => Some(Check::ok(
            NAME,
            "several name servers follow the hub. Give each a --region to have their spread checked",
        )),
        ref regions => {
            Some(Check::ok(NAME, format!("name servers in {} regions follow the hub", regions.len())))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::Outcome, *};

    #[test]
    fn one_address_or_one_region_is_a_warning() {
        let (two, dual_stack) = (["127.0.0.1", "127.0.0.2"], ["127.0.0.1", "::1"]);
        let (eu, us) = (Some("eu"), Some("us"));
        for (addresses, regions, outcome, words) in [
            (two, &[eu, us][..], Outcome::Ok, "in 2 regions"),
            (two, &[None, None], Outcome::Ok, "--region"),
            (dual_stack, &[eu, us], Outcome::Warning, "one address"),
            (two, &[eu, eu], Outcome::Warning, "one region, eu"),
            (two, &[None], Outcome::Warning, "one region"),
            (two, &[], Outcome::Warning, "no name server"),
        ] {
            let status = json!({"syncedAt": "2030-01-01T00:00:00Z"});
            let server = |region| json!({"metadata": {}, "spec": {"tokenHash": "", "region": region}, "status": status});
            let servers: Vec<NameServer> =
                serde_json::from_value(regions.iter().map(server).collect()).unwrap();
            let check = spread(&addresses.map(|it| it.parse().unwrap()).into(), &servers).unwrap();
            assert!(
                check.outcome == outcome && check.detail.contains(words),
                "{regions:?}: {}",
                check.detail
            );
        }
    }
}
