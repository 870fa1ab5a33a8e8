//! The ManagedHost beside each managed route.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Api, Client, api::ObjectMeta};

use super::status::Status;
use crate::{
    api::{ManagedHost, ManagedHostSpec},
    digest,
    kubernetes::{client, table::Row, watch},
    ownership::{self, DEFAULT_INSTANCE},
    protocol::{Assignment, CopyState},
    route::Cause,
    route_type::RouteType,
};

const MAX_NAME: usize = 253;

/// A ManagedHost in the cluster. Only its digest is cached, which is enough to tell whether it is up to date.
#[derive(Debug)]
pub(super) struct Found {
    pub(super) seen: ObjectMeta,
    pub(super) kind: Option<RouteType>,
    /// The hub whose label it has.
    pub(super) hub: Option<String>,
    pub(super) digest: String,
    /// The digest of its route's UID and its host.
    pub(super) subject: String,
}

impl Found {
    pub(super) fn of(object: &ManagedHost) -> Box<Self> {
        let status = object.status.clone().unwrap_or_default();
        let owners = object.metadata.owner_references.iter().flatten();
        let subject =
            digest::of(&Vec::from_iter(owners.map(|it| it.uid.as_bytes()).chain([status.host.as_bytes()])));
        let hub = ownership::owner(&object.metadata);
        let mut parts = vec![&subject, hub.unwrap_or_default(), &object.spec.kind, &object.spec.name];
        let generation = status.route_generation.unwrap_or_default().to_string();
        parts.extend([status.url.as_str(), &status.reason, &generation]);
        let conditions = [ManagedHost::READY, ManagedHost::PUBLISHED].map(|kind| status.conditions.get(kind));
        parts.extend(conditions.into_iter().flatten().flat_map(|it| [&*it.status, &it.reason, &it.message]));
        let digest = digest::of(&Vec::from_iter(parts.into_iter().map(str::as_bytes)));
        let kind = RouteType::named(&object.spec.kind);
        Box::new(Self {
            seen: client::identity(&object.metadata),
            kind,
            hub: hub.map(Into::into),
            digest,
            subject,
        })
    }
}

fn name(kind: &str, route: &str, instance: &str) -> String {
    let mut name = format!("{}-{route}", kind.to_ascii_lowercase());
    if instance != DEFAULT_INSTANCE {
        name = format!("{name}-{instance}");
    }
    if name.len() <= MAX_NAME {
        return name;
    }
    let hash = digest::of(&[name.as_bytes()]);
    let start: String = name.chars().take(MAX_NAME - hash.len() - 1).collect();
    format!("{}-{hash}", start.trim_end_matches(['-', '.']))
}

/// The `namespace/name` of the route's ManagedHost.
pub(super) fn path(assignment: &Assignment, Status { kind, route, .. }: &Status) -> String {
    let name = name(kind.as_str(), route.name.as_deref().unwrap_or_default(), &assignment.scope.instance);
    format!("{}/{name}", route.namespace.as_deref().unwrap_or_default())
}

