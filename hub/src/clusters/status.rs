//! Writes a cluster's WorkloadCluster: its status and labels.

use std::convert::Infallible;

use fleetgate_shared::{
    api::{Finding, WorkloadCluster, WorkloadClusterSpec, WorkloadClusterStatus},
    epoch::Epoch,
    gateway::Gateways,
    ownership::HUB_LABEL,
    protocol::{Delivery, Report, WebhookState},
    scheduling::Backoff,
};
use jiff::Timestamp;
use kube::ResourceExt;
use plan::sameness::{SECRET_LABELS_ANNOTATION, SECRET_NAMESPACE_LABEL, operators_labels};
use tokio::sync::watch;

use super::{
    admission_policy,
    push::Pusher,
    registration::{Registration, is_tracking_label},
};
use crate::store::{hub_cluster::report_failure, index::Index, writer::Writer};

pub(super) const PROJECT_NOT_LISTED: &str = "ProjectNotListed";

/// The condition of a cluster that is in the fleet already, but whose Argo CD project is not in `--argo-projects`.
pub(super) fn restriction(cluster: &str, project: &str) -> Finding {
    let message = format!(
        "The cluster keeps its hosts and gets no new one: it belongs to the Argo CD project {project:?}. Add the \
         project to the hub's --argo-projects, or run `fleetgate cluster detach {cluster}`."
    );
    Finding::yes(PROJECT_NOT_LISTED, message)
}

pub(super) const PENDING: &str = "Pending";

/// Changes to a cluster's status. A field that is `None` keeps the stored value, so a restart writes nothing.
#[derive(Clone, Default, PartialEq)]
pub(super) struct StatusUpdate {
    connected: Option<Finding>,
    webhooks_synced: Option<Finding>,
    pub(super) cluster_uid: Option<Option<String>>,
    ca_bundle_digest: Option<Option<String>>,
    epoch: Option<Option<Epoch>>,
    deliveries: Option<Vec<Delivery>>,
    holds_hub: Option<bool>,
    features_off: Option<Vec<String>>,
    cloud_classes: Option<Vec<String>>,
    gateways: Option<Gateways>,
    deploys_without_hub: Option<Option<Finding>>,
    write_failure: Option<Option<String>>,
}

impl StatusUpdate {
    pub(super) fn duplicate(holder: &str) -> Self {
        let message = duplicate_message(holder);
        Self {
            connected: Some(Finding::no(WorkloadCluster::DUPLICATE, message.clone())),
            webhooks_synced: Some(Finding::no(WorkloadCluster::DUPLICATE, message)),
            cluster_uid: Some(None),
            ca_bundle_digest: Some(None),
            epoch: Some(None),
            deliveries: Some(Vec::new()),
            holds_hub: Some(false),
            features_off: Some(Vec::new()),
            cloud_classes: Some(Vec::new()),
            gateways: Some(Gateways::new()),
            deploys_without_hub: Some(None),
            write_failure: Some(None),
        }
    }

    /// Returns whether anything changed.
    pub(super) fn connect(&mut self, report: &Report) -> bool {
        let former = self.clone();
        self.connected = Some(Finding::yes("Connected", "The cluster's Ingresses are being watched."));
        self.webhooks_synced = match &report.webhook {
            WebhookState::Pending => self.webhooks_synced.take(),
            WebhookState::Working => Some(Finding::yes("Synced", "A dry-run Ingress came back mutated.")),
            WebhookState::Failing(cause) => {
                Some(Finding::no("NotWorking", format!("The webhook does not work: {cause}.")))
            }
        };
        self.ca_bundle_digest = Some(report.ca_bundle.clone());
        self.epoch = Some(report.epoch.clone());
        self.deliveries = Some(report.deliveries.clone());
        self.holds_hub = report.holds_hub;
        self.write_failure = Some(report.write_failure.clone());
        self.features_off = Some(report.features_off.clone());
        self.cloud_classes = report.cloud_classes.clone().map(Vec::from_iter);
        self.gateways.clone_from(&report.gateways);
        if let Some(state) = &report.admission_policy {
            self.deploys_without_hub = Some(Some(admission_policy::finding(state)));
        }
        *self != former
    }

