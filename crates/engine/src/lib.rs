//! The keyspace, its commands, and the ordering of work across shards.

mod memory;
pub mod rdb;
mod script;
mod types;
