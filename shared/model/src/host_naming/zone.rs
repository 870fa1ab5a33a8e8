//! The zone, which derives a host's name or checks a chosen one.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Host, MAX_HOST, MAX_LABEL, MAX_ZONE, NameError, is_label};
use crate::{digest, route_type::RouteType};

/// A domain given over to fleetgate, in lower case and without the final dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Zone(String);

impl Zone {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn default_name_server(&self) -> String {
        format!("ns.{self}")
    }

    /// Whether `name` is the zone itself or anything under it, wildcards included.
    pub fn contains(&self, name: &str) -> bool {
        name.strip_suffix(&self.0).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    }

    /// Whether `name` is a wildcard over a domain that the zone is under. In Gateway API that covers every host.
    pub fn is_under_wildcard(&self, name: &str) -> bool {
        name.strip_prefix('*').is_some_and(|parent| self.0.ends_with(parent))
    }

    /// `name` as a host, if it is the zone's own name or a plain one under it. It may be a nested zone's.
    pub fn host(&self, name: &str) -> Option<Host> {
        (self.contains(name) && name.len() <= MAX_HOST && name.split('.').all(is_label))
            .then(|| Host(name.into()))
    }

    /// Whether the host is one label under the zone, as a wildcard certificate needs it to be.
    pub fn is_parent_of(&self, host: &Host) -> bool {
        host.as_str().split_once('.').is_some_and(|(_, parent)| parent == self.0)
    }

    /// The names between a host of this zone and the zone's own name.
    pub fn hosts_above<'a>(&self, host: &'a Host) -> impl Iterator<Item = &'a str> + use<'a> {
        let (name, length) = (host.as_str(), self.0.len());
        name.match_indices('.').map(move |(dot, _)| &name[dot + 1..]).take_while(move |it| it.len() > length)
    }

    /// The host of this zone with the same first label.
    pub fn adopt(&self, host: &Host) -> Host {
        Host(format!("{}.{self}", host.label()).into())
    }

    /// `text` as a domain outside the zone, in lower case and without the final dot.
    pub fn custom_host(&self, text: &str) -> Option<String> {
        let name = text.parse::<Self>().ok()?.0;
        (name.contains('.') && !self.contains(&name)).then_some(name)
    }

    pub fn derived_host(&self, kind: RouteType, namespace: &str, name: &str) -> Host {
        self.hashed_host(namespace, name, kind.in_hash().as_slice())
    }

    /// The host of a route that is isolated in `cluster`. `name` is that of a route of the kind `derived_for`, or else a
    /// chosen label.
    pub(crate) fn isolated_host(
        &self,
        derived_for: Option<RouteType>,
        namespace: &str,
        name: &str,
        cluster: &str,
    ) -> Host {
        let mut rest = vec![cluster.as_bytes(), if derived_for.is_some() { b"derived" } else { b"chosen" }];
        rest.extend(derived_for.and_then(RouteType::in_hash));
        self.hashed_host(namespace, name, &rest)
    }

    fn hashed_host(&self, namespace: &str, name: &str, rest: &[&[u8]]) -> Host {
        let readable: String = format!("{name}-{namespace}")
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
            .take(MAX_LABEL - 1 - digest::LENGTH)
            .collect();
        let hash = digest::of(&[&[namespace.as_bytes(), name.as_bytes()], rest].concat());
        // The webhook sees a name before the API server has validated it, and a label cannot start with a hyphen.
        let readable = Some(readable.trim_matches('-')).filter(|it| !it.is_empty()).unwrap_or("route");
        Host(format!("{readable}-{hash}.{}", self.0).into())
    }
}

impl FromStr for Zone {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let text = text.trim();
        let zone = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_address =
            zone.rsplit('.').next().is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
        if is_address || zone.len() > MAX_ZONE || !zone.split('.').all(is_label) {
            return Err(NameError::Zone);
        }
        Ok(Self(zone))
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
