//! A host's Secret on the hub, `<host>-source`.

use std::{fmt::Display, sync::Arc};

use fleetgate_shared::{
    kubernetes::client,
    ownership::{Component, HubId},
    protocol::KeyPair,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ObjectMeta};
use plan::{certificate::SourceKey, holders::Holders};
use serde_json::{Value, json};

use super::x509;

const SUFFIX: &str = "-source";
pub(super) const OWNER_ANNOTATION: &str = "fleetgate.dev/owner-namespace";
pub(super) const ISSUER_ANNOTATION: &str = "fleetgate.dev/issuer";
pub(super) const HOLDERS_ANNOTATION: &str = "fleetgate.dev/holders";

pub(crate) fn name(host: impl Display) -> String {
    format!("{host}{SUFFIX}")
}

pub(crate) fn host_name(secret: &str) -> Option<&str> {
    secret.strip_suffix(SUFFIX)
}

pub(crate) fn read(secret: &Secret) -> SourceKey {
    let (pair, name) = (KeyPair::from_secret(secret), secret.name_any());
    let annotation = |key: &str| secret.annotations().get(key).map(String::as_str).unwrap_or_default();
    let leaf = x509::inspect(&pair.certificate, &pair.key);
    SourceKey {
        owner: annotation(OWNER_ANNOTATION).into(),
        issuer: annotation(ISSUER_ANNOTATION).into(),
        holders: Holders::parse(annotation(HOLDERS_ANNOTATION)),
        leaf: leaf.filter(|leaf| leaf.names.iter().any(|named| Some(named.as_str()) == host_name(&name))),
        pair: Arc::new(pair),
        seen: client::identity(&secret.metadata),
        created: secret.creation_timestamp(),
    }
}

/// The annotations that the hub puts on a host's Secret.
pub(crate) struct KeyAnnotations<'a> {
    pub(crate) owner: &'a str,
    pub(crate) issuer: &'a str,
    pub(crate) holders: &'a Holders,
}

impl<'a> KeyAnnotations<'a> {
    pub(crate) fn of(key: &'a SourceKey, holders: &'a Holders) -> Self {
        Self { owner: &key.owner, issuer: &key.issuer, holders }
    }

    pub(crate) fn metadata(&self, hub: &HubId, name: &str) -> ObjectMeta {
        let annotations = [
            (OWNER_ANNOTATION, self.owner.into()),
            (ISSUER_ANNOTATION, self.issuer.into()),
            (HOLDERS_ANNOTATION, self.holders.to_string()),
        ];
        let annotations = Some(annotations.map(|(key, value)| (key.to_owned(), value)).into());
        ObjectMeta { annotations, ..hub.component_metadata(Component::Source, name) }
    }

    /// A merge patch that sets the hub's labels and annotations on that version of the Secret. It leaves the rest,
    /// which may be cert-manager's.
    pub(crate) fn patch(&self, hub: &HubId, seen: &ObjectMeta) -> Value {
        let name = seen.name.as_deref().unwrap_or_default();
        json!({"metadata": ObjectMeta { resource_version: seen.resource_version.clone(), ..self.metadata(hub, name) }})
    }
}
