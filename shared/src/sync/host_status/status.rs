//! Whether one route's host works in this cluster. The cluster's own facts come first, since they are newer than what
//! the hub has made of them.

use kube::api::ObjectMeta;

use crate::{
    annotation::HEALTH_ENDPOINTS,
    host_naming::Host,
    protocol::{CopyState, Desired, Grant, Report, placement},
    reason::{
        FOREIGN_RULE, HOST_REFUSED, KEY_NOT_COPIED, KEY_PENDING, NOT_ADOPTED, SPLIT_HOST, TLS_NOT_SERVED,
    },
    route::{Cause, KeyState, Route},
    route_type::RouteType,
    scope::Scope,
    sync::{endpoints, observed_route::NEXT_SUFFIX},
};

/// The reasons for which the route also gets a Warning Event, which has the details.
pub(super) const WARNED: [&str; 5] = [HOST_REFUSED, KEY_NOT_COPIED, FOREIGN_RULE, TLS_NOT_SERVED, SPLIT_HOST];

#[derive(Debug)]
pub(super) struct Status {
    pub(super) kind: RouteType,
    /// The route's name, namespace, UID and generation.
    pub(super) route: ObjectMeta,
    pub(super) host: Host,
    pub(super) is_terminating: bool,
    pub(super) follows_endpoints: bool,
    /// `None` until the hub has judged the copy and the endpoints have been read.
    pub(super) state: Option<CopyState>,
}

impl Status {
    /// One for each managed route. A route that is changing its host has that of the new one.
    pub(super) fn of_all(report: &Report, scope: &Scope, desired: &Desired) -> Vec<Self> {
        let mut routes: Vec<&Route> = report.routes.iter().filter(|route| !route.mention).collect();
        // The report has a route's new host right before its old one.
        routes.dedup_by(|old, new| new.uid.strip_suffix(NEXT_SUFFIX) == Some(&old.uid));
        let follows_endpoints = !report.features_off.iter().any(|off| off == endpoints::FORBIDDEN);
        let statuses = routes.into_iter().filter_map(|route| Self::of(route, scope, desired));
        statuses.map(|status| Self { follows_endpoints, ..status }).collect()
    }

    fn of(route: &Route, scope: &Scope, desired: &Desired) -> Option<Self> {
        let host = scope.host_of(&scope.sameness.cluster, route)?;
        let hubs = desired.copies.get(&placement(&route.namespace, &host));
        let state = match (obstacle(route, &host, desired).map(Box::new), hubs) {
            (Some(cause), Some(hubs)) => Some(CopyState { unready: Some(cause), ..hubs.clone() }),
            (Some(cause), None) => Some(CopyState {
                unready: Some(cause.clone()),
                unpublished: Some(cause),
                ..CopyState::default()
            }),
            (None, hubs) => {
                hubs.filter(|hubs| !hubs.untried && !route.awaits_endpoints && !route.awaits_status).cloned()
            }
        };
        let seen = ObjectMeta {
            uid: Some(route.uid.trim_end_matches(NEXT_SUFFIX).into()),
            generation: route.generation,
            name: Some(route.name.clone()),
            namespace: Some(route.namespace.clone()),
            ..ObjectMeta::default()
        };
        Some(Self {
            kind: route.kind,
            route: seen,
            host,
            is_terminating: route.namespace_terminating,
            follows_endpoints: true,
            state,
        })
    }
}

