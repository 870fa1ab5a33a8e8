//! Kubernetes clients with timeouts, and error messages that are safe to show to users.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry};
use kube::{
    Api, Client, Config, Resource,
    api::{ApiResource, DeleteParams, ObjectMeta, PatchParams, PostParams, Preconditions},
    client::ClientBuilder,
    core::DynamicResourceScope,
};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tower::{BoxError, filter::FilterLayer, timeout::TimeoutLayer};

use super::{multiplexed, throttle, watch::WATCH_SECONDS};
use crate::ownership::HUB_LABEL;

pub(crate) const FIELD_MANAGER: &str = "fleetgate";
pub const NOT_LEADING: &str = "this replica does not lead";
pub(super) const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const RESPONSE_DEADLINE: Duration = Duration::from_secs(10);
pub(super) const READ_DEADLINE: Duration =
    Duration::from_secs(WATCH_SECONDS as u64).saturating_add(RESPONSE_DEADLINE);

/// How a client reaches its API server.
#[derive(Clone, Copy)]
pub enum Transport {
    /// A connection for each call and watch, so that none waits behind another's bytes.
    Parallel,
    /// One connection, if the server has HTTP/2 and no proxy is in between. It is for each of hundreds of clusters.
    Shared,
}

/// A client that sends no write while `may_write` is false.
///
/// kube's own defaults wait for ever and retry fifteen times, which would hide a dead cluster and
/// let a write go out long after it was allowed.
pub fn connect(config: Config, may_write: impl Fn() -> bool + Send + Sync + 'static) -> kube::Result<Client> {
    connect_by(Transport::Parallel, config, Arc::new(may_write))
}

/// Not generic, so that kube's layers are compiled only once.
pub fn connect_by(
    transport: Transport,
    mut config: Config,
    may_write: Arc<dyn Fn() -> bool + Send + Sync>,
) -> kube::Result<Client> {
    // kube panics on a token that is not a valid header value, so check it first. Serializing is the only way
    // to read the token.
    if let Some(token) = serde_json::json!(config.auth_info)["token"].as_str() {
        http::HeaderValue::from_str(token).map_err(|error| kube::Error::HttpError(error.into()))?;
    }
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_DEADLINE);
    config.read_timeout = Some(READ_DEADLINE);
    config.reset_reader_on_write = true;
    let fence = move |request: http::Request<kube::client::Body>| {
        if request.method() == http::Method::GET || may_write() {
            Ok(request)
        } else {
            Err(BoxError::from(NOT_LEADING))
        }
    };
    let builder = match transport {
        Transport::Shared if config.proxy_url.is_none() => multiplexed::builder(config)?,
        _ => ClientBuilder::try_from(config)?,
    };
    let builder =
        builder.with_layer(&TimeoutLayer::new(RESPONSE_DEADLINE)).with_layer(&FilterLayer::new(fence));
    Ok(throttle::obeying(builder.build()))
}

/// Lets `at_once` calls wait for their responses, and queues the others. Each would otherwise open a connection.
pub fn limited(client: Client, at_once: usize) -> Client {
    let (namespace, turns) = (client.default_namespace().to_owned(), Arc::new(Semaphore::new(at_once)));
    let send = move |request| {
        let (client, turns) = (client.clone(), Arc::clone(&turns));
        async move {
            let _turn = turns.acquire().await;
            client.send(request).await
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

/// Validates a base URL from a flag, and removes trailing slashes.
pub fn https_url(text: &str) -> Result<String, BoxError> {
    let text = text.trim().trim_end_matches('/');
    let url: http::Uri = text.parse()?;
    if url.scheme_str() != Some("https") {
        Err("it must be an https URL".into())
    } else if text.contains(['?', '#', '@']) {
        Err("it cannot have a query, a fragment or a user".into())
    } else if url.port().is_none() && url.authority().map(|authority| authority.as_str()) != url.host() {
        Err("its port is not a number up to 65535".into())
    } else {
        Ok(text.into())
    }
}

pub fn post() -> PostParams {
    PostParams { dry_run: false, field_manager: Some(FIELD_MANAGER.into()) }
}

pub fn patch() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

pub fn apply() -> PatchParams {
    PatchParams::apply(FIELD_MANAGER).force()
}

/// The API for kind `K` in the namespace of `object`.
pub(crate) fn api_beside<K>(client: &Client, object: &ObjectMeta) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    Api::namespaced(client.clone(), object.namespace.as_deref().unwrap_or_default())
}

pub(crate) fn api_in<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    namespace.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace))
}

