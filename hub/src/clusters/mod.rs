//! How clusters join and leave, how the hub or an agent serves each, and what they report.

pub(crate) mod admission_policy;
pub mod agents;
pub(crate) mod policies;
pub(crate) mod push;
pub mod registration;
pub(crate) mod removals;
pub(crate) mod slices;
pub(crate) mod status;
pub(crate) mod zones;