/// What the cluster itself knows to be in the way of a request. A refusal may name another namespace, so its words are
/// left to the Events.
fn obstacle(route: &Route, host: &Host, desired: &Desired) -> Option<Cause> {
    let (kind, placement) = (route.kind, placement(&route.namespace, host));
    let terms = desired.terms.get(&placement);
    let is_verified = |name: &String| terms.is_some_and(|terms| terms.custom_hosts.contains(name));
    let see_events =
        |reason, what: &str| Cause::new(reason, format!("{what}. The {kind}'s Events say more."));
    Some(match (route.key, &route.tls_problem) {
        _ if route.foreign_rules.iter().any(|rule| rule.contests(host, is_verified)) => {
            see_events(FOREIGN_RULE, "Another namespace has a rule for the host in this cluster")
        }
        _ if matches!(desired.grants.get(&placement), Some(Grant::Refused(_))) => see_events(
            HOST_REFUSED,
            "The hub does not give this namespace the host, or its key, in this cluster",
        ),
        (KeyState::Pending, _) => Cause::new(
            KEY_PENDING,
            "It is waiting for its certificate. If that lasts, tell the hub's operator.",
        ),
        (KeyState::Foreign | KeyState::Failed | KeyState::Withheld, _) => {
            see_events(KEY_NOT_COPIED, "The host's TLS Secret cannot be written")
        }
        _ if route.unattached.is_some() && !route.awaits_status => route.unattached.clone()?,
        _ if !route.live => Cause::new(
            NOT_ADOPTED,
            format!("It is waiting to be added to this {kind}. If that lasts, read the {kind}'s Events."),
        ),
        (_, Some(problem)) => {
            Cause::new(TLS_NOT_SERVED, format!("Its certificate is not served: {problem}."))
        }
        _ if route.addresses.is_empty() && (!desired.has_fixed_addresses || kind == RouteType::Service) => {
            Cause::new(
                "NoAddress",
                format!(
                    "It is waiting for the {} controller to put an address into the status. Check that one runs for its class.",
                    if kind.is_of_gateway_api() { "Gateway" } else { kind.as_str() }
                ),
            )
        }
        _ => Cause::new(
            "NoEndpoints",
            format!(
                "No Pod can take a request: {}. Check the backends and their Pods' readiness or, if the application scales \
                 to zero, set {HEALTH_ENDPOINTS} to \"off\".",
                route.no_endpoints.as_ref()?.cause
            ),
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{protocol::Terms, route::ForeignRule, scope::Coverage, steering::NoEndpoints};

    const PLACEMENT: &str = "shop/shop.apps.test";

    fn statuses(routes: &[Route], desired: &Desired) -> Vec<Status> {
        let coverage = Coverage::HubIngress { namespace: "hub".into() };
        let scope = Scope::new("f", "apps.test".parse().unwrap(), coverage);
        Status::of_all(&Report { routes: routes.into(), ..Report::default() }, &scope, desired)
    }

    fn reason(route: &Route, desired: &Desired) -> String {
        let state = statuses(std::slice::from_ref(route), desired).remove(0).state;
        state.map_or("unknown".into(), |state| state.unready.map_or("Ready".into(), |cause| cause.reason))
    }

    fn served() -> (Route, Desired) {
        let (namespace, chosen) = ("shop".into(), Some("shop".into()));
        let route = Route { namespace, chosen, live: true, key: KeyState::Copied, ..Route::default() };
        let copies = [(PLACEMENT.into(), CopyState::default())].into();
        (route, Desired { has_fixed_addresses: true, copies, ..Desired::default() })
    }

    #[test]
    fn a_copy_is_ready_only_once_both_the_cluster_and_the_hub_have_checked_it() {
        let (route, desired) = served();
        assert_eq!(reason(&route, &desired), "Ready");
        assert_eq!(reason(&route, &Desired { copies: [].into(), ..desired.clone() }), "unknown");
        assert_eq!(reason(&Route { awaits_endpoints: true, ..route.clone() }, &desired), "unknown");
        let no_endpoints = Some(NoEndpoints { cause: String::new(), needs_all: false });
        assert_eq!(reason(&Route { no_endpoints, ..route.clone() }, &desired), "NoEndpoints");
        assert_eq!(reason(&Route { key: KeyState::Pending, ..route }, &desired), KEY_PENDING);
    }

    #[test]
    fn a_foreign_rule_for_a_custom_host_counts_once_that_name_is_verified_and_its_namespace_is_not_named() {
        let (mut route, mut desired) = served();
        route.foreign_rules =
            vec![ForeignRule { namespace: "stranger".into(), host: "www.shop.test".into() }];
        assert_eq!(reason(&route, &desired), "Ready");
        let terms = Terms { custom_hosts: vec!["www.shop.test".into()], ..Terms::default() };
        desired.terms.insert(PLACEMENT.into(), terms);
        assert_eq!(reason(&route, &desired), FOREIGN_RULE);
        assert!(!format!("{:?}", statuses(&[route], &desired)).contains("stranger"));
    }

    #[test]
    fn a_route_that_changes_its_host_shows_the_new_one() {
        let (old, desired) = served();
        let new = Route { uid: NEXT_SUFFIX.into(), chosen: Some("new".into()), live: false, ..old.clone() };
        let hosts: Vec<String> =
            statuses(&[new, old], &desired).iter().map(|it| it.host.to_string()).collect();
        assert_eq!(hosts, ["new.apps.test"]);
    }
}
