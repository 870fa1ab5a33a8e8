//! One step of an order at the ACME server.

use anyhow::{Context, bail, ensure};
use fleetgate_shared::{
    api::AcmeOrder, host_naming::Host, kubernetes::client, protocol::KeyPair, text::secret_text,
};
use instant_acme::{
    Account, AuthorizationStatus, ChallengeStatus, ChallengeType, Error, Identifier, NewOrder, Order,
    OrderStatus,
};
use k8s_openapi::api::core::v1::Secret;
use rcgen::{CertificateParams, DistinguishedName};

use super::{
    Acme, Issuer, Need, Writer,
    problem::{BadSecret, is_lasting, is_repeat, kind},
    turns, window,
};
use crate::{
    certificates::{pki, secrets},
    store::x509,
};

pub(super) enum Step {
    Wait,
    Issued(KeyPair),
    /// The order failed, and a new one would probably fail in the same way.
    Refused(String),
}

/// The Secret with the key of an order that is being finalized.
pub(super) fn key_name(host: &Host) -> String {
    format!("{host}-order")
}

impl Acme {
    pub(super) async fn call(
        &self,
        need: &Need<'_>,
        names: Vec<String>,
        state: &mut AcmeOrder,
    ) -> anyhow::Result<Step> {
        let Writer { hub_cluster, hub, .. } = &self.writer;
        if state.names != names {
            abandon(state);
            state.names = names;
        }
        let account = self.accounts.get(hub_cluster, hub).await?;
        let found = match state.url.clone() {
            Some(url) => account.order(url).await,
            None => {
                self.check_profile(&account).await?;
                let placed = self.place(&account, need, &state.names).await;
                if !self.is_renewal(need.known, &state.names) {
                    state.limited = matches!(&placed, Err(Error::Api(it)) if kind(it) == Some("rateLimited"));
                }
                placed
            }
        };
        let mut order = match found {
            // The order has expired or is another account's, or the names are refused.
            Err(Error::Api(problem)) if is_lasting(&problem) => {
                if state.url.is_some() {
                    abandon(state);
                    // Return an error to get a backoff. Otherwise a server that loses every order would be sent one
                    // each second.
                    bail!("it no longer has the order, so another is placed: {problem}");
                }
                return Ok(refused(state, &problem.to_string()));
            }
            found => found?,
        };
        state.url = Some(order.url().into());

        match order.state().status {
            OrderStatus::Pending => {
                let served =
                    self.served.get(need.host).map(|served| served.values.clone()).unwrap_or_default();
                present(&mut order, state, &served).await
            }
            OrderStatus::Ready => self.finalize(need, &mut order, state).await,
            OrderStatus::Processing => Ok(Step::Wait),
            OrderStatus::Valid => self.collect(need, &mut order, state).await,
            OrderStatus::Invalid => Ok(refused(state, &why_invalid(&mut order).await)),
        }
    }

    /// A server that has no profiles would ignore the field, and issue another kind of certificate.
    async fn check_profile(&self, account: &Account) -> anyhow::Result<()> {
        let Some(wanted) = self.profile() else { return Ok(()) };
        let offered: Vec<&str> = account.profiles().map(|profile| profile.name).collect();
        if offered.contains(&wanted) {
            return Ok(());
        }
        // The account holds the directory as it was when it was opened.
        self.accounts.close().await;
        let offered = if offered.is_empty() { "none".into() } else { offered.join(", ") };
        bail!("it has no profile {wanted}; change --acme-profile. It offers: {offered}")
    }

    fn profile(&self) -> Option<&str> {
        self.accounts.settings.acme_profile.as_deref().map(str::trim).filter(|name| !name.is_empty())
    }

    /// Names the certificate that the order replaces, which frees a timely renewal from every rate limit.
    async fn place(&self, account: &Account, need: &Need<'_>, names: &[String]) -> Result<Order, Error> {
        let identifiers: Vec<Identifier> = names.iter().cloned().map(Identifier::Dns).collect();
        let new = || match self.profile() {
            Some(profile) => NewOrder::new(&identifiers).profile(profile),
            None => NewOrder::new(&identifiers),
        };
        let present = need.known.key.as_deref().filter(|key| key.issuer == self.name());
        if let Some(replaced) = present.and_then(window::identifier) {
            match account.new_order(&new().replaces(replaced)).await {
                // Another account has ordered that certificate, or an abandoned order has claimed it.
                Err(Error::Api(problem)) if is_lasting(&problem) || is_repeat(&problem) => {}
                // instant-acme has no variant for a server that does not echo the field.
                Err(Error::Other(error)) if error.to_string().starts_with("replaces field mismatch") => {}
                Err(Error::Unsupported(_)) => {}
                placed => return placed,
            }
        }
        account.new_order(&new()).await
    }

