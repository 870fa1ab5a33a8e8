//! The hub in production: installed from its manifests, behind an Ingress, replicated, and down.

mod agents;
mod applications;
mod certificates;
pub(crate) mod chart;
mod clouds;
mod endpoint;
mod http_route;
mod installation;
mod name_server;
mod outages;
mod replicas;
pub(crate) mod stage;
mod tenancy;
