//! The webhook. Handlers only translate HTTP; `decision` decides.

mod decision;
mod guard;
mod protection;
pub mod review;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::{Extension, Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use fleetgate_shared::{
    ingress::Ingress, protocol::Assignment, route_type::RouteType, scope::Scope, with_kind,
};
use serde_json::value::RawValue;
use tokio::time::timeout;

use self::review::{Review, Verdict};
use crate::{
    hosts::resolver::HostResolver,
    limits::{
        body::{self, BadBody, Budget},
        seat::Seat,
    },
    metrics::Metrics,
    store::{
        identity::Identity,
        index::Index,
        webhook_config::{DELETION_PATH, INGRESS_PATH, OTHERS_PATH},
        writer::Writer,
    },
};

const SYNC_DEADLINE: Duration = Duration::from_secs(1);

pub(crate) struct Admission {
    pub(crate) writer: Writer,
    pub(crate) scope: Scope,
    pub(crate) identity: Arc<Identity>,
    pub(crate) index: Arc<Index>,
    pub(crate) resolver: Arc<HostResolver>,
    pub(crate) metrics: Metrics,
    pub(crate) budget: Budget,
}

#[derive(Debug, thiserror::Error)]
enum Rejection {
    #[error("the token in the URL is not this cluster's")]
    Token,
    #[error("this replica has no webhook at this path")]
    Path,
    #[error(transparent)]
    Body(#[from] BadBody),
    #[error("the object is not of its kind: {0}")]
    Object(#[from] serde_json::Error),
    #[error("this replica is still starting")]
    Starting,
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Token => StatusCode::FORBIDDEN,
            Self::Path => StatusCode::NOT_FOUND,
            Self::Body(ref bad) => bad.status(),
            Self::Object(_) => StatusCode::BAD_REQUEST,
            Self::Starting => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, self.to_string()).into_response()
    }
}

pub(crate) fn router(admission: Admission) -> Router {
    Router::new().route("/clusters/{cluster}/{token}/{*path}", post(handle)).with_state(Arc::new(admission))
}

async fn handle(
    State(admission): State<Arc<Admission>>,
    Path((cluster, token, path)): Path<(String, String, String)>,
    Extension(seat): Extension<Seat>,
    body: Body,
) -> Result<Response, Rejection> {
    let _timer = admission.metrics.admission_duration.start_timer();
    let answer = answer(&admission, &cluster, &token, path, &seat, body).await;
    let outcome = answer.as_ref().map_or("invalid", |(outcome, _)| outcome);
    admission.metrics.admission_requests.with_label_values(&[outcome]).inc();
    answer.map(|(_, response)| response)
}

/// Returns the outcome, for the metrics, and the response.
async fn answer(
    admission: &Arc<Admission>,
    cluster: &str,
    token: &str,
    path: String,
    seat: &Seat,
    body: Body,
) -> Result<(&'static str, Response), Rejection> {
    if !admission.identity.accepts(cluster, token) {
        return Err(Rejection::Token);
    }
    // Charged separately from the cluster's agent, since a failed call shows this token to any user of the cluster.
    seat.prove(&format!("webhook/{cluster}"));
    if ![INGRESS_PATH, DELETION_PATH, OTHERS_PATH].contains(&path.as_str()) {
        return Err(Rejection::Path);
    }
    let received = admission.budget.receive(cluster, body).await?;
    let cost = review::cost(&received.bytes)?;
    let (admission, cluster) = (Arc::clone(admission), cluster.to_owned());
    let work = |bytes, turn| async move {
        let (uid, verdict) = judge(&admission, &cluster, &path, bytes).await?;
        let answer = (verdict.outcome(), Json(verdict.into_review(&uid)).into_response());
        drop(turn);
        Ok(answer)
    };
    received.work(cost, work).await?
}

async fn judge(
    admission: &Admission,
    cluster: &str,
    path: &str,
    bytes: Vec<u8>,
) -> Result<(String, Verdict), Rejection> {
    if path == OTHERS_PATH {
        let Review::<Box<RawValue>> { request } = body::parse(&bytes)?;
        drop(bytes);
        let uid = request.uid.clone();
        let verdict = match assignment(admission, cluster).await? {
            Err(verdict) => verdict,
            Ok(assignment) => decide_by_kind(admission, cluster, &assignment, request).await?,
        };
        return Ok((uid, verdict));
    }
    let Review::<Ingress> { request } = body::parse(&bytes)?;
    drop(bytes);
    let uid = request.uid.clone();
    let verdict = match assignment(admission, cluster).await? {
        Err(verdict) => verdict,
        Ok(it) if path == DELETION_PATH => admission.decide_deletion(cluster, &it.scope, request).await,
        Ok(it) => admission.decide(cluster, &it, request).await,
    };
    Ok((uid, verdict))
}

/// The inner error is the verdict for a cluster that is not registered.
async fn assignment(
    admission: &Admission,
    cluster: &str,
) -> Result<Result<Arc<Assignment>, Verdict>, Rejection> {
    timeout(SYNC_DEADLINE, admission.index.synced()).await.map_err(|_| Rejection::Starting)?;
    Ok(admission.index.assignment(cluster).ok_or_else(|| {
        Verdict::allow(vec![format!(
            "the cluster {cluster} is not registered, so this object is left as it is. Register the cluster, or \
             delete the webhook configurations named {}",
            admission.scope.instance
        )])
    }))
}

async fn decide_by_kind(
    admission: &Admission,
    cluster: &str,
    assignment: &Assignment,
    request: review::Request<Box<RawValue>>,
) -> serde_json::Result<Verdict> {
    let Some(kind) = RouteType::named(&request.kind.kind) else {
        return Ok(admission.decide_listeners(cluster, &assignment.scope, request.parse()?).await);
    };
    Ok(with_kind!(kind, K => if request.object.is_some() {
        admission.decide::<K>(cluster, assignment, request.parse()?).await
    } else {
        admission.decide_deletion::<K>(cluster, &assignment.scope, request.parse()?).await
    }))
}
