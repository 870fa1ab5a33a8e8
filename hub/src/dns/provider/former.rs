//! Watches the hub's records at the providers that a zone has left, and removes them after `fleetgate zone clean` or
//! once the zone is retired.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::pending,
    net::SocketAddr,
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use fleetgate_shared::{
    api::{DnsProviderSpec, Finding, ManagedZone},
    host_naming::{Host, Zone},
    scheduling::Doubling,
};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use plan::{
    provider::{FORMER_PROVIDER, destination},
    removals::zones::ZoneEntry,
    zone::ServedZone,
};
use tokio::time::sleep;

use super::{
    choice::Choice,
    removal::{Call, Found},
    webhook,
};
use crate::store::{hub_cluster::advise, index::Index, writer::Writer};

/// A write that the former publisher had begun can still land.
const SETTLING: Duration = Duration::from_secs(1);
const RETRY: Doubling = Doubling { first: Duration::from_secs(1), longest: Duration::from_secs(60) };
const NEEDED: &str = "the provider in force must work before a former one is cleaned";

/// By zone, the provider that its publisher was last started with.
pub(super) type InUse = Mutex<BTreeMap<Zone, (DnsProviderSpec, Choice)>>;

pub(super) struct FormerProviders<'a> {
    pub(super) writer: &'a Writer,
    pub(super) domain: &'a Zone,
    pub(super) in_use: &'a InUse,
    pub(super) resolver: Option<SocketAddr>,
    pub(super) epoch: u64,
    pub(super) check_every: Duration,
}

