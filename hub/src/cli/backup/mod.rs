//! `fleetgate backup`, and the file that it writes.

pub(super) mod restore;
pub mod succession;

use std::{
    collections::BTreeSet,
    fs::{self, File, Permissions},
    io::{self, IsTerminal, Read, Write},
    os::{fd::AsFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use fleetgate_shared::{
    api::{self, WorkloadCluster},
    kubernetes::watch::list,
};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, ObjectMeta},
};
use serde::{Deserialize, Serialize};

use super::{Hub, Location, hub::list_if_installed, progress::spinner};
use crate::{sealed, store::hub_cluster::HubCluster};

const KIND: &str = "fleetgate-backup";
/// Helm's record of a release, and tokens that only the old cluster accepts.
const LEFT_OUT: &str = "type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    taken_at: Timestamp,
    instance: String,
    namespace: String,
    /// Those of the hub's namespace, and the registration Secrets in others.
    secrets: Vec<Secret>,
    config_maps: Vec<ConfigMap>,
    /// The custom resources, with their statuses.
    resources: Vec<DynamicObject>,
}

impl Backup {
    pub fn open(source: impl Read) -> anyhow::Result<Self> {
        sealed::open(KIND, source)
    }
}

pub(super) async fn save(file: Option<PathBuf>, location: &Location) -> anyhow::Result<()> {
    let file = named(file);
    // Anything but a regular file, such as a pipe or /dev/stdout, is written to and not replaced.
    let stream = match &file {
        None => Some(File::from(io::stdout().as_fd().try_clone_to_owned()?)),
        Some(file) if fs::symlink_metadata(file).is_ok_and(|found| !found.is_file()) => {
            Some(File::options().write(true).open(file).with_context(|| cannot_write(file))?)
        }
        Some(_) => None,
    };
    ensure!(
        !stream.as_ref().is_some_and(File::is_terminal),
        "a backup holds keys and credentials, so it is not written to a terminal. Name a file, or pipe it: \
         fleetgate backup | age -r RECIPIENT >hub.age"
    );
    let hub = Hub::in_charge(location).await?;
    let reading = spinner("Reading the hub");
    let mut bytes = Vec::new();
    sealed::seal(KIND, &read(&hub).await?, &mut bytes)?;
    drop(reading);
    match (stream, file) {
        // The cause becomes text, or a closed pipe would count as success.
        (Some(stream), _) => {
            write(stream, &bytes).map_err(|error| anyhow::anyhow!("the backup is incomplete: {error}"))
        }
        (None, file) => file.iter().try_for_each(|file| {
            sealed::replace(file, |out| out.write_all(&bytes)).with_context(|| cannot_write(file))
        }),
    }
}

/// `None` for a standard stream.
fn named(file: Option<PathBuf>) -> Option<PathBuf> {
    file.filter(|file| file != Path::new("-"))
}

fn cannot_write(file: &Path) -> String {
    format!("cannot write {}", file.display())
}

fn write(mut stream: File, bytes: &[u8]) -> io::Result<()> {
    if !stream.metadata()?.is_file() {
        return stream.write_all(bytes);
    }
    // A shell has made the file, readable by everyone under the usual umask.
    stream.set_permissions(Permissions::from_mode(0o600))?;
    stream.write_all(bytes)?;
    stream.set_len(io::Seek::stream_position(&mut &stream)?)?;
    stream.sync_all()
}

async fn read(hub: &Hub) -> anyhow::Result<Backup> {
    let hub_cluster = &hub.hub_cluster;
    let mut resources = Vec::new();
    for definition in api::definitions() {
        let (api, resource) = api_of(hub_cluster, &definition);
        let listed = list_if_installed(hub_cluster, &api, ListParams::default()).await?;
        let with_kind = |object: DynamicObject| DynamicObject {
            types: DynamicObject::new("", &resource).types,
            ..object
        };
        resources.extend(listed.into_iter().map(with_kind));
    }
    let mut secrets: Vec<Secret> =
        hub.call(list(&hub_cluster.api(), ListParams::default().fields(LEFT_OUT))).await?;
    let mut paths: BTreeSet<(Option<String>, String)> =
        secrets.iter().map(|it| (it.namespace(), it.name_any())).collect();
    for cluster in hub.list::<WorkloadCluster>().await? {
        let is_own = |path: &String| path.split('/').next() == Some(&hub_cluster.namespace);
        if cluster.status.as_ref().and_then(|status| status.secret.as_ref()).is_some_and(|path| !is_own(path))
        {
            let found = hub.registration(&cluster).await?;
            secrets.extend(found.filter(|secret| paths.insert((secret.namespace(), secret.name_any()))));
        }
    }
    let ours = hub.identity.id.listing();
    Ok(Backup {
        taken_at: Timestamp::now(),
        instance: hub_cluster.instance.to_string(),
        namespace: hub_cluster.namespace.to_string(),
        secrets: portable(secrets),
        config_maps: portable(hub.call(list(&hub_cluster.api(), ours)).await?),
        resources: portable(resources),
    })
}

/// Drops the metadata that means nothing in another cluster. An owner that does not exist there would get the object
/// deleted.
fn portable<K: Resource>(mut objects: Vec<K>) -> Vec<K> {
    for object in &mut objects {
        let ObjectMeta { name, namespace, labels, annotations, generation, .. } =
            std::mem::take(object.meta_mut());
        *object.meta_mut() =
            ObjectMeta { name, namespace, labels, annotations, generation, ..ObjectMeta::default() };
    }
    objects
}

fn api_of(
    hub_cluster: &HubCluster,
    definition: &CustomResourceDefinition,
) -> (Api<DynamicObject>, ApiResource) {
    let spec = &definition.spec;
    let version = spec.versions.first().map_or("", |version| &version.name);
    let kind = GroupVersionKind::gvk(&spec.group, version, &spec.names.kind);
    let resource = ApiResource::from_gvk_with_plural(&kind, &spec.names.plural);
    (Api::namespaced_with(hub_cluster.client.clone(), &hub_cluster.namespace, &resource), resource)
}
