//! The keyspace, its commands, and the ordering of work across shards.
//!
//! Nothing here touches a socket, a file or a clock: those come through [`Host`].

mod commands;
mod data;
mod exec;
mod keyspace;
mod order;
mod script;
mod state;

pub use data::error::{Error, Result};
pub use data::glob::{glob_matches, glob_matches_ignoring_case};
pub use data::key::Key;
pub use data::notify::EventClasses;
pub use data::rdb;
pub use data::types::Limits;
pub use data::value::{Value, ValueRef};
pub use exec::command::{
    Access, Args, Command, CommandTable, Control, Family, Flag, Group, Keys, OwnedArgs, Scope,
    Search,
};
pub use exec::host::{Call, Caller, Host};
pub use keyspace::{DbStats, Keyspace, ShardStats};
pub use order::engine::{BusyScript, Engine};
pub use order::standalone::Standalone;
pub use order::{Batch, Driver, Planned, Planner, Planning, Reach, Session, Stop, Task, Turn};
pub use state::client::{Client, Is, Line, Mode};
pub use state::dataset::{Dataset, DuplicateKey, Loader};
pub use state::globals::{Globals, Topic, Tracker};
pub use state::rules::{Policy, Rules};
pub use state::shard::snapshot::{SavedKey, SnapshotSink};
pub use state::side_effects::{Commit, Effect, Effects, Targets};
pub use state::stats::{CommandStats, Counter, Stats};
