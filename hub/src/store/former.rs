//! The Secrets `<instance>-former-<digest>`. Each holds an ACME certificate that may have to be revoked, without its
//! key.
//!
//! They are separate from the host's objects, so they survive the host's deletion and a change of issuer or leader.

use fleetgate_shared::{host_naming::Host, kubernetes::client, ownership::Component};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    ResourceExt,
    api::{ObjectMeta, Patch},
};
use plan::{
    certificate::SourceKey,
    holders::Holders,
    revocation::{Former, Situation},
    wildcard,
};
use serde_json::json;

use super::{
    index::{HostView, Index},
    source::{HOLDERS_ANNOTATION, ISSUER_ANNOTATION, KeyAnnotations, OWNER_ANNOTATION},
    writer::Writer,
};

const INFIX: &str = "-former-";
pub(crate) const HOST_ANNOTATION: &str = "fleetgate.dev/host";
pub(crate) const CERTIFICATE: &str = "tls.crt";
pub(crate) const REVOKE_BY_ANNOTATION: &str = "fleetgate.dev/revoke-by";
/// Why the last attempt to revoke failed.
pub(crate) const FAILURE_ANNOTATION: &str = "fleetgate.dev/revoke-failure";
const NOT_AFTER_ANNOTATION: &str = "fleetgate.dev/not-after";

/// One such Secret, without the certificate.
pub(crate) struct Stored {
    pub(crate) seen: ObjectMeta,
    pub(crate) host: Host,
    pub(crate) issuer: String,
    /// The digest of the key pair that the certificate belongs to.
    digest: String,
    pub(crate) former: Former,
}

/// Saves the host's certificate for later revocation, if it is from ACME and has not expired. A `revoke_by` of `None`
/// leaves a stored deadline in place.
pub(crate) async fn save_for_revocation(
    Writer { hub_cluster, hub, .. }: &Writer,
    host: &Host,
    key: &SourceKey,
    revoke_by: Option<Timestamp>,
) -> kube::Result<()> {
    let Some(leaf) = key.leaf.as_ref().filter(|leaf| key.is_from_acme() && leaf.not_after > Timestamp::now())
    else {
        return Ok(());
    };
    let name = format!("{}{INFIX}{}", hub_cluster.instance, key.pair.digest());
    let mut annotations =
        KeyAnnotations::of(key, &key.holders).metadata(hub, &name).annotations.unwrap_or_default();
    annotations.insert(HOST_ANNOTATION.into(), host.to_string());
    annotations.insert(NOT_AFTER_ANNOTATION.into(), leaf.not_after.to_string());
    annotations.extend(revoke_by.map(|time| (REVOKE_BY_ANNOTATION.into(), time.to_string())));
    let api = hub_cluster.api::<Secret>();
    match api.get_metadata_opt(&name).await? {
        Some(stored)
            if annotations.iter().all(|(key, value)| stored.annotations().get(key) == Some(value)) =>
        {
            Ok(())
        }
        Some(stored) => {
            let metadata = json!({"resourceVersion": stored.resource_version(), "annotations": annotations});
            let patch = Patch::Merge(json!({"metadata": metadata}));
            api.patch(&name, &client::patch(), &patch).await.map(drop)
        }
        None => {
            let mut metadata = hub.component_metadata(Component::Former, &name);
            metadata.annotations = Some(annotations);
            let data = [(CERTIFICATE.into(), ByteString(key.pair.certificate.clone().into()))];
            api.create(&client::post(), &Secret { metadata, data: Some(data.into()), ..Secret::default() })
                .await
                .map(drop)
        }
    }
}

impl Stored {
    pub(crate) fn read(index: &Index, secret: &Secret) -> Option<Self> {
        let annotation = |key: &str| secret.annotations().get(key).map(String::as_str);
        let (_, digest) = secret.metadata.name.as_ref()?.rsplit_once(INFIX)?;
        let name = annotation(HOST_ANNOTATION)?;
        Some(Self {
            seen: client::identity(&secret.metadata),
            // A wildcard is still revoked after its zone has gone.
            host: index.host_named(name).or_else(|| wildcard::domain_of(name).and(wildcard::beside(name)))?,
            issuer: annotation(ISSUER_ANNOTATION)?.into(),
            digest: digest.into(),
            former: Former {
                owner: annotation(OWNER_ANNOTATION)?.into(),
                holders: Holders::parse(annotation(HOLDERS_ANNOTATION)?),
                not_after: annotation(NOT_AFTER_ANNOTATION)?.parse().ok()?,
                revoke_by: annotation(REVOKE_BY_ANNOTATION).and_then(|time| time.parse().ok()),
            },
        })
    }

    /// Gathers the facts for deciding on revocation. `known` is the certificate's host.
    pub(crate) fn situation(&self, index: &Index, known: &HostView) -> Situation {
        let present = known.key.as_ref().filter(|key| key.pair.digest() == self.digest);
        let owner = known.record.as_ref().map(|record| record.spec.owner_namespace.as_str());
        let is_served =
            self.former.owner == wildcard::OWNER && index.serves_wildcard_key(&self.host, &self.digest);
        Situation {
            is_present: present.is_some(),
            is_needed: known.plan.needs_certificate || is_served,
            is_exposed: index.with_fleet(|fleet| {
                self.former.is_exposed(self.host.as_str(), present.map(|key| &key.holders), owner, fleet)
            }),
            is_delivered: !is_served && index.stale_copies(&self.host).is_empty(),
        }
    }
}
