//! How a cluster's routes are split into RouteSlices.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use model::{
    api::RouteSlice,
    digest,
    host_naming::Zone,
    route::{KeyState, Route},
    route_type::RouteType,
    steering::NoEndpoints,
};

/// Slices per cluster. Each can hold about 4,000 routes within etcd's limit of 1.5 MB.
const MAX_SLICES: usize = u32::BITS as usize;
/// A change rewrites its whole slice, so a slice takes only this many objects while the cluster can start another.
const OBJECTS_PER_SLICE: usize = 32;

/// What the names of all of a cluster's slices start with.
pub fn prefix(cluster: &str) -> String {
    let readable: String =
        cluster.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(40).collect();
    format!("{}-{}-", readable.trim_matches('-'), digest::of(&[cluster.as_bytes()]))
}

/// The names that the cluster's slices can have.
pub fn names(cluster: &str) -> impl Iterator<Item = String> + use<> {
    let prefix = prefix(cluster);
    (0..MAX_SLICES).map(move |number| format!("{prefix}{number}"))
}

/// The position of a slice's name among its cluster's [`names`].
pub(crate) fn number(name: &str) -> Option<usize> {
    name.rsplit_once('-')?.1.parse().ok().filter(|number| *number < MAX_SLICES)
}

/// The routes to store after a report. The stored routes of an `unread` kind stay as they are.
pub fn merge<'a>(
    reported: &[Route],
    unread: &BTreeSet<RouteType>,
    stored: impl Iterator<Item = &'a Route>,
    now: Timestamp,
) -> Vec<Route> {
    let (mut kept, stored): (Vec<&Route>, Vec<&Route>) = stored.partition(|it| unread.contains(&it.kind));
    let mut seen = HashSet::new();
    kept.retain(|route| seen.insert(&route.uid));
    let stored: HashMap<&str, &Route> = stored.into_iter().map(|route| (route.uid.as_str(), route)).collect();
    let read = reported.iter().filter(|route| !unread.contains(&route.kind));
    let read = read.map(|route| {
        let stored = stored.get(route.uid.as_str()).copied();
        let mut route = with_memory(route, stored, now);
        // The report cannot say that a route yields to one that it lacks.
        route.split =
            stored.and_then(|it| it.split.clone()).filter(|it| unread.contains(&it.kind)).or(route.split);
        route
    });
    let mut routes: Vec<Route> = read.chain(kept.into_iter().cloned()).collect();
    // In the order of a report, so that it costs no write when a kind cannot be read for a while.
    routes.sort_by_key(|route| route.kind);
    routes
}

/// Splits the routes into slices, keyed by the slice's name. Empty slices are left out.
///
/// An object stays in the slice that holds it, with all its routes. When one gives way to another, one write then does
/// both, and no replica sees the host unused in between. New objects fill the first slice with room, so a small cluster
/// has one slice, and a burst rewrites few. They avoid the `missing` slices, which are written last. One of those whose
/// content is unknown gets none at all, so that it can stay missing.
pub fn split<'a>(
    cluster: &str,
    routes: Vec<Route>,
    stored: impl Iterator<Item = &'a RouteSlice>,
    missing: &BTreeSet<String>,
) -> BTreeMap<String, Vec<Arc<Route>>> {
    fn object(route: &Route) -> (RouteType, &str, &str) {
        (route.kind, &route.namespace, &route.name)
    }
    let (mut holders, mut known) = (HashMap::new(), Vec::new());
    for slice in stored {
        let Some(number) = slice.metadata.name.as_deref().and_then(number) else { continue };
        known.push(number);
        // Two replicas may have put a new object into different slices. All then agree on which one keeps it.
        for route in &slice.spec.routes {
            holders.entry(object(route)).and_modify(|it| *it = number.min(*it)).or_insert(number);
        }
    }
    let (mut sizes, mut places) = ([0; MAX_SLICES], HashMap::new());
    for (object, number) in routes.iter().map(object).filter_map(|it| Some((it, *holders.get(&it)?))) {
        sizes[number] += usize::from(places.insert(object, number).is_none());
    }
    let missing: Vec<usize> = missing.iter().filter_map(|name| number(name)).collect();
    let spared = missing.iter().find(|number| !known.contains(number));
    let mut place_new = || {
        let rank =
            |it: &usize| (spared == Some(it), sizes[*it].max(OBJECTS_PER_SLICE - 1), missing.contains(it));
        let number = (0..MAX_SLICES).min_by_key(rank).unwrap_or(0);
        sizes[number] += 1;
        number
    };
    let numbers: Vec<usize> =
        routes.iter().map(|route| *places.entry(object(route)).or_insert_with(&mut place_new)).collect();
    let mut slices: BTreeMap<usize, Vec<Arc<Route>>> = BTreeMap::new();
    for (route, number) in routes.into_iter().zip(numbers) {
        slices.entry(number).or_default().push(Arc::new(route));
    }
    let prefix = prefix(cluster);
    slices.into_iter().map(|(number, routes)| (format!("{prefix}{number}"), routes)).collect()
}

