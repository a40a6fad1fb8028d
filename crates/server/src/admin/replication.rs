//! The commands that set up replication, and change roles.

use super::{AdminCommand, Server};
use crate::net::peer::Peer;
use crate::replication::failover::{self, Failover};
use crate::replication::replicas::Wants;
use crate::replication::role::{self, Following, Progress};
use crate::replication::sync::attach;
use crate::replication::{handover, uplink};
use crate::settings::Primary;
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Caller, Command, Error, Executor, Result, Scope};
use shardwell_repl::{Point, StreamId};
use shardwell_resp::Reply;

pub const COMMANDS: &[AdminCommand] = &[FAILOVER, REPLICAOF, ROLE, SLAVEOF, PSYNC, REPLCONF, SYNC];

const MAX_HOST_BYTES: usize = 255;

/// A host's name or address. Nothing in it needs quoting in INFO or in a configuration file.
fn host(text: &[u8]) -> Option<String> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_:%".contains(byte);
    (!text.is_empty() && text.iter().all(is_plain)).then(|| text.escape_ascii().to_string())
}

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
    let state = server.replication.lock();
    if state.failover.is_some() {
        return Err(Error::fixed("ERR REPLICAOF not allowed while failing over."));
    }
    let current = state.following.as_ref().map(|following| following.primary.clone());
    drop(state);
    let named = args.bytes()?;
    if named.eq_ignore_ascii_case(b"NO") && args.eat("ONE") {
        role::promote(server.replication, db);
        reply.ok();
        return Ok(());
    }
    let port = args.int_or(BAD_PORT)?.try_into().or(Err(BAD_PORT))?;
    let host = host(named).ok_or(Error::fixed("ERR Invalid master host"))?;
    if current.is_some_and(|it| it.host.eq_ignore_ascii_case(&host) && it.port == port) {
        reply.status("OK Already connected to specified master");
    } else {
        uplink::follow(server.replication, db, Primary { host, port })?;
        reply.ok();
    }
    Ok(())
}

const ROLE: AdminCommand = Command::bound("role", 1, role)
    .flags(&[NoScript, Loading, Stale, Fast, Dangerous])
    .scope(Scope::Globals)
    .doc("2.8.12", "", "Says whether the server is a primary or a replica, and of whom.");

fn role(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let state = server.replication.lock();
    let offset = state.history.end().offset as i64;
    if let Some(Following { primary, progress, .. }) = &state.following {
        reply.array(5);
        reply.bulk("slave");
        reply.bulk(&primary.host);
        reply.int(primary.port.into());
        reply.bulk(match progress {
            Progress::Down => "connect",
            Progress::Handshake => "handshake",
            Progress::Loading { .. } => "sync",
            Progress::Streaming => "connected",
        });
        reply.int(if *progress == Progress::Streaming { offset } else { -1 });
        return Ok(());
    }
    let online: Vec<_> = state.replicas.iter().filter(|replica| replica.is_online()).collect();
    reply.array(3);
    reply.bulk("master");
    reply.int(offset);
    reply.array(online.len());
    for replica in online {
        reply.bulks([replica.ip.clone(), replica.port.to_string(), replica.applied().to_string()]);
    }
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
    if args.remaining() == 1 && args.eat("ABORT") {
        if server.replication.lock().failover.is_none() {
            return Err(Error::fixed("ERR No failover in progress."));
        }
        failover::abort(server.replication, db, "FAILOVER ABORT");
    } else {
        let failover = parse_failover(args, db.now())?;
        handover::begin(server.replication, db, failover)?;
    }
    reply.ok();
    Ok(())
}

fn parse_failover(args: &mut Args, now_ms: i64) -> Result<Failover> {
    let mut failover = Failover::default();
    while let Some(option) = args.keyword() {
        match &*option {
            b"TIMEOUT" if failover.deadline_ms.is_none() => {
                let timeout_ms @ 1.. = args.int()? else {
                    return Err(Error::fixed("ERR FAILOVER timeout must be greater than 0"));
                };
                failover.deadline_ms = Some(now_ms.saturating_add(timeout_ms));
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

fn replconf(_: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.remaining() % 2 == 1 {
        return Err(Error::SYNTAX);
    }
    let mut announced = Peer::of(db.client()).announced.lock();
    let announced = announced.get_or_insert_default();
    while let Some(option) = args.next() {
        match &*option.to_ascii_lowercase() {
            b"listening-port" => announced.port = args.between(0, u16::MAX.into())? as u16,
            b"ip-address" => announced.ip = Some(announced_host(args.bytes()?)?),
            b"capa" => announced.takes_new_id |= args.bytes()?.eq_ignore_ascii_case(b"psync2"),
            b"rdb-only" => announced.is_snapshot_only = args.between(0, 1)? == 1,
            b"rdb-filter-only" => {
                announced.keyless_with_functions = Some(has_functions(args.bytes()?)?)
            }
            // These are never answered, but a transaction or a run needs a reply in their place.
            b"ack" | b"getack" if db.caller() == Caller::Client && !db.is_replay() => return Ok(()),
            b"ack" | b"getack" => break,
            b"version" => _ = args.next(),
            _ => return Err(Error::quoting("ERR Unrecognized REPLCONF option: ", option, "")),
        }
    }
    reply.ok();
    Ok(())
}

fn announced_host(text: &[u8]) -> Result<String> {
    if text.len() > MAX_HOST_BYTES {
        return Err(Error::new(format!(
            "ERR REPLCONF ip-address provided by replica instance is too long: {} bytes",
            text.len()
        )));
    }
    host(text).ok_or(Error::fixed("ERR REPLCONF ip-address is not a host's name or address"))
}

fn has_functions(filter: &[u8]) -> Result<bool> {
    let mut words = filter.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let has_functions = words.clone().next().is_some();
    match words.find(|word| !word.eq_ignore_ascii_case(b"functions")) {
        Some(word) => Err(Error::quoting("ERR Unsupported rdb-filter-only option: ", word, "")),
        None => Ok(has_functions),
    }
}

const SYNC: AdminCommand = Command::bound("sync", 1, |server: &Server, db, _, _| {
    attach(server.replication, db, Wants::Sync, None, false)
})
.flags(&[Admin, NoScript, NoAsyncLoading, NoMulti, AltersMode])
.scope(Scope::Barrier)
.doc("1.0.0", "", "Sends a snapshot, and then every change.");

const PSYNC: AdminCommand = Command::bound("psync", -3, psync)
    .flags(&[Admin, NoScript, NoAsyncLoading, NoMulti, AltersMode])
    .scope(Scope::Barrier)
    .doc("2.8.0", "replicationid offset", "Sends a replica what it lacks, and then every change.");

fn psync(server: &Server, db: &mut Executor, args: &mut Args, _: &mut Reply) -> Result<()> {
    let (named, next_byte) = (args.bytes()?, args.int()?);
    let id = StreamId::parse(named);
    if args.eat("FAILOVER") {
        let state = server.replication.lock();
        if state.following.is_none() {
            return Err(Error::fixed("ERR PSYNC FAILOVER can't be sent to a master."));
        }
        if id != Some(state.history.end().id) {
            return Err(Error::fixed("ERR PSYNC FAILOVER replid must match my replid."));
        }
        drop(state);
        role::promote(server.replication, db);
    }
    let offset = u64::try_from(next_byte).ok().and_then(|next| next.checked_sub(1));
    let point = id.zip(offset).map(|(id, offset)| Point { id, offset });
    attach(server.replication, db, Wants::Psync, point, named != b"?")
}
