//! The verbs of the Kubernetes API, for one cluster.

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use axum::{
    Json,
    body::{Body, to_bytes},
    extract::Request,
    http::{HeaderName, Method, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use fleetgate_local_setup::resource::{INGRESSES, MUTATING_WEBHOOKS};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    admission::{self, Webhook},
    refusal::Refusal,
    store::{Store, conflict},
    target::Target,
};

/// As in a real API server.
const MAX_BODY: usize = 3 << 20;
const JSON: [(HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

/// The writes that any server of this process was asked for, without dry runs.
static WRITES: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Server {
    authorization: String,
    store: Mutex<Store>,
    webhook: Webhook,
    /// The dry runs that the webhook has answered. The hub makes them only while it syncs the cluster.
    checks: AtomicU64,
}

impl Server {
    pub(crate) fn new(address: SocketAddr, token: &str) -> Result<Self> {
        let IpAddr::V4(address) = address.ip() else { bail!("{address} is not IPv4") };
        let mut store = Store::new(address.into());
        for name in ["default", "kube-system"] {
            let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            let target = Target::of(&format!("/api/v1/namespaces/{name}").parse()?);
            target
                .and_then(|target| store.put(&target, namespace, None))
                .map_err(|it| anyhow!(it.message))?;
        }
        Ok(Self {
            authorization: format!("Bearer {token}"),
            store: Mutex::new(store),
            webhook: Webhook::default(),
            checks: AtomicU64::new(0),
        })
    }

    pub(crate) async fn answer(&self, request: Request) -> Response {
        self.route(request).await.into_response()
    }

    async fn route(&self, request: Request) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if text(header::AUTHORIZATION) != self.authorization {
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "Unauthorized", "the token is wrong"));
        }
        if head.uri.path() == "/counts" {
            return Ok(Json(json!({"writes": WRITES.load(Relaxed), "checks": self.checks.load(Relaxed)}))
                .into_response());
        }
        let target = Target::of(&head.uri)?;
        if head.method == Method::GET {
            return match (&*target.name, target.parameter("watch")) {
                ("", "true") => self.watch(target),
                ("", _) => Ok(self.list(&target)),
                _ => self.get(&target, text(header::ACCEPT).contains("as=PartialObjectMetadata")),
            };
        }
        WRITES.fetch_add((!target.is_dry_run()).into(), Relaxed);
        let body = to_bytes(body, MAX_BODY).await.map_err(Refusal::bad_request)?;
        if head.method == Method::DELETE {
            let options: Value = serde_json::from_slice(&body).unwrap_or_default();
            return Ok(Json(self.store.lock().delete(&target, &options["preconditions"])?).into_response());
        }
        self.write(target, &head.method, text(header::CONTENT_TYPE), &body).await
    }

    fn get(&self, target: &Target, metadata_only: bool) -> Result<Response, Refusal> {
        let mut object = self.store.lock().get(target).ok_or_else(|| Refusal::not_found(&target.name))?;
        if metadata_only {
            object = json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object["metadata"]});
        }
        Ok(Json(object).into_response())
    }

    /// There are no pages, since no kind here fills one of the hub's.
    fn list(&self, target: &Target) -> Response {
        let (objects, revision) = self.store.lock().list(target);
        let items = Vec::from_iter(objects.iter().map(|it| it.text.as_str())).join(",");
        let (version, kind) = (target.resource.api_version, target.resource.kind);
        let metadata = json!({"resourceVersion": revision.to_string()});
        let list = format!(
            r#"{{"apiVersion":"{version}","kind":"{kind}List","metadata":{metadata},"items":[{items}]}}"#
        );
        (JSON, list).into_response()
    }

    /// It ends at the caller's timeout, after a bookmark, so the hub renews it as often as a real one.
    fn watch(&self, target: Target) -> Result<Response, Refusal> {
        let number = |name| target.parameter(name).parse::<u64>().map_err(Refusal::bad_request);
        let (since, seconds) = (number("resourceVersion")?, number("timeoutSeconds")?);
        let (history, end) =
            (self.store.lock().history(&target), Box::pin(sleep(Duration::from_secs(seconds))));
        let lines = stream::unfold(Some((target, history, since, end)), async |state| {
            let (target, mut history, mut seen, mut end) = state?;
            loop {
                let mut lines = String::new();
                for (event, version) in history.borrow_and_update().iter() {
                    if version.number > seen && target.selects(&version.head) {
                        lines += &format!("{{\"type\":\"{event}\",\"object\":{}}}\n", version.text);
                    }
                    seen = seen.max(version.number);
                }
                if !lines.is_empty() {
                    return Some((lines, Some((target, history, seen, end))));
                }
                tokio::select! {
                    Ok(()) = history.changed() => {}
                    () = &mut end => return Some((bookmark(&target, seen), None)),
                }
            }
        });
        Ok((JSON, Body::from_stream(lines.map(Ok::<_, Infallible>))).into_response())
    }

    async fn write(
        &self,
        mut target: Target,
        method: &Method,
        format: &str,
        body: &[u8],
    ) -> Result<Response, Refusal> {
        let sent: Value = serde_json::from_slice(body).map_err(Refusal::bad_request)?;
        if method == Method::POST {
            target.name = sent["metadata"]["name"].as_str().unwrap_or_default().into();
        }
        let former = self.store.lock().get(&target);
        let mut object = match (method, former.clone()) {
            (&Method::POST, Some(_)) => return Err(Refusal { reason: "AlreadyExists", ..conflict(&target) }),
            (&Method::POST, None) | (&Method::PUT, Some(_)) => sent,
            (&Method::PATCH, None) if format.contains("apply-patch") => sent,
            (&Method::PATCH, Some(mut object)) if format.contains("json-patch") => {
                admission::apply(&mut object, body)?;
                object
            }
            // An apply is merged too, which is the same as long as an object has one writer that drops no field.
            (&Method::PATCH, Some(mut object)) => {
                json_patch::merge(&mut object, &sent);
                object
            }
            _ => return Err(Refusal::not_found(&target.name)),
        };
        if !object["metadata"].is_object() || target.name.is_empty() {
            return Err(Refusal::bad_request("the object has no name"));
        }
        let required = &object["metadata"]["resourceVersion"];
        if former
            .as_ref()
            .is_some_and(|it| !required.is_null() && it["metadata"]["resourceVersion"] != *required)
        {
            return Err(conflict(&target));
        }
        if !target.namespace.is_empty() {
            object["metadata"]["namespace"] = target.namespace.as_str().into();
        }
        let mut warnings = None;
        if target.resource.plural == INGRESSES.plural && !target.is_status {
            warnings = self.webhook.admit(&target, &mut object, former.as_ref()).await?;
            self.checks.fetch_add((warnings.is_some() && target.is_dry_run()).into(), Relaxed);
        }
        let stored = self.store.lock().put(&target, object, former.as_ref())?;
        if target.resource.plural == MUTATING_WEBHOOKS.plural {
            self.webhook.configure(&stored).map_err(Refusal::bad_request)?;
        }
        let warnings = warnings.into_iter().flatten().map(|text| (header::WARNING, format!("299 - {text}")));
        let code = if former.is_some() { StatusCode::OK } else { StatusCode::CREATED };
        Ok((code, AppendHeaders(warnings), Json(stored)).into_response())
    }
}

