//! Wires a replica together, and takes it down in order.

mod dns;
mod http;
mod leader;
pub(crate) mod name_server;
mod operations;
mod plain;
pub(crate) mod settings;
#[cfg(test)]
mod tests;
mod zone_change;

use std::sync::Arc;

use anyhow::bail;
use axum::Router;
use fleetgate_shared::process;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::{
    http::{Callers, Listeners},
    leader::Candidate,
    operations::Readiness,
    settings::{Role, Settings},
};
use crate::{
    certificates::{authority::serving::ServingCertificate, pki},
    clusters::agents::Agents,
    hosts::{lookups::Lookups, probes::Prober, resolver::HostResolver},
    limits::body::Budget,
    metrics::Metrics,
    name_servers::endpoint::Endpoint,
    status::page,
    store::{
        hub_cluster::HubCluster,
        identity::{Identity, NewCa},
        index::Index,
        writer::Writer,
    },
    webhooks::{
        admission::{self, Admission},
        discovery,
    },
};

pub(crate) async fn run(hub_cluster: HubCluster, settings: Settings) -> anyhow::Result<()> {
    process::start_logging(settings.log_format);
    let stopping = on_signal()?;
    let settings = Arc::new(settings);
    let profile = Arc::new(settings.profile(&hub_cluster)?);
    settings.webhook_ca.as_deref().map(discovery::read_ca).transpose()?;
    settings.issuer.acme_roots()?;
    let lookups = Lookups::new(settings.resolver)?;
    let (admits, controls) = (settings.role != Role::Controller, settings.role != Role::Webhook);
    if controls {
        settings.issuer.external_account()?;
    }
    let provider = if controls { settings.provider.choose(settings.resolver)? } else { None };
    let scope = settings.scope(&hub_cluster.instance);
    let metrics = Metrics::new()?;
    let zone = Arc::new(settings.managed_zone());
    let index = Arc::new(Index::new(
        scope.clone(),
        Arc::clone(&zone),
        settings.retention,
        metrics.plan_duration.clone(),
    ));
    let certificate = Arc::new(ServingCertificate::default());

    // Start DNS and the health endpoints first, so that they answer even while the API server is down.
    let mut tasks = JoinSet::new();
    let apex = dns::start(&mut tasks, &hub_cluster, &settings, &index, &metrics).await?;
    let mut listeners = Listeners::new(stopping.clone());
    let readiness = Readiness {
        index: Arc::clone(&index),
        certificate: Arc::clone(&certificate),
        stopping: stopping.clone(),
    };
    let status_page = page::router(
        Arc::clone(&index),
        Arc::clone(&profile),
        metrics.leader.clone(),
        settings.page_clients(),
    );
    listeners.serve(
        "--http-addr",
        settings.http_addr,
        Callers::Operators,
        operations::router(readiness.clone(), metrics.clone()).merge(status_page),
        None,
    )?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), zone = %zone.domain, namespace = &*hub_cluster.namespace, "starting");

    let new_ca = controls.then_some(pki::new_ca as NewCa);
    let Some(identity) = stopping.run_until_cancelled(Identity::establish(&hub_cluster, new_ca)).await else {
        return Ok(());
    };
    let identity = Arc::new(identity?);
    let checking = settings.zone_change.check(&hub_cluster, &identity, &zone, controls);
    let Some(()) = stopping.run_until_cancelled(checking).await.transpose()? else { return Ok(()) };
    let writer = Writer::new(&hub_cluster, identity.id.clone(), Arc::clone(&index), None)?;
    let resolver = Arc::new(HostResolver::new(Arc::clone(&index), lookups));
    tasks.spawn({
        let (hub_cluster, index, identity) = (hub_cluster.clone(), Arc::clone(&index), Arc::clone(&identity));
        let resolver = Arc::clone(&resolver);
        async move { tokio::join!(index.run(&hub_cluster, identity, controls), resolver.resolve_names()).0 }
    });

    tasks.spawn(Prober::new(&metrics.registry)?.run(Arc::clone(&index)));

    let mut router = Router::new();
    if admits {
        router = router.merge(admission::router(Admission {
            writer: writer.clone(),
            scope,
            identity: Arc::clone(&identity),
            index: Arc::clone(&index),
            resolver: Arc::clone(&resolver),
            metrics: metrics.clone(),
            budget: Budget::for_reviews()?,
        }));
    }
    if let Some(address) = settings.webhook_plain_addr {
        let router = plain::router(router.clone(), readiness);
        listeners.serve("--webhook-plain-addr", address, Callers::Fleet, router, None)?;
    }
    if controls {
        let budget = Arc::new(Budget::for_reports()?);
        let name_servers = Endpoint::new(
            writer.clone(),
            Arc::clone(&index),
            Arc::clone(&identity),
            apex,
            Arc::clone(&budget),
            stopping.clone(),
        );
        tasks.spawn(Arc::clone(&name_servers).run());
        let agents = Agents::new(writer, Arc::clone(&index), zone.domain.clone(), budget, stopping.clone());
        tasks.spawn(Arc::clone(&agents).run());
        router = router.merge(agents.router()).merge(name_servers.router());
    }
    let tls = Some(Arc::clone(&certificate));
    listeners.serve("--webhook-addr", settings.webhook_addr, Callers::Fleet, router, tls)?;
    tasks.spawn({
        let (hub_cluster, metrics) = (hub_cluster.clone(), metrics.clone());
        async move { certificate.follow(&hub_cluster, &metrics).await }
    });

    let shutdown_delay = settings.shutdown_delay;
    let candidate =
        Candidate { hub_cluster, settings, zone, profile, identity, index, resolver, metrics, provider };
    let until_stopped = async {
        let standing = async { if controls { candidate.stand(&stopping).await } else { Ok(()) } };
        let linger = async {
            stopping.cancelled().await;
            tracing::info!("stopping");
            tokio::time::sleep(shutdown_delay).await;
            Ok(())
        };
        tokio::try_join!(standing, linger)
    };
    tokio::select! {
        stopped = until_stopped => drop(stopped?),
        _ = tasks.join_next() => bail!("a task of the hub ended unexpectedly"),
        () = listeners.failed() => bail!("a listener ended unexpectedly"),
    }
    listeners.drain().await;
    Ok(())
}

fn on_signal() -> anyhow::Result<CancellationToken> {
    let (signal, stopping) = (process::stop_signal()?, CancellationToken::new());
    let guard = stopping.clone().drop_guard();
    tokio::spawn(async move {
        signal.await;
        drop(guard);
    });
    Ok(stopping)
}
