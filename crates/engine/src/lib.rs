//! The keyspace, its commands, and the ordering of work across shards.
//!
//! Nothing here touches a socket, a file or a clock: those come through [`Host`].

mod client;
mod command;
mod commands;
mod dataset;
mod engine;
mod error;
mod glob;
mod host;
mod hub;
mod key;
mod keyspace;
mod memory;
mod notify;
mod order;
pub mod rdb;
mod rules;
mod script;
mod shard;
mod solo;
mod store;
mod tally;
mod trail;
mod types;
mod value;

pub use client::{Client, Is, Line, Mode};
pub use command::{
    Access, Args, Command, CommandTable, Control, Family, Flag, Group, Keys, OwnedArgs, Scope,
    Search,
};
pub use dataset::{Dataset, DuplicateKey, Loader};
pub use engine::{BusyScript, Engine};
pub use error::{Error, Result};
pub use glob::{glob_matches, glob_matches_ignoring_case};
pub use host::{Call, Caller, Host};
pub use hub::{Hub, Topic, Tracker};
pub use key::Key;
pub use keyspace::{DbCensus, Keyspace, ShardCensus};
pub use notify::EventClasses;
pub use order::{Batch, Driver, Parcel, Planned, Planner, Planning, Reach, Session, Stop, Task};
pub use rules::{Policy, Rules};
pub use shard::snapshot::{SavedKey, SnapshotSink};
pub use solo::Solo;
pub use tally::{CommandTally, Counter, Tally};
pub use trail::{Commit, Effect, Effects, Targets};
pub use types::Limits;
pub use value::{Value, ValueRef};