impl FormerProviders<'_> {
    /// It never ends. Any change of the zone stops the work under way, since a former provider may be in force again.
    pub(super) async fn run(&self) {
        let mut changed = self.index().subscriptions.fleet();
        loop {
            let entry = self.entry();
            let changes = async {
                while self.entry() == entry {
                    // The sender lives as long as the index.
                    let _ = changed.changed().await;
                }
            };
            tokio::select! {
                biased;
                () = changes => {}
                () = self.attend(entry.as_ref()) => {}
            }
        }
    }

    fn index(&self) -> &Index {
        self.writer.gate.index()
    }

    fn entry(&self) -> Option<ZoneEntry> {
        self.index().ledger()?.zones.get(self.domain).cloned()
    }

    async fn attend(&self, entry: Option<&ZoneEntry>) {
        let Some(entry) = entry else { return pending().await };
        let (mut left, removes) = (entry.providers_to_vacate(), entry.is_cleaning || entry.is_retired);
        let mut passes = 0_u32;
        while !left.is_empty() {
            let pause = if removes { RETRY.delay(passes) } else { self.check_every };
            sleep(if passes == 0 { SETTLING } else { pause }).await;
            passes = passes.saturating_add(1);
            let (mut sentences, mut has_failed) = (Vec::new(), false);
            for spec in std::mem::take(&mut left) {
                let place = destination(&spec).unwrap_or_default();
                match self.vacate(&spec, removes).await {
                    Ok(true) => {
                        self.index().note_vacated(self.domain, spec);
                        continue;
                    }
                    Ok(false) => sentences.push(format!("The hub still has records at {place}.")),
                    Err(error) => {
                        let cause = format!("{error:#}");
                        tracing::warn!(zone = %self.domain, cause, "cannot deal with a former DNS provider");
                        sentences.push(format!("The hub may still have records at {place}: {cause}."));
                        has_failed = true;
                    }
                }
                left.push(spec);
            }
            if !left.is_empty() {
                let finding = self.finding(entry, &sentences, has_failed);
                self.index().note_zone(self.domain, FORMER_PROVIDER, Some(finding));
            }
        }
        self.index().note_zone(self.domain, FORMER_PROVIDER, None);
        pending().await
    }

    fn finding(&self, entry: &ZoneEntry, sentences: &[String], has_failed: bool) -> Finding {
        let command = format!("{} zone clean {}", self.writer.hub_cluster.command(), entry.name);
        let (reason, otherwise) = if has_failed {
            ("ProviderFails", ", or delete them yourself and add --forget")
        } else {
            ("RecordsLeft", "")
        };
        let message = format!(
            "{} They are no longer updated, and may come to point at a stranger. Run `{command}`{otherwise}.",
            sentences.join(" ")
        );
        Finding::yes(reason, message)
    }

    /// Returns whether the provider has nothing left that no publisher looks after.
    async fn vacate(&self, spec: &DnsProviderSpec, removes: bool) -> anyhow::Result<bool> {
        if spec.webhook.as_ref().is_some_and(|it| webhook::url(&it.url).is_err()) {
            // Nothing can have been written there.
            return Ok(true);
        }
        let former = self.choose(spec).await?;
        let mut hosts = self.call(&former, self.domain, Call::List).await?.hosts;
        hosts.retain(|host| !self.is_of_nested_zone(host));
        if !removes {
            return Ok(hosts.is_empty());
        }
        // The names of a retired zone fall to the zone around it.
        let heir = self
            .index()
            .zones()
            .of(self.domain.as_str())
            .filter(|it| it.has_provider && !it.is_retired)
            .cloned();
        let plans = Vec::from_iter(hosts.iter().filter_map(|host| self.index().plan(host.as_str())));
        if let Some(heir) = heir.as_deref() {
            let is_any_live =
                plans.iter().any(|it| it.answer.published().next().is_some() || !it.challenges.is_empty());
            let is_same = match by_specs(spec, &heir.provider, is_any_live)? {
                Some(is_same) => is_same,
                None => !plans.is_empty() && self.is_same_place(&former, heir).await?,
            };
            if is_same {
                return Ok(true);
            }
            // The failure of a zone around this one does not hold up the removal of names that nobody uses.
            if !hosts.is_empty() && (is_any_live || heir.domain == *self.domain) {
                self.check_works(heir).await?;
            }
        }
        if !hosts.is_empty() {
            self.call(&former, self.domain, Call::Remove(&hosts)).await?;
        }
        // Health checks belong to an account and not to a hosted zone, so the zone's publisher may be using them.
        let shares_checks = heir.is_some_and(|it| it.domain == *self.domain && it.provider.route53.is_some());
        let last = if shares_checks { Call::List } else { Call::RemoveChecks };
        let found = self.call(&former, self.domain, last).await?;
        Ok(found.hosts.iter().all(|host| self.is_of_nested_zone(host)))
    }

    fn is_of_nested_zone(&self, host: &Host) -> bool {
        let zone = self.index().zone_of(host);
        let is_nested = zone.domain != *self.domain && self.domain.contains(zone.domain.as_str());
        is_nested && zone.has_provider && self.index().plan(host.as_str()).is_some()
    }

    /// Fails unless the provider in force works. Until it does, the former provider's records may be the only ones that
    /// resolve.
    async fn check_works(&self, heir: &ServedZone) -> anyhow::Result<()> {
        let findings = self.index().zone_findings(&heir.domain);
        ensure!(findings.get(ManagedZone::READY).is_none_or(Option::is_none), NEEDED);
        let present = self.remembered(&heir.domain, &heir.provider).context(NEEDED)?;
        self.call(&present, &heir.domain, Call::List).await.context(NEEDED).map(drop)
    }

    /// Whether both providers write to the same zone. Their specs cannot tell: a server has many addresses, and a
    /// webhook provider may write to any service. So a record is written through each provider, and looked for through
    /// the other. One direction would miss a secondary that lags.
    async fn is_same_place(&self, former: &Choice, heir: &ServedZone) -> anyhow::Result<bool> {
        let present = self.remembered(&heir.domain, &heir.provider).context(NEEDED)?;
        let (old, new) = (self.test_name()?, self.test_name()?);
        let compared = async {
            self.call(former, self.domain, Call::Mark(&old)).await?;
            self.call(&present, &heir.domain, Call::Mark(&new)).await.context(NEEDED)?;
            let at_former = self.call(former, self.domain, Call::List).await?.hosts;
            let at_present = self.call(&present, &heir.domain, Call::List).await.context(NEEDED)?.hosts;
            let is_same = at_former.contains(&new) || at_present.contains(&old);
            // A publisher's repair may have removed one meanwhile.
            ensure!(
                is_same || (at_former.contains(&old) && at_present.contains(&new)),
                "a test record did not show whether it is the provider in force"
            );
            anyhow::Ok(is_same)
        }
        .await;
        // If these fail, the next pass and the publisher's repair remove the records.
        let names = BTreeSet::from([old, new]);
        let _ = self.call(former, self.domain, Call::Remove(&names)).await;
        let _ = self.call(&present, &heir.domain, Call::Remove(&names)).await;
        compared
    }

    fn test_name(&self) -> anyhow::Result<Host> {
        let name = format!("fleetgate-test{:016x}.{}", fastrand::u64(..), self.domain);
        self.domain.host(&name).context("the domain is too long for a test record")
    }

    /// A retired zone's Secret is often deleted with it, so the credentials in memory are the fallback.
    async fn choose(&self, spec: &DnsProviderSpec) -> anyhow::Result<Choice> {
        let mut secret = None;
        if let Some(name) = &spec.secret_name {
            let api = self.writer.hub_cluster.api::<Secret>();
            let stored = api.get_opt(name).await.map_err(|error| anyhow!(advise(&error)))?;
            secret = stored.map(|it| it.data.unwrap_or_default());
        }
        let chosen =
            Choice::new(spec, secret.as_ref(), self.resolver).and_then(|it| it.context("it is no provider"));
        chosen.or_else(|error| self.remembered(self.domain, spec).ok_or(error))
    }

    fn remembered(&self, domain: &Zone, spec: &DnsProviderSpec) -> Option<Choice> {
        self.in_use.lock().get(domain).filter(|(of, _)| of == spec).map(|(_, choice)| choice.clone())
    }

    async fn call(&self, choice: &Choice, zone: &Zone, call: Call<'_>) -> anyhow::Result<Found> {
        choice.call(self.writer, zone, self.epoch, call).await
    }
}

/// Whether two providers count as one place. `None` if a test record can show it, which it cannot through external-dns:
/// the hub sees only DNSEndpoints, and not where they go.
fn by_specs(
    former: &DnsProviderSpec,
    present: &DnsProviderSpec,
    is_any_live: bool,
) -> anyhow::Result<Option<bool>> {
    match (former.external_dns.is_some(), present.external_dns.is_some()) {
        (false, false) => Ok(None),
        (true, true) => Ok(Some(true)),
        _ => {
            ensure!(
                !is_any_live,
                "external-dns may write to the same place as the other provider, so the hub removes nothing"
            );
            Ok(Some(false))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn live_names_are_not_removed_on_a_guess_about_external_dns() {
        let [external, direct]: [DnsProviderSpec; 2] = [json!({"externalDns": {}}), json!({"route53": {}})]
            .map(|it| serde_json::from_value(it).unwrap());
        for (former, present) in [(&external, &direct), (&direct, &external)] {
            assert!(by_specs(former, present, true).is_err());
            assert_eq!(by_specs(former, present, false).unwrap(), Some(false));
        }
        assert_eq!(by_specs(&external, &external, true).unwrap(), Some(true));
        assert_eq!(by_specs(&direct, &direct, true).unwrap(), None);
    }
}
