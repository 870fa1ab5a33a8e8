//! Asks cert-manager for a certificate. It writes and renews the host's Secret; the hub only labels it.

use std::time::Duration;

use anyhow::{bail, ensure};
use fleetgate_shared::{host_naming::Host, kubernetes::client, scheduling::Backoff};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ObjectMeta, Patch, Preconditions},
};
use plan::{
    after,
    issuer::{CERT_MANAGER_GROUP, CertManagerIssuer},
    wildcard,
};
use serde_json::{Value, json};

use super::{Issuer, Key, Need, Progress};
use crate::store::{
    hub_cluster::{HubCluster, report_failure},
    source,
    writer::Writer,
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How often an issued Certificate is checked for drift and failures. Renewals arrive through the watch on the Secret.
const WHILE_ISSUED: Duration = Duration::from_secs(300);
/// cert-manager writes these on a Secret together with each certificate.
const ISSUER_NAME: &str = "cert-manager.io/issuer-name";
const ISSUER_KIND: &str = "cert-manager.io/issuer-kind";
const ISSUER_GROUP: &str = "cert-manager.io/issuer-group";
/// No issuer can have this name.
const NO_ISSUER: &str = "(fleetgate)";
/// X.509's limit.
const LONGEST_COMMON_NAME: usize = 64;

pub(super) struct CertManager {
    pub(super) issuer: CertManagerIssuer,
    pub(super) writer: Writer,
}

/// The API for one of cert-manager's kinds, in the hub's namespace unless it is a ClusterIssuer.
pub(crate) fn api(hub_cluster: &HubCluster, kind: &str) -> Api<DynamicObject> {
    if kind == "ClusterIssuer" {
        Api::all_with(hub_cluster.client.clone(), &resource(kind))
    } else {
        Api::namespaced_with(hub_cluster.client.clone(), &hub_cluster.namespace, &resource(kind))
    }
}

impl CertManager {
    async fn step(&self, need: &Need<'_>) -> anyhow::Result<Progress> {
        let hub_cluster = &self.writer.hub_cluster;
        let certificate = self.ensure_certificate(need).await?;
        let pending = after(need.now, pause(&certificate, need.now));
        let stored = hub_cluster.api::<Secret>().get_metadata_opt(&source::name(need.host)).await?;
        match (&need.known.key, need.usable, stored.map(|secret| secret.metadata)) {
            // Deleting the Secret makes cert-manager issue a new key. Clusters keep their copies until it arrives.
            (Some(key), None, _) if key.leaf.is_some() => self.writer.delete::<Secret>(&key.seen).await?,
            // Under an `Issuer`, cert-manager keeps a fitting certificate unless the Secret names another issuer.
            (Some(_), Some(_), Some(stored)) if annotation(&stored, ISSUER_NAME).is_none() => {
                let metadata = json!({"resourceVersion": stored.resource_version, "annotations": {ISSUER_NAME: NO_ISSUER}});
                self.writer.merge::<Secret>(&stored, json!({"metadata": metadata})).await?;
            }
            (Some(key), Some(_), Some(stored)) if key.issuer != self.name() && self.has_issued(&stored) => {
                return Ok(Progress::TookOver);
            }
            (None, _, Some(placed)) => return Ok(Progress::Placed(Box::new(placed))),
            _ => {}
        }
        let leaf = need.usable.filter(|key| key.issuer == self.name()).and_then(|key| key.leaf.as_ref());
        let is_issued = leaf.is_some_and(|leaf| need.names.iter().all(|name| leaf.names.contains(name)));
        Ok(match self.trouble(&certificate).await {
            Some(cause) => Progress::Failed { cause, retry: pending, is_fresh: false },
            None if is_issued => Progress::Until(after(need.now, WHILE_ISSUED)),
            None => Progress::Until(pending),
        })
    }

    async fn ensure_certificate(&self, need: &Need<'_>) -> anyhow::Result<DynamicObject> {
        let (api, name, hub) =
            (api(&self.writer.hub_cluster, "Certificate"), need.host.as_str(), &self.writer.hub);
        let mut spec = json!({
            "dnsNames": need.names,
            "secretName": source::name(need.host),
            "issuerRef": self.issuer,
            "privateKey": {"algorithm": "ECDSA", "size": 256, "rotationPolicy": "Always"},
        });
        let stored = match api.get(name).await {
            Err(error) if client::is_missing(&error) => {
                json_patch::merge(&mut spec, &subject(&wildcard::subject(name)));
                let (metadata, data) = (hub.metadata(name), json!({"spec": spec}));
                let new =
                    DynamicObject { metadata, data, ..DynamicObject::new(name, &resource("Certificate")) };
                return match api.create(&client::post(), &new).await {
                    Err(error) if client::is_missing(&error) => bail!(MISSING_CRD),
                    created => Ok(created?),
                };
            }
            stored => stored?,
        };
        ensure!(
            hub.owns(&stored.metadata),
            "cert-manager's Certificate {name} on the hub is not fleetgate's; delete or rename it"
        );
        if takes_subject(&stored.data, &spec) {
            json_patch::merge(&mut spec, &subject(&wildcard::subject(name)));
        }
        // Keep the fields that the hub does not set, such as `duration`. The operator may have set them.
        let mut merged = stored.data["spec"].clone();
        json_patch::merge(&mut merged, &spec);
        if merged == stored.data["spec"] {
            return Ok(stored);
        }
        let patch = json!({"metadata": {"resourceVersion": stored.metadata.resource_version}, "spec": spec});
        Ok(api.patch(name, &client::patch(), &Patch::Merge(patch)).await?)
    }

    /// Why cert-manager cannot issue the certificate, if a cause is known.
    async fn trouble(&self, certificate: &DynamicObject) -> Option<String> {
        let failed =
            condition(certificate, "Issuing", "False").map(|message| format!("cert-manager says: {message}"));
        // The hub knows neither the resource nor the scope of an external issuer's kind.
        if self.issuer.is_external() {
            return failed;
        }
        let CertManagerIssuer { kind, name, .. } = &self.issuer;
        // Other errors are ignored, because the hub is not required to have the right to read issuers.
        match api(&self.writer.hub_cluster, kind).get(name).await {
            Err(error) if client::is_missing(&error) => {
                return Some(format!(
                    "there is no {kind} {name}; create it, or change --issuer or the zone's issuer"
                ));
            }
            Ok(issuer) => {
                if let Some(message) = condition(&issuer, "Ready", "False") {
                    return Some(format!("the {kind} {name} is not ready: {message}"));
                }
            }
            Err(_) => {}
        }
        failed
    }

    /// Whether cert-manager says that the Secret's certificate is from this issuer.
    fn has_issued(&self, secret: &ObjectMeta) -> bool {
        let says = |key, default| annotation(secret, key).filter(|it| !it.is_empty()).unwrap_or(default);
        says(ISSUER_NAME, "") == self.issuer.name
            && says(ISSUER_KIND, "Issuer") == self.issuer.kind
            && says(ISSUER_GROUP, CERT_MANAGER_GROUP) == self.issuer.group
    }
}

fn annotation<'a>(object: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    object.annotations.as_ref()?.get(key).map(String::as_str)
}

