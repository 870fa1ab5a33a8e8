//! Finds the problems that the sync loop would report for a cluster's hosts, for read-only commands.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{observed_route::ObservedRoute, rules::Rules, split_hosts};
use crate::{
    host_naming::Host,
    kubernetes::{client, watch::list},
    ownership::HubId,
    protocol::Assignment,
    route_kind::{Mutation, RouteKind, companion::Need},
    scope::Scope,
};

/// A problem with one host in the cluster. If `is_blocking`, it keeps the cluster out of the host's DNS answer.
pub struct Obstacle {
    /// The managed route, as `namespace/name`.
    pub route: String,
    pub host: Host,
    /// The cause and, after a semicolon, the remedy.
    pub message: String,
    pub is_blocking: bool,
}

/// `verified` has the verified custom hosts of each managed host.
pub async fn inspect<K: RouteKind>(
    client: &Client,
    scope: &Scope,
    routes: &[K],
    verified: &BTreeMap<String, Vec<String>>,
) -> kube::Result<Vec<Obstacle>> {
    let listed = classes::<K>(client).await?;
    let classes: Vec<&K::Class> = listed.iter().flatten().collect();
    // An empty hub id will do. It is used only to recognise companions, and those have opted out of management.
    let assignment = Assignment { hub: HubId(String::new()), scope: scope.clone(), hub_marker: None };
    let observed: Vec<_> = routes.iter().filter_map(|route| ObservedRoute::of(&assignment, route)).collect();
    let rules = Rules::of(observed.iter().map(Box::as_ref));

    let mut obstacles = Vec::new();
    for route in routes.iter().filter(|route| !route.is_terminating()) {
        let Ok(Mutation { route, claim: Some(claim), .. }) = route.mutate(scope) else { continue };
        let (namespace, host) = (route.namespace().unwrap_or_default(), claim.host.as_str());
        let foreign = rules.foreign(&namespace, host, verified.get(host).into_iter().flatten());
        let mut found: Vec<(String, bool)> =
            foreign.iter().map(|rule| (rule.to_string(), !rule.is_wildcard())).collect();
        found.extend(route.tls_problem(host).filter(|_| claim.certificate).map(|problem| (problem, true)));
        found
            .extend(route.key_conflict(host).filter(|_| claim.certificate).map(|conflict| (conflict, false)));
        if let Some(companion) = route.companion(&scope.zone, &claim.host).filter(|_| claim.certificate) {
            match K::companion_need(&classes, companion.wanted.class.as_deref()) {
                Need::Impossible(cause) => found.push((cause, true)),
                _ if listed.is_none() => found.push((K::UNKNOWN_CONTROLLER.into(), false)),
                _ => {}
            }
        }
        obstacles.extend(found.into_iter().map(|(message, is_blocking)| Obstacle {
            route: format!("{namespace}/{}", route.name_any()),
            host: claim.host.clone(),
            message,
            is_blocking,
        }));
    }
    let apart = split_hosts::find(observed.iter().map(Box::as_ref)).into_iter().filter(|it| it.is_apart);
    obstacles.extend(apart.map(|split_hosts::Yielding { managed, split, .. }| Obstacle {
        route: format!("{}/{}", managed.route.namespace, managed.route.name),
        host: managed.claim.host.clone(),
        message: split.explain(&managed.route),
        is_blocking: split.has_own_paths,
    }));
    Ok(obstacles)
}

/// The classes that the sync loop would report as a cloud's.
pub async fn cloud_classes<K: RouteKind>(client: &Client) -> kube::Result<BTreeSet<String>> {
    let listed = classes::<K>(client).await?;
    Ok(K::cloud_classes(&listed.iter().flatten().collect::<Vec<&K::Class>>()))
}

/// `None` if the account may not list them.
async fn classes<K: RouteKind>(client: &Client) -> kube::Result<Option<Vec<K::Class>>> {
    match list(&Api::<K::Class>::all_with(client.clone(), &()), ListParams::default()).await {
        Err(error) if client::status_code(&error) == Some(403) => Ok(None),
        listed => listed.map(Some),
    }
}
