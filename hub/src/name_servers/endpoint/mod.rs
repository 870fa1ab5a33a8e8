//! Where name servers call the hub. Every replica that serves agents serves it.

mod download;
mod snapshot;
mod statuses;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Extension, Request, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use fleetgate_shared::{
    agent::{LONG_POLL, TokenNames},
    scheduling::Debouncer,
};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use self::{snapshot::Snapshots, statuses::Statuses};
use super::protocol::{Call, Mismatch, Offer, PATH};
use crate::{
    dns::apexes::Apexes,
    limits::{
        body::{self, BadBody, Budget},
        seat::Seat,
    },
    store::{
        identity::{Identity, token_hash},
        index::Index,
        writer::Writer,
    },
};

/// Every change means comparing all hosts again, so bursts of changes are debounced.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// How long a call waits for this replica to finish listing, or to catch up with the replica that the caller had before.
const CATCH_UP: Duration = Duration::from_secs(3);
/// Replicas can disagree for ever on a name that has changing addresses. So a call is answered for a look-up alone only
/// after this long, or a name server that alternates between replicas would never rest.
const BEFORE_LOOKUPS: Duration = Duration::from_secs(2);
/// How often an open call checks that its token still holds.
const RECHECK: Duration = Duration::from_secs(1);

pub(crate) struct Endpoint {
    index: Arc<Index>,
    identity: Arc<Identity>,
    apexes: watch::Receiver<Option<Apexes>>,
    budget: Arc<Budget>,
    stopping: CancellationToken,
    snapshots: Mutex<Snapshots>,
    statuses: Statuses,
}

#[derive(Debug, thiserror::Error)]
enum Rejection {
    #[error("the token is wrong, replaced or revoked; issue one with `fleetgate nameserver token`")]
    Token,
    #[error(transparent)]
    Body(#[from] BadBody),
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error("this replica is still starting")]
    Starting,
    #[error("a hub that was restored from a backup has taken over from this one; point --hub-url at that")]
    Superseded,
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let code = match &self {
            Self::Token => StatusCode::UNAUTHORIZED,
            Self::Body(bad) => bad.status(),
            Self::Mismatch(_) => StatusCode::CONFLICT,
            Self::Starting | Self::Superseded => StatusCode::SERVICE_UNAVAILABLE,
        };
        body::refusal(code, &self)
    }
}

impl Endpoint {
    pub(crate) fn new(
        writer: Writer,
        index: Arc<Index>,
        identity: Arc<Identity>,
        apexes: watch::Receiver<Option<Apexes>>,
        budget: Arc<Budget>,
        stopping: CancellationToken,
    ) -> Arc<Self> {
        let statuses = Statuses::new(writer, Arc::clone(&index), Arc::clone(&identity));
        Arc::new(Self { index, identity, apexes, budget, stopping, snapshots: Mutex::default(), statuses })
    }

    pub(crate) fn router(self: Arc<Self>) -> Router {
        Router::new().route(PATH, post(follow)).with_state(self)
    }

    /// Writes the NameServers' statuses. It never ends.
    pub(crate) async fn run(self: Arc<Self>) {
        self.statuses.run().await;
    }

    /// Returns the caller's name.
    async fn authenticate<'a>(&self, headers: &'a HeaderMap) -> Result<&'a str, Rejection> {
        let token = body::bearer(headers).ok_or(Rejection::Token)?;
        let name = TokenNames::of(token).ok_or(Rejection::Token)?.cluster;
        timeout(CATCH_UP, self.index.synced()).await.map_err(|_| Rejection::Starting)?;
        if self.index.name_server(name).is_none_or(|server| server.spec.token_hash != token_hash(token)) {
            return Err(Rejection::Token);
        }
        if self.index.is_superseded() { Err(Rejection::Superseded) } else { Ok(name) }
    }

    async fn catch_up(&self, call: &Call) -> Result<(), Mismatch> {
        let Some(origin) = &call.origin else { return Ok(()) };
        let deadline = Instant::now() + CATCH_UP;
        loop {
            let (hub, epoch) = (self.identity.id.clone(), self.identity.epoch.clone());
            match origin.admits(&Offer { hub, epoch, recency: self.index.recency() }) {
                Err(Mismatch::Older) if Instant::now() < deadline => sleep(DEBOUNCE).await,
                verdict => return verdict,
            }
        }
    }
}

async fn follow(
    State(endpoint): State<Arc<Endpoint>>,
    Extension(seat): Extension<Seat>,
    request: Request,
) -> Result<Response, Rejection> {
    let (headers, started) = (request.headers().clone(), Instant::now());
    let name = endpoint.authenticate(&headers).await?;
    // No cluster's name has a slash.
    let caller = format!("nameserver/{name}");
    seat.prove(&caller);
    let (call, _turn): (Call, _) = endpoint.budget.json(&caller, request.into_body()).await?;
    let verdict = endpoint.catch_up(&call).await;
    endpoint.statuses.note(name, &call, verdict.as_ref().err());
    verdict?;

    let subscriptions = &endpoint.index.subscriptions;
    let (mut hosts, mut fleet, mut apexes) =
        (subscriptions.any_host(), subscriptions.fleet(), endpoint.apexes.clone());
    hosts.mark_changed();
    let (mut debouncer, mut is_exact) = (Debouncer::default(), false);
    loop {
        debouncer.pass(DEBOUNCE).await;
        let has_changed = tokio::select! {
            biased;
            () = sleep_until(started + LONG_POLL) => break,
            () = sleep_until(started + BEFORE_LOOKUPS), if !is_exact => {
                is_exact = true;
                true
            }
            Ok(()) = hosts.changed() => true,
            Ok(()) = fleet.changed() => true,
            Ok(()) = apexes.changed() => true,
            () = endpoint.stopping.cancelled() => break,
            () = sleep(RECHECK) => false,
        };
        let zone = apexes.borrow().as_ref().filter(|_| has_changed).map(|apexes| apexes.default.clone());
        let update = zone.and_then(|zone| {
            endpoint
                .snapshots
                .lock()
                .take(&endpoint.index, &endpoint.identity, zone)
                .update_for(&call, is_exact)
        });
        // Check the token after the read, so that one revoked during the long poll gets nothing more.
        endpoint.authenticate(&headers).await?;
        if let Some(update) = update {
            return Ok(download::response(update, &seat));
        }
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}