/// Some issuers, such as Venafi, refuse a request whose subject is empty.
fn subject(host: &str) -> Value {
    if host.len() <= LONGEST_COMMON_NAME {
        json!({"commonName": host})
    } else {
        json!({"subject": {"organizationalUnits": ["fleetgate"]}})
    }
}

/// Whether to give a stored Certificate a subject. That causes a reissue, so one that works without is left alone.
fn takes_subject(stored: &Value, wanted: &Value) -> bool {
    let has_one =
        ["commonName", "subject", "literalSubject"].iter().any(|key| !stored["spec"][key].is_null());
    let works = !stored["status"]["revision"].is_null() && stored["spec"]["issuerRef"] == wanted["issuerRef"];
    !has_one && !works
}

const MISSING_CRD: &str = "the hub's cluster has no CRD certificates.cert-manager.io; install cert-manager, or change --issuer or the zone's issuer";

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(CERT_MANAGER_GROUP, "v1", kind))
}

/// The polling interval, which grows with the time since the Certificate last changed.
fn pause(certificate: &DynamicObject, now: Timestamp) -> Duration {
    let conditions = certificate.data["status"]["conditions"].as_array().into_iter().flatten();
    let changes = conditions.filter_map(|condition| condition["lastTransitionTime"].as_str()?.parse().ok());
    let latest = changes.chain(certificate.metadata.creation_timestamp.as_ref().map(|time| time.0)).max();
    let quiet = Duration::try_from(now.duration_since(latest.unwrap_or(now))).unwrap_or_default();
    (quiet / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// The message of a condition, if it has that status.
fn condition(object: &DynamicObject, kind: &str, status: &str) -> Option<String> {
    let conditions = object.data["status"]["conditions"].as_array()?;
    let condition =
        conditions.iter().find(|condition| condition["type"] == kind && condition["status"] == status)?;
    Some(client::shortened(condition["message"].as_str().unwrap_or_default()))
}

impl Issuer for CertManager {
    fn name(&self) -> String {
        self.issuer.to_string()
    }

    fn advance<'a>(&'a self, need: &'a Need<'a>) -> BoxFuture<'a, anyhow::Result<Progress>> {
        self.step(need).boxed()
    }

    fn release<'a>(&'a self, host: &'a Host, key: Key) -> BoxFuture<'a, kube::Result<()>> {
        async move {
            let api = api(&self.writer.hub_cluster, "Certificate");
            match api.get_metadata(host.as_str()).await {
                Ok(found) if self.writer.hub.owns(&found.metadata) => {
                    delete(&self.writer.hub_cluster, &found.metadata, key).await
                }
                Err(error) if !client::is_missing(&error) => Err(error),
                _ => Ok(()),
            }
        }
        .boxed()
    }
}