    pub(super) fn disconnect(&mut self, why: Finding) {
        self.connected = Some(why);
    }

    pub(super) fn write_into(&self, status: &mut WorkloadClusterStatus, now: Timestamp) {
        let pending = Finding::no(PENDING, "Not checked yet.");
        let findings = [
            (WorkloadCluster::CONNECTED, &self.connected),
            (WorkloadCluster::WEBHOOKS_SYNCED, &self.webhooks_synced),
        ];
        for (kind, finding) in findings {
            if let Some(finding) =
                finding.as_ref().or(status.conditions.get(kind).is_none().then_some(&pending))
            {
                status.conditions.set(kind, finding, now);
            }
        }
        self.deliveries.iter().for_each(|deliveries| status.deliveries.clone_from(deliveries));
        self.cloud_classes.iter().for_each(|classes| status.cloud_classes.clone_from(classes));
        self.gateways.iter().for_each(|gateways| status.gateways.clone_from(gateways));
        if let Some(off) = &self.features_off {
            let message = format!(
                "{}. Apply the cluster's manifests again, or run `fleetgate cluster add` again.",
                off.join(". ")
            );
            let finding = (!off.is_empty()).then(|| Finding::no("Forbidden", message));
            status.conditions.put(WorkloadCluster::FEATURES_AVAILABLE, finding, now);
        }
        if let Some(finding) = &self.deploys_without_hub {
            status.conditions.put(admission_policy::CONDITION, finding.clone(), now);
        }
        if let Some(failure) = &self.write_failure {
            let message =
                failure.as_ref().map(|failure| format!("Cannot write {failure}. It is tried again."));
            let finding = message.map(|message| Finding::no("WriteFailed", message));
            status.conditions.put(WorkloadCluster::WRITES_SUCCEED, finding, now);
        }
        status.holds_hub = self.holds_hub.unwrap_or(status.holds_hub);
        self.epoch.iter().for_each(|epoch| status.epoch.clone_from(epoch));
        status.mark_registered();
        status.cluster_uid = self.cluster_uid.clone().unwrap_or(status.cluster_uid.take());
        status.ca_bundle_digest = self.ca_bundle_digest.clone().unwrap_or(status.ca_bundle_digest.take());
    }
}

/// Keeps a pushed cluster's WorkloadCluster in step with its Secret and with `pending_status`.
pub(super) async fn keep(
    pusher: &Pusher,
    name: &str,
    registration: &Registration,
    mut pending_status: watch::Receiver<StatusUpdate>,
) -> Infallible {
    let mut stored = pusher.index.subscriptions.mailbox(name).stored.subscribe();
    let mut backoff = Backoff::default();
    loop {
        stored.mark_unchanged();
        let current = pending_status.borrow_and_update().clone();
        let written = async {
            write_labels(pusher, name, registration).await?;
            let change = |status: &mut WorkloadClusterStatus| {
                status.secret = Some(registration.secret_path());
                current.write_into(status, Timestamp::now());
                let unlisted = registration.unlisted_project(&pusher.profile.argo_projects);
                let restricted = unlisted.map(|project| restriction(name, project));
                status.conditions.put(WorkloadCluster::RESTRICTED, restricted, Timestamp::now());
                if current.connected.is_some() {
                    status.added_at.clone_from(&registration.added_at);
                }
            };
            update(&pusher.writer, &pusher.index, name, change).await
        };
        if let Err(error) = written.await {
            report_failure("write the WorkloadCluster", &error);
            backoff.wait().await;
            continue;
        }
        backoff.reset();
        tokio::select! {
            Ok(()) = pending_status.changed() => {}
            _ = stored.changed() => {}
        }
    }
}

