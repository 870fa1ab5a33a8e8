//! Reconciles each host's objects on the hub: creates them when an Ingress uses the host, records which clusters get
//! its key, and deletes them when it is unused.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fleetgate_shared::{
    api::{Certificate, DNSRecord, RouteSlice},
    host_naming::{Host, Zone},
    kubernetes::client,
    ownership::Component,
    scheduling::Outcome,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ListParams};
use plan::{after, certificate, release, wildcard};

use super::{
    resolver::{HostResolver, Want},
    wildcard::Wildcards,
};
use crate::{
    certificates::issuer::{Issuer, Issuers, Key},
    store::{
        former,
        index::{HostView, Index},
        reconcile::each_host,
        source::{self, KeyAnnotations},
        writer::Writer,
    },
};

/// How often a release that waits for a cluster's routes is looked at again.
const UNTIL_ROUTES_ARE_BACK: Duration = Duration::from_secs(2);
/// The time that clusters get to repeat a report that could not be stored, once RouteSlices can be watched again.
const FOR_REPORTS: Duration = Duration::from_secs(30);

pub(crate) struct Hosts {
    pub(crate) writer: Writer,
    pub(crate) index: Arc<Index>,
    pub(crate) resolver: Arc<HostResolver>,
    pub(crate) issuers: Arc<Issuers>,
    pub(crate) retention: Duration,
}

impl Hosts {
    pub(crate) async fn run(self) {
        each_host(&self.index.subscribe(Duration::ZERO), |host| self.reconcile(host)).await;
    }

    async fn reconcile(&self, host: Host) -> anyhow::Result<Outcome> {
        let known = self.index.host(&host);
        let wildcards = Wildcards { writer: &self.writer, index: &self.index, issuers: &self.issuers };
        if wildcard::domain_of(host.as_str()).is_some() {
            return wildcards.reconcile(&host, &known).await;
        }
        // A key that no cluster needs is never reissued, so issuance will not save its certificate for revocation. Do
        // that here.
        if let Some(key) =
            known.key.as_ref().filter(|key| key.is_from_acme() && !known.plan.needs_certificate)
            && self.index.review_key(&known).is_exposed
        {
            former::save_for_revocation(&self.writer, &host, key, None).await?;
        }
        let Some(owner) = known.plan.owner.clone().filter(|_| known.plan.is_used()) else {
            return self.release_when_due(&host, &known).await;
        };
        let want = Want { host, owner, certificate: known.plan.needs_certificate && !known.uses_wildcard };
        self.resolver.ensure(&self.writer, &want).await?;
        if known.uses_wildcard {
            wildcards.replace_own(&want.host, &want.owner, &known).await?;
            return Ok(Outcome::Done);
        }
        match (known.zone.issuer_ref(&want.owner).filter(|_| want.certificate), &known.certificate) {
            (Some(issuer), Some(stored)) => {
                let wanted =
                    certificate::respecified(stored, known.plan.certificate_names(&want.host), issuer);
                if wanted != **stored {
                    self.writer.put(wanted).await?;
                }
            }
            (None, Some(stored)) => self.writer.delete::<Certificate>(&stored.metadata).await?,
            (_, None) => {}
        }
        if want.certificate {
            if let Some((key, holders)) = self.index.review_key(&known).with_new_holders() {
                self.writer.annotate_key(&key.seen, &KeyAnnotations::of(key, &holders)).await?;
            }
        } else if known.key.is_some() || known.certificate.is_some() {
            // The key stays as long as the host, in case TLS comes back.
            self.issuers.of(&known.zone.issuer, &want.owner).release(&want.host, Key::Stays).await?;
        }
        Ok(Outcome::Done)
    }

