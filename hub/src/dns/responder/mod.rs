//! Turns a request into its response: it checks the signature, picks an answer or a transfer, and applies the limits.

#[cfg(test)]
mod subnet_tests;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod zone_tests;

use std::{net::IpAddr, sync::Arc};

use fleetgate_shared::cidr::Cidr;
use hickory_proto::{
    op::{Edns, Message, MessageType, Metadata, OpCode, Query, ResponseCode},
    rr::{DNSClass, RecordType, TSigner},
};
use prometheus::Registry;

use super::{
    counters::Counters,
    rate_limit::RateLimit,
    shortcut::{AddressQuery, MAX_UDP_PAYLOAD},
    subnet::{self, Asker},
    transfer::{
        self, Transfer,
        versions::{Version, Versions},
    },
    tsig::Signer,
    zone::{self, Tailoring, ZoneData},
};

/// With the source address, which over UDP may be forged.
#[derive(Clone, Copy)]
pub enum Transport {
    Udp(IpAddr),
    Tcp(IpAddr),
}

impl Transport {
    pub fn is_tcp(self) -> bool {
        matches!(self, Self::Tcp(_))
    }

    fn source(self) -> IpAddr {
        let (Self::Udp(source) | Self::Tcp(source)) = self;
        source
    }

    /// `payload` is what the query offers, if it uses EDNS.
    fn asker(self, subnet: Option<Cidr>, payload: Option<u16>) -> Asker {
        let datagram = payload.unwrap_or(0).clamp(512, MAX_UDP_PAYLOAD);
        Asker { source: self.source(), subnet, max_size: if self.is_tcp() { u16::MAX } else { datagram } }
    }
}

pub enum Response {
    Message(Vec<u8>),
    /// Only over TCP.
    Transfer(Box<Transfer>),
}

pub struct Responder {
    data: ZoneData,
    pub(super) versions: Versions,
    transfer_key: Option<TSigner>,
    rate_limit: RateLimit,
    pub(super) counters: Counters,
}

impl Responder {
    pub fn new(
        data: ZoneData,
        transfer_key: Option<TSigner>,
        rate_limit: u32,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let versions = Versions::new(Arc::clone(&data.hosts), data.apexes.clone(), data.serial.clone());
        let (rate_limit, counters) = (RateLimit::new(rate_limit), Counters::new(registry)?);
        Ok(Self { data, versions, transfer_key, rate_limit, counters })
    }

    /// Returns `None` if the packet must not be answered.
    pub fn respond(&self, bytes: &[u8], transport: Transport) -> Option<Response> {
        if let Some(query) = AddressQuery::read(bytes)
            && let Some((answer, tailoring)) =
                self.data.shortcut(&query, transport.asker(query.subnet, query.payload))
        {
            tailoring.closeness.inspect(|closeness| self.counters.nearest(*closeness));
            self.counters.query(ResponseCode::NoError);
            let is_limited = self.is_limited(transport, Some(&query.name));
            return Some(Response::Message(if is_limited { query.truncated()? } else { answer }));
        }
        match Message::from_vec(bytes) {
            Ok(request) if request.metadata.message_type == MessageType::Query => {
                self.respond_in_full(&request, bytes, transport)
            }
            // Never answer a response, or a spoofed packet could make two servers answer each other for ever.
            Ok(_) => None,
            Err(_) => {
                let header = bytes.first_chunk::<12>().filter(|header| header[2] & 0x80 == 0)?;
                let id = u16::from_be_bytes([header[0], header[1]]);
                let mut response = Message::error_msg(id, OpCode::Query, ResponseCode::FormErr);
                self.counters.query(ResponseCode::FormErr);
                response.metadata.truncation = self.is_limited(transport, None);
                response.to_vec().ok().map(Response::Message)
            }
        }
    }

