//! What the commands and the status page need to know of a hub's flags.

use std::{collections::BTreeSet, fmt};

use clap::ValueEnum;
use fleetgate_shared::scope::{Coverage, Scope};
use plan::{issuer::Choice, removals::Flags};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Profile {
    pub(crate) version: String,
    pub(crate) scope: Scope,
    pub(crate) cluster_namespaces: Vec<String>,
    pub(crate) cluster_selector: Option<String>,
    #[serde(default)]
    pub(crate) argo_projects: Vec<String>,
    #[serde(default)]
    pub(crate) eks_roles: Vec<String>,
    pub(crate) issuer: Choice,
    pub(crate) dns_provider: DnsProvider,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) route53_health_checks: bool,
    pub(crate) dns_ttl: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) geo_database: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) agent_hosts: BTreeSet<String>,
}

impl Profile {
    /// The flags whose narrowing waits.
    pub(crate) fn flags(&self) -> Flags {
        let (manage, ingress_classes) = match self.scope.coverage.clone() {
            Coverage::Workloads { namespaces, classes } => (namespaces, classes),
            Coverage::HubIngress { .. } => Default::default(),
        };
        let cluster_selector = self.cluster_selector.as_deref().unwrap_or_default().trim().into();
        Flags {
            manage,
            ingress_classes,
            cluster_namespaces: self.cluster_namespaces.clone(),
            cluster_selector,
        }
    }

    pub(crate) fn with_flags(&self, flags: Flags) -> Self {
        Self {
            scope: Scope { coverage: flags.coverage(), ..self.scope.clone() },
            cluster_namespaces: flags.cluster_namespaces,
            cluster_selector: Some(flags.cluster_selector).filter(|selector| !selector.is_empty()),
            ..self.clone()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum DnsProvider {
    /// Only the hub's own name server.
    Builtin,
    /// Dynamic updates, signed with TSIG.
    Rfc2136,
    /// Amazon Route 53, with the SDK's usual credentials.
    Route53,
    /// DNSEndpoints in the hub's namespace.
    ExternalDns,
    /// A server that speaks external-dns's provider protocol.
    Webhook,
}

impl fmt::Display for DnsProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_is_stored_and_shown_as_its_flag_takes_it() {
        for name in ["builtin", "rfc2136", "route53", "external-dns", "webhook"] {
            let provider = DnsProvider::from_str(name, false).unwrap();
            assert_eq!(provider.to_string(), name);
            assert_eq!(serde_json::from_value::<DnsProvider>(name.into()).unwrap(), provider);
        }
    }
}
