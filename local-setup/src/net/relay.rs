//! A TCP relay that can be cut or stalled, to disconnect one client from a server without affecting the others.

use std::{
    future::poll_fn,
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
};

use anyhow::Result;
use tokio::{net::TcpStream, sync::watch};

use super::listener::{Listener, dial, splice};

#[derive(Clone, Copy)]
enum State {
    /// Open for the connections from this number on, and stalled for earlier ones.
    OpenFrom(usize),
    /// The same, but the earlier ones are closed.
    ClosedBefore(usize),
    Stalled,
    Cut,
}

pub struct Relay {
    listener: Listener,
    state: watch::Sender<State>,
    accepted: Arc<AtomicUsize>,
}

impl Relay {
    /// Listens on another port of the target's address, so that the target's certificate fits.
    pub async fn to(target: SocketAddr) -> Result<Self> {
        let (state, watcher) = watch::channel(State::OpenFrom(0));
        let addr = SocketAddr::new(target.ip(), 0);
        let accepted = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&accepted);
        let serve = move |client| carry(client, count.fetch_add(1, Relaxed), target, watcher.clone());
        Ok(Self { listener: Listener::start(addr, serve).await?, state, accepted })
    }

    pub fn addr(&self) -> SocketAddr {
        self.listener.addr
    }

    /// How many connections have been made so far.
    pub fn connections(&self) -> usize {
        self.accepted.load(Relaxed)
    }

    /// Stalls the open connections and carries new ones, like a NAT gateway that has lost its table.
    pub fn forget_connections(&self) {
        self.state.send_replace(State::OpenFrom(self.connections()));
    }

    /// Closes the open connections and carries new ones, like a load balancer that is restarted.
    pub fn close_connections(&self) {
        self.state.send_replace(State::ClosedBefore(self.connections()));
    }

    /// Closes every open connection, and each new one as it arrives.
    pub fn cut(&self) {
        self.state.send_replace(State::Cut);
    }

    /// Keeps connections open and carries nothing, like a frozen server.
    pub fn stall(&self) {
        self.state.send_replace(State::Stalled);
    }

    pub fn mend(&self) {
        self.state.send_replace(State::OpenFrom(0));
    }
}

async fn carry(
    client: TcpStream,
    number: usize,
    target: SocketAddr,
    mut state: watch::Receiver<State>,
) -> Result<()> {
    let mut traffic = pin!(async { splice(client, dial(target).await?).await });
    // The borrow holds the channel's read lock while bytes are copied, so none passes once `stall` has returned.
    let gate = state.clone();
    let mut while_open = poll_fn(|context| {
        let now = gate.borrow();
        let is_open = matches!(*now, State::OpenFrom(first) | State::ClosedBefore(first) if number >= first);
        if is_open { traffic.as_mut().poll(context) } else { Poll::Pending }
    });
    loop {
        match *state.borrow_and_update() {
            State::Cut => return Ok(()),
            State::ClosedBefore(first) if number < first => return Ok(()),
            _ => {}
        }
        tokio::select! {
            biased;
            changed = state.changed() => changed?,
            ended = &mut while_open => return ended,
        }
    }
}
