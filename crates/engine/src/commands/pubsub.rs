//! Publish and subscribe.

use super::prelude::*;
use crate::data::glob::glob_matches;
use crate::exec::command::Handler;
use crate::state::client::Caller;
use crate::state::client::Is;
use crate::state::globals::Topic::{self, Channel, Pattern, ShardChannel};

pub const FAMILY: Family = Family {
    group: Group::PubSub,
    commands: &[&[
        SUBSCRIBE,
        PSUBSCRIBE,
        SSUBSCRIBE,
        UNSUBSCRIBE,
        PUNSUBSCRIBE,
        SUNSUBSCRIBE,
        PUBLISH,
        SPUBLISH,
        PUBSUB,
    ]],
};

const fn subscription(name: &'static str, arity: i32, run: Handler) -> Command {
    Command::new(name, arity, run)
        .flags(&[PubSub, NoScript, Loading, Stale, AltersMode, WhileSubscribed, AlwaysReplies])
        .scope(Scope::Globals)
}

const SUBSCRIBE: Command =
    subscription("subscribe", -2, |db, args, reply| subscribe(db, args, reply, Channel))
        .flags(&[DenyOom])
        .doc("2.0.0", "channel [channel ...]", "Listens to channels.");
const PSUBSCRIBE: Command =
    subscription("psubscribe", -2, |db, args, reply| subscribe(db, args, reply, Pattern))
        .flags(&[DenyOom])
        .doc("2.0.0", "pattern [pattern ...]", "Listens to every channel that matches a pattern.");
const SSUBSCRIBE: Command =
    subscription("ssubscribe", -2, |db, args, reply| subscribe(db, args, reply, ShardChannel))
        .flags(&[DenyOom])
        .doc("7.0.0", "shardchannel [shardchannel ...]", "Listens to shard channels.");

fn subscribe(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, topic: Topic) -> Result<()> {
    if topic == ShardChannel && db.caller() == Caller::Exec {
        return Err(Error::fixed("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client"));
    }
    // No key is evicted for subscriptions, but they must fit beside the keys that cannot be.
    let (limit, memory) = (db.rules().maxmemory, &db.common().memory);
    let kept = if memory.evictable() == 0 { memory.bytes() } else { 0 };
    if limit > 0 && kept + db.globals().subscriptions.bytes_with(args.clone()) > limit {
        return Err(Error::OUT_OF_MEMORY);
    }
    let client = db.client();
    for name in args {
        db.globals().subscriptions.subscribe(client, topic, name);
        confirm(db, reply, topic, "subscribe", Some(name));
    }
    Ok(())
}

const UNSUBSCRIBE: Command =
    subscription("unsubscribe", -1, |db, args, reply| unsubscribe(db, args, reply, Channel)).doc(
        "2.0.0",
        "[channel [channel ...]]",
        "Stops listening to some channels, or all.",
    );
const PUNSUBSCRIBE: Command =
    subscription("punsubscribe", -1, |db, args, reply| unsubscribe(db, args, reply, Pattern)).doc(
        "2.0.0",
        "[pattern [pattern ...]]",
        "Stops listening to some patterns, or all.",
    );
const SUNSUBSCRIBE: Command =
    subscription("sunsubscribe", -1, |db, args, reply| unsubscribe(db, args, reply, ShardChannel))
        .doc(
            "7.0.0",
            "[shardchannel [shardchannel ...]]",
            "Stops listening to some shard channels, or all.",
        );

fn unsubscribe(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, topic: Topic) -> Result<()> {
    let id = db.client().id;
    let mut names: Vec<_> = args.map(<[u8]>::to_vec).collect();
    if names.is_empty() {
        names.extend(db.globals().subscriptions.of_client(id, topic).map(<[u8]>::to_vec));
    }
    for name in &names {
        db.globals().subscriptions.unsubscribe(id, topic, name);
        confirm(db, reply, topic, "unsubscribe", Some(name));
    }
    if names.is_empty() {
        confirm(db, reply, topic, "unsubscribe", None);
    }
    Ok(())
}

