//! Leader election. A leader stops writing well before anyone else may take its Lease.

use std::{sync::Arc, time::Duration};

use fleetgate_shared::kubernetes::client;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Config, ResourceExt, api::ObjectMeta};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    hub_cluster::{HubCluster, advise},
    side_channel::SideChannel,
};

pub(crate) const NAME: &str = "leader";
const LEASE_SECONDS: u8 = 10;
/// How long the leader may write after it starts a renewal. The rest of the Lease's duration lets writes in flight
/// finish.
const WRITE_WINDOW: Duration = Duration::from_secs(7);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_millis(500);
const RELEASE_DEADLINE: Duration = Duration::from_secs(2);

/// The time until which this replica may write as the leader. It is checked on every write, because a frozen process
/// wakes with its tasks in any order.
#[derive(Clone, Default)]
pub(crate) struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub(super) fn is_open(&self) -> bool {
        self.open_until().is_some()
    }

    fn open_until(&self) -> Option<Instant> {
        self.0.lock().filter(|until| Instant::now() < *until)
    }
}

pub(crate) struct Election {
    /// A leader that lost its Lease for being busy would be busier still, since a term begins by connecting to every cluster.
    channel: SideChannel,
    api: Api<Lease>,
    /// The metadata to create the Lease with, if it does not exist.
    metadata: ObjectMeta,
    holder: String,
    fence: Fence,
    /// The Lease's last resource version, and when this replica first saw it. Other machines' clocks are never trusted.
    observed: Option<(Option<String>, Instant)>,
}

impl Election {
    pub(crate) fn new(hub_cluster: &HubCluster, metadata: ObjectMeta, fence: Fence) -> anyhow::Result<Self> {
        let pod = std::env::var("HOSTNAME").unwrap_or_else(|_| "replica".into());
        let holder = format!("{pod}_{:08x}", fastrand::u32(..));
        let channel = SideChannel::open(Config::clone(&hub_cluster.config))?;
        let api = Api::namespaced(channel.client.clone(), &hub_cluster.namespace);
        Ok(Self { channel, api, metadata, holder, fence, observed: None })
    }

    pub(crate) async fn win(&mut self) {
        loop {
            match self.take().await {
                Ok(true) if self.fence.is_open() => return,
                Ok(_) => sleep(POLL_EVERY).await,
                Err(error) => {
                    tracing::warn!(cause = advise(&error), "cannot take the Lease");
                    sleep(RENEW_EVERY).await;
                }
            }
        }
    }

    /// Renews until the Lease is lost, or could not be renewed in time. Returns the cause.
    pub(crate) async fn hold(&mut self) -> String {
        let mut failure = None;
        let cause = loop {
            sleep(if failure.is_some() { POLL_EVERY } else { RENEW_EVERY }).await;
            let Some(until) = self.fence.open_until() else {
                break failure
                    .unwrap_or_else(|| "this process was held up, or the last renewal was slow".into());
            };
            failure = match timeout_at(until, self.take()).await {
                Ok(Ok(true)) => None,
                Ok(Err(error)) => Some(advise(&error)),
                Ok(Ok(false)) => break "the Lease is another replica's, or was deleted".into(),
                Err(_) => break "the hub's API server did not answer in time".into(),
            };
        };
        self.stop_writing();
        cause
    }

    pub(crate) fn stop_writing(&self) {
        *self.fence.0.lock() = None;
    }

    /// Lets the next leader start without waiting for the Lease to expire.
    pub(crate) async fn release(&self) {
        let release = async || {
            let Some(mut lease) = self.read().await? else { return Ok(()) };
            if lease.spec.get_or_insert_default().holder_identity.take().as_ref() == Some(&self.holder) {
                self.write(lease).await?;
            }
            Ok::<(), kube::Error>(())
        };
        // A renewal that was still under way can make the first attempt conflict.
        let twice = async { release().await.is_ok() || release().await.is_ok() };
        if timeout(RELEASE_DEADLINE, twice).await != Ok(true) {
            tracing::warn!("the Lease could not be released and will expire");
        }
    }

    /// Takes or renews the Lease. False when it is someone else's.
    async fn take(&mut self) -> kube::Result<bool> {
        let started = Instant::now();
        let found = self.read().await?;
        let exists = found.is_some();
        let mut lease = found.unwrap_or_else(|| Lease { metadata: self.metadata.clone(), spec: None });
        let spec = lease.spec.take().unwrap_or_default();
        let mine = spec.holder_identity.as_ref() == Some(&self.holder);
        if !mine && !self.is_free(&lease, &spec) {
            return Ok(false);
        }
        let now = Some(MicroTime(Timestamp::now()));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.holder.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS.into()),
            acquire_time: if mine { spec.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(
                spec.lease_transitions.unwrap_or(0).saturating_add((exists && !mine).into()),
            ),
            ..LeaseSpec::default()
        });
        match self.write(lease).await {
            Err(error) if !mine && client::is_conflict(&error) => return Ok(false),
            written => written?,
        };
        *self.fence.0.lock() = Some(started + WRITE_WINDOW);
        Ok(true)
    }

    async fn read(&self) -> kube::Result<Option<Lease>> {
        let (api, name) = (self.api.clone(), self.name());
        self.channel.call(async move { api.get_opt(&name).await }).await
    }

    /// Replaces the version that `lease` carries, or creates it.
    async fn write(&self, lease: Lease) -> kube::Result<Lease> {
        let api = self.api.clone();
        let write = async move {
            match lease.resource_version() {
                Some(_) => api.replace(&lease.name_any(), &client::post(), &lease).await,
                None => api.create(&client::post(), &lease).await,
            }
        };
        self.channel.call(write).await
    }

    fn is_free(&mut self, lease: &Lease, spec: &LeaseSpec) -> bool {
        let version = lease.resource_version();
        let held = spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
        // If the Lease was deleted, its holder may still be writing, so wait for a full Lease duration.
        let vanished = version.is_none() && self.observed.is_some();
        if !held && !vanished {
            return true;
        }
        self.observed.take_if(|(known, _)| *known != version);
        let (_, since) = self.observed.get_or_insert_with(|| (version, Instant::now()));
        since.elapsed() >= Duration::from_secs(LEASE_SECONDS.into())
    }

    fn name(&self) -> String {
        self.metadata.name.clone().unwrap_or_default()
    }
}
