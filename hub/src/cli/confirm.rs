//! `fleetgate confirm`.

use std::{
    collections::BTreeSet,
    io::{self, BufRead, Read, Write},
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::Args;
use fleetgate_shared::api::{Lifecycle, WorkloadCluster};
use jiff::Timestamp;
use kube::ResourceExt;
use plan::removals::Wait;
use serde_json::json;

use super::{
    Hub, Output,
    ledger::UNREAD,
    output::{Text, printable},
    progress::{step, wait},
};
use crate::{flag::duration, status::relative};

const LONGEST_ANSWER: u64 = 64;

#[derive(Args)]
pub(crate) struct Confirm {
    /// Ask nothing.
    #[arg(long, short)]
    yes: bool,
    /// How long to wait for the hub.
    #[arg(long, default_value = "2m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

impl Confirm {
    pub(crate) async fn run(self, hub: &Hub) -> anyhow::Result<()> {
        let waiting = hub.ledger().await?.unwrap_or_default().waiting;
        if waiting.is_empty() {
            return self
                .output
                .print(&json!({"confirmed": [], "orphaned": []}), || Text::of("No removal waits."));
        }
        if !self.yes {
            ask(&waiting)?;
        }
        let former_orphans = orphans(hub).await?;
        let ids: BTreeSet<String> = waiting.iter().map(|wait| wait.id.clone()).collect();
        hub.request(|requests| requests.confirm.extend(ids.iter().cloned())).await?;
        step("Waiting for the hub", wait(self.timeout, async || unfinished(hub).await))
            .await
            .context("the confirmation is stored, but the hub has not finished acting on it")?;

        let left = hub.ledger().await?.unwrap_or_default().waiting;
        let is_left = |wait: &&Wait| left.iter().any(|it| it.is_about_the_same(wait));
        let confirmed: Vec<&Wait> = waiting.iter().filter(|wait| !is_left(wait)).collect();
        let orphaned = &orphans(hub).await? - &former_orphans;
        self.output.print(&json!({"confirmed": confirmed, "orphaned": orphaned}), || {
            let mut text = Text::default();
            confirmed.iter().for_each(|wait| text.line(format!("Confirmed: {}", wait.message)));
            for name in &orphaned {
                text.line(format!(
                    "{name} is out of DNS and its keys are replaced, but the hub could not clean it up. Run:"
                ));
                text.line(format!("  {} cluster detach {name} --from KUBECONFIG", hub.command()));
            }
            text
        })?;
        ensure!(
            left.is_empty(),
            "{} removal(s) began or changed meanwhile, and still wait; run this again",
            left.len()
        );
        Ok(())
    }
}

/// A wait in one line, with the way to cancel it.
pub(super) fn describe(wait: &Wait) -> String {
    let since = relative(wait.since, Timestamp::now());
    format!("{} The wait began {since}. To cancel it, {}.", wait.message, wait.cause.undo())
}

fn ask(waiting: &[Wait]) -> anyhow::Result<()> {
    let mut stderr = io::stderr();
    for wait in waiting {
        writeln!(stderr, "{}", printable(&describe(wait)))?;
    }
    write!(stderr, "Let {} removal(s) go ahead? [y/N] ", waiting.len())?;
    let mut answer = Vec::new();
    io::stdin().lock().take(LONGEST_ANSWER).read_until(b'\n', &mut answer)?;
    if answer.is_empty() {
        writeln!(stderr)?;
    }
    let is_yes = matches!(&*answer.trim_ascii().to_ascii_lowercase(), b"y" | b"yes");
    ensure!(is_yes, "nothing is confirmed; answer y, or pass --yes");
    Ok(())
}

async fn unfinished(hub: &Hub) -> anyhow::Result<Option<String>> {
    let stored = hub.ledger_map().await?;
    if stored.iter().any(|stored| !stored.requests().confirm.is_empty()) {
        return Ok(Some(UNREAD.into()));
    }
    if stored.and_then(|stored| stored.ledger()).is_some_and(|ledger| ledger.has_clusters_to_remove()) {
        return Ok(Some("it has not begun to deregister the clusters; read its log".into()));
    }
    let clusters = hub.list::<WorkloadCluster>().await?;
    let leaving = clusters.iter().find(|cluster| cluster.lifecycle() == Lifecycle::Leaving);
    Ok(leaving.map(|cluster| format!("{} is still being cleaned up", cluster.name_any())))
}

async fn orphans(hub: &Hub) -> anyhow::Result<BTreeSet<String>> {
    let clusters = hub.list::<WorkloadCluster>().await?;
    Ok(clusters.iter().filter(|cluster| cluster.is_orphaned()).map(ResourceExt::name_any).collect())
}
