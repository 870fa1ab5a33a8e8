//! A DNS client that asks one server once, with no cache and no retry, and shows the whole response.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::{Name, RData, RecordType, rdata::SOA},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream, UdpSocket},
    time::timeout,
};

const TIMEOUT: Duration = Duration::from_secs(5);

pub fn addresses_in(response: &Message) -> BTreeSet<IpAddr> {
    response.answers.iter().filter_map(|record| record.data.ip_addr()).collect()
}

#[derive(Clone, Copy, Debug)]
pub struct Dns(pub SocketAddr);

impl Dns {
    /// A and AAAA together; empty for NXDOMAIN and NODATA.
    pub async fn addresses(self, host: &str) -> Result<BTreeSet<IpAddr>> {
        let mut found = BTreeSet::new();
        for record_type in [RecordType::A, RecordType::AAAA] {
            let response = self.udp(host, record_type).await?;
            let code = response.metadata.response_code;
            ensure!(matches!(code, ResponseCode::NoError | ResponseCode::NXDomain), "{host}: {code}");
            found.extend(addresses_in(&response));
        }
        Ok(found)
    }

    /// The TXT values of a name; none for NXDOMAIN and NODATA.
    pub async fn texts(self, name: &str) -> Result<BTreeSet<String>> {
        let response = self.tcp(name, RecordType::TXT).await?;
        let code = response.metadata.response_code;
        ensure!(matches!(code, ResponseCode::NoError | ResponseCode::NXDomain), "{name}: {code}");
        Ok(response.answers.iter().map(|record| record.data.to_string()).collect())
    }

    pub async fn soa(self, zone: &str) -> Result<SOA> {
        let response = self.tcp(zone, RecordType::SOA).await?;
        match response.answers.first().map(|record| &record.data) {
            Some(RData::SOA(soa)) => Ok(soa.clone()),
            _ => anyhow::bail!("no SOA in {response}"),
        }
    }

    /// The IPv4 addresses that the client at this loopback address gets, over UDP and then over TCP.
    pub async fn addresses_from(self, client: IpAddr, host: &str) -> Result<[BTreeSet<IpAddr>; 2]> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((client, 0).into())?;
        let responses = [
            self.udp_from(client, host, RecordType::A).await?,
            over_tcp(socket.connect(self.0), host, RecordType::A).await?,
        ];
        Ok(responses.map(|response| addresses_in(&response)))
    }

    pub async fn udp(self, name: &str, record_type: RecordType) -> Result<Message> {
        // A test's server outside loopback is a container, whose address this machine cannot send from.
        let source = if self.0.ip().is_loopback() { self.0.ip() } else { IpAddr::from([0; 4]) };
        self.udp_from(source, name, record_type).await
    }

    async fn udp_from(self, source: IpAddr, name: &str, record_type: RecordType) -> Result<Message> {
        exchange(name, record_type, async move |query| {
            let socket = UdpSocket::bind((source, 0)).await?;
            socket.connect(self.0).await?;
            socket.send(&query).await?;
            let mut response = Vec::with_capacity(u16::MAX.into());
            socket.recv_buf(&mut response).await?;
            Ok(response)
        })
        .await
    }

    pub async fn tcp(self, name: &str, record_type: RecordType) -> Result<Message> {
        over_tcp(TcpStream::connect(self.0), name, record_type).await
    }
}

async fn over_tcp(
    connecting: impl Future<Output = std::io::Result<TcpStream>>,
    name: &str,
    record_type: RecordType,
) -> Result<Message> {
    exchange(name, record_type, async move |query| {
        let mut stream = connecting.await?;
        stream.write_all(&[&u16::try_from(query.len())?.to_be_bytes()[..], &query].concat()).await?;
        let mut response = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut response).await?;
        Ok(response)
    })
    .await
}

async fn exchange<F: Future<Output = Result<Vec<u8>>>>(
    name: &str,
    record_type: RecordType,
    send: impl FnOnce(Vec<u8>) -> F,
) -> Result<Message> {
    let mut query = Message::query();
    // A resolver refuses a query without this flag, and an authoritative server ignores it.
    query.metadata.recursion_desired = true;
    // `from_ascii` keeps the letter case.
    query.add_query(Query::query(Name::from_ascii(format!("{name}."))?, record_type));
    let bytes = timeout(TIMEOUT, send(query.to_vec()?)).await.context("the name server is silent")??;
    let response = Message::from_vec(&bytes)?;
    ensure!(response.metadata.id == query.metadata.id, "the response is to another query");
    Ok(response)
}
