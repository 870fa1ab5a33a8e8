//! The hub's own cluster: the cache of its objects, the writer, the Lease, the identity and stored configuration.

pub(crate) mod ancestors;
pub(crate) mod followed;
pub(crate) mod former;
pub(crate) mod hub_cluster;
pub(crate) mod identity;
pub(crate) mod index;
pub(crate) mod lease;
pub(crate) mod ledger;
pub(crate) mod profile;
pub(crate) mod reconcile;
pub(crate) mod service;
mod side_channel;
pub(crate) mod source;
pub(crate) mod subscriptions;
pub(crate) mod versions;
pub(crate) mod webhook_config;
pub(crate) mod writer;
pub(crate) mod x509;
