//! A zone with the settings that apply to its hosts.

use model::host_naming::Zone;

use crate::{
    HUB,
    issuer::{BUILTIN, Choice},
};

/// Code that works on a host is passed this value, and must not read these settings from anywhere else.
#[derive(Clone, Debug, PartialEq)]
pub struct ManagedZone {
    pub domain: Zone,
    /// The TTL of DNS answers, in seconds.
    pub ttl: u32,
    pub issuer: Choice,
    /// Whether an outside DNS provider publishes the zone.
    pub has_provider: bool,
}

impl ManagedZone {
    /// Whether the issuer can certify a custom host only once its ACME challenge is delegated to this zone.
    pub fn needs_delegation(&self) -> bool {
        self.issuer == Choice::Acme
    }

    /// The `issuerRef` for the Certificate of a host that `owner` owns. `None` if cert-manager issues it:
    /// cert-manager's Certificate uses up quota as soon as it exists, so only the issuing code creates that.
    pub fn issuer_ref(&self, owner: &str) -> Option<&'static str> {
        match self.issuer {
            Choice::Acme if owner != HUB => Some("acme"),
            Choice::CertManager(_) if owner != HUB => None,
            _ => Some(BUILTIN),
        }
    }
}
