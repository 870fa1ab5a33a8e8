//! A change of `--zone`. It renames every host, so a hub that has hosts takes it only with `--replace-zone`.

use std::{collections::BTreeSet, future::pending, sync::Arc, time::Duration};

use anyhow::{bail, ensure};
use clap::Args;
use fleetgate_shared::{
    api::{DNSRecord, RouteSlice},
    host_naming::Zone,
    kubernetes::watch::list,
    ownership::HubId,
    scheduling::{Backoff, Doubling},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::ListParams};
use plan::zone::ServedZone;

use crate::{
    certificates::issuer::Issuer,
    dns::provider,
    hosts::lifecycle,
    store::{
        hub_cluster::{HubCluster, advise, report_failure},
        identity::Identity,
        ledger::{self, LedgerMap},
        webhook_config,
        writer::Writer,
    },
};

/// The clean-up is repeated, because during a rolling update a replica with the former zone can still reserve a host.
const PASSES: Doubling = Doubling { first: Duration::from_secs(1), longest: Duration::from_secs(300) };

#[derive(Args, Clone)]
pub(super) struct ZoneChange {
    /// The hub's former zone, to confirm a change of --zone. Its records and keys are deleted.
    #[arg(long, env = "FLEETGATE_REPLACE_ZONE", value_name = "OLD")]
    replace_zone: Option<Zone>,
}

impl ZoneChange {
    /// Runs before a replica reads the fleet. An error ends the process. `controls` is false on a webhook-only replica,
    /// which may not read the stored settings and goes by the DNSRecords and the ledger.
    pub(super) async fn check(
        &self,
        hub_cluster: &HubCluster,
        identity: &Identity,
        ServedZone { domain: zone, .. }: &ServedZone,
        controls: bool,
    ) -> anyhow::Result<()> {
        let replaced = self.replace_zone.as_ref();
        ensure!(
            replaced != Some(zone),
            "--replace-zone must name the former zone, and {zone} is the present --zone"
        );
        let mut backoff = Backoff::default();
        loop {
            match served_zones(hub_cluster, &identity.id, zone, replaced, controls).await {
                Ok(served) => return judge(zone, replaced, &served),
                Err(error) => report_failure("find the hub's former zone", &error),
            }
            backoff.wait().await;
        }
    }

    /// A task of the leader. It never ends.
    pub(super) async fn clean_up(
        self,
        writer: Writer,
        issuer: Arc<dyn Issuer>,
        provider: Option<provider::Choice>,
        epoch: u64,
    ) {
        let Some(zone) = self.replace_zone else { return pending().await };
        let (mut passes, mut was_clean) = (0_u32, false);
        loop {
            // A ManagedZone may have taken the domain, and with it the records and health checks.
            let is_in_force = writer.gate.index().zones().all().any(|it| it.domain == zone);
            let at_provider = match provider.clone().filter(|_| !is_in_force) {
                Some(provider) => provider.clear(writer.clone(), zone.clone(), epoch).await,
                None => Ok(false),
            };
            let on_hub = lifecycle::delete_zone(&writer, &*issuer, &zone).await;
            let mut is_clean = true;
            for outcome in
                [at_provider.map_err(|error| error.to_string()), on_hub.map_err(|error| advise(&error))]
            {
                is_clean &= outcome == Ok(false);
                if let Err(cause) = outcome {
                    tracing::warn!(%zone, cause, "cannot clean up the former zone");
                }
            }
            if is_clean && !was_clean {
                tracing::info!(%zone, "the former zone is cleaned up on the hub and at the provider, and --replace-zone can go");
            }
            tokio::time::sleep(PASSES.delay(passes)).await;
            (passes, was_clean) = (passes.saturating_add(1), is_clean);
        }
    }
}

/// The zones that the hub may be serving hosts in. If the last leader's zone is known and has hosts, it is the only one:
/// release 0.1.0 left the DNSRecords of a former zone behind.
async fn served_zones(
    hub_cluster: &HubCluster,
    hub: &HubId,
    zone: &Zone,
    replaced: Option<&Zone>,
    controls: bool,
) -> kube::Result<BTreeSet<String>> {
    // The hub's Role allows list, and not get.
    let named = |suffix| ListParams::default().fields(&format!("metadata.name={}", hub_cluster.name(suffix)));
    let (of_profile, of_ledger) = (named(webhook_config::CONFIG_MAP), named(ledger::CONFIG_MAP));
    let stored =
        if controls { hub_cluster.api::<ConfigMap>().list(&of_profile).await?.items.pop() } else { None };
    let last = stored.and_then(|stored| webhook_config::read_profile(&stored).ok()).map(|it| it.scope);
    if last.as_ref().is_some_and(|last| last.zone == *zone) {
        return Ok([zone.to_string()].into());
    }
    let ledger = hub_cluster.api::<LedgerMap>().list(&of_ledger).await?.items.pop();
    let ledger = ledger.and_then(|stored| stored.ledger()).unwrap_or_default();
    let ours = hub.listing();
    let records = hub_cluster.api::<DNSRecord>().list_metadata(&ours).await?;
    let names = Vec::from_iter(records.iter().map(ResourceExt::name_any));
    let managed = Vec::from_iter(ledger.zones.keys().cloned());
    let Some(mut last) = last else {
        return Ok(zones_of(&names, &Vec::from_iter([zone].into_iter().chain(replaced)), &managed));
    };
    last.zones = ledger.served_zones(0).filter(|it| !it.is_retired).map(|it| it.terms).collect();
    let mut has_hosts = zones_of(&names, &[&last.zone], &managed).contains(last.zone.as_str());
    if !has_hosts {
        // A route has its host even while the DNSRecord is missing.
        for slice in list(&hub_cluster.api::<RouteSlice>(), ours).await? {
            let mut hosts =
                slice.spec.routes.iter().filter_map(|route| last.host_of(&slice.spec.cluster, route));
            has_hosts |= hosts.any(|host| last.zone_of(host.as_str()) == Some(&last.zone));
        }
    }
    Ok(if has_hosts { [last.zone.to_string()].into() } else { BTreeSet::new() })
}

