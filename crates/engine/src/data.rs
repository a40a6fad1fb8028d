//! Keys, values, the table that holds them, and their form in an RDB file.
//!
//! Invariant: nothing here knows of a client, a command or a shard.

pub mod args;
pub mod codec;
pub mod compressed;
pub mod digest;
pub mod error;
pub mod glob;
pub mod handle;
pub mod key;
pub mod memory;
pub mod notify;
pub mod rdb;
pub mod slot;
pub mod store;
pub mod types;
pub mod value;
