//! REPLICAOF and ROLE: whether this server is a primary, and whom it follows if not.
//!
//! Invariant: the barrier that ends a following also kills its client, so nothing from an old
//! primary is applied after it.

use super::{State, new_id, uplink};
use crate::server::Server;
use crate::settings::Primary;
use crate::threads::spawn;
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Client, Command, Error, Keyspace, Result, Scope};
use shardwell_resp::Reply;
use socket2::Socket;
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Instant;

const DEMOTED: Error = Error::fixed(
    "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Down,
    Handshake,
    /// The snapshot's length, if the primary has said, and how much of it has come.
    Loading {
        total_bytes: Option<u64>,
        read_bytes: u64,
    },
    Streaming,
}

/// The primary that this server follows, and how that is going.
pub struct Following {
    /// Tells the thread of this following from those of earlier ones.
    pub id: u64,
    pub primary: Primary,
    pub progress: Progress,
    pub socket: Option<Socket>,
    /// The primary as a client, while it streams.
    pub client: Option<Arc<Client>>,
    pub heard: Instant,
    pub down_since: Option<Instant>,
    /// Why the last attempt failed.
    pub error: Option<String>,
}

impl Following {
    pub fn disconnect(&mut self, server: &Server) {
        if let Some(client) = self.client.take() {
            server.kill(&client);
            self.down_since = Some(Instant::now());
        }
        // It fails only if the link is already down.
        self.socket.take().inspect(|socket| _ = socket.shutdown(Shutdown::Both));
        self.progress = Progress::Down;
    }
}

/// A host's name or address. Nothing in it needs quoting in INFO or in a configuration file.
pub fn host(text: &[u8]) -> Option<String> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_:%".contains(byte);
    (!text.is_empty() && text.iter().all(is_plain)).then(|| text.escape_ascii().to_string())
}

pub const REPLICAOF: Command = Command::new("replicaof", 3, replicaof)
    .flags(&[Admin, NoScript, Stale, NoAsyncLoading])
    .scope(Scope::Barrier)
    .doc("5.0.0", "<host port|NO ONE>", "Makes the server a replica of another, or a primary.");

pub const SLAVEOF: Command = Command::new("slaveof", 3, replicaof)
    .flags(&[Admin, NoScript, Stale, NoAsyncLoading])
    .scope(Scope::Barrier)
    .doc("1.0.0", "<host port|NO ONE>", "The old name of REPLICAOF.");

fn replicaof(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    const BAD_PORT: Error = Error::fixed("ERR Invalid master port");
    let state = Server::of(db).replication.lock();
    if state.failover.is_some() {
        return Err(Error::fixed("ERR REPLICAOF not allowed while failing over."));
    }
    let current = state.following.as_ref().map(|following| following.primary.clone());
    drop(state);
    let named = args.bytes()?;
    if named.eq_ignore_ascii_case(b"NO") && args.eat("ONE") {
        promote(db);
        reply.ok();
        return Ok(());
    }
    let port = args.int_or(BAD_PORT)?.try_into().or(Err(BAD_PORT))?;
    let host = host(named).ok_or(Error::fixed("ERR Invalid master host"))?;
    if current.is_some_and(|it| it.host.eq_ignore_ascii_case(&host) && it.port == port) {
        reply.status("OK Already connected to specified master");
    } else {
        follow(db, Primary { host, port })?;
        reply.ok();
    }
    Ok(())
}

/// Makes this server a replica. It keeps its history, to resume from. Only a barrier may call this.
pub fn follow(db: &mut Keyspace, primary: Primary) -> Result<()> {
    let server = Server::of(db);
    let mut state = server.replication.lock();
    state.last_following_id += 1;
    let id = state.last_following_id;
    spawn("primary", move || uplink::run(server, id))
        .map_err(|error| Error::new(format!("ERR cannot start the link's thread: {error}")))?;
    log::info!("Becoming a replica of {}:{}", primary.host, primary.port);
    server.record_settings(|settings| settings.replicaof = Some(primary.clone()));
    let following = Following {
        id,
        primary,
        progress: Progress::Down,
        socket: None,
        client: None,
        heard: Instant::now(),
        down_since: None,
        error: None,
    };
    match state.following.replace(following) {
        Some(mut old) => old.disconnect(server),
        None => state.is_being_demoted = state.history.backlog().is_some(),
    }
    state.fail_waits(&DEMOTED);
    server.replication.publish(&state);
    drop(state);
    db.change_rules(|rules| rules.replica = true);
    db.unblock_all(&DEMOTED);
    Ok(())
}

/// Makes this server a primary, if it is not. Only a barrier may call this.
pub fn promote(db: &mut Keyspace) {
    let server = Server::of(db);
    let mut state = server.replication.lock();
    let Some(mut old) = state.following.take() else { return };
    old.disconnect(server);
    log::info!("Becoming a primary");
    server.record_settings(|settings| settings.replicaof = None);
    state.drop_replicas(server, "it must learn the new replication id", |_| true);
    if state.can_be_resumed() {
        state.history.branch(new_id());
    } else {
        state.history.stop(new_id());
    }
    state.has_diverged = false;
    server.replication.publish(&state);
    drop(state);
    db.change_rules(|rules| rules.replica = false);
    server.update_logging(db);
}

impl State {
    pub(super) fn can_be_resumed(&self) -> bool {
        self.history.backlog().is_some() && !self.has_diverged
    }
}

pub const ROLE: Command = Command::new("role", 1, role)
    .flags(&[NoScript, Loading, Stale, Fast, Dangerous])
    .scope(Scope::Globals)
    .doc("2.8.12", "", "Says whether the server is a primary or a replica, and of whom.");

fn role(db: &mut Keyspace, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let state = Server::of(db).replication.lock();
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
