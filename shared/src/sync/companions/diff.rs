//! The part of a diff that concerns companions.

use std::{collections::HashSet, sync::Arc};

use crate::{
    ingress::controller,
    reason::TLS_NOT_SERVED,
    route::Route,
    route_kind::companion::{Found, Need},
    route_type::RouteType::Ingress,
    sync::{
        action::{Action, ActionError, Subject},
        diff::{Diff, Findings, warning},
        observed_route::{Managed, ObservedRoute},
    },
};

impl Diff<'_> {
    /// Writes the companion if one is needed, and sets `tls_problem` while the controller cannot serve the
    /// certificate. `route` must already have its rule and its key.
    pub(in crate::sync) fn check_companion(
        &self,
        observed: &ObservedRoute,
        managed: &Managed,
        route: &mut Route,
        findings: &mut Findings,
    ) {
        let (Some(wanted), Some(path)) = (&managed.companion, managed.companion_path()) else { return };
        let (need, found) = (self.need(managed), self.found_companion(&path));
        let mut lasting = |problem: String| {
            findings.actions.push(warning(observed, TLS_NOT_SERVED, problem.clone()));
            Some(problem)
        };
        route.tls_problem = match (&need, self.errors.get(&Subject::Route(Ingress, path.clone()))) {
            (Need::Nothing, _) => return,
            (Need::Impossible(cause), _) => {
                route.tls_problem = lasting(cause.clone());
                return;
            }
            (_, Some(ActionError::Refused(cause))) => lasting(format!(
                "its controller needs a second Ingress for TLS, which cannot be written: {cause}"
            )),
            (_, Some(ActionError::Foreign)) => {
                lasting(format!("the Ingress {path} is not fleetgate's; delete or rename it"))
            }
            _ => match found.filter(|found| found.serves) {
                None => Some("a second Ingress for TLS is being made".into()),
                Some(_) if need == Need::Companion => None,
                Some(found) if found.addresses.is_empty() => {
                    Some(format!("the Ingress {path}, which serves its TLS, has no address yet"))
                }
                Some(_) => None,
            },
        };
        if let Some(found) =
            found.filter(|found| need == Need::CompanionWithAddress && !found.addresses.is_empty())
        {
            route.addresses.clone_from(&found.addresses);
        }
        if found.is_none_or(|found| found.revision != wanted.revision) {
            let (source, host) = (observed.seen.clone(), managed.claim.host.clone());
            findings.actions.push(Action::WriteCompanion { path, source, host });
        }
    }

    pub(in crate::sync) fn check_spare_companions(&self, findings: &mut Findings) {
        let managed = self.cluster.routes(Ingress).table.values().flat_map(|observed| observed.managed());
        let needed: HashSet<String> = managed
            .filter(|managed| matches!(self.need(managed), Need::Companion | Need::CompanionWithAddress))
            .filter_map(Managed::companion_path)
            .collect();
        for (path, observed) in self.cluster.routes(Ingress).table.iter() {
            if observed.companion.is_some() && !needed.contains(path) {
                findings
                    .actions
                    .push(Action::RemoveCompanion { path: path.into(), seen: observed.seen.clone() });
            }
        }
    }

    fn need(&self, managed: &Managed) -> Need {
        let (Some(wanted), Some(path)) = (&managed.companion, managed.companion_path()) else {
            return Need::Nothing;
        };
        match &self.cluster.classes {
            Some(classes) => {
                controller::need(&Vec::from_iter(classes.values().map(Arc::as_ref)), wanted.class.as_deref())
            }
            // The classes cannot be read, so keep a companion that exists and create no new one.
            None => match self.found_companion(&path) {
                Some(found) if found.addresses.is_empty() => Need::Companion,
                Some(_) => Need::CompanionWithAddress,
                None => Need::Nothing,
            },
        }
    }

    fn found_companion(&self, path: &str) -> Option<&Found> {
        self.cluster.routes(Ingress).table.get(path)?.companion.as_ref()
    }
}
