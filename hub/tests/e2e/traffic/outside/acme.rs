//! Pebble, behind a proxy that counts calls, can turn them away, and adds what Let's Encrypt does differently.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::to_bytes,
    extract::Request,
    response::{IntoResponse, Response},
};
use fleetgate_local_setup::{
    Pebble,
    cluster::Authority,
    net::{Dns, fresh_address, https},
};
use http::{StatusCode, header::CONTENT_LENGTH};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::Value;
use tokio::net::TcpListener;

use super::{
    boulder::{self, Boulder},
    tls,
};
use crate::fixture::Site;

pub(crate) struct AcmeServer {
    pub(crate) pebble: Pebble,
    /// What makes a hub use it.
    pub(crate) flags: [String; 3],
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The start of the paths that are turned away, the status and `Retry-After`.
    refusal: Option<(&'static str, StatusCode, u64)>,
    boulder: Boulder,
    calls: Vec<(String, StatusCode, Instant)>,
}

impl AcmeServer {
    pub(crate) const NEW_ACCOUNT: &str = "/sign-me-up";
    pub(crate) const NEW_ORDER: &str = "/order-plz";
    pub(crate) const CHALLENGE: &str = "/chalZ";
    pub(crate) const FINALIZE: &str = "/finalize-order";
    pub(crate) const CERTIFICATE: &str = "/certZ";
    pub(crate) const RENEWAL_INFO: &str = "/renewal-info/";
    pub(crate) const REVOKE: &str = "/revoke-cert";

    pub(crate) async fn start(site: &Site, resolver: Dns) -> Self {
        Self::issuing_for(Duration::from_secs(90 * 86_400), site, resolver).await
    }

    pub(crate) async fn issuing_for(validity: Duration, site: &Site, resolver: Dns) -> Self {
        Self::before(Pebble::start(site.control.fleet(), resolver, validity).await.unwrap(), site).await
    }

    pub(crate) async fn before(pebble: Pebble, site: &Site) -> Self {
        let listener = TcpListener::bind((fresh_address().unwrap(), 0)).await.unwrap();
        let (addr, authority) = (listener.local_addr().unwrap(), Authority::new("acme").unwrap());
        let acceptor = tls::acceptor(&authority.server(&addr.ip().to_string()).unwrap());
        let ca = site.control.fleet().write("acme-ca.crt", &authority.pem()).unwrap();
        let client = https::trusting(pebble.ca()).unwrap().http1_only().build().unwrap();
        let state = Arc::new(Mutex::new(State::default()));
        let (shared, upstream) = (state.clone(), pebble.addr());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (state, client) = (shared.clone(), client.clone());
                let answer = move |_, request| answer(state.clone(), client.clone(), upstream, request);
                tokio::spawn(tls::serve(acceptor.clone(), stream, answer));
            }
        });
        let directory = format!("--acme-directory=https://{addr}/dir");
        Self {
            pebble,
            flags: ["--issuer=acme".into(), directory, format!("--acme-ca={}", ca.display())],
            state,
        }
    }

    pub(crate) fn with<'a>(&'a self, flags: &[&'a str]) -> Vec<&'a str> {
        self.flags.iter().map(String::as_str).chain(flags.iter().copied()).collect()
    }

    pub(crate) fn turn_away(&self, path: &'static str, status: StatusCode, retry_after: u64) {
        self.state.lock().refusal = Some((path, status, retry_after));
    }

    pub(crate) fn boulder(&self) -> MappedMutexGuard<'_, Boulder> {
        MutexGuard::map(self.state.lock(), |state| &mut state.boulder)
    }

    pub(crate) fn admit(&self) {
        self.state.lock().refusal = None;
    }

    /// When calls for paths that start so were given this status.
    pub(crate) fn calls(&self, path: &str, status: StatusCode) -> Vec<Instant> {
        let state = self.state.lock();
        state
            .calls
            .iter()
            .filter(|call| call.0.starts_with(path) && call.1 == status)
            .map(|call| call.2)
            .collect()
    }

    pub(crate) fn orders(&self) -> usize {
        self.calls(Self::NEW_ORDER, StatusCode::CREATED).len()
    }
}

/// Pebble makes its URLs from `Host`, so they all lead back here.
async fn answer(
    state: Arc<Mutex<State>>,
    client: reqwest::Client,
    pebble: SocketAddr,
    request: Request,
) -> Response {
    let (parts, body) = request.into_parts();
    let (path, body) = (parts.uri.path().to_owned(), to_bytes(body, usize::MAX).await.unwrap_or_default());
    let refusal = state.lock().refusal.filter(|(start, ..)| path.starts_with(start));
    let payload = boulder::payload(&body);
    let own = state.lock().boulder.answer(&path, &payload);
    let response = if let Some((_, status, seconds)) = refusal {
        let kind = match status {
            StatusCode::TOO_MANY_REQUESTS => "rateLimited",
            StatusCode::BAD_REQUEST => "badCSR",
            _ => "serverInternal",
        };
        boulder::problem(status, kind, seconds)
    } else if let Some(response) = own {
        response
    } else {
        let request = client.request(parts.method, format!("https://{pebble}{path}")).headers(parts.headers);
        match request.body(body).send().await {
            Ok(reply) => {
                let (status, mut headers) = (reply.status(), reply.headers().clone());
                let mut body = reply.bytes().await.unwrap_or_default();
                if let Some(mut reply) =
                    serde_json::from_slice::<Value>(&body).ok().filter(|_| status.is_success())
                {
                    state.lock().boulder.amend(&path, payload, &mut reply);
                    headers.remove(CONTENT_LENGTH);
                    body = reply.to_string().into();
                }
                (status, headers, body).into_response()
            }
            Err(_) => StatusCode::BAD_GATEWAY.into_response(),
        }
    };
    state.lock().calls.push((path, response.status(), Instant::now()));
    response
}
