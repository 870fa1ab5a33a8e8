//! Starts a replica's DNS server.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use plan::zone::ServedZone;
use tokio::{sync::watch, task::JoinSet};

use super::settings::Settings;
use crate::{
    dns::{
        self,
        apex::{Apex, NsFlag, ZoneSettings},
        geo::Geo,
        zone::ZoneData,
    },
    hosts::lookups::Lookups,
    metrics::Metrics,
    store::{hub_cluster::HubCluster, index::Index},
};

/// Returns the zone's own records, which follow the addresses of the hub's DNS Service.
pub(super) async fn start(
    tasks: &mut JoinSet<()>,
    hub_cluster: &HubCluster,
    settings: &Settings,
    index: &Arc<Index>,
    metrics: &Metrics,
) -> anyhow::Result<watch::Receiver<Option<Apex>>> {
    let (zone, servers) = (settings.managed_zone(), settings.name_servers());
    let (sender, apex) = watch::channel(Some(Apex::new(describe(&zone, &servers, None))?));
    if servers.iter().any(|server| server.address.is_none() && zone.domain.contains(&server.name)) {
        let note = move |found: BTreeSet<IpAddr>| {
            let current = describe(&zone, &servers, Some(&found));
            if sender.borrow().as_ref().is_none_or(|apex| apex.settings != current) {
                // Only the addresses differ from the settings that were parsed above.
                sender.send_replace(Apex::new(current).ok());
            }
        };
        let lookups = Lookups::new(settings.resolver)?;
        tasks.spawn(dns::glue::follow(hub_cluster.clone(), lookups, settings.listening_name_server(), note));
    }
    let data = ZoneData {
        hosts: Arc::<Index>::clone(index),
        apex: apex.clone(),
        serial: watch::Sender::new(0),
        geo: Geo::default(),
    };
    tasks.spawn(dns::listen(&settings.dns, data, &metrics.registry).await?);
    Ok(apex)
}

/// `found` holds the addresses of the hub's DNS Service, once they are known.
fn describe(zone: &ServedZone, servers: &[NsFlag], found: Option<&BTreeSet<IpAddr>>) -> ZoneSettings {
    let addresses = |server: &NsFlag| match server.address {
        Some(address) => Some([address].into()),
        None if zone.domain.contains(&server.name) => found.cloned(),
        None => Some(BTreeSet::new()),
    };
    let name_servers = servers.iter().map(|server| (server.name.clone(), addresses(server))).collect();
    ZoneSettings { domain: zone.domain.clone(), ttl: zone.ttl, name_servers }
}
