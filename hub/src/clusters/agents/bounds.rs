//! What an agent's report may hold.

use std::collections::HashSet;

use fleetgate_shared::{
    agent::Upload,
    gateway::MAX_GATEWAYS,
    host_naming::{Zone, is_label},
    protocol::{PolicyState, Report, WebhookState},
    route::{
        ForeignRule, HealthCheck, MAX_ADDRESSES, MAX_CUSTOM_HOSTS, MAX_FOREIGN_RULES, MAX_MISSING_RULES,
        MAX_SHARED_WITH, Route,
    },
    scope::{MAX_CLOUD_CLASSES, NO_CLASS},
};

const MAX_ROUTES: usize = 20_000;
const MAX_DELIVERIES: usize = 200;
const MAX_FEATURES: usize = 10;
const MAX_NAME: usize = 320;
pub(super) const MAX_MESSAGE: usize = 1000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadReport {
    #[error("the report has more than {MAX_ROUTES} routes or {MAX_DELIVERIES} webhooks")]
    TooMany,
    #[error("the request is invalid: a route has a value that no route can have")]
    Route,
    #[error("the request is invalid: a name, a version or a message is too long")]
    Text,
}

/// Limits the size and characters of everything that is stored. A report names no managed host, so none is checked.
pub fn check(zone: &Zone, upload: &Upload) -> Result<(), BadReport> {
    if !upload.version.iter().all(|version| is_plain(version, b"-.+")) {
        return Err(BadReport::Text);
    }
    upload.report.iter().try_for_each(|report| check_report(zone, report))
}

fn is_plain(text: &str, extra: &[u8]) -> bool {
    (1..=MAX_NAME).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || extra.contains(&byte))
}

fn is_too_long(message: &str) -> bool {
    message.chars().nth(MAX_MESSAGE).is_some()
}

fn check_report(zone: &Zone, report: &Report) -> Result<(), BadReport> {
    if report.routes.len() > MAX_ROUTES || report.deliveries.len() > MAX_DELIVERIES {
        return Err(BadReport::TooMany);
    }
    if report.epoch.as_ref().is_some_and(|epoch| !epoch.is_well_formed()) {
        return Err(BadReport::Text);
    }
    let mut uids = HashSet::new();
    if !report.routes.iter().all(|route| is_route(zone, route) && uids.insert(&route.uid)) {
        return Err(BadReport::Route);
    }
    let names = report
        .deliveries
        .iter()
        .flat_map(|delivery| [&delivery.name, &delivery.revision])
        .chain(&report.ca_bundle)
        .chain(report.cloud_classes.iter().flatten().filter(|class| *class != NO_CLASS));
    let failure = if let WebhookState::Failing(cause) = &report.webhook { Some(cause) } else { None };
    let policy_failure =
        if let Some(PolicyState::Failing(cause)) = &report.admission_policy { Some(cause) } else { None };
    let mut messages = report
        .deliveries
        .iter()
        .flat_map(|delivery| &delivery.error)
        .chain(failure)
        .chain(policy_failure)
        .chain(&report.write_failure)
        .chain(&report.features_off);
    if names.into_iter().any(|name| !is_plain(name, b"-."))
        || report.cloud_classes.iter().any(|classes| classes.len() > MAX_CLOUD_CLASSES)
        || report.gateways.iter().any(|all| {
            all.len() > MAX_GATEWAYS
                || !all.iter().all(|(path, it)| {
                    is_plain(path, b"-./")
                        && it.lacks.len() <= 3
                        && !it.class.iter().any(|class| class.len() > MAX_NAME)
                })
        })
        || report.features_off.len() > MAX_FEATURES
        || messages.any(|message| is_too_long(message))
    {
        return Err(BadReport::Text);
    }
    Ok(())
}

fn is_route(zone: &Zone, route: &Route) -> bool {
    let is_rule = |rule: &ForeignRule| is_label(&rule.namespace) && is_plain(&rule.host, b"-.*");
    is_label(&route.namespace)
        && route.chosen.iter().all(|chosen| is_plain(chosen, b"-."))
        && route.zone.iter().all(|zone| is_plain(zone.as_str(), b"-."))
        && is_plain(&route.name, b"-.")
        && is_plain(&route.uid, b"-")
        && route.key_digest.as_deref().is_none_or(is_label)
        && route.health.iter().all(HealthCheck::is_valid)
        && route.steering.is_valid()
        && !route.no_endpoints.as_ref().is_some_and(|down| is_too_long(&down.cause))
        && route.custom_hosts.len() <= MAX_CUSTOM_HOSTS
        && route.custom_hosts.iter().all(|name| zone.custom_host(name).as_ref() == Some(name))
        && route.missing_rules.len() <= MAX_MISSING_RULES
        && route.missing_rules.iter().all(|name| is_plain(name, b"-._"))
        && route.split.iter().all(|split| is_plain(&split.yields_to, b"-."))
        && route.addresses.len() <= MAX_ADDRESSES
        && route.addresses.iter().all(|address| is_plain(address, b"-.:"))
        && route.shared_with.len() <= MAX_SHARED_WITH
        && route.shared_with.iter().all(|namespace| is_label(namespace))
        && route.foreign_rules.len() <= MAX_FOREIGN_RULES
        && route.foreign_rules.iter().all(is_rule)
        && !route.tls_problem.as_deref().is_some_and(is_too_long)
        && route.unattached.iter().all(|cause| is_plain(&cause.reason, b"") && !is_too_long(&cause.message))
}
