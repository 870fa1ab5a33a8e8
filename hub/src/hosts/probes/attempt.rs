//! One probe, and whose fault it is if it fails.

use std::{
    future::pending,
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use futures::{FutureExt, future::select_all};
use http::{
    Request,
    header::{CONNECTION, HOST, USER_AGENT},
};
use hyper_util::rt::TokioIo;
use plan::answer::{
    health,
    thresholds::{FAILURES_TO_FALL, Reaction},
};
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};
use tokio_rustls::TlsConnector;

use super::{INTERVAL, slots::Queue};
use crate::hosts::own_trouble::{Patience, is_shortage};

const DEADLINE: Duration = Duration::from_secs(2);
/// When each further connection starts beside one that has no answer yet. The first is later than any round trip on
/// earth, so that a healthy address gets one connection.
const CONFIRMATIONS: [Duration; FAILURES_TO_FALL as usize - 1] =
    [Duration::from_millis(500), Duration::from_millis(700)];
/// A lost SYN is sent again after 1 s, so by then each connection has been tried twice.
const CONFIRMED_AFTER: Duration = Duration::from_millis(1800);
/// A server may hang up on a client that keeps it waiting for longer than this.
const TOLERATED_DELAY: Duration = Duration::from_secs(1);
/// A TLS ClientHello that offers no usable cipher, so a server refuses it at once and signs nothing. Its
/// random bytes end in an empty line, so a server of plain HTTP refuses it too.
const HELLO: &[u8; 50] = b"\x16\x03\x01\x00\x2d\x01\x00\x00\x29\x03\x03\
                           fleetgate health probe .....\r\n\r\n\
                           \x00\x00\x02\x00\x00\x01\x00";
const NO_ANSWER: &str = "no answer in 2 s";
const NO_CONNECTION: &str = "no answer in 1.8 s";

pub(super) enum Fault {
    /// The cause is shown to users, so it includes nothing from a response but the status code.
    Target(String),
    /// The address itself has turned the connection away.
    Refused,
    /// As many connections as it takes to withdraw an address got no answer, side by side.
    Confirmed(String),
    /// This process could not run the probe, so the failure says nothing about the target.
    Own(String),
}

/// The TCP probe. It waits for a reply or a close, because the kernel accepts connections even for a frozen process.
pub(super) async fn tcp(
    mut stream: TcpStream,
    address: SocketAddr,
    must_react: bool,
    patience: &mut Patience,
) -> Result<Reaction, Fault> {
    let reaction = async {
        // On port 80, only close the sending side. Sending `HELLO` would add a line to the access log every second.
        if address.port() == 80 { stream.shutdown().await } else { stream.write_all(HELLO).await }?;
        stream.read(&mut [0; 512]).await
    };
    // If no reaction is required, wait only one interval, so that an address that never reacts is probed just as often.
    match patience.within(if must_react { DEADLINE } else { INTERVAL }, reaction).await {
        Some(Ok(1..)) => Ok(Reaction::Reply),
        Some(Err(error)) if is_shortage(&error) => Err(Fault::Own(error.to_string())),
        Some(_) => Ok(Reaction::Close),
        None if must_react => Err(Fault::Target("it accepts connections and does not react in 2 s".into())),
        None => Ok(Reaction::Silence),
    }
}

pub(super) async fn http(
    tls: &TlsConnector,
    address: SocketAddr,
    request: &health::Request,
    patience: &mut Patience,
) -> Result<(), Fault> {
    let stream = connect(address, patience).await?;
    let fetching = async {
        if request.plain {
            return get(stream, request).await;
        }
        let name = ServerName::try_from(request.host.to_string()).map_err(|error| error.to_string())?;
        get(tls.connect(name, stream).await.map_err(|_| "the TLS handshake failed")?, request).await
    };
    let outcome = patience.within(DEADLINE, fetching).await.ok_or_else(|| Fault::Target(NO_ANSWER.into()))?;
    match outcome {
        Ok(200..400) => Ok(()),
        // These are how servers turn a slow client away.
        Ok(400 | 408) | Err(_) if patience.own_delay() > TOLERATED_DELAY => {
            Err(Fault::Own("this process kept the server waiting".into()))
        }
        Ok(status) => Err(Fault::Target(format!("HTTP {status}"))),
        Err(cause) => Err(Fault::Target(cause)),
    }
}

pub(super) async fn connect(address: SocketAddr, patience: &mut Patience) -> Result<TcpStream, Fault> {
    let outcome = patience.within(DEADLINE, TcpStream::connect(address)).await;
    outcome.ok_or_else(|| Fault::Target(NO_ANSWER.into()))?.map_err(|error| blame(&error, address))
}

/// Like [`connect`], but does not wait for a silent address to time out before it asks again.
pub(super) async fn connect_or_confirm(
    address: SocketAddr,
    queue: &Queue<'_>,
    patience: &mut Patience,
) -> Result<TcpStream, Fault> {
    let started = &AtomicU32::new(1);
    let confirmation = async |delay| {
        sleep(delay).await;
        let Some(_slot) = queue.spare() else { return pending().await };
        started.fetch_add(1, Relaxed);
        TcpStream::connect(address).await
    };
    let attempts = CONFIRMATIONS.map(|delay| confirmation(delay).boxed());
    let attempts = select_all([TcpStream::connect(address).boxed()].into_iter().chain(attempts));
    match patience.within(CONFIRMED_AFTER, attempts).await {
        Some((outcome, ..)) => outcome.map_err(|error| blame(&error, address)),
        None if started.load(Relaxed) == FAILURES_TO_FALL => Err(Fault::Confirmed(NO_CONNECTION.into())),
        None => Err(Fault::Target(NO_CONNECTION.into())),
    }
}

fn blame(error: &io::Error, address: SocketAddr) -> Fault {
    if is_shortage(error) || is_out_of_ports(error, address) {
        Fault::Own(error.to_string())
    } else if error.kind() == ErrorKind::ConnectionRefused {
        Fault::Refused
    } else {
        Fault::Target(format!("TCP: {}", error.kind()))
    }
}

/// A machine with no address of the target's IP family gives the same error, for good. Connecting a UDP socket sends
/// nothing, and fails only in that case.
fn is_out_of_ports(error: &io::Error, address: SocketAddr) -> bool {
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    error.kind() == ErrorKind::AddrNotAvailable
        && UdpSocket::bind((any, 0))
            .and_then(|it| it.connect(address))
            .err()
            .is_none_or(|it| is_shortage(&it))
}

/// Gives the response's status code.
async fn get(stream: impl AsyncRead + AsyncWrite + Unpin, request: &health::Request) -> Result<u16, String> {
    let not_http = || "the answer is not HTTP".to_owned();
    let request = Request::get(&request.path)
        .header(HOST, request.host.as_str())
        .header(USER_AGENT, "fleetgate-probe")
        .header(CONNECTION, "close")
        .body(String::new())
        .map_err(|error| error.to_string())?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(|_| not_http())?;
    let mut response = std::pin::pin!(sender.send_request(request));
    let response = tokio::select! {
        response = &mut response => response,
        _ = connection => response.await,
    };
    Ok(response.map_err(|_| not_http())?.status().as_u16())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hello_is_one_that_a_tls_server_reads_to_its_end() {
        let mut acceptor = rustls::server::Acceptor::default();
        assert_eq!(acceptor.read_tls(&mut &HELLO[..]).unwrap(), HELLO.len());
        let refusal = acceptor.accept().err().unwrap().0;
        assert!(matches!(refusal, rustls::Error::PeerIncompatible(_)), "{refusal}");
    }
}
