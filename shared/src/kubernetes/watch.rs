//! Watches that keep only a small projection of each object.

use std::{fmt::Debug, time::Duration};

use futures::{Stream, StreamExt, future::ready, stream};
use kube::{
    Api, Resource,
    api::ListParams,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::{sync::watch::Sender, time::sleep};

use super::{
    client,
    table::{Change, Row},
};

/// The timeout of one watch request. A dead connection can go unnoticed for this long.
pub(crate) const WATCH_SECONDS: u32 = 50;
/// The page size of a watch's list. It bounds memory, since only one page of whole objects is held at a time.
pub(crate) const PAGE_SIZE: u32 = 100;

/// The pause before a kind that the cluster lacks or forbids is tried again.
pub(crate) const RETRY_OPTIONAL: Duration = Duration::from_secs(5);

pub trait Watched: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Watched for K {}

pub fn everything() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_SIZE)
}

pub fn named(name: &str) -> watcher::Config {
    everything().fields(&format!("metadata.name={name}"))
}

/// Lists every object, a page at a time.
pub async fn list<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    params: ListParams,
) -> kube::Result<Vec<K>> {
    let (mut params, mut objects) = (params.limit(5 * PAGE_SIZE), Vec::new());
    loop {
        let page = api.list(&params).await?;
        objects.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

/// Lists and then watches, reducing each object with `project`. The list is yielded only once it is complete.
///
/// Drop the stream at its first error and start again: only a new list shows that the watch recovered.
pub fn changes<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static, V>(
    api: Api<K>,
    config: watcher::Config,
    project: impl Fn(K) -> Option<V>,
) -> impl Stream<Item = kube::Result<Change<V>>> {
    let mut pages = Vec::new();
    let row = move |object: K| Row::new(&client::identity(object.meta()), project(object));
    watcher::watcher(api, config).filter_map(move |event| {
        ready(match event {
            Ok(Event::Init) => {
                pages.clear();
                None
            }
            Ok(Event::InitApply(object)) => {
                pages.push(row(object));
                None
            }
            Ok(Event::InitDone) => Some(Ok(Change::Listed(std::mem::take(&mut pages)))),
            Ok(Event::Apply(object)) => Some(Ok(Change::Watched(row(object)))),
            Ok(Event::Delete(object)) => Some(Ok(Change::Watched(Row::new(object.meta(), None)))),
            Err(error) => cause(error).map(Err),
        })
    })
}

/// Like [`changes`], for a kind that fleetgate can work without. Yields `None` if the cluster lacks the kind
/// or the account may not watch it. The stream keeps retrying, and yields a new list once it succeeds.
pub fn optional_changes<K: Watched, V: Send>(
    api: Api<K>,
    project: impl Fn(K) -> Option<V> + Clone + Send + 'static,
) -> impl Stream<Item = kube::Result<Option<Change<V>>>> + Send {
    let start = move || Box::pin(changes(api.clone(), everything(), project.clone()));
    stream::unfold((Some(start()), start), async |(running, start)| {
        let mut running = match running {
            Some(running) => running,
            None => {
                sleep(RETRY_OPTIONAL).await;
                start()
            }
        };
        Some(match running.next().await? {
            Err(error) if client::is_unavailable(&error) => (Ok(None), (None, start)),
            other => (other.map(Some), (Some(running), start)),
        })
    })
}

/// The error behind a watcher error. `None` for an expired watch (410), after which kube lists again by itself.
pub(crate) fn cause(error: watcher::Error) -> Option<kube::Error> {
    match error {
        watcher::Error::WatchError(status) if status.code == 410 => None,
        watcher::Error::WatchError(status) => Some(kube::Error::Api(status)),
        watcher::Error::InitialListFailed(cause)
        | watcher::Error::WatchStartFailed(cause)
        | watcher::Error::WatchFailed(cause) => Some(cause),
        other @ watcher::Error::NoResourceVersion => Some(kube::Error::Service(other.into())),
    }
}

/// Wakes the receivers only if the value differs.
pub fn publish<T: PartialEq>(sender: &Sender<T>, value: T) {
    sender.send_if_modified(|current| {
        let differs = *current != value;
        *current = value;
        differs
    });
}