    fn respond_in_full(&self, request: &Message, bytes: &[u8], transport: Transport) -> Option<Response> {
        let mut response = Message::response(request.metadata.id, request.metadata.op_code);
        response.metadata = Metadata::response_from_request(&request.metadata);
        response.queries.extend(request.queries.first().cloned());
        if request.edns.is_some() {
            response.edns.insert(Edns::new()).set_max_payload(MAX_UDP_PAYLOAD);
        }
        // A secondary signs its SOA queries too, and wants their answers signed.
        let signed = self.transfer_key.as_ref().zip(request.signature());
        let signer = signed.map(|(key, signature)| Signer::for_request(key, bytes, signature));
        let (mut to_send, mut tailoring) = (None, Tailoring::default());
        let subnet = subnet::of(request, bytes);
        let asker = transport.asker(subnet.unwrap_or_default(), Some(request.max_payload()));
        let code = match request.queries.as_slice() {
            _ if signer.as_ref().is_some_and(|signer| !signer.accepts()) => ResponseCode::NotAuth,
            _ if request.metadata.op_code != OpCode::Query => ResponseCode::NotImp,
            _ if request.version() > 0 => ResponseCode::BADVERS,
            _ if subnet.is_err() => ResponseCode::FormErr,
            [query] if !is_transfer(query) => {
                self.data.answer(query, asker, &self.versions, &mut response, &mut tailoring)
            }
            [_] if signer.is_none() => ResponseCode::Refused,
            [query] => match self.version_for(query, transport) {
                Ok(version) => {
                    response.metadata.authoritative = true;
                    // Over UDP, the SOA alone tells a secondary that is behind to come back over TCP.
                    if !transport.is_tcp() || transfer::is_up_to_date(request, version.serial) {
                        response.answers.push(version.apex.soa(version.serial));
                    } else {
                        to_send = Some(version);
                    }
                    ResponseCode::NoError
                }
                Err(code) => code,
            },
            _ => ResponseCode::FormErr,
        };
        response.metadata.response_code = code;
        self.counters.query(code);
        tailoring.closeness.inspect(|closeness| self.counters.nearest(*closeness));
        if let Some((edns, subnet)) =
            response.edns.as_mut().zip(asker.subnet).filter(|_| request.version() == 0)
        {
            edns.options_mut().insert(subnet::option(subnet, tailoring.scope));
        }
        if let Some(version) = to_send {
            self.counters.transfers_sent.inc();
            return Some(Response::Transfer(Box::new(Transfer::new(version, response, signer?))));
        }
        if code != ResponseCode::NoError && request.queries.iter().any(is_transfer) {
            self.counters.transfers_refused.inc();
        }

        let existing = request.queries.first().filter(|_| code == ResponseCode::NoError);
        let name = existing.map(|query| zone::text(&query.name));
        let truncated = response.truncate();
        let encode = |message: Message| match signer.clone() {
            Some(mut signer) => signer.sign(message),
            None => message.to_vec().ok(),
        };
        if !self.is_limited(transport, name.as_deref()) {
            let encoded = encode(response)?;
            if encoded.len() <= asker.max_size.into() {
                return Some(Response::Message(encoded));
            }
        }
        encode(truncated).map(Response::Message)
    }

    fn version_for(&self, query: &Query, transport: Transport) -> Result<Arc<Version>, ResponseCode> {
        if !self.data.hosts.is_synced() {
            return Err(ResponseCode::ServFail);
        }
        let domain = {
            let apexes = self.data.apexes.borrow();
            let apex = apexes.as_ref().ok_or(ResponseCode::ServFail)?.of(&zone::text(&query.name));
            let apex = apex.filter(|apex| query.query_class == DNSClass::IN && query.name == apex.name);
            apex.ok_or(ResponseCode::NotAuth)?.settings.domain.clone()
        };
        let version = self.versions.of(&domain).ok_or(ResponseCode::ServFail)?;
        if query.query_type == RecordType::AXFR && !transport.is_tcp() {
            return Err(ResponseCode::FormErr);
        }
        Ok(version)
    }

    fn is_limited(&self, transport: Transport, name: Option<&str>) -> bool {
        let is_limited = matches!(transport, Transport::Udp(client) if !self.rate_limit.admits(client, name));
        if is_limited {
            self.counters.rate_limited.inc();
        }
        is_limited
    }
}

fn is_transfer(query: &Query) -> bool {
    matches!(query.query_type, RecordType::AXFR | RecordType::IXFR)
}
