//! How old the index's copy of the hub's objects may be. A quiet watch looks like a dead one, so the API server is asked.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use tokio::time::{Instant, sleep};

use super::Index;
use crate::store::{hub_cluster::HubCluster, ledger};

const ASK_EVERY: Duration = Duration::from_secs(3);
/// An API server that has not answered for this long counts as down, even if the call has not timed out yet.
const LONGEST_SILENCE: Duration = Duration::from_secs(8);

pub(super) struct Freshness {
    /// When the last question was asked that the API server answered.
    answered: Instant,
    has_failed: bool,
    /// Since when each failing watch may have missed changes, by its type.
    broken: HashMap<&'static str, Instant>,
    /// When each of the other watches last listed.
    running: HashMap<&'static str, Instant>,
}

impl Default for Freshness {
    fn default() -> Self {
        Self { answered: Instant::now(), has_failed: false, broken: HashMap::new(), running: HashMap::new() }
    }
}

impl Freshness {
    pub(super) fn watch_failed<K>(&mut self) {
        self.broken.entry(std::any::type_name::<K>()).or_insert(self.answered);
        self.running.remove(std::any::type_name::<K>());
    }

    pub(super) fn listed<K>(&mut self) {
        self.broken.remove(std::any::type_name::<K>());
        self.running.insert(std::any::type_name::<K>(), Instant::now());
    }

    fn stale_for(&self) -> Option<Duration> {
        let age = self.broken.values().copied().fold(self.answered, Instant::min).elapsed();
        (self.has_failed || !self.broken.is_empty() || age > LONGEST_SILENCE).then_some(age)
    }
}

impl Index {
    /// For how long changes may have been missed. `None` while the API server answers and every watch runs.
    pub(crate) fn stale_for(&self) -> Option<Duration> {
        self.freshness.lock().stale_for()
    }

    /// For how long the kind's watch has run without a gap. `None` while it fails.
    pub(crate) fn watched_for<K>(&self) -> Option<Duration> {
        self.freshness.lock().running.get(std::any::type_name::<K>()).map(Instant::elapsed)
    }

    pub(super) async fn check_contact(&self, hub_cluster: &HubCluster) {
        // Every role may list this one, and the answer has to come from etcd.
        let one =
            ListParams::default().fields(&format!("metadata.name={}", hub_cluster.name(ledger::CONFIG_MAP)));
        loop {
            let asked = Instant::now();
            let has_failed = hub_cluster.api::<ConfigMap>().list_metadata(&one).await.is_err();
            {
                let mut freshness = self.freshness.lock();
                freshness.has_failed = has_failed;
                if !has_failed {
                    freshness.answered = asked;
                }
            }
            sleep(ASK_EVERY).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_failing_watch_is_stale_until_it_has_listed_although_the_api_server_answers() {
        let mut freshness = Freshness::default();
        for _ in 0..5 {
            freshness.watch_failed::<ConfigMap>();
            advance(ASK_EVERY).await;
            freshness.answered = Instant::now();
        }
        assert_eq!(freshness.stale_for(), Some(5 * ASK_EVERY));

        freshness.listed::<ConfigMap>();
        assert_eq!(freshness.stale_for(), None);
        advance(3 * ASK_EVERY).await;
        assert_eq!(freshness.stale_for(), Some(3 * ASK_EVERY));
    }
}
