//! Lets agents verify the hub's TLS port. Agents that call it directly need their host names in its certificate. An
//! Ingress controller that proxies their calls needs the hub's CAs.

use std::{collections::BTreeSet, future::pending};

use fleetgate_shared::{ownership::HubId, scheduling::Backoff, text::secret_text};
use futures::StreamExt;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use tokio::sync::watch;

use crate::{
    certificates::{authority::Current, secrets},
    store::{
        hub_cluster::{HubCluster, report_failure},
        service::{self, Addresses},
    },
};

pub(crate) const SERVICE: &str = "agents";
/// This Secret is separate from the serving certificate's, because ingress-nginx would use the key in that one as a
/// client certificate.
pub(crate) const TRUST_SECRET: &str = "agents-ca";
const TRUST_KEY: &str = "ca.crt";

/// Publishes the `stated` names or, without any, the outside addresses of the agents' Service. Never ends.
pub(crate) async fn follow_names(
    hub_cluster: HubCluster,
    stated: BTreeSet<String>,
    names: watch::Sender<Addresses>,
) {
    if stated.is_empty() {
        return service::follow(&hub_cluster, SERVICE, service::external_addresses, &names).await;
    }
    names.send_replace(Some(stated));
    pending().await
}

/// Keeps the hub's CA bundle in `TRUST_SECRET`. During a rotation the next CA is added before it signs.
pub(crate) async fn keep_trust(hub_cluster: HubCluster, hub: HubId, mut authority: watch::Receiver<Current>) {
    let name = hub_cluster.name(TRUST_SECRET);
    let (mut secrets, mut backoff) = (hub_cluster.secret(&name), Backoff::default());
    let Some(mut stored) = secrets.next().await else { return };
    loop {
        let bundle = authority.borrow_and_update().clone().and_then(Result::ok).map(|ca| ca.bundle());
        let held = stored.as_ref().and_then(|secret| secret_text(secret, TRUST_KEY));
        let mut has_failed = false;
        if let Some(bundle) = bundle.filter(|bundle| held.as_ref() != Some(bundle)) {
            let new = || Secret { metadata: hub.metadata(&name), ..Secret::default() };
            match store(&hub_cluster, stored.clone().unwrap_or_else(new), bundle).await {
                Ok(written) => (stored, backoff) = (Some(written), Backoff::default()),
                Err(error) => {
                    report_failure("store the CAs for the Ingress controller", &error);
                    has_failed = true;
                }
            }
        }
        tokio::select! {
            Some(secret) = secrets.next() => stored = secret,
            Ok(()) = authority.changed() => {}
            () = backoff.wait(), if has_failed => {}
        }
    }
}

async fn store(hub_cluster: &HubCluster, mut secret: Secret, bundle: String) -> kube::Result<Secret> {
    secret.data = Some([(TRUST_KEY.to_owned(), ByteString(bundle.into()))].into());
    secrets::put(hub_cluster, &secret).await
}