/// With `--enable-certificate-owner-ref`, cert-manager makes a Certificate the owner of its Secret. Removing that
/// reference first would not save the Secret, since cert-manager puts it back. Orphaning does, but it leaves the
/// CertificateRequests behind too, so it is kept for this case.
async fn delete(hub_cluster: &HubCluster, certificate: &ObjectMeta, key: Key) -> kube::Result<()> {
    let (api, name) = (api(hub_cluster, "Certificate"), certificate.name.as_deref().unwrap_or_default());
    if certificate.deletion_timestamp.is_some() {
        return Ok(());
    }
    let secret = match key {
        Key::Stays => hub_cluster.api::<Secret>().get_metadata_opt(&source::name(name)).await?,
        Key::Goes => None,
    };
    let mut owners = secret.into_iter().flat_map(|secret| secret.metadata.owner_references).flatten();
    if !owners.any(|owner| Some(owner.uid) == certificate.uid) {
        return client::delete_unchanged(&api, certificate).await;
    }
    let seen = Preconditions {
        uid: certificate.uid.clone(),
        resource_version: certificate.resource_version.clone(),
    };
    match api.delete(name, &DeleteParams::orphan().preconditions(seen)).await {
        Err(error) if !client::is_missing(&error) => Err(error),
        _ => Ok(()),
    }
}

/// Deletes the cert-manager Certificates that this hub created for the hosts that `have_moved` to another issuer.
/// Otherwise cert-manager and that issuer would keep overwriting each other's Secrets.
pub(crate) async fn dismiss(Writer { hub_cluster, hub, .. }: &Writer, have_moved: impl Fn(&str) -> bool) {
    let api = api(hub_cluster, "Certificate");
    let (ours, mut backoff) = (hub.listing(), Backoff::default());
    let delete_all = || async {
        for found in api.list_metadata(&ours).await? {
            if found.metadata.name.as_deref().is_some_and(&have_moved) {
                delete(hub_cluster, &found.metadata, Key::Stays).await?;
            }
        }
        Ok(())
    };
    // A 404 (no CRD) or a 403 (no RBAC) means that this hub has created none.
    while let Some(error) =
        delete_all().await.err().filter(|error| !matches!(client::status_code(error), Some(403 | 404)))
    {
        report_failure("delete cert-manager's Certificates", &error);
        backoff.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_is_too_long_for_a_common_name_still_gets_a_subject() {
        assert_eq!(subject(&"a".repeat(64)), json!({"commonName": "a".repeat(64)}));
        assert_eq!(subject(&"a".repeat(65)), json!({"subject": {"organizationalUnits": ["fleetgate"]}}));
    }

    #[test]
    fn a_stored_certificate_gets_a_subject_only_if_it_has_none_and_is_to_be_issued_anyway() {
        let wanted = json!({"issuerRef": {"name": "corp"}});
        let takes = |spec: &Value, revision: Option<u8>| {
            takes_subject(&json!({"spec": spec, "status": {"revision": revision}}), &wanted)
        };
        assert!(takes(&wanted, None) && takes(&json!({"issuerRef": {"name": "former"}}), Some(1)));
        assert!(!takes(&wanted, Some(1)) && !takes(&json!({"literalSubject": "O=Corp"}), None));
    }
}
