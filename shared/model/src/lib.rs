//! The data that the hub, its planner and a cluster's sync loop share. Nothing here does I/O.

pub mod annotation;
pub mod api;
pub mod cidr;
pub mod digest;
pub mod epoch;
pub mod gateway;
pub mod geography;
pub mod host_naming;
pub mod ownership;
pub mod protocol;
pub mod reason;
pub mod route;
pub mod route_type;
pub mod sameness;
pub mod scope;
pub mod steering;
pub mod webhook;
