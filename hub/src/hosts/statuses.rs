//! Writes down each host's plan on its DNSRecord and Certificate.

use std::{sync::Arc, time::Duration};

use fleetgate_shared::{host_naming::Host, scheduling::Outcome};
use jiff::Timestamp;
use plan::{
    answer::losses::{self, Abilities, STEERING_APPLIED, Servers},
    certificate,
    issuer::BUILTIN,
    provider, record,
};

use crate::{
    certificates::{authority::chain, readiness},
    store::{index::Index, reconcile::each_host, writer::Writer},
};

/// DNS answers do not wait for these writes, so they are debounced, and a new host's first few states share one.
const DEBOUNCE: Duration = Duration::from_millis(500);
/// The pause after writing a record grows with its size. That of a host in 1,000 clusters has 250 KB, and is written
/// every ten seconds at most.
const PAUSE_PER_CLUSTER: Duration = Duration::from_millis(10);

/// `hub` is what the hub's own name server can do.
pub(crate) async fn run(writer: Writer, index: Arc<Index>, hub: Abilities) {
    each_host(&index.subscribe(DEBOUNCE), |host| write(&writer, &index, hub, host)).await;
}

async fn write(writer: &Writer, index: &Index, hub: Abilities, host: Host) -> anyhow::Result<Outcome> {
    let (known, now) = (index.host(&host), Timestamp::now());
    let Some(stored) = &known.record else { return Ok(Outcome::Done) };
    let leaf = known.key.as_ref().and_then(|key| key.leaf_for(&stored.spec.owner_namespace));
    let issued = readiness::of(
        known.key.as_deref(),
        &stored.spec.owner_namespace,
        known.issue_failure.as_deref(),
        now,
    );

    let mut lacking = known.plan.certified.clone();
    lacking.retain(|name| leaf.is_none_or(|leaf| !leaf.names.contains(name)));
    let builtin = known.key.as_ref().filter(|key| key.issuer == BUILTIN && !lacking.is_empty());
    let forbidden =
        builtin.map(|key| chain::forbidden(&key.pair.ca, &lacking)).filter(|names| !names.is_empty());
    let ruled_out = forbidden.map(|names| {
        format!(
            "the name constraints of the hub's CA rule out {}, so clients would refuse it",
            names.join(", ")
        )
    });

    if let Some(stored) = &known.certificate {
        let wanted = certificate::updated(stored, leaf, &issued, now);
        if wanted != **stored {
            writer.put_untracked(wanted).await?;
        }
    }
    let progress = record::Progress {
        issued: known.plan.needs_certificate.then_some(&issued),
        uncertified: known.issue_failure.as_deref().filter(|_| !lacking.is_empty()).or(ruled_out.as_deref()),
        publication: known.zone.has_provider.then_some(known.publication.as_ref()),
    };
    let mut wanted = record::updated(stored, &host, &known.plan, &progress, known.zone.ttl, now);
    let servers = Servers {
        provider: provider::routing(&known.zone.provider),
        hub,
        name_servers: index.abilities_of_name_servers(),
    };
    let lost = losses::finding(&known.plan, &servers);
    wanted.status.get_or_insert_default().conditions.put(STEERING_APPLIED, lost, now);
    if wanted != **stored {
        writer.put_untracked(wanted).await?;
        return Ok(Outcome::Pause(PAUSE_PER_CLUSTER.mul_f64(known.plan.answer.standings.len() as f64)));
    }
    Ok(Outcome::requeue_at(leaf.map(|leaf| leaf.not_after).filter(|expiry| *expiry > now)))
}
