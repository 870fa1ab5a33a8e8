//! One question to one name server, without recursion.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use hickory_proto::{
    op::{Message, MessageType, Query, ResponseCode},
    rr::{Name, Record, RecordType},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

/// For each of two datagrams, and twice that for TCP.
const DEADLINE: Duration = Duration::from_secs(1);
const MAX_DATAGRAM: usize = 4096;

#[derive(Debug, PartialEq)]
pub(super) enum Reply {
    /// The name's records, from a server that is authoritative for it. Empty if there are none.
    Records(Vec<Record>),
    /// The name is in this zone, which other servers hold.
    Referral(Name),
}

/// `None` if the server is silent, fails or does not serve `zone`.
pub(super) async fn ask(
    server: SocketAddr,
    zone: &Name,
    name: &Name,
    record_type: RecordType,
) -> Option<Reply> {
    let mut query = Message::query();
    query.add_query(Query::query(name.clone(), record_type));
    let bytes = query.to_vec().ok()?;
    let mut response = over_udp(server, &bytes).await?;
    if response.metadata.truncation {
        response = timeout(2 * DEADLINE, over_tcp(server, &bytes)).await.ok()??;
    }
    let is_ours = response.metadata.message_type == MessageType::Response
        && response.metadata.id == query.metadata.id
        && response.queries == query.queries;
    is_ours.then(|| interpret(response, zone, name))?
}

fn interpret(response: Message, zone: &Name, name: &Name) -> Option<Reply> {
    if !matches!(response.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain) {
        return None;
    }
    if response.metadata.authoritative {
        return Some(Reply::Records(response.answers.into_iter().filter(|it| it.name == *name).collect()));
    }
    // A referral must lead down towards the name, or a server could send the hub round in circles.
    let leads_down = |cut: &Name| cut != zone && zone.zone_of(cut) && cut.zone_of(name);
    let mut cuts = response.authorities.into_iter().filter(|it| it.record_type() == RecordType::NS);
    cuts.find(|record| leads_down(&record.name)).map(|record| Reply::Referral(record.name))
}

async fn over_udp(server: SocketAddr, query: &[u8]) -> Option<Message> {
    let any = if server.is_ipv4() { IpAddr::from([0_u8; 4]) } else { IpAddr::from([0_u8; 16]) };
    let socket = UdpSocket::bind((any, 0)).await.ok()?;
    socket.connect(server).await.ok()?;
    let mut response = Vec::with_capacity(MAX_DATAGRAM);
    for _ in 0..2 {
        socket.send(query).await.ok()?;
        if let Ok(received) = timeout(DEADLINE, socket.recv_buf(&mut response)).await {
            return received.ok().and_then(|_| Message::from_vec(&response).ok());
        }
    }
    None
}

async fn over_tcp(server: SocketAddr, query: &[u8]) -> Option<Message> {
    let mut stream = TcpStream::connect(server).await.ok()?;
    stream.write_all(&[&u16::try_from(query.len()).ok()?.to_be_bytes()[..], query].concat()).await.ok()?;
    let mut response = vec![0; stream.read_u16().await.ok()?.into()];
    stream.read_exact(&mut response).await.ok()?;
    Message::from_vec(&response).ok()
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::{RData, rdata::NS};

    use super::*;

    fn name(text: &str) -> Name {
        Name::from_ascii(text).unwrap()
    }

    #[test]
    fn only_an_authoritative_answer_or_a_referral_towards_the_name_counts() {
        let reply = |is_authoritative, code, cut: &str| {
            let mut response = Message::query().into_response();
            (response.metadata.authoritative, response.metadata.response_code) = (is_authoritative, code);
            response.authorities.push(Record::from_rdata(name(cut), 1, RData::NS(NS(name("ns.test.")))));
            interpret(response, &name("a.test."), &name("c.b.a.test."))
        };
        assert_eq!(reply(true, ResponseCode::NXDomain, "a.test."), Some(Reply::Records(Vec::new())));
        assert_eq!(
            reply(false, ResponseCode::NoError, "b.a.test."),
            Some(Reply::Referral(name("b.a.test.")))
        );
        assert_eq!(reply(true, ResponseCode::ServFail, "a.test."), None);
        for elsewhere in ["a.test.", "test.", "x.a.test."] {
            assert_eq!(reply(false, ResponseCode::NoError, elsewhere), None, "{elsewhere}");
        }
    }
}
