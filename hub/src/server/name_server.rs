//! `fleetgate nameserver serve`: its flags and wiring.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::bail;
use axum::{Router, http::StatusCode, routing::get};
use clap::Args;
use fleetgate_shared::{
    hub_client::Access,
    kubernetes::client::https_url,
    process::{self, LogFormat},
};
use prometheus::{IntGauge, Registry, TextEncoder};
use tokio::task::JoinSet;

use super::{
    http::{Callers, Listeners},
    on_signal,
};
use crate::{
    dns::{self, flags::ServerFlags},
    hosts::{lookups::Lookups, probes::Prober},
    metrics,
    name_servers::node::{Node, follower::Follower},
};

#[derive(Args)]
pub(crate) struct NameServerSettings {
    /// The URL at which agents call the hub.
    #[arg(long, env = "FLEETGATE_HUB_URL", value_parser = https_url, value_name = "URL")]
    hub_url: String,
    /// Connect here, and do not look up the URL's name. The certificate must still be for that name.
    #[arg(long, env = "FLEETGATE_HUB_ADDRESS", value_name = "IP:PORT")]
    hub_address: Option<SocketAddr>,
    /// The CA of the hub's certificate, in PEM [default: the system's]
    #[arg(long, env = "FLEETGATE_HUB_CA", value_name = "FILE")]
    hub_ca: Option<PathBuf>,
    /// The token from `fleetgate nameserver token`.
    #[arg(long, env = "FLEETGATE_TOKEN_FILE", value_name = "FILE")]
    token_file: PathBuf,
    /// Where it keeps its copy of the zone, so that it can start without the hub.
    #[arg(long, env = "FLEETGATE_STATE_DIR", value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    dns: ServerFlags,
    /// Where /healthz, /readyz and /metrics listen.
    #[arg(long, env = "FLEETGATE_HTTP_ADDR", default_value = "0.0.0.0:8080", value_name = "IP:PORT")]
    http_addr: SocketAddr,
    /// The name server that looks up load-balancer names [default: the system's]
    #[arg(long, env = "FLEETGATE_RESOLVER", value_name = "IP:PORT")]
    resolver: Option<SocketAddr>,
    /// How the log is written: text or json. FLEETGATE_LOG=debug logs more.
    #[arg(long, env = "FLEETGATE_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
}

pub(crate) async fn run(settings: NameServerSettings) -> anyhow::Result<()> {
    process::start_logging(settings.log_format);
    let (stopping, registry) = (on_signal()?, metrics::registry()?);
    let node = Node::open(&settings.state_dir, settings.dns.abilities())?;
    let access = Access { ca_file: settings.hub_ca, token_file: settings.token_file };
    // With a copy of the zone, a lost token is no reason to stop answering.
    if !node.has_zone() {
        access.read_files()?;
    }
    let follower = Follower::new(&settings.hub_url, settings.hub_address, access, &registry)?;
    let (prober, lookups) = (Prober::new(&registry)?, Lookups::new(settings.resolver)?);
    let serving = dns::listen(&settings.dns, node.zone_data(), &registry).await?;
    let mut listeners = Listeners::new(stopping.clone());
    let router = operations(Arc::clone(&node), registry)?;
    listeners.serve("--http-addr", settings.http_addr, Callers::Operators, router, None)?;
    let mut tasks = JoinSet::new();
    tasks.spawn(serving);
    tasks.spawn(Arc::clone(&node).run(prober, lookups));
    tasks.spawn(follower.run(Arc::clone(&node)));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), hosts = node.host_count(), "starting");

    tokio::select! {
        () = stopping.cancelled() => tracing::info!("stopping"),
        _ = tasks.join_next() => bail!("a task of the name server ended unexpectedly"),
        () = listeners.failed() => bail!("a listener ended unexpectedly"),
    }
    node.store().await;
    Ok(())
}

/// A name server is ready once it has a zone, whether or not it reaches the hub.
fn operations(node: Arc<Node>, registry: Registry) -> prometheus::Result<Router> {
    let hosts = metrics::register(
        &registry,
        IntGauge::new("nameserver_hosts", "Hosts in this name server's zone.")?,
    )?;
    let counted = Arc::clone(&node);
    let scrape = || async move {
        hosts.set(metrics::number(counted.host_count()));
        TextEncoder::new().encode_to_string(&registry.gather()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let readiness = || async move {
        if node.has_zone() {
            Ok("ok\n")
        } else {
            Err((StatusCode::SERVICE_UNAVAILABLE, "waiting for the hub\n"))
        }
    };
    Ok(Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape)))
}
