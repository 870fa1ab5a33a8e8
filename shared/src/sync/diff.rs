//! Compares a cluster's cached state with the desired state, and returns a report and actions. It does no I/O.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::api::ObjectMeta;

use super::{
    Assignment, Cluster,
    action::{Action, ActionError, Subject},
    custom_hosts,
    endpoints::Endpoints,
    gateways, host_status,
    observed_route::{Managed, ObservedRoute},
    optional_kind,
    rules::Rules,
    split_hosts,
    write_failures::UNDONE,
};
use crate::{
    ingress::controller,
    protocol::{Desired, Grant, Report, WebhookState},
    reason::{FOREIGN_RULE, HOST_REFUSED, KEY_NOT_COPIED, NOT_ADOPTED, TLS_NOT_SERVED},
    route::{KeyState, Route},
    route_kind::Claim,
    route_type::RouteType,
    scope::Coverage,
};

const WITHOUT_CLASSES: &str = "The account may not list and watch ingressclasses, so a host gets no TLS from a \
                               controller that ignores a tls entry without hosts";

pub(super) struct Diff<'a> {
    /// The kinds whose routes are left as they are, with all that they may need.
    pub(super) unread: &'a BTreeSet<RouteType>,
    pub(super) gateway_index: gateways::Index<'a>,
    pub(super) assignment: &'a Assignment,
    pub(super) cluster: &'a Cluster,
    pub(super) desired: &'a Desired,
    /// Why the last write failed, for each subject that still needs one.
    pub(super) errors: &'a HashMap<Subject, ActionError>,
    pub(super) probed: &'a WebhookState,
    pub(super) policy_probed: &'a WebhookState,
    pub(super) endpoints: &'a Endpoints,
    pub(super) lacks_managed_hosts: bool,
    pub(super) now: Timestamp,
}

#[derive(Default)]
pub(super) struct Findings {
    pub(super) report: Report,
    pub(super) actions: Vec<Action>,
    /// The resourceVersion of the hub's mutating webhook configuration, or `None` while that is missing or wrong.
    pub(super) webhook_in_place: Option<String>,
    /// The same for the admission policy and its binding.
    pub(super) policy_in_place: Option<String>,
    /// The Services that the routes depend on, as `namespace/name`.
    pub(super) backends: BTreeSet<String>,
    pub(super) listeners: gateways::Needs,
    /// When the next copy of a key that the hub has not replaced yet expires, or becomes valid.
    pub(super) next_expiry: Option<Timestamp>,
}

