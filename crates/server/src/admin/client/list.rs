//! CLIENT LIST and CLIENT INFO.
//!
//! Invariant: a row is one line of `name=value` fields with single spaces between them, whatever
//! text the values came from.

use std::sync::atomic::Ordering::Relaxed;

use shardwell_engine::{Args, Client, CommandTable, Error, Globals, Is, Keyspace, Result, Topic};
use shardwell_resp::Reply;

use super::find_client;
use super::tracking::redirect_id;
use crate::net::peer::Peer;
use crate::server::{Server, now_ms};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Normal,
    Primary,
    Replica,
    PubSub,
}

impl Kind {
    pub fn parse(name: &[u8]) -> Result<Self> {
        match &*name.to_ascii_lowercase() {
            b"normal" => Ok(Self::Normal),
            b"master" => Ok(Self::Primary),
            b"replica" | b"slave" => Ok(Self::Replica),
            b"pubsub" => Ok(Self::PubSub),
            _ => Err(Error::quoting("ERR Unknown client type '", name, "'")),
        }
    }

    pub fn of(client: &Client) -> Self {
        match client.mode() {
            mode if mode.is(Is::Primary) => Self::Primary,
            _ if is_replica(client) => Self::Replica,
            mode if mode.is(Is::Subscribed) => Self::PubSub,
            _ => Self::Normal,
        }
    }
}

pub fn is_replica(client: &Client) -> bool {
    client.mode().is(Is::Detaching)
}

/// Whether it waits in a blocking command, or for a pause to end.
pub fn is_blocked(client: &Client) -> bool {
    client.is_blocked() || Peer::of(client).is_held.load(Relaxed)
}

pub fn info(db: &mut Keyspace, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.verbatim(describe(db.client(), db.engine().commands, Some(db.globals())) + "\n");
    Ok(())
}

pub fn list(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut clients = Server::of(db).clients();
    if args.remaining() == 2 && args.eat("TYPE") {
        let kind = Kind::parse(args.bytes()?)?;
        clients.retain(|client| Kind::of(client) == kind);
    } else if args.remaining() >= 2 && args.eat("ID") {
        clients.clear();
        while args.remaining() > 0 {
            clients.extend(find_client(db, args.int_or(Error::fixed("ERR Invalid client ID"))?));
        }
    }
    args.end()?;
    let (commands, globals) = (db.engine().commands, &*db.globals());
    let rows = clients.iter().map(|client| describe(client, commands, Some(globals)) + "\n");
    reply.verbatim(rows.collect::<String>());
    Ok(())
}

/// A client's row. Without the globals it shows no subscriptions and no tracking options.
pub fn describe(client: &Client, commands: &CommandTable, globals: Option<&Globals>) -> String {
    let (peer, mode, id) = (Peer::of(client), client.mode(), client.id);
    let tracker = globals.and_then(|globals| globals.tracking.of(id));
    let flags = [
        ('O', mode.is(Is::Monitor)),
        ('S', is_replica(client)),
        ('M', mode.is(Is::Primary)),
        ('P', mode.is(Is::Subscribed)),
        ('x', client.queued_commands().is_some()),
        ('b', is_blocked(client)),
        ('t', mode.is(Is::Tracking)),
        ('R', tracker.is_some_and(|tracker| tracker.broken)),
        ('B', tracker.is_some_and(|tracker| tracker.is_broadcast())),
        ('c', mode.is(Is::Closing)),
        ('U', peer.address.ends_with(":0")),
        ('e', peer.no_evict.load(Relaxed)),
        ('T', mode.is(Is::NoTouch)),
    ];
    let flags: String = flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).collect();
    let [channels, patterns, shard_channels] =
        [Topic::Channel, Topic::Pattern, Topic::ShardChannel]
            .map(|topic| globals.map_or(0, |globals| globals.subscriptions.count(id, topic)));
    let seconds_since = |ms: i64| (now_ms() - ms).max(0) / 1000;
    let (query_bytes, names) = (peer.query_bytes.load(Relaxed), peer.names.lock().clone());
    let output_bytes = peer.output_bytes.load(Relaxed) + client.push_bytes();
    format!(
        "id={id} addr={} laddr={} fd={} name={} age={} idle={} flags={} db={} sub={channels} \
         psub={patterns} ssub={shard_channels} multi={} watch={} qbuf={query_bytes} qbuf-free=0 \
         argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem={output_bytes} tot-mem={} events={} \
         cmd={} user={} redir={} resp={} lib-name={} lib-ver={}",
        word(peer.address.as_bytes()),
        word(peer.local_address.as_bytes()),
        peer.fd,
        word(&names.name),
        seconds_since(peer.created_ms),
        seconds_since(peer.active_ms.load(Relaxed)),
        if flags.is_empty() { "N" } else { &flags },
        mode.db(),
        client.queued_commands().map_or(-1, |count| count as i64),
        client.watched_keys(),
        size_of::<Client>() + size_of::<Peer>() + query_bytes + output_bytes,
        if output_bytes > 0 { "rw" } else { "r" },
        client.last_command_id().map_or("NULL", |id| commands.all()[id].name),
        word(&peer.login.user_name()),
        redirect_id(tracker),
        if mode.is(Is::Resp3) { 3 } else { 2 },
        word(&names.library),
        word(&names.library_version),
    )
}

fn word(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(|c: char| c.is_whitespace() || c.is_control(), "?")
}
