//! `fleetgate restore`. Every check comes before the first write.

use std::{
    collections::BTreeSet,
    fmt::Debug,
    fs::File,
    io::{self, IsTerminal},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use fleetgate_shared::{
    api,
    kubernetes::client,
    ownership::{self, HUB_LABEL},
};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::core::v1::{Namespace, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DynamicObject, ListParams, ObjectMeta},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{Backup, api_of, named, succession};
use crate::{
    cli::{
        Hub, Location, Output,
        hub::{failed, list_if_installed},
        output::Text,
        progress::{self, step},
    },
    status::relative,
    store::{
        hub_cluster::HubCluster,
        identity::{self, EPOCH_ENTRY, Identity},
    },
};

const AT_ONCE: usize = 16;
const CRD_DEADLINE: Duration = Duration::from_secs(60);

pub(crate) async fn run(file: Option<PathBuf>, location: &Location, output: Output) -> anyhow::Result<()> {
    let mut backup = open(file)?;
    let hub_cluster = location.connect().await?;
    ensure!(
        backup.instance == *hub_cluster.instance,
        "the backup is of the hub {0}, whose name is on its objects in every cluster; add --instance {0}",
        backup.instance
    );
    let is_identity = |secret: &Secret| {
        secret.name_any() == hub_cluster.name(identity::SECRET)
            && secret.namespace().as_ref() == Some(&backup.namespace)
    };
    let place = backup.secrets.iter().position(is_identity).context("the backup lacks the hub's identity")?;
    let mut identity_secret = backup.secrets.remove(place);
    let identity = Identity::of(&identity_secret)?;
    let present = check_namespace(&hub_cluster, &identity).await?;
    let now = Timestamp::now();
    let epoch = succession::next_epoch([Some(&identity), present.as_ref()].into_iter().flatten(), now);
    identity_secret
        .data
        .get_or_insert_default()
        .insert(EPOCH_ENTRY.into(), ByteString(epoch.to_string().into()));
    succession::prepare(&mut backup, &hub_cluster.namespace, now);

    let target = Target { hub_cluster: &hub_cluster };
    step("Installing the CRDs that are missing", target.install_crds()).await?;
    let written = step("Writing the objects", target.write(&backup, identity_secret)).await;
    written.context("the restore is incomplete; do not start the hub, and run this again")?;

    let count = backup.secrets.len() + backup.config_maps.len() + backup.resources.len() + 1;
    let result = json!({"namespace": hub_cluster.namespace, "takenAt": backup.taken_at, "objects": count, "epoch": epoch});
    output.print(&result, || {
        let age = relative(backup.taken_at, now);
        let mut text = Text::of(format!(
            "Restored {count} objects into {}, from a backup made {age}.",
            hub_cluster.namespace
        ));
        text.line("Install the hub there with its former settings, and point its URL at it.");
        text.line(
            "`fleetgate status` then shows the clusters that have yet to report. Drain those that are lost.",
        );
        text
    })
}

fn open(file: Option<PathBuf>) -> anyhow::Result<Backup> {
    let Some(file) = named(file) else {
        ensure!(
            !io::stdin().is_terminal(),
            "name a backup, or pipe it in: age -d hub.age | fleetgate restore"
        );
        return Backup::open(io::stdin()).context("the backup cannot be restored");
    };
    let opened = File::open(&file).map_err(Into::into).and_then(Backup::open);
    opened.with_context(|| format!("{} cannot be restored", file.display()))
}

/// Refuses a namespace that holds another hub, or this one while it runs. Returns the identity that is there.
async fn check_namespace(hub_cluster: &HubCluster, identity: &Identity) -> anyhow::Result<Option<Identity>> {
    let namespace = &hub_cluster.namespace;
    let present = Hub::find(hub_cluster).await?;
    let mut owners: BTreeSet<String> = present.iter().map(|hub| hub.identity.id.to_string()).collect();
    let labelled = || ListParams::default().labels(HUB_LABEL);
    let secrets = hub_cluster.api::<Secret>().list_metadata(&labelled()).await;
    let secrets = secrets.map_err(|error| failed(hub_cluster, &error))?;
    // Another hub may have put a host's key here, since this cluster can be one of its workload clusters.
    let identities =
        secrets.iter().filter(|secret| secret.name_any().ends_with(&format!("-{}", identity::SECRET)));
    owners.extend(identities.filter_map(|secret| ownership::owner(&secret.metadata).map(Into::into)));
    for definition in api::definitions() {
        let (api, _) = api_of(hub_cluster, &definition);
        let objects = list_if_installed(hub_cluster, &api, labelled()).await?;
        owners.extend(objects.iter().filter_map(|it| ownership::owner(&it.metadata).map(Into::into)));
    }
    if let Some(other) = owners.iter().find(|owner| **owner != identity.id.0) {
        bail!(
            "the namespace {namespace} holds another hub ({other}), so nothing was written. Restore into an empty \
             namespace, before you install the hub: one that starts first makes an identity of its own"
        );
    }
    let Some(hub) = present else { return Ok(None) };
    if let Some(leader) = hub.leader().await? {
        bail!(
            "the hub is running in {namespace} (its leader is {leader}), so nothing was written. Stop its replicas first"
        );
    }
    Ok(Some(hub.identity))
}

struct Target<'a> {
    hub_cluster: &'a HubCluster,
}

