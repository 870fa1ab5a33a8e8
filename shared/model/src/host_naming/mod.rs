//! How hosts are named.

mod host;
mod terms;
mod zone;

pub use self::{host::Host, terms::ZoneTerms, zone::Zone};

const MAX_LABEL: usize = 63;
/// `<host>-source` names a Secret, and a Secret's name holds 253 bytes.
const MAX_HOST: usize = 253 - "-source".len();
const MAX_ZONE: usize = MAX_HOST - MAX_LABEL - 1;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error(
        "use one DNS label such as \"shop\", of 1 to 63 letters, digits and inner hyphens, or a full name in a zone"
    )]
    Label,
    #[error("the hub has no such zone; use one DNS label, or a name in {0}")]
    NoZone(String),
    #[error("names that end in a hyphen and 16 hex digits are kept for derived hosts; choose another")]
    LooksDerived,
    #[error("the zone's name server has that name; choose another")]
    NameServer,
    #[error("use a domain such as \"apps.example.com\", of at most {MAX_ZONE} characters")]
    Zone,
}

/// Whether `text` is one lower-case DNS label.
pub fn is_label(text: &str) -> bool {
    (1..=MAX_LABEL).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}
