use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a condition says, without its type and time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Finding {
    pub fn yes(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: true, reason, message: message.into() }
    }

    pub fn no(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: false, reason, message: message.into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == kind)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }

    pub fn holds(&self, kind: &str) -> bool {
        self.get(kind).is_some_and(|condition| condition.status == "True")
    }

    /// Sets a condition. `lastTransitionTime` changes only with the status, so setting the same again changes nothing.
    pub fn set(&mut self, kind: &str, finding: &Finding, now: Timestamp) {
        self.set_parts(kind, finding.holds, finding.reason, &finding.message, now);
    }

    /// Like [`Self::set`], for a reason that another process has given.
    pub fn set_parts(&mut self, kind: &str, holds: bool, reason: &str, message: &str, now: Timestamp) {
        let status = if holds { "True" } else { "False" };
        let unchanged = self.get(kind).filter(|known| known.status == status);
        let condition = Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            last_transition_time: unchanged.map_or(Time(now), |known| known.last_transition_time.clone()),
            observed_generation: None,
        };
        match self.0.iter_mut().find(|known| known.type_ == kind) {
            Some(known) => *known = condition,
            None => self.0.push(condition),
        }
    }

    /// Sets the condition, or removes it if `finding` is `None`.
    pub fn put(&mut self, kind: &str, finding: Option<Finding>, now: Timestamp) {
        match finding {
            Some(finding) => self.set(kind, &finding, now),
            None => self.remove(kind),
        }
    }

    pub fn remove(&mut self, kind: &str) {
        self.0.retain(|condition| condition.type_ != kind);
    }
}
