//! The flags of `fleetgate serve`.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::ensure;
use clap::{Args, ValueEnum};
use fleetgate_shared::{
    cidr::{Cidr, NotACidr},
    host_naming::{Zone, is_label},
    kubernetes::client::https_url,
    process::LogFormat,
    scope::{Coverage, Scope},
};
use plan::zone::ServedZone;
use rustls::pki_types::ServerName;

use super::zone_change::ZoneChange;
use crate::{
    certificates::issuer::IssuerSettings,
    clusters::registration::eks,
    dns::{apex::NsFlag, flags::ServerFlags, provider},
    flag::{duration, glob},
    store::{
        hub_cluster::HubCluster,
        profile::{DnsProvider, Profile},
        service,
        webhook_config::FailurePolicy,
    },
};

#[derive(Args, Clone)]
pub(crate) struct Settings {
    /// A domain given over to fleetgate: the default zone. ManagedZones add others.
    #[arg(long, env = "FLEETGATE_ZONE")]
    zone: Zone,
    #[command(flatten)]
    pub(super) zone_change: ZoneChange,
    /// Namespaces (globs, comma separated) whose Ingresses and Gateway API routes are managed without asking.
    #[arg(long, env = "FLEETGATE_MANAGE", value_delimiter = ',', value_parser = glob, value_name = "GLOBS")]
    manage: Vec<String>,
    /// Narrows --manage to these Ingress classes.
    #[arg(long, env = "FLEETGATE_INGRESS_CLASSES", value_delimiter = ',', value_name = "CLASSES")]
    ingress_classes: Vec<String>,
    /// The platform's namespaces (globs), whose Gateways may have a wildcard listener for the zone.
    #[arg(long, env = "FLEETGATE_GATEWAY_NAMESPACES", value_delimiter = ',', value_parser = glob, value_name = "GLOBS")]
    gateway_namespaces: Vec<String>,
    /// Where registration Secrets are looked for [default: --namespace]
    #[arg(long, env = "FLEETGATE_CLUSTER_NAMESPACES", value_delimiter = ',', value_name = "NAMESPACES")]
    cluster_namespaces: Vec<String>,
    /// A label selector that registration Secrets must match.
    #[arg(long, env = "FLEETGATE_CLUSTER_SELECTOR", value_name = "SELECTOR")]
    cluster_selector: Option<String>,
    /// The Argo CD projects (globs) whose cluster Secrets may join. A Secret without a project always may [default: none]
    #[arg(long, env = "FLEETGATE_ARGO_PROJECTS", value_delimiter = ',', value_name = "GLOBS")]
    argo_projects: Vec<String>,
    /// A removal that takes the last address from more hosts than this, counted over an hour, waits for `fleetgate confirm`.
    #[arg(long, env = "FLEETGATE_REMOVAL_LIMIT", default_value_t = 10, value_name = "HOSTS")]
    pub(super) removal_limit: usize,
    /// What this replica does besides answering DNS.
    #[arg(long, env = "FLEETGATE_ROLE", default_value = "all", ignore_case = true)]
    pub(super) role: Role,
    /// Where the webhook and the agents' endpoint listen, with TLS.
    #[arg(long, env = "FLEETGATE_WEBHOOK_ADDR", default_value = "0.0.0.0:8082", value_name = "IP:PORT")]
    pub(super) webhook_addr: SocketAddr,
    /// The webhook without TLS, behind an Ingress that terminates it. Agents get 404 there.
    #[arg(long, env = "FLEETGATE_WEBHOOK_PLAIN_ADDR", value_name = "IP:PORT")]
    pub(super) webhook_plain_addr: Option<SocketAddr>,
    /// The base URL that API servers call [default: from the Ingress annotated mctc-component=webhook]
    #[arg(long, env = "FLEETGATE_WEBHOOK_URL", value_parser = https_url, value_name = "URL")]
    pub(super) webhook_url: Option<String>,
    /// A PEM file, or "system", when something else terminates TLS [default: the hub's CA]
    #[arg(long, env = "FLEETGATE_WEBHOOK_CA", value_name = "FILE")]
    pub(super) webhook_ca: Option<PathBuf>,
    /// Names or IPs at which agents call --webhook-addr, for its certificate [default: the addresses of the Service <instance>-agents]
    #[arg(long, env = "FLEETGATE_AGENT_HOSTS", value_delimiter = ',', value_parser = host, value_name = "HOSTS")]
    agent_hosts: Vec<Option<String>>,
    /// What happens to writes of routes while no replica answers.
    #[arg(long, env = "FLEETGATE_FAILURE_POLICY", default_value = "protect", ignore_case = true)]
    pub(super) failure_policy: FailurePolicy,
    /// Where /healthz, /readyz, /metrics and the status page listen.
    #[arg(long, env = "FLEETGATE_HTTP_ADDR", default_value = "0.0.0.0:8080", value_name = "IP:PORT")]
    pub(super) http_addr: SocketAddr,
    /// Who may read the status page besides localhost: the addresses of a proxy with a login.
    #[arg(long, env = "FLEETGATE_PAGE_CLIENTS", value_delimiter = ',', value_parser = cidr, value_name = "CIDR,...")]
    page_clients: Vec<Option<Cidr>>,
    #[command(flatten)]
    pub(super) dns: ServerFlags,
    /// The zone's NS records. A name inside the zone without an IP gets the addresses of the Service <instance>-dns [default: ns.<zone>]
    #[arg(long, env = "FLEETGATE_DNS_NAMESERVERS", value_delimiter = ',', value_name = "NAME[=IP]")]
    dns_nameservers: Vec<NsFlag>,
    /// How long resolvers may keep an answer.
    #[arg(long, env = "FLEETGATE_DNS_TTL", default_value = "10s", value_parser = ttl, value_name = "DURATION")]
    dns_ttl: u32,
    #[command(flatten)]
    pub(super) provider: provider::Flags,
    #[command(flatten)]
    pub(super) eks: eks::Limits,
    /// The name server that looks up load-balancer names, and the name servers of custom hosts [default: the system's]
    #[arg(long, env = "FLEETGATE_RESOLVER", value_name = "IP:PORT")]
    pub(super) resolver: Option<SocketAddr>,
    #[command(flatten)]
    pub(super) issuer: IssuerSettings,
    /// How long an unused host keeps its name and certificate on the hub.
    #[arg(long, env = "FLEETGATE_RETENTION", default_value = "10m", value_parser = duration, value_name = "DURATION")]
    pub(super) retention: Duration,
    /// How long a stopping replica still accepts calls, until every load balancer has stopped sending them. The pod's grace period must be 10 s longer.
    #[arg(long, env = "FLEETGATE_SHUTDOWN_DELAY", default_value = "5s", value_parser = duration, value_name = "DURATION")]
    pub(super) shutdown_delay: Duration,
    /// How the log is written: text or json. FLEETGATE_LOG=debug logs more.
    #[arg(long, env = "FLEETGATE_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub(super) log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Role {
    /// Both of the others.
    All,
    /// Serves admission. Holds no cluster's credentials, no host's key and no CA.
    Webhook,
    /// Serves agents, stands for election and, as the leader, keeps the clusters in step.
    Controller,
}

