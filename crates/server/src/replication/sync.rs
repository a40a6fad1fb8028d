//! REPLCONF, PSYNC and SYNC: how a connection becomes a replica, and gets its snapshot.
//!
//! Invariant: recording starts in a barrier, before the snapshot's cut. So the snapshot and the
//! stream from its cut on hold each change exactly once.

use super::replicas::{Phase, Replica, Wants};
use super::{State, new_id, role, spool};
use crate::net::peer::Peer;
use crate::persistence::Transfer;
use crate::server::Server;
use parking_lot::Mutex;
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Caller, Command, Error, Is, Keyspace, Reach, Result, Scope};
use shardwell_persist::{Preface, Snapshot};
use shardwell_repl::{Point, StreamId};
use shardwell_resp::Reply;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Instant;

const MAX_HOST_BYTES: usize = 255;

/// What a connection has said with REPLCONF. Few do, so it takes little room until then.
#[derive(Default)]
pub struct PeerState(Mutex<Option<Box<Announced>>>);

#[derive(Default)]
struct Announced {
    ip: Option<String>,
    port: u16,
    takes_new_id: bool,
    is_snapshot_only: bool,
    filter: Option<Wants>,
}

pub const REPLCONF: Command = Command::new("replconf", -1, replconf)
    .flags(&[Admin, NoScript, Loading, Stale, AllowBusy])
    .scope(Scope::Connection)
    .doc("3.0.0", "", "Describes a replica to its primary.");

