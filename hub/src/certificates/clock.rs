//! Checks on the hub's own clock, which dates the certificates that it signs.

use std::time::Duration;

use anyhow::{Context, anyhow};
use fleetgate_shared::kubernetes::client;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::client::Body;
use plan::{after, certificate::CLOCK_SKEW};
use tokio::time::{Instant, sleep};

use crate::store::hub_cluster::HubCluster;

const TICK: Duration = Duration::from_secs(1);

/// The API server's time, which is checked before a certificate is replaced for not being valid yet. If it is the hub's
/// clock that is behind, the hub would replace a good certificate with one that may have expired.
pub(super) async fn of_api_server(hub_cluster: &HubCluster) -> anyhow::Result<Timestamp> {
    let response = hub_cluster.client.send(http::Request::get("/version").body(Body::empty())?).await;
    let response = response
        .map_err(|error| anyhow!("cannot ask the API server for the time: {}", client::explain(&error)))?;
    let date = response.headers().get(http::header::DATE).context("the API server does not tell the time")?;
    Ok(DateTimeParser::new().parse_timestamp(date.as_bytes())?)
}

/// Waits until the wall clock jumps. Timers do not follow a jump, so what they wait for may be due already.
pub(super) async fn stepped() {
    let (read, started) = (Timestamp::now(), Instant::now());
    while Timestamp::now().duration_since(after(read, started.elapsed())).abs() < CLOCK_SKEW {
        sleep(TICK).await;
    }
}