impl Settings {
    pub(super) fn scope(&self, instance: &str) -> Scope {
        let name_servers = self.name_servers().into_iter().map(|server| server.name).collect();
        Scope {
            name_servers,
            gateway_namespaces: tidy(&self.gateway_namespaces),
            ..scope(instance, &self.zone, &self.manage, &self.ingress_classes)
        }
    }

    pub(super) fn profile(&self, hub_cluster: &HubCluster) -> anyhow::Result<Profile> {
        Ok(Profile {
            version: env!("CARGO_PKG_VERSION").into(),
            scope: self.scope(&hub_cluster.instance),
            cluster_namespaces: self.cluster_namespaces(&hub_cluster.namespace)?,
            cluster_selector: self.cluster_selector.clone(),
            argo_projects: tidy(&self.argo_projects),
            eks_roles: self.eks.eks_roles.clone(),
            issuer: self.issuer.choice.clone(),
            dns_provider: self.provider.dns_provider,
            route53_health_checks: self.provider.route53_health_checks,
            dns_ttl: self.dns_ttl,
            geo_database: self.dns.geo_database.as_ref().map(|file| file.display().to_string()),
            agent_hosts: self.agent_hosts(),
        })
    }

    pub(super) fn agent_hosts(&self) -> BTreeSet<String> {
        self.agent_hosts.iter().flatten().cloned().collect()
    }

    pub(super) fn page_clients(&self) -> Arc<[Cidr]> {
        self.page_clients.iter().flatten().copied().collect()
    }

    pub(super) fn managed_zone(&self) -> ServedZone {
        let has_provider = self.provider.dns_provider != DnsProvider::Builtin;
        let zone = ServedZone::new(self.zone.clone(), self.dns_ttl, self.issuer.choice.clone(), has_provider);
        ServedZone { provider: self.provider.spec(), ..zone }
    }

    pub(super) fn name_servers(&self) -> Vec<NsFlag> {
        if !self.dns_nameservers.is_empty() {
            return self.dns_nameservers.clone();
        }
        vec![NsFlag { name: self.zone.default_name_server(), address: None }]
    }

    /// The IP of `--dns-addr`, as the default name server's address if no Service gives it one.
    pub(super) fn listening_name_server(&self) -> Option<IpAddr> {
        Some(self.dns.dns_addr.ip())
            .filter(|address| !address.is_unspecified() && self.dns_nameservers.is_empty())
    }

    fn cluster_namespaces(&self, own: &str) -> anyhow::Result<Vec<String>> {
        let listed = tidy(&self.cluster_namespaces);
        for namespace in &listed {
            ensure!(
                is_label(namespace),
                "--cluster-namespaces: {namespace:?} is not the name of a namespace"
            );
        }
        Ok(if listed.is_empty() { vec![own.into()] } else { listed })
    }
}

/// Builds a scope with the default name server and no policies.
pub(crate) fn scope(instance: &str, zone: &Zone, manage: &[String], classes: &[String]) -> Scope {
    Scope::new(
        instance,
        zone.clone(),
        Coverage::Workloads { namespaces: tidy(manage), classes: tidy(classes) },
    )
}

pub(crate) fn tidy(items: &[String]) -> Vec<String> {
    items.iter().map(|item| item.trim().to_ascii_lowercase()).filter(|item| !item.is_empty()).collect()
}

/// `None` for the blank that an empty variable or a trailing comma leaves.
fn cidr(text: &str) -> Result<Option<Cidr>, NotACidr> {
    (!text.trim().is_empty()).then(|| text.parse()).transpose()
}

/// `None` for the blank that an empty variable or a trailing comma leaves.
fn host(text: &str) -> anyhow::Result<Option<String>> {
    let text = text.trim().trim_matches(['[', ']']).trim_end_matches('.');
    ensure!(
        text.is_empty() || ServerName::try_from(text).is_ok(),
        "use a DNS name or an IP address, with no scheme and no port"
    );
    Ok((!text.is_empty()).then(|| service::canonical(text)))
}

fn ttl(text: &str) -> anyhow::Result<u32> {
    let seconds = text.trim().parse().or_else(|_| duration(text).map(|ttl| ttl.as_secs()))?;
    ensure!(seconds <= 86_400, "use at most a day");
    Ok(seconds.try_into()?)
}
