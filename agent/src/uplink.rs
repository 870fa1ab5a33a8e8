//! The agent's two loops: one downloads the desired state from the hub, and one uploads the cluster's report. A failed
//! call removes nothing from the cluster.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context;
use fleetgate_shared::{
    agent::{DESIRED_PATH, Download, HEARTBEAT, REPORT_PATH, Upload},
    hub_client::{self, Refusal},
    protocol::Desired,
    scheduling::{Backoff, Debouncer},
    trust::Delivered,
};
use http::header::{CONTENT_TYPE, IF_NONE_MATCH};
use reqwest::{Client, RequestBuilder};
use tokio::{sync::watch, time::timeout};

use crate::{health::Health, hub::Hub};

/// A changed report is sent again after this delay. The hub compares a report with its cache, and may have skipped a
/// write if that cache was stale.
const REPEAT: Duration = Duration::from_secs(2);
/// The shortest pause between two calls, so that a burst of changes is sent in one.
const DEBOUNCE: Duration = Duration::from_millis(20);
/// No desired state has this version, so the hub answers at once.
const NO_VERSION: &str = "none";

pub(crate) struct Uplink<'a> {
    pub(crate) hub: &'a Hub,
    pub(crate) uid: &'a str,
    /// Where the agent's pod runs.
    pub(crate) own_namespace: Option<String>,
    pub(crate) health: &'a Health,
}

impl Uplink<'_> {
    pub(crate) async fn download(&self, desired: &watch::Sender<Desired>) -> Infallible {
        let mut connection = Connection::new(self, "desired");
        let (mut version, mut debouncer) = (String::from(NO_VERSION), Debouncer::default());
        let url = format!("{}{DESIRED_PATH}", self.hub.url);
        loop {
            debouncer.pass(DEBOUNCE).await;
            // After a failure, the agent must not wait out a long poll to learn that it is connected again.
            let known = if connection.last_failure.is_none() { version.as_str() } else { NO_VERSION };
            let answer =
                connection.call(|client| client.get(&url).header(IF_NONE_MATCH, known), changes).await;
            self.health.connected.set(answer.is_some().into());
            if connection.is_refused {
                // The hub has refused the token, so stop enforcing the last desired state. Enforcing it would undo a
                // `fleetgate cluster detach`.
                desired.send_if_modified(|desired| desired.assignment.take().is_some());
            }
            if let Some(download) = answer.flatten() {
                version = download.version;
                desired.send_replace(self.sparing_own_namespace(download.desired));
            }
        }
    }

    pub(crate) async fn upload(&self, mut upload: watch::Receiver<Option<Upload>>) -> Infallible {
        let mut connection = Connection::new(self, "report");
        let (mut pause, mut debouncer) = (REPEAT, Debouncer::default());
        let url = format!("{}{REPORT_PATH}", self.hub.url);
        loop {
            debouncer.pass(DEBOUNCE).await;
            let body = upload.borrow_and_update().as_ref().and_then(|upload| {
                if let Some(report) = &upload.report {
                    self.health.routes.set(report.routes.len().try_into().unwrap_or(0));
                }
                serde_json::to_vec(upload).ok()
            });
            if let Some(body) = body {
                let request =
                    |client: &Client| client.post(&url).header(CONTENT_TYPE, "application/json").body(body);
                if connection.call(request, |_| Ok(())).await.is_none() {
                    continue;
                }
            }
            pause = if timeout(pause, upload.changed()).await.is_ok() { REPEAT } else { HEARTBEAT };
        }
    }

    /// Exempts the agent's own namespace from fail-closed FleetWebhooks. The hub cannot do that, because it does not
    /// know where the agent runs.
    fn sparing_own_namespace(&self, mut desired: Desired) -> Desired {
        if let Some(namespace) = &self.own_namespace {
            for wanted in desired.fleet_webhooks.iter_mut().flatten() {
                Arc::make_mut(wanted).exempt_namespaces(&[namespace]);
            }
        }
        desired
    }
}

/// The body is empty if nothing has changed.
fn changes(body: &str) -> anyhow::Result<Option<Download>> {
    let parsed = (!body.is_empty()).then(|| serde_json::from_str(body)).transpose();
    // The parser's message could quote a key.
    parsed.ok().context("its answer is not one that this agent understands")
}

/// The HTTP client and backoff of one of the two loops.
struct Connection<'a> {
    uplink: &'a Uplink<'a>,
    name: &'static str,
    client: Option<Client>,
    delivered: watch::Receiver<Option<Delivered>>,
    backoff: Backoff,
    last_failure: Option<String>,
    is_refused: bool,
}

