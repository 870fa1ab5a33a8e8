//! The hub's end of the agent protocol. Any replica that may hold keys serves it.

pub mod bounds;
mod caller;
pub(crate) mod presence;
mod writes;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::{Extension, Request, State},
    http::{
        HeaderMap, StatusCode,
        header::{IF_NONE_MATCH, RETRY_AFTER},
    },
    response::{IntoResponse, Response},
    routing::{get, post},
};

use fleetgate_shared::{
    agent::{DESIRED_PATH, Download, LONG_POLL, REPORT_PATH, Upload},
    api::{Finding, WorkloadClusterStatus},
    digest,
    host_naming::Zone,
    protocol::Desired,
    scheduling::Debouncer,
};
use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use self::{
    bounds::{BadReport, MAX_MESSAGE},
    presence::Callers,
    writes::{Busy, Writes},
};
use super::{
    slices::Slices,
    status::{self, StatusUpdate},
};
use crate::{
    limits::{
        body::{self, BadBody, Budget},
        seat::Seat,
    },
    store::{hub_cluster::advise, index::Index, writer::Writer},
};

/// Every change to a cluster's desired state means hashing it again, so bursts of changes are debounced.
const DEBOUNCE: Duration = Duration::from_millis(30);
/// A stopping replica ends long polls early, but not before this. An agent that is routed back to it would otherwise
/// call in a tight loop.
const SHORTEST_POLL: Duration = Duration::from_secs(1);

pub(crate) struct Agents {
    writer: Writer,
    index: Arc<Index>,
    zone: Zone,
    budget: Arc<Budget>,
    stopping: CancellationToken,
    callers: Callers,
    writes: Writes,
}

