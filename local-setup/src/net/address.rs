//! Every server gets a loopback address of its own and a fixed port. Nothing has to find a free
//! port and hope that it stays free, and a restarted server comes back where it was.

use std::{
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;

/// All are below the ephemeral range, so that no outgoing connection takes one.
pub mod port {
    pub(crate) const API_SERVER: u16 = 26443;
    pub(crate) const ETCD: u16 = 22379;
    pub(crate) const ETCD_PEER: u16 = 22380;
    /// Stands in for an Ingress controller's port 80.
    pub const HTTP: u16 = 28000;
    /// Stands in for an Ingress controller's port 443.
    pub const HTTPS: u16 = 28443;
    /// As in the echo sample's Service.
    pub const ECHO: u16 = 5678;
    pub const HUB_HTTP: u16 = 28080;
    pub(crate) const HUB_WEBHOOK: u16 = 28082;
    pub const HUB_WEBHOOK_PLAIN: u16 = 28083;
    pub(crate) const HUB_DNS: u16 = 25353;
    pub(crate) const RESOLVER: u16 = 20053;
    pub const AWS: u16 = 24566;
    /// Nothing listens here.
    pub const CLOSED: u16 = 20001;
    pub(super) const CLAIM: u16 = 20000;
}

/// A process owns `127.77.N.0/24` while it listens on that block's first address.
struct Claims {
    held: Vec<TcpListener>,
    block: u8,
    last: u8,
}

impl Claims {
    /// Goes on in the first free block from `lowest` up.
    fn start_block(&mut self, lowest: u8) -> Result<()> {
        let (block, listener) = claim_block(lowest)?;
        self.held.push(listener);
        (self.block, self.last) = (block, 1);
        Ok(())
    }
}

static CLAIMS: Mutex<Claims> = Mutex::new(Claims { held: Vec::new(), block: 0, last: u8::MAX });

/// An address that no other caller, in this process or another, has.
pub fn fresh_address() -> Result<IpAddr> {
    let mut claims = CLAIMS.lock();
    if claims.last >= 254 {
        claims.start_block(0)?;
    }
    claims.last += 1;
    Ok(Ipv4Addr::new(127, 77, claims.block, claims.last).into())
}

/// Makes later fresh addresses come from a block that tests never use. If this fleet's state is recorded and
/// later given to a hub, that hub then calls no running test's servers.
pub fn use_spare_addresses() -> Result<()> {
    CLAIMS.lock().start_block(250)
}

/// A unique port on 127.0.0.1, from 10000 up. It is computed from a fresh address, so no other caller gets it.
pub(crate) fn fresh_localhost_port() -> Result<SocketAddr> {
    let IpAddr::V4(address) = fresh_address()? else { bail!("fresh addresses are IPv4") };
    let [.., block, last] = address.octets();
    let offset = u16::from_be_bytes([block, last]);
    anyhow::ensure!(offset < 10_000, "too many fleets are running");
    Ok((Ipv4Addr::LOCALHOST, 10_000 + offset).into())
}

fn claim_block(lowest: u8) -> Result<(u8, TcpListener)> {
    for block in lowest..=u8::MAX {
        match TcpListener::bind((Ipv4Addr::new(127, 77, block, 1), port::CLAIM)) {
            Ok(listener) => return Ok((block, listener)),
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            Err(error) => {
                return Err(error).context("127.77.0.0/16 must be on loopback: see docs/contributing.md");
            }
        }
    }
    bail!("port {} is taken on every address of 127.77.0.0/16", port::CLAIM)
}
