//! What a controller's conditions say of the generation that an object has now.

use serde::Deserialize;

use crate::kubernetes::client::shortened;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    pub(crate) r#type: String,
    pub(crate) status: String,
    pub(crate) reason: String,
    message: String,
    observed_generation: Option<i64>,
}

/// Ordered so that `max` gives the answer that counts, of several for one parent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    /// The controller has not set the condition.
    Unsaid,
    /// The condition is about an older generation.
    Outdated,
    /// With the condition's reason and message.
    Fails(String),
    Holds,
}

impl Condition {
    pub(crate) fn is_of(&self, generation: Option<i64>) -> bool {
        self.observed_generation.is_none_or(|seen| Some(seen) >= generation)
    }

    pub(crate) fn words(&self) -> String {
        match self.message.trim().trim_end_matches('.') {
            "" => shortened(&self.reason),
            message => shortened(&format!("{}: {message}", self.reason)),
        }
    }
}

/// Whether the condition `needed` is true, and none of `vetoes` is false.
pub(crate) fn verdict(
    conditions: &[Condition],
    generation: Option<i64>,
    needed: &str,
    vetoes: &[&str],
) -> Verdict {
    let is_current = |it: &&Condition| it.is_of(generation);
    let of_type = |kind: &str| conditions.iter().find(|it| it.r#type == kind);
    let mut current = vetoes.iter().chain([&needed]).filter_map(|kind| of_type(kind)).filter(is_current);
    match (current.find(|it| it.status == "False"), of_type(needed)) {
        (Some(failing), _) => Verdict::Fails(failing.words()),
        (None, Some(condition)) if !is_current(&condition) => Verdict::Outdated,
        (None, Some(condition)) if condition.status == "True" => Verdict::Holds,
        (None, _) => Verdict::Unsaid,
    }
}
