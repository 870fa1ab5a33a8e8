//! What is known of where API servers call the webhook.

use std::sync::Arc;

use super::Template;
use crate::store::service::canonical;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Endpoint {
    /// Discovery has not finished yet.
    #[default]
    Unknown,
    /// There is no usable endpoint. Holds the cause and the remedy. Clusters keep their current configuration.
    Missing(String),
    Known {
        template: Arc<Template>,
        signed_by_hub: bool,
    },
}

impl Endpoint {
    /// The name for the serving certificate. Without a URL any name will do, so that replicas get ready.
    pub(crate) fn host(&self) -> Option<String> {
        match self {
            Self::Unknown => None,
            Self::Missing(_) => Some("localhost".into()),
            Self::Known { template, .. } => {
                let url = template.url.parse::<http::Uri>().ok()?;
                Some(canonical(url.host()?.trim_matches(['[', ']'])))
            }
        }
    }
}
