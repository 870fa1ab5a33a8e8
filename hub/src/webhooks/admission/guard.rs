//! Refuses a name that is not the namespace's, in any object that can name a host.

use std::time::Duration;

use fleetgate_shared::{
    annotation::HOST,
    gateway::listeners::{self, Listeners},
    host_naming::{Host, is_label},
    route_kind::{RouteKind, traffic},
    scope::Scope,
};
use kube::ResourceExt;
use plan::admission;
use tokio::time::timeout;

use super::{
    Admission,
    review::{Request, Verdict},
};

/// Shorter than the API server's webhook timeout, so that the user sees the hub's message and not a failed call.
pub(super) const API_DEADLINE: Duration = Duration::from_secs(3);
pub(super) const NO_ANSWER: &str =
    "the hub's own cluster does not answer, so the host's owner cannot be checked; try again";

/// The object that names hosts.
pub(super) struct Namer<'a> {
    pub(super) cluster: &'a str,
    pub(super) scope: &'a Scope,
    pub(super) namespace: &'a str,
    pub(super) name: &'a str,
    pub(super) sort: Sort,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sort {
    Ingress,
    /// Of Gateway API.
    Route,
    /// A Gateway or a ListenerSet.
    Listeners,
}

impl Admission {
    pub(super) async fn decide_listeners(
        &self,
        cluster: &str,
        scope: &Scope,
        request: Request<Listeners>,
    ) -> Verdict {
        let Some(object) = &request.object else { return Verdict::allow(Vec::new()) };
        let Some(namespace) = request.namespace.as_deref().filter(|namespace| is_label(namespace)) else {
            return Verdict::Refuse("the request names no valid namespace".into());
        };
        // Nothing may block the removal of a finalizer.
        if let (Some(Err(error)), None) = (listeners::mode(object), &object.metadata.deletion_timestamp) {
            return Verdict::Refuse(error.to_string());
        }
        let before = request.old_object.as_ref().map(|old| old.spec.hostnames()).unwrap_or_default();
        let added = object.spec.hostnames().difference(&before).copied().collect();
        let namer = Namer { cluster, scope, namespace, name: &object.name_any(), sort: Sort::Listeners };
        let checked = timeout(API_DEADLINE, self.check_names(&namer, added)).await;
        checked.unwrap_or_else(|_| Err(NO_ANSWER.into())).map_or_else(Verdict::Refuse, Verdict::allow)
    }

    /// Checks the names that a write adds, apart from a route's own managed host. Returns warnings.
    pub(super) async fn check_names(
        &self,
        namer: &Namer<'_>,
        added: Vec<&str>,
    ) -> Result<Vec<String>, String> {
        let Namer { cluster, scope, namespace, sort, .. } = *namer;
        let mut warnings = Vec::new();
        for name in added.into_iter().filter(|name| !self.index.is_shared_with(name, cluster, namespace)) {
            if sort != Sort::Ingress && name.starts_with('*') {
                warnings.extend(admission::check_deep_wildcard(
                    scope,
                    namespace,
                    name,
                    sort == Sort::Listeners,
                )?);
            } else if let Some(zone) = scope.reserved_zone_of(name) {
                self.check_managed_host(namer, admission::host_in_zone(zone, name)?).await?;
            } else if let Some(host) = scope.host_named(name).filter(|host| self.is_given(host)) {
                self.check_managed_host(namer, host).await?;
            } else if sort != Sort::Listeners || !scope.is_platform(namespace) {
                admission::check_custom_host(
                    scope,
                    namespace,
                    name,
                    self.index.custom_owner(name).as_deref(),
                )?;
            }
        }
        Ok(warnings)
    }

    /// Whether the hub has given the name out. In a shared zone, only such a name is guarded.
    pub(super) fn is_given(&self, host: &Host) -> bool {
        let is_tenant = |owner: &str| owner != plan::wildcard::OWNER;
        let plan = self.index.plan(host.as_str());
        plan.is_some_and(|plan| plan.owner.as_deref().is_some_and(is_tenant) && plan.name.is_ours())
    }

    /// Checks what only a host that does not exist yet must pass.
    pub(super) fn check_new_host(
        &self,
        scope: &Scope,
        route: &impl RouteKind,
        host: &Host,
    ) -> Result<(), String> {
        let namespace = route.namespace().unwrap_or_default();
        if self.is_given(host) {
            return Ok(());
        }
        admission::check_zone(scope, &namespace, host)?;
        // Browsers send a host's cookies to the names under it too.
        let tenant = admission::tenant(scope, &namespace);
        for parent in scope.zone_of(host.as_str()).into_iter().flat_map(|zone| zone.hosts_above(host)) {
            let owner = self.index.plan(parent).and_then(|plan| plan.owner.clone());
            if let Some(owner) = owner.filter(|owner| *owner != tenant) {
                return Err(format!("{host} is under another's host: {}", plan::taken(parent, &owner)));
            }
        }
        if let Some(under) = self.index.anothers_host_under(host, &tenant) {
            return Err(format!(
                "another namespace has {under}, which would get the cookies of {host}; choose another with the \
                 annotation {HOST}"
            ));
        }
        if scope.reserved_zone_of(host.as_str()).is_none() {
            return self
                .index
                .rival(host, &namespace, &traffic::shared_with(route).unwrap_or_default())
                .map_or(Ok(()), Err);
        }
        Ok(())
    }

    async fn check_managed_host(&self, namer: &Namer<'_>, host: Host) -> Result<(), String> {
        let Namer { scope, namespace, .. } = *namer;
        let owner = if admission::is_derived_in(scope, namespace, namer.name, &host) {
            self.resolver.known_owner(&host).or_else(|| Some(admission::tenant(scope, namespace)))
        } else {
            self.resolver.owner(&self.writer.hub_cluster, &host).await.map_err(|error| error.to_string())?
        };
        admission::check_managed_host(scope, namespace, &host, owner.as_deref())
    }
}
