//! Receipts: the warnings by which the webhook tells a dry run that it was called.
//!
//! A policy of the cluster may refuse the dry run afterwards, or change what the webhook did. The API server passes
//! the warnings on all the same.

use http::{Request, header::WARNING};
use kube::{
    Client, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    core::{self, Status},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{
    annotation::PROBED_PREFIX, kubernetes::client, protocol::Assignment, route_kind::RouteKind,
    route_type::RouteType,
};

const CALLED: &str = "was called";
const MUTATED: &str = "has mutated the route";
const POLICY_RAN: &str = "has seen the admission policy's mark";

/// The annotation with which a dry run asks for receipts.
pub(super) fn annotation(instance: &str) -> String {
    format!("receipt.fleetgate.dev/{instance}")
}

fn text(instance: &str, fact: &str) -> String {
    format!("the webhook of {instance} {fact}")
}

/// The warnings that the webhook adds when it allows a dry run.
pub fn receipts(instance: &str, route: &impl RouteKind, is_mutated: bool) -> Vec<String> {
    if route.annotation(&annotation(instance)).is_none() {
        return Vec::new();
    }
    let facts = [(CALLED, true), (MUTATED, is_mutated), (POLICY_RAN, has_policys_mark(instance, route))];
    facts.into_iter().filter(|(_, holds)| *holds).map(|(fact, _)| text(instance, fact)).collect()
}

pub(in crate::sync) fn has_policys_mark(instance: &str, route: &impl ResourceExt) -> bool {
    route.annotations().contains_key(&format!("{PROBED_PREFIX}{instance}"))
}

/// How a dry run ended.
pub(in crate::sync) struct DryRun<K> {
    /// The route as it would be stored, or the refusal.
    pub(in crate::sync) outcome: kube::Result<K>,
    pub(in crate::sync) was_called: bool,
    pub(in crate::sync) was_mutated: bool,
    pub(in crate::sync) policy_ran: bool,
}

/// Runs admission on a stored route.
pub(in crate::sync) async fn patch<K: RouteKind>(
    client: &Client,
    assignment: &Assignment,
    kind: RouteType,
    route: &ObjectMeta,
) -> DryRun<K> {
    let api = K::api(client, kind, route.namespace.as_deref());
    let ask =
        Patch::Merge(json!({"metadata": {"annotations": {annotation(&assignment.scope.instance): "true"}}}));
    let params = PatchParams { dry_run: true, ..client::patch() };
    let request = core::Request::new(api.resource_url()).patch(
        route.name.as_deref().unwrap_or_default(),
        &params,
        &ask,
    );
    send(client, assignment, request).await
}

/// kube's own calls drop the response's headers.
pub(super) async fn send<K: DeserializeOwned>(
    client: &Client,
    assignment: &Assignment,
    request: Result<Request<Vec<u8>>, core::request::Error>,
) -> DryRun<K> {
    let mut warnings = String::new();
    let call = async {
        let response = client.send(request.map_err(kube::Error::BuildRequest)?.map(Into::into)).await?;
        let (head, body) = response.into_parts();
        warnings.extend(head.headers.get_all(WARNING).iter().filter_map(|value| value.to_str().ok()));
        let body = body.collect_bytes().await?;
        if head.status.is_success() {
            return serde_json::from_slice(&body).map_err(kube::Error::SerdeError);
        }
        let code = head.status.as_u16();
        let unreadable = |_| Status::failure(&format!("the server answered HTTP {code}"), "");
        Err(kube::Error::Api(
            serde_json::from_slice(&body).unwrap_or_else(unreadable).with_code(code).boxed(),
        ))
    };
    let outcome = call.await;
    let says = |fact| warnings.contains(&text(&assignment.scope.instance, fact));
    DryRun { outcome, was_called: says(CALLED), was_mutated: says(MUTATED), policy_ran: says(POLICY_RAN) }
}
