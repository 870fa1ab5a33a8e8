//! DNS over UDP.

use std::{
    io::{self, IoSliceMut},
    net::SocketAddr,
    sync::Arc,
};

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use tokio::{io::Interest, net::UdpSocket};

use super::{
    MAX_QUERY,
    responder::{Responder, Response, Transport},
};

const BATCH: usize = 16;

/// Replies from the address that was asked. On a machine with several, the kernel would otherwise pick one, and
/// the client would drop the reply.
pub(super) struct Socket {
    socket: UdpSocket,
    state: UdpSocketState,
}

impl Socket {
    pub(super) async fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind(address).await?;
        Ok(Self { state: UdpSocketState::new((&socket).into())?, socket })
    }

    pub(super) fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Takes as many datagrams as have arrived and fit, in one system call. Returns their number.
    async fn receive(&self, buffers: &mut [IoSliceMut<'_>], received: &mut [RecvMeta]) -> io::Result<usize> {
        let receive = || self.state.recv((&self.socket).into(), buffers, received);
        self.socket.async_io(Interest::READABLE, receive).await
    }

    async fn reply(&self, to: &RecvMeta, contents: &[u8]) -> io::Result<()> {
        let reply =
            Transmit { destination: to.addr, src_ip: to.dst_ip, contents, ecn: None, segment_size: None };
        self.socket.async_io(Interest::WRITABLE, || self.state.try_send((&self.socket).into(), &reply)).await
    }
}

pub(super) async fn serve(socket: Arc<Socket>, responder: Arc<Responder>) {
    // The kernel may hand over several queries of one client in one buffer, `stride` bytes apart.
    let mut memory = vec![0; BATCH * usize::from(u16::MAX)];
    let mut buffers = Vec::from_iter(memory.chunks_mut(u16::MAX.into()).map(IoSliceMut::new));
    let mut batch = [RecvMeta::default(); BATCH];
    loop {
        // An error here concerns one client, which will ask again.
        let Ok(count) = socket.receive(&mut buffers, &mut batch).await else { continue };
        for (received, buffer) in batch.iter().zip(&buffers).take(count) {
            let queries = buffer.get(..received.len).unwrap_or_default().chunks(received.stride.max(1));
            for query in queries.filter(|query| query.len() <= MAX_QUERY) {
                if let Some(Response::Message(response)) =
                    responder.respond(query, Transport::Udp(received.addr.ip()))
                {
                    let _ = socket.reply(received, &response).await;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reply_comes_from_the_address_that_was_asked() {
        let server = Socket::bind(([0; 4], 0).into()).await.unwrap();
        let asked = SocketAddr::from(([127, 0, 0, 9], server.local_addr().unwrap().port()));
        let client = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        client.send_to(b"query", asked).await.unwrap();

        let mut received = [RecvMeta::default()];
        server.receive(&mut [IoSliceMut::new(&mut [0; 512])], &mut received).await.unwrap();
        server.reply(&received[0], b"reply").await.unwrap();

        assert_eq!(client.recv_from(&mut [0; 512]).await.unwrap(), (5, asked));
    }
}
