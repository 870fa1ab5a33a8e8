//! Picks the addresses for one query from an answer.

use std::net::IpAddr;

use super::{
    Answer,
    nearest::{Nearest, Published},
};

/// The inputs that differ from one DNS query to the next.
#[derive(Clone, Copy)]
pub struct Client {
    pub wants_ipv6: bool,
    /// A random number, which picks a cluster when the weights differ.
    pub draw: u64,
}

impl Answer {
    /// The addresses for one query, if every client gets the same clusters.
    pub fn addresses_for(&self, client: Client) -> Vec<IpAddr> {
        pick(|| self.published(), client)
    }
}

impl Nearest<'_> {
    /// The addresses for one query. Weights act among the nearest clusters alone.
    pub fn addresses_for(&self, client: Client) -> Vec<IpAddr> {
        pick(|| self.clusters.iter().copied(), client)
    }
}

/// With equal weights, the addresses of every cluster. Otherwise one cluster is drawn by weight, since resolvers
/// reorder addresses and so the order cannot express a preference.
fn pick<'a, I: Iterator<Item = Published<'a>>>(clusters: impl Fn() -> I, client: Client) -> Vec<IpAddr> {
    let of_family = |address: &IpAddr| address.is_ipv6() == client.wants_ipv6;
    let clusters = || clusters().filter(|(_, addresses, _)| addresses.iter().any(of_family));
    let weights = clusters().map(|(.., weight)| u64::from(weight));
    let (lightest, heaviest, sum) =
        weights.fold((u64::MAX, 0, 0), |(min, max, sum), it| (min.min(it), max.max(it), sum + it));
    if lightest >= heaviest {
        let mut all =
            Vec::from_iter(clusters().flat_map(|(_, addresses, _)| addresses).copied().filter(of_family));
        // Clusters may share a load balancer.
        all.sort_unstable();
        all.dedup();
        return all;
    }
    let (draw, mut passed) = (client.draw % sum, 0);
    let drawn = clusters().find(|(.., weight)| {
        passed += u64::from(*weight);
        draw < passed
    });
    drawn.into_iter().flat_map(|(_, addresses, _)| addresses).copied().filter(of_family).collect()
}
