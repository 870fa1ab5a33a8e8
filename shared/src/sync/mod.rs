//! The sync loop of one cluster. It watches the cluster, sends the hub a [`Report`], and applies the [`Desired`] state.

mod action;
mod admission_policy;
mod adoption;
mod cleanup;
mod cluster;
mod companions;
mod custom_hosts;
mod diff;
mod endpoints;
mod epoch;
mod failure;
mod gateways;
mod host_status;
mod inspection;
mod key_copies;
mod managers;
mod observed_route;
mod optional;
mod optional_kind;
mod progress;
mod route_watch;
mod rules;
mod split_hosts;
mod webhooks;
mod write_failures;
mod writes;

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, channel::mpsc, future::BoxFuture, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use self::{
    action::ActionError,
    cluster::{Cluster, Update, updates},
    diff::Diff,
    optional::OptionalWatches,
    route_watch::RouteWatch,
    webhooks::probe,
    writes::Writes,
};
pub use self::{
    admission_policy::policy_owner,
    cleanup::{clean_up, remove_webhooks},
    failure::Failure,
    inspection::{Obstacle, complete_scope, inspect},
    progress::Progress,
    webhooks::{probe::dry_run, receipt::receipts},
    write_failures::CountFailure,
};
use crate::{
    kubernetes::{client, watch::publish},
    protocol::{Assignment, Desired, Report, WebhookState},
    route_type::RouteType,
    scheduling::Debouncer,
};

const HEARTBEAT: Duration = Duration::from_secs(10);
const MAX_BATCH: usize = 256;
/// A diff reads every route. The loop then pauses for this many times as long as the diff took, so that a large
/// cluster's changes share diffs.
const PAUSE_PER_DIFF: u32 = 4;

/// The UID of the cluster's `kube-system` namespace.
pub async fn identify(client: &Client) -> Result<String, Failure> {
    let namespace = Api::<Namespace>::all(client.clone()).get_metadata("kube-system").await;
    Ok(namespace.map_err(Failure::to("read the namespace kube-system"))?.metadata.uid.unwrap_or_default())
}

/// Polls the cluster, and returns when a call fails or another cluster than `uid` answers. An open watch is
/// not enough: it notices neither dropped packets nor revoked credentials.
pub async fn heartbeat(client: &Client, uid: &str) -> Failure {
    loop {
        sleep(HEARTBEAT).await;
        match identify(client).await {
            Ok(found) if found == uid => {}
            Ok(_) => return Failure::Replaced,
            // The server is there, and new lists would only add to its load.
            Err(Failure::Call { source, .. }) if client::status_code(&source) == Some(429) => {
                tracing::warn!(cause = client::explain(&source), "the cluster throttles the heartbeat");
            }
            Err(failure) => return failure,
        }
    }
}

/// Runs the sync loop until a watch fails. Nothing is reported or removed before every initial list is complete.
pub fn run<'a>(
    client: &'a Client,
    desired: watch::Receiver<Desired>,
    report: &'a watch::Sender<Option<Report>>,
    count_failure: CountFailure<'a>,
) -> BoxFuture<'a, Failure> {
    // Boxed, so that the hub and the agent share one compiled copy.
    follow_assignments(client, desired, report, count_failure).boxed()
}

async fn follow_assignments(
    client: &Client,
    mut desired: watch::Receiver<Desired>,
    report: &watch::Sender<Option<Report>>,
    count_failure: CountFailure<'_>,
) -> Failure {
    loop {
        report.send_replace(None);
        let assignment = desired.borrow_and_update().assignment.clone();
        match assignment {
            Some(assignment) => {
                if let Some(failure) =
                    watch_cluster(client, &assignment, &mut desired, report, count_failure).await
                {
                    return failure;
                }
            }
            None => {
                if desired.changed().await.is_err() {
                    return std::future::pending().await;
                }
            }
        }
    }
}

/// Keeps the cluster's watches and cache for as long as they fit the assignment, and then returns `None`.
async fn watch_cluster(
    client: &Client,
    first: &Arc<Assignment>,
    desired: &mut watch::Receiver<Desired>,
    report: &watch::Sender<Option<Report>>,
    count_failure: CountFailure<'_>,
) -> Option<Failure> {
    let mut cluster = match Cluster::start(client, first).await {
        Ok(cluster) => cluster,
        Err(failure) => return Some(failure),
    };
    let mut optional =
        OptionalWatches::start(client, first, desired.clone(), report.subscribe(), count_failure);
    let mut others = updates(client, first, &optional.served);
    let mut routes = RouteType::ALL.map(|kind| RouteWatch::start(client, first, kind, &optional.served));
    let mut assignment = Arc::clone(first);
    loop {
        let updates =
            stream::select(&mut others, stream::select_all(routes.iter_mut().map(|it| &mut it.updates)));
        let watched = Watched { cluster: &mut cluster, updates, optional: &mut optional };
        let ended = serve(client, &assignment, watched, desired, report, count_failure).await;
        if ended.is_some() {
            return ended;
        }
        report.send_replace(None);
        assignment = desired
            .borrow()
            .assignment
            .clone()
            .filter(|next| route_watch::only_routes_differ(first, next))?;
        for watch in routes.iter_mut().filter(|watch| !watch.reassign(&assignment)) {
            *watch = RouteWatch::start(client, &assignment, watch.kind, &optional.served);
            cluster.forget_routes(watch.kind);
        }
    }
}

