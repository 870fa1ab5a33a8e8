//! How commands read the ledger of removals, and leave requests in it for the leader.

use anyhow::Context;
use fleetgate_shared::{
    api::{ManagedZone, SamenessPolicy},
    kubernetes::{client, watch::list},
};
use kube::{ResourceExt, api::ListParams};
use plan::removals::{Ledger, Requests};

use super::hub::HubObjects;
use crate::{
    status::{ZoneSummary, ZonesInForce},
    store::{
        ledger::{CONFIG_MAP, LedgerMap},
        profile::Profile,
    },
};

/// Why a request is still in the ledger.
pub(super) const UNREAD: &str = "no replica has read it; `fleetgate doctor` checks that one leads";

impl HubObjects {
    /// `None` until a replica has led.
    pub(super) async fn ledger_map(&self) -> anyhow::Result<Option<LedgerMap>> {
        self.get(&self.hub_cluster.name(CONFIG_MAP)).await
    }

    pub(super) async fn ledger(&self) -> anyhow::Result<Option<Ledger>> {
        let read = |stored: LedgerMap| {
            stored.ledger().with_context(|| {
                format!(
                    "the ConfigMap {} cannot be read. Use a fleetgate of the hub's version, or check that a replica \
                     leads, which writes it again",
                    stored.name_any()
                )
            })
        };
        self.ledger_map().await?.map(read).transpose()
    }

    /// The policies in force, which include the deleted ones that wait.
    pub(super) async fn policies(&self) -> anyhow::Result<Vec<SamenessPolicy>> {
        match self.ledger().await? {
            Some(ledger) => Ok(ledger.policies().collect()),
            None => self.list().await,
        }
    }

    pub(super) async fn zones(&self, profile: &Profile) -> anyhow::Result<ZonesInForce> {
        // An account that is limited to one command may not be able to read the ledger.
        let ledger = if profile.scope.zones.is_empty() { None } else { self.ledger().await? };
        Ok(ZonesInForce::new(profile, &ledger.unwrap_or_default()))
    }

    /// Empty if the kind is not installed, or the account may not list it.
    pub(super) async fn managed_zones(&self, profile: &Profile) -> anyhow::Result<Vec<ZoneSummary>> {
        let listed = match list(&self.hub_cluster.api::<ManagedZone>(), ListParams::default()).await {
            Err(error) if client::is_unavailable(&error) => return Ok(Vec::new()),
            listed => self.explained(listed)?,
        };
        let ledger = self.ledger().await?.unwrap_or_default();
        let zones = ZonesInForce::new(profile, &ledger);
        Ok(listed.iter().map(|zone| ZoneSummary::of(zone, &ledger, &zones)).collect())
    }

    pub(super) async fn request(&self, add: impl Fn(&mut Requests)) -> anyhow::Result<()> {
        let api = self.hub_cluster.api::<LedgerMap>();
        while let Some(mut stored) = self.ledger_map().await? {
            let mut requests = stored.requests();
            add(&mut requests);
            stored.set_requests(&requests);
            match api.replace(&stored.name_any(), &client::post(), &stored).await {
                Err(error) if client::is_conflict(&error) => {}
                written => return self.explained(written.map(drop)),
            }
        }
        Ok(())
    }

    /// Drops the spec and labels that the hub remembers of a cluster that has left. Returns whether there were any.
    pub(super) async fn forget_spec(&self, cluster: &str) -> anyhow::Result<bool> {
        let is_remembered = self.ledger().await?.is_some_and(|ledger| ledger.remembers(cluster));
        if is_remembered {
            self.request(|requests| requests.forget.extend([cluster.into()])).await?;
        }
        Ok(is_remembered)
    }
}
