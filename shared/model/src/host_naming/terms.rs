//! What routes need to know of a ManagedZone.

use serde::{Deserialize, Serialize};

use super::Zone;
use crate::sameness::covers;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ZoneTerms {
    pub domain: Zone,
    /// Globs. Empty for all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
}

impl ZoneTerms {
    /// The terms of the default zone, which is open to every namespace.
    pub fn open(domain: Zone) -> Self {
        Self { domain, namespaces: Vec::new(), classes: Vec::new(), shared: false }
    }

    pub fn admits(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || covers(&self.namespaces, namespace)
    }
}
