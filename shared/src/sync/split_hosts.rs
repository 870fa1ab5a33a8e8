//! Finds the routes that share a host in one cluster and may have different load balancers. DNS cannot send a request
//! to the one that has its path, so one is chosen and the other routes yield to it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::{
    diff::{Findings, warning},
    observed_route::{Managed, ObservedRoute},
};
use crate::{
    reason::SPLIT_HOST,
    route::{Route, Split},
    route_kind::{Claim, RouteKind},
    scope::Scope,
};

/// What one route contributes to its host.
#[derive(Debug)]
pub(super) struct Share {
    /// See [`RouteKind::balancer`].
    balancer: String,
    paths: Vec<String>,
    created: Option<Time>,
}

impl Share {
    pub(super) fn of(scope: &Scope, object: &impl RouteKind, claim: &Claim) -> Box<Self> {
        Box::new(Self {
            balancer: object.balancer(scope),
            paths: object.paths_of(claim.host.as_str()),
            created: object.creation_timestamp(),
        })
    }
}

/// One host of one route, with what is known of its addresses.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub(super) observed: &'a ObservedRoute,
    pub(super) managed: &'a Managed,
    pub(super) route: &'a Route,
}

/// A route that yields to the load balancer of `first`.
pub(super) struct Yielding<'a> {
    pub(super) member: Member<'a>,
    first: &'a ObservedRoute,
    pub(super) split: Split,
    /// The two have different addresses now.
    pub(super) is_apart: bool,
}

/// Sets `split` on the reported routes that yield, and warns both sides.
pub(super) fn check<'a>(routes: impl Iterator<Item = &'a ObservedRoute>, findings: &mut Findings) {
    let reported: HashMap<&str, &Route> =
        findings.report.routes.iter().map(|it| (it.uid.as_str(), it)).collect();
    let hosts = routes.flat_map(|observed| observed.managed().map(move |managed| (observed, managed)));
    let members = hosts.filter_map(|(observed, managed)| {
        Some(Member { observed, managed, route: reported.get(managed.route.uid.as_str())? })
    });
    let mut splits: HashMap<String, Split> = HashMap::new();
    for Yielding { member: Member { observed, managed, route }, first, split, is_apart } in find(members) {
        if is_apart {
            let message = format!("{}: {}", managed.claim.host, split.explain(route));
            findings.actions.extend([observed, first].map(|it| warning(it, SPLIT_HOST, message.clone())));
        }
        splits.insert(route.uid.clone(), split);
    }
    for route in &mut findings.report.routes {
        route.split = splits.remove(&route.uid);
    }
}

pub(super) fn find<'a>(members: impl Iterator<Item = Member<'a>>) -> Vec<Yielding<'a>> {
    let mut hosts: HashMap<&str, Vec<(Member<'a>, &Share)>> = HashMap::new();
    // One that waits for a status stays in, or each edit of a route would move DNS to the other load balancer.
    let is_served = |route: &Route| route.live && (route.unattached.is_none() || route.awaits_status);
    for member in members.filter(|member| is_served(member.route)) {
        if let Some(share) = &member.managed.share {
            hosts.entry(&member.managed.placement).or_default().push((member, share));
        }
    }
    let mut found = Vec::new();
    for members in hosts.values().filter(|members| members.len() > 1) {
        // A standby gives way to another load balancer whatever its paths, which is how a host is moved.
        let has_active = members.iter().any(|(member, _)| !member.route.steering.standby);
        let gives_way = |member: &Member<'_>| has_active && member.route.steering.standby;
        let mut paths: BTreeMap<_, BTreeSet<&String>> = BTreeMap::new();
        for (member, share) in members.iter().filter(|(member, _)| !gives_way(member)) {
            // An Ingress and the route of its name are one application, however each spells its paths.
            let twins = members.iter().filter(|(other, _)| other.route.name == member.route.name);
            paths.entry(&share.balancer).or_default().extend(twins.flat_map(|(_, twin)| &twin.paths));
        }
        let all = paths.values().flatten().collect::<BTreeSet<_>>().len();
        let lacks_paths = |share: &Share| paths.get(&share.balancer).is_none_or(|own| own.len() < all);
        let best = members
            .iter()
            .min_by_key(|(member, share)| (gives_way(member), lacks_paths(share), &share.created));
        let Some((first, best)) = best else { continue };
        for (member, share) in members.iter().filter(|(_, it)| it.balancer != best.balancer) {
            let is_served =
                |path: &String| paths.get(&best.balancer).is_some_and(|served| served.contains(path));
            let split = Split {
                yields_to: first.route.name.clone(),
                kind: first.route.kind,
                has_own_paths: !gives_way(member) && !share.paths.iter().all(is_served),
            };
            let is_apart = Split::are_apart(&member.route.addresses, &first.route.addresses);
            found.push(Yielding { member: *member, first: first.observed, split, is_apart });
        }
    }
    found
}