fn confirm(db: &mut Keyspace, reply: &mut Reply, topic: Topic, verb: &str, name: Option<&[u8]>) {
    let id = db.client().id;
    let subscriptions = &db.globals().subscriptions;
    let count = |topic| subscriptions.count(id, topic);
    reply.push(3);
    reply.bulk([["", "p", "s"][topic as usize], verb].concat());
    reply.bulk_or_null(name);
    reply.count(if topic == ShardChannel { count(topic) } else { count(Channel) + count(Pattern) });
    let is_subscribed = subscriptions.has_any(id);
    db.set_mode(db.mode().with(Is::Subscribed, is_subscribed));
}

const fn publication(name: &'static str, run: Handler) -> Command {
    Command::new(name, 3, run)
        .flags(&[PubSub, Loading, Stale, Fast, MayReplicate])
        .scope(Scope::Globals)
}

const PUBLISH: Command =
    publication("publish", |db, args, reply| publish(db, args, reply, Channel)).doc(
        "2.0.0",
        "channel message",
        "Sends a message to a channel's listeners.",
    );
const SPUBLISH: Command =
    publication("spublish", |db, args, reply| publish(db, args, reply, ShardChannel)).doc(
        "7.0.0",
        "shardchannel message",
        "Sends a message to a shard channel's listeners.",
    );

/// A message to this many is timed, whatever the sampling says.
const MANY_RECEIVERS: usize = 100;

fn publish(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, topic: Topic) -> Result<()> {
    let (channel, message) = (args.bytes()?, args.bytes()?);
    let (globals, mut outbox) = db.globals_and_outbox();
    let receivers = globals.subscriptions.publish(topic, channel, message, &mut outbox);
    reply.count(receivers);
    db.running.did_much |= receivers >= MANY_RECEIVERS;
    match db.common().slots.as_ref().and_then(|slots| slots.relay.get()) {
        Some(relay) => relay(topic == ShardChannel, channel, message),
        None => db.replicate(args.whole()),
    }
    Ok(())
}

const fn query(name: &'static str, arity: i32, run: Handler) -> Command {
    Command::new(name, arity, run).flags(&[PubSub, Loading, Stale]).scope(Scope::Globals)
}

const PUBSUB: Command = Command::container(
    "pubsub",
    &[
        query("pubsub|channels", -2, |db, args, reply| channels(db, args, reply, Channel)).doc(
            "2.8.0",
            "[pattern]",
            "Lists the channels that have listeners.",
        ),
        query("pubsub|shardchannels", -2, |db, args, reply| {
            channels(db, args, reply, ShardChannel)
        })
        .doc("7.0.0", "[pattern]", "Lists the shard channels that have listeners."),
        query("pubsub|numsub", -2, |db, args, reply| listeners(db, args, reply, Channel)).doc(
            "2.8.0",
            "[channel [channel ...]]",
            "Counts the listeners of each channel.",
        ),
        query("pubsub|shardnumsub", -2, |db, args, reply| listeners(db, args, reply, ShardChannel))
            .doc(
                "7.0.0",
                "[shardchannel [shardchannel ...]]",
                "Counts the listeners of each shard channel.",
            ),
        query("pubsub|numpat", 2, patterns).doc(
            "2.8.0",
            "",
            "Counts the patterns that have listeners.",
        ),
    ],
)
.doc("2.8.0", "", "Reports on subscriptions.");

fn channels(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, topic: Topic) -> Result<()> {
    let pattern = args.next();
    args.end().map_err(|_| Command::bad_subcommand(args))?;
    let names = db.globals().subscriptions.names(topic);
    reply.bulks(
        names
            .filter(|name| pattern.is_none_or(|pattern| glob_matches(pattern, name)))
            .collect::<Vec<_>>(),
    );
    Ok(())
}

fn listeners(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, topic: Topic) -> Result<()> {
    reply.array(args.remaining() * 2);
    for name in args {
        reply.bulk(name);
        reply.count(db.globals().subscriptions.listeners(topic, name));
    }
    Ok(())
}

fn patterns(db: &mut Keyspace, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.count(db.globals().subscriptions.names(Pattern).len());
    Ok(())
}
