//! Tells a developer, beside each managed route, whether its host works: by a ManagedHost, and by Events.

mod events;
mod objects;
mod status;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    convert::Infallible,
    mem::replace,
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream};
use kube::{Api, Client, api::ObjectMeta};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

pub(super) use self::objects::all as managed_hosts;
use self::{
    events::{Announced, PATIENCE},
    objects::Found,
    status::Status,
};
use super::{
    action::{ActionError, Subject},
    write_failures::{CountFailure, WriteFailures},
};
use crate::{
    api::ManagedHost,
    kubernetes::{
        client,
        table::{Change, Table},
        watch::{RETRY_OPTIONAL, changes, everything},
    },
    protocol::{Assignment, Desired, Report, WebhookState},
    route_type::RouteType,
    scheduling::Debouncer,
    scope::Coverage,
};

pub(super) const OFF: &str = "The CRD of manifests/workload/managed-hosts.yaml is not installed, or the account may not \
                              list and watch managedhosts, so developers get only Events";
/// A pass reads every route, so a burst of changes is debounced into one pass.
const DEBOUNCE: Duration = Duration::from_millis(200);
const AT_ONCE: usize = 4;
/// A cluster that refuses one ManagedHost usually refuses all, so a refused write is not repeated soon.
const AFTER_REFUSAL: Duration = Duration::from_secs(60);

/// The cluster's ManagedHosts. `None` where they cannot be watched.
type Cache = Option<Table<Box<Found>>>;

enum Write<'a> {
    Put(&'a Status, Option<ObjectMeta>),
    Remove(ObjectMeta),
}

/// What the cluster's report says of its ManagedHosts.
#[derive(Default)]
pub(super) struct Trouble {
    /// The kind is missing or forbidden.
    pub(super) is_lacking: bool,
    pub(super) write_failure: Option<String>,
}

pub(super) async fn run(
    client: &Client,
    assignment: &Assignment,
    desired: watch::Receiver<Desired>,
    report: watch::Receiver<Option<Report>>,
    trouble: watch::Sender<Trouble>,
    count_failure: CountFailure<'_>,
) -> Infallible {
    let cache: watch::Sender<Cache> = watch::Sender::default();
    let watching = async {
        match assignment.scope.coverage {
            Coverage::Workloads { .. } => follow(client, &cache, &trouble).await,
            Coverage::HubIngress { .. } => std::future::pending().await,
        }
    };
    tokio::join!(watching, tell(client, assignment, desired, report, &cache, &trouble, count_failure)).0
}

/// No error of this watch stops the sync loop.
async fn follow(
    client: &Client,
    cache: &watch::Sender<Cache>,
    trouble: &watch::Sender<Trouble>,
) -> Infallible {
    let set_lacking = |lacks| trouble.send_if_modified(|it| replace(&mut it.is_lacking, lacks) != lacks);
    loop {
        let all = Api::<ManagedHost>::all(client.clone());
        let mut changes = changes(all, everything(), |object| Some(Found::of(&object))).boxed();
        while let Some(change) = changes.next().await {
            match change {
                Ok(change) => {
                    cache.send_if_modified(|cache| {
                        let is_first = cache.is_none();
                        !cache.get_or_insert_default().apply(change).is_empty() || is_first
                    });
                    set_lacking(false);
                }
                Err(error) => {
                    if client::is_unavailable(&error) {
                        set_lacking(true);
                    }
                    break;
                }
            }
        }
        cache.send_if_modified(|cache| cache.take().is_some());
        sleep(RETRY_OPTIONAL).await;
    }
}

