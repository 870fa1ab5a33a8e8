//! The watch of a kind that a cluster may lack, or that the account may not read. No error of it stops the sync loop.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::Client;
use tokio::{sync::watch, time::sleep};

use crate::{
    gateway::GROUP,
    kubernetes::{
        client,
        table::{Change, Table},
        watch::{RETRY_OPTIONAL, publish},
    },
};

const DISCOVER_EVERY: Duration = Duration::from_secs(10);
/// The pause before a watch that has worked is started again.
const RESUME_AFTER: Duration = Duration::from_millis(500);

/// The kinds of Gateway API that the cluster serves. `None` until discovery has answered once.
pub(super) type Served = watch::Receiver<Option<BTreeSet<String>>>;

pub(super) enum Seen<V> {
    Change(Change<V>),
    /// The cluster has no such kind.
    Absent,
    Unreadable(Obstacle),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Obstacle {
    Forbidden,
    Failing(String),
}

/// What was last read of the kind. It outlasts an obstacle, since missing information deletes nothing.
pub(super) struct Cached<V> {
    pub(super) table: Table<V>,
    pub(super) is_absent: bool,
    pub(super) obstacle: Option<Obstacle>,
}

impl<V> Default for Cached<V> {
    fn default() -> Self {
        Self { table: Table::default(), is_absent: false, obstacle: None }
    }
}

impl<V> Cached<V> {
    pub(super) fn apply(&mut self, seen: Seen<V>) {
        match seen {
            Seen::Change(change) => {
                if matches!(change, Change::Listed(_)) {
                    (self.is_absent, self.obstacle) = (false, None);
                }
                self.table.apply(change);
            }
            Seen::Absent => {
                self.table.apply(Change::Listed(Vec::new()));
                (self.is_absent, self.obstacle) = (true, None);
            }
            Seen::Unreadable(obstacle) => self.obstacle = Some(obstacle),
        }
    }

    /// Whether the first attempt to list has ended.
    pub(super) fn is_settled(&self) -> bool {
        self.table.is_listed() || self.obstacle.is_some()
    }

    pub(super) fn is_readable(&self) -> bool {
        self.table.is_listed() && self.obstacle.is_none()
    }
}

/// Polls which kinds of Gateway API the cluster serves. That is one call, in place of a failing list for each kind.
pub(super) async fn discover(client: &Client, served: watch::Sender<Option<BTreeSet<String>>>) -> Infallible {
    loop {
        let kinds = match client.list_api_group_resources(&format!("{GROUP}/v1")).await {
            Ok(listed) => Some(listed.resources.into_iter().map(|resource| resource.kind).collect()),
            Err(error) if client::is_missing(&error) => Some(BTreeSet::new()),
            Err(_) => None,
        };
        let pause = if kinds.is_some() { DISCOVER_EVERY } else { RETRY_OPTIONAL };
        if kinds.is_some() {
            publish(&served, kinds);
        }
        sleep(pause).await;
    }
}

/// Returns once the cluster serves the kind.
pub(super) async fn until_served(mut served: Served, kind: &str) {
    if served.wait_for(|kinds| kinds.iter().any(|kinds| kinds.contains(kind))).await.is_err() {
        std::future::pending().await
    }
}

/// Runs the watches that `start` makes, one after the other. `custom` names a kind that comes from a CRD.
pub(super) fn follow<V: Send + 'static>(
    start: impl Fn() -> BoxStream<'static, kube::Result<Change<V>>> + Send + 'static,
    custom: Option<(&'static str, Served)>,
) -> BoxStream<'static, Seen<V>> {
    let state = (start(), false, start, custom);
    let attempts = stream::unfold(state, async |(mut running, was_listed, start, custom)| {
        let error = match running.next().await? {
            Ok(change) => return Some((Some(Seen::Change(change)), (running, true, start, custom))),
            Err(error) => error,
        };
        let seen = if was_listed { None } else { Some(classify(&error, custom.clone()).await) };
        let pause = if was_listed { RESUME_AFTER } else { RETRY_OPTIONAL };
        let (next, awaited) = (start(), custom.clone().filter(|_| matches!(seen, Some(Seen::Absent))));
        let delayed = stream::once(async move {
            let waiting = async {
                if let Some((kind, served)) = awaited {
                    until_served(served, kind).await;
                }
            };
            tokio::join!(sleep(pause), waiting);
            next
        });
        Some((seen, (delayed.flatten().boxed(), false, start, custom)))
    });
    attempts.filter_map(futures::future::ready).boxed()
}

async fn classify<V>(error: &kube::Error, custom: Option<(&str, Served)>) -> Seen<V> {
    match (client::status_code(error), custom) {
        (Some(404), _) => Seen::Absent,
        // An account without the right gets 403 even where there is no such kind.
        (Some(403), Some((kind, mut served))) => {
            let known = tokio::time::timeout(RETRY_OPTIONAL, served.wait_for(Option::is_some)).await;
            let lacks =
                known.ok().and_then(Result::ok).is_some_and(|it| it.iter().any(|all| !all.contains(kind)));
            if lacks { Seen::Absent } else { Seen::Unreadable(Obstacle::Forbidden) }
        }
        (Some(403), None) => Seen::Unreadable(Obstacle::Forbidden),
        _ => Seen::Unreadable(Obstacle::Failing(client::explain(error))),
    }
}

/// What the cluster's report says of the kinds that cannot be read.
pub(super) fn features_off<'a>(obstacles: impl Iterator<Item = (String, &'a Obstacle)>) -> Vec<String> {
    const EFFECT: &str = "so the hosts that depend on them stay as they are, and no new one is served";
    let (mut forbidden, mut failing) = (Vec::new(), None);
    for (plural, obstacle) in obstacles {
        match obstacle {
            Obstacle::Forbidden => forbidden.push(plural.to_ascii_lowercase()),
            Obstacle::Failing(cause) => {
                failing = Some(format!("The {plural} cannot be listed ({cause}), {EFFECT}"))
            }
        }
    }
    let forbidden = (!forbidden.is_empty())
        .then(|| format!("The account may not list and watch {}, {EFFECT}", forbidden.join(", ")));
    forbidden.into_iter().chain(failing).collect()
}
