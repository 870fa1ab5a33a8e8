//! A host from its reservation to its release: the resolver, look-ups, probes and its DNSRecord.
//!
//! Its name is worked out in `shared/model/src/host_naming`, and its answer in `hub/plan/src/answer`.

mod custom_domains;
pub(crate) mod lifecycle;
mod load_balancers;
pub(crate) mod lookups;
pub(crate) mod own_trouble;
pub(crate) mod probes;
pub(crate) mod resolver;
pub(crate) mod statuses;
mod wildcard;
