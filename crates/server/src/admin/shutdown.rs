//! SHUTDOWN, which hands its request to the main thread.

use super::{AdminCommand, Server};
use crate::settings::ShutdownFlags;
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Client, Command, Error, Executor, Result, Scope};
use shardwell_resp::Reply;
use std::sync::Arc;

pub const FAILED: Error = Error::fixed("ERR Errors trying to SHUTDOWN. Check logs.");

pub enum Request {
    Signal(i32),
    Command(Arc<Client>, ShutdownFlags),
    Abort(Arc<Client>),
}

pub const COMMANDS: &[AdminCommand] = &[Command::bound("shutdown", -1, shutdown)
    .flags(&[Admin, NoScript, Loading, Stale, NoMulti, AllowBusy, Suspends])
    .scope(Scope::Connection)
    .doc(
        "1.0.0",
        "[NOSAVE|SAVE] [NOW] [FORCE] [SAFE] [FAILOVER] [ABORT]",
        "Saves if so configured, and stops the server.",
    )];

fn shutdown(server: &Server, db: &mut Executor, args: &mut Args, _: &mut Reply) -> Result<()> {
    let (mut flags, mut abort) = (ShutdownFlags::default(), false);
    while let Some(keyword) = args.keyword() {
        match &*keyword {
            b"SAVE" => flags.save = true,
            b"NOSAVE" => flags.nosave = true,
            b"NOW" => flags.now = true,
            b"FORCE" => flags.force = true,
            b"SAFE" => flags.safe = true,
            b"FAILOVER" => flags.failover = true,
            b"ABORT" => abort = true,
            _ => return Err(Error::SYNTAX),
        }
    }
    if flags.save && flags.nosave || abort && args.total() > 2 {
        return Err(Error::SYNTAX);
    }
    if flags.failover && server.cluster.is_none() {
        return Err(Error::fixed("ERR SHUTDOWN FAILOVER is only supported in cluster mode."));
    }
    if let Some(busy) = server.engine.scripts.busy.error()
        && !flags.nosave
    {
        return Err(busy);
    }
    let request =
        if abort { Request::Abort(db.suspend()) } else { Request::Command(db.suspend(), flags) };
    server.shutdown.send(request).or(Err(FAILED))
}
