//! The commands' view of a hub. They use its Kubernetes objects, and never call a replica.

use std::{collections::BTreeMap, fmt::Debug, ops::Deref, time::Duration};

use anyhow::{Context, anyhow};
use fleetgate_shared::{
    api::{Certificate, CertificateStatus, NameServer, RouteSlice, WorkloadCluster},
    kubernetes::{
        client,
        watch::{Watched, list},
    },
    ownership::Component,
    protocol::KeyPair,
    route::KeyState,
    scope::Scope,
    text::secret_text,
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{coordination::v1::Lease, core::v1::Secret},
};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams};
use plan::{certificate::Leaf, delivery::WebhookConfig, wildcard};
use serde::de::DeserializeOwned;

use super::{location::Location, output::some_of};
use crate::{
    certificates::{authority::serving, issuer::cert_manager},
    clusters::registration::{OWN_LABEL, Registration},
    status::{CertificateSummary, ZonesInForce, superseded},
    store::{
        hub_cluster::{HubCluster, advise},
        identity::Identity,
        lease,
        profile::Profile,
        webhook_config, x509,
    },
};

pub(super) const NEVER_LED: &str = "no replica of the hub has led yet; check that one runs, and read its log";
/// Longer than a leader takes between two renewals.
const RENEWAL: Duration = Duration::from_secs(3);

/// A hub with its identity, which only someone who may read its Secrets can know.
pub(crate) struct Hub {
    objects: HubObjects,
    pub(super) identity: Identity,
}

/// What can be reached of a hub without its identity.
pub(crate) struct HubObjects {
    pub(super) hub_cluster: HubCluster,
}

impl Deref for Hub {
    type Target = HubObjects;

    fn deref(&self) -> &HubObjects {
        &self.objects
    }
}

pub(super) trait Stored: Watched + Resource<Scope = NamespaceResourceScope> {}
impl<K: Watched + Resource<Scope = NamespaceResourceScope>> Stored for K {}

impl Hub {
    pub(crate) async fn connect(location: &Location) -> anyhow::Result<Self> {
        let hub_cluster = location.connect().await?;
        Self::find(&hub_cluster).await?.with_context(|| absent(&hub_cluster))
    }

    /// For a command that changes something, or hands out what the fleet will trust.
    pub(super) async fn in_charge(location: &Location) -> anyhow::Result<Self> {
        let hub = Self::connect(location).await?;
        hub.ensure_in_charge().await?;
        Ok(hub)
    }

    pub(super) async fn ensure_in_charge(&self) -> anyhow::Result<()> {
        // An account that is limited to one command may not be able to list these.
        let (clusters, servers) = tokio::join!(self.list::<WorkloadCluster>(), self.name_servers());
        match superseded(&self.identity, &clusters.unwrap_or_default(), &servers.unwrap_or_default()) {
            Some(cause) => Err(anyhow!("{cause}. Give the --context of the hub that has taken over")),
            None => Ok(()),
        }
    }

    /// `None` when the cluster answers, but no such hub has run in it.
    pub(super) async fn find(hub_cluster: &HubCluster) -> anyhow::Result<Option<Self>> {
        let identity = Identity::read(hub_cluster).await;
        let identity = identity.map_err(|error| {
            error.downcast().map_or_else(|other| other, |error| failed(hub_cluster, &error))
        })?;
        Ok(identity
            .map(|identity| Self { objects: HubObjects { hub_cluster: hub_cluster.clone() }, identity }))
    }

    pub(super) async fn secrets(&self, component: Component) -> anyhow::Result<Vec<Secret>> {
        let ours = ListParams::default().labels(&self.identity.id.selector(component));
        self.call(list(&self.hub_cluster.api(), ours)).await
    }
}

impl HubObjects {
    /// For a command that only looks. It also gives the whole hub if the account may read its Secrets.
    pub(super) async fn connect(location: &Location) -> anyhow::Result<(Self, Option<Hub>)> {
        let hub_cluster = location.connect().await?;
        let hub = match Identity::read(&hub_cluster).await.map_err(anyhow::Error::downcast::<kube::Error>) {
            Ok(identity) => {
                let identity = identity.with_context(|| absent(&hub_cluster))?;
                Some(Hub { objects: Self { hub_cluster: hub_cluster.clone() }, identity })
            }
            Err(Ok(error)) if client::status_code(&error) == Some(403) => None,
            Err(Ok(error)) => return Err(failed(&hub_cluster, &error)),
            Err(Err(other)) => return Err(other),
        };
        Ok((Self { hub_cluster }, hub))
    }

