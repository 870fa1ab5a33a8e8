//! The servers that the hub calls in these tests.

mod acme;
mod backend;
mod boulder;
mod resolver;
pub(crate) mod tls;

pub(crate) use acme::AcmeServer;
pub(crate) use backend::{Backend, BlackHole, PORT};
pub(crate) use resolver::Resolver;
