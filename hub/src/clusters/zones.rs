//! The leader's watch of the ManagedZones, and their statuses. The ledger of removals puts them in force.

use std::{sync::Arc, time::Duration};

use fleetgate_shared::{
    api::{Finding, ManagedZone},
    kubernetes::{
        client,
        table::Table,
        watch::{optional_changes, publish},
    },
    scheduling::{Backoff, Debouncer},
};
use futures::StreamExt;
use jiff::Timestamp;
use kube::ResourceExt;
use plan::removals::Ledger;
use tokio::{sync::watch, time::timeout};

use crate::store::{hub_cluster::report_failure, index::Index, writer::Writer};

const DEBOUNCE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(10);

/// `None` while they cannot be listed.
pub(crate) type Listed = Option<Vec<Arc<ManagedZone>>>;

pub(crate) async fn run(writer: Writer, index: Arc<Index>, listed: watch::Sender<Listed>) {
    tokio::join!(follow(&writer, &listed), keep_statuses(&writer, &index, listed.subscribe()));
}

async fn follow(writer: &Writer, listed: &watch::Sender<Listed>) {
    let (mut backoff, mut has_warned) = (Backoff::default(), false);
    loop {
        let (mut table, started) = (Table::default(), tokio::time::Instant::now());
        let mut changes =
            optional_changes(writer.hub_cluster.api(), |it: ManagedZone| Some(Arc::new(it))).boxed();
        while let Some(change) = changes.next().await {
            match change {
                Ok(Some(change)) => {
                    drop(table.apply(change));
                    has_warned = false;
                    listed.send_replace(Some(table.values().cloned().collect()));
                }
                Ok(None) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("cannot watch ManagedZones; apply the CRDs and the chart to use them");
                    }
                    publish(listed, None);
                }
                Err(error) => {
                    report_failure("watch the ManagedZones", &error);
                    break;
                }
            }
        }
        publish(listed, None);
        backoff.wait_after(started.elapsed()).await;
    }
}

async fn keep_statuses(writer: &Writer, index: &Index, mut listed: watch::Receiver<Listed>) {
    let (mut changed, mut debouncer) = (index.subscriptions.fleet(), Debouncer::default());
    loop {
        debouncer.pass(DEBOUNCE).await;
        let (zones, ledger) = (listed.borrow_and_update().clone().unwrap_or_default(), index.ledger());
        for stored in zones {
            let Some(wanted) = ledger.as_ref().and_then(|it| updated(&stored, it, index)) else { continue };
            let api = writer.hub_cluster.api::<ManagedZone>();
            if let Err(error) = api.replace_status(&wanted.name_any(), &client::post(), &wanted).await {
                report_failure("write a ManagedZone's status", &error);
            }
        }
        tokio::select! {
            _ = timeout(RETRY, changed.changed()) => {}
            Ok(()) = listed.changed() => {}
        }
    }
}

/// `None` if there is nothing to write, as while a good spec is on its way into the ledger.
fn updated(stored: &ManagedZone, ledger: &Ledger, index: &Index) -> Option<ManagedZone> {
    let (mut zone, now) = (stored.clone(), Timestamp::now());
    let status = zone.status.get_or_insert_default();
    let is_current = Some(status.observed_generation) == stored.metadata.generation;
    if let Some(domain) = ledger.domain_in_force(stored) {
        let mut findings = index.zone_findings(domain);
        let has_provider = index.zones().all().any(|it| it.domain == *domain && it.has_provider);
        let in_force = || Finding::yes("InForce", format!("Hosts are given out in {domain}."));
        // The provider's task has the last word on `Ready`.
        let ready = match findings.remove(ManagedZone::READY).filter(|_| has_provider) {
            Some(finding) => Some(finding.unwrap_or_else(in_force)),
            None if !has_provider => Some(in_force()),
            None => (!is_current).then(|| Finding::no("Pending", "The DNS provider has not answered yet.")),
        };
        ready.iter().for_each(|ready| status.conditions.set(ManagedZone::READY, ready, now));
        findings.into_iter().for_each(|(kind, finding)| status.conditions.put(kind, finding, now));
    } else {
        let mut refusal = ledger.admit_zone(stored, index).err()?;
        if ledger.zones.values().any(|entry| entry.name == stored.name_any() && entry.deleted_at.is_none()) {
            refusal.message.push_str(" The former spec stays in force.");
        }
        status.conditions.set(ManagedZone::READY, &refusal, now);
    }
    status.observed_generation = stored.metadata.generation.unwrap_or_default();
    (zone != *stored).then_some(zone)
}
