//! Checks a provider's settings and credentials, and starts its publisher for one zone.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use fleetgate_shared::{
    api::{DnsProviderSpec, ExternalDnsWeights, Route53Spec},
    host_naming::Zone,
};
use hickory_proto::rr::TSigner;
use k8s_openapi::ByteString;
use plan::{answer::losses::Routing, zone::ManagedZone};
use tracing::Instrument;

#[cfg(feature = "aws")]
use super::route53::{self, Options, Route53};
use super::{
    external_dns::ExternalDns,
    publisher::{Inputs, Publisher},
    records::Weights,
    removal::clear,
    rfc2136::Rfc2136,
    webhook::{self, Webhook},
};
use crate::{
    dns::tsig,
    hosts::lookups::Lookups,
    metrics::Metrics,
    store::{index::Index, writer::Writer},
};

pub(super) const TSIG_KEY: &str = "tsig.key";

/// A Secret's `data`.
pub(crate) type SecretData = BTreeMap<String, ByteString>;

/// A provider whose settings were checked.
#[derive(Clone)]
pub(crate) struct Choice(Chosen);

#[derive(Clone)]
enum Chosen {
    Rfc2136(SocketAddr, TSigner, Arc<Lookups>),
    #[cfg(feature = "aws")]
    Route53(Options),
    ExternalDns(Weights, Arc<Lookups>),
    Webhook(webhook::Client, Arc<Lookups>),
}

/// What the leader passes to one zone's publisher for one term of leadership.
pub(crate) struct Term {
    pub(crate) writer: Writer,
    /// Must be synced already, or every host would look deleted.
    pub(crate) index: Arc<Index>,
    pub(crate) zone: Arc<ManagedZone>,
    /// 0 until the hub is restored from a backup, which raises it.
    pub(crate) epoch: u64,
    pub(crate) repair_every: Duration,
    pub(crate) metrics: Metrics,
}