    pub(super) async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
        self.explained(call.await)
    }

    /// Gives the error of a call to the hub's cluster its cause and remedy.
    pub(super) fn explained<T>(&self, result: kube::Result<T>) -> anyhow::Result<T> {
        result.map_err(|error| failed(&self.hub_cluster, &error))
    }

    pub(super) async fn get<K: Stored>(&self, name: &str) -> anyhow::Result<Option<K>> {
        self.call(self.hub_cluster.api().get_opt(name)).await
    }

    pub(super) async fn list<K: Stored>(&self) -> anyhow::Result<Vec<K>> {
        self.call(list(&self.hub_cluster.api(), ListParams::default())).await
    }

    /// Empty if the kind is not installed.
    pub(super) async fn name_servers(&self) -> anyhow::Result<Vec<NameServer>> {
        list_if_installed(&self.hub_cluster, &self.hub_cluster.api(), ListParams::default()).await
    }

    pub(super) async fn profile(&self) -> anyhow::Result<Profile> {
        let profile = self.profile_if_stored().await?;
        profile.context(NEVER_LED)
    }

    /// `None` until a replica has led.
    pub(super) async fn profile_if_stored(&self) -> anyhow::Result<Option<Profile>> {
        let stored = self.get(&self.hub_cluster.name(webhook_config::CONFIG_MAP)).await?;
        stored.as_ref().map(webhook_config::read_profile).transpose()
    }

    /// `None` until a leader has stored one.
    pub(super) async fn webhook_config(&self) -> anyhow::Result<Option<WebhookConfig>> {
        let stored = self.get(&self.hub_cluster.name(webhook_config::CONFIG_MAP)).await?;
        Ok(stored.as_ref().and_then(webhook_config::read))
    }

    /// The certificate of the hub's TLS port. `None` if it is missing or unusable.
    pub(super) async fn serving_certificate(&self) -> anyhow::Result<Option<Leaf>> {
        let secret = self.get::<Secret>(&self.hub_cluster.name(serving::SECRET)).await?;
        let pair = secret.as_ref().map(KeyPair::from_secret);
        Ok(pair.and_then(|pair| x509::inspect(&pair.certificate, &pair.key)))
    }

    pub(super) async fn cluster(&self, name: &str) -> anyhow::Result<WorkloadCluster> {
        if let Some(cluster) = self.get(name).await? {
            return Ok(cluster);
        }
        let known: Vec<String> =
            self.list::<WorkloadCluster>().await?.iter().map(ResourceExt::name_any).collect();
        let others = if known.is_empty() {
            "add one with `fleetgate cluster add`".into()
        } else {
            format!("there are {}", some_of(&known))
        };
        Err(anyhow!("no cluster {name:?} is registered; {others}"))
    }

    /// The start of a command line that reaches this hub, for hints that get pasted.
    pub(super) fn command(&self) -> String {
        self.hub_cluster.command()
    }

    /// The command line that sets `spec.probes: false`.
    pub(super) fn stop_probing(&self, cluster: &str) -> String {
        let patch = r#"{"spec": {"probes": false}}"#;
        format!(
            "kubectl -n {} patch workloadcluster {cluster} --type merge -p '{patch}'",
            self.hub_cluster.namespace
        )
    }

    /// The replica that leads now.
    pub(super) async fn leader(&self) -> anyhow::Result<Option<String>> {
        let read = async || {
            anyhow::Ok(
                self.get::<Lease>(&self.hub_cluster.name(lease::NAME)).await?.and_then(|lease| lease.spec),
            )
        };
        let Some(lease) = read().await?.filter(|lease| lease.holder_identity.is_some()) else {
            return Ok(None);
        };
        let age = lease.renew_time.as_ref().map(|renewed| Timestamp::now().duration_since(renewed.0).abs());
        if age.is_some_and(|age| age < SignedDuration::from_secs(5)) {
            return Ok(lease.holder_identity);
        }
        // The local clock may be wrong, so an old timestamp proves nothing. Wait and see whether the Lease is renewed.
        tokio::time::sleep(RENEWAL).await;
        Ok(read().await?.filter(|later| *later != lease).and_then(|later| later.holder_identity))
    }

    /// By host: the hub's own Certificates, and cert-manager's where that issues.
    pub(super) async fn certificates(
        &self,
        zones: &ZonesInForce,
    ) -> anyhow::Result<BTreeMap<String, CertificateSummary>> {
        let now = Timestamp::now();
        let ours = self.list::<Certificate>().await?.into_iter();
        let mut statuses: Vec<(String, Option<CertificateStatus>)> =
            ours.map(|it| (it.name_any(), it.status)).collect();
        if zones.all().any(|zone| zone.issuer.is_cert_manager()) {
            let api = cert_manager::api(&self.hub_cluster, "Certificate");
            // Without cert-manager's CRD there are none, and each DNSRecord says so.
            let theirs = list_if_installed(&self.hub_cluster, &api, ListParams::default()).await?;
            let of_hosts = theirs.into_iter().filter(|it| {
                let name = it.name_any();
                let zone = zones.of(&name);
                zone.domain.contains(&name) && zone.issuer.is_cert_manager()
            });
            statuses.extend(
                of_hosts.map(|mut it| (it.name_any(), serde_json::from_value(it.data["status"].take()).ok())),
            );
        }
        Ok(statuses
            .into_iter()
            .map(|(host, status)| (host, CertificateSummary::of(status.as_ref(), now)))
            .collect())
    }

    /// As [`Self::certificates`], with a zone's wildcard for each host that needs a key and has no certificate of its own.
    pub(super) async fn certificates_in_use(
        &self,
        zones: &ZonesInForce,
        scope: &Scope,
    ) -> anyhow::Result<BTreeMap<String, CertificateSummary>> {
        let mut certificates = self.certificates(zones).await?;
        if certificates.keys().all(|name| wildcard::domain_of(name).is_none()) {
            return Ok(certificates);
        }
        for RouteSlice { spec, .. } in self.list().await? {
            let keyed = spec.routes.iter().filter(|route| !route.mention && route.key != KeyState::NotNeeded);
            for host in keyed.filter_map(|route| scope.host_of(&spec.cluster, route)) {
                let shared = wildcard::beside(host.as_str()).and_then(|it| certificates.get(it.as_str()));
                if let Some(shared) = shared.cloned() {
                    certificates.entry(host.to_string()).or_insert(shared);
                }
            }
        }
        Ok(certificates)
    }

    /// The Secret that registers the cluster. A cluster with an agent has none.
    pub(super) async fn registration(&self, cluster: &WorkloadCluster) -> anyhow::Result<Option<Secret>> {
        let path = cluster.status.as_ref().and_then(|status| status.secret.as_ref()?.split_once('/'));
        let Some((namespace, name)) = path else { return Ok(None) };
        self.call(self.secrets_in(namespace).get_opt(name)).await
    }

    /// Registration Secrets may be outside the hub's namespace.
    pub(super) fn secrets_in(&self, namespace: &str) -> Api<Secret> {
        Api::namespaced(self.hub_cluster.client.clone(), namespace)
    }

    /// A client with the hub's credentials for the cluster. `None` if the hub uses its pod's service account or AWS
    /// identity.
    pub(super) fn client_of(&self, registration: &Secret) -> Option<Client> {
        let is_own = secret_text(registration, "server")
            .is_some_and(|server| server.contains("kubernetes.default.svc"));
        // `cluster detach` sets the label to "false" while it still needs the credentials, so ignore that.
        let mut shown = registration.clone();
        shown.labels_mut().entry(OWN_LABEL.into()).and_modify(|value| *value = "true".into());
        let read = Registration::read(&shown, &self.hub_cluster.config)
            .filter(|read| read.eks.is_none() && !is_own)?;
        client::connect(read.config.ok()?, || true).ok()
    }
}

/// Empty if the kind's CRD is not installed.
pub(super) async fn list_if_installed<K: Clone + DeserializeOwned + Debug>(
    hub_cluster: &HubCluster,
    api: &Api<K>,
    params: ListParams,
) -> anyhow::Result<Vec<K>> {
    match list(api, params).await {
        Err(error) if client::is_missing(&error) => Ok(Vec::new()),
        listed => listed.map_err(|error| failed(hub_cluster, &error)),
    }
}

pub(super) fn absent(hub_cluster: &HubCluster) -> String {
    format!(
        "no hub named {} has run in the namespace {}; check --context, --namespace and --instance",
        hub_cluster.instance, hub_cluster.namespace
    )
}

pub(super) fn failed(hub_cluster: &HubCluster, error: &kube::Error) -> anyhow::Error {
    let remedy = match client::status_code(error) {
        None | Some(401) => "; check --kubeconfig and --context",
        _ => "",
    };
    let server = hub_cluster.config.cluster_url.host().unwrap_or_default();
    anyhow!("a call to the hub's cluster at {server} failed: {}{remedy}", advise(error))
}
