//! Which CAs an agent or a name server trusts for the hub.
//!
//! The hub lists its CAs in annotations on its mutating webhook configuration. That object is stored in the
//! agent's cluster, so the agent follows a CA rotation across restarts without any storage of its own. A name server
//! gets the same list with the zone.

pub mod handshake;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::ResourceExt;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

use crate::{digest, pem::certificates};

const CURRENT_ANNOTATION: &str = "fleetgate.dev/hub-cas";
const RETIRED_ANNOTATION: &str = "fleetgate.dev/retired-cas";

/// What the hub says about its own CAs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HubCas {
    /// The CAs in use, in PEM. Empty if they are the same as the caBundle.
    pub current: String,
    /// The [`fingerprints`] of the CAs that the hub has stopped using.
    pub retired: BTreeSet<String>,
}

impl HubCas {
    pub fn annotations(&self) -> BTreeMap<String, String> {
        let retired = self.retired.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        let all = [(CURRENT_ANNOTATION, self.current.clone()), (RETIRED_ANNOTATION, retired)];
        all.into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| (key.into(), value))
            .collect()
    }
}

/// The CAs that the hub's webhook configuration in a cluster names: its caBundle and its annotations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivered {
    ca_bundle: String,
    hub: HubCas,
}

impl Delivered {
    pub fn read(configuration: &MutatingWebhookConfiguration) -> Self {
        let annotation = |key: &str| configuration.annotations().get(key).cloned().unwrap_or_default();
        let entry = configuration.webhooks.iter().flatten().next();
        let bundle = entry.and_then(|entry| entry.client_config.ca_bundle.as_ref());
        let retired = annotation(RETIRED_ANNOTATION);
        Self {
            ca_bundle: bundle.map(|bundle| String::from_utf8_lossy(&bundle.0).into()).unwrap_or_default(),
            hub: HubCas {
                current: annotation(CURRENT_ANNOTATION),
                retired: retired.split(',').filter(|it| !it.is_empty()).map(str::to_owned).collect(),
            },
        }
    }

    /// The digest of the hub's own CAs.
    pub fn digest(&self) -> String {
        let own = if self.hub.current.is_empty() { &self.ca_bundle } else { &self.hub.current };
        digest::of(&[own.as_bytes()])
    }

    /// The root certificates that the agent trusts. `configured` is the PEM that the operator gave it.
    pub(crate) fn roots(&self, configured: &str) -> Vec<CertificateDer<'static>> {
        let (configured, current) = (certificates(configured), certificates(&self.hub.current));
        let is_retired =
            |certificate: &CertificateDer<'_>| self.hub.retired.contains(&fingerprint(certificate));
        // An agent that reaches the hub through an Ingress with another CA has no reason to trust the hub's CA.
        let uses_hubs_ca = configured.iter().any(|it| is_retired(it) || current.contains(it));
        let roots = (configured.into_iter().filter(|it| !is_retired(it)))
            .chain(certificates(&self.ca_bundle))
            .chain(current.into_iter().filter(|_| uses_hubs_ca));
        roots.collect()
    }
}

/// The fingerprint of each certificate in a PEM text.
pub fn fingerprints(text: &str) -> Vec<String> {
    certificates(text).iter().map(fingerprint).collect()
}

fn fingerprint(certificate: &CertificateDer<'_>) -> String {
    digest::of(&[certificate.as_ref()])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(names: &str) -> String {
        names.split_whitespace().map(|name| crate::pem::encode_certificate(name.as_bytes())).collect()
    }

    fn trusted(configured: &str, ca_bundle: &str, current: &str, retired: &str) -> String {
        let hub =
            HubCas { current: text(current), retired: fingerprints(&text(retired)).into_iter().collect() };
        let roots = Delivered { ca_bundle: text(ca_bundle), hub }.roots(&text(configured));
        let names = roots.iter().map(|it| String::from_utf8(it.to_vec()).unwrap());
        Vec::from_iter(names.collect::<BTreeSet<_>>()).join(" ")
    }

    #[test]
    fn a_configured_ca_is_trusted_until_the_hub_retires_it() {
        assert_eq!(trusted("a", "", "", ""), "a");
        assert_eq!(trusted("a", "a b", "", ""), "a b");
        assert_eq!(trusted("a proxy", "b", "", "a"), "b proxy");
    }

    #[test]
    fn an_agent_that_missed_a_rotation_trusts_the_ca_that_it_is_then_given() {
        assert_eq!(trusted("c", "b", "", "a"), "b c");
    }

    #[test]
    fn beside_an_ingress_with_another_ca_only_an_agent_that_uses_the_hubs_follows_it() {
        assert_eq!(trusted("a", "ingress", "a b", ""), "a b ingress");
        assert_eq!(trusted("a", "", "b", "a"), "b");
        assert_eq!(trusted("ingress", "ingress", "b", "a"), "ingress");
    }
}
