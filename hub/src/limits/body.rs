//! Reads a request's token and its JSON body, within limits of size, memory and time.

use std::{io, sync::Arc, thread, time::Duration};

use axum::{
    Json,
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode, header::AUTHORIZATION},
    response::{IntoResponse, Response},
};
use futures::{FutureExt, StreamExt, channel::mpsc, future::BoxFuture};
use http_body_util::BodyExt;
use kube::core::Status;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{runtime::Handle, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    lane::{Lane, Turn},
    room::{Hold, Room},
};

/// An API server takes objects of up to 3 MiB, and an update's review carries two.
const MAX_BYTES: usize = 8 << 20;
/// For the bodies that are being read or wait for their turn. It is over twice the largest, so a caller who fills it
/// always holds more than another's one body.
const FOR_ARRIVING: usize = 3 * MAX_BYTES;
/// Enough to mutate an update of the largest managed Ingress.
const FOR_LARGE_REVIEWS: usize = 120 << 20;
/// Enough for a report with the most routes.
const FOR_LARGE_REPORTS: usize = 72 << 20;
/// Small bodies have a lane of their own, so that they never wait for a large one.
const FOR_SMALL: usize = 12 << 20;
const SMALL: usize = 1 << 20;
/// A body beyond `OWN_MAPPING_FROM` reserves so much that malloc maps it by itself, and unmaps it when it is freed. Only
/// the pages that are written count. Otherwise each worker's arena would keep the bodies that it has read.
const OWN_MAPPING: usize = 33 << 20;
const OWN_MAPPING_FROM: usize = 128 << 10;
/// For sending a body, and again for its turn.
const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadBody {
    #[error("the body is larger than 8 MiB, or holds too many JSON values")]
    TooLarge,
    #[error("the body did not arrive in time")]
    Slow,
    #[error("this replica is reading too many bodies; try again")]
    Busy,
    #[error("the body is malformed: {0}")]
    Malformed(String),
}

impl BadBody {
    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Slow => StatusCode::REQUEST_TIMEOUT,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
        }
    }

    fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string().chars().take(200).collect())
    }
}

/// The memory for one sort of request bodies.
pub(crate) struct Budget {
    arriving: Arc<Room>,
    small: Lane,
    large: Lane,
    large_work: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
}

/// A whole body that is not parsed yet.
pub(crate) struct Received<'a> {
    pub(crate) bytes: Vec<u8>,
    budget: &'a Budget,
    caller: &'a str,
    hold: Hold,
    evicted: CancellationToken,
}

impl Budget {
    pub(crate) fn for_reviews() -> io::Result<Self> {
        Self::new("large-reviews", FOR_LARGE_REVIEWS)
    }

    /// Reports wait for the hub's API server. With a budget of their own, they do not block admission when it is down.
    pub(crate) fn for_reports() -> io::Result<Self> {
        Self::new("large-reports", FOR_LARGE_REPORTS)
    }

    /// Large bodies get a thread. On the runtime's workers they would stall ordinary calls, and each worker's malloc
    /// arena would in time keep as much as the whole lane.
    fn new(name: &str, for_large: usize) -> io::Result<Self> {
        let ((large_work, queue), runtime) = (mpsc::unbounded(), Handle::current());
        let run = move || runtime.block_on(queue.for_each_concurrent(None, |work| work));
        thread::Builder::new().name(name.into()).spawn(run)?;
        let (small, large) = (Lane::new(FOR_SMALL), Lane::new(for_large));
        Ok(Self { arriving: Room::new(FOR_ARRIVING), small, large, large_work })
    }

    /// Call this only after authenticating the caller, so that an unauthenticated body is never read.
    pub(crate) async fn receive<'a>(&'a self, caller: &'a str, body: Body) -> Result<Received<'a>, BadBody> {
        let evicted = CancellationToken::new();
        let hold = self.arriving.enter(caller, evicted.clone());
        let reading = timeout(DEADLINE, evicted.run_until_cancelled(read(body, &hold)));
        let bytes = reading.await.map_err(|_| BadBody::Slow)?.ok_or(BadBody::Busy)??;
        Ok(Received { bytes, budget: self, caller, hold, evicted })
    }

    /// Receives and parses a body.
    pub(crate) async fn json<T>(&self, caller: &str, body: Body) -> Result<(T, Turn), BadBody>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let received = self.receive(caller, body).await?;
        let cost = weight(&received.bytes);
        received.work(cost, async |bytes, turn| Ok((parse(&bytes)?, turn))).await?
    }
}

impl Received<'_> {
    /// Runs `work` on the body once `cost` bytes are free for it.
    pub(crate) async fn work<F>(
        self,
        cost: usize,
        work: impl FnOnce(Vec<u8>, Turn) -> F,
    ) -> Result<F::Output, BadBody>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let Self { bytes, budget, caller, hold, evicted } = self;
        let lane = if cost <= SMALL { &budget.small } else { &budget.large };
        let waiting = timeout(DEADLINE, evicted.run_until_cancelled(lane.turn(caller, cost)));
        let turn = waiting.await.ok().flatten().ok_or(BadBody::Busy)?.ok_or(BadBody::TooLarge)?;
        drop(hold);
        // Boxed, or a request that only waits would be as large as its work.
        let work = Box::pin(work(bytes, turn));
        if cost <= SMALL {
            return Ok(work.await);
        }
        let (work, outcome) = work.remote_handle();
        budget.large_work.unbounded_send(work.boxed()).map_err(|_| BadBody::Busy)?;
        Ok(outcome.await)
    }
}

/// Estimates the memory that JSON takes once parsed. Its size is a poor guide: 8 MiB of `{"":0}` would become 700 MiB.
/// Commas count inside strings too, since annotations are split at them.
pub(crate) fn weight(json: &[u8]) -> usize {
    let of_byte = |byte: &u8| match byte {
        b'{' => 640,
        b'[' => 160,
        b',' => 96,
        _ => 2,
    };
    json.iter().map(of_byte).sum()
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, BadBody> {
    serde_json::from_slice(json).map_err(BadBody::malformed)
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}

/// An answer whose cause an agent or a name server shows in its log.
pub(crate) fn refusal(code: StatusCode, cause: &impl ToString) -> Response {
    let status = Status::failure(&cause.to_string(), code.canonical_reason().unwrap_or_default());
    (code, Json(status.with_code(code.as_u16()))).into_response()
}

/// Charges bytes as they arrive, so a large Content-Length alone takes nothing from the budget.
async fn read(mut body: Body, hold: &Hold) -> Result<Vec<u8>, BadBody> {
    if body.size_hint().lower() > MAX_BYTES as u64 {
        return Err(BadBody::TooLarge);
    }
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(BadBody::malformed)?.into_data().unwrap_or_default();
        if bytes.len() + data.len() > MAX_BYTES {
            return Err(BadBody::TooLarge);
        }
        hold.resize(bytes.len() + data.len());
        if bytes.len() > OWN_MAPPING_FROM {
            // If the system does not overcommit, the body grows as usual.
            let _ = bytes.try_reserve_exact(OWN_MAPPING - bytes.len());
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}
