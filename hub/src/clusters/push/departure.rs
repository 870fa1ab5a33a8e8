//! Deregisters a cluster: takes it out of DNS, cleans it up, and deletes its WorkloadCluster.

use std::{convert::Infallible, time::Duration};

use fleetgate_shared::{
    api::{WorkloadCluster, WorkloadClusterStatus},
    protocol::Assignment,
    scheduling::Backoff,
    sync::{self, Progress},
};
use jiff::Timestamp;
use kube::Client;
use plan::holders::Holders;
use tokio::time::sleep;

use super::Pusher;
use crate::{
    clusters::status,
    store::{hub_cluster::report_failure, source::KeyAnnotations},
};

/// The time that another registration of the same cluster gets to take over, so that traffic is not interrupted.
const HANDOVER: Duration = Duration::from_secs(2);
/// How often the status shows a clean-up's progress, by which `cluster detach` knows to keep waiting.
const SHOW_PROGRESS: Duration = Duration::from_secs(1);

pub(super) struct Contact {
    pub(super) client: Client,
    pub(super) uid: String,
}

impl Contact {
    pub(super) async fn clean_up(
        &self,
        pusher: &Pusher,
        name: &str,
        progress: &Progress,
    ) -> Result<(), String> {
        let pushed = pusher.index.cluster(name).is_none_or(|cluster| cluster.takes_pushes());
        let attempt = || async {
            // Another registration now serves this cluster, so there is nothing to clean up.
            if pusher.roster.borrow().holder(&self.uid).is_some() {
                return Ok(());
            }
            if sync::identify(&self.client).await? != self.uid {
                return Err(sync::Failure::Replaced);
            }
            let assignment =
                Assignment { scope: pusher.index.zones().scope.clone(), ..pusher.assignment.clone() };
            sync::clean_up(&self.client, &assignment, pushed, progress).await
        };
        progress.persist(attempt).await.map_err(|failure| failure.to_string())
    }
}

/// A cluster whose Secret is gone.
pub(super) struct Departure<'a> {
    pub(super) pusher: &'a Pusher,
    pub(super) name: &'a str,
    pub(super) contact: Option<&'a Contact>,
}

impl Departure<'_> {
    pub(super) async fn run(&self) {
        let cluster = self.pusher.index.cluster(self.name);
        if cluster.as_ref().is_some_and(|cluster| cluster.is_revoked()) {
            return self.revoke().await;
        }
        let uid = cluster.as_ref().and_then(|cluster| cluster.uid_of_cluster());
        if cluster.is_none() || uid.is_some_and(|uid| self.pusher.roster.borrow().holder(uid).is_some()) {
            sleep(HANDOVER).await;
        }
        // This task never connected, and the cluster is gone or is served by an agent. At most its routes need
        // removing.
        if self.contact.is_none()
            && self.pusher.index.cluster(self.name).is_none_or(|cluster| cluster.spec.agent.is_some())
        {
            if self.pusher.index.cluster(self.name).is_none() {
                self.withdraw().await;
            }
            return;
        }
        self.record(|status| status.mark_leaving(Timestamp::now())).await;
        self.withdraw().await;

        let pusher = self.pusher;
        let uid = pusher.index.cluster(self.name).and_then(|it| it.uid_of_cluster().map(str::to_owned));
        let untouched = uid.is_none_or(|uid| pusher.roster.borrow().holder(&uid).is_some());
        let progress = Progress::default();
        let cleaned = match self.contact {
            Some(contact) => tokio::select! {
                cleaned = contact.clean_up(pusher, self.name, &progress) => cleaned,
                never = self.show(&progress) => match never {},
            },
            None if untouched => Ok(()),
            None => Err("the hub has no working credentials for it".into()),
        };
        match cleaned {
            _ if pusher.index.cluster(self.name).is_some_and(|it| it.is_revoked()) => self.revoke().await,
            Ok(()) => self.forget().await,
            Err(cause) => self.orphan(&cause).await,
        }
    }

    async fn show(&self, progress: &Progress) -> Infallible {
        loop {
            sleep(SHOW_PROGRESS).await;
            if progress.count() > 0 {
                self.record(|status| status.mark_cleaned(progress.count(), Timestamp::now())).await;
            }
        }
    }

    /// Takes the cluster out of DNS.
    async fn withdraw(&self) {
        let slices = self.pusher.slices(self.name);
        persist(|| slices.delete()).await;
    }

    /// Changes the holders of each key that the cluster was given.
    async fn change_holders(&self, change: fn(&Holders, &str) -> Holders) {
        let Pusher { writer, index, .. } = self.pusher;
        for host in index.hosts() {
            persist(|| async {
                let Some(key) = index.host(&host).key.filter(|key| key.holders.ever_had(self.name)) else {
                    return Ok(());
                };
                let holders = change(&key.holders, self.name);
                if holders == key.holders {
                    return Ok(());
                }
                writer.annotate_key(&key.seen, &KeyAnnotations::of(&key, &holders)).await
            })
            .await;
        }
    }

    async fn forget(&self) {
        // Its copies have been deleted, so the keys need not be replaced.
        self.change_holders(Holders::with_left).await;
        self.delete().await;
    }

    /// Every replica has dropped the cluster's routes already. Nothing is asked of the cluster, which is not trusted.
    async fn revoke(&self) {
        let message =
            "The cluster is revoked. This WorkloadCluster goes once no Secret registers the cluster.";
        self.record(|status| status.mark_orphaned(message, Timestamp::now())).await;
        self.withdraw().await;
        self.change_holders(Holders::with_revoked).await;
        // Without the object that says so, a Secret that is still there would register the cluster again.
        let mut secrets = self.pusher.secrets.subscribe();
        let _ = secrets
            .wait_for(|it| it.listed_under.is_some() && !it.present.contains(self.name))
            .await
            .map(drop);
        self.delete().await;
    }

    async fn delete(&self) {
        let pusher = self.pusher;
        persist(|| async {
            let Some(cluster) = pusher.index.cluster(self.name) else { return Ok(()) };
            pusher.writer.delete::<WorkloadCluster>(&cluster.metadata).await
        })
        .await;
        tracing::info!("cluster deregistered");
    }

    async fn orphan(&self, cause: &str) {
        let message = format!(
            "The cluster is out of DNS but could not be cleaned up: {cause}. Run `fleetgate cluster detach {} --from \
             KUBECONFIG`, or delete this WorkloadCluster if the cluster is gone.",
            self.name
        );
        self.record(|status| status.mark_orphaned(&message, Timestamp::now())).await;
    }

    async fn record(&self, change: impl Fn(&mut WorkloadClusterStatus) + Sync) {
        persist(|| status::update(&self.pusher.writer, &self.pusher.index, self.name, &change)).await;
    }
}

pub(super) async fn persist<F: Future<Output = kube::Result<()>>>(write: impl Fn() -> F) {
    let mut backoff = Backoff::default();
    while let Err(error) = write().await {
        report_failure("deregister the cluster", &error);
        backoff.wait().await;
    }
}
