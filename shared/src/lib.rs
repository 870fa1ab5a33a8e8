//! What the hub and a workload cluster have in common.
//!
//! ```text
//! route ── mutation ──► route with a host
//!    │
//!  sync ── Report (Routes) ──► hub
//!    ▲                          │
//!    └──────── Desired ─────────┘
//! ```

pub mod agent;
pub mod gateway;
pub mod https;
pub mod hub_client;
pub mod ingress;
pub mod kubernetes;
pub mod listener;
pub mod pem;
pub mod process;
pub mod route_kind;
pub mod scheduling;
pub mod service;
pub mod sync;
pub mod text;
pub mod trust;

pub use model::{
    annotation, api, cidr, digest, epoch, geography, host_naming, ownership, protocol, reason, route,
    route_type, sameness, scope, steering, webhook,
};