fn with_memory(reported: &Route, stored: Option<&Route>, now: Timestamp) -> Route {
    // Rules for the Ingress's custom hosts are ignored here: the name may be unverified, and then they contest nothing.
    let mut rules = reported.foreign_rules.iter();
    let always_contested = rules
        .any(|rule| !rule.is_wildcard() && !reported.custom_hosts.contains(&rule.host))
        && stored.is_none_or(|stored| stored.always_contested);
    let mut route = Route {
        generation: None,
        zone_is_open: false,
        emptied_at: None,
        key_missing_since: None,
        always_contested,
        ..reported.clone()
    };
    // A restarted sync loop changes nothing, and a new copy gets no traffic from others before it has been checked.
    if std::mem::take(&mut route.awaits_endpoints) {
        let unread =
            || Some(NoEndpoints { cause: "its endpoints have not been read yet".into(), needs_all: false });
        route.no_endpoints = stored.filter(|it| it.live).map_or_else(unread, |it| it.no_endpoints.clone());
    }
    let awaits_status = std::mem::take(&mut route.awaits_status);
    let Some(stored) = stored else { return route };
    let is_same_host =
        (&route.chosen, &route.zone, route.isolated) == (&stored.chosen, &stored.zone, stored.isolated);
    if awaits_status && is_same_host {
        route.unattached.clone_from(&stored.unattached);
    }
    if is_same_host && matches!(route.key, KeyState::Pending | KeyState::Failed | KeyState::Foreign) {
        route.key_missing_since =
            stored.key_missing_since.clone().or((stored.key == KeyState::Copied).then_some(Time(now)));
    }
    if route.addresses.is_empty() && !stored.addresses.is_empty() {
        route.addresses.clone_from(&stored.addresses);
        route.emptied_at = stored.emptied_at.clone().or(Some(Time(now)));
    }
    // Keep the stored key state when a report says `Pending`. A deleted copy is restored within moments, and
    // a restarted sync loop has not tried its writes yet. The planner gives up on one that stays away.
    if route.key == KeyState::Pending && is_same_host && stored.key != KeyState::NotNeeded {
        route.key = stored.key;
    }
    route
}

/// On a RouteSlice: the zone for which its cluster reported. A route does not name its zone.
pub const ZONE_ANNOTATION: &str = "fleetgate.dev/reported-for";

/// What a slice that was reported for another zone says about `zone`: the cluster asks for the same labels, and has
/// neither their rules nor their keys. `None` if the slice is of `zone`.
pub fn carried_into(zone: &Zone, slice: &RouteSlice) -> Option<RouteSlice> {
    slice
        .metadata
        .annotations
        .as_ref()?
        .get(ZONE_ANNOTATION)
        .filter(|reported| *reported != zone.as_str())?;
    let mut slice = slice.clone();
    let is_in_default_zone =
        |it: &&mut Route| it.zone.is_none() && !it.chosen.iter().any(|it| it.contains('.'));
    for route in slice.spec.routes.iter_mut().map(Arc::make_mut).filter(is_in_default_zone) {
        (route.live, route.key_digest, route.key_missing_since) = (false, None, None);
        if route.key == KeyState::Copied {
            route.key = KeyState::Pending;
        }
    }
    Some(slice)
}
