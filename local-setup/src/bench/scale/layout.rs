//! Which cluster is of which kind, and where each host is.

use std::ops::Range;

use crate::bench::stage::name;

const HOSTS_PER_CLUSTER: usize = 5;
const COPIES: usize = 3;
const PUSHED_ONE_IN: usize = 8;
const REAL_ONE_IN: usize = 1000;
const HANGING_ONE_IN: usize = 10;
/// The name of the Ingress that is in every cluster.
pub(super) const EVERYWHERE: &str = "everywhere";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Pushed, with a real API server.
    Real,
    /// Pushed, with a stand-in for its API server.
    StandIn,
    Agent,
}

/// The clusters are numbered. Host `n` is in cluster `n` and the next two, wrapping around.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) clusters: usize,
}

impl Layout {
    fn kind(self, cluster: usize) -> Kind {
        if !cluster.is_multiple_of(PUSHED_ONE_IN) {
            Kind::Agent
        } else if cluster / PUSHED_ONE_IN < (self.clusters / REAL_ONE_IN).max(1) {
            Kind::Real
        } else {
            Kind::StandIn
        }
    }

    pub(super) fn all(self, kind: Kind) -> impl Iterator<Item = usize> {
        (0..self.clusters).filter(move |cluster| self.kind(*cluster) == kind)
    }

    pub(super) fn hosts(self) -> Range<usize> {
        0..self.clusters * HOSTS_PER_CLUSTER
    }

    pub(super) fn clusters_of(self, host: usize) -> impl Iterator<Item = usize> {
        (host..host + COPIES).map(move |cluster| cluster % self.clusters)
    }

    pub(super) fn ingresses_in(self, cluster: usize) -> impl Iterator<Item = String> {
        let firsts = (0..COPIES).map(move |copy| (cluster + self.clusters - copy) % self.clusters);
        let hosts = firsts.flat_map(move |first| (first..self.hosts().end).step_by(self.clusters));
        hosts.map(name).chain([EVERYWHERE.to_owned()])
    }
}

pub(super) fn cluster_name(cluster: usize) -> String {
    format!("cluster-{cluster}")
}

/// Picks a tenth of the pushed clusters, the first real one among them, and a tenth of the agents.
pub(super) fn hangs(cluster: usize) -> bool {
    let earlier_pushed = cluster.div_ceil(PUSHED_ONE_IN);
    let among_its_like =
        if cluster.is_multiple_of(PUSHED_ONE_IN) { earlier_pushed } else { cluster - earlier_pushed };
    among_its_like.is_multiple_of(HANGING_ONE_IN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_full_fleet_has_500_pushed_clusters_and_a_tenth_of_each_sort_hangs() {
        let layout = Layout { clusters: 4000 };
        let count = |kind| (layout.all(kind).count(), layout.all(kind).filter(|it| hangs(*it)).count());
        assert_eq!([Kind::Real, Kind::StandIn, Kind::Agent].map(count), [(4, 1), (496, 49), (3500, 350)]);
        assert_eq!(layout.hosts().len(), 20_000);
    }

    #[test]
    fn a_cluster_has_the_ingresses_of_exactly_the_hosts_that_are_in_it() {
        let layout = Layout { clusters: 4 };
        for cluster in 0..4 {
            let hosts = layout.hosts().filter(|host| layout.clusters_of(*host).any(|it| it == cluster));
            let mut wanted = Vec::from_iter(hosts.map(name).chain([EVERYWHERE.into()]));
            let mut found = Vec::from_iter(layout.ingresses_in(cluster));
            wanted.sort();
            found.sort();
            assert_eq!(found, wanted);
        }
    }
}
