//! The read-only status page. Each replica renders it from its own index.

mod access;
mod search;
mod view;

use std::sync::Arc;

use askama::Template;
use axum::{
    Router,
    extract::{Query, State},
    http::{StatusCode, header},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use fleetgate_shared::cidr::Cidr;
use prometheus::IntGauge;
use tokio::sync::Semaphore;

use self::view::{Search, View};
use crate::store::{index::Index, profile::Profile};

/// The Content-Security-Policy allows nothing inline or external, so even a bug in HTML escaping could run no script.
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const MAX_WAITING: usize = 16;

struct Page {
    index: Arc<Index>,
    profile: Arc<Profile>,
    leader: IntGauge,
    waiting: Semaphore,
    /// Renders one page at a time, so that readers cannot starve admission of CPU.
    rendering: Arc<Semaphore>,
}

pub(crate) fn router(
    index: Arc<Index>,
    profile: Arc<Profile>,
    leader: IntGauge,
    clients: Arc<[Cidr]>,
) -> Router {
    let asset =
        |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    let page = Page {
        index,
        profile,
        leader,
        waiting: Semaphore::new(MAX_WAITING),
        rendering: Arc::new(Semaphore::new(1)),
    };
    let routes = Router::new()
        .route("/", get(show))
        .route("/status.css", asset("text/css; charset=utf-8", include_str!("../../../templates/status.css")))
        .route(
            "/status.js",
            asset("text/javascript; charset=utf-8", include_str!("../../../templates/status.js")),
        )
        .with_state(Arc::new(page));
    access::restrict(routes, clients)
}

async fn show(State(page): State<Arc<Page>>, Query(search): Query<Search>) -> Result<Response, StatusCode> {
    let _place = page.waiting.try_acquire().map_err(|_| StatusCode::TOO_MANY_REQUESTS)?;
    let turn = Arc::clone(&page.rendering).acquire_owned().await;
    let shared = Arc::clone(&page);
    let rendered = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        View::of(&shared, search).render()
    });
    let Ok(Ok(html)) = rendered.await else { return Err(StatusCode::INTERNAL_SERVER_ERROR) };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, Html(html)).into_response())
}
