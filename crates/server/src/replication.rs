use crate::server::{Refused, Server};
use crate::settings::Settings;
use crate::transport::Link;
use shardwell_engine::{Call, Client, Command, Commit, Keyspace, Result};
use std::sync::Arc;

pub const COMMANDS: &[Command] = &[];
pub const WAIT_COMMANDS: &[Command] = &[];

pub struct Replication;

#[derive(Default)]
pub struct PeerState;

impl Replication {
    pub fn new(_: &Settings) -> Self {
        Self
    }
    pub fn needs_effects(&self) -> bool {
        false
    }
    pub fn is_restricting(&self) -> bool {
        false
    }
    pub fn is_stale(&self) -> bool {
        false
    }
    pub fn reset_stats(&self) {}
}

pub fn start(_: &'static Server) -> Result<(), String> {
    Ok(())
}
pub fn tick(_: &'static Server) {}
pub fn admit(_: &Server, _: &Call) -> Result<()> {
    Ok(())
}
pub fn commit(_: &'static Server, _: &Commit) {}
pub fn reconfigure(
    _: &'static Server,
    _: &mut Keyspace,
    _old: &Settings,
    _new: &Settings,
) -> Result<(), Refused> {
    Ok(())
}
pub fn replicas_have_caught_up(_: &'static Server) -> bool {
    true
}
/// On a loop. The link still does not block, and the client is still registered.
pub fn adopt(_: &'static Server, _: Arc<Client>, _: Link, _unread: Vec<u8>) {}
