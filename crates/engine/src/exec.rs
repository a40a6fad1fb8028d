//! The command table, and what admits and runs a command.
//!
//! Invariant: a command takes the same path whether it comes from a batch, a transaction, a script
//! or a waiter.

pub mod admission;
pub mod command;
pub mod executor;
pub mod host;
pub mod routing;
pub mod table;
