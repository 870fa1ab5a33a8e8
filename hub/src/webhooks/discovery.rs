//! Discovers where API servers call the webhook, and what they trust when they do.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use fleetgate_shared::{
    annotation::COMPONENT,
    ingress::Ingress,
    kubernetes::{
        table::Table,
        watch::{everything, publish},
    },
    route_kind::RouteKind,
    scope::Scope,
    text::{self, secret_text},
    trust::HubCas,
};
use futures::{StreamExt, stream};
use kube::ResourceExt;
use tokio::sync::watch;

use crate::{
    certificates::{authority::Current, pki},
    store::{
        hub_cluster::{HubCluster, follow},
        webhook_config::{Endpoint, FailurePolicy, Template},
    },
};

/// `--webhook-ca` is often a mounted Secret, which can change while the hub runs.
const REREAD_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq)]
struct Address {
    url: String,
    trust: Trust,
}

#[derive(Clone, PartialEq)]
enum Trust {
    HubCa,
    SystemRoots,
    /// The `ca.crt` of this Secret, else the system's roots.
    Secret(String),
}

pub(crate) struct Discovery {
    pub(crate) hub_cluster: HubCluster,
    /// `--webhook-url`.
    pub(crate) url: Option<String>,
    /// `--webhook-ca`.
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) failure_policy: FailurePolicy,
    /// The scope that covers the hub's own Ingress.
    pub(crate) scope: Scope,
    pub(crate) authority: watch::Receiver<Current>,
}

impl Discovery {
    pub(crate) async fn run(mut self, endpoint: watch::Sender<Endpoint>) {
        let mut table: Table<Ingress> = Table::default();
        let mut ingresses = match self.url {
            Some(_) => stream::pending().boxed(),
            None => follow(self.hub_cluster.api(), everything(), |ingress: Ingress| {
                ingress.fronts_a_hub().then_some(ingress)
            }),
        };
        let (mut followed, mut secrets) = (None, stream::pending().boxed());
        // The outer `None` means that the Secret has not been read yet.
        let mut secret_ca: Option<Option<String>> = None;
        loop {
            let address = self.address(&table);
            if let Some(Ok(Address { trust: Trust::Secret(name), .. })) = &address
                && followed.as_ref() != Some(name)
            {
                (followed, secrets, secret_ca) =
                    (Some(name.clone()), self.hub_cluster.secret(name).boxed(), None);
            }
            let found = match address {
                Some(Ok(address)) => self.endpoint(address, secret_ca.clone()),
                Some(Err(cause)) => Some(Endpoint::Missing(cause)),
                None => None,
            };
            if let Some(found) = found.filter(|found| *found != *endpoint.borrow()) {
                match &found {
                    Endpoint::Known { template, .. } => {
                        tracing::info!(url = template.url, "webhook endpoint")
                    }
                    Endpoint::Missing(cause) => tracing::warn!(cause, "no webhook endpoint"),
                    Endpoint::Unknown => {}
                }
                publish(&endpoint, found);
            }
            tokio::select! {
                Some(change) = ingresses.next() => drop(table.apply(change)),
                Some(secret) = secrets.next() => {
                    secret_ca = Some(secret.and_then(|secret| secret_text(&secret, "ca.crt")).and_then(|pem| pki::certificates(&pem)));
                }
                Ok(()) = self.authority.changed() => {}
                () = tokio::time::sleep(REREAD_EVERY) => {}
            }
        }
    }

    fn address(&self, ingresses: &Table<Ingress>) -> Option<Result<Address, String>> {
        if let Some(url) = &self.url {
            return Some(Ok(Address { url: url.clone(), trust: Trust::HubCa }));
        }
        let oldest =
            ingresses.values().min_by_key(|ingress| (ingress.is_terminating(), ingress.creation_timestamp()));
        ingresses.is_listed().then(|| {
            let ingress = oldest.ok_or_else(|| {
                let namespace = &self.hub_cluster.namespace;
                format!("no Ingress in {namespace} is annotated {COMPONENT}: webhook. Add one, or set --webhook-url")
            })?;
            let at = |host: &str, trust: Trust| Address { url: format!("https://{host}"), trust };
            if let Some((host, secret)) = ingress.own_tls_host(&self.scope.zone) {
                return Ok(at(host, secret.map_or(Trust::SystemRoots, |name| Trust::Secret(name.into()))));
            }
            let unusable = |cause: &str| format!("the Ingress {} gives the webhook no host: {cause}", ingress.name_any());
            let mutation = ingress.mutate(&self.scope).map_err(|refusal| unusable(&refusal.to_string()))?;
            let claim = mutation.claim.ok_or_else(|| unusable("give it a TLS host, or a backend and no opt-out"))?;
            Ok(at(claim.host.as_str(), if claim.certificate { Trust::HubCa } else { Trust::SystemRoots }))
        })
    }

    /// `None` while something that it depends on has not been read yet.
    fn endpoint(&self, address: Address, secret_ca: Option<Option<String>>) -> Option<Endpoint> {
        let authority = self.authority.borrow().clone()?;
        let signed_by_hub = self.ca_file.is_none() && address.trust == Trust::HubCa;
        let hub_cas = authority.as_ref().map(|authority| HubCas {
            current: if signed_by_hub { String::new() } else { authority.bundle() },
            retired: authority.retired(),
        });
        let hub_cas = hub_cas.unwrap_or_default();
        let bundle = match (&self.ca_file, &address.trust) {
            (Some(file), _) => read_ca(file).map_err(|error| format!("{error:#}")),
            (None, Trust::SystemRoots) => Ok(None),
            (None, Trust::Secret(_)) => Ok(secret_ca?),
            (None, Trust::HubCa) => authority.map(|authority| Some(authority.bundle())),
        };
        Some(bundle.map_or_else(Endpoint::Missing, |ca_bundle| Endpoint::Known {
            signed_by_hub,
            template: Arc::new(Template {
                url: address.url,
                ca_bundle,
                hub_cas,
                failure_policy: self.failure_policy,
            }),
        }))
    }
}

/// Reads the file of `--webhook-ca`. Returns `None` for "system".
pub(crate) fn read_ca(file: &Path) -> anyhow::Result<Option<String>> {
    if file == Path::new("system") {
        return Ok(None);
    }
    let text = text::read(file).with_context(|| format!("--webhook-ca: cannot read {}", file.display()))?;
    pki::certificates(&text)
        .map(Some)
        .with_context(|| format!("--webhook-ca: {} holds no certificate in PEM", file.display()))
}
