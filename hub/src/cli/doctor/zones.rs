//! What each ManagedZone's conditions say.

use super::Check;
use crate::{cli::Hub, status::Tone, store::profile::Profile};

pub(super) const NAME: &str = "ManagedZones";

pub(super) async fn check(hub: &Hub, profile: &Profile) -> anyhow::Result<Vec<Check>> {
    let mut checks = Vec::new();
    for zone in hub.managed_zones(profile).await? {
        let (name, troubles) = (format!("ManagedZone {}", zone.name), zone.troubles());
        if troubles.is_empty() {
            checks.push(Check::ok(&name, format!("{} is ready", zone.domain)));
        }
        let fix = format!(
            "Follow the message. To change the zone: kubectl -n {} edit managedzone {}",
            hub.hub_cluster.namespace, zone.name
        );
        checks.extend(troubles.into_iter().map(|(tone, detail)| match tone {
            Tone::Bad => Check::failed(&name, detail, &fix),
            _ => Check::warning(&name, detail, &fix),
        }));
    }
    Ok(checks)
}
