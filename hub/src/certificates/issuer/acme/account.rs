//! The hub's ACME account, kept in the Secret `<instance>-acme` with one entry for each directory.

use anyhow::bail;
use fleetgate_shared::{digest, ownership::HubId, text::secret_text};
use instant_acme::{Account, Error, NewAccount};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use plan::certificate::ACME_PREFIX;
use tokio::sync::Mutex;

use super::{
    problem::{BadSecret, is_lasting, kind},
    transport::Transport,
};
use crate::{
    certificates::{issuer::IssuerSettings, secrets},
    store::hub_cluster::HubCluster,
};

pub(super) const SECRET: &str = "acme";

pub(super) struct Accounts {
    pub(super) settings: IssuerSettings,
    pub(super) transport: Transport,
    pub(super) open: Mutex<Option<Account>>,
}

/// Loads the named issuer's account from the Secret, if it is there. The stored account includes its directory URL.
pub(super) async fn open(
    transport: &Transport,
    stored: Option<&Secret>,
    issuer: &str,
) -> anyhow::Result<Option<Account>> {
    let Some(stored) = stored else { return Ok(None) };
    let Some(text) = secret_text(stored, &entry(issuer)) else { return Ok(None) };
    // The parser's message could quote the key.
    let credentials = serde_json::from_str(&text)
        .ok()
        .ok_or_else(|| BadSecret(stored.name_any(), "is damaged; restore or delete it"))?;
    Ok(Some(Account::builder_with_http(Box::new(transport.clone())).from_credentials(credentials).await?))
}

fn entry(issuer: &str) -> String {
    format!("account-{}.json", issuer.trim_start_matches(ACME_PREFIX))
}

impl Accounts {
    pub(super) fn issuer_name(&self) -> String {
        format!("{ACME_PREFIX}{}", digest::of(&[self.settings.acme_directory.as_bytes()]))
    }

    /// Unlike [`Self::get`], this creates no account.
    pub(super) async fn existing(&self, hub_cluster: &HubCluster) -> anyhow::Result<Option<Account>> {
        let mut open = self.open.lock().await;
        if open.is_none() {
            let stored = hub_cluster.api::<Secret>().get_opt(&hub_cluster.name(SECRET)).await?;
            *open = self::open(&self.transport, stored.as_ref(), &self.issuer_name()).await?;
        }
        Ok(open.clone())
    }

    pub(super) async fn get(&self, hub_cluster: &HubCluster, hub: &HubId) -> anyhow::Result<Account> {
        let mut open = self.open.lock().await;
        if let Some(account) = &*open {
            return Ok(account.clone());
        }
        let (api, name) = (hub_cluster.api::<Secret>(), hub_cluster.name(SECRET));
        let (issuer, stored) = (self.issuer_name(), api.get_opt(&name).await?);
        if let Some(account) = self::open(&self.transport, stored.as_ref(), &issuer).await? {
            return Ok(open.insert(account).clone());
        }

        let email = self.settings.acme_email.as_deref().map(str::trim).filter(|email| !email.is_empty());
        let contact = email.map(|email| format!("mailto:{email}"));
        let contact: Vec<&str> = contact.iter().map(String::as_str).collect();
        let new =
            NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
        let builder = Account::builder_with_http(Box::new(self.transport.clone()));
        let (directory, binding) = (self.settings.acme_directory.clone(), self.settings.external_account()?);
        let (account, credentials) = match builder.create(&new, directory, binding.as_ref()).await {
            Err(Error::Api(problem)) if kind(&problem) == Some("externalAccountRequired") => {
                bail!("it needs external account binding; set --acme-eab-key-id and --acme-eab-key-file")
            }
            Err(Error::Api(problem)) if binding.is_some() && is_lasting(&problem) => {
                bail!("it refuses the account; check --acme-eab-key-id and --acme-eab-key-file: {problem}")
            }
            created => created?,
        };
        let mut secret =
            stored.unwrap_or_else(|| Secret { metadata: hub.metadata(&name), ..Secret::default() });
        secret
            .data
            .get_or_insert_default()
            .insert(entry(&issuer), ByteString(serde_json::to_vec(&credentials)?));
        secrets::put(hub_cluster, &secret).await?;
        Ok(open.insert(account).clone())
    }

    /// Drops the cached account, so that the next call reads the Secret again.
    pub(super) async fn close(&self) {
        *self.open.lock().await = None;
    }
}