/// How the provider can steer clients. `None` for the built-in server.
pub(crate) fn routing(spec: &DnsProviderSpec) -> Option<Routing> {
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
pub(crate) fn propagation(spec: &DnsProviderSpec) -> Duration {
    Duration::from_secs(match spec {
        DnsProviderSpec { external_dns: Some(_), .. } => 120,
        DnsProviderSpec { webhook: Some(_), .. } => 60,
        _ => 3,
    })
}

impl Choice {
    /// `secret` is the data of the Secret that the spec names. `None` for the built-in server. It calls nothing, and no
    /// error quotes a credential.
    pub(crate) fn new(
        spec: &DnsProviderSpec,
        secret: Option<&SecretData>,
        resolver: Option<SocketAddr>,
    ) -> anyhow::Result<Option<Self>> {
        let DnsProviderSpec { rfc2136, route53, external_dns, webhook, secret_name } = spec;
        ensure!(
            (secret_name.is_none() && secret.is_none()) || rfc2136.is_some() || route53.is_some(),
            "only rfc2136 and route53 take a Secret; remove secretName"
        );
        // Route 53 would otherwise fall back to the hub's own identity.
        if let (Some(name), None) = (secret_name, secret) {
            bail!("the Secret {name} is missing; create it in the hub's namespace");
        }
        let lookups = || Lookups::new(resolver).map(Arc::new);
        Ok(Some(Self(match (rfc2136, route53, external_dns, webhook) {
            (None, None, None, None) => return Ok(None),
            (Some(spec), None, None, None) => {
                let server = spec.server.parse().ok().context("rfc2136.server must be IP:PORT")?;
                let secret = secret.context("rfc2136 needs a TSIG key; set secretName")?;
                let key = tsig::key::parse(entry(secret, TSIG_KEY)?);
                Chosen::Rfc2136(server, key.context("the Secret's entry tsig.key")?, lookups()?)
            }
            (None, Some(spec), None, None) => choose_route53(spec, secret)?,
            (None, None, Some(spec), None) => {
                let weights =
                    if spec.weights == ExternalDnsWeights::Aws { Weights::Aws } else { Weights::None };
                Chosen::ExternalDns(weights, lookups()?)
            }
            (None, None, None, Some(spec)) => {
                let url = webhook::url(&spec.url).context("webhook.url")?;
                Chosen::Webhook(webhook::Client::new(url)?, lookups()?)
            }
            _ => bail!("set only one of rfc2136, route53, externalDns and webhook"),
        })))
    }

    /// Publishes the zone's hosts until the future is dropped. It spawns no task, so nothing outlives it.
    pub(crate) async fn publish(self, term: Term) {
        let Term { writer: Writer { hub_cluster, hub, gate }, index, zone, epoch, repair_every, metrics } =
            term;
        let (zone, ttl, reported) = (zone.domain.clone(), zone.ttl, Arc::clone(&index));
        let (restored, span) = (Arc::clone(&index), tracing::info_span!("provider", %zone));
        let inputs = Inputs {
            zone: zone.clone(),
            hub: hub.clone(),
            epoch,
            awaited: Box::new(move || restored.awaited_clusters()),
            ttl,
            repair_every,
            metrics,
            changed: index.subscribe(Duration::ZERO),
            plan: Box::new(move |host| index.plan(host.as_str())),
            report: Box::new(move |host, publication| reported.note_publication(host, publication)),
        };
        let publishing = async move {
            match self.0 {
                Chosen::Rfc2136(server, key, lookups) => {
                    Publisher::new(Rfc2136::new(zone, &hub, server, key, gate, lookups), inputs).run().await;
                }
                #[cfg(feature = "aws")]
                Chosen::Route53(options) => {
                    Publisher::new(Route53::new(zone, &hub, options, gate).await, inputs).run().await;
                }
                Chosen::ExternalDns(weights, lookups) => {
                    let provider = ExternalDns::new(&hub_cluster, hub, zone, ttl, weights, lookups);
                    Publisher::new(provider, inputs).run().await;
                }
                Chosen::Webhook(client, lookups) => {
                    Publisher::new(Webhook::new(zone, hub, client, gate, lookups), inputs).run().await;
                }
            }
        };
        publishing.instrument(span).await;
    }

    /// Removes the hub's records for a former zone, and returns whether it found any.
    pub(crate) async fn clear(self, writer: Writer, zone: Zone, epoch: u64) -> anyhow::Result<bool> {
        let Writer { hub_cluster, hub, gate } = writer;
        let outcome = match self.0 {
            Chosen::Rfc2136(server, key, lookups) => {
                clear(Rfc2136::new(zone, &hub, server, key, gate, lookups), &hub, epoch).await
            }
            #[cfg(feature = "aws")]
            Chosen::Route53(Options { zone_id, keys, .. }) => {
                // --route53-zone-id is the new zone's. The former one may be in that hosted zone, or in another.
                let mut outcome = Ok(false);
                for zone_id in zone_id.into_iter().map(Some).chain([None]) {
                    let options = Options { zone_id, health_checks: false, keys: keys.clone() };
                    let provider = Route53::new(zone.clone(), &hub, options, gate.clone()).await;
                    let cleared = clear(provider, &hub, epoch).await;
                    outcome = outcome.and_then(|earlier| Ok(cleared? || earlier));
                }
                outcome
            }
            Chosen::ExternalDns(weights, lookups) => {
                clear(ExternalDns::new(&hub_cluster, hub.clone(), zone, 0, weights, lookups), &hub, epoch)
                    .await
            }
            Chosen::Webhook(client, lookups) => {
                clear(Webhook::new(zone, hub.clone(), client, gate, lookups), &hub, epoch).await
            }
        };
        outcome.map_err(|failure| anyhow::anyhow!(failure.message))
    }
}

#[cfg(feature = "aws")]
fn choose_route53(spec: &Route53Spec, secret: Option<&SecretData>) -> anyhow::Result<Chosen> {
    let keys = |secret| {
        anyhow::Ok(route53::keys(entry(secret, "access-key-id")?, entry(secret, "secret-access-key")?))
    };
    Ok(Chosen::Route53(Options {
        zone_id: spec.zone_id.clone(),
        health_checks: spec.health_checks,
        keys: secret.map(keys).transpose()?,
    }))
}

#[cfg(not(feature = "aws"))]
fn choose_route53(_: &Route53Spec, _: Option<&SecretData>) -> anyhow::Result<Chosen> {
    bail!("the DNS provider route53 needs a build with the cargo feature aws")
}

fn entry<'a>(secret: &'a SecretData, key: &str) -> anyhow::Result<&'a str> {
    let text = secret.get(key).and_then(|bytes| str::from_utf8(&bytes.0).ok()).map(str::trim);
    text.filter(|text| !text.is_empty()).with_context(|| format!("the Secret has no text in its entry {key}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const KEY: &str = r#"key "hub" { algorithm hmac-sha256; secret "aGlkZGVu"; };"#;

    fn choose(spec: &Value, secret: &[(&str, &str)]) -> anyhow::Result<Option<Choice>> {
        let data =
            SecretData::from_iter(secret.iter().map(|&(key, text)| (key.into(), ByteString(text.into()))));
        let spec = serde_json::from_value(spec.clone()).unwrap();
        Choice::new(&spec, Some(&data).filter(|data| !data.is_empty()), "127.0.0.1:20001".parse().ok())
    }

    #[tokio::test]
    async fn a_spec_and_its_secret_are_enough_to_choose_a_provider() {
        let chosen = |spec, secret| choose(&spec, secret).unwrap().map(|choice| choice.0);
        assert!(chosen(json!({}), &[]).is_none());
        let rfc2136 = json!({"rfc2136": {"server": "127.0.0.1:20001"}, "secretName": "dns"});
        assert!(matches!(chosen(rfc2136, &[(TSIG_KEY, KEY)]), Some(Chosen::Rfc2136(..))));
        let weighted = chosen(json!({"externalDns": {"weights": "aws"}}), &[]);
        assert!(matches!(weighted, Some(Chosen::ExternalDns(Weights::Aws, _))));
        #[cfg(feature = "aws")]
        {
            let secret = &[("access-key-id", "id\n"), ("secret-access-key", "hidden")];
            let route53 = chosen(json!({"route53": {}, "secretName": "dns"}), secret);
            assert!(
                matches!(route53, Some(Chosen::Route53(Options { keys: Some(keys), .. })) if keys.access_key_id() == "id")
            );
        }
    }

    #[tokio::test]
    async fn a_mistake_gets_its_remedy_and_no_credential_is_quoted() {
        let server = json!({"server": "127.0.0.1:20001"});
        for (spec, secret, words) in [
            (json!({"rfc2136": server}), &[][..], "set secretName"),
            (json!({"rfc2136": {"server": "ns.test"}}), &[], "IP:PORT"),
            (json!({"rfc2136": server, "secretName": "dns"}), &[("key", KEY)], "its entry tsig.key"),
            (json!({"rfc2136": server, "secretName": "dns"}), &[(TSIG_KEY, "hidden")], "tsig-keygen"),
            (json!({"route53": {}, "secretName": "dns"}), &[], "the Secret dns is missing"),
            (json!({"externalDns": {}, "secretName": "dns"}), &[], "remove secretName"),
            (json!({"externalDns": {}, "route53": {}}), &[], "only one"),
            (json!({"webhook": {"url": "localhost:8888"}}), &[], "http://"),
            (json!({"webhook": {"url": "http://me:hidden@localhost"}}), &[], "password"),
        ] {
            let refusal = format!("{:#}", choose(&spec, secret).err().unwrap());
            assert!(refusal.contains(words) && !refusal.contains("hidden"), "{spec}: {refusal}");
        }
    }
}
