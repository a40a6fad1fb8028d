use crate::server::{Refused, Server};
use crate::settings::Settings;
use shardwell_engine::{Call, Command, Commit, Keyspace, Result};
use std::path::Path;

pub const COMMANDS: &[Command] = &[];

pub struct Persistence;

impl Persistence {
    pub fn new(_: &Settings) -> Result<Self, String> {
        Ok(Self)
    }
    /// Whether `commit` wants effects. After it changes, call `Server::update_logging` in a barrier.
    pub fn needs_effects(&self) -> bool {
        false
    }
    /// Whether `admit` might refuse anything.
    pub fn is_restricting(&self) -> bool {
        false
    }
    /// Replies up to this log position may leave. After it moves, call `Server::wake_loops`.
    pub fn released(&self) -> u64 {
        u64::MAX
    }
}

/// Called with the loops running, before the first connection is accepted.
pub fn start(_: &'static Server) -> Result<(), String> {
    crate::launch::announce_ready();
    Ok(())
}
pub fn tick(_: &'static Server) {}
pub fn admit(_: &Server, _: &Call) -> Result<()> {
    Ok(())
}
pub fn commit(_: &'static Server, _: &Commit) -> u64 {
    0
}
pub fn reconfigure(
    _: &'static Server,
    _: &mut Keyspace,
    _old: &Settings,
    _new: &Settings,
) -> Result<(), Refused> {
    Ok(())
}
/// On the main thread, with writes paused, or with a busy script holding every shard (then `save` is false).
pub fn shut_down(_: &'static Server, _save: bool) -> Result<(), String> {
    Ok(())
}
pub fn export(_: &Path, _: &Path) -> Result<(), String> {
    Err("not available".into())
}
pub fn check(_: &Path, _fix: bool) -> Result<(), String> {
    Err("not available".into())
}
