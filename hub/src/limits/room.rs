//! Memory that is taken back from whoever holds the most. Refusing newcomers instead would let the first caller lock out
//! the rest, and a fixed part for each would be too small for a large cluster or too large for thousands.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

type Owner = Arc<str>;

pub(super) struct Room {
    limit: usize,
    /// What each owner adds to the limit while it is here.
    per_owner: usize,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    total: usize,
    count: u64,
    accounts: HashMap<Owner, Account>,
    /// The last is the heaviest owner and, among equals, the one with the oldest hold.
    ranks: BTreeSet<(usize, Reverse<u64>, Owner)>,
}

#[derive(Default)]
struct Account {
    bytes: usize,
    /// By the order in which they came.
    holds: BTreeMap<u64, (usize, CancellationToken)>,
}

/// Some of a room's memory. Dropping it gives that back.
pub(super) struct Hold {
    room: Arc<Room>,
    owner: Owner,
    number: u64,
}

impl Room {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Self::growing(limit, 0)
    }

    /// Only for owners that a caller cannot make up.
    pub(super) fn growing(limit: usize, per_owner: usize) -> Arc<Self> {
        Arc::new(Self { limit, per_owner, ledger: Mutex::default() })
    }

    /// `evicted` is cancelled if the hold is taken back. Its holder must then free the memory.
    pub(super) fn enter(self: &Arc<Self>, owner: &str, evicted: CancellationToken) -> Hold {
        let (mut ledger, owner) = (self.ledger.lock(), Owner::from(owner));
        ledger.count += 1;
        let number = ledger.count;
        ledger.change(&owner, |account| drop(account.holds.insert(number, (0, evicted))));
        Hold { room: Arc::clone(self), owner, number }
    }

    /// Whether over half of its fixed part is taken. The heaviest owner is left out, so that no single one can make it so.
    pub(super) fn is_crowded(&self) -> bool {
        let ledger = self.ledger.lock();
        self.shared_use(&ledger) > self.limit / 2 + ledger.ranks.last().map_or(0, |(bytes, ..)| *bytes)
    }

    fn shared_use(&self, ledger: &Ledger) -> usize {
        ledger.total.saturating_sub(self.per_owner * ledger.accounts.len())
    }
}

impl Ledger {
    fn change(&mut self, owner: &Owner, change: impl FnOnce(&mut Account)) {
        let rank = |account: &Account| {
            account.holds.keys().next().map(|oldest| (account.bytes, Reverse(*oldest), Arc::clone(owner)))
        };
        let mut account = self.accounts.remove(owner).unwrap_or_default();
        if let Some(rank) = rank(&account) {
            self.ranks.remove(&rank);
        }
        self.total -= account.bytes;
        change(&mut account);
        self.total += account.bytes;
        if let Some(rank) = rank(&account) {
            self.ranks.insert(rank);
            self.accounts.insert(Arc::clone(owner), account);
        }
    }
}

impl Account {
    fn release(&mut self, number: u64) -> Option<CancellationToken> {
        let (bytes, evicted) = self.holds.remove(&number)?;
        self.bytes -= bytes;
        Some(evicted)
    }
}

impl Hold {
    /// If the room overflows, its heaviest owner loses its oldest holds, which may include this one.
    pub(super) fn resize(&self, bytes: usize) {
        let mut ledger = self.room.ledger.lock();
        ledger.change(&self.owner, |account| {
            if let Some((held, _)) = account.holds.get_mut(&self.number) {
                account.bytes = account.bytes - *held + bytes;
                *held = bytes;
            }
        });
        while self.room.shared_use(&ledger) > self.room.limit
            && let Some((_, Reverse(oldest), owner)) = ledger.ranks.last().cloned()
        {
            ledger
                .change(&owner, |account| account.release(oldest).iter().for_each(CancellationToken::cancel));
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.room.ledger.lock().change(&self.owner, |account| drop(account.release(self.number)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enter(room: &Arc<Room>, (owner, bytes): (&str, usize)) -> (Hold, CancellationToken) {
        let evicted = CancellationToken::new();
        let hold = room.enter(owner, evicted.clone());
        hold.resize(bytes);
        (hold, evicted)
    }

    /// The positions of those that lose their place in a room of 10 bytes.
    fn evicted(comers: &[(&str, usize)]) -> Vec<usize> {
        let room = Room::new(10);
        let holds: Vec<_> = comers.iter().map(|comer| enter(&room, *comer)).collect();
        (0..holds.len()).filter(|position| holds[*position].1.is_cancelled()).collect()
    }

    #[test]
    fn the_heaviest_owner_loses_its_oldest_holds() {
        assert_eq!(evicted(&[("west", 2), ("east", 4), ("east", 4)]), [0; 0]);
        assert_eq!(evicted(&[("west", 2), ("east", 4), ("east", 4), ("east", 4)]), [1]);
        assert_eq!(evicted(&[("east", 2), ("east", 2), ("east", 6), ("west", 4)]), [0, 1]);
        assert_eq!(evicted(&[("west", 1), ("east", 11)]), [1]);
        assert_eq!(evicted(&[("north", 5), ("west", 5), ("east", 5)]), [0]);
    }

    #[test]
    fn nothing_stays_of_holds_that_were_dropped_or_evicted() {
        let room = Room::new(10);
        let holds = [("east", 6), ("east", 6), ("west", 1)].map(|comer| enter(&room, comer));
        holds[0].0.resize(9);
        assert_eq!(room.ledger.lock().total, 7);

        drop(holds);

        let ledger = room.ledger.lock();
        assert_eq!((ledger.total, ledger.accounts.len(), ledger.ranks.len()), (0, 0, 0));
    }

    #[test]
    fn one_owner_cannot_crowd_a_room() {
        let room = Room::new(10);
        let flood = [("east", 9), ("west", 1)].map(|comer| enter(&room, comer));
        assert!(!room.is_crowded());
        drop(flood);
        let _crowd = ["east", "west", "north"].map(|owner| enter(&room, (owner, 3)));
        assert!(room.is_crowded());
    }
}
