//! The issuers that sign hosts' certificates. When an issuer fails, the current certificate stays in place.

mod acme;
mod builtin;
pub(crate) mod cert_manager;
mod settings;

use std::sync::Arc;

use fleetgate_shared::{api::AcmeOrder, host_naming::Host, protocol::KeyPair};
use futures::future::BoxFuture;
use jiff::Timestamp;
use kube::api::ObjectMeta;
use plan::{
    HUB,
    certificate::{Leaf, SourceKey},
    issuer::Choice,
};
use tokio::sync::watch;

use self::{acme::Acme, builtin::Builtin, cert_manager::CertManager};
pub(crate) use self::{
    acme::{Revoker, usage},
    settings::IssuerSettings,
};
use super::authority::Current;
use crate::store::{index::HostView, writer::Writer};

/// Every kind of issuer. None calls anything before a host needs it.
pub(crate) struct Issuers {
    builtin: Arc<Builtin>,
    acme: Arc<Acme>,
    writer: Writer,
}

impl Issuers {
    pub(crate) fn new(
        settings: &IssuerSettings,
        writer: Writer,
        authority: watch::Receiver<Current>,
    ) -> anyhow::Result<Self> {
        let acme = Arc::new(Acme::new(settings, writer.clone())?);
        Ok(Self { builtin: Arc::new(Builtin(authority)), acme, writer })
    }

    /// The issuer for a host of `owner`, in a zone that has `choice`. The hub's own host always uses the built-in CA,
    /// which API servers trust and which depends on no external service.
    pub(crate) fn of(&self, choice: &Choice, owner: &str) -> Arc<dyn Issuer> {
        match choice {
            Choice::Acme if owner != HUB => self.acme.clone(),
            Choice::CertManager(issuer) if owner != HUB => {
                Arc::new(CertManager { issuer: issuer.clone(), writer: self.writer.clone() })
            }
            _ => self.builtin.clone(),
        }
    }

    /// If the zone has left ACME, nothing else would take an order's challenges out of DNS, or delete its key.
    pub(super) async fn end_abandoned_order(&self, need: &Need<'_>) -> kube::Result<()> {
        let order = need.known.certificate.as_ref().and_then(|it| it.order());
        if need.known.zone.issuer != Choice::Acme && order.is_some_and(|it| is_abandoned(it, need.now)) {
            self.acme.end_order(need).await?;
        }
        Ok(())
    }

    pub(super) fn usage(&self) -> &usage::Usage {
        &self.acme.usage
    }
}

/// Whether to end an order in a zone that has left ACME. One that failed stays for the rest of its backoff, which still
/// applies if the zone comes back.
fn is_abandoned(order: &AcmeOrder, now: Timestamp) -> bool {
    order.url.is_some() || order.not_before.as_ref().is_some_and(|end| end.0 <= now)
}

/// What becomes of a released host's Secret.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Key {
    Stays,
    Goes,
}

pub(crate) trait Issuer: Send + Sync {
    /// The name is annotated on each host's Secret, so that a change of issuer causes a reissue.
    fn name(&self) -> String;

    /// Takes one step, without waiting for issuance to finish. It is called again at the time that it returns.
    fn advance<'a>(&'a self, need: &'a Need<'a>) -> BoxFuture<'a, anyhow::Result<Progress>>;

    /// Removes what the issuer keeps for a host that needs no certificate any more.
    fn release<'a>(&'a self, host: &'a Host, key: Key) -> BoxFuture<'a, kube::Result<()>>;
}

pub(crate) struct Need<'a> {
    pub(crate) host: &'a Host,
    /// The host, then its custom hosts.
    pub(crate) names: Vec<String>,
    pub(crate) known: &'a HostView,
    /// The current key. `None` if it is broken, belonged to another owner, or is held by a cluster that lost the right
    /// to it.
    pub(crate) usable: Option<&'a SourceKey>,
    pub(crate) now: Timestamp,
}

pub(crate) enum Progress {
    /// Nothing to do before then.
    Until(Timestamp),
    Failed {
        cause: String,
        retry: Timestamp,
        /// True if an attempt has just failed, false if the issuer is only waiting to retry.
        is_fresh: bool,
    },
    Issued(KeyPair),
    /// The issuer wrote the host's Secret itself, and it is not labelled as ours yet.
    Placed(Box<ObjectMeta>),
    /// The issuer has written its certificate into a Secret that another issuer created.
    TookOver,
}

impl Progress {
    /// Has the issuer called again by `time` at the latest.
    fn no_later_than(mut self, time: Option<Timestamp>) -> Self {
        if let (Self::Until(next) | Self::Failed { retry: next, .. }, Some(time)) = (&mut self, time) {
            *next = time.min(*next);
        }
        self
    }
}

impl Need<'_> {
    /// The current certificate. `None` if it must be reissued now, because its names or its issuer are wrong.
    fn fitting(&self, issuer: &str) -> Option<&Leaf> {
        self.usable?.fitting(issuer, &self.names, &self.known.plan.unreadable)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn leaving_acme_ends_an_open_order_at_once_and_a_failed_one_after_its_backoff() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let failed = AcmeOrder { not_before: Some(Time(at(100))), ..AcmeOrder::default() };
        let open = AcmeOrder { url: Some("https://acme.test/order".into()), ..failed.clone() };
        assert_eq!([99, 100].map(|second| is_abandoned(&failed, at(second))), [false, true]);
        assert!(is_abandoned(&open, at(99)));
    }
}
