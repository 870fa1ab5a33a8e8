//! A map whose entries expire.

use std::{
    collections::HashMap,
    hash::Hash,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

pub(super) struct Expiring<K, V>(Mutex<HashMap<K, (V, Instant)>>);

impl<K, V> Default for Expiring<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Expiring<K, V> {
    pub(super) fn get(&self, key: &K) -> Option<V> {
        self.0.lock().get(key).filter(|(_, end)| Instant::now() < *end).map(|(value, _)| value.clone())
    }

    pub(super) fn insert(&self, key: K, value: V, life: Duration) {
        let (mut entries, now) = (self.0.lock(), Instant::now());
        // The map grows only when it is full of live entries.
        if entries.len() == entries.capacity() {
            entries.retain(|_, (_, end)| now < *end);
        }
        entries.insert(key, (value, now + life));
    }
}
