//! A registration whose cluster another one serves. It takes over if it works and the other does not.

use std::{convert::Infallible, future::pending, time::Duration};

use fleetgate_shared::{api::WorkloadCluster, kubernetes::client, protocol::Report, sync::Failure, webhook};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, Client, core::Status};
use plan::{publishes, removals::inherit};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Pusher, departure::persist};
use crate::{
    clusters::{
        registration::Registration,
        status::{PENDING, StatusUpdate},
    },
    store::hub_cluster::report_failure,
};

/// How long the holder must fail while this registration works. After an outage of the cluster, that is enough for the
/// holder to connect again.
const PATIENCE: Duration = Duration::from_secs(15);
/// The same for a registration that has failed as the holder, so that two with the same fault do not keep swapping.
const PATIENCE_AFTER_FAILING: Duration = Duration::from_secs(300);
/// How long the former holder's routes wait for those of a connected successor, which a policy may treat otherwise.
const HANDOVER: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(500);

/// What an account needs in every namespace to serve a cluster at all.
const RIGHTS: [(&str, &str, &[&str]); 5] = [
    ("networking.k8s.io", "ingresses", &["list", "watch", "patch"]),
    ("", "secrets", &["list", "watch", "create", "update", "delete"]),
    ("", "namespaces", &["list", "watch"]),
    (webhook::GROUP, "mutatingwebhookconfigurations", &["list", "watch"]),
    (webhook::GROUP, "validatingwebhookconfigurations", &["list", "watch"]),
];

pub(super) struct Standby<'a> {
    pub(super) pusher: &'a Pusher,
    pub(super) name: &'a str,
    pub(super) pending_status: &'a watch::Sender<StatusUpdate>,
}

impl Standby<'_> {
    /// Enters the roster. Fails if nobody serves the cluster, and this registration still cannot.
    pub(super) async fn arrive(
        &self,
        registration: &Registration,
        client: &Client,
        uid: &str,
    ) -> Result<(), Failure> {
        let (roster, created) = (&self.pusher.roster, &registration.secret.creation_timestamp);
        roster.send_modify(|roster| roster.arrive(self.name, created.clone(), uid));
        if roster.borrow().is_unable(self.name) && roster.borrow().holder(uid).is_none() {
            self.try_out(client).await?;
            roster.send_modify(|roster| roster.arrive(self.name, created.clone(), uid));
        }
        Ok(())
    }

    /// Stands by for `holder`. It returns only if a call fails: the caller sees a takeover in the roster.
    pub(super) async fn run(&self, client: &Client, holder: &str) -> Failure {
        let stepping_down = async {
            self.step_down(holder).await;
            pending().await
        };
        tokio::select! {
            failure = stepping_down => failure,
            failure = self.challenge(client, holder) => failure,
        }
    }

    /// Steps down also if this registration's credentials do not work, and it never gets as far as [`Self::run`].
    pub(super) async fn follow_roster(&self) -> Infallible {
        let mut roster = self.pusher.roster.subscribe();
        loop {
            let rival = roster.borrow().rival(self.name).map(str::to_owned);
            let give_way = async {
                let index = &self.pusher.index;
                let has_served = index.has_slices(self.name)
                    || index.cluster(self.name).is_some_and(|it| it.uid_of_cluster().is_some());
                if let Some(rival) = rival.as_ref().filter(|_| has_served) {
                    self.step_down(rival).await;
                }
                pending().await
            };
            tokio::select! {
                biased;
                _ = roster.wait_for(|roster| roster.rival(self.name) != rival.as_deref()) => {}
                never = give_way => return never,
            }
        }
    }

    /// Withdraws this registration's routes once `holder` has its own in DNS, so that no host goes without the cluster.
    async fn step_down(&self, holder: &str) {
        let index = &self.pusher.index;
        if index.has_slices(self.name) {
            until(|| index.cluster(holder).is_some_and(|holder| holder.is_connected())).await;
            let has_caught_up = || {
                index
                    .hosts()
                    .iter()
                    .filter_map(|host| index.host(host).record)
                    .all(|record| !publishes(&record, self.name) || publishes(&record, holder))
            };
            let _ = timeout(HANDOVER, until(has_caught_up)).await;
        }
        // The routes go first. A new leader that finds no UID in the status would not know whose they are.
        let slices = self.pusher.slices(self.name);
        if !index.slices(self.name).is_empty() {
            persist(|| slices.store(&Report::default())).await;
        }
        self.pending_status.send_replace(StatusUpdate::duplicate(holder));
        // Until that status is stored, a deleted slice counts as a mistake and is put back.
        until(|| {
            index.cluster(self.name).is_none_or(|own| own.is_duplicate() && own.uid_of_cluster().is_none())
        })
        .await;
        persist(|| slices.delete()).await;
    }

    async fn challenge(&self, client: &Client, holder: &str) -> Failure {
        let (roster, index) = (&self.pusher.roster, &self.pusher.index);
        let is_failing = || index.cluster(holder).is_some_and(|holder| cannot_serve(&holder));
        let mut has_outlasted = false;
        loop {
            let is_able = match self.try_out(client).await {
                Err(failure) if failure.status_code() == Some(403) => false,
                Err(failure) => return failure,
                Ok(()) => true,
            };
            let has_failed = has_outlasted && is_failing();
            if is_able && (has_failed || roster.borrow().outranks_holder(self.name)) {
                if let Err(error) = self.take_spec(holder).await {
                    report_failure("copy the WorkloadCluster's spec", &error);
                    sleep(POLL).await;
                    continue;
                }
                tracing::info!(holder, has_failed, "taking the cluster over from another registration");
                roster.send_modify(|roster| roster.take_over(self.name, holder, has_failed));
                return pending().await;
            }
            has_outlasted = if is_failing() {
                let patience =
                    if roster.borrow().has_failed(self.name) { PATIENCE_AFTER_FAILING } else { PATIENCE };
                timeout(patience, until(|| !is_failing())).await.is_err() && is_able
            } else {
                until(is_failing).await;
                false
            };
        }
    }

    /// The cluster goes on under this registration's name, and a drained one must stay drained.
    async fn take_spec(&self, holder: &str) -> kube::Result<()> {
        let index = &self.pusher.index;
        until(|| index.cluster(self.name).is_some()).await;
        let Some((former, own)) = index.cluster(holder).zip(index.cluster(self.name)) else { return Ok(()) };
        let wanted = inherit(&former, &own);
        if wanted == *own { Ok(()) } else { self.pusher.writer.put(wanted).await }
    }

    /// Asks the cluster whether the account could serve it, and notes the answer in the roster.
    async fn try_out(&self, client: &Client) -> Result<(), Failure> {
        let pushes = self.pusher.index.cluster(self.name).is_none_or(|cluster| cluster.takes_pushes());
        let outcome = check_rights(client, pushes).await;
        self.pusher.roster.send_modify(|roster| roster.note_trial(self.name, outcome.is_ok()));
        outcome
    }
}

