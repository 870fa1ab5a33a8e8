//! The leader's work on FleetWebhooks: gather, let the planner take a step, write the status.
//! Every replica delivers what the status says.

mod handshake;
mod revision;

use std::{collections::HashMap, sync::Arc, time::Duration};

use fleetgate_shared::{
    api::{FleetWebhook, Revision},
    scheduling::Debouncer,
};
use jiff::Timestamp;
use kube::ResourceExt;
use plan::{delivery::delivered_as, rollout::Situation};
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::{Instant, timeout},
};
use tracing::Instrument;

use crate::store::{hub_cluster::report_failure, index::Index, writer::Writer};

/// How often the endpoint's Ingress and Secret are polled. They are the user's, and have no label to watch them by.
const TICK: Duration = Duration::from_secs(1);
const HANDSHAKE_WHEN_STEADY: Duration = Duration::from_secs(15);
/// Lets the status changes of many clusters be handled in one step.
const DEBOUNCE: Duration = Duration::from_millis(100);

pub(crate) struct Rollouts {
    pub(crate) writer: Writer,
    pub(crate) index: Arc<Index>,
}

/// The last handshake with a revision's endpoint.
struct Check {
    revision: Revision,
    at: Instant,
    failure: Option<(String, u32)>,
}

impl Rollouts {
    /// One task for each FleetWebhook, so that an endpoint that hangs delays no other.
    pub(crate) async fn run(self) {
        let this = Arc::new(self);
        let mut changed = this.index.subscriptions.fleet();
        let (mut tasks, mut running): (JoinSet<()>, HashMap<String, AbortHandle>) = Default::default();
        loop {
            for (_, gone) in running.extract_if(|name, _| this.index.fleet_webhook(name).is_none()) {
                gone.abort();
            }
            for name in this.index.fleet_webhooks().iter().map(|webhook| webhook.name_any()) {
                running.entry(name.clone()).or_insert_with(|| {
                    let span = tracing::info_span!("rollout", webhook = name);
                    tasks.spawn(Arc::clone(&this).drive(name, changed.clone()).instrument(span))
                });
            }
            tokio::select! {
                _ = changed.changed() => {}
                Some(ended) = tasks.join_next() => if ended.is_err_and(|error| error.is_panic()) {
                    return;
                },
            }
        }
    }

    async fn drive(self: Arc<Self>, name: String, mut changed: watch::Receiver<()>) {
        let (mut check, mut debouncer) = (None, Debouncer::default());
        loop {
            debouncer.pass(DEBOUNCE).await;
            changed.mark_unchanged();
            if let Some(webhook) = self.index.fleet_webhook(&name)
                && let Err(error) = self.step(&webhook, &mut check).await
            {
                report_failure("carry a rollout on", &error);
            }
            let _ = timeout(TICK, changed.changed()).await;
        }
    }

    async fn step(&self, stored: &FleetWebhook, check: &mut Option<Check>) -> kube::Result<()> {
        let mut webhook = stored.clone();
        let wanted = revision::of_spec(&self.writer.hub_cluster, &self.index, &webhook.spec).await?;
        let status = webhook.status.get_or_insert_default();
        let is_wanted = |good: &Revision| wanted.as_ref().is_ok_and(|wanted| wanted.id == good.id);
        let steady = status.good.as_ref().is_some_and(is_wanted);
        // Keep the last good revision's caBundle current, so that it still works while a new revision is rolling out or
        // halted.
        if let Some(good) = status.good.as_mut().filter(|good| !is_wanted(good)) {
            let current = revision::with_current_ca(&self.writer.hub_cluster, good).await?;
            if current != *good && handshake::check(&current).await.is_ok() {
                *good = current;
            }
        }
        if let Ok(wanted) = &wanted {
            *check = Some(Check::again(check.take(), wanted, steady).await);
        }

        let clusters = self.index.clusters();
        let next = Situation {
            webhook: &webhook,
            delivered_as: &delivered_as(&self.writer.hub_cluster.instance, &webhook),
            clusters: clusters.iter().map(Arc::as_ref).collect(),
            wanted,
            tls_failure: check.as_ref().and_then(|check| check.failure.clone()),
            now: Timestamp::now(),
        }
        .next_status();
        webhook.status = Some(next);
        if webhook != *stored {
            self.writer.put_status(&webhook).await?;
            let ready = |webhook: &FleetWebhook| {
                webhook.status.as_ref()?.conditions.get(plan::record::READY).cloned()
            };
            if let Some(now) =
                ready(&webhook).filter(|now| ready(stored).is_none_or(|before| before.reason != now.reason))
            {
                tracing::info!(reason = now.reason, detail = now.message, "rollout changed");
            }
        }
        Ok(())
    }
}

impl Check {
    async fn again(last: Option<Self>, revision: &Revision, steady: bool) -> Self {
        let mut last = last.filter(|last| last.revision == *revision);
        let fresh_for =
            |last: &Self| if steady && last.failure.is_none() { HANDSHAKE_WHEN_STEADY } else { TICK };
        if let Some(fresh) = last.take_if(|last| last.at.elapsed() < fresh_for(last)) {
            return fresh;
        }
        let strikes = last.and_then(|last| last.failure).map_or(0, |(_, strikes)| strikes);
        let failure = handshake::check(revision).await.err();
        let failure = failure.map(|it| (it.cause, strikes.saturating_add((!it.is_own).into())));
        Self { revision: revision.clone(), at: Instant::now(), failure }
    }
}