/// The ManagedHost for `status`. What others have put on the `stored` one stays, and so do its conditions' times.
pub(super) fn wanted(assignment: &Assignment, status: &Status, stored: Option<ManagedHost>) -> ManagedHost {
    let Status { kind, route, host, .. } = status;
    let spec = ManagedHostSpec { kind: kind.to_string(), name: route.name.clone().unwrap_or_default() };
    let ours = assignment.hub.metadata(&name(&spec.kind, &spec.name, &assignment.scope.instance));
    let (mut metadata, mut shown) =
        stored.map(|it| (it.metadata, it.status.unwrap_or_default())).unwrap_or_default();
    (metadata.name, metadata.namespace) = (ours.name, route.namespace.clone());
    metadata.labels.get_or_insert_default().extend(ours.labels.into_iter().flatten());
    metadata.owner_references = Some(vec![OwnerReference {
        api_version: kind.resource().api_version,
        kind: spec.kind.clone(),
        name: spec.name.clone(),
        uid: route.uid.clone().unwrap_or_default(),
        ..OwnerReference::default()
    }]);

    let pending = || {
        Some(Cause::new("Pending", "It has not been checked yet. If that lasts, the hub may be down.").into())
    };
    let CopyState { unready, unpublished, unprobed, ignores_weight, .. } = (status.state.clone())
        .unwrap_or_else(|| CopyState { unready: pending(), unpublished: pending(), ..CopyState::default() });
    let ready = if unprobed {
        "This copy has the host and an address. Its probes, or all of this cluster's, are turned off."
    } else {
        "This copy has the host, and an address that passes its probes."
    };
    let unchecked = " Its Pods are not checked, since the hub may not watch this cluster's endpoints.";
    let ready = [ready, if status.follows_endpoints { "" } else { unchecked }].concat();
    let published = if ignores_weight {
        "This cluster is in the host's DNS answer. Some of the zone's DNS servers cannot follow fleetgate.dev/weight, and \
         give it a full share."
    } else {
        "This cluster is in the host's DNS answer."
    };
    for (kind, cause, otherwise) in
        [(ManagedHost::READY, &unready, ready.as_str()), (ManagedHost::PUBLISHED, &unpublished, published)]
    {
        let (reason, message) = cause.as_ref().map_or((kind, otherwise), |it| (&it.reason, &it.message));
        shown.conditions.set_parts(kind, cause.is_none(), reason, message, Timestamp::now());
    }
    shown.reason = unready.or(unpublished).map_or(ManagedHost::PUBLISHED.into(), |cause| cause.reason);
    shown.route_generation = route.generation;
    // A Service's protocol is not known.
    let url = if *kind == RouteType::Service { String::new() } else { format!("https://{host}/") };
    (shown.host, shown.url) = (host.to_string(), url);
    ManagedHost { metadata, spec, status: Some(shown) }
}

/// Creates the ManagedHost, or replaces the one that the cache has.
pub(super) async fn write(
    client: &Client,
    assignment: &Assignment,
    status: &Status,
    seen: Option<&ObjectMeta>,
) -> kube::Result<Row<Box<Found>>> {
    let api = client::api_beside::<ManagedHost>(client, &status.route);
    let written = match seen {
        None => api.create(&client::post(), &wanted(assignment, status, None)).await?,
        Some(seen) => {
            let name = seen.name.as_deref().unwrap_or_default();
            let mut object = wanted(assignment, status, Some(api.get(name).await?));
            object.metadata.resource_version.clone_from(&seen.resource_version);
            api.replace(name, &client::post(), &object).await?
        }
    };
    Ok(Row::new(&written.metadata, Some(Found::of(&written))))
}

pub(super) async fn remove(client: &Client, seen: &ObjectMeta) -> kube::Result<Row<Box<Found>>> {
    client::delete_seen::<ManagedHost>(client, seen).await?;
    Ok(Row::new(seen, None))
}

/// This hub's ManagedHosts, for a clean-up. There are none where the kind is missing or forbidden.
pub(in crate::sync) async fn all(client: &Client, assignment: &Assignment) -> kube::Result<Vec<ManagedHost>> {
    let ours = assignment.hub.listing();
    match watch::list(&Api::all(client.clone()), ours).await {
        Err(error) if client::is_unavailable(&error) => Ok(Vec::new()),
        listed => listed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_the_kind_and_any_other_instance_and_a_long_one_stays_valid_and_distinct() {
        assert_eq!(name("Ingress", "echo", "fleetgate"), "ingress-echo");
        assert_eq!(name("Ingress", "echo", "blue"), "ingress-echo-blue");
        let long = format!("{}.{}", "a".repeat(227), "b".repeat(25));
        let [one, other] = ["fleetgate", "blue"].map(|instance| name("Ingress", &long, instance));
        assert!(one != other && one.len() <= MAX_NAME && !one.contains(".-"), "{one}");
    }
}