    /// Stores the key before sending the CSR. Otherwise a restart could leave a certificate without its key.
    async fn finalize(
        &self,
        need: &Need<'_>,
        order: &mut Order,
        state: &mut AcmeOrder,
    ) -> anyhow::Result<Step> {
        let Writer { hub_cluster, hub, .. } = &self.writer;
        let key = pki::new_key()?;
        let (api, name) = (hub_cluster.api::<Secret>(), key_name(need.host));
        let string_data = Some([("tls.key".to_owned(), key.serialize_pem())].into());
        let mut secret = Secret { metadata: hub.metadata(&name), string_data, ..Secret::default() };
        if let Some(former) = api.get_metadata_opt(&name).await? {
            ensure!(hub.owns(&former.metadata), BadSecret(name, "is not fleetgate's; delete or rename it"));
            secret.metadata.resource_version = former.metadata.resource_version;
        }
        secrets::put(hub_cluster, &secret).await?;
        let mut params = CertificateParams::new(state.names.clone())?;
        params.distinguished_name = DistinguishedName::new();
        match order.finalize_csr(params.serialize_request(&key)?.der()).await {
            // The order may stay ready (RFC 8555, 7.4), but the same request would be refused again.
            Err(Error::Api(problem)) if is_lasting(&problem) => Ok(refused(state, &problem.to_string())),
            finalized => Ok(finalized.map(|()| Step::Wait)?),
        }
    }

    async fn collect(
        &self,
        need: &Need<'_>,
        order: &mut Order,
        state: &mut AcmeOrder,
    ) -> anyhow::Result<Step> {
        let stored = self.writer.hub_cluster.api::<Secret>().get_opt(&key_name(need.host)).await?;
        let key = stored.and_then(|stored| secret_text(&stored, "tls.key")).unwrap_or_default();
        let certificate = order.certificate().await?.context("the order is valid but has no certificate")?;
        let is_spent = need.known.key.as_ref().is_some_and(|present| present.pair.key == key);
        if is_spent {
            abandon(state);
            return Ok(Step::Wait);
        }
        let Some(leaf) = x509::inspect(&certificate, &key) else {
            return Ok(refused(state, "its certificate is not for the order's key"));
        };
        if !self.is_renewal(need.known, &state.names) {
            self.usage.note(&state.names, need.now);
        }
        // Accepting such a certificate would trigger a new order at once, in an endless loop.
        if leaf.renewal() <= need.now || !state.names.iter().all(|name| leaf.names.contains(name)) {
            return Ok(refused(state, "its certificate is not valid for the names, or not for long"));
        }
        Ok(Step::Issued(KeyPair { certificate, key, ca: "".into() }))
    }
}

/// Takes two calls. The first puts the challenges in the status, so that DNS serves them. The second, made once they
/// are served, asks the server to validate. Let's Encrypt shows a challenge as pending while it validates, and starts
/// another validation for each request, so only `posted` can tell that it has been asked.
async fn present(order: &mut Order, state: &mut AcmeOrder, served: &[String]) -> anyhow::Result<Step> {
    let (mut authorizations, mut pending) = (order.authorizations(), Vec::new());
    while let Some(authorization) = authorizations.next().await {
        let mut authorization = authorization?;
        if authorization.status != AuthorizationStatus::Pending {
            continue;
        }
        let Some(mut challenge) = authorization.challenge(ChallengeType::Dns01) else {
            return Ok(refused(state, "it offers no DNS-01 challenge"));
        };
        let value = challenge.key_authorization().dns_value();
        pending.push(value.clone());
        if turns::offer(state, &value, served) && challenge.status == ChallengeStatus::Pending {
            match challenge.set_ready().await {
                // The answer to an earlier request was lost.
                Err(Error::Api(problem)) if is_repeat(&problem) => {}
                posted => posted?,
            }
            state.posted.push(value);
        }
    }
    turns::make_room(state, &pending, served);
    Ok(Step::Wait)
}

async fn why_invalid(order: &mut Order) -> String {
    let mut cause = order.state().error.as_ref().map(ToString::to_string);
    let mut authorizations = order.authorizations();
    while let Some(Ok(authorization)) = authorizations.next().await {
        if let Some(problem) = authorization.challenges.iter().find_map(|challenge| challenge.error.as_ref())
        {
            cause = Some(format!("{}: {problem}", authorization.identifier()));
        }
    }
    cause.unwrap_or_else(|| "it gives no reason".into())
}

fn refused(state: &mut AcmeOrder, cause: &str) -> Step {
    abandon(state);
    // An earlier outage must not lengthen the wait after a first refusal.
    if std::mem::replace(&mut state.refused, state.names.clone()).is_empty() {
        state.failures = 0;
    }
    let cause = client::shortened(cause);
    Step::Refused(format!(
        "the ACME server refused the order: {cause}. Check the zone's delegation and CAA records"
    ))
}

fn abandon(state: &mut AcmeOrder) {
    (state.url, state.challenges, state.posted) = (None, Vec::new(), Vec::new());
}
