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

pub use commands::command_table;
pub use data::args::{Args, OwnedArgs};
pub use data::error::{Error, Result};
pub use data::glob::{glob_matches, glob_matches_ignoring_case};
pub use data::key::{Key, Placement};
pub use data::notify::EventClasses;
pub use data::rdb;
pub use data::slot::key_slot;
pub use data::types::Limits;
pub use data::value::{Value, ValueRef};
pub use exec::admission::{AccessPolicy, Call, Unrestricted};
pub use exec::command::{Access, Command, Control, Family, Flag, Group, Keys, Scope, Search};
pub use exec::executor::{BoundHandler, Executor};
pub use exec::host::{Clock, Host, Measured, Sink};
pub use exec::table::CommandTable;
pub use keyspace::{DbStats, Keyspace, ShardStats};
pub use order::{
    Batch, BlockingWorker, Engine, ManualClock, Planned, Planning, Progress, Reach, Session,
    ShardSet, Standalone, Stop, Task, Worker,
};
pub use script::Scripts;
pub use state::client::{Caller, Client, Homes, Is, Login, Mode, Names, Peer, Traffic};
pub use state::common::Common;
pub use state::dataset::{Dataset, DuplicateKey, Loader};
pub use state::globals::{Globals, Topic, Tracker};
pub use state::rules::{Compression, Policy, Rules};
pub use state::shard::snapshot::{SavedKey, SnapshotSink};
pub use state::side_effects::{Commit, Effect, Effects, Targets};
pub use state::slot_map::{Endpoint, Layout, Owner};
pub use state::stats::{CommandStats, Counter, Stats};
pub use state::training::Training;
