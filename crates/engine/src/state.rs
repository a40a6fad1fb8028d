//! What outlives a command: the shards, what is global, clients, rules and statistics.
//!
//! Invariant: this is plain state. Only the layers below run commands on it.

pub mod client;
pub mod dataset;
pub mod globals;
pub mod rules;
pub mod shard;
pub mod side_effects;
pub mod stats;
