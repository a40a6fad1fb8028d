//! The command table, and what runs a command.

pub mod command;
pub mod host;
