//! The hub's account in a workload cluster, as `manifests/workload/rbac.yaml` has it.

use std::time::Duration;

use anyhow::{Context, anyhow};
use fleetgate_shared::{kubernetes::client, text::secret_text};
use jiff::Timestamp;
use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    core::v1::{Namespace, Secret, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch},
};
use serde_json::json;

use crate::{
    cli::{output::warn, progress::wait, workload::failed},
    clusters::registration::ADDED_AT,
};

const MANIFEST: &str = include_str!("../../../../manifests/workload/rbac.yaml");
const MANAGED_HOSTS: &str = include_str!("../../../../manifests/workload/managed-hosts.yaml");
/// Where the manifest puts the ServiceAccount and its token.
pub(in crate::cli) const DEFAULT_NAMESPACE: &str = "kube-system";
const TOKEN_CONTROLLER_DEADLINE: Duration = Duration::from_secs(5);
const REQUESTED_SECONDS: i64 = 10 * 365 * 24 * 3600;

pub(in crate::cli) fn objects(instance: &str, namespace: &str) -> anyhow::Result<Vec<DynamicObject>> {
    let manifest = MANIFEST.replace("fleetgate-workload", &name(instance));
    // Quoted, since YAML would read a name such as 123 as a number.
    let placed =
        manifest.replace(&format!("namespace: {DEFAULT_NAMESPACE}"), &format!("namespace: {namespace:?}"));
    Ok(serde_saphyr::from_multiple(&placed)?)
}

/// The namespace that the account is in now, by its ClusterRoleBinding.
pub(super) async fn namespace(client: &Client, instance: &str) -> anyhow::Result<String> {
    let binding = Api::<ClusterRoleBinding>::all(client.clone()).get_opt(&name(instance)).await;
    let subjects = binding.map_err(failed("look for the account"))?.and_then(|binding| binding.subjects);
    let account = subjects.into_iter().flatten().find(|subject| subject.name == name(instance));
    Ok(account.and_then(|account| account.namespace).unwrap_or(DEFAULT_NAMESPACE.into()))
}

fn name(instance: &str) -> String {
    format!("{instance}-workload")
}

/// What [`create`] has written, so that a run that is refused can leave the cluster as it was.
#[derive(Default)]
pub(super) struct Changes(Vec<Change>);

struct Change {
    api: Api<DynamicObject>,
    kind: String,
    name: String,
    former: Option<DynamicObject>,
}

impl Changes {
    async fn apply(
        &mut self,
        api: Api<DynamicObject>,
        kind: &str,
        object: &DynamicObject,
    ) -> kube::Result<DynamicObject> {
        let (name, params) = (object.name_any(), client::apply());
        let former = api.get_opt(&name).await?;
        let applied = api.patch(&name, &params, &Patch::Apply(object)).await;
        // A write that got no answer may have been made.
        if applied.as_ref().err().and_then(client::status_code).is_none_or(|code| code >= 500) {
            self.0.push(Change { api, kind: kind.into(), name, former });
        }
        applied
    }

    pub(super) async fn undo(self) {
        for Change { api, kind, name, former } in self.0.into_iter().rev() {
            let undone = match former {
                Some(mut former) => {
                    former.metadata.resource_version = None;
                    api.replace(&name, &client::post(), &former).await.map(drop)
                }
                None => api.delete_opt(&name, &DeleteParams::background()).await.map(drop),
            };
            if let Err(error) = undone {
                warn(format!(
                    "the {kind} {name} stays as this command wrote it: {}",
                    client::explain(&error)
                ));
            }
        }
    }
}

/// Creates the account. The ClusterRole owns the other objects and grants the right to delete itself, so the hub's
/// credentials are enough to detach. Deleting the role and its binding separately would not work: the first delete
/// removes the right to the second.
pub(super) async fn create(
    client: &Client,
    instance: &str,
    namespace: &str,
    now: Timestamp,
    changes: &mut Changes,
) -> anyhow::Result<()> {
    create_namespace(client, namespace, changes).await.map_err(failed("create the account's namespace"))?;
    let mut objects = objects(instance, namespace)?;
    objects.sort_by_key(|object| !is_cluster_role(object));
    let mut owner = None;
    for mut object in objects {
        object.annotations_mut().insert(ADDED_AT.into(), now.to_string());
        object.metadata.owner_references = owner.clone();
        if is_cluster_role(&object)
            && let Some(rules) = object.data["rules"].as_array_mut()
        {
            rules.push(json!({
                "apiGroups": ["rbac.authorization.k8s.io"], "resources": ["clusterroles"],
                "resourceNames": [name(instance)], "verbs": ["delete"],
            }));
        }
        let (api, kind) = api(client, &object)?;
        let applied = changes.apply(api, &kind.kind, &object).await;
        let applied = applied.map_err(|error| match object.namespace().as_deref() {
            Some(DEFAULT_NAMESPACE) => anyhow!(
                "{}. If the cluster forbids writes in {DEFAULT_NAMESPACE}, as GKE Autopilot does, give --account-namespace",
                failed("create the account")(error)
            ),
            _ => failed("create the account")(error),
        })?;
        owner = owner.or_else(|| Some(vec![applied.owner_ref(&kind)?]));
    }
    Ok(())
}

