//! Copies hosts' keys into one cluster, as TLS Secrets beside their routes.

mod certificate;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, api::ObjectMeta};

use self::certificate::Summary;
use super::{ActionError, Assignment};
use crate::{
    kubernetes::{client, table::Row},
    ownership,
    protocol::KeyPair,
};

/// A TLS Secret that the hub wrote. Only its digest is cached, which is enough to tell whether it is up to date.
#[derive(Debug)]
pub(super) struct KeyCopy {
    pub(super) seen: ObjectMeta,
    pub(super) digest: String,
    /// False for a copy that another tool has made, labels and all. That is never deleted.
    pub(super) is_ours: bool,
    /// `None` if an edit has left it without a certificate for the host, or without that one's key.
    certificate: Option<Summary>,
}

impl KeyCopy {
    pub(super) fn of(secret: &Secret) -> Box<Self> {
        let pair = KeyPair::from_secret(secret);
        Box::new(Self {
            seen: client::identity(&secret.metadata),
            digest: pair.digest(),
            is_ours: client::is_written_by_us(&secret.metadata),
            certificate: Summary::of(&pair, &secret.name_any()),
        })
    }

    pub(super) fn covers(&self, custom_host: &String) -> bool {
        self.certificate.as_ref().is_some_and(|certificate| certificate.covers(custom_host))
    }

    /// Whether clients would accept it in place of `current`, which the hub hands out, and when that changes.
    pub(super) fn is_usable(&self, current: Option<&KeyPair>, now: Timestamp) -> (bool, Option<Timestamp>) {
        let current = current.zip(self.seen.name.as_ref()).and_then(|(key, host)| Summary::of(key, host));
        let own = self.certificate.as_ref().filter(|own| current.is_none_or(|it| own.can_replace(&it)));
        own.map_or((false, None), |own| own.validity(now))
    }
}

pub(super) async fn write(
    client: &Client,
    assignment: &Assignment,
    placement: &str,
    key: &KeyPair,
) -> Result<Row<Box<KeyCopy>>, ActionError> {
    let (namespace, name) = placement.split_once('/').unwrap_or_default();
    let api: Api<Secret> = Api::namespaced(client.clone(), namespace);
    let mut secret = key.to_secret(assignment.hub.component_metadata(assignment.key_component(), name));
    // Fetch only the metadata, so that the data of someone else's Secret is never read.
    let written = match api.get_metadata_opt(name).await? {
        None => api.create(&client::post(), &secret).await?,
        Some(found) if !assignment.hub.owns(&found.metadata) && !lost_its_label(&found.metadata) => {
            return Err(ActionError::Foreign);
        }
        Some(found) => {
            // Keep the labels and annotations that other tools put on our copy.
            let labels = secret.metadata.labels.take().unwrap_or_default();
            secret.metadata = found.metadata.clone();
            secret.metadata.labels.get_or_insert_default().extend(labels);
            match api.replace(name, &client::post(), &secret).await {
                // The Secret is immutable or has another type. Delete it, so that the retry creates a new one.
                Err(error) if is_immutable(&error) => {
                    client::delete_unchanged(&api, &found.metadata).await?;
                    return Err(ActionError::Transient);
                }
                replaced => replaced?,
            }
        }
    };
    Ok(Row::new(&written.metadata, Some(KeyCopy::of(&written))))
}

/// An admission policy refuses with 422 too. It may refuse a new Secret as well, so the old one must stay.
fn is_immutable(error: &kube::Error) -> bool {
    client::status_code(error) == Some(422) && client::explain(error).contains("field is immutable")
}

/// Whether this is our copy with the hub's label removed. `managedFields` shows that: we still manage
/// `tls.key`, and anyone who wrote a key of their own would have taken that field over.
fn lost_its_label(found: &ObjectMeta) -> bool {
    ownership::owner(found).is_none() && client::manages_key(found)
}

pub(super) async fn remove(client: &Client, copy: &ObjectMeta) -> kube::Result<()> {
    client::delete_seen::<Secret>(client, copy).await
}
