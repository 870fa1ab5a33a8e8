//! Runs a publisher for each zone that has a provider, and starts it again when its provider, TTL or Secret changes.

use std::{collections::BTreeSet, future::pending, net::SocketAddr, sync::Arc, time::Duration};

use fleetgate_shared::{
    api::{DnsProviderSpec, Finding, ManagedZone},
    host_naming::Zone,
};
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream, FuturesUnordered},
};
use parking_lot::Mutex;
use plan::{Publication, provider::destination, zone::ServedZone};

use super::{
    Fault,
    choice::{Choice, SecretData, Term},
    former::{FormerProviders, InUse},
    publisher::ReportHealth,
};
use crate::{
    metrics::Metrics,
    store::{index::Index, writer::Writer},
};

/// A task of the leader.
pub(crate) struct Publishers {
    pub(crate) writer: Writer,
    /// Must be synced already, or every host would look deleted.
    pub(crate) index: Arc<Index>,
    /// The default zone's provider.
    pub(crate) default: Option<Choice>,
    pub(crate) resolver: Option<SocketAddr>,
    /// 0 until the hub is restored from a backup, which raises it.
    pub(crate) epoch: u64,
    pub(crate) repair_every: Duration,
    pub(crate) metrics: Metrics,
}

/// A ManagedZone's `Ready`, which both its settings and its publisher decide.
struct Readiness {
    index: Arc<Index>,
    zone: Arc<ServedZone>,
    /// What is wrong with the settings or the Secret. It comes before what the provider says.
    flaw: Mutex<Option<Finding>>,
}

impl Readiness {
    fn note(&self, of_provider: Option<Finding>) {
        let ServedZone { domain, provider, .. } = &*self.zone;
        // A publisher that is about to be stopped must not speak for its successor.
        if self.index.zones().others.iter().any(|it| it.domain == *domain && it.provider == *provider) {
            let finding = self.flaw.lock().clone().or(of_provider);
            self.index.note_zone(domain, ManagedZone::READY, finding);
        }
    }
}

impl Publishers {
    pub(crate) async fn run(self) {
        let (in_use, zone) = (InUse::default(), Arc::clone(&self.index.zones().default));
        let mut default: BoxFuture<'static, ()> = pending().boxed();
        if let Some(choice) = self.default.clone() {
            in_use.lock().insert(zone.domain.clone(), (zone.provider.clone(), choice.clone()));
            default = choice.publish(self.term(zone, Box::new(|_| {}))).boxed();
        }
        tokio::join!(default, self.follow_zones(&in_use));
    }

    async fn follow_zones(&self, in_use: &InUse) {
        let (mut zones, mut started) = (self.index.watch_zones(), BTreeSet::new());
        let mut running: FuturesUnordered<BoxFuture<'_, Zone>> = FuturesUnordered::new();
        loop {
            let present = Arc::clone(&zones.borrow_and_update());
            for zone in &present.others {
                if started.insert(zone.domain.clone()) {
                    running.push(self.serve(zone.domain.clone(), in_use).boxed());
                }
            }
            tokio::select! {
                Some(domain) = running.next() => {
                    in_use.lock().remove(&domain);
                    started.remove(&domain);
                }
                _ = zones.changed() => {}
            }
        }
    }

    /// Returns the domain once the zone is gone.
    async fn serve(&self, domain: Zone, in_use: &InUse) -> Zone {
        let former = FormerProviders {
            writer: &self.writer,
            domain: &domain,
            in_use,
            resolver: self.resolver,
            epoch: self.epoch,
            check_every: self.repair_every,
        };
        let publishing = async {
            while let Some(zone) = self.zone(&domain) {
                tokio::select! {
                    biased;
                    () = self.changes(&zone) => {}
                    () = self.publish(&zone, in_use) => {}
                }
            }
        };
        tokio::select! {
            () = publishing => {}
            () = former.run() => {}
        }
        domain
    }

    fn zone(&self, domain: &Zone) -> Option<Arc<ServedZone>> {
        self.index.zones().others.iter().find(|zone| zone.domain == *domain).cloned()
    }

    /// Ends once the zone is gone, or needs another publisher.
    async fn changes(&self, zone: &ServedZone) {
        let mut zones = self.index.watch_zones();
        while self.zone(&zone.domain).is_some_and(|it| it.provider == zone.provider && it.ttl == zone.ttl) {
            // The sender lives as long as the index.
            let _ = zones.changed().await;
        }
    }