/// What outlasts a change of the assignment.
struct Watched<'a, 'client, S> {
    cluster: &'a mut Cluster,
    updates: S,
    optional: &'a mut OptionalWatches<'client>,
}

/// Syncs the cluster under one assignment, and returns `None` when the assignment changes.
async fn serve(
    client: &Client,
    assignment: &Arc<Assignment>,
    watched: Watched<'_, '_, impl Stream<Item = Result<Update, Failure>> + Unpin>,
    desired: &mut watch::Receiver<Desired>,
    report: &watch::Sender<Option<Report>>,
    count_failure: CountFailure<'_>,
) -> Option<Failure> {
    let (in_place, in_place_seen) = watch::channel(None);
    let (probe_result, mut probed) = watch::channel(WebhookState::Pending);
    let check = || probe::dry_run(client, assignment);
    let mut probing = pin!(probe::run(check, probe::INTERVAL, in_place_seen, probe_result));
    let (policy_in_place, in_place_seen) = watch::channel(None);
    let (probe_result, mut policy_probed) = watch::channel(WebhookState::Pending);
    let check = || admission_policy::dry_run(client, assignment);
    let mut probing_policy =
        pin!(probe::run(check, admission_policy::PROBE_INTERVAL, in_place_seen, probe_result));
    let Watched { cluster, updates, optional } = watched;
    let OptionalWatches { backends, endpoints, trouble, running, .. } = optional;
    let mut updates = updates.ready_chunks(MAX_BATCH);
    let (writes, (sender, mut finished)) = (Writes::default(), mpsc::unbounded());
    let mut writing = pin!(writes.run(client, assignment, sender, count_failure));
    let (mut errors, mut debouncer, mut is_stale) = (HashMap::new(), Debouncer::default(), true);
    let mut next_expiry: Option<Timestamp> = None;
    loop {
        let until_expiry = next_expiry
            .and_then(|end| end.duration_since(Timestamp::now()).try_into().ok())
            .unwrap_or_default();
        tokio::select! {
            // Finished writes are polled first, so that a diff sees the result of every write that has ended.
            biased;
            Some((subject, result)) = finished.next() => {
                writes::note_result(&mut errors, subject, result.as_ref().err());
                result.into_iter().flatten().for_each(|update| cluster.apply(update));
            }
            () = debouncer.wait(), if is_stale => {
                let started = Instant::now();
                let (desired, probed) = (desired.borrow_and_update(), probed.borrow_and_update());
                if desired.assignment.as_ref() != Some(assignment) {
                    return None;
                }
                next_expiry = None;
                if cluster.is_listed() {
                    let (cluster, policy_probed) = (&*cluster, &*policy_probed.borrow_and_update());
                    let trouble = trouble.borrow_and_update();
                    let (gateways, unread) = gateways::compare(cluster, &assignment.scope);
                    let findings = Diff {
                        unread: &unread,
                        gateway_index: gateways::Index::of(cluster),
                        assignment,
                        cluster,
                        desired: &desired,
                        errors: &errors,
                        probed: &probed,
                        policy_probed,
                        endpoints: &endpoints.borrow_and_update(),
                        lacks_managed_hosts: trouble.is_lacking,
                        now: Timestamp::now(),
                    }
                    .findings();
                    publish(backends, Some(findings.backends));
                    publish(&policy_in_place, findings.policy_in_place);
                    publish(&in_place, findings.webhook_in_place);
                    writes.want(findings.actions, &mut errors);
                    let write_failure = writes.failures.lasting().or_else(|| trouble.write_failure.clone());
                    publish(report, Some(Report { write_failure, gateways, unread, ..findings.report }));
                    next_expiry = findings.next_expiry;
                }
                debouncer.pause(PAUSE_PER_DIFF * started.elapsed());
                is_stale = false;
                continue;
            }
            never = &mut writing => match never {},
            never = &mut probing => match never {},
            never = &mut probing_policy => match never {},
            never = &mut *running => match never {},
            Some(batch) = updates.next() => for update in batch {
                match update {
                    Ok(update) => cluster.apply(update),
                    Err(failure) => return Some(failure),
                }
            },
            Ok(()) = desired.changed() => {}
            Ok(()) = probed.changed() => {}
            Ok(()) = policy_probed.changed() => {}
            Ok(()) = endpoints.changed() => {}
            Ok(()) = trouble.changed() => {}
            () = sleep(until_expiry), if next_expiry.is_some() && !is_stale => {}
        }
        is_stale = true;
    }
}
