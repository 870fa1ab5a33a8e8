//! The names that have a host under them. DNS must not deny such a name, or a resolver may deny the host with it.

use std::iter::successors;

use dashmap::DashMap;
use fleetgate_shared::host_naming::Host;

/// Counts the hosts under each name. It has one writer at a time.
#[derive(Default)]
pub(crate) struct Ancestors(DashMap<String, usize>);

impl Ancestors {
    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn note(&self, host: &Host, existed: bool, exists: bool) {
        if existed == exists {
            return;
        }
        for name in suffixes(host.as_str()).skip(1) {
            if exists {
                *self.0.entry(name.to_owned()).or_default() += 1;
            } else {
                self.0.alter(name, |_, count| count.saturating_sub(1));
                self.0.remove_if(name, |_, count| *count == 0);
            }
        }
    }
}

/// The name, its parent, and so on up to its last label.
pub(crate) fn suffixes(name: &str) -> impl Iterator<Item = &str> {
    successors(Some(name), |&name| name.split_once('.').map(|(_, parent)| parent))
}