impl<'a> Connection<'a> {
    fn new(uplink: &'a Uplink<'a>, name: &'static str) -> Self {
        Self {
            uplink,
            name,
            client: None,
            delivered: uplink.hub.delivered.subscribe(),
            backoff: Backoff::default(),
            last_failure: None,
            is_refused: false,
        }
    }

    /// Returns what `read` makes of the response body. If either fails, it logs the cause, waits for the backoff and
    /// returns `None`.
    async fn call<T>(
        &mut self,
        request: impl FnOnce(&Client) -> RequestBuilder,
        read: fn(&str) -> anyhow::Result<T>,
    ) -> Option<T> {
        let Uplink { hub, uid, health, .. } = *self.uplink;
        let attempt = async {
            // A client's trusted roots are fixed when it is built, so build a new one when the CAs have changed.
            let client = match self
                .client
                .take()
                .filter(|_| self.delivered.has_changed().is_ok_and(|changed| !changed))
            {
                Some(client) => client,
                None => {
                    let delivered = self.delivered.wait_for(Option::is_some).await?.clone();
                    hub.connect(&delivered.unwrap_or_default(), uid)?
                }
            };
            read(&hub_client::send(request(self.client.insert(client))).await?)
        };
        match attempt.await {
            Ok(answer) => {
                health.requests.with_label_values(&[self.name, "ok"]).inc();
                if self.last_failure.take().is_some() {
                    tracing::info!(call = self.name, "the hub answers again");
                }
                (self.backoff, self.is_refused) = (Backoff::default(), false);
                Some(answer)
            }
            Err(error) => {
                self.fail(error).await;
                None
            }
        }
    }

    async fn fail(&mut self, error: anyhow::Error) {
        let refusal = error.downcast_ref::<Refusal>();
        // A new client reads the token again, and may reach another replica. But its handshake would add to an overload.
        self.client.take_if(|_| !refusal.is_some_and(|it| it.is_postponed));
        let (status, cause) = (refusal.map(|it| it.status), format!("{error:#}"));
        let refused = matches!(status, Some(401 | 403));
        self.uplink
            .health
            .requests
            .with_label_values(&[self.name, if refused { "refused" } else { "failed" }])
            .inc();
        if self.last_failure.as_ref() != Some(&cause) {
            if refused {
                tracing::error!(
                    call = self.name,
                    status,
                    cause,
                    "the hub refuses this agent; nothing in the cluster is removed"
                );
            } else if status == Some(404) {
                tracing::warn!(
                    call = self.name,
                    status,
                    cause,
                    "cannot reach the hub: --hub-url does not lead to its TLS port. Check that URL, and that the \
                     hub's Ingress controller serves the path /agent; `fleetgate doctor` in the hub cluster gives the step"
                );
            } else {
                tracing::warn!(call = self.name, status, cause, "cannot reach the hub");
            }
        }
        (self.last_failure, self.is_refused) = (Some(cause), refused);
        self.backoff.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use axum::{http::StatusCode, response::IntoResponse};
    use fleetgate_shared::{https, hub_client::Access};
    use tokio::net::TcpListener;

    use super::*;

    /// After one call that gets `answer`: its failure, and whether the client is kept.
    async fn after(answer: impl IntoResponse + Clone + Send + Sync + 'static) -> (String, bool) {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        tokio::spawn(axum::serve(socket, axum::Router::new().fallback(async move || answer)).into_future());
        let access = Access { ca_file: None, token_file: "unread".into() };
        let (hub, health) =
            (Hub { url, access, delivered: watch::Sender::new(None) }, Health::new().unwrap());
        let uplink = Uplink { hub: &hub, uid: "uid", own_namespace: None, health: &health };
        let mut connection = Connection::new(&uplink, "desired");
        let client = https::client(Some(&[]), HEARTBEAT).unwrap().https_only(false).no_proxy();
        connection.client = Some(client.build().unwrap());

        assert!(connection.call(|client| client.get(&hub.url), changes).await.is_none());

        let calls = |outcome| health.requests.with_label_values(&["desired", outcome]).get();
        assert_eq!((calls("ok"), calls("failed")), (0, 1));
        (connection.last_failure.unwrap(), connection.client.is_some())
    }

    #[tokio::test]
    async fn an_answer_that_cannot_be_read_is_a_failed_call() {
        assert_eq!(
            after("<html>").await,
            ("its answer is not one that this agent understands".into(), false)
        );
    }

    #[tokio::test]
    async fn only_a_hub_that_asks_for_a_pause_is_called_again_on_the_same_connection() {
        let (unavailable, failure) = (StatusCode::SERVICE_UNAVAILABLE, "the server answered HTTP 503");
        assert_eq!(after((unavailable, [("retry-after", "0")])).await, (failure.into(), true));
        assert_eq!(after(unavailable).await, (failure.into(), false));
    }
}