#[derive(Debug, thiserror::Error)]
enum Rejection {
    #[error("the token is wrong, replaced or revoked; issue one with `fleetgate cluster token`")]
    Token,
    #[error("{0}")]
    WrongCluster(String),
    #[error(transparent)]
    Body(#[from] BadBody),
    #[error("the request is invalid: it names no cluster UID")]
    NoUid,
    #[error(transparent)]
    Report(#[from] BadReport),
    #[error(transparent)]
    Busy(#[from] Busy),
    #[error("this replica is still starting")]
    Starting,
    #[error("a hub that was restored from a backup has taken over from this one; point --hub-url at that")]
    Superseded,
    #[error("the hub cannot write to its own cluster: {}", advise(.0))]
    Api(#[from] kube::Error),
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let code = match &self {
            Self::Token => StatusCode::UNAUTHORIZED,
            Self::WrongCluster(_) => StatusCode::FORBIDDEN,
            Self::Body(bad) => bad.status(),
            Self::Report(BadReport::TooMany) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NoUid | Self::Report(_) => StatusCode::BAD_REQUEST,
            Self::Busy(_) | Self::Starting | Self::Superseded | Self::Api(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        let retry_after = self.is_overload().then_some([(RETRY_AFTER, "1")]);
        (retry_after, body::refusal(code, &self)).into_response()
    }
}

impl Rejection {
    /// Whether the same call should work here soon.
    fn is_overload(&self) -> bool {
        matches!(self, Self::Busy(_) | Self::Body(BadBody::Busy) | Self::Starting)
    }

    fn is_the_hubs_fault(&self) -> bool {
        self.is_overload() || matches!(self, Self::Api(_))
    }
}

impl Agents {
    pub(crate) fn new(
        writer: Writer,
        index: Arc<Index>,
        zone: Zone,
        budget: Arc<Budget>,
        stopping: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            writer,
            index,
            zone,
            budget,
            stopping,
            callers: Callers::default(),
            writes: Writes::default(),
        })
    }

    pub(crate) fn router(self: Arc<Self>) -> Router {
        Router::new().route(REPORT_PATH, post(report)).route(DESIRED_PATH, get(desired)).with_state(self)
    }

    /// Runs the queued writes and records which agents have called. It never ends.
    pub(crate) async fn run(self: Arc<Self>) {
        tokio::join!(self.writes.run(), presence::announce(&self.writer, &self.callers));
    }

    async fn store(self: Arc<Self>, headers: HeaderMap, upload: Upload) -> Result<(), Rejection> {
        // The token may have been revoked while the report was read or queued.
        let cluster = self.pin(&headers).await?;
        let mut pending_status = StatusUpdate::default();
        if let Some(report) = &upload.report {
            Slices { writer: &self.writer, index: &self.index, cluster: &cluster }.store(report).await?;
            pending_status.connect(report);
        } else if let Some(failure) = upload.failure {
            let message: String = failure.chars().take(MAX_MESSAGE).collect();
            pending_status.disconnect(Finding::no("AgentFailing", format!("The agent {message}.")));
        }
        let change = |status: &mut WorkloadClusterStatus| {
            pending_status.write_into(status, Timestamp::now());
            status.agent_version = upload.version;
        };
        Ok(status::update(&self.writer, &self.index, &cluster, change).await?)
    }
}

/// Takes the headers without copying them, since thousands of calls hold theirs at once.
fn open(request: Request) -> (HeaderMap, Body) {
    let (head, body) = request.into_parts();
    (head.headers, body)
}

async fn report(
    State(agents): State<Arc<Agents>>,
    Extension(seat): Extension<Seat>,
    request: Request,
) -> Result<StatusCode, Rejection> {
    let (headers, body) = open(request);
    let cluster = agents.admit(&headers, &seat).await?;
    let stored = async {
        let (upload, turn): (Upload, _) = agents.budget.json(&cluster, body).await?;
        bounds::check(&agents.zone, &upload)?;
        agents.callers.note(&cluster);
        // A write that has started outlives a caller who hangs up, and so must its turn.
        let store = Arc::clone(&agents).store(headers, upload).inspect(|_| drop(turn)).boxed();
        agents.writes.submit(&cluster, store).await?
    };
    let stored: Result<(), Rejection> = stored.await;
    // The time that the hub kept the agent waiting is not silence. An agent whose reports are bad must not seem well.
    if stored.as_ref().err().is_none_or(Rejection::is_the_hubs_fault) {
        agents.callers.note(&cluster);
    }
    stored.map(|()| StatusCode::NO_CONTENT)
}

async fn desired(
    State(agents): State<Arc<Agents>>,
    Extension(seat): Extension<Seat>,
    request: Request,
) -> Result<Response, Rejection> {
    let (headers, _) = open(request);
    let cluster = agents.admit(&headers, &seat).await?;
    let mailbox = agents.index.subscriptions.mailbox(&cluster);
    let (mut desired, mut stored) = (mailbox.desired.subscribe(), mailbox.stored.subscribe());
    let known = headers.get(IF_NONE_MATCH).and_then(|version| version.to_str().ok());
    let started = Instant::now();
    let shut_down = async || {
        agents.stopping.cancelled().await;
        sleep_until(started + SHORTEST_POLL).await;
    };
    desired.mark_changed();
    let mut debouncer = Debouncer::default();
    loop {
        debouncer.pass(DEBOUNCE).await;
        let changed = tokio::select! {
            biased;
            _ = desired.changed() => !known.is_some_and(|known| mailbox.has_version(known)),
            _ = stored.changed() => false,
            () = sleep_until(started + LONG_POLL) => break,
            () = shut_down() => break,
        };
        let current = changed.then(|| desired.borrow_and_update().clone());
        let current = current.map(|it| Desired { own_webhooks: agents.index.own_webhooks(&cluster), ..it });
        // Check the token again after every read, so that one revoked during the long poll gets nothing more.
        agents.admit(&headers, &seat).await?;
        if let Some(current) = current {
            let version = digest::of(&[&serde_json::to_vec(&current).unwrap_or_default()]);
            mailbox.note_version(&desired, &version);
            if known != Some(&version) {
                return Ok(Json(Download { version, desired: current }).into_response());
            }
        }
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_overload_asks_for_a_pause_and_only_the_hubs_own_trouble_counts_as_a_heartbeat() {
        for (rejection, expected) in [
            (Rejection::Busy(Busy), (503, true, true)),
            (Rejection::Body(BadBody::Busy), (503, true, true)),
            (Rejection::Starting, (503, true, true)),
            (Rejection::Api(kube::Error::LinesCodecMaxLineLengthExceeded), (503, false, true)),
            (Rejection::Superseded, (503, false, false)),
            (Rejection::Report(BadReport::TooMany), (413, false, false)),
            (Rejection::Token, (401, false, false)),
        ] {
            let (cause, counts) = (rejection.to_string(), rejection.is_the_hubs_fault());
            let response = rejection.into_response();
            let asks_for_a_pause = response.headers().contains_key(RETRY_AFTER);
            assert_eq!((response.status().as_u16(), asks_for_a_pause, counts), expected, "{cause}");
        }
    }
}
