//! Stores a cluster's reports as RouteSlices, which is how every replica learns of them.

use std::{borrow::Cow, convert::Infallible, sync::Arc};

use fleetgate_shared::{
    api::{RouteSlice, RouteSliceSpec, WorkloadCluster},
    protocol::Report,
    route::Route,
    scheduling::Backoff,
};
use futures::{StreamExt, future::join_all, stream};
use jiff::Timestamp;
use kube::{ResourceExt, api::ObjectMeta};
use plan::slices::ZONE_ANNOTATION;
use tokio::sync::watch;

use crate::store::{hub_cluster::report_failure, index::Index, writer::Writer};

const WRITTEN_AT_ONCE: usize = 8;

pub(super) struct Slices<'a> {
    pub(super) writer: &'a Writer,
    pub(super) index: &'a Index,
    pub(super) cluster: &'a str,
}

impl<'a> Slices<'a> {
    /// Stores the latest report, so those that come during a write share the next. The stored slices are left alone until
    /// the first one arrives.
    pub(super) async fn follow(&self, mut report: watch::Receiver<Option<Report>>) -> Infallible {
        let mut stored = self.index.subscriptions.mailbox(self.cluster).stored.subscribe();
        let mut backoff = Backoff::default();
        loop {
            stored.mark_unchanged();
            let storing = report.borrow_and_update().as_ref().map(|report| self.store(report));
            if let Some(storing) = storing
                && let Err(error) = storing.await
            {
                report_failure("store the cluster's routes", &error);
                backoff.wait().await;
                continue;
            }
            backoff.reset();
            tokio::select! {
                Ok(()) = report.changed() => {}
                _ = stored.changed() => {}
            }
        }
    }

    /// Deletes the slices of a cluster that is leaving.
    pub(super) async fn delete(&self) -> kube::Result<()> {
        let stored = self.index.slices(self.cluster);
        let deletions = stored.iter().map(|slice| self.writer.delete::<RouteSlice>(&slice.metadata));
        join_all(deletions).await.into_iter().collect()
    }

    /// Writes the slices that differ from the report.
    pub(super) fn store<'s>(
        &'s self,
        report: &Report,
    ) -> impl Future<Output = kube::Result<()>> + use<'s, 'a> {
        let stored = self.index.slices(self.cluster);
        let missing = self.index.missing_slices(self.cluster);
        let known = stored.iter().chain(&missing.known).map(Arc::as_ref);
        let stored_routes = known.clone().flat_map(|slice| &slice.spec.routes).map(Arc::as_ref);
        let routes = plan::slices::merge(
            &self.placed(&report.routes),
            &report.unread,
            stored_routes,
            Timestamp::now(),
        );
        let mut wanted = plan::slices::split(self.cluster, routes, known.clone(), &missing.names);
        // A route that was recalled from a DNSRecord may be of any kind, and counts only while its slice is missing.
        let keeps_recalled = missing.may_have_recalled_routes && !report.unread.is_empty();
        let ended = missing.names.iter().filter(|_| !keeps_recalled).cloned();
        // An emptied slice stays, because replicas go on using the routes of a deleted one.
        for name in known.map(|slice| slice.name_any()).chain(ended) {
            wanted.entry(name).or_default();
        }

        let mut writes = Vec::new();
        let zone = self.index.zones().default.domain.to_string();
        let slice = |mut metadata: ObjectMeta, routes| {
            metadata.annotations.get_or_insert_default().insert(ZONE_ANNOTATION.into(), zone.clone());
            RouteSlice { metadata, spec: RouteSliceSpec { cluster: self.cluster.into(), routes } }
        };
        for known in &stored {
            let is_of_zone = known.annotations().get(ZONE_ANNOTATION) == Some(&zone);
            let changed =
                wanted.remove(&known.name_any()).filter(|routes| *routes != known.spec.routes || !is_of_zone);
            writes.extend(changed.map(|routes| slice(known.metadata.clone(), routes)));
        }
        writes
            .extend(wanted.into_iter().map(|(name, routes)| slice(self.writer.hub.metadata(&name), routes)));

        // Replicas use a missing slice's former routes until it is written, so a route that moves to another slice
        // must be written there first.
        let (last, first): (Vec<_>, Vec<_>) =
            writes.into_iter().partition(|slice| missing.names.contains(&slice.name_any()));

        async move {
            for writes in [first, last] {
                let writes = stream::iter(writes).map(|slice| self.writer.put_untracked(slice));
                let outcomes: Vec<_> = writes.buffer_unordered(WRITTEN_AT_ONCE).collect().await;
                outcomes.into_iter().collect::<kube::Result<()>>()?;
            }
            self.note_report().await
        }
    }

    /// Puts each route whose zone is open into the zone where its host exists already.
    fn placed<'r>(&self, routes: &'r [Route]) -> Cow<'r, [Route]> {
        let (scope, mut placed) = (&self.index.zones().scope, Cow::Borrowed(routes));
        for (position, route) in routes.iter().enumerate().filter(|(_, route)| route.zone_is_open) {
            if let Some(zone) =
                scope.host_of(self.cluster, route).and_then(|host| self.index.recorded_zone(&host))
            {
                placed.to_mut()[position].zone = Some(zone).filter(|zone| *zone != scope.zone);
            }
        }
        placed
    }

    /// Notes that the cluster's stored routes are no longer those of a backup.
    async fn note_report(&self) -> kube::Result<()> {
        let stored = self.index.cluster(self.cluster);
        let Some(stored) = stored.filter(|it| it.status.iter().any(|it| it.restored_at.is_some())) else {
            return Ok(());
        };
        let mut cluster = WorkloadCluster::clone(&stored);
        cluster.status.get_or_insert_default().restored_at = None;
        self.writer.put_status(&cluster).await
    }
}

/// Writes deleted slices again as they were, so that they do not wait for a cluster's next report. Only the leader may:
/// another replica could think that the slices of a leaving cluster were deleted by mistake.
pub(crate) async fn restore_deleted(writer: Writer, index: Arc<Index>) {
    let (mut changed, mut backoff) = (index.subscriptions.fleet(), Backoff::default());
    loop {
        changed.mark_unchanged();
        if let Err(error) = restore_all(&writer, &index).await {
            report_failure("restore a deleted RouteSlice", &error);
            backoff.wait().await;
            continue;
        }
        backoff.reset();
        let _ = changed.changed().await;
    }
}

async fn restore_all(writer: &Writer, index: &Index) -> kube::Result<()> {
    let deleted = index.deleted_slices();
    for batch in deleted.chunks(WRITTEN_AT_ONCE) {
        let writes = batch.iter().map(|slice| {
            let annotations = slice.metadata.annotations.clone();
            let metadata = ObjectMeta { annotations, ..writer.hub.metadata(&slice.name_any()) };
            // If a report has come first, its slice stays.
            writer.create_or_read(RouteSlice { metadata, spec: slice.spec.clone() })
        });
        join_all(writes).await.into_iter().try_for_each(|written| written.map(drop))?;
    }
    Ok(())
}
