//! Starts a replica's DNS server.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use fleetgate_shared::kubernetes::watch::publish;
use plan::zone::Zones;
use tokio::{sync::watch, task::JoinSet};

use super::settings::Settings;
use crate::{
    dns::{
        self,
        apex::{NsFlag, ZoneSettings},
        apexes::{Apexes, OtherZone},
        geo::Geo,
        zone::ZoneData,
    },
    hosts::lookups::Lookups,
    metrics::Metrics,
    store::{hub_cluster::HubCluster, index::Index},
};

/// Returns the zones' own records, which follow the zones in force and the addresses of the hub's DNS Service.
pub(super) async fn start(
    tasks: &mut JoinSet<()>,
    hub_cluster: &HubCluster,
    settings: &Settings,
    index: &Arc<Index>,
    metrics: &Metrics,
) -> anyhow::Result<watch::Receiver<Option<Apexes>>> {
    let (zones, servers) = (index.zones(), settings.name_servers());
    let (sender, apexes) = watch::channel(Some(describe(&zones, &servers, None)?));
    let (finder, found) = watch::channel(None);
    if servers.iter().any(|server| server.address.is_none() && zones.default.domain.contains(&server.name)) {
        let note = move |addresses: BTreeSet<IpAddr>| drop(finder.send_replace(Some(addresses)));
        let lookups = Lookups::new(settings.resolver)?;
        tasks.spawn(dns::glue::follow(hub_cluster.clone(), lookups, settings.listening_name_server(), note));
    }
    tasks.spawn(follow(index.watch_zones(), servers, found, sender));
    let data = ZoneData {
        hosts: Arc::<Index>::clone(index),
        apexes: apexes.clone(),
        serial: watch::Sender::new(0),
        geo: Geo::default(),
    };
    tasks.spawn(dns::listen(&settings.dns, data, &metrics.registry).await?);
    Ok(apexes)
}

async fn follow(
    mut zones: watch::Receiver<Arc<Zones>>,
    servers: Vec<NsFlag>,
    mut found: watch::Receiver<Option<BTreeSet<IpAddr>>>,
    apexes: watch::Sender<Option<Apexes>>,
) {
    loop {
        let in_force = Arc::clone(&zones.borrow_and_update());
        let addresses = found.borrow_and_update().clone();
        match describe(&in_force, &servers, addresses.as_ref()) {
            Ok(current) => publish(&apexes, Some(current)),
            Err(error) => tracing::error!(%error, "cannot serve the changed zones"),
        }
        tokio::select! {
            Ok(()) = zones.changed() => {}
            Ok(()) = found.changed() => {}
            else => std::future::pending().await,
        }
    }
}

/// `found` holds the addresses of the hub's DNS Service, once they are known.
fn describe(zones: &Zones, servers: &[NsFlag], found: Option<&BTreeSet<IpAddr>>) -> anyhow::Result<Apexes> {
    let zone = &zones.default;
    let addresses = |server: &NsFlag| match server.address {
        Some(address) => Some([address].into()),
        None if zone.domain.contains(&server.name) => found.cloned(),
        None => Some(BTreeSet::new()),
    };
    let name_servers = servers.iter().map(|server| (server.name.clone(), addresses(server))).collect();
    let default = ZoneSettings { domain: zone.domain.clone(), ttl: zone.ttl, name_servers };
    Apexes::new(default, OtherZone::all_of(zones))
}
