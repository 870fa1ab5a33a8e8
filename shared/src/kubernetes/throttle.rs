//! Repeats a call that the server has turned away, after the time that it asks for with `Retry-After`.

use std::time::Duration;

use http::{HeaderMap, Request, Response, StatusCode, header::RETRY_AFTER};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::{Client, client::Body};
use tokio::time::{Instant, sleep};

use super::multiplexed;

/// For a 429 that names no time.
const USUAL_DELAY: Duration = Duration::from_secs(1);
const SHORTEST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
/// How long a call is repeated before its caller gets the refusal, and can report it.
const PATIENCE: Duration = Duration::from_secs(4);
/// Giving up on a watch means listing everything again, which is the last thing that a busy server needs.
const PATIENCE_OF_WATCH: Duration = Duration::from_secs(120);

/// How long the server wants to be left alone. `None` if the response is not of that kind.
pub(crate) fn delay(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let asked = headers.get(RETRY_AFTER).and_then(|value| parse(value.to_str().ok()?.trim()));
    let delay = match status {
        StatusCode::TOO_MANY_REQUESTS => asked.unwrap_or(USUAL_DELAY),
        StatusCode::SERVICE_UNAVAILABLE => asked?,
        _ => return None,
    };
    Some(delay.clamp(SHORTEST_DELAY, LONGEST_DELAY))
}

/// Seconds or a date.
fn parse(text: &str) -> Option<Duration> {
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let time = DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(time.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    })
}

/// Each attempt passes through all of `client`, so a repeated write meets its deadline and its fence again.
pub(super) fn obeying(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    Client::new(tower::service_fn(move |request| send(client.clone(), request)), namespace)
}

async fn send(client: Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    let is_watch = head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
    let give_up = Instant::now() + if is_watch { PATIENCE_OF_WATCH } else { PATIENCE };
    let mut is_first = true;
    loop {
        let attempt = || client.send(Request::from_parts(head.clone(), body.clone().into()));
        let response = match attempt().await {
            Err(error) if multiplexed::is_turned_away(&error) => attempt().await?,
            response => response?,
        };
        let Some(delay) = delay(response.status(), response.headers()) else { return Ok(response) };
        tracing::debug!(status = response.status().as_u16(), ?delay, "the API server asks for a pause");
        // Also before giving up, since the caller would try again sooner.
        sleep(delay).await;
        if !std::mem::take(&mut is_first) && Instant::now() >= give_up {
            return Ok(response);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;

    use super::*;

    /// The seconds at which a server that refuses the first calls is called, and the status that the caller gets.
    async fn calls(uri: &str, refusals: usize, status: u16, retry_after: &'static str) -> (Vec<u64>, u16) {
        let (started, seen) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
        let log = Arc::clone(&seen);
        let server = tower::service_fn(move |_: Request<Body>| {
            let mut log = log.lock();
            log.push(started.elapsed().as_secs());
            let response = Response::builder().status(if log.len() > refusals { 200 } else { status });
            std::future::ready(response.header(RETRY_AFTER, retry_after).body(Body::empty()))
        });
        let request = Request::get(uri).body(Body::empty()).unwrap();
        let response = obeying(Client::new(server, "default")).send(request).await.unwrap();
        (seen.lock().clone(), response.status().as_u16())
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_is_repeated_when_the_server_says_and_a_watch_for_longer() {
        assert_eq!(calls("/", 1, 429, "7").await, (vec![0, 7], 200));
        assert_eq!(calls("/", 1, 503, "2").await, (vec![0, 2], 200));
        assert_eq!(calls("/", 1, 429, "99999999999").await, (vec![0, 60], 200));
        assert_eq!(calls("/", 1, 429, "Sun, 06 Nov 1994 08:49:37 GMT").await, (vec![0, 0], 200));
        assert_eq!(calls("/", 9, 429, "soon").await, (vec![0, 1, 2, 3], 429));
        assert_eq!(calls("/?&watch=true", 9, 429, "1").await.1, 200);
    }

    #[tokio::test]
    async fn a_call_is_repeated_once_if_http2_says_that_it_was_not_begun() {
        for (reason, expected) in [(h2::Reason::REFUSED_STREAM, 2), (h2::Reason::INTERNAL_ERROR, 1)] {
            let calls = Arc::new(Mutex::new(0));
            let count = Arc::clone(&calls);
            let server = tower::service_fn(move |_: Request<Body>| {
                *count.lock() += 1;
                std::future::ready(Err::<Response<Body>, _>(h2::Error::from(reason)))
            });
            assert!(obeying(Client::new(server, "default")).send(Request::new(Body::empty())).await.is_err());
            assert_eq!(*calls.lock(), expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn other_failures_reach_the_caller_at_once() {
        assert_eq!(calls("/", 1, 503, "").await, (vec![0], 503));
        assert_eq!(calls("/", 1, 500, "1").await, (vec![0], 500));
    }
}
