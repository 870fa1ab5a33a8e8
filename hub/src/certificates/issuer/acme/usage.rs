//! Counts the certificates for new sets of names, in the ConfigMap `<instance>-acme-usage`.
//!
//! The count has an object of its own, so that it outlives the hosts. A task of its own writes it, so that no order
//! waits for that.

use std::{collections::BTreeSet, time::Duration};

use fleetgate_shared::{digest, kubernetes::client, scheduling::Backoff};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use parking_lot::Mutex;
use plan::quota::{Entry, Ledger};
use tokio::sync::Notify;

use crate::{
    metrics::{Metrics, number},
    store::{hub_cluster::report_failure, writer::Writer},
};

pub(crate) const CONFIG_MAP: &str = "acme-usage";
const KEY: &str = "usage.json";
/// How often the metric drops the certificates that have become a week old.
const RECOUNT: Duration = Duration::from_secs(60);

pub(crate) struct Usage {
    issuer: String,
    limit: u32,
    unwritten: Mutex<Vec<Entry>>,
    noted: Notify,
}

/// A damaged ledger counts as empty. It only informs, so it must not stop anything.
pub(crate) fn read(stored: &ConfigMap) -> Ledger {
    let text = stored.data.as_ref().and_then(|data| data.get(KEY));
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

impl Usage {
    pub(super) fn new(issuer: String, limit: u32) -> Self {
        Self { issuer, limit, unwritten: Mutex::default(), noted: Notify::new() }
    }

    pub(super) fn note(&self, names: &[String], at: Timestamp) {
        self.unwritten.lock().push(entry(&self.issuer, names, at));
        self.noted.notify_one();
    }

    pub(crate) async fn keep(&self, writer: &Writer, metrics: &Metrics) {
        metrics.acme_limit.set(self.limit.into());
        let mut backoff = Backoff::default();
        loop {
            match self.write(writer).await {
                Ok(ledger) => {
                    backoff.reset();
                    loop {
                        let most = ledger.used(Timestamp::now()).first().map_or(0, |(_, count)| *count);
                        metrics.acme_used.set(number(most));
                        if tokio::time::timeout(RECOUNT, self.noted.notified()).await.is_ok() {
                            break;
                        }
                    }
                }
                Err(error) => {
                    report_failure("count the week's ACME certificates", &error);
                    backoff.wait().await;
                }
            }
        }
    }

    async fn write(&self, Writer { hub_cluster, hub, .. }: &Writer) -> kube::Result<Ledger> {
        let (api, name) = (hub_cluster.api::<ConfigMap>(), hub_cluster.name(CONFIG_MAP));
        // The hub's Role has no `get` on ConfigMaps.
        let stored =
            api.list(&ListParams::default().fields(&format!("metadata.name={name}"))).await?.items.pop();
        let (before, added) = (stored.as_ref().map(read), self.unwritten.lock().clone());
        let mut ledger = before.clone().unwrap_or_default();
        (ledger.issuer, ledger.limit) = (self.issuer.clone(), self.limit);
        added.iter().for_each(|entry| ledger.add(entry.clone()));
        if before.map_or(!added.is_empty(), |before| before != ledger) {
            let text = serde_json::to_string(&ledger).map_err(kube::Error::SerdeError)?;
            let data = Some([(KEY.to_owned(), text)].into());
            match stored {
                Some(stored) => api.replace(&name, &client::post(), &ConfigMap { data, ..stored }).await?,
                None => {
                    let new = ConfigMap { metadata: hub.metadata(&name), data, ..ConfigMap::default() };
                    api.create(&client::post(), &new).await?
                }
            };
        }
        self.unwritten.lock().drain(..added.len());
        Ok(ledger)
    }
}

fn entry(issuer: &str, names: &[String], at: Timestamp) -> Entry {
    let sorted: BTreeSet<&[u8]> = names.iter().map(String::as_bytes).collect();
    let domains = names.iter().map(|name| psl::domain_str(name).unwrap_or(name).to_owned()).collect();
    Entry { issuer: issuer.into(), at, names: digest::of(&Vec::from_iter(sorted)), domains }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_count_under_their_registered_domains_in_any_order() {
        let mut names = ["a.apps.example.com", "www.example.com", "www.example.co.uk", "b.team.github.io"]
            .map(String::from);
        let first = entry("acme-1", &names, Timestamp::UNIX_EPOCH);
        assert_eq!(Vec::from_iter(&first.domains), ["example.co.uk", "example.com", "team.github.io"]);
        names.reverse();
        assert_eq!(entry("acme-1", &names, Timestamp::UNIX_EPOCH), first);
    }
}
