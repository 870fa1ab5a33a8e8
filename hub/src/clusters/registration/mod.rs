//! Reads the Secrets that register clusters.

mod access;
pub mod argo;
pub(crate) mod client_certificate;
pub(crate) mod eks;
pub mod kubeconfig;
mod replacement;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use fleetgate_shared::{
    digest,
    kubernetes::{client, table::Change, watch::everything},
    sameness::covers,
};
use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Config, ResourceExt, api::ObjectMeta};

pub(crate) use self::replacement::Servers;
use self::{access::entry, replacement::Replacement};
use crate::store::hub_cluster::{HubCluster, follow_with_gaps};

pub(crate) const OWN_LABEL: &str = "fleetgate.dev/cluster";
/// An annotation on the Secret and the account that `fleetgate cluster add` creates.
pub(crate) const ADDED_AT: &str = "fleetgate.dev/added-at";
const ARGO_LABEL: &str = "argocd.argoproj.io/secret-type";
const CLUSTER_API_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const KUBECONFIG_KEYS: [&str; 4] = ["kubeconfig", "value", "value.yaml", "config"];

pub(crate) struct Registration {
    pub(crate) cluster: String,
    pub(crate) secret: ObjectMeta,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) added_at: Option<String>,
    /// The client configuration, or why the Secret is unusable. The error never quotes the Secret.
    pub(crate) config: Result<Config, String>,
    /// For an EKS cluster, whose tokens the hub makes. `config` then has no credentials.
    pub(crate) eks: Option<eks::Login>,
    /// For a Secret that is refused because it needs a credential plugin.
    pub(crate) replacement: Option<Replacement>,
    /// The Argo CD project whose members may have added the cluster themselves.
    project: Option<String>,
    /// A digest of the Secret's data, to tell new credentials from an edit that does not matter.
    contents: String,
}

impl PartialEq for Registration {
    fn eq(&self, other: &Self) -> bool {
        self.secret.uid == other.secret.uid
            && self.labels == other.labels
            && self.added_at == other.added_at
            && self.contents == other.contents
    }
}

impl Registration {
    /// Differs for another Secret, and after an edit of this one's data.
    pub(crate) fn credentials(&self) -> (String, String) {
        (self.secret_path(), self.contents.clone())
    }

    /// `None` for a Secret that registers nothing, such as Cluster API's `-ca` and `-etcd`.
    pub(crate) fn read(secret: &Secret, own_cluster: &Config) -> Option<Self> {
        let label = |key: &str| secret.labels().get(key).map(String::as_str);
        // Setting the label to "false" deregisters a cluster without deleting a Secret that Argo CD or Cluster API
        // uses.
        if label(OWN_LABEL).is_some_and(|value| value.eq_ignore_ascii_case("false")) {
            return None;
        }
        let name = secret.name_any();
        let mut eks = None;
        let (cluster, config) = if label(ARGO_LABEL) == Some("cluster") && entry(secret, "server").is_some() {
            let config = argo::read(secret, own_cluster).map(|(config, login)| {
                eks = login;
                config
            });
            (name, config)
        } else if let Some(cluster) =
            label(CLUSTER_API_LABEL).filter(|cluster| name == format!("{cluster}-kubeconfig"))
        {
            (cluster.to_owned(), read_kubeconfig(secret))
        } else if label(OWN_LABEL).is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            (name, read_kubeconfig(secret))
        } else if label(ARGO_LABEL) == Some("cluster") {
            (name, Err("it has no key server; add the API server's URL".into()))
        } else {
            return None;
        };
        let replacement = config.is_err().then(|| replacement(secret, &cluster)).flatten();
        let data = secret.data.iter().flatten().flat_map(|(key, value)| [key.as_bytes(), value.0.as_slice()]);
        Some(Self {
            cluster,
            secret: ObjectMeta {
                creation_timestamp: secret.creation_timestamp(),
                ..client::identity(&secret.metadata)
            },
            labels: secret.labels().clone(),
            added_at: secret.annotations().get(ADDED_AT).cloned(),
            config,
            eks,
            replacement,
            project: argo::project(secret).filter(|_| label(ARGO_LABEL).is_some()),
            contents: digest::of(&data.collect::<Vec<&[u8]>>()),
        })
    }

    /// Its Argo CD project, unless that is among `listed` (globs).
    pub(crate) fn unlisted_project(&self, listed: &[String]) -> Option<&str> {
        self.project.as_deref().filter(|project| !covers(listed, project))
    }

    /// The command that registers the cluster in place of a Secret that needs a plugin. It keeps the labels that
    /// selectors and policies may go by.
    pub(crate) fn replacing_command(
        &self,
        fleetgate: &str,
        is_cluster: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let is_taken = |name: &str| {
            name == self.cluster || self.secret.name.as_deref() == Some(name) || is_cluster(name)
        };
        let is_kept =
            |key: &str| ![OWN_LABEL, ARGO_LABEL, CLUSTER_API_LABEL].contains(&key) && !is_tracking_label(key);
        Some(self.replacement.as_ref()?.command(
            fleetgate,
            is_taken,
            self.labels.iter().filter(|(key, _)| is_kept(key)),
        ))
    }

    /// `namespace/name`.
    pub(crate) fn secret_path(&self) -> String {
        let part = |part: &Option<String>| part.clone().unwrap_or_default();
        format!("{}/{}", part(&self.secret.namespace), part(&self.secret.name))
    }
}