impl Diff<'_> {
    pub(super) fn findings(&self) -> Findings {
        let mut findings = Findings::default();
        self.check_own_webhooks(&mut findings);
        // Until the hub knows a cloud's class, its webhook would give that class's routes a host. So a new cluster
        // gets no webhook yet, and those routes are not adopted.
        let unknown_clouds = self.check_cloud_classes(&mut findings);
        if !unknown_clouds.is_empty() && findings.report.ca_bundle.is_none() {
            findings.actions.clear();
        }
        self.check_fleet_webhooks(&mut findings);
        self.check_admission_policy(&mut findings);
        let can_adopt = matches!(self.assignment.scope.coverage, Coverage::HubIngress { .. })
            || (findings.webhook_in_place.is_some() && *self.probed != WebhookState::Pending);

        findings.report.holds_hub = self.cluster.holds_hub;
        findings.report.features_off.extend(self.cluster.classes.is_none().then(|| WITHOUT_CLASSES.into()));
        findings.report.features_off.extend(self.lacks_managed_hosts.then(|| host_status::OFF.into()));
        self.check_backends(&mut findings);
        let routes = RouteType::ALL.map(|kind| (kind.plural(), &self.cluster.routes(kind).obstacle));
        let obstacles = routes.into_iter().chain(self.cluster.gateways.obstacles());
        let obstacles = obstacles.filter_map(|(plural, obstacle)| Some((plural, obstacle.as_ref()?)));
        findings.report.features_off.extend(optional_kind::features_off(obstacles));

        let rules =
            Rules::of(self.cluster.all_routes(), self.cluster.gateways.tenants(&self.assignment.scope));
        let mut needed: HashSet<Cow<'_, str>> = HashSet::new();
        for observed in self.read_routes() {
            if let Some((reason, message)) = &observed.complaint {
                findings.actions.push(warning(observed, reason, message.clone()));
            }
            let waits = observed.new_in_class.as_ref().is_some_and(|class| unknown_clouds.contains(class));
            let moved = observed
                .wanted
                .as_ref()
                .and_then(|it| it.in_granted_zone(&self.assignment.scope, self.desired));
            let ready = !waits
                && (moved.as_ref().or(observed.wanted.as_ref()))
                    .is_none_or(|wanted| self.check_host(observed, wanted, &rules, &mut findings));
            for other in &observed.others {
                self.check_host(observed, other, &rules, &mut findings);
            }
            let keyed = observed.managed().filter(|managed| managed.claim.certificate);
            needed.extend(keyed.map(|managed| Cow::from(&managed.placement)));
            needed.extend(moved.map(|managed| managed.placement.into()));
            if observed.stale && ready && can_adopt {
                self.adopt(observed, &mut findings);
            }
        }
        self.check_spare_companions(&mut findings);
        self.check_listeners(&mut findings);
        split_hosts::check(self.read_routes(), &mut findings);
        self.check_spare_keys(&needed, &mut findings);
        self.yield_to_later_epoch(&mut findings);
        findings
    }

    /// Asks for the route's adoption, and warns if the last attempt was refused or undone.
    fn adopt(&self, observed: &ObservedRoute, findings: &mut Findings) {
        let (kind, path) = (observed.kind, observed.path());
        let error = self.errors.get(&Subject::Route(kind, path.clone()));
        let has_failed = error.is_some();
        findings.actions.push(Action::Adopt { kind, path, route: observed.seen.clone(), has_failed });
        if error == Some(&ActionError::Undone) {
            findings.actions.push(warning(observed, NOT_ADOPTED, UNDONE.into()));
        }
        if let Some(ActionError::Refused(cause)) = error {
            findings.actions.push(warning(observed, NOT_ADOPTED, format!("cannot be patched: {cause}")));
        }
    }

    /// Removes the copies of keys that are refused, or that no route uses. `needed` has the placements of those in use.
    fn check_spare_keys(&self, needed: &HashSet<Cow<'_, str>>, findings: &mut Findings) {
        for (placement, copy) in self.cluster.keys.iter().filter(|(_, copy)| copy.is_ours) {
            let grant = self.desired.grants.get(placement);
            let is_spare = match grant {
                Some(Grant::Refused(_)) => true,
                _ if needed.contains(placement) => false,
                // The hub still knows a route for it, which may be one that cannot be read.
                Some(Grant::Granted(_)) => self.unread.is_empty(),
                None => !self.has_unread_route_beside(&copy.seen),
            };
            if is_spare {
                findings
                    .actions
                    .push(Action::RemoveKey { placement: placement.into(), copy: copy.seen.clone() });
            } else if let Some(Grant::Granted(Some(key))) = grant.filter(|_| !needed.contains(placement))
                && copy.digest != key.digest()
            {
                // The host of an unread route is still published, so its key must not expire.
                findings.actions.push(Action::WriteKey { placement: placement.into(), key: key.clone() });
            }
        }
    }

    pub(super) fn read_routes(&self) -> impl Iterator<Item = &ObservedRoute> {
        self.cluster.all_routes().filter(|observed| !self.unread.contains(&observed.kind))
    }

    fn has_unread_route_beside(&self, object: &ObjectMeta) -> bool {
        let prefix = format!("{}/", object.namespace.as_deref().unwrap_or_default());
        self.unread
            .iter()
            .any(|kind| self.cluster.routes(*kind).table.with_prefix(prefix.clone()).next().is_some())
    }

    /// Reports the clouds' classes, and returns those that the hub's assignment does not have yet.
    fn check_cloud_classes(&self, findings: &mut Findings) -> BTreeSet<String> {
        let Some(classes) = &self.cluster.classes else { return BTreeSet::new() };
        let mut clouds = controller::cloud_classes(&Vec::from_iter(classes.values().map(Arc::as_ref)));
        findings.report.cloud_classes = Some(clouds.clone());
        clouds.retain(|class| !self.assignment.scope.is_cloud_class(class));
        clouds
    }

    /// Adds one host's report and actions to `findings`, and returns whether the host may be added to the
    /// route now. The key has to be copied first, so that HTTPS works at once.
    fn check_host(
        &self,
        observed: &ObservedRoute,
        managed: &Managed,
        rules: &Rules<'_>,
        findings: &mut Findings,
    ) -> bool {
        let Managed { claim: claim @ Claim { host, .. }, placement, route, .. } = managed;
        let (grant, terms) = (self.desired.grants.get(placement), self.desired.terms.get(placement));
        let copy = self.cluster.keys.get(placement);
        let verified = terms.map_or(&[][..], |terms| &terms.custom_hosts);
        let foreign_rules = if route.mention {
            Vec::new()
        } else {
            rules.foreign(&route.namespace, host.as_str(), route.custom_hosts.iter().chain(verified))
        };
        // The hub may have granted the key before it learnt of a foreign rule, so check for one here too.
        let is_contested =
            foreign_rules.iter().any(|rule| rule.contests(host, |name| verified.contains(name)));
        let granted = if let Some(Grant::Granted(key)) = grant { key.as_ref() } else { None };
        let is_current = copy.zip(granted).is_some_and(|(copy, key)| copy.digest == key.digest());
        if let Some(key) = granted
            && claim.certificate
            && !is_current
            && (!is_contested || terms.is_some_and(|terms| terms.is_last_resort))
        {
            findings.actions.push(Action::WriteKey { placement: placement.clone(), key: key.clone() });
        }
        let (is_usable, until) = match copy {
            // What the hub hands out is valid by the hub's clock, so a wrong clock here cannot take it out of DNS.
            Some(copy) if !is_current => copy.is_usable(granted.map(Arc::as_ref), self.now),
            _ => (is_current, None),
        };
        findings.next_expiry = findings.next_expiry.into_iter().chain(until).min();
        let copy = copy.filter(|_| is_usable);
        let (key, complaint) = match (grant, self.errors.get(&Subject::Key(placement.clone()))) {
            (Some(Grant::Refused(cause)), _) => (
                if claim.certificate { KeyState::Withheld } else { route.key },
                Some((HOST_REFUSED, cause.clone())),
            ),
            _ if !claim.certificate => (KeyState::NotNeeded, None),
            (_, Some(ActionError::Foreign)) => {
                let message = format!(
                    "the Secret {host} is not fleetgate's and will not be overwritten, so this cluster is not \
                     published. Delete or rename that Secret"
                );
                (KeyState::Foreign, Some((KEY_NOT_COPIED, message)))
            }
            (_, Some(ActionError::Refused(cause))) => (
                if copy.is_some() { KeyState::Copied } else { KeyState::Failed },
                Some((KEY_NOT_COPIED, format!("cannot write the Secret {host}: {cause}"))),
            ),
            _ if copy.is_some() => (KeyState::Copied, None),
            _ => (KeyState::Pending, None),
        };
        findings.actions.extend(complaint.map(|(reason, message)| warning(observed, reason, message)));
        let notices = self.desired.notices.get(placement).into_iter().flatten();
        findings.actions.extend(notices.map(|notice| warning(observed, "CustomHostPending", notice.clone())));
        let namespace_terminating = self.cluster.terminating.get(&route.namespace).is_some();
        let key_digest = copy.filter(|_| key == KeyState::Copied).map(|copy| copy.digest.clone());
        let is_granted = matches!(grant, Some(Grant::Granted(_)));
        let unrefused = foreign_rules.iter().filter(|_| is_granted);
        findings.actions.extend(unrefused.map(|rule| warning(observed, FOREIGN_RULE, rule.to_string())));
        let mut route = Route { key, key_digest, namespace_terminating, foreign_rules, ..route.clone() };
        findings
            .actions
            .extend(route.tls_problem.clone().map(|problem| warning(observed, TLS_NOT_SERVED, problem)));
        custom_hosts::check(observed, host, verified, rules, &mut route, findings);
        if route.live && key == KeyState::Copied {
            self.check_companion(observed, managed, &mut route, findings);
        }
        self.endpoints.judge(&managed.backends, &mut route);
        let may_move = self.check_attachment(observed, managed, verified, &mut route, findings);
        findings.report.routes.push(route);
        may_move && is_granted && matches!(key, KeyState::Copied | KeyState::NotNeeded)
    }
}

pub(super) fn warning(observed: &ObservedRoute, reason: &'static str, message: String) -> Action {
    Action::Warn { kind: observed.kind, route: observed.seen.clone(), reason, message }
}