/// Gives a cluster that has come back the spec and labels that it left with. This must precede its first report, or a
/// drained cluster would get traffic.
pub(super) async fn restore_remembered(pusher: &Pusher, name: &str, uid: &str) {
    let mut stored = pusher.index.subscriptions.mailbox(name).stored.subscribe();
    let mut backoff = Backoff::default();
    while let Some(remembered) =
        pusher.index.ledger().and_then(|it| it.remembered(uid, Timestamp::now()).cloned())
    {
        let Some(cluster) = pusher.index.cluster(name) else {
            let _ = stored.changed().await;
            continue;
        };
        let restored = remembered.restore(&cluster);
        if cluster.uid_of_cluster() == Some(uid) || restored == *cluster {
            return;
        }
        let Err(error) = pusher.writer.put(restored).await else { return };
        report_failure("restore the WorkloadCluster's spec", &error);
        backoff.wait().await;
    }
}

/// Whether `cluster` is a second registration of the cluster that is registered as `holder`.
pub(crate) fn is_duplicate_of(cluster: &WorkloadCluster, holder: &str) -> bool {
    // The second condition stays while the duplicate's own credentials fail.
    let kinds = [WorkloadCluster::CONNECTED, WorkloadCluster::WEBHOOKS_SYNCED];
    let mut conditions = kinds.into_iter().filter_map(|kind| cluster.condition(kind));
    let message = duplicate_message(holder);
    conditions.any(|it| it.message == message)
}

fn duplicate_message(holder: &str) -> String {
    format!("This is the cluster {holder}, which another registration serves. Delete one of the two.")
}

/// Writes the status if `change` changes it.
pub(super) async fn update(
    writer: &Writer,
    index: &Index,
    name: &str,
    change: impl FnOnce(&mut WorkloadClusterStatus),
) -> kube::Result<()> {
    let Some(stored) = index.cluster(name) else { return Ok(()) };
    update_version(writer, &stored, change).await
}

/// Like [`update`], but fails with a conflict if the object has changed since `stored` was read.
pub(super) async fn update_version(
    writer: &Writer,
    stored: &WorkloadCluster,
    change: impl FnOnce(&mut WorkloadClusterStatus),
) -> kube::Result<()> {
    let (mut wanted, name) = (stored.clone(), stored.name_any());
    change(wanted.status.get_or_insert_default());
    if wanted == *stored {
        return Ok(());
    }
    writer.put_status(&wanted).await?;
    for kind in [WorkloadCluster::CONNECTED, WorkloadCluster::WEBHOOKS_SYNCED] {
        let condition = |cluster: &WorkloadCluster| cluster.condition(kind).cloned();
        if let Some(now) = condition(&wanted).filter(|now| Some(now) != condition(stored).as_ref()) {
            tracing::info!(
                name,
                condition = kind,
                status = now.status,
                reason = now.reason,
                detail = now.message,
                "cluster changed"
            );
        }
    }
    Ok(())
}

async fn write_labels(pusher: &Pusher, name: &str, registration: &Registration) -> kube::Result<()> {
    let stored = pusher.index.cluster(name);
    let mut wanted = stored.as_deref().cloned().unwrap_or_else(|| {
        let mut new = WorkloadCluster::new(name, WorkloadClusterSpec::default());
        if let Some(deleted) = pusher.index.deleted_cluster(name) {
            (new.spec, new.metadata.labels) = (deleted.spec.clone(), Some(operators_labels(&deleted)));
        }
        new
    });
    // The operator's own labels stay, and win over the Secret's.
    let mut labels = operators_labels(&wanted);
    labels.insert(HUB_LABEL.into(), pusher.writer.hub.to_string());
    labels.insert(SECRET_NAMESPACE_LABEL.into(), registration.secret.namespace.clone().unwrap_or_default());
    let mut copied = registration.labels.clone();
    copied.retain(|key, _| !labels.contains_key(key) && !is_tracking_label(key));
    let keys: Vec<&str> = copied.keys().map(String::as_str).collect();
    wanted.annotations_mut().insert(SECRET_LABELS_ANNOTATION.into(), keys.join(","));
    labels.extend(copied);
    wanted.metadata.labels = Some(labels);
    if stored.as_deref() == Some(&wanted) {
        return Ok(());
    }
    pusher.writer.put(wanted).await
}
