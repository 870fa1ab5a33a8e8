//! What the sync loop caches of each route.

use kube::{ResourceExt, api::ObjectMeta};

use super::{Assignment, split_hosts::Share};
use crate::{
    gateway::attachment::Attachment,
    host_naming::Host,
    kubernetes::{client, table::Row},
    ownership::Component,
    protocol::{Desired, placement},
    route::{HealthCheck, KeyState, Route},
    route_kind::{
        Claim, Refusal, RouteKind, backends::Backends, companion, held, intent, naming, steering, traffic,
    },
    route_type::RouteType,
    scope::{Coverage, NO_CLASS, Scope},
};

/// While a route changes its host, both hosts are reported. The entry for the new host has this suffix on its UID.
pub(super) const NEXT_SUFFIX: &str = "-next";

#[derive(Debug)]
pub(super) struct ObservedRoute {
    pub(super) kind: RouteType,
    pub(super) seen: ObjectMeta,
    /// The host that the route asks for.
    pub(super) wanted: Option<Managed>,
    /// The old host, which the route serves until it gets the wanted one, and any other names in the zone
    /// that it has rules for.
    pub(super) others: Vec<Managed>,
    /// Whether the webhook would change the route, which then needs to be adopted.
    pub(super) stale: bool,
    /// The route's class, if it is waiting for its first host.
    pub(super) new_in_class: Option<String>,
    /// The reason and message of an Event: why the webhook would have refused the route, or left it without a host.
    pub(super) complaint: Option<(&'static str, String)>,
    /// The hosts of all its rules. Unmanaged routes have this too, since any route may name another namespace's host.
    pub(super) rule_hosts: Vec<String>,
    pub(super) matches_any_host: bool,
    /// Set if this is a companion of ours.
    pub(super) companion: Option<companion::Found>,
    pub(super) attachment: Option<Box<Attachment>>,
}

#[derive(Debug)]
pub(super) struct Managed {
    pub(super) claim: Claim,
    pub(super) placement: String,
    pub(super) route: Route,
    pub(super) backends: Backends,
    pub(super) companion: Option<companion::Wanted>,
    pub(super) share: Option<Box<Share>>,
}

impl ObservedRoute {
    /// Returns `None` for a route that the sync loop can ignore.
    pub(super) fn of(assignment: &Assignment, object: &impl RouteKind) -> Option<Box<Self>> {
        let scope = &*held::scope_of(&assignment.scope, object);
        let is_companion = assignment.hub.owns_component(Component::Companion, object.meta())
            && client::is_written_by_us(object.meta());
        let companion = is_companion.then(|| object.read_companion()).flatten();
        let kind = object.route_type();
        let (claim, stale, complaint) = match object.mutate(scope) {
            _ if object.is_terminating() || companion.is_some() => (None, false, None),
            Ok(mutation) => {
                let is_left_alone = !kind.is_ingress() && mutation.claim.is_none() && intent::opts_in(object);
                let cause = mutation.warnings.first().filter(|_| is_left_alone);
                (
                    mutation.claim.clone(),
                    !mutation.patch(object).is_empty(),
                    cause.map(|it| ("NotManaged", it.clone())),
                )
            }
            Err(refusal @ Refusal::Denied { .. }) => (None, false, Some(("Invalid", refusal.to_string()))),
            Err(refusal) => (object.current_claim(scope), false, Some(("Invalid", refusal.to_string()))),
        };
        let former = claim
            .as_ref()
            .and_then(|claim| object.current_claim(scope).filter(|former| former.host != claim.host));
        let claimed: Vec<&str> = claim.iter().chain(&former).map(|claim| claim.host.as_str()).collect();
        let mut others = if companion.is_some() { Vec::new() } else { mentions(scope, object, &claimed) };
        let mut wanted = claim.map(|claim| Managed::new(scope, object, claim));
        if let (Some(wanted), Some(former)) = (&mut wanted, former) {
            // The old host keeps the plain UID, because the hub stores its state (such as the last addresses) by UID.
            wanted.route.uid.push_str(NEXT_SUFFIX);
            others.push(Managed::new(scope, object, former));
        }
        let is_new = kind.is_ingress() && stale && object.current_host(scope).is_none();
        let new_in_class = is_new.then(|| object.class().unwrap_or(NO_CLASS).into());
        let seen = client::identity(object.meta());
        let rule_hosts: Vec<String> = object.rule_hosts().map(Into::into).collect();
        let attachment = object.attachment(scope).map(Box::new);
        let is_of_interest = complaint.is_some() || companion.is_some() || attachment.is_some();
        (wanted.is_some() || stale || !rule_hosts.is_empty() || is_of_interest).then(|| {
            let matches_any_host = object.matches_any_host();
            Box::new(Self {
                kind,
                seen,
                wanted,
                others,
                stale,
                new_in_class,
                complaint,
                attachment,
                rule_hosts,
                matches_any_host,
                companion,
            })
        })
    }