/// Whether another program depends on this registration Secret.
pub(crate) fn is_borrowed(secret: &Secret) -> bool {
    [ARGO_LABEL, CLUSTER_API_LABEL].iter().any(|label| secret.labels().contains_key(*label))
}

/// A watch's index, and its change or `None` for a failure.
pub(crate) type WatchEvent = (usize, Option<Change<Arc<Registration>>>);

/// Starts one watch for each namespace and label, because a selector has no "or" and the hub must not receive unrelated
/// Secrets. Returns the number of watches, and their events.
pub(crate) fn watch(
    hub_cluster: &HubCluster,
    namespaces: &[String],
    selector: &str,
) -> (usize, impl Stream<Item = WatchEvent> + Unpin + use<>) {
    let labels = [
        format!("{OWN_LABEL} in (true,True,TRUE)"),
        format!("{ARGO_LABEL}=cluster"),
        CLUSTER_API_LABEL.into(),
    ];
    let narrowing = Some(selector).filter(|selector| !selector.is_empty());
    let mut watches = Vec::new();
    for namespace in namespaces {
        for label in &labels {
            let selector =
                narrowing.map_or_else(|| label.clone(), |narrowing| format!("{label},{narrowing}"));
            let (number, own_cluster) = (watches.len(), Arc::clone(&hub_cluster.config));
            let read = move |secret: Secret| Registration::read(&secret, &own_cluster).map(Arc::new);
            let changes = follow_with_gaps(
                Api::namespaced(hub_cluster.client.clone(), namespace),
                everything().labels(&selector),
                read,
            );
            watches.push(changes.map(move |change| (number, change)));
        }
    }
    (watches.len(), stream::select_all(watches))
}

/// GitOps tools prune whatever carries their label and is not in Git.
pub(super) fn is_tracking_label(key: &str) -> bool {
    const TRACKING: [&str; 5] = [
        "app.kubernetes.io/instance",
        "app.kubernetes.io/managed-by",
        "applyset.kubernetes.io/part-of",
        "argocd.argoproj.io/instance",
        "helm.sh/chart",
    ];
    TRACKING.contains(&key) || key.contains(".toolkit.fluxcd.io/")
}

fn replacement(secret: &Secret, cluster: &str) -> Option<Replacement> {
    let plugin = argo::plugin(secret).or_else(|| kubeconfig::plugin(&kubeconfig_text(secret).ok()?))?;
    // Argo CD names the Secret after the server, and keeps the name that people know in this key.
    let known_as = entry(secret, "name").and_then(Result::ok).unwrap_or(cluster.into());
    Replacement::new(&plugin, &known_as)
}

fn read_kubeconfig(secret: &Secret) -> Result<Config, String> {
    kubeconfig::read(&kubeconfig_text(secret)?)
}

fn kubeconfig_text(secret: &Secret) -> Result<Cow<'_, str>, String> {
    let text = KUBECONFIG_KEYS.iter().find_map(|key| entry(secret, key));
    text.ok_or_else(|| format!("it has none of the keys {}", KUBECONFIG_KEYS.join(", ")))?
}
