//! Fleets of real API servers on loopback, for fleetgate's demo and tests. Only [`kind`] needs containers.
//!
//! ```text
//! Fleet (directory, etcd, Proxy)
//!  ├─ Cluster (kube-apiserver) ── HTTPS_PROXY ─► Proxy ─► Traefik ─► Balancer ─► Replica
//!  │    └─ Traefik ─► Echo                         └─ names from a Replica's DNS
//!  └─ Replica (one `fleetgate serve`) ── Kubeconfig, perhaps through a Relay ─► Cluster
//! ```
//!
//! Every part stops when it is dropped, or when this process dies. Parts may be shared between
//! tokio runtimes, because their sockets live on a runtime of this crate's.

mod agent;
mod background;
pub mod bench;
pub mod cluster;
pub mod demo;
mod echo;
mod fleet;
pub mod gateway_api;
pub mod kind;
mod name_server;
pub mod net;
mod pebble;
mod process;
mod replica;
pub mod samples;
pub mod services;
pub mod tools;
mod traefik;
mod usage;
pub mod wait;

pub use agent::Agent;
pub use cluster::{Cluster, Kubeconfig, resource};
pub use echo::Echo;
pub use fleet::Fleet;
pub use name_server::NameServer;
pub use pebble::Pebble;
pub use process::{Process, raise_file_limit, run};
pub use replica::Replica;
pub use traefik::Traefik;
