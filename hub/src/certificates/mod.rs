//! The built-in CA, the issuers, and getting each host its certificate.

pub mod authority;
mod clock;
pub(crate) mod issuance;
pub(crate) mod issuer;
pub(crate) mod pki;
pub(crate) mod readiness;
pub(crate) mod revocation;
mod secrets;
pub(crate) mod tls;
