//! What happens to one write of a route.

use std::{borrow::Cow, collections::BTreeSet};

use fleetgate_shared::{
    host_naming::is_label,
    protocol::Assignment,
    route_kind::{Claim, Mutation, RouteKind, held, naming, steering},
    scope::Scope,
    sync,
};
use kube::ResourceExt;
use plan::issuer::Choice;
use tokio::time::timeout;

use super::{
    Admission,
    guard::{API_DEADLINE, NO_ANSWER, Namer, Sort},
    review::{Request, Verdict},
};
use crate::hosts::resolver::{Unavailable, Want};

impl Admission {
    pub(super) async fn decide<K: RouteKind>(
        &self,
        cluster: &str,
        assignment: &Assignment,
        request: Request<K>,
    ) -> Verdict {
        let Some(mut route) = request.object else { return Verdict::allow(Vec::new()) };
        let namespace = request.namespace.or(route.meta_mut().namespace.take()).unwrap_or_default();
        if !is_label(&namespace) {
            return Verdict::Refuse("the request names no valid namespace".into());
        }
        route.meta_mut().namespace = Some(namespace);

        let dry_run = request.dry_run.unwrap_or(false);
        // The hub tests the webhook with a dry-run Ingress, which must be mutated whatever the policies say.
        let is_probe = dry_run && route.name_any() == assignment.probe_name();
        let scope = if is_probe { &self.scope } else { &assignment.scope };
        let scope = self.with_recorded_zone(scope, &route, request.old_object.as_ref());
        let scope = held::scope_of(&scope, &route);
        let closed =
            self.index.cluster(cluster).filter(|_| !is_probe).and_then(|it| plan::closed_to_new_hosts(&it));
        let decided = self.admit(cluster, &scope, &route, request.old_object.as_ref(), dry_run, closed);
        match timeout(API_DEADLINE, decided).await {
            Ok(Ok(mutation)) => {
                let (patch, mut warnings) = (mutation.patch_text(&route), mutation.warnings);
                warnings.extend(self.unknown_clusters(&route));
                if dry_run {
                    warnings.extend(sync::receipts(&scope.instance, &route, !patch.is_empty()));
                }
                Verdict::Allow { patch, warnings }
            }
            Ok(Err(refusal)) => Verdict::Refuse(refusal),
            Err(_) => Verdict::Refuse(NO_ANSWER.into()),
        }
    }

