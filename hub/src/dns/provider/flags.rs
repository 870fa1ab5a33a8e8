//! The flags that describe the default zone's provider.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use clap::{ArgAction, Args};
use fleetgate_shared::{
    api::{DnsProviderSpec, DnsWebhookSpec, ExternalDnsSpec, ExternalDnsWeights, Rfc2136Spec, Route53Spec},
    text,
};
use k8s_openapi::ByteString;

use super::{
    choice::{Choice, SecretData, TSIG_KEY},
    records::Weights,
    webhook,
};
use crate::{dns::tsig, flag::duration, store::profile::DnsProvider};

/// Where providers listen by convention, as a sidecar.
const SIDECAR: &str = "http://localhost:8888";

#[derive(Args, Clone)]
#[group(id = "provider")]
pub(crate) struct Flags {
    /// Where records are published. The built-in server answers in any case.
    #[arg(long, env = "FLEETGATE_DNS_PROVIDER", default_value = "builtin", ignore_case = true)]
    pub(crate) dns_provider: DnsProvider,
    /// How often the provider's whole zone is compared with what it should hold.
    #[arg(long, env = "FLEETGATE_DNS_REPAIR_INTERVAL", default_value = "30s", value_parser = interval, value_name = "DURATION")]
    pub(crate) dns_repair_interval: Duration,
    /// The primary name server, which takes updates and zone transfers over TCP.
    #[arg(long, env = "FLEETGATE_RFC2136_SERVER", value_name = "IP:PORT")]
    rfc2136_server: Option<SocketAddr>,
    /// A TSIG key, as tsig-keygen writes it.
    #[arg(long, env = "FLEETGATE_RFC2136_KEY_FILE", value_name = "FILE")]
    rfc2136_key_file: Option<PathBuf>,
    /// The hosted zone [default: the one named as --zone, or as its closest parent]
    #[arg(long, env = "FLEETGATE_ROUTE53_ZONE_ID", value_name = "ID")]
    route53_zone_id: Option<String>,
    /// Gives records Route 53's own health checks, so that they fail over without the hub. AWS charges for each check.
    #[arg(long, env = "FLEETGATE_ROUTE53_HEALTH_CHECKS", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", value_name = "BOOL")]
    pub(crate) route53_health_checks: bool,
    /// How DNSEndpoints carry weights. Only external-dns's provider aws takes them.
    #[arg(long, env = "FLEETGATE_EXTERNAL_DNS_WEIGHTS", default_value = "none", ignore_case = true)]
    external_dns_weights: Weights,
    /// The server that speaks external-dns's provider protocol [default: http://localhost:8888]
    #[arg(long, env = "FLEETGATE_DNS_WEBHOOK_URL", value_name = "URL")]
    dns_webhook_url: Option<String>,
}

impl Flags {
    pub(crate) fn spec(&self) -> DnsProviderSpec {
        let is = |provider| self.dns_provider == provider;
        let weights = match self.external_dns_weights {
            Weights::None => ExternalDnsWeights::None,
            Weights::Aws | Weights::AwsChecked => ExternalDnsWeights::Aws,
        };
        DnsProviderSpec {
            rfc2136: is(DnsProvider::Rfc2136).then(|| Rfc2136Spec {
                server: self.rfc2136_server.map(|server| server.to_string()).unwrap_or_default(),
            }),
            route53: is(DnsProvider::Route53).then(|| Route53Spec {
                zone_id: self.route53_zone_id.clone(),
                health_checks: self.route53_health_checks,
            }),
            external_dns: is(DnsProvider::ExternalDns).then_some(ExternalDnsSpec { weights }),
            webhook: is(DnsProvider::Webhook).then(|| DnsWebhookSpec {
                url: self.dns_webhook_url.clone().unwrap_or_else(|| SIDECAR.into()),
            }),
            secret_name: None,
        }
    }

    /// Reads the key file, so only a replica that may lead calls it. `None` for the built-in server. Values are checked
    /// here first, so that a message names the flag.
    pub(crate) fn choose(&self, resolver: Option<SocketAddr>) -> anyhow::Result<Option<Choice>> {
        for (given, flag, owner) in [
            (self.rfc2136_server.is_some(), "--rfc2136-server", DnsProvider::Rfc2136),
            (self.rfc2136_key_file.is_some(), "--rfc2136-key-file", DnsProvider::Rfc2136),
            (self.route53_zone_id.is_some(), "--route53-zone-id", DnsProvider::Route53),
            (self.route53_health_checks, "--route53-health-checks", DnsProvider::Route53),
            (self.external_dns_weights != Weights::None, "--external-dns-weights", DnsProvider::ExternalDns),
            (self.dns_webhook_url.is_some(), "--dns-webhook-url", DnsProvider::Webhook),
        ] {
            ensure!(!given || self.dns_provider == owner, "{flag} needs --dns-provider {owner}");
        }

        self.dns_webhook_url.as_deref().map(webhook::url).transpose().context("--dns-webhook-url")?;
        let secret = (self.dns_provider == DnsProvider::Rfc2136).then(|| self.tsig_secret()).transpose()?;
        Choice::new(&self.spec(), secret.as_ref(), resolver)
    }

    fn tsig_secret(&self) -> anyhow::Result<SecretData> {
        ensure!(self.rfc2136_server.is_some(), "--dns-provider rfc2136 needs --rfc2136-server");
        let file =
            self.rfc2136_key_file.as_ref().context("--dns-provider rfc2136 needs --rfc2136-key-file")?;
        let read = || -> anyhow::Result<String> {
            let key = text::read(file)?;
            tsig::key::parse(&key).map(|_| key)
        };
        let key = read().with_context(|| format!("--rfc2136-key-file {}", file.display()))?;
        Ok([(TSIG_KEY.into(), ByteString(key.into_bytes()))].into())
    }
}

fn interval(text: &str) -> anyhow::Result<Duration> {
    let interval = duration(text)?;
    ensure!(interval >= Duration::from_secs(1), "use at least a second");
    Ok(interval)
}
