//! The network of a fleet, all of it on loopback.

mod address;
mod balancer;
mod dns;
pub mod https;
mod listener;
mod proxy;
mod relay;
mod server;

pub(crate) use address::fresh_localhost_port;
pub use address::{fresh_address, port, use_spare_addresses};
pub use balancer::Balancer;
pub use dns::{Dns, addresses_in};
pub use proxy::Proxy;
pub use relay::Relay;
pub use server::serve_https;
