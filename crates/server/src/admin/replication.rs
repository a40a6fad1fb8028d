//! The commands that set up replication, and change roles.

use super::{AdminCommand, Server};
use crate::replication::Node;
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Caller, Command, Error, Executor, Is, Result, Scope};
use shardwell_repl::{Address, Failover, Psync, parse_host};
use shardwell_resp::Reply;
use std::time::Duration;

pub const COMMANDS: &[AdminCommand] = &[FAILOVER, REPLICAOF, ROLE, SLAVEOF, PSYNC, REPLCONF, SYNC];

const REPLICAOF: AdminCommand = Command::bound("replicaof", 3, replicaof)
    .flags(&[Admin, NoScript, Stale, NoAsyncLoading])
    .scope(Scope::Barrier)
    .doc("5.0.0", "<host port|NO ONE>", "Makes the server a replica of another, or a primary.");

const SLAVEOF: AdminCommand = Command::bound("slaveof", 3, replicaof)
    .flags(&[Admin, NoScript, Stale, NoAsyncLoading])
    .scope(Scope::Barrier)
    .doc("1.0.0", "<host port|NO ONE>", "The old name of REPLICAOF.");

fn replicaof(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    const BAD_PORT: Error = Error::fixed("ERR Invalid master port");
    if server.cluster.is_some() {
        return Err(Error::fixed("ERR REPLICAOF not allowed in cluster mode."));
    }
    let replication = server.replication;
    if replication.lock().is_failing_over() {
        return Err(Error::fixed("ERR REPLICAOF not allowed while failing over."));
    }
    let current = replication.lock().following().map(|following| following.primary.clone());
    let named = args.bytes()?;
    if named.eq_ignore_ascii_case(b"NO") && args.eat("ONE") {
        replication.in_barrier(db, Node::promote);
        reply.ok();
        return Ok(());
    }
    let port = args.int_or(BAD_PORT)?.try_into().or(Err(BAD_PORT))?;
    let host = parse_host(named).ok_or(Error::fixed("ERR Invalid master host"))?;
    if current.is_some_and(|it| it.host.eq_ignore_ascii_case(&host) && it.port == port) {
        reply.status("OK Already connected to specified master");
    } else {
        replication.in_barrier(db, |node| node.follow(Address { host, port }));
        reply.ok();
    }
    Ok(())
}

const ROLE: AdminCommand = Command::bound("role", 1, role)
    .flags(&[NoScript, Loading, Stale, Fast, Dangerous])
    .scope(Scope::Globals)
    .doc("2.8.12", "", "Says whether the server is a primary or a replica, and of whom.");

fn role(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    server.replication.lock().reply_role(reply);
    Ok(())
}

const FAILOVER: AdminCommand = Command::bound("failover", -1, failover)
    .flags(&[Admin, NoScript, Stale])
    .scope(Scope::Barrier)
    .doc(
        "6.2.0",
        "[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]",
        "Swaps roles with a replica, without losing a write.",
    );

fn failover(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if server.cluster.is_some() {
        return Err(Error::fixed(
            "ERR FAILOVER not allowed in cluster mode. Use CLUSTER FAILOVER command instead.",
        ));
    }
    let replication = server.replication;
    if args.remaining() == 1 && args.eat("ABORT") {
        replication.in_barrier(db, |node| node.abort_failover("FAILOVER ABORT"))?;
    } else {
        let failover = parse_failover(args)?;
        replication.in_barrier(db, |node| node.begin_failover(failover))?;
    }
    reply.ok();
    Ok(())
}

fn parse_failover(args: &mut Args) -> Result<Failover> {
    let mut failover = Failover::default();
    while let Some(option) = args.keyword() {
        match &*option {
            b"TIMEOUT" if failover.timeout.is_none() => {
                let timeout_ms @ 1.. = args.int()? else {
                    return Err(Error::fixed("ERR FAILOVER timeout must be greater than 0"));
                };
                failover.timeout = Some(Duration::from_millis(timeout_ms as u64));
            }
            b"TO" if failover.target.is_none() => {
                failover.target = Some((args.bytes()?.to_vec(), args.int()?));
            }
            b"FORCE" if !failover.is_forced => failover.is_forced = true,
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(failover)
}

const REPLCONF: AdminCommand = Command::bound("replconf", -1, replconf)
    .flags(&[Admin, NoScript, Loading, Stale, AllowBusy])
    .scope(Scope::Connection)
    .doc("3.0.0", "", "Describes a replica to its primary.");

fn replconf(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.remaining() % 2 == 1 {
        return Err(Error::SYNTAX);
    }
    server.clients.announced(db.client(), |announced| {
        while let (Some(option), Some(value)) = (args.next(), args.next()) {
            match &*option.to_ascii_lowercase() {
                // These are never answered, but a transaction or a run needs a reply in their place.
                b"ack" | b"getack" if db.caller() == Caller::Client && !db.is_replay() => {
                    return Ok(());
                }
                b"ack" | b"getack" => break,
                _ => announced.hear(option, value)?,
            }
        }
        reply.status(announced.answer(db.rules().compression_limit()));
        Ok(())
    })
}

const SYNC: AdminCommand =
    Command::bound("sync", 1, |server: &Server, db, _, _| attach(server, db, None))
        .flags(&[Admin, NoScript, NoAsyncLoading, NoMulti, AltersMode])
        .scope(Scope::Barrier)
        .doc("1.0.0", "", "Sends a snapshot, and then every change.");

const PSYNC: AdminCommand = Command::bound("psync", -3, psync)
    .flags(&[Admin, NoScript, NoAsyncLoading, NoMulti, AltersMode])
    .scope(Scope::Barrier)
    .doc("2.8.0", "replicationid offset", "Sends a replica what it lacks, and then every change.");

fn psync(server: &Server, db: &mut Executor, args: &mut Args, _: &mut Reply) -> Result<()> {
    let (id, next_byte) = (args.bytes()?, args.int()?);
    let is_failover = args.eat("FAILOVER");
    if is_failover {
        db.refuse_in_cluster("PSYNC FAILOVER")?;
    }
    attach(server, db, Some(Psync { id, next_byte, is_failover }))
}

/// Lists the connection as a replica. Its loop then hands it over to replication.
fn attach(server: &Server, db: &mut Executor, psync: Option<Psync>) -> Result<()> {
    let (client, mode) = (db.client().clone(), db.mode());
    if [Is::Subscribed, Is::Tracking, Is::Monitor].into_iter().any(|fact| mode.is(fact)) {
        return Err(Error::fixed("ERR A connection that gets pushes cannot become a replica"));
    }
    let (peer, announced) = (&client.peer, server.clients.announced(&client, |it| it.clone()));
    let ip = peer.address.rsplit_once(':').map_or("?", |(ip, _)| ip.trim_matches(['[', ']']));
    server.replication.in_barrier(db, |node| node.attach(&client, ip, &announced, psync))?;
    db.set_mode(mode.with(Is::Detaching, true));
    Ok(())
}
