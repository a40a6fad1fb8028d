//! The cluster and module commands, which answer as a standalone Redis without modules does.

use super::{AdminCommand, Server};
use crate::net::peer::Peer;
use shardwell_engine::Flag::{self, *};
use shardwell_engine::{Args, Command, Error, Executor, Result, Scope};
use shardwell_resp::Reply;
use std::sync::atomic::Ordering::Relaxed;

pub const COMMANDS: &[AdminCommand] = &[
    CLUSTER,
    refused("asking", 1, &[Fast]),
    Command::bound("readonly", 1, |_, db, _, reply| read_from_replicas(db, true, reply))
        .flags(&[Loading, Stale, Fast])
        .scope(Scope::Connection)
        .doc("3.0.0", "", "Lets a client that follows redirects read from a replica."),
    Command::bound("readwrite", 1, |_, db, _, reply| read_from_replicas(db, false, reply))
        .flags(&[Loading, Stale, Fast])
        .scope(Scope::Connection)
        .doc("3.0.0", "", "Undoes READONLY."),
];

const DISABLED: Error = Error::fixed("ERR This instance has cluster support disabled");

fn read_from_replicas(db: &Executor, allows: bool, reply: &mut Reply) -> Result<()> {
    let peer = Peer::of(db.client());
    if !peer.follows_redirects.load(Relaxed) {
        return Err(DISABLED);
    }
    peer.reads_from_replicas.store(allows, Relaxed);
    reply.ok();
    Ok(())
}

const REFUSED: &str = "Is refused, because there is no cluster mode.";
const CHANGES: &[Flag] = &[Admin, Stale, NoAsyncLoading];

const fn refused(name: &'static str, arity: i32, flags: &[Flag]) -> AdminCommand {
    Command::bound(name, arity, |_, _, _, _| Err(DISABLED))
        .flags(flags)
        .scope(Scope::Connection)
        .doc("3.0.0", "", REFUSED)
}

const CLUSTER: AdminCommand = Command::container(
    "cluster",
    &[
        refused("cluster|addslots", -3, CHANGES),
        refused("cluster|addslotsrange", -4, CHANGES),
        refused("cluster|bumpepoch", 2, CHANGES),
        refused("cluster|count-failure-reports", 3, &[Admin, Stale]),
        refused("cluster|countkeysinslot", 3, &[Stale]),
        refused("cluster|delslots", -3, CHANGES),
        refused("cluster|delslotsrange", -4, CHANGES),
        refused("cluster|failover", -2, CHANGES),
        refused("cluster|flushslots", 2, CHANGES),
        refused("cluster|forget", 3, CHANGES),
        refused("cluster|getkeysinslot", 4, &[Stale]),
        refused("cluster|help", 2, &[Loading, Stale]),
        refused("cluster|info", 2, &[Stale]),
        refused("cluster|keyslot", 3, &[Stale]),
        refused("cluster|links", 2, &[Stale]),
        refused("cluster|meet", -4, CHANGES),
        refused("cluster|myid", 2, &[Stale]),
        refused("cluster|myshardid", 2, &[Stale]),
        refused("cluster|nodes", 2, &[Stale]),
        refused("cluster|replicas", 3, &[Admin, Stale]),
        refused("cluster|replicate", 3, CHANGES),
        refused("cluster|reset", -2, &[Admin, NoScript, Stale]),
        refused("cluster|saveconfig", 2, CHANGES),
        refused("cluster|set-config-epoch", 3, CHANGES),
        refused("cluster|setslot", -4, CHANGES),
        refused("cluster|shards", 2, &[Loading, Stale]),
        refused("cluster|slaves", 3, &[Admin, Stale]),
        refused("cluster|slots", 2, &[Loading, Stale]),
    ],
)
.doc("3.0.0", "", REFUSED);

const fn module_change(name: &'static str, arity: i32) -> AdminCommand {
    Command::bound(name, arity, |_, _, _, _| {
        Err(Error::fixed("ERR MODULE command not allowed. Shardwell does not load modules."))
    })
    .flags(&[Admin, NoScript, NoAsyncLoading])
    .scope(Scope::Connection)
    .doc("4.0.0", "", "Is refused, because modules are not supported.")
}

pub const MODULE: AdminCommand = Command::container(
    "module",
    &[
        Command::bound("module|list", 2, list_modules)
            .flags(&[Admin, NoScript])
            .scope(Scope::Connection)
            .doc("4.0.0", "", "Lists the loaded modules, of which there are none."),
        module_change("module|load", -3),
        module_change("module|loadex", -3),
        module_change("module|unload", 3),
    ],
)
.doc("4.0.0", "", "Reports that there are no modules.");

fn list_modules(_: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.array(0);
    Ok(())
}
