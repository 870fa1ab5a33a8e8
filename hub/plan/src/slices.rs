//! How a cluster's routes are split into RouteSlices.

use std::collections::{BTreeMap, BTreeSet, HashMap};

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

/// Slices per cluster. A change rewrites only one, and each holds about 4,000 routes within etcd's limit of 1.5 MB.
const BUCKETS: usize = 8;
/// A route's slice depends on its object's UID without the suffix. When one route of an object gives way to another,
/// one write then does both, and no replica sees the host unused in between.
const UID_LENGTH: usize = 36;

/// What the names of all of a cluster's slices start with.
pub fn prefix(cluster: &str) -> String {
    let readable: String =
        cluster.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(40).collect();
    format!("{}-{}-", readable.trim_matches('-'), digest::of(&[cluster.as_bytes()]))
}

/// The names that the cluster's slices can have.
pub fn names(cluster: &str) -> impl Iterator<Item = String> + use<> {
    let prefix = prefix(cluster);
    (0..BUCKETS).map(move |bucket| format!("{prefix}{bucket}"))
}

/// Splits the reported routes into slices, keyed by the slice's name. Empty slices are left out. The stored
/// routes of an `unread` kind stay as they are.
pub fn fill<'a>(
    cluster: &str,
    reported: &[Route],
    unread: &BTreeSet<RouteType>,
    stored: impl Iterator<Item = &'a Route>,
    now: Timestamp,
) -> BTreeMap<String, Vec<Route>> {
    let (kept, stored): (Vec<&Route>, Vec<&Route>) = stored.partition(|route| unread.contains(&route.kind));
    let stored: HashMap<&str, &Route> = stored.into_iter().map(|route| (route.uid.as_str(), route)).collect();
    let mut buckets: BTreeMap<usize, Vec<Route>> = BTreeMap::new();
    let read = reported.iter().filter(|route| !unread.contains(&route.kind));
    let read = read.map(|route| {
        let stored = stored.get(route.uid.as_str()).copied();
        let mut route = with_memory(route, stored, now);
        // The report cannot say that a route yields to one that it lacks.
        route.split =
            stored.and_then(|it| it.split.clone()).filter(|it| unread.contains(&it.kind)).or(route.split);
        route
    });
    for route in read.chain(kept.into_iter().cloned()) {
        let bucket = route.uid.bytes().take(UID_LENGTH).map(usize::from).sum::<usize>() % BUCKETS;
        buckets.entry(bucket).or_default().push(route);
    }
    // In the order of a report, so that it costs no write when a kind cannot be read for a while.
    buckets.values_mut().for_each(|routes| routes.sort_by_key(|route| route.kind));
    let prefix = prefix(cluster);
    buckets.into_iter().map(|(bucket, routes)| (format!("{prefix}{bucket}"), routes)).collect()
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
    for route in slice.spec.routes.iter_mut().filter(is_in_default_zone) {
        (route.live, route.key_digest, route.key_missing_since) = (false, None, None);
        if route.key == KeyState::Copied {
            route.key = KeyState::Pending;
        }
    }
    Some(slice)
}
