//! Which addresses of name servers the hub sends queries to. Whoever owns a domain chooses those addresses.

use std::net::{IpAddr, SocketAddr};

const DNS_PORT: u16 = 53;

#[derive(Clone, Copy)]
pub(crate) struct Reach {
    allows_private: bool,
    /// The server that named the others, if the operator chose it and it is on loopback. Their loopback addresses are
    /// then on this machine too, at its port. With another port than 53 it is no part of public DNS, so nothing else is
    /// asked.
    loopback_port: Option<u16>,
}

impl Reach {
    /// For a tenant's domain, which must not aim the hub at its own network.
    pub(super) fn public(source: Option<SocketAddr>) -> Self {
        let loopback_port = source.filter(|source| source.ip().is_loopback()).map(|source| source.port());
        Self { allows_private: false, loopback_port }
    }

    /// For a zone that the operator chose.
    pub(crate) fn private(source: Option<SocketAddr>) -> Self {
        Self { allows_private: true, ..Self::public(source) }
    }

    pub(super) fn socket(self, address: IpAddr) -> Option<SocketAddr> {
        let address = address.to_canonical();
        if address.is_loopback() {
            return self.loopback_port.map(|port| (address, port).into());
        }
        let is_allowed = is_public(address) || (self.allows_private && is_private(address));
        (is_allowed && self.loopback_port.is_none_or(|port| port == DNS_PORT))
            .then_some((address, DNS_PORT).into())
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_private() || matches!(address.octets(), [100, 64..128, ..]),
        IpAddr::V6(address) => address.is_unique_local(),
    }
}

fn is_public(address: IpAddr) -> bool {
    !is_private(address)
        && match address {
            // The last is Azure's address for its platform services, which looks public.
            IpAddr::V4(address) => !matches!(
                address.octets(),
                [0 | 127 | 224.., ..]
                    | [169, 254, ..]
                    | [192, 0, 0, _]
                    | [198, 18 | 19, ..]
                    | [168, 63, 129, 16]
            ),
            // Global unicast, without Teredo and 6to4, which carry an IPv4 address of any kind.
            IpAddr::V6(address) => {
                matches!(address.segments(), [0x2000..0x4000, ..])
                    && !matches!(address.segments(), [0x2001, 0, ..] | [0x2002, ..])
            }
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only the decision is tested. Nothing is sent.
    fn port(reach: Reach, address: &str) -> Option<u16> {
        reach.socket(address.parse().unwrap()).map(|socket| socket.port())
    }

    #[test]
    fn a_tenants_domain_leads_only_to_port_53_of_public_addresses() {
        let source = "10.0.0.10:5353".parse().ok();
        let (tenant, operator) = (Reach::public(source), Reach::private(source));
        for public in ["192.0.2.1", "2001:db8::1"] {
            assert_eq!([port(tenant, public), port(operator, public)], [Some(53); 2], "{public}");
        }
        for private in ["10.1.2.3", "172.16.0.1", "192.168.0.1", "100.64.0.1", "fd00::1", "::ffff:10.1.2.3"] {
            assert_eq!([port(tenant, private), port(operator, private)], [None, Some(53)], "{private}");
        }
        for never in [
            "127.0.0.1",
            "::1",
            "0.0.0.0",
            "169.254.0.1",
            "fe80::1",
            "224.0.0.1",
            "64:ff9b::a00:1",
            "2002:a00:1::",
        ] {
            assert_eq!([port(tenant, never), port(operator, never)], [None; 2], "{never}");
        }
    }

    #[test]
    fn a_resolver_on_a_loopback_port_of_its_own_keeps_every_query_on_loopback() {
        let reach = Reach::private("127.0.0.1:20053".parse().ok());
        let ports = ["127.0.0.2", "192.0.2.1", "10.1.2.3"].map(|address| port(reach, address));
        assert_eq!(ports, [Some(20053), None, None]);
    }
}
