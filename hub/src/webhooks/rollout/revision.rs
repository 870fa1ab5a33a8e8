//! Turns a FleetWebhook's endpoint into a URL and a caBundle.

use fleetgate_shared::{
    api::{FleetWebhookSpec, Revision},
    digest,
    host_naming::Host,
    ingress::Ingress,
    route_kind::RouteKind,
    text::secret_text,
};
use k8s_openapi::api::core::v1::Secret;
use plan::{delivery, issuer::BUILTIN};
use serde_json::json;

use crate::{
    certificates::{authority::Authority, pki},
    store::{hub_cluster::HubCluster, identity::CA_SECRET, index::Index},
};

/// Resolves the spec to a revision. The outer error is a failed API call, and the inner one is for the user to fix.
pub(super) async fn of_spec(
    hub_cluster: &HubCluster,
    index: &Index,
    spec: &FleetWebhookSpec,
) -> kube::Result<Result<Revision, String>> {
    if let Err(cause) = delivery::check_rules(spec) {
        return Ok(Err(cause));
    }
    let (url, own_secret) = match &spec.endpoint.ingress {
        None => (spec.endpoint.url.as_deref().unwrap_or_default().trim_end_matches('/').to_owned(), None),
        Some(name) => {
            let Some(ingress) = hub_cluster.api::<Ingress>().get_opt(name).await? else {
                return Ok(Err(format!("There is no Ingress {name} in {}", hub_cluster.namespace)));
            };
            let zones = index.zones();
            match (ingress.own_tls_host(&zones.default.domain), ingress.current_host(&zones.scope)) {
                (Some((host, secret)), _) => (format!("https://{host}"), secret.map(str::to_owned)),
                (None, Some(host)) => match secret_of_managed(hub_cluster, index, &host) {
                    Ok(secret) => (format!("https://{host}"), secret),
                    Err(cause) => return Ok(Err(cause)),
                },
                (None, None) => {
                    return Ok(Err(format!("The Ingress {name} has neither a TLS host nor a managed host")));
                }
            }
        }
    };
    let named = spec.endpoint.ca_secret.as_ref();
    let ca_secret = named.cloned().or(own_secret);
    let mut ca_bundle = None;
    if let Some(name) = &ca_secret {
        // An Ingress's Secret without a ca.crt holds a public certificate, which must not be pinned.
        let keys: &[&str] = if named.is_some() { &["ca.crt", "tls.crt"] } else { &["ca.crt"] };
        ca_bundle = match read_ca(hub_cluster, name, keys).await? {
            Ok(None) if named.is_some() => {
                return Ok(Err(format!("The Secret {name} has neither ca.crt nor tls.crt")));
            }
            Ok(bundle) => bundle,
            Err(cause) => return Ok(Err(cause)),
        };
    }
    let mut contents = json!([url, ca_secret, spec.mutating, spec.validating]);
    contents.sort_all_objects();
    let id = digest::of(&[contents.to_string().as_bytes()]);
    Ok(Ok(Revision {
        id,
        url,
        ca_secret,
        ca_bundle,
        mutating: spec.mutating.clone(),
        validating: spec.validating.clone(),
    }))
}

/// The Secret with the CA of whoever issued a managed host's certificate.
fn secret_of_managed(hub_cluster: &HubCluster, index: &Index, host: &Host) -> Result<Option<String>, String> {
    let known = index.host(host);
    match known.key {
        // Use the CA's Secret. Unlike the host's ca.crt, it has the next CA before a rotation signs with it.
        Some(key) if key.issuer == BUILTIN => Ok(Some(hub_cluster.name(CA_SECRET))),
        Some(_) => Ok(Some(host.to_string())),
        // TLS is terminated elsewhere.
        None if known.plan.is_used() && !known.plan.needs_certificate => Ok(None),
        None => Err(format!("The host {host} has no certificate yet")),
    }
}

/// The revision with the caBundle that its Secret has now, or unchanged if the Secret has none.
pub(super) async fn with_current_ca(hub_cluster: &HubCluster, revision: &Revision) -> kube::Result<Revision> {
    let (Some(name), Some(_)) = (&revision.ca_secret, &revision.ca_bundle) else {
        return Ok(revision.clone());
    };
    let current = read_ca(hub_cluster, name, &["ca.crt", "tls.crt"]).await?.ok().flatten();
    Ok(Revision { ca_bundle: current.or(revision.ca_bundle.clone()), ..revision.clone() })
}

async fn read_ca(
    hub_cluster: &HubCluster,
    name: &str,
    keys: &[&str],
) -> kube::Result<Result<Option<String>, String>> {
    let secret = hub_cluster.api::<Secret>().get_opt(name).await?;
    if name == hub_cluster.name(CA_SECRET) {
        return Ok(Authority::read(hub_cluster, secret).map(|authority| Some(authority.bundle())));
    }
    let Some(secret) = secret else {
        return Ok(Err(format!("There is no Secret {name} in {}", hub_cluster.namespace)));
    };
    let text = keys.iter().filter_map(|key| secret_text(&secret, key)).find(|text| !text.trim().is_empty());
    let bundle = text.map(|text| {
        pki::certificates(&text).ok_or_else(|| format!("The Secret {name} holds no certificate in PEM"))
    });
    Ok(bundle.transpose())
}
