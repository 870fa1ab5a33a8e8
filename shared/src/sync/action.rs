//! The writes that one cluster can need.

use std::sync::Arc;

use futures::FutureExt;
use kube::{Client, api::ObjectMeta};

use super::{
    Assignment, Update,
    admission_policy::{self, Part, Version},
    adoption, companions,
    gateways::objects::{self, Wanted},
    key_copies,
    observed_route::ObservedRoute,
    webhooks,
};
use crate::{
    gateway::own::Holder,
    host_naming::Host,
    kubernetes::{
        client, event,
        table::{Change, Row},
    },
    protocol::KeyPair,
    route_type::RouteType,
    webhook::{Configuration, Kind},
    with_kind,
};

#[derive(Clone, Debug)]
pub(super) enum Action {
    ApplyWebhook { wanted: Arc<Configuration>, seen: Option<ObjectMeta> },
    RemoveWebhook { kind: Kind, seen: ObjectMeta },
    WritePolicy { part: Part, version: Version, seen: Option<ObjectMeta> },
    RemovePolicy { part: Part, version: Version, seen: ObjectMeta },
    WriteKey { placement: String, key: Arc<KeyPair> },
    RemoveKey { placement: String, copy: ObjectMeta },
    Adopt { kind: RouteType, path: String, route: ObjectMeta, has_failed: bool },
    WriteCompanion { path: String, source: ObjectMeta, host: Host },
    RemoveCompanion { path: String, seen: ObjectMeta },
    WriteListeners { holder: Holder, path: String, wanted: Box<Wanted> },
    RemoveListeners { holder: Holder, path: String, seen: ObjectMeta },
    Warn { kind: RouteType, route: ObjectMeta, reason: &'static str, message: String },
}

/// The object that an action writes. Only one action runs at a time for each subject.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    /// Includes the revision, so that an error from one revision is not reported for the next.
    Webhook {
        kind: Kind,
        name: String,
        revision: Option<String>,
    },
    Policy(Part),
    Key(String),
    Route(RouteType, String),
    Listeners(Holder, String),
    ManagedHost(String),
    Warning {
        uid: Option<String>,
        message: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum ActionError {
    /// The object has our name but is someone else's.
    Foreign,
    Refused(String),
    /// The cluster cannot take the write now: a 401, 429 or 503, for example, or a timeout.
    Unavailable(String),
    /// A route was patched, and the webhook was not called or left it as it was.
    Unmutated,
    /// A route was mutated, and something else in the cluster changed the result.
    Undone,
    /// A conflict or the like, from a cache that was behind. The write is retried, and the user is not told.
    Transient,
}

impl ActionError {
    /// The write succeeded, but a webhook or policy of the cluster has changed what was stored.
    pub(super) fn changed_as_written() -> Self {
        Self::Refused("the cluster changes it as it is written".into())
    }
}

impl From<kube::Error> for ActionError {
    fn from(error: kube::Error) -> Self {
        match client::status_code(&error) {
            Some(400 | 403 | 413 | 422 | 500) => Self::Refused(client::explain(&error)),
            Some(404 | 409) => Self::Transient,
            _ if client::explain(&error) == client::NOT_LEADING => Self::Transient,
            _ => Self::Unavailable(client::shortened(&client::explain(&error))),
        }
    }
}

impl Subject {
    pub(super) fn webhook(wanted: &Configuration) -> Self {
        Self::Webhook {
            kind: wanted.kind,
            name: wanted.name().into(),
            revision: wanted.revision().map(Into::into),
        }
    }
}

impl Action {
    pub(super) fn subject(&self) -> Subject {
        match self {
            Self::ApplyWebhook { wanted, .. } => Subject::webhook(wanted),
            Self::RemoveWebhook { kind, seen } => {
                Subject::Webhook { kind: *kind, name: seen.name.clone().unwrap_or_default(), revision: None }
            }
            Self::WritePolicy { part, .. } | Self::RemovePolicy { part, .. } => Subject::Policy(*part),
            Self::WriteKey { placement, .. } | Self::RemoveKey { placement, .. } => {
                Subject::Key(placement.clone())
            }
            Self::Adopt { kind, path, .. } => Subject::Route(*kind, path.clone()),
            Self::WriteCompanion { path, .. } | Self::RemoveCompanion { path, .. } => {
                Subject::Route(RouteType::Ingress, path.clone())
            }
            Self::WriteListeners { holder, path, .. } | Self::RemoveListeners { holder, path, .. } => {
                Subject::Listeners(*holder, path.clone())
            }
            Self::Warn { route, message, .. } => {
                Subject::Warning { uid: route.uid.clone(), message: message.clone() }
            }
        }
    }

    pub(super) async fn run(
        self,
        client: &Client,
        assignment: &Assignment,
    ) -> Result<Option<Update>, ActionError> {
        Ok(Some(match self {
            Self::ApplyWebhook { wanted, seen } => {
                let stored = webhooks::apply(client, assignment, &wanted, seen.as_ref()).await?;
                tracing::info!(kind = ?wanted.kind, name = wanted.name(), "webhook configuration written");
                Update::Webhook(wanted.kind, Change::Answered(stored))
            }
            Self::RemoveWebhook { kind, seen } => {
                webhooks::remove(client, kind, &seen).await?;
                tracing::info!(?kind, name = seen.name, "webhook configuration removed");
                Update::Webhook(kind, Change::Answered(Row::new(&seen, None)))
            }
            Self::WritePolicy { part, version, seen } => {
                Update::Policy(admission_policy::write(client, assignment, part, version, seen).await?)
            }
            Self::RemovePolicy { part, version, seen } => {
                Update::Policy(admission_policy::remove(client, part, version, &seen).await?)
            }
            Self::WriteKey { placement, key } => {
                Update::Key(Change::Answered(key_copies::write(client, assignment, &placement, &key).await?))
            }
            Self::RemoveKey { copy, .. } => {
                key_copies::remove(client, &copy).await?;
                Update::Key(Change::Answered(Row::new(&copy, None)))
            }
            Self::Adopt { kind, route, has_failed, .. } => Update::answered(
                kind,
                with_kind!(kind, K => adoption::adopt::<K>(client, assignment, kind, &route, has_failed).boxed().await?),
            ),
            Self::WriteCompanion { source, host, .. } => {
                let stored = companions::write(client, assignment, &source, &host).await?;
                Update::answered(RouteType::Ingress, ObservedRoute::row(assignment, &stored))
            }
            Self::RemoveCompanion { seen, .. } => {
                companions::remove(client, &seen).await?;
                Update::answered(RouteType::Ingress, Row::new(&seen, None))
            }
            Self::WriteListeners { holder, path, wanted } => {
                Update::Gateways(objects::write(client, assignment, holder, &path, *wanted).boxed().await?)
            }
            Self::RemoveListeners { holder, seen, .. } => {
                Update::Gateways(objects::remove(client, holder, &seen).await?)
            }
            Self::Warn { kind, route, reason, message } => {
                event::warn(client, event::about_one_of(kind.resource(), &route), reason, &message).await?;
                return Ok(None);
            }
        }))
    }
}