/// The zones of these hosts, except the `managed` ones. A derived host is one label under its zone. Any other is in the
/// innermost known zone that has it, or else in one that is guessed from the other names.
fn zones_of(names: &[String], known: &[&Zone], managed: &[Zone]) -> BTreeSet<String> {
    let parent = |name: &str| name.split_once('.').and_then(|(_, parent)| parent.parse::<Zone>().ok());
    let parents: BTreeSet<Zone> = names.iter().filter_map(|name| parent(name)).collect();
    let zone_of = |name: &String| {
        let own = parent(name).filter(|it| it.host(name).is_some_and(|host| host.is_derived()));
        let containing = known.iter().copied().chain(managed).filter(|zone| zone.contains(name));
        let guessed = parents.iter().filter(|zone| zone.contains(name) && zone.as_str().contains('.'));
        own.or_else(|| containing.max_by_key(|zone| zone.as_str().len()).cloned())
            .or_else(|| guessed.min_by_key(|zone| zone.as_str().len()).cloned())
            .or_else(|| name.parse().ok())
    };
    let zones = names.iter().filter_map(zone_of).filter(|zone| !managed.contains(zone));
    zones.map(|zone| zone.to_string()).collect()
}

fn judge(zone: &Zone, replaced: Option<&Zone>, served: &BTreeSet<String>) -> anyhow::Result<()> {
    let is_served = |zone: &Zone| served.contains(zone.as_str());
    let Some(former) = served.first().filter(|_| !is_served(zone) && !replaced.is_some_and(is_served)) else {
        return Ok(());
    };
    let mismatch = replaced.map(|other| format!(" --replace-zone names {other}, which has none."));
    bail!(
        "this hub has hosts in {former}, and --zone is {zone}.{} Correct --zone. To rename every host and delete the \
         records and keys of {former}, add --replace-zone {former}",
        mismatch.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_apex_a_deep_name_or_a_host_of_a_managed_zone_shows_no_former_zone() {
        let [present, managed, old] =
            ["new.test", "brand.test", "old.test"].map(|it| it.parse::<Zone>().unwrap());
        let found = |names: &[&str]| {
            let names = Vec::from_iter(names.iter().map(ToString::to_string));
            Vec::from_iter(zones_of(&names, &[&present], std::slice::from_ref(&managed)))
        };
        assert_eq!(found(&["new.test", "a.b.new.test", "brand.test", "a.b.brand.test"]), ["new.test"]);
        assert_eq!(found(&["old.test", "shop.old.test", "a.b.old.test"]), ["old.test"]);
        assert_eq!(Vec::from_iter(zones_of(&["a.b.old.test".into()], &[&present, &old], &[])), ["old.test"]);

        let inner: Zone = "apps.new.test".parse().unwrap();
        let derived = inner.derived_host(fleetgate_shared::route_type::RouteType::Ingress, "shop", "echo");
        assert_eq!(found(&[derived.as_str()]), ["apps.new.test"]);
    }

    #[test]
    fn another_zone_needs_the_name_of_one_that_has_hosts() {
        for (served, replaced, refusal) in [
            (&[][..], None, None),
            (&["new.test", "old.test"], None, None),
            (&["new.test"], Some("old.test"), None),
            (&["old.test", "older.test"], Some("Older.test."), None),
            (&["old.test"], None, Some("add --replace-zone old.test")),
            (&["old.test"], Some("odd.test"), Some("names odd.test, which has none")),
        ] {
            let served = served.iter().map(ToString::to_string).collect();
            let replaced: Option<Zone> = replaced.map(|zone| zone.parse().unwrap());
            match (judge(&"new.test".parse().unwrap(), replaced.as_ref(), &served), refusal) {
                (Err(error), Some(words)) => assert!(error.to_string().contains(words), "{error}"),
                (outcome, refusal) => {
                    assert!(outcome.is_ok() && refusal.is_none(), "{served:?}: {outcome:?}")
                }
            }
        }
    }
}
