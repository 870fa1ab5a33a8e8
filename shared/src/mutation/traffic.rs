//! The annotations that change no rule: health checks and custom hosts.

use std::collections::BTreeSet;

use super::Refusal;
use crate::{
    host::Zone,
    ingress::Ingress,
    route::{HealthCheck, MAX_CUSTOM_HOSTS},
};

pub(super) const HEALTH_PATH: &str = "fleetgate.dev/health-path";
pub(super) const HEALTH_PORT: &str = "fleetgate.dev/health-port";
pub(super) const HEALTH_PROTOCOL: &str = "fleetgate.dev/health-protocol";
pub(super) const CUSTOM_HOSTS: &str = "fleetgate.dev/custom-hosts";

/// `None` for the default check.
pub(crate) fn health_check(ingress: &Ingress) -> Result<Option<HealthCheck>, Refusal> {
    let typed = |key: &str| ingress.annotation(key).map(str::trim);
    let mut check = HealthCheck::default();
    if let Some(port) = typed(HEALTH_PORT) {
        let port = port.parse().ok().filter(|port| *port > 0);
        check.port =
            port.ok_or_else(|| Refusal::annotation(ingress, HEALTH_PORT, "use a number from 1 to 65535"))?;
    }
    check.plain = match typed(HEALTH_PROTOCOL).map(str::to_ascii_uppercase).as_deref() {
        None | Some("HTTPS") => false,
        Some("HTTP") => true,
        Some(_) => return Err(Refusal::annotation(ingress, HEALTH_PROTOCOL, "use HTTPS or HTTP")),
    };
    check.path = typed(HEALTH_PATH).map(str::to_owned);
    if !check.is_valid() {
        return Err(Refusal::annotation(
            ingress,
            HEALTH_PATH,
            "use a path such as /healthz, of at most 256 characters and without spaces or #",
        ));
    }
    Ok((check != HealthCheck::default()).then_some(check))
}

pub(crate) fn custom_hosts(zone: &Zone, ingress: &Ingress) -> Result<Vec<String>, Refusal> {
    let refuse = |remedy: String| Refusal::annotation(ingress, CUSTOM_HOSTS, remedy);
    let listed = ingress
        .annotation(CUSTOM_HOSTS)
        .unwrap_or_default()
        .split([',', '\n'])
        .filter(|name| !name.trim().is_empty());
    let names: Option<BTreeSet<String>> = listed.map(|name| zone.custom_host(name)).collect();
    let names = names.ok_or_else(|| {
        refuse(format!("list domain names outside {zone}, with commas and without wildcards"))
    })?;
    if names.len() > MAX_CUSTOM_HOSTS {
        return Err(refuse(format!("list at most {MAX_CUSTOM_HOSTS} names")));
    }
    Ok(names.into_iter().collect())
}
