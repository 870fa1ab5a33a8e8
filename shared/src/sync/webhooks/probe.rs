//! Checks that the API server really calls the webhook. With `failurePolicy: Ignore`, a broken one fails silently.

use std::{convert::Infallible, time::Duration};

use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, PostParams},
    core::Request,
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::receipt::{self, DryRun};
use crate::{
    annotation::MANAGED,
    ingress::Ingress,
    kubernetes::client,
    protocol::{Assignment, WebhookState},
    route_kind::RouteKind,
    route_type::RouteType,
    scheduling::Backoff,
};

pub(in crate::sync) const INTERVAL: Duration = Duration::from_secs(15);
/// How long probes must fail before that is reported. An API server takes a moment to load a new
/// configuration, and traffic takes a moment to reach a new replica.
const GRACE: Duration = Duration::from_secs(4);

/// How many of the cluster's own routes are tried in place of the probe. The webhook is not called for every one.
const STAND_INS: u32 = 3;

/// Probes periodically while the configuration is up to date, and at once when it changes. `in_place` holds
/// its resourceVersion, or `None` while it is missing or wrong.
pub(in crate::sync) async fn run<Check: Future<Output = Result<(), String>>>(
    check: impl Fn() -> Check,
    interval: Duration,
    mut in_place: watch::Receiver<Option<String>>,
    state: watch::Sender<WebhookState>,
) -> Infallible {
    let mut backoff = Backoff::default();
    let mut failing_since: Option<Instant> = None;
    loop {
        let mut pause = interval;
        if in_place.borrow_and_update().is_some() {
            match check().await {
                Ok(()) => {
                    (backoff, failing_since) = (Backoff::default(), None);
                    state.send_replace(WebhookState::Working);
                }
                Err(cause) => {
                    pause = backoff.next_delay();
                    if failing_since.get_or_insert_with(Instant::now).elapsed() >= GRACE {
                        state.send_replace(WebhookState::Failing(cause));
                    }
                }
            }
        }
        if timeout(pause, in_place.changed()).await.is_ok() {
            (backoff, failing_since) = (Backoff::default(), None);
        }
    }
}

/// Creates an Ingress as a dry run.
pub(in crate::sync) async fn create(client: &Client, assignment: &Assignment) -> DryRun<Ingress> {
    let resource = ApiResource::erase::<Ingress>(&());
    let mut probe =
        DynamicObject::new(&assignment.probe_name(), &resource).data(json!({"spec": Ingress::probe_spec()}));
    for key in [MANAGED.into(), receipt::annotation(&assignment.scope.instance)] {
        probe.annotations_mut().insert(key, "true".into());
    }
    let params = PostParams { dry_run: true, ..client::post() };
    let request = Request::new(Ingress::url_path(&(), Some("default")))
        .create(&params, json!(probe).to_string().into());
    receipt::send(client, assignment, request).await
}

pub(in crate::sync) fn failed(error: &kube::Error) -> String {
    format!("a dry-run Ingress in the namespace default failed: {}", client::explain(error))
}

/// A webhook may refuse with any code.
fn is_refusal(error: &kube::Error) -> bool {
    matches!(client::status_code(error), Some(400 | 403 | 422))
        || client::explain(error).contains("denied the request")
}

/// Whether the webhook is called for a route that the cluster has. A mutating webhook that runs before ours may refuse
/// the probe, but has admitted those.
async fn is_called_for_stored(client: &Client, assignment: &Assignment) -> bool {
    let routes =
        Api::<Ingress>::all(client.clone()).list_metadata(&ListParams::default().limit(STAND_INS)).await;
    for route in routes.into_iter().flatten() {
        if receipt::patch::<Ingress>(client, assignment, RouteType::Ingress, &route.metadata).await.was_called
        {
            return true;
        }
    }
    false
}

/// Checks that the API server calls the webhook, whatever the cluster's policies make of the dry run. The error says
/// why it does not.
pub async fn dry_run(client: &Client, assignment: &Assignment) -> Result<(), String> {
    let probe = create(client, assignment).await;
    match probe.outcome {
        _ if probe.was_called => return Ok(()),
        Ok(answer) if answer.managed_hosts().any(|host| assignment.scope.zone_of(host).is_some()) => {
            return Ok(());
        }
        Ok(_) => {}
        Err(error) if !is_refusal(&error) => {
            return Err(failed(&error));
        }
        Err(_) if is_called_for_stored(client, assignment).await => return Ok(()),
        Err(error) => {
            return Err(format!(
                "{}. The webhook had not answered: either the API server cannot reach it, or the dry run is refused \
                 before it is called. In that case, have the other webhook admit dry runs of the Ingress {}",
                failed(&error),
                assignment.probe_name()
            ));
        }
    }
    Err(String::from(
        "a dry-run Ingress came back without a host. Check that the API server can resolve and reach the \
         webhook's URL and that its certificate matches the caBundle; the API server's log has the cause",
    ))
}