fn bookmark(target: &Target, version: u64) -> String {
    let object = json!({
        "apiVersion": target.resource.api_version,
        "kind": target.resource.kind,
        "metadata": {"resourceVersion": version.to_string()},
    });
    format!("{}\n", json!({"type": "BOOKMARK", "object": object}))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRETS: &str = "/api/v1/namespaces/default/secrets";

    fn server() -> Server {
        Server::new(([127, 0, 0, 1], 1).into(), "token").unwrap()
    }

    /// The status code, and each line of the body.
    async fn call(server: &Server, method: &str, uri: &str, body: &Value) -> (u16, Vec<Value>) {
        let request =
            Request::builder().method(method).uri(uri).header(header::AUTHORIZATION, "Bearer token");
        let (head, body) = server.answer(request.body(body.to_string().into()).unwrap()).await.into_parts();
        let body = to_bytes(body, MAX_BODY).await.unwrap();
        let lines = serde_json::Deserializer::from_slice(&body).into_iter();
        (head.status.as_u16(), lines.map(Result::unwrap).collect())
    }

    fn secret(name: &str, owner: &str) -> Value {
        json!({"metadata": {"name": name, "labels": {"owner": owner}}})
    }

    #[tokio::test]
    async fn a_watch_has_the_selected_changes_since_its_list_and_no_dry_run() {
        let server = server();
        call(&server, "POST", SECRETS, &secret("listed", "hub")).await;
        let (_, list) = call(&server, "GET", "/api/v1/secrets", &Value::Null).await;
        call(&server, "POST", SECRETS, &secret("foreign", "other")).await;
        call(&server, "POST", &format!("{SECRETS}?dryRun=All"), &secret("tried", "hub")).await;
        call(&server, "POST", SECRETS, &secret("new", "hub")).await;
        call(&server, "DELETE", &format!("{SECRETS}/listed"), &Value::Null).await;

        let since = list[0]["metadata"]["resourceVersion"].as_str().unwrap();
        let query = format!("watch=true&timeoutSeconds=0&labelSelector=owner%3Dhub&resourceVersion={since}");
        let (_, events) = call(&server, "GET", &format!("/api/v1/secrets?{query}"), &Value::Null).await;

        let seen =
            Value::from_iter(events.iter().map(|it| json!([it["type"], it["object"]["metadata"]["name"]])));
        assert_eq!(seen, json!([["ADDED", "new"], ["DELETED", "listed"], ["BOOKMARK", null]]));
    }

    #[tokio::test]
    async fn a_write_from_a_stale_version_is_a_conflict() {
        let (server, path) = (server(), format!("{SECRETS}/key"));
        let stale = call(&server, "POST", SECRETS, &secret("key", "hub")).await.1.remove(0);
        assert_eq!(call(&server, "PATCH", &path, &secret("key", "other")).await.0, 200);

        let preconditions =
            json!({"preconditions": {"resourceVersion": stale["metadata"]["resourceVersion"]}});
        assert_eq!(call(&server, "POST", SECRETS, &stale).await.0, 409);
        assert_eq!(call(&server, "PUT", &path, &stale).await.0, 409);
        assert_eq!(call(&server, "DELETE", &path, &preconditions).await.0, 409);
    }
}
