//! What must hold once the faults are mended: the state is the model's, and nobody writes.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use fleetgate_local_setup::{Cluster, resource::*, wait};
use serde_json::Value;

use super::{
    PATIENCE,
    changes::{Change, Edit},
    inputs::*,
    model::{self, Claim, Owners},
    world::{KeyCopy, World, fingerprint, note},
};
use crate::fixture::*;

impl World {
    /// Waits until the fleet is as the model says and has written nothing for `quiet`. From then on
    /// the invariants allow the present inputs alone.
    pub(super) async fn settle(&self, quiet: Duration) {
        let allowed = self.memory.borrow().inputs.allowed(&self.memory.borrow().owners);
        self.memory.borrow_mut().entitled.extend(allowed.into_iter().map(|(slot, claim)| (slot, claim.host)));
        let in_the_way = self.memory.borrow().inputs.settled().in_a_rivals_way();
        for slot in in_the_way {
            self.change(Change::Ingress(slot, Edit::Delete)).await;
        }
        // A fleet that is behind can look right by chance. One that has these addresses has caught up.
        for cluster in CLUSTERS {
            self.change(Change::Ingress(
                Slot { cluster, namespace: BYSTANDER, name: MARKER },
                Edit::NewAddress,
            ))
            .await;
        }
        let attempt = async || {
            // The model has no waits: its operator means every removal.
            self.site.command(&["confirm", "--yes", "--timeout=20s"]).await?;
            self.delete_beaten_rivals().await?;
            self.compare().await?;
            self.stays_quiet(quiet).await?;
            self.compare().await
        };
        let mut known = String::new();
        let settled = wait::within(PATIENCE, "the fleet has settled", async || {
            attempt().await.inspect_err(|error| {
                let obstacle = format!("{error:#}");
                if obstacle != known {
                    note(format_args!("waiting: {obstacle:.300}"));
                    known = obstacle;
                }
            })
        });
        let (owners, abandoned) = settled
            .await
            .unwrap_or_else(|error| panic!("{error:#}\n{:?}", self.memory.borrow().inputs.settled()));
        note(("settled", &owners));
        let mut memory = self.memory.borrow_mut();
        (memory.inputs, memory.owners, memory.abandoned) = (memory.inputs.settled(), owners, abandoned);
        memory.round += 1;
    }

