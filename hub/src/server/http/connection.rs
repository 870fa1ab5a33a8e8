//! One HTTP connection, and how long it may last.
//!
//! There is no HTTP/2. API servers use it only for a webhook on loopback, agents never do, and its
//! streams would multiply what one connection can hold.

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, HttpBody, to_bytes},
    extract::ConnectInfo,
    http::{HeaderValue, Request, Uri, header::CONNECTION},
    response::Response,
};
use fleetgate_shared::{agent::PATH_PREFIX, listener::Proof};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{ServerConfig, server::Acceptor};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Notify,
    time::timeout,
};
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::turnstile::Turnstile;
use crate::limits::seat::{ORDINARY, Seat};

const MAX_HEAD: usize = 16 << 10;
/// What a header takes once parsed, besides its text.
const HEADER: usize = 128;
/// The time limit for the TLS handshake and the first request's headers.
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// The time limit from one request's headers to the next, which also drops a caller that does not read its response. It
/// is longer than the 90 s after which Go's clients close an idle connection: if the hub closed first, a call sent at
/// that moment would fail.
const NEXT_REQUEST: Duration = Duration::from_secs(120);

pub(super) struct Caller {
    pub(super) peer: Option<SocketAddr>,
    pub(super) standing: Standing,
}

/// How a connection shows that it is worth keeping when the listener is full.
pub(super) enum Standing {
    /// On a listener that takes tokens. The handler that checks one proves the seat.
    Seat(Seat),
    /// On any other, where a request that succeeds is the proof.
    Proof(Proof),
}

/// Serves the connections of one listener.
pub(super) struct Attendant {
    pub(super) router: Router,
    pub(super) tls: Option<Arc<ServerConfig>>,
    pub(super) turnstile: Turnstile,
    pub(super) stopping: CancellationToken,
    pub(super) draining: CancellationToken,
}

impl Attendant {
    pub(super) async fn attend(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin, caller: Caller) {
        let requested = Notify::new();
        let overdue = async {
            let mut patience = FIRST_REQUEST;
            while timeout(patience, requested.notified()).await.is_ok() {
                patience = NEXT_REQUEST;
            }
        };
        let served = async {
            // Each stage is boxed, or every connection would be as large as all of them together.
            let Some(tls) = &self.tls else {
                return Box::pin(self.answer(stream, &caller, &requested)).await;
            };
            let handshake = Box::pin(async {
                let hello = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
                self.turnstile.pass().await;
                hello.into_stream(Arc::clone(tls)).await.map(Box::new)
            });
            if let Some(Ok(stream)) = self.draining.run_until_cancelled(handshake).await {
                if let Standing::Seat(seat) = &caller.standing {
                    seat.note_answer();
                }
                Box::pin(self.answer(stream, &caller, &requested)).await;
            }
        };
        tokio::select! {
            biased;
            () = served => {}
            () = overdue => {}
        }
    }

    async fn answer(&self, stream: impl AsyncRead + AsyncWrite + Unpin, caller: &Caller, requested: &Notify) {
        let service = service_fn(|mut request: Request<Incoming>| {
            requested.notify_one();
            unshare(&mut request);
            if let Some(peer) = caller.peer {
                request.extensions_mut().insert(ConnectInfo(peer));
            }
            if let Standing::Seat(seat) = &caller.standing {
                seat.note_read(HEADER * request.headers().len());
                request.extensions_mut().insert(seat.clone());
            }
            let is_agents = request.uri().path().starts_with(PATH_PREFIX);
            let responding = self.router.clone().oneshot(request);
            async move {
                let Ok(mut response) = responding.await;
                // During shutdown, ask clients to reconnect, so that they move to another replica between two calls.
                let mut is_last = self.stopping.is_cancelled();
                match &caller.standing {
                    Standing::Proof(proof) if response.status().is_success() => proof.give(),
                    Standing::Proof(_) => {}
                    Standing::Seat(seat) => {
                        // Not an API server's, whose next review would wait for a handshake.
                        is_last |= is_agents && seat.is_worth_replacing();
                        seat.note_answer();
                        charge(&mut response, seat).await?;
                    }
                }
                if is_last {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, axum::Error>(response)
            }
        });
        let mut connection = pin!(
            http1::Builder::new().max_buf_size(MAX_HEAD).serve_connection(TokioIo::new(stream), service)
        );
        if self.draining.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

/// Copies what points into hyper's read buffer. It would otherwise allocate a second one for as long as a long poll lasts.
fn unshare(request: &mut Request<Incoming>) {
    if let Ok(uri) = Uri::try_from(request.uri().to_string()) {
        *request.uri_mut() = uri;
    }
    for value in request.headers_mut().values_mut() {
        if let Ok(copy) = HeaderValue::from_bytes(value.as_bytes()) {
            *value = copy;
        }
    }
}

async fn charge(response: &mut Response, seat: &Seat) -> Result<(), axum::Error> {
    if response.body().size_hint().lower() > ORDINARY as u64 {
        let whole = to_bytes(std::mem::take(response.body_mut()), usize::MAX).await?;
        *response.body_mut() = Body::from(seat.charged(whole));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::{
        io::{AsyncWriteExt, duplex},
        time::{Instant, sleep},
    };

    use super::*;

    const SMALL: &str = "GET /small HTTP/1.1\r\nHost: hub\r\n\r\n";

    /// How many seconds the connection lasts if the caller sends a part every five and reads nothing.
    async fn lasts(parts: &[&str]) -> u64 {
        let router = Router::new().route("/small", get("ok")).route("/large", get("x".repeat(1 << 20)));
        let (turnstile, stopping, draining) = Default::default();
        let attendant = Arc::new(Attendant { router, tls: None, turnstile, stopping, draining });
        let ((mut caller, stream), started) = (duplex(4096), Instant::now());
        let calling = async {
            for part in parts {
                caller.write_all(part.as_bytes()).await.unwrap();
                sleep(Duration::from_secs(5)).await;
            }
            sleep(Duration::from_secs(3600)).await;
        };
        tokio::select! {
            biased;
            () = calling => {}
            () = attendant.attend(stream, Caller { peer: None, standing: Standing::Proof(Proof::default()) }) => {}
        }
        started.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_whole_request_prolongs_a_connection() {
        assert_eq!(lasts(&[]).await, 10);
        assert_eq!(lasts(&["G"; 100]).await, 10);
        assert_eq!(lasts(&[SMALL]).await, 120);
        assert_eq!(lasts(&[SMALL, SMALL]).await, 125);
        assert_eq!(lasts(&[&[SMALL][..], &["G"; 100]].concat()).await, 120);
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_does_not_read_its_answer_is_dropped() {
        assert_eq!(lasts(&["GET /large HTTP/1.1\r\nHost: hub\r\n\r\n"]).await, 120);
    }
}