pub(crate) fn dynamic_api<K>(client: &Client, resource: &ApiResource, namespace: Option<&str>) -> Api<K>
where
    K: Resource<Scope = DynamicResourceScope, DynamicType = ApiResource>,
{
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    }
}

/// Deletes the object only if its UID and resourceVersion are still those of `seen`. A 404 is not an error.
pub async fn delete_unchanged<K>(api: &Api<K>, seen: &ObjectMeta) -> kube::Result<()>
where
    K: Resource + Clone + DeserializeOwned + std::fmt::Debug,
{
    let preconditions =
        Preconditions { resource_version: seen.resource_version.clone(), uid: seen.uid.clone() };
    let params = DeleteParams::default().preconditions(preconditions);
    api.delete_opt(seen.name.as_deref().unwrap_or_default(), &params).await.map(drop)
}

/// [`delete_unchanged`] in the namespace of `seen`.
pub(crate) async fn delete_seen<K>(client: &Client, seen: &ObjectMeta) -> kube::Result<()>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + DeserializeOwned
        + std::fmt::Debug,
{
    delete_unchanged(&api_beside::<K>(client, seen), seen).await
}

/// Makes a server-side apply fail with a conflict unless the object is still the version `seen`, or still missing.
pub(crate) fn require_unchanged(manifest: &mut serde_json::Value, seen: Option<&ObjectMeta>) {
    // An apply that creates the object ignores the version. No stored object has version 1, so any that exists conflicts.
    let version = seen.and_then(|seen| seen.resource_version.as_deref()).unwrap_or("1");
    manifest["metadata"]["resourceVersion"] = version.into();
}

/// Whether fleetgate has written the object. Its labels do not show that, since a replicator copies them too. The API
/// server gives a copy's fields to whoever made it.
pub(crate) fn is_written_by_us(object: &ObjectMeta) -> bool {
    // Every new object has a manager, so where there is none, someone has cleared the list.
    object.managed_fields.as_ref().is_none_or(Vec::is_empty)
        // A copy may keep our entry, for the fields that it has left out.
        || own_fields(object).any(|fields| fields["f:metadata"]["f:labels"].get(format!("f:{HUB_LABEL}")).is_some())
        || manages_key(object)
}

/// Whether fleetgate is a manager of a Secret's `tls.key`.
pub(crate) fn manages_key(secret: &ObjectMeta) -> bool {
    own_fields(secret).any(|fields| fields["f:data"].get("f:tls.key").is_some())
}

/// Whether an entry of `managedFields` is fleetgate's.
pub(crate) fn is_our_manager(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(FIELD_MANAGER)
}

fn own_fields(object: &ObjectMeta) -> impl Iterator<Item = &serde_json::Value> {
    let ours = object.managed_fields.iter().flatten().filter(|entry| is_our_manager(entry));
    ours.flat_map(|entry| &entry.fields_v1).map(|fields| &fields.0)
}

/// A copy with only the name, namespace, UID and resourceVersion, to keep caches small.
pub fn identity(metadata: &ObjectMeta) -> ObjectMeta {
    ObjectMeta {
        name: metadata.name.clone(),
        namespace: metadata.namespace.clone(),
        uid: metadata.uid.clone(),
        resource_version: metadata.resource_version.clone(),
        ..ObjectMeta::default()
    }
}

pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

pub fn is_missing(error: &kube::Error) -> bool {
    status_code(error) == Some(404)
}

/// Whether the cluster lacks the kind, or the account the right.
pub fn is_unavailable(error: &kube::Error) -> bool {
    matches!(status_code(error), Some(403 | 404))
}

pub fn is_conflict(error: &kube::Error) -> bool {
    status_code(error) == Some(409)
}

/// The cause of a failed call, fit for a log, a condition or an Event.
pub fn explain(error: &kube::Error) -> String {
    match error {
        // If the response is not a Status, kube puts its whole body into the error. A proxy may have echoed
        // our Authorization header there.
        kube::Error::Api(status) if status.reason == "Failed to parse error data" => {
            format!("the server answered HTTP {}", status.code)
        }
        kube::Error::Api(status) => shortened(&without_urls(&status.message)),
        kube::Error::SerdeError(_) => "the answer is not one of a Kubernetes API server".into(),
        other => crate::trust::handshake::advice(other).unwrap_or_else(|| crate::https::root_cause(other)),
    }
}

/// Truncates another service's error message, so that a condition that quotes it stays readable.
pub fn shortened(cause: &str) -> String {
    cause.chars().take(400).collect()
}

/// Redacts the paths of webhook URLs. The error of a failed webhook call quotes the URL, whose path holds the
/// cluster's token.
fn without_urls(message: &str) -> String {
    let words = message.split(' ').map(|word| match word.split_once("/clusters/") {
        Some((base, _)) if base.contains("https://") => format!("{base}/...\""),
        _ => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn a_token_of_two_lines_is_an_error() {
        let mut config = Config::new("https://127.0.0.1".parse().unwrap());
        config.auth_info.token = Some("first\nsecond".to_owned().into());
        assert!(matches!(connect(config, || true), Err(kube::Error::HttpError(_))));
    }

    #[tokio::test(start_paused = true)]
    async fn calls_beyond_the_limit_wait_their_turn() {
        let server = tower::service_fn(async |_: http::Request<kube::client::Body>| {
            tokio::time::sleep(Duration::from_secs(1)).await;
            http::Response::builder().body(kube::client::Body::empty())
        });
        let (client, started) = (limited(Client::new(server, "default"), 4), tokio::time::Instant::now());
        let calls = (0..10).map(|_| client.send(http::Request::new(kube::client::Body::empty())));
        futures::future::try_join_all(calls).await.unwrap();
        assert_eq!(started.elapsed().as_secs(), 3);
    }

    #[test]
    fn a_base_url_is_https_with_nothing_that_would_be_dropped() {
        assert_eq!(https_url(" https://[::1]:8443/hub/ ").unwrap(), "https://[::1]:8443/hub");
        for (url, cause) in [
            ("http://hub", "an https URL"),
            ("hub", "an https URL"),
            ("https://hub:99999", "its port"),
            ("https://hub:x", "its port"),
            ("https://a@hub", "a user"),
            ("https://hub?a", "a query"),
        ] {
            let refusal = https_url(url).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{url}: {refusal}");
        }
    }

    #[test]
    fn an_explanation_holds_no_url_token() {
        let message = r#"failed calling webhook: Post "https://hub.test/clusters/east/5ec2e7/ingresses?timeout=5s": EOF"#;
        let error = kube::Error::Api(Status::failure(message, "InternalError").boxed());
        assert_eq!(explain(&error), r#"failed calling webhook: Post "https://hub.test/..." EOF"#);
    }

    #[test]
    fn an_explanation_does_not_repeat_a_strange_body() {
        let status =
            Status::failure("Authorization: Bearer 5ec2e7", "Failed to parse error data").with_code(502);
        assert_eq!(explain(&kube::Error::Api(status.boxed())), "the server answered HTTP 502");
    }
}
