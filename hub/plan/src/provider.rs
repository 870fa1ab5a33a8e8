//! What follows from the spec of a zone's DNS provider.

use std::{net::SocketAddr, time::Duration};

use model::api::{DnsProviderSpec, ExternalDnsWeights};

use crate::answer::losses::Routing;

/// The condition of a ManagedZone whose former provider may still have records of the hub's.
pub const FORMER_PROVIDER: &str = "FormerProvider";

/// How the provider can steer clients. `None` for the built-in server.
pub fn routing(spec: &DnsProviderSpec) -> Option<Routing> {
    match spec {
        DnsProviderSpec { route53: Some(_), .. } => Some(Routing::Located),
        DnsProviderSpec { external_dns: Some(it), .. } if it.weights == ExternalDnsWeights::Aws => {
            Some(Routing::Weighted)
        }
        DnsProviderSpec { rfc2136: None, external_dns: None, webhook: None, .. } => None,
        _ => Some(Routing::Plain),
    }
}

/// How long a CA must be kept waiting once a challenge counts as served. A DNS service answers one address from many
/// places, and the hub sees only the nearest.
pub fn propagation(spec: &DnsProviderSpec) -> Duration {
    Duration::from_secs(match spec {
        DnsProviderSpec { external_dns: Some(_), .. } => 120,
        DnsProviderSpec { webhook: Some(_), .. } => 60,
        _ => 3,
    })
}

/// Where the records go, in words, without the Secret and the options. `None` if the spec leads nowhere. Two
/// destinations may still be one place, such as two addresses of a server.
pub fn destination(spec: &DnsProviderSpec) -> Option<String> {
    match spec {
        DnsProviderSpec { rfc2136: Some(it), .. } => {
            Some(format!("the name server {}", it.server.parse::<SocketAddr>().ok()?))
        }
        DnsProviderSpec { route53: Some(it), .. } => Some(match &it.zone_id {
            Some(id) => format!("Route 53's hosted zone {}", id.trim_start_matches("/hostedzone/")),
            None => "Route 53".into(),
        }),
        DnsProviderSpec { external_dns: Some(_), .. } => Some("external-dns".into()),
        DnsProviderSpec { webhook: Some(it), .. } => {
            Some(format!("the webhook provider {}", it.url.trim().trim_end_matches('/')))
        }
        _ => None,
    }
}
