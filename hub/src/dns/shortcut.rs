//! The fast path for plain A and AAAA queries, which works directly on the bytes. Nearly all queries are of this kind,
//! and building a whole message for each would cost as much as the system calls. hickory handles the rest.

use std::net::IpAddr;

use fleetgate_shared::cidr::Cidr;

use super::subnet;

/// The largest UDP payload that avoids IP fragmentation on any path.
pub(super) const MAX_UDP_PAYLOAD: u16 = 1232;
const HEADER: usize = 12;
const RECURSION_DESIRED: u8 = 0x01;
const AUTHORITATIVE_RESPONSE: u8 = 0x84;
const TRUNCATED: u8 = 0x02;
const CHECKING_DISABLED: u8 = 0x10;
const POINTER_TO_QUESTION: [u8; 2] = [0xc0, 12];

pub struct AddressQuery<'a> {
    /// The queried name, in lower case and without the final dot.
    pub name: String,
    pub wants_ipv6: bool,
    pub subnet: Option<Cidr>,
    /// The header and the question.
    start: &'a [u8],
    /// The largest UDP payload that the client accepts, if it uses EDNS.
    pub(super) payload: Option<u16>,
}

impl<'a> AddressQuery<'a> {
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let ([_, _, 0 | RECURSION_DESIRED, _, 0, 1, 0, 0, 0, 0, 0, additionals], mut rest) =
            bytes.split_first_chunk::<HEADER>()?
        else {
            return None;
        };
        let mut name = Vec::with_capacity(rest.len());
        while let (length @ 1..=63, after) = rest.split_first()? {
            let label;
            (label, rest) = after.split_at_checked((*length).into())?;
            if !label.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-') {
                return None;
            }
            name.extend_from_slice(label);
            name.push(b'.');
        }
        name.pop();
        name.make_ascii_lowercase();
        let ([0, 0, kind @ (1 | 28), 0, 1], rest) = rest.split_first_chunk()? else { return None };
        let (payload, subnet) = match (additionals, rest) {
            (0, []) => (None, None),
            (1, [0, 0, 41, high, low, 0, 0, _, _, 0, length, options @ ..])
                if options.len() == usize::from(*length) =>
            {
                (Some(u16::from_be_bytes([*high, *low])), subnet::among(options).ok()?)
            }
            _ => return None,
        };
        let start = bytes.get(..bytes.len() - rest.len())?;
        Some(Self { name: String::from_utf8(name).ok()?, wants_ipv6: *kind == 28, subnet, start, payload })
    }

    /// `None` without addresses.
    pub(super) fn answer(
        &self,
        addresses: impl ExactSizeIterator<Item = IpAddr>,
        ttl: u32,
        scope: u8,
    ) -> Option<Vec<u8>> {
        let count = u16::try_from(addresses.len()).ok().filter(|count| *count > 0)?;
        let mut response = self.begin(0, count)?;
        for address in addresses {
            let (kind, octets): (u8, &[u8]) = match address {
                IpAddr::V4(address) => (1, &address.octets()),
                IpAddr::V6(address) => (28, &address.octets()),
            };
            let length = [0, u8::try_from(octets.len()).ok()?];
            for part in [&POINTER_TO_QUESTION[..], &[0, kind, 0, 1], &ttl.to_be_bytes(), &length, octets] {
                response.extend(part);
            }
        }
        self.finish(&mut response, scope)?;
        Some(response)
    }

    /// A response without records, which tells the client to use TCP.
    pub(super) fn truncated(&self) -> Option<Vec<u8>> {
        let mut response = self.begin(TRUNCATED, 0)?;
        self.finish(&mut response, 0)?;
        Some(response)
    }

    fn begin(&self, flags: u8, answers: u16) -> Option<Vec<u8>> {
        let mut response = Vec::with_capacity(512);
        let (&[id_high, id_low, first, second, ..], question) = self.start.split_first_chunk::<HEADER>()?;
        response.extend([
            id_high,
            id_low,
            first | flags | AUTHORITATIVE_RESPONSE,
            second & CHECKING_DISABLED,
        ]);
        let [high, low] = answers.to_be_bytes();
        response.extend([0, 1, high, low, 0, 0, 0, self.payload.is_some().into()]);
        response.extend(question);
        Some(response)
    }

    fn finish(&self, response: &mut Vec<u8>, scope: u8) -> Option<()> {
        if self.payload.is_some() {
            let [high, low] = MAX_UDP_PAYLOAD.to_be_bytes();
            let option = self.subnet.map(|subnet| subnet::encode(subnet, scope)).unwrap_or_default();
            response.extend([0, 0, 41, high, low, 0, 0, 0, 0, 0, option.len().try_into().ok()?]);
            response.extend(option);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::{
        op::{Edns, Message, Metadata, Query},
        rr::{Name, Record, RecordType},
    };

    use super::*;

    fn query(name: &str, kind: RecordType, edns: bool) -> Message {
        let mut query = Message::query();
        query.queries.push(Query::query(Name::from_ascii(name).unwrap(), kind));
        (query.metadata.recursion_desired, query.metadata.checking_disabled) = (edns, edns);
        query.edns = edns.then(Edns::new);
        query
    }

    #[test]
    fn its_answer_is_byte_for_byte_what_hickory_would_send() {
        for (kind, address, edns) in [(RecordType::A, "127.0.0.1", false), (RecordType::AAAA, "::1", true)] {
            let (query, address) = (query("sHop.Apps.test.", kind, edns), address.parse::<IpAddr>().unwrap());
            let mut expected = query.clone();
            expected.metadata = Metadata::response_from_request(&query.metadata);
            expected.metadata.authoritative = true;
            expected.answers = vec![Record::from_rdata(query.queries[0].name.clone(), 10, address.into()); 2];
            expected.edns.iter_mut().for_each(|edns| _ = edns.set_max_payload(MAX_UDP_PAYLOAD));

            let bytes = query.to_vec().unwrap();
            let read = AddressQuery::read(&bytes).unwrap();
            assert_eq!((read.name.as_str(), read.wants_ipv6), ("shop.apps.test", address.is_ipv6()));
            assert_eq!(read.answer([address; 2].into_iter(), 10, 0).unwrap(), expected.to_vec().unwrap());
            assert_eq!(read.truncated().unwrap(), expected.truncate().to_vec().unwrap());
            assert_eq!(read.answer([address; 0].into_iter(), 10, 0), None);
            assert!((0..bytes.len()).all(|cut| AddressQuery::read(&bytes[..cut]).is_none()));
        }
    }

    #[test]
    fn it_takes_no_other_type_and_no_dot_inside_a_label() {
        for (name, kind) in [("shop.apps.test.", RecordType::TXT), (r"shop\.apps.test.", RecordType::A)] {
            assert!(AddressQuery::read(&query(name, kind, false).to_vec().unwrap()).is_none(), "{name}");
        }
    }
}
