//! What a replica does only while it leads.

use std::sync::Arc;

use anyhow::bail;
use fleetgate_shared::{
    protocol::Assignment,
    scope::{Coverage, Scope},
};
use plan::zone::ServedZone;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::settings::Settings;
use crate::{
    certificates::{
        authority::{self, rotation::Rotation, serving},
        issuance::Issuance,
        issuer::{Issuers, Revoker},
        revocation::Revocations,
    },
    clusters::{
        agents::presence,
        policies,
        push::{self, Pusher},
        removals::Removals,
        slices, zones,
    },
    dns::{delegation, provider},
    hosts::{lifecycle::Hosts, resolver::HostResolver, statuses},
    metrics::Metrics,
    store::{
        hub_cluster::HubCluster,
        identity::Identity,
        index::Index,
        lease::{self, Election, Fence},
        profile::Profile,
        writer::Writer,
    },
    webhooks::{configurations, discovery::Discovery, rollout::Rollouts},
};

pub(super) struct Candidate {
    pub(super) hub_cluster: HubCluster,
    pub(super) settings: Arc<Settings>,
    pub(super) zone: Arc<ServedZone>,
    pub(super) profile: Arc<Profile>,
    pub(super) identity: Arc<Identity>,
    pub(super) index: Arc<Index>,
    pub(super) resolver: Arc<HostResolver>,
    pub(super) metrics: Metrics,
    pub(super) provider: Option<provider::Choice>,
}

impl Candidate {
    /// Leads whenever it can, until `stopping` or until a restored hub takes over. Losing the Lease ends a term, never the process.
    pub(super) async fn stand(&self, stopping: &CancellationToken) -> anyhow::Result<()> {
        let fence = Fence::default();
        let mut election = Election::new(
            &self.hub_cluster,
            self.identity.id.metadata(&self.hub_cluster.name(lease::NAME)),
            fence.clone(),
        )?;
        let terms = async {
            self.index.synced().await;
            loop {
                election.win().await;
                tracing::info!("leading");
                self.metrics.leader.set(1);
                let mut term = self.begin_term(&fence)?;
                tokio::select! {
                    cause = election.hold() => tracing::warn!(cause, "no longer leading"),
                    _ = term.join_next() => bail!("a task of the leader ended unexpectedly"),
                }
                self.metrics.leader.set(0);
                term.shutdown().await;
                self.metrics.end_term();
            }
        };
        let outcome = tokio::select! {
            outcome = terms => outcome,
            () = self.index.superseded() => Ok(()),
            () = stopping.cancelled() => Ok(()),
        };
        self.metrics.end_term();
        election.stop_writing();
        self.metrics.leader.set(0);
        election.release().await;
        outcome
    }