    /// Deletes the host's objects once its retention has ended. The DNSRecord goes last, and stays while a proven
    /// custom host points at it. A key may outlive the record, but it names its owner, so no other namespace can get
    /// it.
    async fn release_when_due(&self, host: &Host, known: &HostView) -> anyhow::Result<Outcome> {
        let HostView { plan, record, certificate, key, .. } = known;
        let (now, is_held) = (Timestamp::now(), !plan.proven_domains.is_empty());
        let due =
            release::due(plan, record.as_deref(), certificate.as_deref(), key.as_deref(), self.retention);
        // Someone may have deleted the DNSRecord before a key was issued. Nothing is left then but the issuer's objects.
        let is_gone = plan.requests.is_empty() && record.is_none() && certificate.is_none() && key.is_none();
        if !is_gone && due.is_none_or(|due| due > now) {
            return Ok(Outcome::requeue_at(due));
        }
        let has_reports = self.index.watched_for::<RouteSlice>() >= Some(self.retention.min(FOR_REPORTS));
        if !is_gone && (known.may_lack_routes || !has_reports) {
            return Ok(Outcome::RequeueAt(after(now, UNTIL_ROUTES_ARE_BACK)));
        }
        // Nothing else deletes the issuer's objects, so they go even if someone has deleted the DNSRecord.
        if !is_held || key.is_some() || certificate.is_some() {
            let owner = record.as_ref().map_or("", |record| record.spec.owner_namespace.as_str());
            self.issuers.of(&known.zone.issuer, owner).release(host, Key::Goes).await?;
        }
        let kept_until = key.as_ref().and_then(|key| release::key_kept_until(key, now));
        if let Some(key) = key.as_ref().filter(|_| kept_until.is_none()) {
            self.writer.delete::<Secret>(&key.seen).await?;
        }
        if let Some(certificate) = certificate {
            self.writer.delete::<Certificate>(&certificate.metadata).await?;
        }
        if let Some(record) = record.as_ref().filter(|_| !is_held) {
            self.writer.delete::<DNSRecord>(&record.metadata).await?;
            tracing::info!(%host, "host released");
        }
        Ok(Outcome::requeue_at(kept_until))
    }
}

/// Deletes the objects of every host in a zone that the hub no longer serves, and returns whether it found any. A
/// certificate that waits to be revoked stays, so that the operator can still revoke it.
pub(crate) async fn delete_zone(writer: &Writer, issuer: &dyn Issuer, zone: &Zone) -> kube::Result<bool> {
    let Writer { hub_cluster, hub, .. } = writer;
    let (ours, secrets) = (hub.listing(), hub_cluster.api::<Secret>());
    let of = |component| ListParams::default().labels(&hub.selector(component));
    let records = hub_cluster.api::<DNSRecord>().list_metadata(&ours).await?;
    let certificates = hub_cluster.api::<Certificate>().list_metadata(&ours).await?;
    let keys = secrets.list_metadata(&of(Component::Source)).await?;
    let key_hosts = keys.iter().filter_map(|key| source::host_name(&key.name_any()).map(str::to_owned));
    let names =
        records.iter().map(ResourceExt::name_any).chain(certificates.iter().map(ResourceExt::name_any));
    let hosts = names.chain(key_hosts);
    // A present zone may lie inside the former one, or around it.
    let former = |name: &str| zone.host(name).filter(|_| writer.gate.index().host_named(name).is_none());
    let hosts: BTreeSet<Host> = hosts.filter_map(|name| former(&name)).collect();
    let is_gone = |name: Option<&str>| name.and_then(former).is_some();

    // The issuer comes first, or cert-manager would write a deleted key again.
    for host in &hosts {
        issuer.release(host, Key::Goes).await?;
    }
    for key in keys.iter().filter(|key| is_gone(source::host_name(&key.name_any()))) {
        writer.delete::<Secret>(&key.metadata).await?;
    }
    for saved in secrets.list_metadata(&of(Component::Former)).await? {
        let annotation = |key| saved.annotations().get(key).map(String::as_str);
        if is_gone(annotation(former::HOST_ANNOTATION)) && annotation(former::REVOKE_BY_ANNOTATION).is_none()
        {
            client::delete_unchanged(&secrets, &saved.metadata).await?;
        }
    }
    for certificate in certificates.iter().filter(|it| is_gone(it.metadata.name.as_deref())) {
        writer.delete::<Certificate>(&certificate.metadata).await?;
    }
    for record in records.iter().filter(|it| is_gone(it.metadata.name.as_deref())) {
        writer.delete::<DNSRecord>(&record.metadata).await?;
    }
    Ok(!hosts.is_empty())
}
