//! A connection as CLIENT LIST and ACL LOG show it.
//!
//! Invariant: a row is one line of `name=value` fields with single spaces between them, whatever
//! text the values came from.

use crate::observe::now_ms;
use shardwell_engine::{Client, CommandTable, Globals, Is, Topic, Tracker};
use std::sync::atomic::Ordering::Relaxed;

pub fn is_replica(client: &Client) -> bool {
    client.mode().is(Is::Detaching)
}

/// Whether it waits in a blocking command, or for a pause to end.
pub fn is_blocked(client: &Client) -> bool {
    client.is_blocked() || client.peer.is_held.load(Relaxed)
}

/// The id that invalidations go to: 0 for the client itself, and -1 if it is not tracking.
pub fn redirect_id(tracker: Option<&Tracker>) -> i64 {
    tracker.map_or(-1, |tracker| tracker.redirect.as_ref().map_or(0, |target| target.id as i64))
}

/// The letters of its `flags` field.
pub fn flags(client: &Client, globals: Option<&Globals>) -> String {
    let (peer, mode) = (&client.peer, client.mode());
    let tracker = globals.and_then(|globals| globals.tracking.of(client.id));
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
        ('r', mode.is(Is::ReadOnly)),
        ('e', peer.no_evict.load(Relaxed)),
        ('I', mode.is(Is::ImportSource)),
        ('T', mode.is(Is::NoTouch)),
    ];
    let flags: String = flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).collect();
    if flags.is_empty() { "N".into() } else { flags }
}

/// The letters of its `capa` field.
pub fn capabilities(client: &Client) -> &'static str {
    if client.peer.follows_redirects.load(Relaxed) { "r" } else { "" }
}

/// A client's row. Without the globals it shows no subscriptions and no tracking options.
pub fn describe(client: &Client, commands: &CommandTable, globals: Option<&Globals>) -> String {
    let (peer, mode, id) = (&client.peer, client.mode(), client.id);
    let tracker = globals.and_then(|globals| globals.tracking.of(id));
    let [channels, patterns, shard_channels] =
        [Topic::Channel, Topic::Pattern, Topic::ShardChannel]
            .map(|topic| globals.map_or(0, |globals| globals.subscriptions.count(id, topic)));
    let seconds_since = |ms: i64| (now_ms() - ms).max(0) / 1000;
    let (query_bytes, names) = (peer.query_bytes.load(Relaxed), peer.names.lock().clone());
    let output_bytes = peer.output_bytes.load(Relaxed) + client.push_bytes();
    format!(
        "id={id} addr={} laddr={} fd={} name={} age={} idle={} flags={} db={} sub={channels} \
         psub={patterns} ssub={shard_channels} multi={} watch={} qbuf={query_bytes} qbuf-free=0 \
         argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem={output_bytes} omem-shared=0 \
         omem-unshared={output_bytes} tot-mem={} events={} cmd={} user={} redir={} resp={} \
         lib-name={} lib-ver={} io-thread={} tot-net-in={} tot-net-out={} tot-cmds={} \
         read-events={} avg-pipeline-len-sum={} avg-pipeline-len-cnt={} capa={}",
        word(peer.address.as_bytes()),
        word(peer.local_address.as_bytes()),
        peer.fd,
        word(&names.name),
        seconds_since(peer.created_ms),
        seconds_since(peer.active_ms.load(Relaxed)),
        flags(client, globals),
        mode.db(),
        client.queued_commands().map_or(-1, |count| count as i64),
        client.watched_keys(),
        size_of::<Client>() + query_bytes + output_bytes,
        if output_bytes > 0 { "rw" } else { "r" },
        client.last_command_id().map_or("NULL", |id| commands.all()[id].name),
        word(&peer.login.user_name()),
        redirect_id(tracker),
        if mode.is(Is::Resp3) { 3 } else { 2 },
        word(&names.library),
        word(&names.library_version),
        peer.home.get().map_or(0, |(home, _)| home),
        peer.traffic.read_bytes.get(),
        peer.traffic.written_bytes.get(),
        peer.commands.get() + client.script_calls.load(Relaxed),
        peer.traffic.reads.get(),
        peer.traffic.requests.get(),
        peer.traffic.pipelines.get(),
        capabilities(client),
    )
}

fn word(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(|c: char| c.is_whitespace() || c.is_control(), "?")
}