async fn tell(
    client: &Client,
    assignment: &Assignment,
    mut desired: watch::Receiver<Desired>,
    mut report: watch::Receiver<Option<Report>>,
    cache: &watch::Sender<Cache>,
    trouble: &watch::Sender<Trouble>,
    count_failure: CountFailure<'_>,
) -> Infallible {
    let (mut announced, mut debouncer, mut cached) =
        (Announced::default(), Debouncer::default(), cache.subscribe());
    // By path: until when a write that has failed is not tried again.
    let mut pauses: HashMap<String, Instant> = HashMap::new();
    let (mut review_at, failures): (Option<Instant>, _) = (None, WriteFailures::default());
    loop {
        tokio::select! {
            Ok(()) = report.changed() => {}
            Ok(()) = desired.changed() => {}
            _ = cached.changed() => {}
            () = sleep_until(review_at.unwrap_or_else(Instant::now)), if review_at.is_some() => {}
        }
        // The first report is read at once, or a route that this loop soon makes ready would count as ready before.
        if announced.has_begun() {
            debouncer.pass(DEBOUNCE).await;
        }
        review_at = None;
        let (statuses, is_in_charge, unread) = {
            let (desired, report) = (desired.borrow_and_update(), report.borrow_and_update());
            let Some(report) = report.as_ref().filter(|report| !desired.is_superseded_in(report)) else {
                continue;
            };
            (
                Status::of_all(report, &assignment.scope, &desired),
                report.webhook == WebhookState::Working,
                report.unread.clone(),
            )
        };
        pauses.retain(|_, until| *until > Instant::now());
        let mut writes = Vec::from_iter(
            cached
                .borrow_and_update()
                .iter()
                .flat_map(|it| diff(assignment, &statuses, it, is_in_charge, &unread)),
        );
        failures.retain(|subject| matches!(subject, Subject::ManagedHost(failing) if writes.iter().any(|(path, _)| path == failing)));
        writes.retain(|(path, _)| !pauses.contains_key(path));
        let started = Instant::now();
        for (path, result) in apply(client, assignment, writes, cache).await {
            let (pause, error) = result.err().map(setback).unzip();
            failures.note(&Subject::ManagedHost(path.clone()), started, error.as_ref(), count_failure);
            pauses.extend(pause.map(|pause| (path, Instant::now() + pause)));
        }
        let lasting = failures.lasting();
        trouble.send_if_modified(|it| replace(&mut it.write_failure, lasting) != it.write_failure);

        let (due, is_waiting) =
            announced.review(&statuses, &unread, trouble.borrow().is_lacking, Instant::now());
        let mut again = is_waiting.then_some(PATIENCE);
        for (status, is_old) in due {
            let told = events::tell(client, status, is_old).await;
            if let Err(ActionError::Unavailable(cause)) = told.map_err(ActionError::from) {
                tracing::warn!(cause, "cannot write an Event");
                count_failure();
                announced.take_back(status, Instant::now() + RETRY_OPTIONAL);
                again = Some(PATIENCE);
            }
        }
        review_at = pauses.values().copied().chain(again.map(|pause| Instant::now() + pause)).min();
    }
}

/// How long to leave a ManagedHost alone after this error. No Event tells of a refusal, so that counts as a failure too.
fn setback(error: kube::Error) -> (Duration, ActionError) {
    match ActionError::from(error) {
        ActionError::Refused(cause) => (AFTER_REFUSAL, ActionError::Unavailable(client::shortened(&cause))),
        ActionError::Transient => (PATIENCE, ActionError::Transient),
        other => (RETRY_OPTIONAL, other),
    }
}

/// `is_in_charge` is whether this hub's webhook works. Another hub's ManagedHost of the same name is then a leftover.
fn diff<'a>(
    assignment: &Assignment,
    statuses: &'a [Status],
    cache: &Table<Box<Found>>,
    is_in_charge: bool,
    unread: &BTreeSet<RouteType>,
) -> Vec<(String, Write<'a>)> {
    let is_ours = |found: &Found| found.hub.as_ref() == Some(&assignment.hub.0);
    let (mut writes, mut needed) = (Vec::new(), HashSet::new());
    for status in statuses {
        let path = objects::path(assignment, status);
        let wanted = Found::of(&objects::wanted(assignment, status, None));
        let found = cache.get(&path);
        let is_due = match found {
            None => !status.is_terminating,
            Some(found) if found.hub.is_some() && !is_ours(found) => is_in_charge,
            // What an earlier run has found out stays until this one knows better.
            Some(found) if status.state.is_none() => found.subject != wanted.subject,
            Some(found) => found.digest != wanted.digest,
        };
        if is_due {
            writes.push((path.clone(), Write::Put(status, found.map(|found| found.seen.clone()))));
        }
        needed.insert(path);
    }
    let spare = cache.iter().filter(|(path, found)| is_ours(found) && !needed.contains(*path));
    let spare = spare.filter(|(_, found)| found.kind.is_none_or(|kind| !unread.contains(&kind)));
    writes.extend(spare.map(|(path, found)| (path.to_owned(), Write::Remove(found.seen.clone()))));
    writes
}

async fn apply(
    client: &Client,
    assignment: &Assignment,
    writes: Vec<(String, Write<'_>)>,
    cache: &watch::Sender<Cache>,
) -> Vec<(String, kube::Result<()>)> {
    let mut calls = Vec::new();
    for (path, write) in writes {
        let call = async move {
            match write {
                Write::Put(status, seen) => objects::write(client, assignment, status, seen.as_ref()).await,
                Write::Remove(seen) => objects::remove(client, &seen).await,
            }
        };
        calls.push(call.map(|result| (path, result)).boxed());
    }
    let note = |row| {
        cache.send_if_modified(|cache| {
            if let Some(cache) = cache {
                cache.apply(Change::Answered(row));
            }
            false
        });
    };
    let (mut results, mut outcomes) = (stream::iter(calls).buffer_unordered(AT_ONCE), Vec::new());
    while let Some((path, result)) = results.next().await {
        outcomes.push((path, result.map(note)));
    }
    outcomes
}
