//! Asks the ACME server when to renew a certificate (ARI, RFC 9773).
//!
//! The window is stored in the Certificate. The time of the next question is not, or an idle hub would keep writing.

use std::time::Duration;

use anyhow::Context;
use fleetgate_shared::{
    api::{Certificate, RenewalInfo},
    kubernetes::client,
    pem,
    scheduling::Doubling,
};
use instant_acme::{CertificateIdentifier, Error};
use jiff::Timestamp;
use plan::{
    after,
    certificate::{Leaf, SourceKey},
    renewal,
};
use serde_json::json;

use super::{Acme, Need, transport::noting_retry_after};

/// For a server without renewal information, and a hub without an account. It is the RFC's pause after a lasting error.
const UNANSWERABLE: Duration = Duration::from_secs(6 * 3600);
const AFTER_FAILURE: Doubling = Doubling { first: Duration::from_secs(60), longest: UNANSWERABLE };
const LONGEST_URL: usize = 500;

/// When to ask about one certificate next.
#[derive(Clone)]
pub(super) struct Question {
    serial: String,
    at: Timestamp,
    failures: u32,
}

/// How the server knows the key's certificate. `None` if that has no authority key identifier.
pub(super) fn identifier(key: &SourceKey) -> Option<CertificateIdentifier<'static>> {
    let certificate = pem::certificates(&key.pair.certificate).into_iter().next()?;
    CertificateIdentifier::try_from(&certificate).ok().map(CertificateIdentifier::into_owned)
}

impl Acme {
    /// When to look at the certificate again, to renew it or to ask about it. `None` if it is due now. While the server
    /// gives no answer the last window holds, or else the hub's own time.
    pub(super) async fn rest_until(
        &self,
        need: &Need<'_>,
        certificate: &Certificate,
        (key, leaf): (&SourceKey, &Leaf),
    ) -> kube::Result<Option<Timestamp>> {
        let stored = certificate.status.as_ref().and_then(|status| status.renewal_info.as_ref());
        let mut due = renewal::due(leaf, stored);
        let known = self.questions.get(need.host).map(|it| it.clone()).filter(|it| it.serial == leaf.serial);
        let mut next =
            known.unwrap_or_else(|| Question { serial: leaf.serial.clone(), at: need.now, failures: 0 });
        if due > need.now && next.at <= need.now {
            let (answer, retry_after) = noting_retry_after(self.ask(key, leaf, stored, need.now)).await;
            let (pause, failures) = match answer {
                Ok(Some((info, pause))) => {
                    if stored != Some(&info) {
                        let patch = json!({"status": {"renewalInfo": info}});
                        self.writer.merge::<Certificate>(&certificate.metadata, patch).await?;
                    }
                    due = info.renew_at.0;
                    (pause, 0)
                }
                Ok(None) => (UNANSWERABLE, 0),
                Err(error) => {
                    let cause = client::shortened(&error.to_string());
                    tracing::warn!(host = %need.host, cause, "cannot read the ACME server's renewal information");
                    let asked = retry_after.and_then(|time| time.duration_since(need.now).try_into().ok());
                    (
                        AFTER_FAILURE.delay(next.failures).max(asked.unwrap_or_default()),
                        next.failures.saturating_add(1),
                    )
                }
            };
            (next.at, next.failures) = (after(Timestamp::now(), renewal::pause(leaf, pause)), failures);
            self.questions.insert(need.host.clone(), next.clone());
        }
        Ok((due > need.now).then(|| due.min(next.at)))
    }

    /// The window, and the pause that the server asks for. `None` if there is nobody to ask.
    async fn ask(
        &self,
        key: &SourceKey,
        leaf: &Leaf,
        stored: Option<&RenewalInfo>,
        now: Timestamp,
    ) -> anyhow::Result<Option<(RenewalInfo, Duration)>> {
        let Some(identifier) = identifier(key) else { return Ok(None) };
        let Some(account) = self.accounts.existing(&self.writer.hub_cluster).await? else { return Ok(None) };
        let (answer, pause) = match account.renewal_info(&identifier).await {
            Err(Error::Unsupported(_)) => return Ok(None),
            answer => answer?,
        };
        let start = Timestamp::from_second(answer.suggested_window.start.unix_timestamp())?;
        let end = Timestamp::from_second(answer.suggested_window.end.unix_timestamp())?;
        let explanation = answer.explanation_url.filter(|url| url.len() <= LONGEST_URL);
        let info = renewal::follow(leaf, stored, start..end, explanation, now);
        Ok(Some((info.context("its window does not end after it starts")?, pause)))
    }
}