    /// [`Self::of`], as a row for the sync loop's cache.
    pub(super) fn row(assignment: &Assignment, object: &impl RouteKind) -> Row<Box<Self>> {
        Row::new(object.meta(), Self::of(assignment, object))
    }

    pub(super) fn namespace(&self) -> &str {
        self.seen.namespace.as_deref().unwrap_or_default()
    }

    pub(super) fn name(&self) -> &str {
        self.seen.name.as_deref().unwrap_or_default()
    }

    pub(super) fn path(&self) -> String {
        format!("{}/{}", self.namespace(), self.name())
    }

    pub(super) fn managed(&self) -> impl Iterator<Item = &Managed> {
        self.wanted.iter().chain(&self.others)
    }
}

impl Managed {
    fn new(scope: &Scope, object: &impl RouteKind, claim: Claim) -> Self {
        let route = route(scope, object, &claim);
        let companion =
            claim.certificate.then(|| object.companion(scope, &claim.host)).flatten().map(|it| it.wanted);
        let backends = Backends::of(object, claim.host.as_str());
        let share = Some(Share::of(scope, object, &claim));
        Self { placement: placement(&route.namespace, &claim.host), route, backends, claim, companion, share }
    }

    /// The same host in the zone where the hub has it, if that is not where a new one would go.
    pub(super) fn in_granted_zone(&self, scope: &Scope, desired: &Desired) -> Option<Self> {
        if !self.route.zone_is_open || desired.grants.contains_key(&self.placement) {
            return None;
        }
        scope.domains().find_map(|zone| {
            let host = zone.adopt(&self.claim.host);
            let placement = placement(&self.route.namespace, &host);
            desired.grants.contains_key(&placement).then(|| Self {
                claim: Claim { host, ..self.claim.clone() },
                placement,
                route: Route {
                    zone: Some(zone.clone()).filter(|it| *it != scope.zone),
                    ..self.route.clone()
                },
                backends: self.backends.clone(),
                companion: None,
                share: None,
            })
        })
    }

    /// The `namespace/name` of the companion that the route may need.
    pub(super) fn companion_path(&self) -> Option<String> {
        Some(format!("{}/{}", self.route.namespace, self.companion.as_ref()?.name))
    }
}

/// The route's rules for other names in a zone that a namespace could choose as its host. They are reported so that
/// such a name is not given to another namespace, whose certificate the controller would then use for these rules.
fn mentions(scope: &Scope, object: &impl RouteKind, claimed: &[&str]) -> Vec<Managed> {
    if matches!(scope.coverage, Coverage::HubIngress { .. }) {
        return Vec::new();
    }
    let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
    let ruled = object
        .names()
        .into_iter()
        .filter(|name| name.contains('.') && !claimed.contains(name) && object.has_rule_for(name));
    let choosable = ruled.filter_map(|name| scope.chosen_host(name).ok());
    let mention = |(number, host): (usize, Host)| {
        let chosen = Some(scope.choice_of(&host));
        let route = Route {
            kind: object.route_type(),
            namespace: namespace.clone(),
            name: name.clone(),
            uid: format!("{}-{number}", object.uid().unwrap_or_default()),
            chosen: chosen.clone(),
            mention: true,
            key: KeyState::NotNeeded,
            ..Route::default()
        };
        Managed {
            placement: placement(&namespace, &host),
            claim: Claim { host, chosen, certificate: false },
            route,
            backends: Backends::default(),
            companion: None,
            share: None,
        }
    };
    choosable.enumerate().map(mention).collect()
}

/// What the object itself says. The diff and the hub fill in the other fields.
fn route(scope: &Scope, object: &impl RouteKind, claim: &Claim) -> Route {
    let host = claim.host.as_str();
    Route {
        kind: object.route_type(),
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
        uid: object.uid().unwrap_or_default(),
        chosen: claim.chosen.clone(),
        zone: scope.zone_of(host).filter(|zone| claim.chosen.is_none() && **zone != scope.zone).cloned(),
        zone_is_open: naming::is_zone_open(scope, object),
        isolated: scope.sameness.place(&object.namespace().unwrap_or_default()).is_isolated(),
        live: object.is_live(scope, claim),
        key: if claim.certificate { KeyState::Pending } else { KeyState::NotNeeded },
        addresses: object.addresses(),
        health: traffic::health_check(object)
            // A mistyped annotation may have been meant to turn a Service's probe off.
            .unwrap_or_else(|_| {
                Some(HealthCheck { off: true, ..object.usual_check() }).filter(|it| it.silent)
            })
            .or_else(|| (!claim.certificate).then(HealthCheck::default)),
        steering: steering::of(object, &scope.sameness.cluster),
        generation: object.meta().generation,
        custom_hosts: traffic::custom_hosts(scope, object),
        shared_with: traffic::shared_with(object).unwrap_or_default(),
        tls_problem: object.tls_problem(host).filter(|_| claim.certificate),
        ..Route::default()
    }
}
