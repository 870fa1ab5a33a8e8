//! The only place that creates a host's DNSRecord and Certificate. The webhook and the reconciler share it.

use std::sync::Arc;

use dashmap::DashMap;
use fleetgate_shared::{
    api::{Certificate, CertificateSpec, DNSRecord, DNSRecordSpec, DNSRecordStatus, IssuerRef},
    host_naming::Host,
    kubernetes::client,
    ownership::HubId,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use plan::{record::READY, wildcard};
use tokio::sync::{Mutex, Semaphore};

use super::{custom_domains, load_balancers, lookups::Lookups};
use crate::store::{hub_cluster::HubCluster, index::Index, source, writer::Writer};

/// How many unused hosts one cluster's webhook calls may reserve. The webhook's URL is no secret, so calls can be
/// forged.
const MAX_RESERVATIONS: usize = 1000;
const MAX_RESERVING: usize = 16;
/// More would only queue up in the API server, in front of the reports that change DNS.
const MAX_IN_BACKGROUND: usize = 8;

pub(crate) struct HostResolver {
    index: Arc<Index>,
    lookups: Lookups,
    flights: DashMap<Host, Arc<Mutex<()>>>,
    /// Limits the concurrent reservations that webhook calls wait for.
    reserving: Semaphore,
    in_background: Arc<Semaphore>,
}

pub(crate) struct Want {
    pub(crate) host: Host,
    pub(crate) owner: String,
    pub(crate) certificate: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("{}", plan::taken(host.as_str(), owner))]
    Taken { host: Host, owner: String },
    #[error(
        "this cluster holds {MAX_RESERVATIONS} reserved hosts that no Ingress uses; try again when they have expired"
    )]
    TooManyReservations,
    #[error("the hub cannot reach its own cluster ({}); try again", client::explain(.0))]
    Api(#[from] kube::Error),
}

impl HostResolver {
    pub(crate) fn new(index: Arc<Index>, lookups: Lookups) -> Self {
        Self {
            index,
            lookups,
            flights: DashMap::new(),
            reserving: Semaphore::new(MAX_RESERVING),
            in_background: Arc::new(Semaphore::new(MAX_IN_BACKGROUND)),
        }
    }

    /// Keeps looking up every load-balancer name and every proof that a plan needs.
    pub(crate) async fn resolve_names(&self) {
        let (index, lookups) = (&*self.index, &self.lookups);
        tokio::join!(
            index.follow_each(|name, reporter| load_balancers::follow(lookups, name, reporter)),
            index.follow_each(|name, reporter| custom_domains::follow(lookups, index, name, reporter)),
            index.follow_each(|name, reporter| custom_domains::follow_pointers(
                lookups, index, name, reporter
            )),
        );
    }

    /// The host's owner. Asks the API server only if the index does not know the host.
    pub(crate) async fn owner(
        &self,
        hub_cluster: &HubCluster,
        host: &Host,
    ) -> Result<Option<String>, Unavailable> {
        if let Some(owner) = self.known_owner(host) {
            return Ok(Some(owner));
        }
        let record = hub_cluster.api::<DNSRecord>().get_opt(host.as_str()).await?;
        Ok(record.map(|record| record.spec.owner_namespace))
    }

    /// Fails if the index knows another owner. Makes no API call.
    fn check(&self, want: &Want) -> Result<(), Unavailable> {
        want.allowed_by(self.known_owner(&want.host))
    }

    /// Reserves the host for a webhook call from `cluster`, until an Ingress uses it or the reservation expires.
    pub(crate) async fn reserve(
        &self,
        writer: &Writer,
        want: &Want,
        cluster: &str,
    ) -> Result<(), Unavailable> {
        self.check(want)?;
        if self.exists(want) {
            return Ok(());
        }
        let _turn = self.reserving.acquire().await;
        self.create(writer, want, Some(cluster)).await
    }

    /// Like [`Self::reserve`], but in the background, for a host that no other namespace can claim. It does nothing if
    /// too many are running, since the reconciler creates the same objects once the cluster reports the route.
    pub(crate) fn start_reserving(self: &Arc<Self>, writer: &Writer, want: Want, cluster: &str) {
        if self.exists(&want) {
            return;
        }
        let Ok(permit) = Arc::clone(&self.in_background).try_acquire_owned() else { return };
        let (resolver, writer, cluster) = (Arc::clone(self), writer.clone(), cluster.to_owned());
        tokio::spawn(async move {
            if let Err(error) = resolver.create(&writer, &want, Some(&cluster)).await {
                tracing::debug!(host = %want.host, %error, "reservation left to the reconciler");
            }
            drop(permit);
        });
    }

