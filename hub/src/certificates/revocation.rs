//! Revokes ACME certificates whose keys were in a cluster that has lost the right to them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use fleetgate_shared::{
    kubernetes::{client, event, table::Table, watch::everything},
    ownership::Component,
    scheduling::Doubling,
    text::secret_text,
};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{ObjectMeta, Patch},
};
use plan::{
    after,
    revocation::{Action, decide},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::issuer::Revoker;
use crate::{
    metrics::Metrics,
    store::{
        former::{CERTIFICATE, FAILURE_ANNOTATION, REVOKE_BY_ANNOTATION, Stored},
        hub_cluster::{follow, report_failure},
        index::Index,
        writer::Writer,
    },
};

const BETWEEN_PASSES: Duration = Duration::from_secs(2);
const RETRY: Doubling = Doubling { first: Duration::from_secs(2), longest: Duration::from_secs(3600) };

pub(crate) struct Revocations {
    pub(crate) writer: Writer,
    pub(crate) index: Arc<Index>,
    pub(crate) revoker: Revoker,
    pub(crate) metrics: Metrics,
}

struct Failure {
    count: u32,
    retry: Timestamp,
}

/// Failed revocations, keyed like the table of Secrets.
type Failures = HashMap<String, Failure>;

impl Revocations {
    pub(crate) async fn run(self) {
        let (index, ours) =
            (Arc::clone(&self.index), everything().labels(&self.writer.hub.selector(Component::Former)));
        let mut changes =
            follow(self.writer.hub_cluster.api(), ours, move |secret: Secret| Stored::read(&index, &secret));
        let (mut table, mut failures, mut next_pass) = (Table::default(), Failures::new(), Instant::now());
        loop {
            tokio::select! {
                Some(change) = changes.next() => drop(table.apply(change)),
                () = tokio::time::sleep_until(next_pass) => {
                    self.pass(&table, &mut failures).await;
                    next_pass = Instant::now() + BETWEEN_PASSES;
                }
            }
        }
    }

    async fn pass(&self, table: &Table<Stored>, failures: &mut Failures) {
        failures.retain(|key, _| table.get(key).is_some());
        let due = table.values().filter(|stored| stored.former.revoke_by.is_some()).count();
        self.metrics.note_revocations(due.saturating_sub(failures.len()), failures.len());
        for (key, stored) in table.iter() {
            if let Err(error) = self.step(key, stored, failures).await {
                report_failure("revoke a certificate", &error);
            }
        }
    }

    async fn step(&self, key: &str, stored: &Stored, failures: &mut Failures) -> kube::Result<()> {
        let (api, now) = (self.writer.hub_cluster.api::<Secret>(), Timestamp::now());
        // Read the host before deciding. If its key is replaced in between, the delete's precondition then protects the
        // new key.
        let known = self.index.host(&stored.host);
        match decide(&stored.former, stored.situation(&self.index, &known), now) {
            Action::Wait => Ok(()),
            Action::Forget => client::delete_unchanged(&api, &stored.seen).await,
            Action::SetDeadline(time) => {
                self.annotate(&stored.seen, json!({REVOKE_BY_ANNOTATION: time})).await
            }
            Action::TakeAway => match known.key {
                Some(source) => self.writer.delete::<Secret>(&source.seen).await,
                None => Ok(()),
            },
            Action::Revoke if failures.get(key).is_some_and(|failure| failure.retry > now) => Ok(()),
            Action::Revoke => self.revoke(key, stored, failures).await,
        }
    }

    async fn revoke(&self, key: &str, stored: &Stored, failures: &mut Failures) -> kube::Result<()> {
        let (api, host) = (self.writer.hub_cluster.api::<Secret>(), &stored.host);
        let Some(secret) = api.get_opt(stored.seen.name.as_deref().unwrap_or_default()).await? else {
            return Ok(());
        };
        let certificate = secret_text(&secret, CERTIFICATE).unwrap_or_default();
        let Err(refusal) = self.revoker.revoke(&self.writer.hub_cluster, &stored.issuer, &certificate).await
        else {
            tracing::info!(%host, "certificate revoked");
            return client::delete_unchanged(&api, &secret.metadata).await;
        };
        let count = failures.get(key).map_or(0, |failure| failure.count.saturating_add(1));
        let retry = after(Timestamp::now(), RETRY.delay(count));
        failures
            .insert(key.into(), Failure { count, retry: retry.max(refusal.retry_after.unwrap_or(retry)) });
        tracing::warn!(%host, cause = refusal.cause, "cannot revoke a certificate");
        if secret.annotations().get(FAILURE_ANNOTATION) != Some(&refusal.cause) {
            self.annotate(&secret.metadata, json!({FAILURE_ANNOTATION: refusal.cause})).await?;
        }
        let message = format!(
            "A former certificate of {host} cannot be revoked: {}. The hub tries until it expires, or until you delete this Secret.",
            refusal.cause
        );
        event::warn(
            &self.writer.hub_cluster.client,
            event::about::<Secret>(&secret.metadata),
            "NotRevoked",
            &message,
        )
        .await
    }

    /// Fails if the Secret has changed since it was `seen`.
    async fn annotate(&self, seen: &ObjectMeta, annotations: Value) -> kube::Result<()> {
        let (api, name) = (self.writer.hub_cluster.api::<Secret>(), seen.name.as_deref().unwrap_or_default());
        let metadata = json!({"resourceVersion": seen.resource_version, "annotations": annotations});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        api.patch(name, &client::patch(), &patch).await.map(drop)
    }
}