    /// A derived host that exists keeps its zone, although a manifest that is applied again does not name it.
    fn with_recorded_zone<'a, K: RouteKind>(
        &self,
        scope: &'a Scope,
        route: &K,
        old: Option<&K>,
    ) -> Cow<'a, Scope> {
        if !naming::is_zone_open(scope, route) {
            return Cow::Borrowed(scope);
        }
        let held = old.and_then(|old| naming::held_zone(scope, old)).cloned();
        let recorded_zone =
            held.or_else(|| self.index.recorded_zone(&naming::claim(scope, route).ok()?.host));
        if recorded_zone == scope.recorded_zone {
            return Cow::Borrowed(scope);
        }
        Cow::Owned(Scope { recorded_zone, ..scope.clone() })
    }

    /// A mistyped name would leave the cluster that was meant at its full weight.
    fn unknown_clusters(&self, route: &impl RouteKind) -> impl Iterator<Item = String> {
        let unknown = steering::named_clusters(route)
            .into_iter()
            .filter(|(_, name)| self.index.cluster(name).is_none());
        unknown
            .take(5)
            .map(|(key, name)| format!("{key} names the cluster {name:?}, which is not in the fleet"))
    }

    /// `closed` is why the cluster gets no new host, if that is so.
    async fn admit<K: RouteKind>(
        &self,
        cluster: &str,
        scope: &Scope,
        route: &K,
        old: Option<&K>,
        dry_run: bool,
        closed: Option<&str>,
    ) -> Result<Mutation<K>, String> {
        // A terminating route is not mutated, so that nothing blocks its deletion. Controllers still serve it, so any
        // host that is added to it is still checked below.
        let mut mutation = if route.is_terminating() {
            Mutation::unchanged(route, Vec::new())
        } else if old.is_some_and(|old| old.is_serving(scope)) && !route.is_serving(scope) {
            // A route behind a cloud's load balancer keeps its host because of its status and annotations. `kubectl
            // replace` sends neither, so treat its class as an ordinary one.
            route
                .mutate(&Scope { cloud_classes: BTreeSet::new(), ..scope.clone() })
                .map_err(|refusal| refusal.to_string())?
        } else {
            route.mutate(scope).map_err(|refusal| refusal.to_string())?
        };
        let namespace = route.namespace().unwrap_or_default();
        let before: BTreeSet<&str> = old.map(K::names).unwrap_or_default();
        let claimed = mutation.claim.as_ref().map(|claim| claim.host.as_str());
        let names = mutation.route.names();
        let added = names.difference(&before).copied().filter(|name| Some(*name) != claimed);
        let sort = if route.route_type().is_ingress() { Sort::Ingress } else { Sort::Route };
        let namer = Namer { cluster, scope, namespace: &namespace, name: &route.name_any(), sort };
        let warnings = self.check_names(&namer, added.collect()).await?;
        mutation.warnings.extend(warnings);
        if let Some(claim) = &mutation.claim {
            let host = claim.host.as_str();
            // A route that is stored with the conflict only gets a warning, so that its deploys go on.
            if let Some(conflict) = mutation.route.key_conflict(host).filter(|_| claim.certificate)
                && old.is_none_or(|old| old.key_conflict(host).is_none())
            {
                return Err(conflict);
            }
            if let Some(refusal) = closed
                && self.index.plan(host).is_none_or(|plan| !plan.answer.standings.contains_key(cluster))
            {
                if route.names().contains(host) && !before.contains(host) {
                    return Err(refusal.into());
                }
                return Ok(mutation.withdrawn(route, refusal.into()));
            }
            self.check_new_host(scope, route, &claim.host)?;
            self.claim(cluster, scope, claim, &namespace, dry_run)
                .await
                .map_err(|refusal| refusal.to_string())?;
            if scope.reserved_zone_of(host).is_none() && !self.is_given(&claim.host) {
                let warning = format!("the host {host} is added once no other record or rule has that name");
                return Ok(mutation.withdrawn(route, warning));
            }
            if self.would_break_https(cluster, route, old, claim) {
                let warning = format!("the host {host} is added once its certificate is issued");
                return Ok(mutation.withdrawn(route, warning));
            }
        }
        Ok(mutation)
    }

    /// Whether adding the host now could break the route's existing TLS. Some controllers drop all of a route's TLS
    /// while one Secret is missing, and an external issuer may take hours. The sync loop adds the host once the key is
    /// there.
    fn would_break_https<K: RouteKind>(
        &self,
        cluster: &str,
        route: &K,
        old: Option<&K>,
        claim: &Claim,
    ) -> bool {
        let zone = self.index.host(&claim.host).zone;
        zone.issuer != Choice::Builtin
            && claim.certificate
            && old.is_some_and(|old| old.has_tls() && old.current_host(&self.index.zones().scope).is_none())
            && !route.names().contains(claim.host.as_str())
            && !self.index.has_copy(&claim.host, cluster, &route.namespace().unwrap_or_default())
    }

    async fn claim(
        &self,
        cluster: &str,
        scope: &Scope,
        claim: &Claim,
        namespace: &str,
        dry_run: bool,
    ) -> Result<(), Unavailable> {
        let isolated = scope.sameness.place(namespace).is_isolated();
        let owner = plan::tenant_name(namespace, isolated.then_some(cluster));
        let want = Want { host: claim.host.clone(), owner, certificate: claim.certificate };
        match (claim.chosen.is_some() && !isolated, dry_run) {
            (true, false) => self.resolver.reserve(&self.writer, &want, cluster).await,
            (true, true) => want.allowed_by(self.resolver.owner(&self.writer.hub_cluster, &want.host).await?),
            // No other namespace can derive this host, so nothing waits for the API server.
            (false, _) => {
                want.allowed_by(self.resolver.known_owner(&want.host))?;
                if !dry_run {
                    self.resolver.start_reserving(&self.writer, want, cluster);
                }
                Ok(())
            }
        }
    }
}
