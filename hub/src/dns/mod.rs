//! The built-in authoritative server, and the publishers for outside DNS providers. This file opens the server's
//! sockets and starts its tasks.
//!
//! ```text
//! udp, tcp ─► responder ─┬─► shortcut, zone ─► hosts, apexes
//!                        └─► transfer
//! ```

pub mod apex;
pub mod apexes;
mod counters;
pub(crate) mod delegation;
pub(crate) mod flags;
pub(crate) mod geo;
pub(crate) mod glue;
pub mod hosts;
pub mod provider;
mod rate_limit;
pub mod responder;
pub mod shortcut;
mod subnet;
mod tcp;
mod transfer;
pub mod tsig;
mod udp;
pub mod zone;

use std::{io, net::SocketAddr, sync::Arc};

use anyhow::Context;
use prometheus::Registry;
use tokio::{net::TcpListener, task::JoinSet};

use self::{
    flags::ServerFlags,
    responder::Responder,
    transfer::{notify::Notifier, versions},
    zone::ZoneData,
};

const MAX_QUERY: usize = 4096;
const MAX_UDP_WORKERS: usize = 4;

/// Opens the sockets. The future that it returns serves the zones, and ends only if a part of it fails.
pub(crate) async fn listen(
    flags: &ServerFlags,
    data: ZoneData,
    registry: &Registry,
) -> anyhow::Result<impl Future<Output = ()> + Send + use<>> {
    let key = flags.transfer_key()?;
    let sockets = Sockets::bind(flags.dns_addr).await;
    let sockets = sockets.with_context(|| format!("cannot listen on --dns-addr {}", flags.dns_addr))?;
    if key.is_some() {
        // The process before this one may have given out this second as a serial.
        versions::next_second().await;
    }
    let geo = data.geo.clone();
    let responder = Arc::new(Responder::new(data, key.clone(), flags.dns_rate_limit, registry)?);
    let reloading = match flags.geo_database.clone() {
        Some(file) => Some(geo.follow(file, responder.counters.clone()).await?),
        None => None,
    };
    let (secondaries, own) = (flags.secondaries(), flags.dns_addr.ip());
    Ok(async move {
        let mut tasks = JoinSet::new();
        sockets.serve(&responder, &mut tasks);
        if let Some(reloading) = reloading {
            tasks.spawn(reloading);
        }
        if let Some(key) = &key {
            for secondary in secondaries {
                let notifier = Notifier { key: key.clone(), own, counters: responder.counters.clone() };
                tasks.spawn(notifier.run(secondary, responder.versions.subscribe()));
            }
        }
        tasks.spawn(async move { responder.versions.follow(key.is_some()).await });
        tasks.join_next().await;
    })
}

struct Sockets {
    udp: udp::Socket,
    tcp: TcpListener,
}

impl Sockets {
    async fn bind(address: SocketAddr) -> io::Result<Self> {
        let udp = udp::Socket::bind(address).await?;
        Ok(Self { tcp: TcpListener::bind(udp.local_addr()?).await?, udp })
    }

    fn serve(self, responder: &Arc<Responder>, tasks: &mut JoinSet<()>) {
        let udp = Arc::new(self.udp);
        for _ in 0..tokio::runtime::Handle::current().metrics().num_workers().min(MAX_UDP_WORKERS) {
            tasks.spawn(udp::serve(Arc::clone(&udp), Arc::clone(responder)));
        }
        tasks.spawn(tcp::serve(self.tcp, Arc::clone(responder)));
    }
}
