//! Another team's webhook, which the hub delivers to the clusters that it selects.

use anyhow::{Result, ensure};
use fleetgate_local_setup::resource::items;
use reqwest::Method;
use serde_json::json;

use super::{changes::insist, inputs::*, world::World};
use crate::{
    fixture::*,
    fleet::policy_server::{delivered, entry, fleet_webhook, try_map},
};

const NAME: &str = "policy";

impl World {
    pub(super) async fn set_webhook(&self, webhook: Option<Webhook>) {
        self.memory.borrow_mut().inputs.webhook = webhook;
        let webhooks = self.site.objects(FLEET_WEBHOOKS);
        let Some(Webhook { team, revision }) = webhook else {
            return self.if_present(Method::DELETE, &webhooks, NAME, None).await;
        };
        let mut manifest = fleet_webhook(&self.policy_server.endpoint());
        manifest["spec"]["validating"] = json!([entry("/validate", &revision.to_string())]);
        if let Some(team) = team {
            manifest["spec"]["clusterSelector"] = json!({"matchLabels": {"team": team}});
        }
        insist(async || webhooks.apply(&manifest).await).await;
    }

    pub(super) async fn compare_webhook(&self, cluster: &str, inputs: &Inputs) -> Result<()> {
        let Some(revision) = inputs.webhook_in(cluster) else {
            let found = delivered(self.cluster(cluster)).await?;
            ensure!(found.is_none(), "{cluster} has a FleetWebhook that does not select it");
            return Ok(());
        };
        let outcome = format!("{:?}", try_map(self.cluster(cluster), BYSTANDER, &revision.to_string()).await);
        ensure!(outcome.contains("against policy"), "{cluster} lacks the FleetWebhook {revision}: {outcome}");

        let status = self.site.objects(FLEET_WEBHOOKS).get(NAME).await?["status"].take();
        let selected = CLUSTERS.iter().filter(|cluster| inputs.webhook_in(cluster).is_some()).count();
        let is_out = items(&status["conditions"]).iter().any(|it| it["reason"] == "RolledOut");
        ensure!(
            is_out && status["updated"] == selected,
            "the FleetWebhook is not in {selected} clusters: {status}"
        );
        Ok(())
    }
}
