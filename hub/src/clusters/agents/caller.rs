//! Authenticates agents. The token determines the cluster's name, and the first call pins the cluster's UID.

use std::{sync::Arc, time::Duration};

use axum::http::HeaderMap;
use fleetgate_shared::{
    agent::{TokenNames, UID_HEADER},
    api::WorkloadCluster,
    host_naming::is_label,
};
use kube::ResourceExt;
use tokio::time::timeout;

use super::{Agents, Rejection};
use crate::{
    clusters::status,
    limits::{body, seat::Seat},
    store::identity::token_hash,
};

/// How long a call waits for a starting replica's cache. If it were refused, every agent would retry and slow the
/// start.
const SYNC_WAIT: Duration = Duration::from_secs(10);

impl Agents {
    /// Authenticates the caller and returns its cluster's name. The first call writes the UID, so it goes through the
    /// work queue.
    pub(super) async fn admit(
        self: &Arc<Self>,
        headers: &HeaderMap,
        seat: &Seat,
    ) -> Result<String, Rejection> {
        let (cluster, _) = self.authenticate(headers).await?;
        seat.prove(&cluster.name_any());
        if cluster.uid_of_cluster().is_some() {
            return Ok(cluster.name_any());
        }
        let (agents, headers) = (Arc::clone(self), headers.clone());
        // Boxed, or every long poll would be as large as a write.
        let pin = Box::pin(async move { agents.pin(&headers).await });
        self.writes.submit(&cluster.name_any(), pin).await?
    }

    /// Authenticates the caller and pins its cluster's UID, if none is pinned. Call this only from the work queue.
    pub(super) async fn pin(&self, headers: &HeaderMap) -> Result<String, Rejection> {
        let (cluster, uid) = self.authenticate(headers).await?;
        if cluster.uid_of_cluster().is_none() {
            let clusters = self.index.clusters();
            if let Some(twin) =
                clusters.iter().find(|other| other.uid_of_cluster() == Some(uid) && other.is_served())
            {
                return Err(Rejection::WrongCluster(format!(
                    "this cluster is registered already, as {}; remove that registration first",
                    twin.name_any()
                )));
            }
            // The write is conditional on the version without a UID. If two clusters race with one token, one gets a
            // conflict.
            status::update_version(&self.writer, &cluster, |status| status.cluster_uid = Some(uid.into()))
                .await?;
        }
        Ok(cluster.name_any())
    }

    /// Returns the token's WorkloadCluster, and the cluster UID that the caller sent.
    async fn authenticate<'a>(
        &self,
        headers: &'a HeaderMap,
    ) -> Result<(Arc<WorkloadCluster>, &'a str), Rejection> {
        let token = body::bearer(headers).ok_or(Rejection::Token)?;
        let name = TokenNames::of(token).ok_or(Rejection::Token)?.cluster;
        timeout(SYNC_WAIT, self.index.synced()).await.map_err(|_| Rejection::Starting)?;
        let cluster = self.index.cluster(name).ok_or(Rejection::Token)?;
        if cluster.spec.agent.as_ref().is_none_or(|agent| agent.token_hash != token_hash(token)) {
            return Err(Rejection::Token);
        }
        if self.index.is_superseded() {
            return Err(Rejection::Superseded);
        }
        let uid = headers.get(UID_HEADER).and_then(|uid| uid.to_str().ok());
        let uid = uid.filter(|uid| is_label(uid)).ok_or(Rejection::NoUid)?;
        if cluster.uid_of_cluster().is_some_and(|pinned| pinned != uid) {
            return Err(Rejection::WrongCluster(format!(
                "the token of {name} belongs to another cluster. Issue a token under a new name or, if that \
                 cluster is gone, delete its WorkloadCluster first"
            )));
        }
        Ok((cluster, uid))
    }
}
