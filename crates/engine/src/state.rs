//! What outlives a command: the shards, what is global, clients, rules and statistics.
//!
//! Invariant: this is plain state. Nothing here runs a command.

pub mod client;
pub mod common;
pub mod dataset;
pub mod globals;
pub mod rules;
pub mod shard;
pub mod side_effects;
pub mod slot_map;
pub mod stamp;
pub mod stats;
pub mod step_cost;
pub mod training;
