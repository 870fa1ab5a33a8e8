//! Follows whether the Services of managed routes have a ready endpoint.
//!
//! Two watches see every Service and EndpointSlice of the cluster, and drop those that no route uses. So a Service that
//! a route starts to use later is read once, and then followed by the same watches.

mod cache;

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    pin::pin,
};

use futures::{StreamExt, future::try_join_all};
use kube::{
    Api, Client,
    api::ListParams,
    runtime::watcher::{Event, watcher},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use self::cache::{Cache, EndpointSlice, Read, SERVICE_LABEL, Service};
use super::diff::{Diff, Findings};
use crate::{
    kubernetes::{
        client,
        watch::{RETRY_OPTIONAL, cause, everything, publish},
    },
    route::Route,
    route_kind::backends::{Backends, ServiceState, Verdict},
    scheduling::Backoff,
    scope::Coverage,
};

/// The watches are not polled during a read, so a burst of new routes is read in turns with them.
const READ_AT_ONCE: usize = 8;
pub(super) const FORBIDDEN: &str = "The account may not list and watch services and endpointslices, so a copy with no ready \
                         endpoint stays in DNS";

#[derive(Debug, PartialEq)]
pub(super) enum Endpoints {
    /// Keyed by `namespace/name`. A Service that is absent has not been read yet.
    Followed(HashMap<String, ServiceState>),
    Forbidden,
    /// The hub's own Ingress must stay in DNS while the hub starts, and its loop has no right to these kinds.
    NotWanted,
}

impl Endpoints {
    pub(super) fn at_start(coverage: &Coverage) -> Self {
        match coverage {
            Coverage::Workloads { .. } => Self::Followed(HashMap::new()),
            Coverage::HubIngress { .. } => Self::NotWanted,
        }
    }

    pub(super) fn judge(&self, backends: &Backends, route: &mut Route) {
        let Self::Followed(states) = self else { return };
        match backends.judge(|path| states.get(path).copied()) {
            Verdict::Up => {}
            Verdict::Down(down) => route.no_endpoints = Some(down),
            Verdict::Unknown => route.awaits_endpoints = true,
        }
    }
}

impl Diff<'_> {
    pub(super) fn check_backends(&self, findings: &mut Findings) {
        let managed = self.read_routes().flat_map(|observed| observed.managed());
        let services: BTreeSet<&String> = managed.flat_map(|managed| &managed.backends.services).collect();
        findings.backends = services.into_iter().cloned().collect();
        findings
            .report
            .features_off
            .extend((*self.endpoints == Endpoints::Forbidden).then(|| FORBIDDEN.into()));
    }
}

/// `wanted` is `None` until the routes are listed. After an error, what is known stays as it is.
pub(super) async fn run(
    client: &Client,
    mut wanted: watch::Receiver<Option<BTreeSet<String>>>,
    endpoints: watch::Sender<Endpoints>,
) -> Infallible {
    let is_wanted = *endpoints.borrow() != Endpoints::NotWanted;
    if !is_wanted || wanted.wait_for(Option::is_some).await.is_err() {
        return std::future::pending().await;
    }
    let mut backoff = Backoff::default();
    loop {
        let started = Instant::now();
        match follow(client, &mut wanted, &endpoints).await {
            Err(error) if client::is_unavailable(&error) => {
                publish(&endpoints, Endpoints::Forbidden);
                sleep(RETRY_OPTIONAL).await;
                continue;
            }
            Err(error) => tracing::warn!(cause = client::explain(&error), "cannot follow endpoints"),
            Ok(()) => {}
        }
        backoff.wait_after(started.elapsed()).await;
    }
}

/// Returns `Ok` when a watch has expired, and everything has to be listed again.
async fn follow(
    client: &Client,
    wanted: &mut watch::Receiver<Option<BTreeSet<String>>>,
    endpoints: &watch::Sender<Endpoints>,
) -> kube::Result<()> {
    let mut cache = Cache::of(wanted.borrow().as_ref().unwrap_or(&BTreeSet::new()));
    let mut services = pin!(watcher(Api::<Service>::all(client.clone()), everything()));
    let mut slices = pin!(watcher(Api::<EndpointSlice>::all(client.clone()), everything()));
    let mut lists_left = 2;
    wanted.mark_changed();
    loop {
        let has_changed = tokio::select! {
            Some(event) = services.next() => match event {
                Ok(event) => note(event, &mut lists_left, |service, exists| cache.note_service(service, exists)),
                Err(error) => return cause(error).map_or(Ok(()), Err),
            },
            Some(event) = slices.next() => match event {
                Ok(event) => note(event, &mut lists_left, |slice, exists| cache.note_slice(slice, exists)),
                Err(error) => return cause(error).map_or(Ok(()), Err),
            },
            Ok(()) = wanted.changed(), if lists_left == 0 => {
                let unread: Vec<String> = match &*wanted.borrow_and_update() {
                    Some(wanted) => cache.narrow_to(wanted).into_iter().take(READ_AT_ONCE).cloned().collect(),
                    None => Vec::new(),
                };
                if unread.len() == READ_AT_ONCE {
                    wanted.mark_changed();
                }
                let reads = try_join_all(unread.into_iter().map(|path| read(client, path))).await?;
                reads.into_iter().for_each(|read| cache.add(read));
                true
            }
        };
        if has_changed && lists_left == 0 {
            publish(endpoints, Endpoints::Followed(cache.states()));
        }
    }
}

/// Returns whether the event may have changed a verdict.
fn note<K>(event: Event<K>, lists_left: &mut u8, mut apply: impl FnMut(&K, bool) -> bool) -> bool {
    match event {
        Event::Init => false,
        Event::InitDone => {
            *lists_left = lists_left.saturating_sub(1);
            true
        }
        Event::InitApply(object) | Event::Apply(object) => apply(&object, true),
        Event::Delete(object) => apply(&object, false),
    }
}

/// A list, even of one name, says at which resourceVersion it was read.
async fn read(client: &Client, path: String) -> kube::Result<Read> {
    let (namespace, name) = path.split_once('/').unwrap_or_default();
    let (services, slices) =
        (Api::namespaced(client.clone(), namespace), Api::namespaced(client.clone(), namespace));
    let named = ListParams::default().fields(&format!("metadata.name={name}"));
    let labelled = ListParams::default().labels(&format!("{SERVICE_LABEL}={name}"));
    let (service, slices) = tokio::try_join!(services.list(&named), slices.list(&labelled))?;
    Ok(Read { path, service, slices })
}
