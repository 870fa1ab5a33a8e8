//! The memory that callers may take, and how they share it.

pub(crate) mod body;
mod lane;
mod room;
pub(crate) mod seat;
