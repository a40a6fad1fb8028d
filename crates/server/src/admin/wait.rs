//! WAIT and WAITAOF.

use super::{AdminCommand, Server};
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Command, Error, Executor, Result, Scope};
use shardwell_repl::Demand;
use shardwell_resp::Reply;

pub const COMMANDS: &[AdminCommand] = &[
    Command::bound("wait", 3, wait).flags(&[Blocking]).scope(Scope::Globals).doc(
        "3.0.0",
        "numreplicas timeout",
        "Waits until replicas have the writes so far.",
    ),
    Command::bound("waitaof", 4, waitaof).flags(&[Blocking]).scope(Scope::Globals).doc(
        "7.2.0",
        "numlocal numreplicas timeout",
        "Waits until the writes so far are on disk, here and on replicas.",
    ),
];

fn wait(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if db.rules().replica {
        return Err(Error::fixed(
            "ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 \
             if a replica is configured to be writable (which is not the default) writes to \
             replicas are just local and are not propagated.",
        ));
    }
    let demand = Demand { replicas: args.int()?, counts_disks: false, needs_own_log: false };
    let deadline_ms = args.timeout_millis(db.now())?;
    server.replication.wait(db, demand, deadline_ms, reply);
    Ok(())
}

fn waitaof(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let needs_own_log = args.between(0, 1)? == 1;
    let replicas = args.at_least(0, Error::NOT_POSITIVE)? as i64;
    let deadline_ms = args.timeout_millis(db.now())?;
    if db.rules().replica {
        return Err(Error::fixed(
            "ERR WAITAOF cannot be used with replica instances. Please also note that writes to \
             replicas are just local and are not propagated.",
        ));
    }
    if needs_own_log && !server.persistence.needs_effects() {
        return Err(Demand::NO_LOG);
    }
    let demand = Demand { replicas, counts_disks: true, needs_own_log };
    server.replication.wait(db, demand, deadline_ms, reply);
    Ok(())
}
