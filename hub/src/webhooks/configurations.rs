//! Keeps the webhook configurations and the profile in their ConfigMap.

use std::{sync::Arc, time::Duration};

use fleetgate_shared::scheduling::{Backoff, Debouncer};
use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use plan::delivery::WebhookConfig;
use tokio::sync::watch;

use crate::store::{
    hub_cluster::report_failure,
    index::Index,
    profile::Profile,
    webhook_config::{CONFIG_MAP, Endpoint, data, read, read_profile},
    writer::Writer,
};

/// The signal of a changed ConfigMap also comes with each change of any cluster.
const DEBOUNCE: Duration = Duration::from_millis(200);

pub(crate) async fn keep(
    writer: Writer,
    index: Arc<Index>,
    profile: Arc<Profile>,
    mut endpoint: watch::Receiver<Endpoint>,
) {
    let Writer { hub_cluster, hub, .. } = &writer;
    let (mut stored_changed, mut backoff) = (index.subscriptions.fleet(), Backoff::default());
    let (mut zones, mut debouncer) = (index.watch_zones(), Debouncer::default());
    loop {
        let wanted = match &*endpoint.borrow_and_update() {
            Endpoint::Unknown => None,
            Endpoint::Missing(cause) => Some(WebhookConfig::Unavailable(cause.clone())),
            Endpoint::Known { template, .. } => {
                Some(WebhookConfig::Configurations(template.configurations(&index.zones().scope, hub)))
            }
        };
        let stored = index.webhook_config_map();
        // Commands need the flags that are in force, which a narrower one is not until it is confirmed.
        let mut profile = profile.with_flags(index.flags_in_force().unwrap_or_else(|| profile.flags()));
        profile.scope.zones.clone_from(&index.zones().scope.zones);
        let is_stored = |wanted: &WebhookConfig| {
            stored.as_deref().is_some_and(|stored| {
                read(stored).as_ref() == Some(wanted)
                    && read_profile(stored).is_ok_and(|stored| stored == profile)
            })
        };
        if let Some(wanted) = wanted.filter(|wanted| !is_stored(wanted)) {
            let metadata = stored.map_or_else(
                || hub.metadata(&hub_cluster.name(CONFIG_MAP)),
                |stored| stored.metadata.clone(),
            );
            let data = Some(data(&wanted, &profile));
            if let Err(error) = writer.put(ConfigMap { metadata, data, ..ConfigMap::default() }).await {
                report_failure("store the webhook configurations", &error);
                backoff.wait().await;
                continue;
            }
        }
        backoff.reset();
        tokio::select! {
            Ok(()) = endpoint.changed() => {}
            Ok(()) = zones.changed() => {}
            _ = debouncer.pass(DEBOUNCE).then(|()| stored_changed.changed()) => {}
        }
    }
}
