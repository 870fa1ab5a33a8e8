//! Writes the Secrets that the index does not hold, such as the ACME account's.

use fleetgate_shared::kubernetes::client;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::store::hub_cluster::HubCluster;

/// Creates the Secret or, if it carries a resource version, replaces that version.
pub(super) async fn put(hub_cluster: &HubCluster, secret: &Secret) -> kube::Result<Secret> {
    let api = hub_cluster.api::<Secret>();
    match secret.resource_version() {
        Some(_) => api.replace(&secret.name_any(), &client::post(), secret).await,
        None => api.create(&client::post(), secret).await,
    }
}
