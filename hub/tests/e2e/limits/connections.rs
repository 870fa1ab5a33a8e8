//! Connections that are idle, slow or too many, on every listener.

use std::time::Duration;

use futures::future::join_all;

use super::*;

/// The start of a message that is far from its end, for each protocol.
const HTTP: &[u8] = b"GET /healthz HTTP/1.1\r\nHost: hub\r\nPadding: ";
pub(super) const TLS: &[u8] = b"\x16\x03\x01\x40\x00\x01\x00\xff\x00";
pub(super) const DNS: &[u8] = b"\x10\x00";

async fn closed(stream: &mut (impl AsyncReadExt + Unpin), what: &str) {
    let ended = timeout(wait::DEADLINE, stream.read_to_end(&mut Vec::new())).await.is_ok();
    assert!(ended, "{what} stays open");
}

#[tokio::test]
async fn idle_and_trickling_connections_are_closed_on_every_listener() {
    fleetgate_local_setup::raise_file_limit().unwrap();
    let (site, hub) = running().await;
    let agent = site.start_agent(&site.west).await;
    let webhook = Webhook::of(&hub, &site.east).await;
    let body = webhook.head("Content-Length: 100000");
    let listeners = [
        (hub.webhook_addr(), TLS),
        (hub.webhook_plain_addr(), HTTP),
        (hub.webhook_plain_addr(), body.as_bytes()),
        (hub.http_addr(), HTTP),
        (hub.http_addr(), b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"),
        (hub.dns().0, DNS),
        (agent.http_addr(), HTTP),
    ];

    join_all(listeners.map(async |(addr, start)| {
        let mut idle = TcpStream::connect(addr).await.unwrap();
        let (mut reader, mut writer) = TcpStream::connect(addr).await.unwrap().into_split();
        writer.write_all(start).await.unwrap();
        let trickle = async {
            loop {
                tokio::time::sleep(Duration::from_millis(500)).await;
                let _ = writer.write_all(b"x").await;
            }
        };
        let what = format!("a connection to {addr}");
        tokio::select! {
            _ = async { tokio::join!(closed(&mut idle, &what), closed(&mut reader, &what)) } => {}
            () = trickle => {}
        }
    }))
    .await;

    for addr in [hub.webhook_plain_addr(), hub.http_addr(), agent.http_addr()] {
        assert_eq!(status(addr, &[HTTP, &[b'x'; 40 << 10], b"\r\n\r\n"]).await.unwrap(), 431);
    }

    within_memory(agent.process(), 8, "the agent's connections", async {
        let addr = agent.http_addr();
        let is_healthy = async || assert_eq!(https::get_plain(addr, "/healthz").await.unwrap().0, 200);
        flood(agent.process(), addr, 64, &unfinished_head(), is_healthy).await;
    })
    .await;
}

pub(super) fn unfinished_head() -> Vec<u8> {
    [HTTP, &[b'x'; 15 << 10]].concat()
}

/// Opens more connections than `limit`, each with `unfinished`. The listener must hold no more than that.
pub(super) async fn flood(
    process: &Process,
    addr: SocketAddr,
    limit: usize,
    unfinished: &[u8],
    call: impl AsyncFn(),
) -> Vec<TcpStream> {
    const EXTRA: usize = 400;
    let before = process.open_files().unwrap();
    let mut held = Vec::new();
    for _ in 0..limit + EXTRA {
        let mut stream = TcpStream::connect(addr).await.unwrap();
        // The hub may have closed it already.
        let _ = stream.write_all(unfinished).await;
        held.push(stream);
    }

    // Connections are accepted in order, so this also shows that all the others were.
    call().await;

    let open = process.open_files().unwrap().saturating_sub(before);
    assert!(open < limit + EXTRA / 2, "{addr} holds {open} connections");
    held
}
