//! The HTTP listeners.

mod connection;
mod metered;
mod seating;
mod turnstile;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::Router;
use fleetgate_shared::listener;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use self::connection::{Attendant, Caller, Standing};
use crate::{certificates::authority::serving::ServingCertificate, limits::seat::Seats};

const OPERATORS_CONNECTIONS: usize = 256;
const DRAIN: Duration = Duration::from_secs(4);

/// Who calls a listener.
pub(super) enum Callers {
    /// API servers, agents and name servers, which have tokens. Their listeners share one limit.
    Fleet,
    Operators,
}

pub(super) struct Listeners {
    tasks: JoinSet<()>,
    seats: Arc<Seats>,
    stopping: CancellationToken,
    draining: CancellationToken,
}

impl Listeners {
    pub(super) fn new(stopping: CancellationToken) -> Self {
        // Raise the soft limit on open files, which some container runtimes set to 1,024. Otherwise incoming
        // connections could use up the descriptors that the hub needs to reach its clusters.
        let files = getrlimit(Resource::Nofile);
        if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }) {
            tracing::warn!(%error, limit = files.current, "cannot raise the limit on open files");
        }
        Self { tasks: JoinSet::new(), seats: Arc::default(), stopping, draining: CancellationToken::new() }
    }

    pub(super) fn serve(
        &mut self,
        flag: &str,
        address: SocketAddr,
        callers: Callers,
        router: Router,
        tls: Option<Arc<ServingCertificate>>,
    ) -> anyhow::Result<()> {
        let socket = bind(address).with_context(|| format!("cannot listen on {flag} {address}"))?;
        let config = tls.map(|certificate| certificate.tls_config()).transpose()?;
        let tls = config.map(Arc::new);
        let attendant = Arc::new(Attendant {
            router,
            tls,
            turnstile: Default::default(),
            stopping: self.stopping.clone(),
            draining: self.draining.clone(),
        });
        if let Callers::Fleet = callers {
            self.tasks.spawn(seating::serve(socket, Arc::clone(&self.seats), attendant));
            return Ok(());
        }
        let attend = move |stream: TcpStream, proof| {
            let peer = stream.peer_addr().ok();
            Arc::clone(&attendant).attend(stream, Caller { peer, standing: Standing::Proof(proof) })
        };
        let draining = self.draining.clone().cancelled_owned();
        self.tasks.spawn(listener::serve(socket, OPERATORS_CONNECTIONS, draining, attend));
        Ok(())
    }

    pub(super) async fn failed(&mut self) {
        self.tasks.join_next().await;
    }

    /// Stops accepting, and lets the calls under way finish.
    pub(super) async fn drain(self) {
        self.draining.cancel();
        let _ = timeout(DRAIN, self.tasks.join_all()).await;
    }
}

/// Listens with a large backlog, because all agents reconnect at once after a restart. The kernel lowers it to
/// `net.core.somaxconn`.
fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(8192)
}
