//! Which objects a request's URL means.

use std::collections::HashMap;

use axum::{extract::Query, http::Uri};
use fleetgate_local_setup::resource::{
    ENDPOINT_SLICES, EVENTS, INGRESS_CLASSES, INGRESSES, MANAGED_HOSTS, MUTATING_WEBHOOKS, NAMESPACES,
    Resource, SECRETS, SERVICES, VALIDATING_WEBHOOKS,
};
use serde_json::Value;

use crate::refusal::Refusal;

/// Any other path is a 404, which is also what the hub's discovery of optional APIs gets from a real server.
const SERVED: [Resource; 10] = [
    ENDPOINT_SLICES,
    EVENTS,
    INGRESSES,
    INGRESS_CLASSES,
    MANAGED_HOSTS,
    MUTATING_WEBHOOKS,
    NAMESPACES,
    SECRETS,
    SERVICES,
    VALIDATING_WEBHOOKS,
];

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) resource: Resource,
    /// Empty for a cluster-scoped kind, and across namespaces.
    pub(crate) namespace: String,
    /// Empty for a collection.
    pub(crate) name: String,
    pub(crate) is_status: bool,
    query: HashMap<String, String>,
}

impl Target {
    pub(crate) fn of(uri: &Uri) -> Result<Self, Refusal> {
        let Query(query) = Query::try_from_uri(uri).map_err(Refusal::bad_request)?;
        let path = uri.path().strip_prefix("/apis/").or(uri.path().strip_prefix("/api/")).unwrap_or_default();
        let found = SERVED.into_iter().find_map(|resource| {
            let parts: Vec<&str> = path.strip_prefix(resource.api_version)?.split('/').collect();
            let (namespace, rest) = match &parts[..] {
                ["", "namespaces", namespace, plural, rest @ ..] if *plural == resource.plural => {
                    (*namespace, rest)
                }
                ["", plural, rest @ ..] if *plural == resource.plural => ("", rest),
                _ => return None,
            };
            let (name, is_status) = match rest {
                [] => ("", false),
                [name] => (*name, false),
                [name, "status"] => (*name, true),
                _ => return None,
            };
            Some((resource, namespace.into(), name.into(), is_status))
        });
        let (resource, namespace, name, is_status) = found.ok_or_else(|| Refusal::not_found(uri.path()))?;
        Ok(Self { resource, namespace, name, is_status, query })
    }

    /// Empty if the query lacks it.
    pub(crate) fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        !self.parameter("dryRun").is_empty()
    }

    /// Whether a list or watch includes the object. The hub's selectors only ask for equality.
    pub(crate) fn selects(&self, object: &Value) -> bool {
        let terms = |selector| {
            let terms = self.parameter(selector).split(',').filter(|term| !term.is_empty());
            terms.map(|term| term.split_once('=').unwrap_or((term, "")))
        };
        (self.namespace.is_empty() || object["metadata"]["namespace"] == self.namespace)
            && terms("labelSelector").all(|(label, value)| object["metadata"]["labels"][label] == value)
            && terms("fieldSelector")
                .all(|(path, value)| path.split('.').fold(object, |at, key| &at[key]) == value)
    }
}
