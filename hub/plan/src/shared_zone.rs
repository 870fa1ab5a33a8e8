//! In a shared zone, a name is given out only once it is known to be nobody else's.

use model::route::Route;

use crate::{Facts, Plan, Request, record::PROVIDER_SYNCED, tenant_namespace};

/// The reason of a host whose name has a foreign record at the provider.
pub const CONFLICT: &str = "RecordConflict";

#[derive(Clone, Debug, Default, PartialEq)]
pub enum NameState {
    /// The whole zone is the hub's.
    #[default]
    Reserved,
    Given,
    /// The provider has yet to say that it has no record for the name.
    Unchecked,
    /// Another namespace has a rule for it. Holds the cause and the remedy.
    Ruled(String),
}

impl NameState {
    pub fn is_ours(&self) -> bool {
        matches!(self, Self::Reserved | Self::Given)
    }
}

/// Why `namespace` cannot be given the name that these routes are about.
pub fn rival<'a>(
    name: &str,
    namespace: &str,
    routes: impl Iterator<Item = &'a Route> + Clone,
) -> Option<String> {
    let own = routes.clone().filter(|route| route.namespace == namespace);
    let is_guest = |other: &String| own.clone().any(|route| route.shared_with.contains(other));
    let others = routes.filter(|route| route.mention || route.live).map(|route| &route.namespace);
    let other = others.filter(|other| *other != namespace && !is_guest(other)).min()?;
    Some(format!(
        "{name} is in a shared zone, and the namespace {other} has a rule for it; remove that rule, or choose another name"
    ))
}

pub(crate) fn state(facts: &Facts<'_>, owner: Option<&str>) -> NameState {
    let is_given = facts.record.is_some_and(|record| {
        // A zone may become a shared one while it has hosts.
        record.status.as_ref().is_some_and(|status| status.given) || !record.spec.endpoints.is_empty()
    });
    if !facts.zone.terms.shared {
        return NameState::Reserved;
    } else if is_given {
        return NameState::Given;
    }
    let namespace = owner.map(tenant_namespace).unwrap_or_default();
    let routes = facts.routes.iter().map(|(_, route)| *route);
    rival(facts.host.as_str(), namespace, routes).map_or(NameState::Unchecked, NameState::Ruled)
}

/// What keeps the name from its owner, and whether that is more than a moment's wait.
pub(crate) fn obstacle(facts: &Facts<'_>, plan: &Plan) -> Option<(String, bool)> {
    let at_provider = facts.status().and_then(|status| status.conditions.get(PROVIDER_SYNCED));
    match (&plan.name, at_provider.filter(|it| it.reason == CONFLICT)) {
        (NameState::Reserved | NameState::Given, _) => None,
        (NameState::Ruled(cause), _) => Some((cause.clone(), true)),
        (NameState::Unchecked, Some(conflict)) => Some((
            format!("{} is in a shared zone. {}", facts.host, conflict.message.trim_end_matches('.')),
            true,
        )),
        (NameState::Unchecked, None) => {
            Some(("it is waiting for the DNS provider to show that the name is free".into(), false))
        }
    }
}

/// Nothing is granted, and so nothing issued, for a name that is not given.
pub(crate) fn withhold(facts: &Facts<'_>, plan: &mut Plan) {
    let Some((cause, lasts)) = obstacle(facts, plan) else { return };
    // Whoever else has a rule for it is not asking for anything.
    plan.requests.retain(|(cluster, namespace), request| {
        let asks =
            |(it, route): &(&str, &Route)| it == cluster && route.namespace == *namespace && !route.mention;
        request.is_owners() || facts.routes.iter().any(asks)
    });
    for (_, request) in plan.requests.iter_mut().filter(|(_, request)| request.is_owners()) {
        *request = Request::NotGiven(lasts.then(|| cause.clone()));
    }
}