fn replconf(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.remaining() % 2 == 1 {
        return Err(Error::SYNTAX);
    }
    let mut announced = Peer::of(db.client()).replication.0.lock();
    let announced = announced.get_or_insert_default();
    while let Some(option) = args.next() {
        match &*option.to_ascii_lowercase() {
            b"listening-port" => announced.port = args.between(0, u16::MAX.into())? as u16,
            b"ip-address" => announced.ip = Some(announced_host(args.bytes()?)?),
            b"capa" => announced.takes_new_id |= args.bytes()?.eq_ignore_ascii_case(b"psync2"),
            b"rdb-only" => announced.is_snapshot_only = args.between(0, 1)? == 1,
            b"rdb-filter-only" => announced.filter = Some(filter(args.bytes()?)?),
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
    role::host(text).ok_or(Error::fixed("ERR REPLCONF ip-address is not a host's name or address"))
}

fn filter(text: &[u8]) -> Result<Wants> {
    let mut words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let has_functions = words.clone().next().is_some();
    match words.find(|word| !word.eq_ignore_ascii_case(b"functions")) {
        Some(word) => Err(Error::quoting("ERR Unsupported rdb-filter-only option: ", word, "")),
        None => Ok(Wants::Keyless { has_functions }),
    }
}

pub const SYNC: Command = Command::new("sync", 1, |db, _, _| attach(db, Wants::Sync, None, false))
    .flags(&[Admin, NoScript, NoAsyncLoading, NoMulti, AltersMode])
    .scope(Scope::Barrier)
    .doc("1.0.0", "", "Sends a snapshot, and then every change.");

pub const PSYNC: Command = Command::new("psync", -3, psync)
    .flags(&[Admin, NoScript, NoAsyncLoading, NoMulti, AltersMode])
    .scope(Scope::Barrier)
    .doc("2.8.0", "replicationid offset", "Sends a replica what it lacks, and then every change.");

fn psync(db: &mut Keyspace, args: &mut Args, _: &mut Reply) -> Result<()> {
    let (named, next_byte) = (args.bytes()?, args.int()?);
    let id = StreamId::parse(named);
    if args.eat("FAILOVER") {
        let state = Server::of(db).replication.lock();
        if state.following.is_none() {
            return Err(Error::fixed("ERR PSYNC FAILOVER can't be sent to a master."));
        }
        if id != Some(state.history.end().id) {
            return Err(Error::fixed("ERR PSYNC FAILOVER replid must match my replid."));
        }
        drop(state);
        role::promote(db);
    }
    let offset = u64::try_from(next_byte).ok().and_then(|next| next.checked_sub(1));
    let point = id.zip(offset).map(|(id, offset)| Point { id, offset });
    attach(db, Wants::Psync, point, named != b"?")
}

/// Lists the connection as a replica. Its loop then hands it to [`super::adopt`].
fn attach(db: &mut Keyspace, asked: Wants, from: Option<Point>, has_history: bool) -> Result<()> {
    let (server, client, mode) = (Server::of(db), db.client(), db.mode());
    if [Is::Subscribed, Is::Tracking, Is::Monitor].into_iter().any(|fact| mode.is(fact)) {
        return Err(Error::fixed("ERR A connection that gets pushes cannot become a replica"));
    }
    let mut state = server.replication.lock();
    if state.failover.is_some() {
        return Err(Error::fixed("NOMASTERLINK Can't SYNC while failing over"));
    }
    if state.following.as_ref().is_some_and(|it| it.progress != role::Progress::Streaming) {
        return Err(Error::fixed("NOMASTERLINK Can't SYNC while not connected with my master"));
    }

    let peer = Peer::of(client);
    let announced = peer.replication.0.lock().take().unwrap_or_default();
    let own_ip = peer.address.rsplit_once(':').map_or("?", |(ip, _)| ip.trim_matches(['[', ']']));
    let wants = if announced.is_snapshot_only { Wants::Snapshot } else { asked };
    let mut replica = Replica {
        client: Arc::clone(client),
        ip: announced.ip.unwrap_or_else(|| own_ip.into()),
        port: announced.port,
        wants: announced.filter.unwrap_or(wants),
        expects_point: asked == Wants::Psync,
        phase: Phase::AwaitingCut,
        notice: Vec::new(),
        taken: None,
        held_bytes: 0,
        ack: None,
        heard: Instant::now(),
        over_soft_limit: None,
        waker: None,
        is_asleep: false,
    };
    if let Some(from) = from.filter(|at| replica.takes_stream() && state.history.can_resume(*at)) {
        let end = state.history.end();
        let id = if announced.takes_new_id { format!(" {}", end.id) } else { String::new() };
        replica.notice = format!("+CONTINUE{id}\r\n").into();
        (replica.phase, replica.taken) = (Phase::Online, Some(from.offset));
        state.stats.resumed += 1;
        let behind = end.offset - from.offset;
        log::info!("The replica {} resumes, {behind} bytes behind", replica.name());
    } else {
        state.stats.full_syncs += 1;
        state.stats.not_resumed += u64::from(has_history);
        if replica.takes_stream() && state.history.backlog().is_none() {
            state.history.start(new_id());
        }
        log::info!("The replica {} needs a full sync", replica.name());
    }
    state.replicas.push(replica);
    drop(state);
    server.update_logging(db);
    db.set_mode(mode.with(Is::Detaching, true));
    Ok(())
}

/// Sees to it that the replicas that await a cut get one. Those that come before it share it.
pub fn request_snapshot(server: &'static Server) -> io::Result<()> {
    let file = spool::scratch_file(server)?;
    let shared = Arc::new(file.try_clone()?);
    let mut state = server.replication.lock();
    let is_wanted = state.replicas.iter().any(awaits_cut);
    if !is_wanted || std::mem::replace(&mut state.is_cut_pending, true) {
        return Ok(());
    }
    drop(state);
    server.persistence.request_transfer(Transfer {
        file,
        at_cut: Box::new(|_| server.replication.lock().cut(server)),
        done: Box::new(move |length| server.replication.lock().offer(server, &shared, length)),
    });
    Ok(())
}

fn awaits_cut(replica: &Replica) -> bool {
    matches!(replica.phase, Phase::AwaitingCut) && !matches!(replica.wants, Wants::Keyless { .. })
}

/// A snapshot without keys, and its length.
pub fn keyless_snapshot(server: &'static Server, has_functions: bool) -> io::Result<(File, u64)> {
    let mut libraries = server.run(Reach::Everything, |db| db.libraries());
    libraries.retain(|_| has_functions);
    let (file, preface) = (spool::scratch_file(server)?, Preface { aux: Vec::new(), libraries });
    let length = Snapshot::new(0, false).0.write_merged(&file, &preface, |_| Ok(()))?;
    Ok((file, length))
}

impl Replica {
    pub fn announce_cut(&mut self, Point { id, offset }: Point) {
        if self.expects_point {
            self.notice.extend(format!("+FULLRESYNC {id} {offset}\r\n").bytes());
        }
        (self.phase, self.taken) = (Phase::AwaitingFile, self.takes_stream().then_some(offset));
        self.wake();
    }

    pub fn begin_transfer(&mut self, file: Arc<File>, length: u64) {
        self.notice.extend(format!("${length}\r\n").bytes());
        (self.phase, self.heard) = (Phase::Transfer(file, length), Instant::now());
        self.wake();
    }
}

impl State {
    /// Returns the snapshot's auxiliary fields.
    fn cut(&mut self, server: &Server) -> Vec<(Vec<u8>, Vec<u8>)> {
        if self.has_diverged {
            self.drop_replicas(server, "this server needs a full sync itself", awaits_cut);
        }
        let cut = self.history.cut();
        let waiting = self.replicas.iter_mut().filter(|replica| awaits_cut(replica));
        waiting.for_each(|replica| replica.announce_cut(cut.point));
        (self.is_cut_pending, self.asked_at) = (false, None);
        cut.fields()
    }

    /// Snapshots are taken one at a time, so every replica that awaits a file awaits this one.
    fn offer(&mut self, server: &Server, file: &Arc<File>, length: io::Result<u64>) {
        let awaits_file = |replica: &Replica| matches!(replica.phase, Phase::AwaitingFile);
        match length {
            Ok(length) => {
                let waiting = self.replicas.iter_mut().filter(|replica| awaits_file(replica));
                waiting.for_each(|replica| replica.begin_transfer(Arc::clone(file), length));
            }
            Err(error) => {
                self.drop_replicas(server, &format!("its snapshot failed: {error}"), awaits_file);
            }
        }
    }
}
