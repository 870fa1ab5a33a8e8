//! The hub's MutatingAdmissionPolicy in one cluster, and its binding. Both are named after the instance.

mod cache;
mod diff;

use std::time::Duration;

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, ObjectMeta},
};
use serde_json::json;

pub(super) use self::cache::{Policies, Update, updates};
use super::{
    ActionError, Assignment,
    webhooks::{probe, receipt},
};
use crate::{
    gateway, ingress,
    kubernetes::{client, table::Row},
    ownership,
    webhook::{AKS_OPT_OUT, GROUP},
};

/// Kubernetes serves `v1` from 1.36. 1.34 and 1.35 can be told to serve `v1beta1`.
const VERSIONS: [Version; 2] = ["v1", "v1beta1"];
/// Only a restart of the API server can switch off a policy that has worked, so it is rarely checked again.
pub(super) const PROBE_INTERVAL: Duration = Duration::from_secs(300);

pub(super) type Version = &'static str;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Policy,
    Binding,
}

impl Part {
    const BOTH: [Self; 2] = [Self::Policy, Self::Binding];

    fn kind(self) -> &'static str {
        match self {
            Self::Policy => "MutatingAdmissionPolicy",
            Self::Binding => "MutatingAdmissionPolicyBinding",
        }
    }

    fn resource(self, version: Version) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, version, self.kind()))
    }

    fn api(self, client: &Client, version: Version) -> Api<DynamicObject> {
        Api::all_with(client.clone(), &self.resource(version))
    }

    fn wanted(self, assignment: &Assignment, version: Version) -> DynamicObject {
        let name = &assignment.scope.instance;
        let spec = match self {
            Self::Policy => {
                let mut spec = ingress::mutation::policy::spec(assignment);
                gateway::policy::extend(&mut spec, &assignment.scope);
                spec
            }
            Self::Binding => json!({"policyName": name}),
        };
        let mut wanted = DynamicObject::new(name, &self.resource(version)).data(json!({"spec": spec}));
        wanted.metadata = assignment.hub.metadata(name);
        wanted.annotations_mut().insert(AKS_OPT_OUT.into(), "true".into());
        wanted
    }
}

/// An object with the instance's name. It may be someone else's.
#[derive(Debug)]
pub(super) struct Found {
    seen: ObjectMeta,
    ours: bool,
    is_current: bool,
}

impl Found {
    fn of(assignment: &Assignment, wanted: &DynamicObject, stored: &DynamicObject) -> Box<Self> {
        Box::new(Self {
            seen: client::identity(&stored.metadata),
            ours: is_ours(assignment, stored),
            is_current: assignment.hub.owns(&stored.metadata) && stored.data["spec"] == wanted.data["spec"],
        })
    }
}

/// An edit that removed the label does not make the object someone else's.
fn is_ours(assignment: &Assignment, stored: &DynamicObject) -> bool {
    match ownership::owner(&stored.metadata) {
        Some(_) => assignment.hub.owns(&stored.metadata),
        None => stored.managed_fields().iter().any(client::is_our_manager),
    }
}

/// Asks discovery, since a list is forbidden to an account without the right even where there is no such API.
async fn served_version(client: &Client) -> kube::Result<Option<Version>> {
    for version in VERSIONS {
        let served = match client.list_api_group_resources(&format!("{GROUP}/{version}")).await {
            Err(error) if client::is_missing(&error) => continue,
            served => served?.resources,
        };
        if Part::BOTH.iter().all(|part| served.iter().any(|resource| resource.kind == part.kind())) {
            return Ok(Some(version));
        }
    }
    Ok(None)
}

/// Creates the object, or replaces the version `seen` whole, which undoes any edit.
pub(super) async fn write(
    client: &Client,
    assignment: &Assignment,
    part: Part,
    version: Version,
    seen: Option<ObjectMeta>,
) -> Result<Update, ActionError> {
    let (api, mut wanted) = (part.api(client, version), part.wanted(assignment, version));
    wanted.metadata.resource_version = seen.and_then(|seen| seen.resource_version);
    let stored = match wanted.metadata.resource_version {
        Some(_) => api.replace(&wanted.name_any(), &client::post(), &wanted).await?,
        None => api.create(&client::post(), &wanted).await?,
    };
    let found = Found::of(assignment, &wanted, &stored);
    if !found.is_current {
        return Err(ActionError::changed_as_written());
    }
    tracing::info!(kind = part.kind(), "admission policy written");
    Ok(Update::answered(part, version, Row::new(&stored.metadata, Some(found))))
}

pub(super) async fn remove(
    client: &Client,
    part: Part,
    version: Version,
    seen: &ObjectMeta,
) -> kube::Result<Update> {
    client::delete_unchanged(&part.api(client, version), seen).await?;
    tracing::info!(kind = part.kind(), "admission policy removed");
    Ok(Update::answered(part, version, Row::new(seen, None)))
}

/// The objects with the instance's name. There are none where the API is missing or the account may not list it.
async fn stored(client: &Client, instance: &str) -> kube::Result<Vec<(Part, Version, DynamicObject)>> {
    let listing = async {
        let mut stored = Vec::new();
        let Some(version) = served_version(client).await? else { return Ok(stored) };
        let named = ListParams::default().fields(&format!("metadata.name={instance}"));
        for part in Part::BOTH {
            let found = part.api(client, version).list(&named).await?;
            stored.extend(found.into_iter().map(|object| (part, version, object)));
        }
        Ok(stored)
    };
    listing.await.or_else(|error| if client::is_unavailable(&error) { Ok(Vec::new()) } else { Err(error) })
}

pub(super) async fn remove_all(client: &Client, assignment: &Assignment) -> kube::Result<()> {
    for (part, version, object) in stored(client, &assignment.scope.instance).await? {
        if is_ours(assignment, &object) {
            remove(client, part, version, &object.metadata).await?;
        }
    }
    Ok(())
}

/// The id of the hub that has left an admission policy for this instance in the cluster.
pub async fn policy_owner(client: &Client, instance: &str) -> kube::Result<Option<String>> {
    let stored = stored(client, instance).await?;
    Ok(stored.iter().find_map(|(_, _, object)| ownership::owner(&object.metadata)).map(Into::into))
}

/// Checks that the API server runs the policy. With the API on and the feature gate off, it only stores it.
pub(super) async fn dry_run(client: &Client, assignment: &Assignment) -> Result<(), String> {
    let probe = probe::create(client, assignment).await;
    match probe.outcome {
        _ if probe.policy_ran => return Ok(()),
        Ok(answer) if receipt::has_policys_mark(&assignment.scope.instance, &answer) => return Ok(()),
        Err(error) if !probe.was_called => return Err(probe::failed(&error)),
        _ => {}
    }
    Err("the API server stores the policy but does not run it. Switch on its feature gate and its admission \
         plugin, both named MutatingAdmissionPolicy"
        .into())
}
