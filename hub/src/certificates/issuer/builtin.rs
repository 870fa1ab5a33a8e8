//! Signs with the hub's own CA.

use std::time::Duration;

use anyhow::ensure;
use fleetgate_shared::host_naming::Host;
use futures::{
    FutureExt,
    future::{BoxFuture, ready},
};
use plan::{
    after,
    certificate::{self, Leaf},
    issuer::BUILTIN,
};
use tokio::sync::watch;

use super::{Issuer, Key, Need, Progress};
use crate::certificates::authority::{Current, chain};

/// A fallback only: the host is requeued anyway when the CA or its Certificate arrives.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

pub(super) struct Builtin(pub(super) watch::Receiver<Current>);

impl Builtin {
    fn sign_when_due(&self, need: &Need<'_>) -> anyhow::Result<Progress> {
        let (Some(authority), Some(spec)) = (self.0.borrow().clone(), &need.known.certificate) else {
            return Ok(Progress::Until(after(need.now, LOOK_AGAIN)));
        };
        let (signer, life) = (&authority.map_err(anyhow::Error::msg)?.signer, certificate::life(spec));
        chain::check_signer_dates(&signer.certificate, need.now)?;
        chain::check_usage(&signer.certificate)?;
        let forbidden = chain::forbidden(&signer.certificate, &need.names);
        ensure!(
            !forbidden.contains(&need.host.to_string()),
            "the CA's name constraints rule out {}",
            need.host
        );
        let names = need.names.iter().filter(|name| !forbidden.contains(name)).cloned().collect();
        let need = Need { names, ..*need };
        let as_specified = need.usable.is_some_and(|key| {
            signer.has_issued(&key.pair)
                && key.leaf.as_ref().is_some_and(|leaf| {
                    leaf.life().unsigned_abs() == life
                        && chain::forbidden(&key.pair.ca, &leaf.names).is_empty()
                })
        });
        let renewal = need.fitting(BUILTIN).map(Leaf::renewal);
        Ok(match renewal.filter(|renewal| as_specified && *renewal > need.now) {
            Some(renewal) => Progress::Until(renewal.min(signer.leaf.not_after)),
            None => Progress::Issued(signer.issue(need.names, life, need.now)?),
        })
    }
}

impl Issuer for Builtin {
    fn name(&self) -> String {
        BUILTIN.into()
    }

    fn advance<'a>(&'a self, need: &'a Need<'a>) -> BoxFuture<'a, anyhow::Result<Progress>> {
        ready(self.sign_when_due(need)).boxed()
    }

    fn release<'a>(&'a self, _: &'a Host, _: Key) -> BoxFuture<'a, kube::Result<()>> {
        ready(Ok(())).boxed()
    }
}
