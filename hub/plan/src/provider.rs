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

/// Where the records go, in words, without the options. `None` if the spec leads nowhere. Two destinations may still be
/// one place, such as two addresses of a server.
pub fn destination(spec: &DnsProviderSpec) -> Option<String> {
    match spec {
        DnsProviderSpec { rfc2136: Some(it), .. } => {
            Some(format!("the name server {}", it.server.parse::<SocketAddr>().ok()?))
        }
        DnsProviderSpec { route53: Some(it), .. } => Some(match (&it.zone_id, &spec.secret_name) {
            (Some(id), _) => format!("Route 53's hosted zone {}", id.trim_start_matches("/hostedzone/")),
            // The hosted zone is found by name, in whichever account the credentials belong to.
            (None, Some(secret)) => format!("Route 53 in the account of the Secret {secret}"),
            (None, None) => "Route 53".into(),
        }),
        DnsProviderSpec { external_dns: Some(_), .. } => Some("external-dns".into()),
        DnsProviderSpec { webhook: Some(it), .. } => {
            Some(format!("the webhook provider {}", it.url.trim().trim_end_matches('/')))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use model::api::Route53Spec;

    use super::*;

    #[test]
    fn another_secret_is_another_destination_unless_the_hosted_zone_is_named() {
        let of = |zone_id: Option<&str>, secret: Option<&str>| {
            destination(&DnsProviderSpec {
                route53: Some(Route53Spec { zone_id: zone_id.map(Into::into), health_checks: false }),
                secret_name: secret.map(Into::into),
                ..DnsProviderSpec::default()
            })
        };
        assert_ne!(of(None, Some("one")), of(None, Some("two")));
        assert_ne!(of(None, Some("one")), of(None, None));
        assert_eq!(of(Some("Z1"), Some("one")), of(Some("/hostedzone/Z1"), Some("two")));
    }
}
