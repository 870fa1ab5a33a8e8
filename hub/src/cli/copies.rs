//! Which clusters still serve a key that has been replaced.

use std::collections::{BTreeSet, HashSet};

use fleetgate_shared::{
    api::{DNSRecord, RouteSlice},
    host_naming::Host,
    route::Route,
};

use super::Hub;

/// Each host with a cluster that is in its answer, and whose copy of its key `is_old`.
pub(super) async fn served(
    hub: &Hub,
    is_old: impl Fn(&Host, &Route) -> bool,
) -> anyhow::Result<BTreeSet<(Host, String)>> {
    let (profile, records, slices) =
        tokio::try_join!(hub.profile(), hub.list::<DNSRecord>(), hub.list::<RouteSlice>())?;
    let published = published(&records);
    let routes = slices
        .iter()
        .flat_map(|RouteSlice { spec, .. }| spec.routes.iter().map(|route| (&spec.cluster, route)));
    let old = routes.filter_map(|(cluster, route)| {
        let host = profile.scope.host_of(cluster, route)?;
        (published.contains(&(host.as_str(), cluster.as_str())) && is_old(&host, route))
            .then(|| (host, cluster.clone()))
    });
    Ok(old.collect())
}

/// Each host with each cluster that is in its answer.
pub(super) fn published(records: &[DNSRecord]) -> HashSet<(&str, &str)> {
    let pairs = records.iter().flat_map(|record| {
        let host = record.metadata.name.as_deref().unwrap_or_default();
        record.spec.endpoints.iter().map(move |endpoint| (host, endpoint.set_identifier.as_str()))
    });
    pairs.collect()
}
