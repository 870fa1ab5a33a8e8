//! The hub's own cluster and namespace.

use std::sync::Arc;

use fleetgate_shared::{
    kubernetes::{
        client,
        table::{Change, Table},
        watch::{Watched, changes, named},
    },
    ownership::DEFAULT_INSTANCE,
    scheduling::Backoff,
};
use futures::{
    Stream, StreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Secret};
use kube::{Api, Client, Config, Resource, runtime::watcher};

pub(crate) const DEFAULT_NAMESPACE: &str = "fleetgate-system";

#[derive(Clone)]
pub(crate) struct HubCluster {
    pub(crate) client: Client,
    pub(crate) config: Arc<Config>,
    pub(crate) namespace: Arc<str>,
    pub(crate) instance: Arc<str>,
}

impl HubCluster {
    /// The start of a command line that acts on this hub.
    pub(crate) fn command(&self) -> String {
        let flags = [
            ("--namespace", &*self.namespace, DEFAULT_NAMESPACE),
            ("--instance", &*self.instance, DEFAULT_INSTANCE),
        ];
        let unusual = flags.into_iter().filter(|(_, value, default)| value != default);
        unusual.fold("fleetgate".into(), |line, (flag, value, _)| format!("{line} {flag} {value}"))
    }

    pub(crate) fn api<K>(&self) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// `<instance>-<suffix>`.
    pub(crate) fn name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.instance)
    }

    /// Watches one Secret. Yields `None` while it does not exist.
    pub(crate) fn secret(&self, name: &str) -> impl Stream<Item = Option<Secret>> + Unpin + use<> {
        let mut table = Table::default();
        follow(self.api::<Secret>(), named(name), Some).map(move |change| {
            table.apply(change);
            table.values().next().cloned()
        })
    }
}

/// A watch that never ends: after a failure it logs the cause and lists again.
pub(crate) fn follow<K: Watched, V: Send + 'static>(
    api: Api<K>,
    config: watcher::Config,
    project: impl Fn(K) -> Option<V> + Clone + Send + 'static,
) -> BoxStream<'static, Change<V>> {
    follow_with_gaps(api, config, project).filter_map(ready).boxed()
}

/// [`follow`], with a `None` at each failure. Changes are missed from then until the next list.
pub(crate) fn follow_with_gaps<K: Watched, V: Send + 'static>(
    api: Api<K>,
    config: watcher::Config,
    project: impl Fn(K) -> Option<V> + Clone + Send + 'static,
) -> BoxStream<'static, Option<Change<V>>> {
    let start = move || changes(api.clone(), config.clone(), project.clone()).boxed();
    stream::unfold((Some(start()), start, Backoff::default()), |(running, start, mut backoff)| async move {
        let mut running = match running {
            Some(running) => running,
            None => {
                backoff.wait().await;
                start()
            }
        };
        Some(match running.next().await? {
            Ok(change) => {
                // Reset the backoff only on a watch event, because the list can succeed while the watch keeps failing.
                if matches!(change, Change::Watched(_)) {
                    backoff.reset();
                }
                (Some(change), (Some(running), start, backoff))
            }
            Err(error) => {
                tracing::warn!(kind = %K::kind(&()), cause = advise(&error), "cannot watch the hub's cluster");
                (None, (None, start, backoff))
            }
        })
    })
    .boxed()
}

pub(crate) const APPLY_CRDS: &str = "fleetgate crds | kubectl apply --server-side --force-conflicts -f -";

/// The cause of a failed call to the hub's cluster, with the remedy where there is a usual one.
pub(crate) fn advise(error: &kube::Error) -> String {
    let cause = client::explain(error);
    let is_missing_object = matches!(error, kube::Error::Api(status)
        if status.details.as_ref().is_some_and(|details| !details.name.is_empty() && details.kind != "namespaces"));
    match client::status_code(error) {
        Some(404) if !is_missing_object => {
            format!("{cause}; check that the namespace exists and run `{APPLY_CRDS}`")
        }
        Some(400) if cause.contains("parse requirement") => format!("{cause}; correct --cluster-selector"),
        _ => cause,
    }
}

/// Logs a failed call that will be retried. A conflict is not logged, since it only means that a cache was stale.
pub(crate) fn report_failure(step: &'static str, error: &kube::Error) {
    if !client::is_conflict(error) {
        tracing::warn!(step, cause = advise(error), "a call to the hub's cluster failed");
    }
}