    fn begin_term(&self, fence: &Fence) -> anyhow::Result<JoinSet<()>> {
        let (settings, zone, index, hub) = (&self.settings, &self.zone, &self.index, &self.identity.id);
        let writer = Writer::new(&self.hub_cluster, hub.clone(), Arc::clone(index), Some(fence.clone()))?;
        let hub_cluster = &writer.hub_cluster;
        let workloads = settings.scope(&hub_cluster.instance);
        let own = Scope {
            coverage: Coverage::HubIngress { namespace: hub_cluster.namespace.to_string() },
            ..workloads.clone()
        };
        let (authority_sender, authority) = watch::channel(None);
        let (endpoint_sender, endpoint) = watch::channel(Default::default());

        let mut tasks = JoinSet::new();
        tasks.spawn(authority::follow(hub_cluster.clone(), authority_sender, self.metrics.clone()));
        let discovery = Discovery {
            hub_cluster: hub_cluster.clone(),
            url: settings.webhook_url.clone(),
            ca_file: settings.webhook_ca.clone(),
            failure_policy: settings.failure_policy,
            scope: own.clone(),
            authority: authority.clone(),
        };
        tasks.spawn(discovery.run(endpoint_sender));
        tasks.spawn(configurations::keep(
            writer.clone(),
            Arc::clone(index),
            Arc::clone(&self.profile),
            endpoint.clone(),
        ));
        let (names_sender, agent_names) = watch::channel(None);
        tasks.spawn(serving::agents::follow_names(hub_cluster.clone(), settings.agent_hosts(), names_sender));
        tasks.spawn(serving::agents::keep_trust(hub_cluster.clone(), hub.clone(), authority.clone()));
        tasks.spawn(serving::keep_issued(
            hub_cluster.clone(),
            hub.clone(),
            authority.clone(),
            endpoint.clone(),
            agent_names,
        ));
        let rotation = Rotation {
            hub_cluster: hub_cluster.clone(),
            index: Arc::clone(index),
            authority: authority.clone(),
            endpoint,
            metrics: self.metrics.clone(),
        };
        tasks.spawn(rotation.run());

        let issuers = Arc::new(Issuers::new(&settings.issuer, writer.clone(), authority.clone())?);
        let issuance = Issuance {
            writer: writer.clone(),
            index: Arc::clone(index),
            issuers: Arc::clone(&issuers),
            metrics: self.metrics.clone(),
        };
        tasks.spawn(issuance.run(Arc::clone(zone), authority));
        let revocations = Revocations {
            writer: writer.clone(),
            index: Arc::clone(index),
            revoker: Revoker::new(&settings.issuer, writer.gate.clone())?,
            metrics: self.metrics.clone(),
        };
        tasks.spawn(revocations.run());
        let hosts = Hosts {
            writer: writer.clone(),
            index: Arc::clone(index),
            resolver: Arc::clone(&self.resolver),
            issuers: Arc::clone(&issuers),
            retention: settings.retention,
        };
        tasks.spawn(hosts.run());
        tasks.spawn(statuses::run(writer.clone(), Arc::clone(index), settings.dns.abilities()));

        let epoch = self.identity.epoch.as_ref().map_or(0, |epoch| epoch.number);
        let publishers = provider::Publishers {
            writer: writer.clone(),
            index: Arc::clone(index),
            default: self.provider.clone(),
            resolver: settings.resolver,
            epoch,
            repair_every: settings.provider.dns_repair_interval,
            metrics: self.metrics.clone(),
        };
        tasks.spawn(publishers.run());
        tasks.spawn(settings.zone_change.clone().clean_up(
            writer.clone(),
            issuers.of(&zone.issuer, ""),
            self.provider.clone(),
            epoch,
        ));
        tasks.spawn(delegation::condition::run(Arc::clone(index), settings.resolver));
        tasks.spawn(policies::run(writer.clone(), Arc::clone(index)));
        tasks.spawn(slices::restore_deleted(writer.clone(), Arc::clone(index)));
        tasks.spawn(presence::watch(writer.clone(), Arc::clone(index)));
        tasks.spawn(Rollouts { writer: writer.clone(), index: Arc::clone(index) }.run());

        let pusher = Arc::new(Pusher {
            writer: writer.clone(),
            index: Arc::clone(index),
            assignment: Assignment { hub: hub.clone(), scope: workloads, hub_marker: None },
            profile: Arc::clone(&self.profile),
            eks: settings.eks.clone(),
            metrics: self.metrics.clone(),
            roster: watch::Sender::default(),
            refusals: Default::default(),
            secrets: watch::Sender::default(),
        });
        let (listed_zones, zones) = watch::channel(None);
        tasks.spawn(zones::run(writer.clone(), Arc::clone(index), listed_zones));
        let removals = Removals {
            zones,
            writer: writer.clone(),
            index: Arc::clone(index),
            flags: self.profile.flags(),
            limit: settings.removal_limit,
            secrets: pusher.secrets.subscribe(),
        };
        tasks.spawn(removals.run());
        tasks.spawn(push::supervise(Arc::clone(&pusher)));
        let assignment = Assignment { hub: hub.clone(), scope: own, hub_marker: None };
        tasks.spawn(async move { pusher.serve_hub_ingress(assignment).await });
        Ok(tasks)
    }
}
