//! A seat is the memory of one connection to a webhook listener. It is charged to the source address until the caller
//! shows a token, and then to that token.
//!
//! Behind an Ingress, addresses say nothing and connections are pooled, so the last token counts.

use std::{
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
};

use axum::body::Bytes;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::room::{Hold, Room};

const FOR_STRANGERS: usize = 48 << 20;
const FOR_PROVEN: usize = 144 << 20;
/// A TLS connection with a long poll on it, as measured.
const CONNECTION: usize = 24 << 10;
/// An agent's long poll and its reports. Closing one would cost a handshake for each heartbeat.
const PER_TOKEN: usize = 2 * CONNECTION;
/// A request or a response of this size fits the buffers that every connection has.
pub(crate) const ORDINARY: usize = 4 << 10;
/// What the read buffers of rustls and hyper can grow to, with the copies of a request's headers.
const READ_BUFFERS: usize = 128 << 10;
/// What rustls keeps for a caller that does not read.
const WRITE_BUFFER: usize = 64 << 10;

/// Strangers, which have shown no token yet, have a room of their own. So no number of them closes a connection that
/// has shown one.
pub(crate) struct Seats {
    strangers: Arc<Room>,
    proven: Arc<Room>,
}

impl Default for Seats {
    fn default() -> Self {
        Self { strangers: Room::new(FOR_STRANGERS), proven: Room::growing(FOR_PROVEN, PER_TOKEN) }
    }
}

impl Seats {
    pub(crate) fn take(&self, peer: IpAddr) -> Seat {
        let evicted = CancellationToken::new();
        let hold = self.strangers.enter(&source(peer).to_string(), evicted.clone());
        let charge = Charge { hold, unanswered: 0, read_buffers: 0, write_buffer: 0, responses: 0 };
        charge.hold.resize(charge.bytes());
        Seat(Arc::new(Taken { proven: Arc::clone(&self.proven), evicted, charge: Mutex::new(charge) }))
    }
}

/// One IPv6 host usually has a whole /64.
fn source(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// One connection's place. The listener puts it among each request's extensions.
#[derive(Clone)]
pub(crate) struct Seat(Arc<Taken>);

struct Taken {
    proven: Arc<Room>,
    evicted: CancellationToken,
    charge: Mutex<Charge>,
}

struct Charge {
    hold: Hold,
    /// The bytes that were read since the last answer.
    unanswered: usize,
    /// Buffers are not known to shrink, so neither do these two.
    read_buffers: usize,
    write_buffer: usize,
    responses: usize,
}

impl Charge {
    fn bytes(&self) -> usize {
        CONNECTION + self.read_buffers + self.write_buffer + self.responses
    }
}

impl Seat {
    /// Call this once `caller`'s token is checked.
    pub(crate) fn prove(&self, caller: &str) {
        let mut charge = self.0.charge.lock();
        charge.hold = self.0.proven.enter(caller, self.0.evicted.clone());
        charge.hold.resize(charge.bytes());
    }

    /// Ends when the connection must be closed.
    pub(crate) async fn evicted(&self) {
        self.0.evicted.cancelled().await;
    }

    pub(crate) fn note_read(&self, bytes: usize) {
        self.change(|charge| {
            charge.unanswered = charge.unanswered.saturating_add(bytes).min(READ_BUFFERS / 2);
            if charge.unanswered > ORDINARY {
                charge.read_buffers = charge.read_buffers.max(2 * charge.unanswered);
            }
        });
    }

    pub(crate) fn note_answer(&self) {
        self.0.charge.lock().unanswered = 0;
    }

    pub(crate) fn note_blocked_write(&self) {
        self.change(|charge| charge.write_buffer = WRITE_BUFFER);
    }

    /// Charges a response until its last byte is written.
    pub(crate) fn charged(&self, response: Bytes) -> Bytes {
        Bytes::from_owner(Unsent { _receipt: self.charge_response(response.len()), response })
    }

    /// Charges `bytes` for as long as a response that is written in pieces exists.
    pub(crate) fn charged_stream<S: Stream>(
        &self,
        bytes: usize,
        pieces: S,
    ) -> impl Stream<Item = S::Item> + use<S> {
        let receipt = self.charge_response(bytes);
        pieces.inspect(move |_| {
            let _held = &receipt;
        })
    }

    fn charge_response(&self, bytes: usize) -> Receipt {
        self.change(|charge| charge.responses += bytes);
        Receipt { bytes, seat: self.clone() }
    }

    /// Whether memory is short, and a new connection would take less of it than this one.
    pub(crate) fn is_worth_replacing(&self) -> bool {
        let charge = self.0.charge.lock();
        charge.read_buffers + charge.write_buffer > 0 && self.0.proven.is_crowded()
    }

    fn change(&self, change: impl FnOnce(&mut Charge)) {
        let mut charge = self.0.charge.lock();
        let before = charge.bytes();
        change(&mut charge);
        if charge.bytes() != before {
            charge.hold.resize(charge.bytes());
        }
    }
}

struct Unsent {
    response: Bytes,
    _receipt: Receipt,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.response
    }
}