/// Installs the kind ManagedHost. Every hub in the cluster shares it, so it has no owner and `detach` leaves it.
pub(super) async fn install_managed_hosts(client: &Client) -> anyhow::Result<()> {
    for object in serde_saphyr::from_multiple::<DynamicObject>(MANAGED_HOSTS)? {
        let (api, params) = (api(client, &object)?.0, client::apply());
        if let Err(error) = api.patch(&object.name_any(), &params, &Patch::Apply(&object)).await {
            warn(format!(
                "{}. Developers get only Events until manifests/workload/managed-hosts.yaml is applied",
                failed("install the kind ManagedHost")(error)
            ));
            break;
        }
    }
    Ok(())
}

/// The namespace has no owner and outlives the account, since others may come to keep things in it.
async fn create_namespace(client: &Client, name: &str, changes: &mut Changes) -> kube::Result<()> {
    let kind = ApiResource::erase::<Namespace>(&());
    let namespaces = Api::<DynamicObject>::all_with(client.clone(), &kind);
    if namespaces.get_metadata_opt(name).await?.is_none() {
        changes.apply(namespaces, &kind.kind, &DynamicObject::new(name, &kind).data(json!({}))).await?;
    }
    Ok(())
}

/// Returns a token that is valid until the account's Secret is deleted.
pub(super) async fn token(client: &Client, instance: &str, namespace: &str) -> anyhow::Result<String> {
    let (secrets, secret) =
        (Api::<Secret>::namespaced(client.clone(), namespace), format!("{}-token", name(instance)));
    let mut token = None;
    let filled = wait(TOKEN_CONTROLLER_DEADLINE, async || {
        token = secrets.get(&secret).await.ok().and_then(|secret| secret_text(&secret, "token"));
        Ok(token.is_none().then(String::new))
    });
    let _ = filled.await;
    if let Some(token) = token {
        return Ok(token);
    }
    // Some clusters run no token controller.
    let bound = json!({"apiVersion": "v1", "kind": "Secret", "name": secret});
    let request: TokenRequest = serde_json::from_value(
        json!({"spec": {"audiences": [], "expirationSeconds": REQUESTED_SECONDS, "boundObjectRef": bound}}),
    )?;
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
    let granted = accounts
        .create_token_request(&name(instance), &client::post(), &request)
        .await
        .map_err(failed("get a token"))?;
    let granted = json!(granted.status);
    let expiry: Timestamp = serde_json::from_value(granted["expirationTimestamp"].clone())?;
    if expiry.duration_since(Timestamp::now()).as_secs() < REQUESTED_SECONDS / 2 {
        warn(format!(
            "the cluster's token expires at {expiry}. Run this command again before then, or use the agent"
        ));
    }
    Ok(granted["token"].as_str().context("the cluster gave no token")?.into())
}

/// Deletes the account with an administrator's client, if `cluster add` created it. Returns whether it deleted
/// anything.
pub(super) async fn remove(client: &Client, instance: &str) -> anyhow::Result<bool> {
    remove_added(client, objects(instance, &namespace(client, instance).await?)?).await
}

/// Deletes the ServiceAccount and the token that stay in `namespace` when the account has moved to another.
pub(super) async fn remove_moved(client: &Client, instance: &str, namespace: &str) -> anyhow::Result<()> {
    let mut objects = objects(instance, namespace)?;
    objects.retain(|object| object.types.as_ref().is_some_and(|types| types.api_version == "v1"));
    remove_added(client, objects).await.map(drop)
}

async fn remove_added(client: &Client, objects: Vec<DynamicObject>) -> anyhow::Result<bool> {
    let mut found_any = false;
    for object in objects {
        let (api, _) = api(client, &object)?;
        let found = api.get_metadata_opt(&object.name_any()).await.map_err(failed("look for the account"))?;
        if let Some(found) = found.filter(|found| found.annotations().contains_key(ADDED_AT)) {
            // Match the UID only. The resourceVersion changes as controllers react to the earlier deletions.
            client::delete_unchanged(
                &api,
                &kube::api::ObjectMeta { resource_version: None, ..found.metadata },
            )
            .await
            .map_err(failed("delete the account"))?;
            found_any = true;
        }
    }
    Ok(found_any)
}

/// Deletes the account with its own client. Only the ClusterRole is deleted, and garbage collection removes the rest.
pub(super) async fn resign(client: &Client, instance: &str) -> anyhow::Result<()> {
    let deleted = Api::<ClusterRole>::all(client.clone())
        .delete_opt(&name(instance), &DeleteParams::background())
        .await;
    deleted.map(drop).map_err(failed("delete the account"))
}

fn is_cluster_role(object: &DynamicObject) -> bool {
    object.types.as_ref().is_some_and(|types| types.kind == "ClusterRole")
}

fn api(client: &Client, object: &DynamicObject) -> anyhow::Result<(Api<DynamicObject>, ApiResource)> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::try_from(
        object.types.as_ref().context("an object has no kind")?,
    )?);
    let api = match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &kind),
        None => Api::all_with(client.clone(), &kind),
    };
    Ok((api, kind))
}
