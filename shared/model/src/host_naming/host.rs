//! A managed host.

use std::{borrow::Borrow, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::digest;

/// A name in a zone, or the zone's own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Host(pub(super) Arc<str>);

impl Host {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn label(&self) -> &str {
        self.0.split('.').next().unwrap_or_default()
    }

    /// Whether the name has the form of a derived host. Such a host can never go to another namespace.
    pub fn is_derived(&self) -> bool {
        self.label().rsplit_once('-').is_some_and(|(_, tail)| {
            tail.len() == digest::LENGTH && tail.bytes().all(|byte| byte.is_ascii_hexdigit())
        })
    }
}

impl Borrow<str> for Host {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
