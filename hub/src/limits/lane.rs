//! Memory that callers wait for in turn, for work that cannot be taken back once it has begun.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// One caller may hold or queue for `1 / PARTS` of a lane. Work that needs more than that is let in one piece at a time.
const PARTS: usize = 4;

pub(super) struct Lane {
    size: usize,
    all: Arc<Semaphore>,
    parts: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// Keep it for as long as the memory that it stands for.
pub(crate) struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Lane {
    pub(super) fn new(size: usize) -> Self {
        Self { size, all: Arc::new(Semaphore::new(size)), parts: Mutex::default() }
    }

    /// `None` if the lane could never hold that much.
    pub(super) async fn turn(&self, caller: &str, bytes: usize) -> Option<Turn> {
        let permits = |bytes: usize| u32::try_from(bytes).ok();
        let all = permits(bytes).filter(|_| bytes <= self.size)?;
        // A caller's backlog waits for its own part, and so is not ahead of others in the common queue.
        let own =
            self.part_of(caller).acquire_many_owned(permits(bytes.min(self.size / PARTS))?).await.ok()?;
        Some(Turn { _permits: [own, Arc::clone(&self.all).acquire_many_owned(all).await.ok()?] })
    }

    fn part_of(&self, caller: &str) -> Arc<Semaphore> {
        let mut parts = self.parts.lock();
        if let Some(part) = parts.get(caller).and_then(Weak::upgrade) {
            return part;
        }
        // Sweeping only before the map grows keeps a call's cost constant.
        if parts.len() == parts.capacity() {
            parts.retain(|_, part| part.strong_count() > 0);
        }
        let part = Arc::new(Semaphore::new(self.size / PARTS));
        parts.insert(caller.into(), Arc::downgrade(&part));
        part
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    /// After how many seconds west's work starts, behind 50 of east's. Each takes `bytes` of 100, for a second.
    async fn wait_behind_a_flood(bytes: usize) -> u64 {
        let (lane, started) = (Lane::new(100), Instant::now());
        let work = async |caller| {
            let (_turn, waited) = (lane.turn(caller, bytes).await.unwrap(), started.elapsed());
            sleep(Duration::from_secs(1)).await;
            waited.as_secs()
        };
        tokio::join!(biased; join_all(["east"; 25].map(work)), join_all(["east"; 25].map(work)), work("west"))
            .2
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_keeps_another_caller_waiting_for_one_piece_of_work_at_most() {
        assert_eq!(wait_behind_a_flood(10).await, 0);
        assert_eq!(wait_behind_a_flood(50).await, 0);
        assert_eq!(wait_behind_a_flood(100).await, 1);
    }
}
