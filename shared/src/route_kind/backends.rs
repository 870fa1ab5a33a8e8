//! Which Services a route's host depends on, and whether that leaves it able to serve.

use std::collections::BTreeSet;

use super::{Refusal, RouteKind};
use crate::{annotation::HEALTH_ENDPOINTS, steering::NoEndpoints};

/// The most Services that a message names.
const MAX_NAMED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Any,
    All,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ServiceState {
    /// It has a ready endpoint, or is an ExternalName Service, which cannot be judged.
    Up,
    NoReadyEndpoint,
    Missing,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Up,
    Down(NoEndpoints),
    /// It depends on a Service that has not been read yet.
    Unknown,
}

/// The Services behind one host of a route. A route without any is always up.
#[derive(Clone, Debug, Default)]
pub(crate) struct Backends {
    /// As `namespace/name`.
    pub(crate) services: Vec<String>,
    needs_all: bool,
}

pub(crate) fn mode(route: &impl RouteKind) -> Result<Mode, Refusal> {
    match route.typed(HEALTH_ENDPOINTS).as_deref() {
        None | Some("any") => Ok(Mode::Any),
        Some("all") => Ok(Mode::All),
        Some("off") => Ok(Mode::Off),
        // YAML 1.1 reads a bare `off` as false.
        Some(_) => {
            Err(Refusal::annotation(route, HEALTH_ENDPOINTS, "use \"any\", \"all\" or \"off\", in quotes"))
        }
    }
}

impl Backends {
    pub(crate) fn of(route: &impl RouteKind, host: &str) -> Self {
        let (mode, services) = (mode(route).unwrap_or(Mode::Any), route.backends(host));
        if mode == Mode::Off || (mode == Mode::Any && services.contains(&None)) {
            return Self::default();
        }
        let services = BTreeSet::from_iter(services.into_iter().flatten()).into_iter().collect();
        Self { services, needs_all: mode == Mode::All }
    }

    pub(crate) fn judge(&self, state: impl Fn(&str) -> Option<ServiceState>) -> Verdict {
        let states = || self.services.iter().map(|path| (path, state(path)));
        let causes = states().filter_map(|(path, state)| {
            let name = path.rsplit('/').next().unwrap_or_default();
            match state? {
                ServiceState::Up => None,
                ServiceState::NoReadyEndpoint => Some(format!("the Service {name} has no ready endpoint")),
                ServiceState::Missing => Some(format!("the Service {name} does not exist")),
            }
        });
        let has = |wanted: Option<ServiceState>| states().any(|(_, state)| state == wanted);
        if !self.needs_all && has(Some(ServiceState::Up)) {
            return Verdict::Up;
        }
        let causes: Vec<String> = causes.take(MAX_NAMED).collect();
        if has(None) && (!self.needs_all || causes.is_empty()) {
            Verdict::Unknown
        } else if causes.is_empty() {
            Verdict::Up
        } else {
            Verdict::Down(NoEndpoints { cause: causes.join(", "), needs_all: self.needs_all })
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::ingress::Ingress;

    /// Each backend is named after its state.
    fn verdict(mode: &str, backends: &[&str]) -> String {
        let backend = |name: &str| match name {
            "bucket" => json!({"resource": {"kind": "Bucket", "name": "missing"}}),
            "redirect" => json!({"service": {"name": "missing", "port": {"name": "use-annotation"}}}),
            _ => json!({"service": {"name": name, "port": {"number": 80}}}),
        };
        let rule = |host: &str, backends: &[&str]| {
            let paths: Vec<Value> = backends.iter().map(|name| json!({"backend": backend(name)})).collect();
            json!({"host": host, "http": {"paths": paths}})
        };
        let ingress: Ingress = serde_json::from_value(json!({
            "metadata": {"namespace": "shop", "annotations": {HEALTH_ENDPOINTS: mode}},
            "spec": {
                "defaultBackend": backend("missing-default"),
                "rules": [rule("other.test", &["up"]), rule("shop.test", backends)],
            },
        }))
        .unwrap();
        let state = |path: &str| match path {
            "shop/up" => Some(ServiceState::Up),
            "shop/empty" => Some(ServiceState::NoReadyEndpoint),
            "shop/unread" => None,
            _ => Some(ServiceState::Missing),
        };
        match Backends::of(&ingress, "shop.test").judge(state) {
            Verdict::Down(down) => down.cause,
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn only_the_hosts_own_backends_count_and_one_that_cannot_be_judged_is_up() {
        const EMPTY: &str = "the Service empty has no ready endpoint";
        for (backends, any, all) in [
            (&["up"][..], "Up", "Up"),
            (&["empty", "empty"], EMPTY, EMPTY),
            (&["up", "empty"], "Up", EMPTY),
            (&["up", "missing"], "Up", "the Service missing does not exist"),
            (&["bucket", "empty"], "Up", EMPTY),
            (&["redirect"], "Up", "Up"),
            (&["unread", "empty"], "Unknown", EMPTY),
            (&["unread", "up"], "Up", "Unknown"),
        ] {
            assert_eq!(
                [" Any", "ALL", "off"].map(|mode| verdict(mode, backends)),
                [any, all, "Up"],
                "{backends:?}"
            );
        }
        assert_eq!(verdict("any", &[]), "the Service missing-default does not exist");
    }
}