/// Fails at the first right that the account lacks.
async fn check_rights(client: &Client, pushes: bool) -> Result<(), Failure> {
    let to_push = pushes.then_some((webhook::GROUP, "mutatingwebhookconfigurations", &["create"][..]));
    for (group, resource, verbs) in RIGHTS.into_iter().chain(to_push) {
        for verb in verbs {
            let asked = ask(client, group, resource, verb).await;
            asked.map_err(|source| Failure::Call { step: format!("{verb} {resource}"), source })?;
        }
    }
    Ok(())
}

/// Fails with 403 if the account lacks the right, as the call itself would.
async fn ask(client: &Client, group: &str, resource: &str, verb: &str) -> kube::Result<()> {
    let [group, resource, verb] = [group, resource, verb].map(|it| Some(it.to_owned()));
    let resource_attributes =
        Some(ResourceAttributes { group, resource, verb, ..ResourceAttributes::default() });
    let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..SelfSubjectAccessReviewSpec::default() };
    let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
    if Api::all(client.clone()).create(&client::post(), &review).await?.status.is_some_and(|it| it.allowed) {
        return Ok(());
    }
    let refusal = Status::failure("the account may not do that across the cluster", "Forbidden");
    Err(kube::Error::Api(refusal.with_code(403).boxed()))
}

/// Whether a registration fails for a reason that other credentials, or another way to the cluster, could cure.
fn cannot_serve(cluster: &WorkloadCluster) -> bool {
    let failure = |kind| cluster.condition(kind).filter(|it| it.status != "True");
    let is_disconnected = failure(WorkloadCluster::CONNECTED)
        .is_some_and(|it| ![PENDING, WorkloadCluster::DUPLICATE].contains(&it.reason.as_str()));
    // These are the words of the API server's authorizer, and not those of an admission policy.
    let may_only_read =
        failure(WorkloadCluster::WEBHOOKS_SYNCED).is_some_and(|it| it.message.contains("forbidden: User"));
    cluster.is_served()
        && cluster.spec.agent.is_none()
        && !cluster.is_detaching()
        && (is_disconnected || may_only_read)
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(POLL).await;
    }
}
