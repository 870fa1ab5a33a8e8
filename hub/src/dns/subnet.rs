//! The EDNS client subnet option of RFC 7871, by which a resolver says whom it asks for.

use std::net::IpAddr;

use fleetgate_shared::cidr::Cidr;
use hickory_proto::{
    op::Message,
    rr::rdata::opt::{ClientSubnet, EdnsCode, EdnsOption},
};

const CODE: [u8; 2] = [0, 8];

/// The request's option breaks the RFC, which asks for FORMERR.
#[derive(Clone, Copy)]
pub(super) struct Malformed;

/// Reads the subnet from the data of an OPT record.
pub(super) fn among(mut options: &[u8]) -> Result<Option<Cidr>, Malformed> {
    let mut subnet = None;
    while !options.is_empty() {
        let (&[code_high, code_low, high, low], rest) = options.split_first_chunk().ok_or(Malformed)?;
        let data;
        (data, options) = rest.split_at_checked(u16::from_be_bytes([high, low]).into()).ok_or(Malformed)?;
        if [code_high, code_low] == CODE && subnet.replace(read(data).ok_or(Malformed)?).is_some() {
            return Err(Malformed);
        }
    }
    Ok(subnet)
}

fn read(data: &[u8]) -> Option<Cidr> {
    let (&[0, family, prefix, 0], given) = data.split_first_chunk()? else { return None };
    let mut octets = [0; 16];
    octets.get_mut(..given.len())?.copy_from_slice(given);
    let address = match family {
        1 => IpAddr::from(*octets.first_chunk::<4>()?),
        2 => IpAddr::from(octets),
        _ => return None,
    };
    let subnet = Cidr::new(address, prefix)?;
    (subnet.first() == address && given.len() == usize::from(prefix.div_ceil(8))).then_some(subnet)
}

/// The subnet of a request that hickory has parsed from `bytes`.
pub(super) fn of(request: &Message, bytes: &[u8]) -> Result<Option<Cidr>, Malformed> {
    let options = request.edns.as_ref().map(|edns| edns.options().get_all(EdnsCode::Subnet));
    let subnet = match options.unwrap_or_default()[..] {
        [] => return Ok(None),
        [EdnsOption::Subnet(only)] => Cidr::new(only.addr(), only.source_prefix()).ok_or(Malformed)?,
        _ => return Err(Malformed),
    };
    // hickory overlooks surplus bits and bytes. A subnet has one right encoding, so the request must hold that.
    let encoded = encode(subnet, 0);
    if bytes.windows(encoded.len()).any(|window| window == encoded) {
        Ok(Some(subnet))
    } else {
        Err(Malformed)
    }
}

pub(super) fn option(subnet: Cidr, scope: u8) -> EdnsOption {
    EdnsOption::Subnet(ClientSubnet::new(subnet.first(), subnet.prefix(), scope))
}

/// The whole option, with its code and length.
pub(super) fn encode(subnet: Cidr, scope: u8) -> Vec<u8> {
    let (family, octets): (u8, &[u8]) = match subnet.first() {
        IpAddr::V4(address) => (1, &address.octets()),
        IpAddr::V6(address) => (2, &address.octets()),
    };
    let length = subnet.prefix().div_ceil(8);
    let header = CODE.into_iter().chain([0, 4 + length, 0, family, subnet.prefix(), scope]);
    header.chain(octets.iter().copied().take(length.into())).collect()
}

/// Whom a query is for.
#[derive(Clone, Copy)]
pub(super) struct Asker {
    pub(super) source: IpAddr,
    pub(super) subnet: Option<Cidr>,
    /// The size of the largest response that reaches it.
    pub(super) max_size: u16,
}

impl Asker {
    /// The subnet, unless its length is 0. That means the client hides its address, so the resolver's is used instead.
    fn told(self) -> Option<Cidr> {
        self.subnet.filter(|subnet| subnet.prefix() > 0)
    }

    pub(super) fn client(self) -> Cidr {
        self.told().unwrap_or_else(|| self.source.into())
    }

    /// The scope to send. One that was worked out for the source says nothing about the subnet.
    pub(super) fn scope(self, of_client: u8) -> u8 {
        self.told().map_or(0, |_| of_client)
    }
}
