//! Finds the problems that the sync loop would report for a cluster's hosts, for read-only commands.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::IngressClass;
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{
    gateways::{self, Cache},
    observed_route::{Managed, ObservedRoute},
    rules::Rules,
    split_hosts::{self, Member, Yielding},
};
use crate::{
    host_naming::Host,
    ingress::controller,
    kubernetes::{client, watch::list},
    ownership::HubId,
    protocol::Assignment,
    route::Route,
    route_kind::{self, Mutation, RouteKind, companion::Need},
    route_type::RouteType,
    scope::Scope,
    with_kind,
};

const UNKNOWN_CONTROLLER: &str = "its tls entry has no hosts, and whether its controller serves that is not known, since the \
                                  account may not list ingressclasses; give it that right, and run this again";

/// A problem with one host in the cluster. If `is_blocking`, it keeps the cluster out of the host's DNS answer.
pub struct Obstacle {
    pub kind: RouteType,
    /// The managed route, as `namespace/name`.
    pub route: String,
    pub host: Host,
    /// The cause and, after a semicolon, the remedy.
    pub message: String,
    pub is_blocking: bool,
}

impl Obstacle {
    fn new(observed: &ObservedRoute, managed: &Managed, message: String, is_blocking: bool) -> Self {
        Self {
            kind: observed.kind,
            route: observed.path(),
            host: managed.claim.host.clone(),
            message,
            is_blocking,
        }
    }
}

/// Adds to a scope what the sync loop would report: the clouds' classes, and the Gateways that have opted in.
pub async fn complete_scope(client: &Client, scope: &mut Scope) -> kube::Result<()> {
    let (classes, gateways) = tokio::try_join!(classes(client), Cache::read(client))?;
    scope.cloud_classes.extend(controller::cloud_classes(&Vec::from_iter(classes.iter().flatten())));
    scope.gateways = gateways.opted_in(scope, |_| true);
    Ok(())
}

/// `verified` has the verified custom hosts of each managed host.
pub async fn inspect(
    client: &Client,
    scope: &Scope,
    verified: &BTreeMap<String, Vec<String>>,
) -> kube::Result<Vec<Obstacle>> {
    let (classes, gateways) = tokio::try_join!(classes(client), Cache::read(client))?;
    // An empty hub id will do. It is used only to recognise our own objects, and those are in their hosts' namespaces.
    let assignment = Assignment { hub: HubId(String::new()), scope: scope.clone(), hub_marker: None };
    let (mut stored, mut foreseen, mut obstacles) = (Vec::new(), Vec::new(), Vec::new());
    for kind in RouteType::ALL {
        with_kind!(kind, K => for route in route_kind::list::<K>(client, kind).await? {
            stored.extend(ObservedRoute::of(&assignment, &route));
            if let Ok(Mutation { route, claim: Some(claim), .. }) = route.mutate(scope) {
                if let Some(message) = route.key_conflict(claim.host.as_str()).filter(|_| claim.certificate) {
                    let route = format!("{}/{}", route.namespace().unwrap_or_default(), route.name_any());
                    obstacles.push(Obstacle { kind, route, host: claim.host, message, is_blocking: false });
                }
                foreseen.extend(ObservedRoute::of(&assignment, &route));
            }
        });
    }
    let rules = Rules::of(stored.iter().map(Box::as_ref), gateways.tenants(scope));
    let hosts =
        Vec::from_iter(foreseen.iter().filter_map(|observed| Some((&**observed, observed.wanted.as_ref()?))));

    for (observed, managed) in &hosts {
        let host = managed.claim.host.as_str();
        let foreign = rules.foreign(observed.namespace(), host, verified.get(host).into_iter().flatten());
        let mut found = Vec::from_iter(foreign.iter().map(|rule| (rule.to_string(), !rule.is_wildcard())));
        found.extend(managed.route.tls_problem.clone().map(|problem| (problem, true)));
        if let Some(companion) = &managed.companion {
            match controller::need(&Vec::from_iter(classes.iter().flatten()), companion.class.as_deref()) {
                Need::Impossible(cause) => found.push((cause, true)),
                _ if classes.is_none() => found.push((UNKNOWN_CONTROLLER.into(), false)),
                _ => {}
            }
        }
        obstacles.extend(
            found.into_iter().map(|(message, blocks)| Obstacle::new(observed, managed, message, blocks)),
        );
    }
    for route in stored.iter().filter(|route| route.attachment.is_some()) {
        // The first host that it shadows stands for all, since the route and the remedy are the same.
        let mut others = hosts.iter().filter(|(observed, _)| observed.namespace() != route.namespace());
        obstacles.extend(others.find_map(|(observed, managed)| {
            let message = gateways::shadows(&gateways, route, &managed.claim.host)?;
            Some(Obstacle::new(observed, managed, message, false))
        }));
    }
    obstacles.extend(splits(&stored, &gateways));
    Ok(obstacles)
}

fn splits(stored: &[Box<ObservedRoute>], gateways: &Cache) -> Vec<Obstacle> {
    let with_addresses = |observed: &ObservedRoute, managed: &Managed| {
        let serving = observed.attachment.as_ref().and_then(|attachment| attachment.serving.as_ref());
        let addresses =
            serving.map_or_else(|| managed.route.addresses.clone(), |(path, _)| gateways.addresses(path));
        Route { addresses, ..managed.route.clone() }
    };
    let hosts =
        stored.iter().flat_map(|observed| observed.managed().map(move |managed| (&**observed, managed)));
    let hosts = Vec::from_iter(
        hosts.map(|(observed, managed)| (observed, managed, with_addresses(observed, managed))),
    );
    let members = hosts.iter().map(|(observed, managed, route)| Member { observed, managed, route });
    let apart = split_hosts::find(members).into_iter().filter(|it| it.is_apart);
    let obstacle = |Yielding { member, split, .. }: Yielding<'_>| {
        Obstacle::new(member.observed, member.managed, split.explain(member.route), split.has_own_paths)
    };
    apart.map(obstacle).collect()
}

/// `None` if the account may not list them.
async fn classes(client: &Client) -> kube::Result<Option<Vec<IngressClass>>> {
    match list(&Api::<IngressClass>::all(client.clone()), ListParams::default()).await {
        Err(error) if client::status_code(&error) == Some(403) => Ok(None),
        listed => listed.map(Some),
    }
}