/// Ends a response's charge when it is dropped.
struct Receipt {
    bytes: usize,
    seat: Seat,
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.seat.change(|charge| charge.responses -= self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INGRESS: &str = "127.0.0.1";

    fn stranger(seats: &Seats, address: &str) -> Seat {
        seats.take(address.parse().unwrap())
    }

    fn proven(seats: &Seats, caller: &str) -> Seat {
        let seat = stranger(seats, INGRESS);
        seat.prove(caller);
        seat
    }

    fn open(seats: &[Seat]) -> usize {
        seats.iter().filter(|seat| !seat.0.evicted.is_cancelled()).count()
    }

    #[test]
    fn thousands_of_agents_keep_their_seats_through_floods_with_and_without_a_token() {
        let seats = Seats::default();
        let agents = Vec::from_iter((0..20_000).map(|number| proven(&seats, &(number / 2).to_string())));

        let strangers = Vec::from_iter((0..5000).map(|_| stranger(&seats, INGRESS)));
        let flood = Vec::from_iter((0..10_000).map(|_| proven(&seats, "east")));

        assert_eq!(open(&agents), agents.len());
        assert_eq!(open(&strangers), FOR_STRANGERS / CONNECTION - 1);
        assert_eq!(open(&flood), (FOR_PROVEN + PER_TOKEN) / CONNECTION);
    }

    #[test]
    fn only_many_agents_with_large_reports_have_their_connections_replaced() {
        let replaced = |agents: usize, report: usize| {
            let seats = Seats::default();
            let held =
                Vec::from_iter((0..2 * agents).map(|number| proven(&seats, &(number / 2).to_string())));
            held.iter().step_by(2).for_each(|seat| seat.note_read(report));
            held.iter().filter(|seat| seat.is_worth_replacing()).count()
        };
        assert_eq!(replaced(10_000, ORDINARY), 0);
        assert_eq!(replaced(4000, 2 * ORDINARY), 0);
        assert_eq!(replaced(500, 1 << 20), 0);
        assert_eq!(replaced(1000, 1 << 20), 1000);
    }

    #[test]
    fn a_flood_closes_only_the_strangers_of_its_own_address_or_ipv6_network() {
        let seats = Seats::default();
        let others = ["127.0.0.2", "::ffff:127.0.0.3", "2001:db8:0:1::1"].map(|it| stranger(&seats, it));

        let flood = Vec::from_iter((0..5000).map(|host| stranger(&seats, &format!("2001:db8::{host:x}"))));

        assert_eq!((open(&others), open(&flood)), (3, FOR_STRANGERS / CONNECTION - 3));
    }

    #[test]
    fn a_connection_is_charged_for_grown_buffers_and_unsent_responses() {
        let seat = proven(&Seats::default(), "east");
        let extra = || seat.0.charge.lock().bytes() - CONNECTION;
        for _ in 0..10 {
            seat.note_read(ORDINARY);
            seat.note_answer();
        }
        let response = seat.charged(vec![0; 1 << 20].into());
        assert_eq!(extra(), 1 << 20);

        drop(response);
        let pieces = seat.charged_stream(2 << 20, futures::stream::iter(["a", "b"]));
        assert_eq!(extra(), 2 << 20);

        drop(pieces);
        seat.note_read(8 << 20);
        seat.note_blocked_write();
        seat.note_answer();
        assert_eq!(extra(), READ_BUFFERS + WRITE_BUFFER);
    }
}
