//! Whether a listener serves one host of one route, and if not, why.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{
    Cache, Needs,
    objects::{Found, Wanted},
};
use crate::{
    annotation::LISTENERS,
    gateway::{
        Mode,
        attachment::Attachment,
        conditions::Verdict,
        listeners::Listener,
        own::{self, Holder},
    },
    protocol::Grant,
    route::{Cause, KeyState, Route},
    sync::{
        action::{ActionError, Subject},
        diff::Diff,
        observed_route::{Managed, ObservedRoute},
    },
};

const NOT_ACCEPTED: &str = "NotAccepted";
const NO_LISTENER: &str = "NoListener";
const MODE_NOT_SUPPORTED: &str = "ModeNotSupported";
const SHARED_LISTENER: &str = "SharedListener";
const UNMERGED: &str = "its controller gives each Gateway an address of its own";

/// Why a route is not known to be served.
pub(super) struct Unattached {
    pub(super) cause: Cause,
    /// A status is of an older generation, so what was found before still counts.
    pub(super) is_silent: bool,
}

fn unattached(reason: &str, message: String) -> Unattached {
    Unattached { cause: Cause::new(reason, message), is_silent: false }
}

/// Fails unless the verdict holds. `failing` makes the message for a refusal, and `awaited` is what the controller has
/// yet to do.
fn require(
    verdict: Verdict,
    reason: &str,
    awaited: &str,
    failing: impl Fn(&str) -> String,
) -> Result<(), Unattached> {
    match verdict {
        Verdict::Holds => Ok(()),
        Verdict::Fails(words) => Err(unattached(reason, failing(&words))),
        Verdict::Unsaid | Verdict::Outdated => {
            let message = format!(
                "It is waiting for the Gateway's controller to {awaited}. If that lasts, check that controller."
            );
            Err(Unattached { is_silent: verdict == Verdict::Outdated, ..unattached(reason, message) })
        }
    }
}

/// One host of one route, under the Gateway that serves it.
pub(super) struct Case<'a> {
    pub(super) diff: &'a Diff<'a>,
    pub(super) cache: &'a Cache,
    pub(super) observed: &'a ObservedRoute,
    pub(super) attachment: &'a Attachment,
    pub(super) managed: &'a Managed,
    /// The Gateway's `namespace/name`.
    pub(super) path: &'a str,
    pub(super) gateway: &'a Found,
}

