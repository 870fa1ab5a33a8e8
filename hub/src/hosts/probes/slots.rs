//! Bounds the probes in flight.
//!
//! A probe of a frozen server holds its slot for seconds. So targets whose last probe was slow have slots of their
//! own, and no address gets more than a part of the slots for HTTP. TCP probes, each of which decides for all hosts at
//! an address, never wait for HTTP probes.

use std::{net::SocketAddr, sync::Arc};

use dashmap::DashMap;
use plan::answer::health::Target;
use tokio::sync::{Semaphore, SemaphorePermit};

const MOST_TCP: usize = 8192;
/// Fewer, because each holds the buffers of TLS and HTTP.
const MOST_HTTP: usize = 1024;
const MOST_AT_AN_ADDRESS: usize = 128;

/// The slots for quick targets, and as many for slow ones.
struct Pools([Semaphore; 2]);

impl Pools {
    fn new(size: usize) -> Self {
        Self([Semaphore::new(size.max(1)), Semaphore::new(size.max(1))])
    }

    async fn enter(&self, is_slow: bool) -> Option<SemaphorePermit<'_>> {
        self.0[usize::from(is_slow)].acquire().await.ok()
    }
}

pub(super) struct Slots {
    tcp: Pools,
    http: Pools,
    at_an_address: usize,
    addresses: DashMap<SocketAddr, Arc<Pools>>,
}

/// Where one target waits for its slots.
pub(super) struct Queue<'a> {
    slots: &'a Slots,
    address: SocketAddr,
    /// `None` for a TCP probe.
    at_address: Option<Arc<Pools>>,
}

impl Slots {
    /// All probes together take at most half of `open_files`.
    pub(super) fn new(open_files: Option<u64>) -> Self {
        let eighth = open_files.and_then(|limit| usize::try_from(limit / 8).ok()).unwrap_or(usize::MAX);
        Self {
            tcp: Pools::new(eighth.min(MOST_TCP)),
            http: Pools::new(eighth.min(MOST_HTTP)),
            at_an_address: (eighth / 4).min(MOST_AT_AN_ADDRESS),
            addresses: DashMap::new(),
        }
    }

    pub(super) fn queue(&self, target: &Target) -> Queue<'_> {
        let new = || Arc::new(Pools::new(self.at_an_address));
        let shared = || Arc::clone(&self.addresses.entry(target.address).or_insert_with(new));
        Queue { slots: self, address: target.address, at_address: target.request.is_some().then(shared) }
    }
}

impl Queue<'_> {
    /// A slot for one more connection of a TCP probe that is turning out slow, if one is free.
    pub(super) fn spare(&self) -> Option<SemaphorePermit<'_>> {
        self.slots.tcp.0[usize::from(true)].try_acquire().ok()
    }

    pub(super) async fn enter(&self, is_slow: bool) -> [Option<SemaphorePermit<'_>>; 2] {
        match &self.at_address {
            Some(pools) => [pools.enter(is_slow).await, self.slots.http.enter(is_slow).await],
            None => [None, self.slots.tcp.enter(is_slow).await],
        }
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        self.at_address = None;
        self.slots.addresses.remove_if(&self.address, |_, pools| Arc::strong_count(pools) == 1);
    }
}

#[cfg(test)]
mod tests {
    use fleetgate_shared::host_naming::Zone;
    use futures::FutureExt;
    use plan::answer::health::Request;

    use super::*;

    fn queue(slots: &Slots, address: u8, is_http: bool) -> Queue<'_> {
        let host = "apps.test".parse::<Zone>().unwrap().derived_host(Default::default(), "shop", "echo");
        let request = is_http.then(|| Request { host, path: "/".into(), plain: false });
        slots.queue(&Target::new(([127, 0, 0, address], 443).into(), request))
    }

    /// Takes every slot that the queue can get.
    fn fill<'a>(queue: &'a Queue<'_>, is_slow: bool) -> Vec<[Option<SemaphorePermit<'a>>; 2]> {
        std::iter::from_fn(|| queue.enter(is_slow).now_or_never()).collect()
    }

    #[test]
    fn frozen_servers_leave_slots_for_the_others_and_files_for_the_rest_of_the_process() {
        let slots = Slots::new(Some(256));
        let frozen: Vec<Queue<'_>> = (1..=20).map(|address| queue(&slots, address, true)).collect();
        let (other, tcp) = (queue(&slots, 99, true), queue(&slots, 1, false));

        let just_frozen = fill(&frozen[0], false);
        let long_frozen: Vec<_> = frozen.iter().flat_map(|queue| fill(queue, true)).collect();
        assert_eq!((just_frozen.len(), long_frozen.len()), (8, 32));
        assert_eq!(fill(&other, false).len(), 8);
        assert_eq!([fill(&tcp, false), fill(&tcp, true)].map(|held| held.len()), [32, 32]);
    }

    #[test]
    fn an_address_is_forgotten_with_its_last_target() {
        let slots = Slots::new(None);
        let (first, second) = (queue(&slots, 1, true), queue(&slots, 1, true));
        drop(first);
        assert_eq!(slots.addresses.len(), 1);
        drop(second);
        assert!(slots.addresses.is_empty());
    }
}