impl Target<'_> {
    async fn install_crds(&self) -> anyhow::Result<()> {
        let api = Api::<CustomResourceDefinition>::all(self.hub_cluster.client.clone());
        for definition in api::definitions() {
            let (objects, _) = api_of(self.hub_cluster, &definition);
            let is_served = async || match objects.list_metadata(&ListParams::default().limit(1)).await {
                Err(error) if client::is_missing(&error) => Ok(false),
                listed => listed.map(|_| true).map_err(|error| failed(self.hub_cluster, &error)),
            };
            if !is_served().await? {
                self.create_unless_present(&api, &definition).await?;
                let obstacle = async || {
                    Ok((!is_served().await?).then(|| format!("{} is not served", definition.name_any())))
                };
                progress::wait(CRD_DEADLINE, obstacle).await?;
            }
        }
        Ok(())
    }

    /// WorkloadClusters come first and the identity last. A hub that finds the former without the latter refuses to
    /// start, so none can run on half a restore.
    async fn write(&self, backup: &Backup, mut identity: Secret) -> anyhow::Result<()> {
        let (client, own) = (&self.hub_cluster.client, &*self.hub_cluster.namespace);
        let others = backup.secrets.iter().filter_map(ResourceExt::namespace);
        for name in others.chain([own.to_owned()]).collect::<BTreeSet<String>>() {
            let namespaces = Api::<Namespace>::all(client.clone());
            // An operator with rights in one namespace alone cannot read it, and it then exists.
            if matches!(namespaces.get_opt(&name).await, Ok(None)) {
                let metadata = ObjectMeta { name: Some(name), ..ObjectMeta::default() };
                self.create_unless_present(&namespaces, &Namespace { metadata, ..Namespace::default() })
                    .await?;
            }
        }
        let mut definitions = api::definitions();
        definitions.sort_by_key(|definition| definition.spec.names.kind != "WorkloadCluster");
        for definition in &definitions {
            let (api, resource) = api_of(self.hub_cluster, definition);
            let has_status = definition
                .spec
                .versions
                .iter()
                .any(|it| it.subresources.iter().any(|it| it.status.is_some()));
            let objects =
                backup.resources.iter().filter(|it| it.types.iter().any(|types| types.kind == resource.kind));
            each(objects.map(|object| self.put_resource(&api, object, has_status))).await?;
        }
        let config_maps = self.hub_cluster.api();
        each(backup.config_maps.iter().map(async |object| self.put(&config_maps, object).await.map(drop)))
            .await?;
        let put_secret = async |secret: &Secret| match secret.namespace().filter(|namespace| namespace != own)
        {
            // Argo CD or Cluster API may have made it again, with newer credentials.
            Some(other) => self.create_unless_present(&Api::namespaced(client.clone(), &other), secret).await,
            None => self.put(&self.hub_cluster.api(), secret).await.map(drop),
        };
        each(backup.secrets.iter().map(&put_secret)).await?;
        identity.metadata.namespace = Some(own.into());
        put_secret(&identity).await
    }

    async fn put_resource(
        &self,
        api: &Api<DynamicObject>,
        object: &DynamicObject,
        has_status: bool,
    ) -> anyhow::Result<()> {
        let mut stored = self.put(api, object).await?;
        if has_status && !object.data["status"].is_null() {
            stored.data["status"] = succession::status_at(object, stored.metadata.generation);
            let written = api.replace_status(&stored.name_any(), &client::post(), &stored).await;
            written.map_err(|error| self.refused(object, &error))?;
        }
        Ok(())
    }

    async fn put<K: Restorable>(&self, api: &Api<K>, object: &K) -> anyhow::Result<K> {
        let writing = async {
            match api.create(&client::post(), object).await {
                Err(error) if client::is_conflict(&error) => {
                    let (name, mut object) = (object.name_any(), object.clone());
                    object.meta_mut().resource_version = api.get(&name).await?.resource_version();
                    api.replace(&name, &client::post(), &object).await
                }
                created => created,
            }
        };
        writing.await.map_err(|error| self.refused(object, &error))
    }

    async fn create_unless_present<K: Restorable>(&self, api: &Api<K>, object: &K) -> anyhow::Result<()> {
        match api.create(&client::post(), object).await {
            Err(error) if !client::is_conflict(&error) => Err(self.refused(object, &error)),
            _ => Ok(()),
        }
    }

    fn refused(&self, object: &impl Resource, error: &kube::Error) -> anyhow::Error {
        failed(self.hub_cluster, error).context(format!("cannot write {}", object.name_any()))
    }
}

trait Restorable: Resource + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned> Restorable for K {}

async fn each(writes: impl Iterator<Item = impl Future<Output = anyhow::Result<()>>>) -> anyhow::Result<()> {
    stream::iter(writes).buffer_unordered(AT_ONCE).try_collect().await
}
