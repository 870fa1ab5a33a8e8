//! The watches of a cluster's routes. The cache holds what one assignment makes of each route, so a new assignment needs
//! a new list, unless it would make the same of all of them.

use std::{collections::HashSet, sync::Arc};

use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use kube::{Client, ResourceExt};
use parking_lot::Mutex;

use super::{
    Assignment, Failure, Update,
    observed_route::ObservedRoute,
    optional_kind::{self, Seen, Served},
};
use crate::{
    gateway::Gateways,
    kubernetes::{
        table::Change,
        watch::{changes, everything},
    },
    route_kind::{RouteKind, intent},
    route_type::RouteType,
    sameness::{Place, Sameness},
    scope::{Coverage, Scope},
    with_kind,
};

/// The watch of one kind.
pub(super) struct RouteWatch {
    pub(super) kind: RouteType,
    pub(super) updates: BoxStream<'static, Result<Update, Failure>>,
    reader: Arc<Mutex<Reader>>,
}

struct Reader {
    assignment: Arc<Assignment>,
    /// The namespaces of all routes read so far. The cache cannot tell: it lacks the routes that are of no interest, or
    /// in an unfinished list.
    namespaces: HashSet<String>,
}

impl RouteWatch {
    pub(super) fn start(
        client: &Client,
        assignment: &Arc<Assignment>,
        kind: RouteType,
        served: &Served,
    ) -> Self {
        let reader =
            Arc::new(Mutex::new(Reader { assignment: Arc::clone(assignment), namespaces: HashSet::new() }));
        let namespace = match &assignment.scope.coverage {
            Coverage::Workloads { .. } => None,
            Coverage::HubIngress { namespace } => Some(namespace.clone()),
        };
        let is_for_hub = namespace.is_some();
        let (client, shared) = (client.clone(), Arc::clone(&reader));
        let start = move || with_kind!(kind, K => observe::<K>(&client, kind, namespace.as_deref(), Arc::clone(&shared)).boxed());
        let seen = match kind {
            RouteType::Ingress => {
                start().map_ok(Seen::Change).map_err(Failure::to("watch Ingresses")).boxed()
            }
            _ if is_for_hub => stream::iter([Ok(Seen::Absent)]).boxed(),
            _ => {
                let custom = kind.is_of_gateway_api().then(|| (kind.as_str(), served.clone()));
                optional_kind::follow(start, custom).map(Ok).boxed()
            }
        };
        Self { kind, updates: seen.map_ok(move |seen| Update::Route(kind, seen)).boxed(), reader }
    }

    /// Reads further routes under `next`. Returns whether those read so far are still right.
    pub(super) fn reassign(&self, next: &Arc<Assignment>) -> bool {
        let mut reader = self.reader.lock();
        let former = std::mem::replace(&mut reader.assignment, Arc::clone(next));
        let (was, is) = (&former.scope, &next.scope);
        reader.namespaces.is_empty()
            || ((!self.kind.is_of_gateway_api() || was.gateways == is.gateways)
                && treat_alike(was, is, reader.namespaces.iter().map(String::as_str)))
    }
}

fn observe<K: RouteKind>(
    client: &Client,
    kind: RouteType,
    namespace: Option<&str>,
    reader: Arc<Mutex<Reader>>,
) -> impl Stream<Item = kube::Result<Change<Box<ObservedRoute>>>> + use<K> {
    changes(K::api(client, kind, namespace), everything(), move |route| {
        // No assignment makes anything of the many Services that do not opt in.
        if kind == RouteType::Service && !intent::opts_in(&route) {
            return None;
        }
        let mut reader = reader.lock();
        reader.namespaces.extend(route.namespace());
        ObservedRoute::of(&reader.assignment, &route)
    })
}

/// Whether the watches of every other kind can go on.
pub(super) fn only_routes_differ(former: &Assignment, next: &Assignment) -> bool {
    let (was, is) = (&former.scope, &next.scope);
    let covers_workloads = |scope: &Scope| matches!(scope.coverage, Coverage::Workloads { .. });
    (&former.hub, &former.hub_marker, &was.instance, &was.zone, &was.sameness.cluster)
        == (&next.hub, &next.hub_marker, &is.instance, &is.zone, &is.sameness.cluster)
        // The admission policy names them.
        && was.domains().eq(is.domains())
        && (was.coverage == is.coverage || (covers_workloads(was) && covers_workloads(is)))
}

fn treat_alike<'a>(was: &Scope, is: &Scope, mut namespaces: impl Iterator<Item = &'a str>) -> bool {
    let without_policies = |scope: &Scope| Scope {
        sameness: Sameness { rules: Vec::new(), ..scope.sameness.clone() },
        gateways: Gateways::new(),
        ..scope.clone()
    };
    without_policies(was) == without_policies(is)
        && namespaces.all(|namespace| match (was.sameness.place(namespace), is.sameness.place(namespace)) {
            // What a namespace gets inside the fleet is the hub's matter, and arrives as grants.
            (Place::Inside { .. }, Place::Inside { .. }) => true,
            (was, is) => was == is,
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sameness::{Aspect, Outside, Rule};

    fn scope(rule: Option<(Option<Vec<Aspect>>, Outside)>) -> Scope {
        let rules = rule.into_iter().map(|(aspects, outside)| Rule {
            policy: "shops".into(),
            namespaces: vec!["shop-*".into()],
            aspects,
            outside,
        });
        let coverage = Coverage::Workloads { namespaces: Vec::new(), classes: Vec::new() };
        Scope {
            sameness: Sameness { rules: rules.collect(), ..Sameness::default() },
            ..Scope::new("fleetgate", "apps.test".parse().unwrap(), coverage)
        }
    }

    #[test]
    fn routes_are_listed_again_only_for_a_change_that_reaches_one() {
        let (open, selected) = (scope(None), scope(Some((Some(vec![Aspect::Traffic]), Outside::Deny))));
        let (denied, ignored) = (scope(Some((None, Outside::Deny))), scope(Some((None, Outside::Ignore))));
        let mut held = denied.clone();
        held.sameness.held.insert("mark".into());
        let cloud = Scope { cloud_classes: ["edge".into()].into(), ..open.clone() };
        for (was, is, namespace, alike) in [
            (&open, &selected, "shop-eu", true),
            (&open, &denied, "blog", true),
            (&open, &denied, "shop-eu", false),
            (&ignored, &open, "shop-eu", false),
            (&ignored, &denied, "shop-eu", false),
            (&held, &denied, "shop-eu", false),
            (&open, &cloud, "blog", false),
        ] {
            assert_eq!(treat_alike(was, is, [namespace].into_iter()), alike, "{was:?} {is:?} {namespace}");
        }
    }
}
