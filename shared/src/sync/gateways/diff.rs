//! The part of a diff that concerns Gateway API: whether a listener serves each route, and which of ours to write.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{
    Needs,
    case::{Case, Unattached},
};
use crate::{
    annotation::LISTENERS,
    gateway::{MAX_GATEWAYS, own::Holder},
    route::{Cause, Route},
    route_type::RouteType,
    sync::{
        action::Action,
        diff::{Diff, Findings, warning},
        observed_route::{Managed, ObservedRoute},
    },
};

const NO_GATEWAY: &str = "NoGateway";

impl Diff<'_> {
    /// Gives `route` its Gateway's addresses, and says why it is not served. Returns whether it may be adopted now: one
    /// that has a listener keeps it until its next one exists.
    pub(in crate::sync) fn check_attachment(
        &self,
        observed: &ObservedRoute,
        managed: &Managed,
        verified: &[String],
        route: &mut Route,
        findings: &mut Findings,
    ) -> bool {
        let Some(attachment) = observed.attachment.as_deref().filter(|_| !route.mention) else { return true };
        if route.no_endpoints.is_none() {
            route.no_endpoints.clone_from(&attachment.unresolved);
        }
        let cache = &self.cluster.gateways;
        let serving = attachment.serving.as_ref();
        let path =
            serving.map(|(path, _)| path.as_str()).or(attachment.gateways().next()).unwrap_or_default();
        let (Some(gateway), Some((_, mode))) = (cache.get(Holder::Gateway, path), serving) else {
            let message = match cache.get(Holder::Gateway, path) {
                None => format!("The Gateway {path} does not exist. Create it, or correct parentRefs."),
                Some(_) => format!(
                    "The Gateway {path} has not opted in, or is not among the first {MAX_GATEWAYS} that have. Ask its owner to set the annotation {LISTENERS}."
                ),
            };
            route.unattached = Some(Cause::new(NO_GATEWAY, message));
            return true;
        };
        route.addresses.clone_from(&gateway.addresses);
        let case = Case { diff: self, cache, observed, attachment, managed, path, gateway };
        let (outcome, may_move) = match Holder::of(*mode) {
            None => (case.accepted().and_then(|()| case.on_own_listener(route)), true),
            Some(holder) => {
                let object = (holder, case.object_path());
                let outcome = case.on_our_listener(&object, verified, route, &mut findings.listeners);
                let is_moving = attachment.ours.iter().any(|it| findings.listeners.kept.contains(it));
                (outcome, !is_moving || cache.get(holder, &object.1).is_some())
            }
        };
        for name in verified.iter().filter(|name| outcome.is_ok() && case.lacks_listener_for(name, *mode)) {
            let message = format!(
                "{name} is a verified custom host of {}, but the route is on no listener of the Gateway {path} for it; ask \
                 that Gateway's owner",
                case.host()
            );
            findings.actions.push(warning(observed, "CustomHostNotServed", message));
            route.missing_rules.extend((!route.missing_rules.contains(name)).then(|| name.clone()));
        }
        if let Err(Unattached { cause, is_silent }) = outcome {
            (route.unattached, route.awaits_status) = (Some(cause), is_silent);
        }
        may_move
    }

    pub(in crate::sync) fn check_listeners(&self, findings: &mut Findings) {
        let Needs { mut wanted, kept } = std::mem::take(&mut findings.listeners);
        let is_unread = |owner: &OwnerReference| {
            RouteType::named(&owner.kind).is_some_and(|it| self.unread.contains(&it))
        };
        for holder in Holder::BOTH {
            for (path, found) in
                self.cluster.gateways.holder(holder).table.iter().filter(|(_, it)| it.is_ours)
            {
                let object = (holder, path.to_owned());
                match wanted.get(&object) {
                    _ if found.owners.iter().any(is_unread) => drop(wanted.remove(&object)),
                    Some(it) if found.fulfils(it) => drop(wanted.remove(&object)),
                    None if !kept.contains(&object) => {
                        findings.actions.push(Action::RemoveListeners {
                            holder,
                            path: object.1,
                            seen: found.seen.clone(),
                        });
                    }
                    _ => {}
                }
            }
        }
        let writes = wanted.into_iter().map(|((holder, path), it)| Action::WriteListeners {
            holder,
            path,
            wanted: it.into(),
        });
        findings.actions.extend(writes);
    }
}
