//! The event loops, and the balancing of connections among them.

pub mod balance;
pub mod event_loop;
pub mod host;
pub mod pause;
