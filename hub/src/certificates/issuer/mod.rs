//! The issuers that sign hosts' certificates. When an issuer fails, the current certificate stays in place.

mod acme;
mod builtin;
pub(crate) mod cert_manager;
mod settings;

use std::sync::Arc;

use fleetgate_shared::{host_naming::Host, protocol::KeyPair};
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

    /// If the zone has left ACME during an order, nothing else would take the order's challenges out of DNS. Without an
    /// open order, the status only holds the server's backoff, which still applies if the zone comes back.
    pub(super) async fn end_abandoned_order(&self, need: &Need<'_>) -> kube::Result<()> {
        let order = need.known.certificate.as_ref().and_then(|it| it.status.as_ref()?.acme.as_ref());
        if need.known.zone.issuer != Choice::Acme && order.is_some_and(|order| order.url.is_some()) {
            self.acme.end_order(need).await?;
        }
        Ok(())
    }

    pub(super) fn usage(&self) -> &usage::Usage {
        &self.acme.usage
    }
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