impl Case<'_> {
    pub(super) fn host(&self) -> &str {
        self.managed.claim.host.as_str()
    }

    pub(super) fn object_path(&self) -> String {
        let name = own::name(&self.diff.assignment.scope.instance, self.host(), self.path);
        format!("{}/{name}", self.observed.namespace())
    }

    fn is_on(&self, attachment: &Attachment, namespace: &str, listener: &Listener) -> bool {
        attachment.is_on(self.path, listener, self.cache.tenant(self.gateway, namespace))
    }

    fn answer_of(&self, holder: Holder, path: &str) -> Verdict {
        let controller = self.cache.class_of(self.gateway).map(|class| class.controller.as_str());
        self.attachment.accepted_by(holder, path, controller)
    }

    /// Whether the route's own Gateway takes it, by its listeners' rules and then by its controller's word.
    fn verdict(&self) -> Verdict {
        let mut listeners = self.gateway.spec.listeners.iter();
        if listeners.any(|it| self.is_on(self.attachment, self.observed.namespace(), it)) {
            return self.answer_of(Holder::Gateway, self.path);
        }
        Verdict::Fails(
            "no listener that it names admits its namespace, its kind and one of its hostnames".into(),
        )
    }

    pub(super) fn accepted(&self) -> Result<(), Unattached> {
        require(self.verdict(), NOT_ACCEPTED, "accept it", |words| {
            format!(
                "The Gateway {} refuses it ({words}). Check parentRefs and hostnames, or ask the Gateway's owner about \
                 allowedRoutes and whether its listeners are programmed.",
                self.path
            )
        })
    }

    /// Whether the route takes a custom host that no listener brings it.
    pub(super) fn lacks_listener_for(&self, name: &str, mode: Mode) -> bool {
        let listeners = || self.gateway.spec.listeners.iter();
        let is_ours_to_serve =
            mode != Mode::External && !listeners().any(|it| it.hostname.as_deref() == Some(name));
        self.attachment.covers(name)
            && !is_ours_to_serve
            && !listeners()
                .any(|it| it.covers(name) && self.is_on(self.attachment, self.observed.namespace(), it))
    }

    /// The mode `External`.
    pub(super) fn on_own_listener(&self, route: &mut Route) -> Result<(), Unattached> {
        let (host, path) = (self.host(), self.path);
        let listeners = self.gateway.spec.listeners.iter().zip(&self.gateway.programmed);
        let covering =
            listeners.filter(|(it, _)| it.covers(host) && self.is_on(self.attachment, &route.namespace, it));
        let Some((listener, programmed)) =
            covering.max_by_key(|(it, programmed)| (it.has_tls(), *programmed))
        else {
            let message = format!(
                "No listener of the Gateway {path} that it is attached to covers {host}. Name one that does in parentRefs, \
                 or ask the Gateway's owner for one."
            );
            return Err(unattached(NO_LISTENER, message));
        };
        if let Some(check) = route.health.as_mut().filter(|check| !listener.has_tls() && check.port == 443) {
            check.or_port_80 = true;
        }
        let is_rival = |other: &&ObservedRoute| {
            !other.rule_hosts.iter().any(|name| name == host)
                && other.wanted.as_ref().is_none_or(|it| it.claim.host != self.managed.claim.host)
                && other
                    .attachment
                    .as_ref()
                    .is_some_and(|it| it.covers(host) && self.is_on(it, other.namespace(), listener))
        };
        let takes_other_names = self.observed.matches_any_host && listener.hostname.as_deref() != Some(host);
        if takes_other_names && self.diff.gateway_index.catch_alls.iter().any(is_rival) {
            let message = format!(
                "Another route with no hostnames or a wildcard is on its listener, and could get its requests. List {host} in hostnames."
            );
            return Err(unattached(SHARED_LISTENER, message));
        }
        require(programmed.clone(), NO_LISTENER, "program its listener", |words| {
            format!(
                "The listener {} of the Gateway {path} is not programmed ({words}). Tell its owner.",
                listener.name
            )
        })
    }

    /// The modes `ListenerSet` and `Gateway`.
    pub(super) fn on_our_listener(
        &self,
        object @ (holder, path): &(Holder, String),
        verified: &[String],
        route: &Route,
        needs: &mut Needs,
    ) -> Result<(), Unattached> {
        let (accepted, kind) = (self.accepted(), holder.kind());
        if matches!(self.verdict(), Verdict::Fails(_)) {
            return accepted;
        }
        let tenant = self.cache.tenant(self.gateway, &route.namespace);
        let model = self.attachment.model(self.path, &self.gateway.spec, tenant).ok_or_else(|| {
            let message = format!(
                "No HTTPS listener of the Gateway {} admits it. Ask its owner about allowedRoutes.",
                self.path
            );
            unattached(NOT_ACCEPTED, message)
        })?;
        if matches!(self.diff.desired.grants.get(&self.managed.placement), Some(Grant::Refused(_))) {
            return Err(unattached(NO_LISTENER, "The hub does not give it the host.".into()));
        }
        if self.observed.stale {
            needs.kept.extend(self.attachment.ours.iter().filter(|it| *it != object).cloned());
        }
        self.supported(*holder)?;
        if !self.cache.holder(*holder).is_readable() {
            needs.kept.insert(object.clone());
            let message = format!("The hub cannot read this cluster's {kind}s. Tell the hub's operator.");
            return Err(Unattached { is_silent: true, ..unattached(NO_LISTENER, message) });
        }
        let found = self.cache.get(*holder, path).filter(|found| found.is_ours);
        let is_unmerged = self.diff.gateway_index.unmerged.contains(&self.gateway.spec.gateway_class_name);
        if *holder == Holder::Gateway && found.is_none() && is_unmerged {
            // Each would be one more load balancer.
            return Err(self.unsupported(UNMERGED, "ListenerSet"));
        }
        // An existing listener stays, even if the key is lost or the controller has not accepted the route yet.
        if found.is_some() || (accepted.is_ok() && route.key == KeyState::Copied) {
            self.want(object, &model, verified, needs);
        }
        accepted?;

        let name = own::listener_name(&model, self.host());
        let programmed = found.and_then(|found| {
            found.spec.listeners.iter().zip(&found.programmed).find(|(listener, _)| listener.name == name)
        });
        let (Some(found), Some((_, programmed))) = (found, programmed) else {
            let message = match self.diff.errors.get(&Subject::Listeners(*holder, path.clone())) {
                Some(ActionError::Refused(cause)) => format!("The {kind} {path} cannot be written: {cause}."),
                Some(ActionError::Foreign) => {
                    format!("The {kind} {path} is not fleetgate's. Delete or rename it.")
                }
                _ => format!("It is waiting for its {kind} to be made."),
            };
            return Err(unattached(NO_LISTENER, message));
        };
        require(programmed.clone(), NO_LISTENER, &format!("program the {kind} {path}"), |words| {
            let remedy = match holder {
                Holder::Gateway => "has an HTTPS listener on the controller's own TLS port",
                Holder::ListenerSet => "admits this namespace in allowedListeners",
            };
            format!(
                "The {kind} {path} is not programmed ({words}). Check that the Gateway {} {remedy}.",
                self.path
            )
        })?;
        let is_merged = found.addresses.iter().any(|address| self.gateway.addresses.contains(address));
        if *holder == Holder::Gateway
            && !is_merged
            && !found.addresses.is_empty()
            && !route.addresses.is_empty()
        {
            return Err(self.unsupported(UNMERGED, "ListenerSet"));
        }
        // Until it is adopted the route has no such parent, which `live` says.
        let answer = if route.live { self.answer_of(*holder, path) } else { Verdict::Holds };
        require(answer, NOT_ACCEPTED, &format!("accept it for the {kind} {path}"), |words| {
            format!("The {kind} {path} refuses it ({words}). Check for another route with this host.")
        })
    }

    fn supported(&self, holder: Holder) -> Result<(), Unattached> {
        match holder {
            Holder::ListenerSet if self.cache.holder(holder).is_absent => {
                Err(self.unsupported("the cluster has no CRD for ListenerSets", "Gateway"))
            }
            Holder::ListenerSet
                if self.cache.class_of(self.gateway).is_some_and(|it| it.lacks_listener_sets) =>
            {
                Err(self.unsupported("its GatewayClass does not list the feature ListenerSet", "Gateway"))
            }
            Holder::Gateway if self.gateway.spec.checks_client_certificates() => Err(self.unsupported(
                "it checks client certificates, which a second Gateway would not",
                "ListenerSet",
            )),
            _ => Ok(()),
        }
    }

    fn unsupported(&self, cause: &str, other: &str) -> Unattached {
        let message = format!(
            "The mode of the Gateway {} cannot work, since {cause}. Ask its owner to set {LISTENERS} to {other} or External.",
            self.path
        );
        unattached(MODE_NOT_SUPPORTED, message)
    }

    fn want(&self, object: &(Holder, String), model: &Listener, verified: &[String], needs: &mut Needs) {
        let new = || Wanted { spec: own::spec(object.0, self.path, &self.gateway.spec), owners: Vec::new() };
        let Wanted { spec, owners } = needs.wanted.entry(object.clone()).or_insert_with(new);
        let (kind, key) = (self.observed.kind, self.diff.cluster.keys.get(&self.managed.placement));
        // A name that the Gateway has a listener for is served there, and a second one would conflict.
        let is_free = |name: &String| {
            let mut listeners = self.gateway.spec.listeners.iter();
            !listeners.any(|it| it.port == model.port && it.hostname.as_ref() == Some(name))
        };
        let custom = verified.iter().filter(|name| {
            self.attachment.covers(name) && key.is_some_and(|key| key.covers(name)) && is_free(name)
        });
        for hostname in std::iter::once(self.host()).chain(custom.map(String::as_str)) {
            own::add_listener(spec, model, hostname, self.host(), kind);
        }
        owners.push(OwnerReference {
            api_version: kind.resource().api_version,
            kind: kind.to_string(),
            name: self.observed.name().into(),
            uid: self.observed.seen.uid.clone().unwrap_or_default(),
            ..OwnerReference::default()
        });
    }
}