    /// Creates the missing objects for a host that a reported Ingress uses.
    pub(crate) async fn ensure(&self, writer: &Writer, want: &Want) -> Result<(), Unavailable> {
        self.create(writer, want, None).await
    }

    async fn create(
        &self,
        writer: &Writer,
        want: &Want,
        reserved_by: Option<&str>,
    ) -> Result<(), Unavailable> {
        let flight = Flight::join(&self.flights, &want.host);
        let _alone = flight.turn.lock().await;
        self.check(want)?;
        let known = self.index.host(&want.host);
        if known.record.is_none() {
            if reserved_by.is_some_and(|cluster| self.index.reservations(cluster) >= MAX_RESERVATIONS) {
                return Err(Unavailable::TooManyReservations);
            }
            let record = writer.create_or_read(record(&writer.hub, want, reserved_by)).await?;
            want.allowed_by(Some(record.spec.owner_namespace))?;
        }
        // Only the reconciler knows whether a host can use the zone's wildcard.
        let needs_own =
            want.certificate && !(known.zone.wildcard && reserved_by.is_some()) && !known.uses_wildcard;
        if let Some(issuer) =
            known.zone.issuer_ref(&want.owner).filter(|_| needs_own && known.certificate.is_none())
        {
            writer.create_or_read(certificate(&writer.hub, &want.host, issuer)).await?;
        }
        Ok(())
    }

    pub(crate) fn known_owner(&self, host: &Host) -> Option<String> {
        self.index.plan(host.as_str())?.owner.clone().filter(|owner| owner != wildcard::OWNER)
    }

    fn exists(&self, want: &Want) -> bool {
        let known = self.index.host(&want.host);
        known.record.is_some()
            && (known.certificate.is_some()
                || !want.certificate
                || known.zone.wildcard
                || known.zone.issuer_ref(&want.owner).is_none())
    }
}

fn record(hub: &HubId, want: &Want, reserved_by: Option<&str>) -> DNSRecord {
    let status = reserved_by.map(|cluster| {
        let now = Timestamp::now();
        let mut status = DNSRecordStatus {
            unused_since: Some(Time(now)),
            reserved_by: Some(cluster.into()),
            ..DNSRecordStatus::default()
        };
        status.conditions.set(READY, &plan::record::unused(), now);
        status
    });
    let spec = DNSRecordSpec { owner_namespace: want.owner.clone(), endpoints: Vec::new() };
    DNSRecord { metadata: hub.metadata(want.host.as_str()), spec, status }
}

pub(super) fn certificate(hub: &HubId, host: &Host, issuer: &str) -> Certificate {
    let spec = CertificateSpec {
        dns_names: vec![wildcard::subject(host.as_str())],
        secret_name: source::name(host),
        issuer_ref: IssuerRef { name: issuer.into() },
        duration: None,
    };
    Certificate { metadata: hub.metadata(host.as_str()), spec, status: None }
}

impl Want {
    pub(crate) fn allowed_by(&self, owner: Option<String>) -> Result<(), Unavailable> {
        match owner {
            Some(owner) if owner != self.owner => Err(Unavailable::Taken { host: self.host.clone(), owner }),
            _ => Ok(()),
        }
    }
}

/// A handle on one host's lock. Dropping the last handle removes the lock from the map, also on cancellation.
struct Flight<'a> {
    flights: &'a DashMap<Host, Arc<Mutex<()>>>,
    host: &'a Host,
    turn: Arc<Mutex<()>>,
}

impl<'a> Flight<'a> {
    fn join(flights: &'a DashMap<Host, Arc<Mutex<()>>>, host: &'a Host) -> Self {
        Self { flights, host, turn: Arc::clone(&flights.entry(host.clone()).or_default()) }
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        drop(std::mem::take(&mut self.turn));
        self.flights.remove_if(self.host, |_, turn| Arc::strong_count(turn) == 1);
    }
}
