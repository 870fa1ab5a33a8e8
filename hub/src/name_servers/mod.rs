//! Name servers that answer without the hub. `endpoint` is the hub's side, and `node` is the name server's.

pub(crate) mod endpoint;
pub mod node;
mod protocol;