    /// A route keeps its rule if the host goes to another namespace. That bars the cluster for the new owner, until
    /// someone removes it. Only the hub knows who has won, so the model's `in_a_rivals_way` cannot list these.
    async fn delete_beaten_rivals(&self) -> Result<()> {
        let inputs = self.memory.borrow().inputs.settled();
        let (owners, claims) = (self.compare_owners(&inputs).await?, inputs.possible());
        let (owned, beaten): (Vec<_>, Vec<_>) =
            claims.iter().partition(|(_, it)| owners[&it.host] == it.tenant);
        for (slot, claim) in beaten {
            if owned.iter().any(|(owner, its)| owner.cluster == slot.cluster && its.host == claim.host) {
                let route = self.routes(*slot).get(slot.name).await?;
                if slot.hosts_in(&route).contains(&self.qualified(&claim.host).as_str()) {
                    let was_entitled = self.memory.borrow().entitled.contains(&(*slot, claim.host.clone()));
                    ensure!(was_entitled, "{slot:?} has a rule for {}, which was never its own", claim.host);
                    self.change(Change::Ingress(*slot, Edit::Delete)).await;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn stays_quiet(&self, quiet: Duration) -> Result<()> {
        let clusters = CLUSTERS.map(|name| self.cluster(name));
        let serials = async || tokio::try_join!(self.bind.serial(), self.zone.bind.serial());
        let (marks, before) = (clusters.map(Cluster::audit_mark), serials().await?);
        tokio::time::sleep(quiet).await;
        for (cluster, mark) in clusters.into_iter().zip(marks) {
            let user = if cluster.name() == AGENTS_CLUSTER { AGENT_USER } else { &self.site.namespace };
            let mut writes = cluster.writes_since(mark?, user)?;
            // A name server's heartbeat is a write, as a Lease's is.
            writes.retain(|write| write.resource != "nameservers");
            ensure!(writes.is_empty(), "the writes go on in {}: {writes:?}", cluster.name());
        }
        ensure!(serials().await? == before, "the writes to BIND go on");
        Ok(())
    }

    /// Gives the owners, and the keys in clusters that could not be cleaned up.
    pub(super) async fn compare(&self) -> Result<(Owners, BTreeSet<KeyCopy>)> {
        let inputs = self.memory.borrow().inputs.settled();
        let owners = self.compare_owners(&inputs).await?;
        let mut claims = inputs.possible();
        claims.retain(|(_, claim)| owners[&claim.host] == claim.tenant);

        for host in BTreeSet::from_iter(
            inputs.ingresses.keys().flat_map(|slot| <[String; 2]>::from(model::hosts(*slot))),
        ) {
            let expected = inputs.answer(&host, &claims);
            for (name, server) in self.dns_servers() {
                let answer = self.resolve(server, &host).await.context(name)?;
                ensure!(answer == expected, "{name} answers {host} with {answer:?}, not {expected:?}");
            }
        }

        self.compare_zone(&inputs).await?;

        let sources = self.site.objects(SECRETS).list("").await?;
        let mut due = BTreeSet::new();
        for (slot, Claim { host, .. }) in claims.iter().filter(|(_, claim)| claim.key) {
            let source = sources.iter().find(|secret| name(secret) == self.qualified(host) + "-source");
            let key = source.and_then(fingerprint).with_context(|| format!("{host} has no key"))?;
            due.insert(KeyCopy {
                cluster: slot.cluster,
                namespace: slot.namespace.into(),
                host: host.clone(),
                key,
            });
        }
        let mut abandoned = BTreeSet::new();
        for cluster in CLUSTERS {
            let copies = self.keys_in(cluster).await?;
            if self.is_orphaned(cluster, &inputs).await? {
                let live = copies.iter().find(|copy| due.iter().any(|due| due.key == copy.key));
                ensure!(live.is_none(), "a key that was left behind is still in use: {live:?}");
                abandoned.extend(copies);
                continue;
            }
            let due: BTreeSet<KeyCopy> = due.iter().filter(|copy| copy.cluster == cluster).cloned().collect();
            ensure!(
                copies == due,
                "keys lack: {:?}; keys are too many: {:?}",
                &due - &copies,
                &copies - &due
            );
            for copy in &copies {
                self.compare_certificate(copy, &inputs).await?;
            }
            self.compare_routes(cluster, &inputs, &claims).await?;
            self.compare_webhook(cluster, &inputs).await?;
            if inputs.members[cluster].now.registered {
                self.compare_trust(cluster).await?;
            }
        }
        Ok((owners, abandoned))
    }

    /// The one thing that is taken from the hub: which of several rivals was first.
    async fn compare_owners(&self, inputs: &Inputs) -> Result<Owners> {
        let records = self.site.objects(DNS_RECORDS).list("").await?;
        let owner = |record: &Value| record["spec"]["ownerNamespace"].as_str().unwrap_or_default().to_owned();
        let owners: Owners =
            records.iter().map(|record| (self.label(&name(record)), owner(record))).collect();
        let claims = inputs.possible();
        let claimed = BTreeSet::from_iter(claims.iter().map(|(_, claim)| &claim.host));
        ensure!(owners.keys().eq(claimed.iter().copied()), "the records are {owners:?}, not {claimed:?}");
        let memory = self.memory.borrow();
        let allowed = memory.inputs.allowed(&memory.owners);
        for (host, owner) in &owners {
            let has_claim = |(_, claim): &(Slot, Claim)| (&claim.host, &claim.tenant) == (host, owner);
            ensure!(
                claims.iter().any(has_claim) && allowed.iter().any(has_claim),
                "{host} belongs to {owner}"
            );
        }
        Ok(owners)
    }

    /// An error unless the cluster is served, gone without a trace, or marked as orphaned.
    async fn is_orphaned(&self, cluster: &'static str, inputs: &Inputs) -> Result<bool> {
        let stored = self.site.objects(WORKLOAD_CLUSTERS).find(cluster).await?;
        let mut slices = self.site.objects(ROUTE_SLICES).list("").await?;
        slices.retain(|slice| slice["spec"]["cluster"] == cluster);
        match (inputs.members[cluster].now.registered, stored) {
            (true, None) => bail!("{cluster} has no WorkloadCluster"),
            (true, Some(stored)) => {
                expect_condition(&stored, "Connected", "True")?;
                expect_condition(&stored, "WebhooksSynced", "True")?;
                let marker = inputs.ingresses[&Slot { cluster, namespace: BYSTANDER, name: MARKER }].now;
                let address = serde_json::to_string(&marker.and_then(|wish| wish.address))?;
                ensure!(Value::from(slices).to_string().contains(&address), "{cluster} has not caught up");
                Ok(false)
            }
            (false, _) if !slices.is_empty() => bail!("{cluster} has left, and still has routes"),
            (false, Some(stored)) => expect_condition(&stored, "Orphaned", "True").map(|_| true),
            (false, None) => {
                let webhooks = self.cluster(cluster).objects(MUTATING_WEBHOOKS, "").list("").await?;
                ensure!(webhooks.is_empty(), "{cluster} has left, and still calls the webhook");
                Ok(false)
            }
        }
    }
}