    /// Follows the zone's Secret. It never ends.
    async fn publish(&self, zone: &Arc<ServedZone>, in_use: &InUse) {
        if !zone.has_provider {
            return pending().await;
        }
        let readiness = Arc::new(Readiness {
            index: Arc::clone(&self.index),
            zone: Arc::clone(zone),
            flaw: Mutex::new(None),
        });
        let (mut secrets, mut last) = (self.secrets(&zone.provider), None);
        let mut running: BoxFuture<'static, ()> = pending().boxed();
        loop {
            let secret = tokio::select! {
                Some(secret) = secrets.next() => secret,
                () = &mut running => return,
            };
            if last.as_ref() == Some(&secret) {
                continue;
            }
            let chosen = self.choose(zone, secret.as_ref(), in_use, &readiness);
            last = Some(secret);
            let noted = Arc::clone(&readiness);
            running = match chosen {
                Ok(choice) => {
                    let term = self.term(Arc::clone(zone), Box::new(move |finding| noted.note(finding)));
                    choice.publish(term).boxed()
                }
                Err(cause) => fail_hosts(Arc::clone(&self.index), zone.domain.clone(), cause).boxed(),
            };
        }
    }

    /// If the Secret or a setting is broken, this is the provider as it last worked, so that failover goes on.
    fn choose(
        &self,
        zone: &ServedZone,
        secret: Option<&SecretData>,
        in_use: &InUse,
        readiness: &Readiness,
    ) -> Result<Choice, String> {
        let (mut in_use, spec) = (in_use.lock(), &zone.provider);
        let cause = match Choice::new(spec, secret, self.resolver) {
            Ok(Some(choice)) => {
                *readiness.flaw.lock() = None;
                in_use.insert(zone.domain.clone(), (spec.clone(), choice.clone()));
                return Ok(choice);
            }
            Ok(None) => "spec.dnsProvider: name a provider.".to_owned(),
            Err(error) => format!("spec.dnsProvider: {error:#}."),
        };
        tracing::warn!(zone = %zone.domain, cause, "cannot set up a zone's DNS provider");
        let leads_elsewhere = |of| destination(spec).is_some_and(|place| Some(place) != destination(of));
        let kept = in_use.get(&zone.domain).filter(|(of, _)| !leads_elsewhere(of)).map(|(_, it)| it.clone());
        let reason =
            if spec.secret_name.is_some() && secret.is_none() { "SecretMissing" } else { "InvalidProvider" };
        let meanwhile = if kept.is_some() {
            " The former settings and credentials are used until the leader changes."
        } else {
            ""
        };
        *readiness.flaw.lock() = Some(Finding::no(reason, format!("{cause}{meanwhile}")));
        readiness.note(None);
        kept.ok_or(cause)
    }

    /// The data of the spec's Secret, each time that it changes. The stream never ends.
    fn secrets(&self, spec: &DnsProviderSpec) -> BoxStream<'static, Option<SecretData>> {
        match &spec.secret_name {
            Some(name) => {
                let secrets = self.writer.hub_cluster.secret(name);
                secrets.map(|secret| secret.map(|it| it.data.unwrap_or_default())).boxed()
            }
            None => stream::iter([None]).chain(stream::pending()).boxed(),
        }
    }

    fn term(&self, zone: Arc<ServedZone>, report_health: ReportHealth) -> Term {
        Term {
            writer: self.writer.clone(),
            index: Arc::clone(&self.index),
            zone,
            epoch: self.epoch,
            repair_every: self.repair_every,
            metrics: self.metrics.clone(),
            report_health,
        }
    }
}

/// Stands in for the publisher of a zone that cannot have one, so that its hosts say why they are not published.
async fn fail_hosts(index: Arc<Index>, domain: Zone, cause: String) {
    let changed = index.subscribe(Duration::ZERO);
    let message = format!("The ManagedZone of {domain} is not ready: {cause}");
    loop {
        let host = changed.next().await;
        if index.zone_of(&host).domain == domain && index.plan(host.as_str()).is_some() {
            let failure = Publication::Failed { reason: Fault::Refused.reason(), message: message.clone() };
            index.note_publication(&host, failure);
        }
    }
}
