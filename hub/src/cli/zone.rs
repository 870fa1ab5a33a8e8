//! `fleetgate zone`.

use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use fleetgate_shared::{api::ManagedZone, host_naming::Zone};
use plan::{
    provider::{FORMER_PROVIDER, destination},
    removals::zones::ZoneEntry,
};
use serde_json::json;

use super::{
    Hub, Output,
    ledger::UNREAD,
    output::Text,
    progress::{step, wait},
};
use crate::flag::duration;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Remove the hub's records from the DNS providers that a ManagedZone has left.
    Clean(Clean),
}

#[derive(Args)]
pub(crate) struct Clean {
    /// The ManagedZone's name, or its domain.
    name: String,
    /// Remove nothing, and have the hub forget those providers. For one that is gone, or that you have cleaned yourself.
    #[arg(long)]
    forget: bool,
    /// How long to wait for the hub.
    #[arg(long, default_value = "2m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

impl Clean {
    pub(crate) async fn run(self, hub: &Hub) -> anyhow::Result<()> {
        let (domain, entry) = self.find(hub).await?;
        let places = Vec::from_iter(entry.providers_to_vacate().iter().filter_map(destination));
        if !places.is_empty() {
            hub.request(|requests| {
                let zones =
                    if self.forget { &mut requests.forget_providers } else { &mut requests.clean_zones };
                zones.insert(domain.clone());
            })
            .await?;
            step("Waiting for the hub", wait(self.timeout, async || unfinished(hub, &domain).await))
                .await
                .context("the request is stored, and the hub goes on trying")?;
            let now = entry_of(hub, &domain).await?.filter(|now| !now.is_retired);
            ensure!(
                now.is_none_or(|now| now.spec.dns_provider == entry.spec.dns_provider),
                "the provider of {domain} was changed meanwhile; run this again"
            );
        }
        self.output.print(&json!({"domain": domain, "providers": places, "forgotten": self.forget}), || {
            let mut text = Text::default();
            if places.is_empty() {
                text.line(format!("{domain} has no former provider."));
            }
            for place in &places {
                text.line(if self.forget {
                    format!(
                        "The hub has forgotten {place}. Delete any records of {domain} that are left there."
                    )
                } else {
                    format!("No stale record of {domain} is left at {place}.")
                });
            }
            text
        })
    }

    /// After a change of domain two zones have the name, and the one in force is meant.
    async fn find(&self, hub: &Hub) -> anyhow::Result<(Zone, ZoneEntry)> {
        let (zones, asked) = (hub.ledger().await?.unwrap_or_default().zones, self.name.parse::<Zone>().ok());
        let named =
            zones.into_iter().filter(|(domain, it)| it.name == self.name || asked.as_ref() == Some(domain));
        named.min_by_key(|(_, entry)| entry.is_retired).with_context(|| {
            format!(
                "the hub has no ManagedZone {} in force; `{} status` lists the zones",
                self.name,
                hub.command()
            )
        })
    }
}

async fn entry_of(hub: &Hub, domain: &Zone) -> anyhow::Result<Option<ZoneEntry>> {
    Ok(hub.ledger().await?.and_then(|mut ledger| ledger.zones.remove(domain)))
}

async fn unfinished(hub: &Hub, domain: &Zone) -> anyhow::Result<Option<String>> {
    let requests = hub.ledger_map().await?.map(|stored| stored.requests()).unwrap_or_default();
    if requests.clean_zones.contains(domain) || requests.forget_providers.contains(domain) {
        return Ok(Some(UNREAD.into()));
    }
    let is_busy = |it: &ZoneEntry| it.is_cleaning || (it.is_retired && !it.providers_to_vacate().is_empty());
    let Some(entry) = entry_of(hub, domain).await?.filter(is_busy) else { return Ok(None) };
    let status = hub.get::<ManagedZone>(&entry.name).await?.and_then(|zone| zone.status);
    let cause = status.and_then(|status| status.conditions.get(FORMER_PROVIDER).map(|it| it.message.clone()));
    Ok(Some(cause.unwrap_or_else(|| "records are still there; the leader's log has the cause".into())))
}
