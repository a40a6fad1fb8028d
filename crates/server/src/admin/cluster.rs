//! The commands of cluster mode. A server outside a cluster refuses them all.

mod keys;
mod nodes;
mod reports;
mod slots;

use super::{AdminCommand, Handler, Server};
use crate::cluster::Cluster;
use shardwell_cluster::{Refusal, SLOTS, Slot};
use shardwell_engine::Flag::{self, *};
use shardwell_engine::{Args, Command, Error, Executor, Is, Result, Scope};
use shardwell_resp::{Reply, parse_int};
use std::sync::atomic::Ordering::Relaxed;

pub const COMMANDS: &[AdminCommand] = &[CLUSTER, ASKING, READONLY, READWRITE, keys::TRIMSLOTS];

const CLUSTER: AdminCommand = Command::container(
    "cluster",
    &[
        slots::ADDSLOTS,
        slots::ADDSLOTSRANGE,
        slots::BUMPEPOCH,
        reports::COUNT_FAILURE_REPORTS,
        keys::COUNTKEYSINSLOT,
        slots::DELSLOTS,
        slots::DELSLOTSRANGE,
        nodes::FAILOVER,
        keys::FLUSHSLOT,
        slots::FLUSHSLOTS,
        nodes::FORGET,
        keys::GETKEYSINSLOT,
        reports::INFO,
        keys::KEYSLOT,
        reports::LINKS,
        nodes::MEET,
        slots::MIGRATESLOTS,
        slots::MIGRATION,
        reports::MYID,
        reports::MYSHARDID,
        reports::NODES,
        reports::REPLICAS,
        nodes::REPLICATE,
        nodes::RESET,
        nodes::SAVECONFIG,
        slots::SET_CONFIG_EPOCH,
        slots::SETSLOT,
        reports::SHARDS,
        reports::SLAVES,
        keys::SLOT_STATS,
        reports::SLOTS,
        slots::SYNCSLOTS,
    ],
)
.doc("3.0.0", "", "Inspects and changes this node's cluster.");

impl Server {
    /// As INFO and HELLO give it.
    pub(super) fn mode(&self) -> &'static str {
        if self.cluster.is_some() { "cluster" } else { "standalone" }
    }

    fn cluster(&self) -> Result<&'static Cluster> {
        self.cluster.ok_or(Error::fixed("ERR This instance has cluster support disabled"))
    }
}

/// A subcommand that changes the node.
const fn change(name: &'static str, arity: i32, run: Handler) -> AdminCommand {
    Command::bound(name, arity, run).flags(&[Admin, Stale, NoAsyncLoading]).scope(Scope::Barrier)
}

fn refused(refusal: Refusal) -> Error {
    Error::new(format!("ERR {refusal}"))
}

pub(super) fn slot(args: &mut Args) -> Result<Slot> {
    let slot = parse_int(args.bytes()?).filter(|slot| (0..SLOTS as i64).contains(slot));
    slot.map(|slot| slot as Slot).ok_or(Error::fixed("ERR Invalid or out of range slot"))
}

fn slot_range(args: &mut Args) -> Result<std::ops::RangeInclusive<Slot>> {
    match (slot(args)?, slot(args)?) {
        (first, last) if first <= last => Ok(first..=last),
        (first, last) => Err(Error::new(format!(
            "ERR start slot number {first} is greater than end slot number {last}"
        ))),
    }
}

const fn switch(name: &'static str, flags: &[Flag], run: Handler) -> AdminCommand {
    Command::bound(name, 1, run).flags(flags).flags(&[Fast, AltersMode]).scope(Scope::Connection)
}

const ASKING: AdminCommand =
    switch("asking", &[], |server, db, _, reply| set_mode(server, db, reply, Is::Asking, true))
        .doc("3.0.0", "", "Lets the next command use a slot that this node is importing.");
const READONLY: AdminCommand = switch("readonly", &[Loading, Stale], |server, db, _, reply| {
    set_mode(server, db, reply, Is::ReadOnly, true)
})
.doc("3.0.0", "", "Lets a replica serve this connection's reads.");
const READWRITE: AdminCommand = switch("readwrite", &[Loading, Stale], |server, db, _, reply| {
    set_mode(server, db, reply, Is::ReadOnly, false)
})
.doc("3.0.0", "", "Has a replica redirect this connection's reads again.");

fn set_mode(
    server: &Server,
    db: &mut Executor,
    reply: &mut Reply,
    fact: Is,
    holds: bool,
) -> Result<()> {
    // Outside a cluster, a replica redirects only the clients that have asked it to.
    if matches!(fact, Is::Asking) || !db.client().peer.follows_redirects.load(Relaxed) {
        server.cluster()?;
    }
    db.set_mode(db.mode().with(fact, holds));
    reply.ok();
    Ok(())
}
