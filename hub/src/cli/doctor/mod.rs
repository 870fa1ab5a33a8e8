//! `fleetgate doctor`. It writes nothing: its calls are reads, dry runs and access reviews.

mod agents;
mod certificates;
mod clusters;
mod delegation;
mod hosts;
mod installation;
mod membership;
mod name_servers;
mod providers;
mod removals;
mod resilience;
mod rights;
mod zones;

use std::net::SocketAddr;

use anyhow::ensure;
use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::{Hub, Output, hub, output::Text, progress::spinner};
use crate::{status::Tone, store::hub_cluster::HubCluster};

#[derive(Args)]
pub(crate) struct Doctor {
    /// The name server that checks the zone's delegation [default: the system's]
    #[arg(long, env = "FLEETGATE_RESOLVER", value_name = "IP:PORT")]
    resolver: Option<SocketAddr>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Check {
    name: String,
    outcome: Outcome,
    detail: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Ok,
    /// It could not be checked, or will fail later.
    Warning,
    Failed,
}

impl Check {
    fn ok(name: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { name: name.into(), outcome: Outcome::Ok, detail: detail.into(), fix: None }
    }

    fn warning(name: impl Into<String>, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { outcome: Outcome::Warning, fix: Some(fix.into()), ..Self::ok(name, detail) }
    }

    fn failed(name: impl Into<String>, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { outcome: Outcome::Failed, ..Self::warning(name, detail, fix) }
    }
}

/// Turns an error into a failed check, so that the other checks are still shown.
fn or_unchecked(name: &str, checks: anyhow::Result<Vec<Check>>) -> Vec<Check> {
    let fix = "Put right what failed above, or run this as an administrator of the hub's cluster.";
    checks.unwrap_or_else(|error| vec![Check::failed(name, format!("{error:#}"), fix)])
}

impl Doctor {
    pub(crate) async fn run(self, hub_cluster: HubCluster) -> anyhow::Result<()> {
        let checking = spinner("Checking");
        let checks = self.examine(&hub_cluster).await?;
        drop(checking);
        let failed = checks.iter().filter(|check| check.outcome == Outcome::Failed).count();
        self.output.print(&json!({"ok": failed == 0, "checks": checks}), || describe(&checks))?;
        ensure!(failed == 0, "{failed} of {} checks failed", checks.len());
        Ok(())
    }

    async fn examine(&self, hub_cluster: &HubCluster) -> anyhow::Result<Vec<Check>> {
        let found = Hub::find(hub_cluster).await?;
        let mut checks = or_unchecked("CRDs", installation::crds(hub_cluster).await);
        let Some(hub) = found else {
            checks.push(Check::failed(
                "Hub",
                hub::absent(hub_cluster),
                "Install the chart, and read the log of its pods.",
            ));
            return Ok(checks);
        };
        let profile = hub.profile_if_stored().await.unwrap_or_else(|error| {
            checks.push(Check::failed(
                "Hub's settings",
                format!("{error:#}"),
                "Most other checks need them.",
            ));
            None
        });
        checks.extend(or_unchecked("Leader", installation::leader(&hub).await));
        checks.extend(or_unchecked("Hub's RBAC", rights::of_hub(&hub, profile.as_ref()).await));
        checks.extend(or_unchecked(removals::NAME, removals::check(&hub).await));
        let Some(profile) = profile else { return Ok(checks) };
        let (clusters, agents, ingress, delegation, name_servers, resilience, certificates) = tokio::join!(
            clusters::check(&hub, &profile),
            agents::check(&hub, &profile),
            installation::ingress(&hub),
            delegation::check(&hub, &profile, self.resolver),
            name_servers::check(&hub, &profile, self.resolver),
            resilience::check(&hub, &profile, self.resolver),
            certificates::check(&hub, &profile),
        );
        for (name, found) in [
            ("Clusters", clusters),
            (agents::NAME, agents),
            (installation::INGRESS, ingress),
            (delegation::NAME, delegation),
            ("Name servers", name_servers),
            (resilience::NAME, resilience),
            ("Certificates", certificates),
        ] {
            checks.extend(or_unchecked(name, found));
        }
        checks.extend(or_unchecked(zones::NAME, zones::check(&hub, &profile).await));
        checks.extend(or_unchecked(providers::NAME, providers::check(&hub, &profile).await));
        Ok(checks)
    }
}

fn describe(checks: &[Check]) -> Text {
    let mut text = Text::default();
    for Check { name, outcome, detail, fix } in checks {
        let (tone, word) = match outcome {
            Outcome::Ok => (Tone::Good, "ok"),
            Outcome::Warning => (Tone::Warning, "warning"),
            Outcome::Failed => (Tone::Bad, "FAILED"),
        };
        text.toned(tone, format!("{word:<9}{name}: {detail}"));
        fix.iter().for_each(|fix| text.line(format!("         Fix: {fix}")));
    }
    text
}
