//! XINFO: what a stream, its groups and their consumers hold.

use super::{bad_subcommand, no_group, reply_each, reply_entry, reply_id};
use crate::commands::prelude::*;
use crate::data::types::stream::{Consumer, Entries, Group, Producers, Stream, StreamId};

pub const COMMANDS: &[Command] = &[Command::container("xinfo", &[STREAM, GROUPS, CONSUMERS]).doc(
    "5.0.0",
    "",
    "Describes a stream, its groups or their consumers.",
)];

const READS: &[Keys] = &[Keys::at(2, Access::READ)];

/// How many entries and pending entries XINFO STREAM FULL lists unless told otherwise.
const USUAL_COUNT: usize = 10;

/// Writes a map's key. Its value comes next.
fn field<'a>(reply: &'a mut Reply, name: &str) -> &'a mut Reply {
    reply.bulk(name);
    reply
}

/// The three fields that say how far a group has read.
fn reply_progress(reply: &mut Reply, group: &Group, entries: &Entries) {
    reply_id(field(reply, "last-delivered-id"), group.last_id);
    let entries_read = group.entries_read.map(|count| count as i64);
    for (name, number) in [("entries-read", entries_read), ("lag", group.lag(entries))] {
        match number {
            Some(number) => field(reply, name).int(number),
            None => field(reply, name).null(),
        }
    }
}

const STREAM: Command = Command::new("xinfo|stream", -3, stream)
    .flags(&[ReadOnly])
    .keys(READS)
    .doc("5.0.0", "key [FULL [COUNT count]]", "Describes a stream.");

fn stream(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let now = db.now();
    let stream = db.read::<Stream>(args.key()?)?.ok_or(Error::NO_SUCH_KEY)?;
    let listed = match args.remaining() {
        0 => None,
        1 if args.eat("FULL") => Some(USUAL_COUNT),
        3 if args.eat("FULL") && args.eat("COUNT") => Some(match args.int()? {
            ..0 => USUAL_COUNT,
            0 => usize::MAX,
            count => count as usize,
        }),
        _ => return Err(bad_subcommand(args, "XINFO")),
    };

    let entries = stream.entries();
    reply.map(if listed.is_some() { 15 } else { 16 });
    field(reply, "length").count(entries.len());
    field(reply, "radix-tree-keys").count(entries.node_count());
    // There is no radix tree. This is the size of the smallest one with that many keys.
    field(reply, "radix-tree-nodes").count(entries.node_count() + 1);
    reply_id(field(reply, "last-generated-id"), entries.last_id());
    reply_id(field(reply, "max-deleted-entry-id"), entries.max_deleted_id());
    field(reply, "entries-added").int(entries.added() as i64);
    reply_id(field(reply, "recorded-first-entry-id"), entries.first_id());
    reply_producers(reply, stream.producers().unwrap_or(&Producers::default()), now);
    if let Some(count) = listed {
        let oldest = entries.range(StreamId::MIN, StreamId::MAX).take(count);
        reply_each(field(reply, "entries"), oldest, reply_entry);
        reply_each(field(reply, "groups"), stream.groups(), |reply, (name, group)| {
            reply_group_in_full(reply, (name, group), entries, count);
        });
        return Ok(());
    }
    field(reply, "groups").count(stream.groups().len());
    for (name, entry) in [("first-entry", entries.first()), ("last-entry", entries.last())] {
        match entry {
            Some(entry) => reply_entry(field(reply, name), entry),
            None => field(reply, name).null(),
        }
    }
    Ok(())
}

fn reply_producers(reply: &mut Reply, producers: &Producers, now: i64) {
    let (window, (names, messages)) = (producers.window(), producers.tracked(now));
    field(reply, "idmp-duration").count(window.seconds);
    field(reply, "idmp-maxsize").count(window.messages);
    field(reply, "pids-tracked").count(names);
    field(reply, "iids-tracked").count(messages);
    field(reply, "iids-added").int(producers.added as i64);
    field(reply, "iids-duplicates").int(producers.duplicates as i64);
}

fn reply_group_in_full(
    reply: &mut Reply,
    (name, group): (&[u8], &Group),
    entries: &Entries,
    count: usize,
) {
    reply.map(8);
    field(reply, "name").bulk(name);
    reply_progress(reply, group, entries);
    field(reply, "pel-count").count(group.pending_count());
    field(reply, "nacked-count").count(group.unowned_count());
    let oldest = group.pending_from(StreamId::MIN).take(count);
    reply_each(field(reply, "pending"), oldest, |reply, (id, pending)| {
        reply.array(4);
        reply_id(reply, id);
        reply.bulk(pending.owner().unwrap_or_default());
        reply.int(pending.delivery_time);
        reply.int(pending.delivery_count as i64);
    });
    reply_each(field(reply, "consumers"), group.consumers(), |reply, consumer| {
        reply_consumer_in_full(reply, consumer, group, count);
    });
}

fn reply_consumer_in_full(reply: &mut Reply, consumer: &Consumer, group: &Group, count: usize) {
    reply.map(5);
    field(reply, "name").bulk(consumer.name());
    field(reply, "seen-time").int(consumer.seen_time);
    field(reply, "active-time").int(consumer.active_time.unwrap_or(-1));
    field(reply, "pel-count").count(consumer.pending_count());
    let ids = consumer.pending_from(StreamId::MIN).take(count);
    let oldest = ids.filter_map(|id| Some((id, group.pending(id)?)));
    reply_each(field(reply, "pending"), oldest, |reply, (id, pending)| {
        reply.array(3);
        reply_id(reply, id);
        reply.int(pending.delivery_time);
        reply.int(pending.delivery_count as i64);
    });
}

const GROUPS: Command = Command::new("xinfo|groups", 3, groups).flags(&[ReadOnly]).keys(READS).doc(
    "5.0.0",
    "key",
    "Describes the groups of a stream.",
);

fn groups(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let stream = db.read::<Stream>(args.key()?)?.ok_or(Error::NO_SUCH_KEY)?;
    reply_each(reply, stream.groups(), |reply, (name, group)| {
        reply.map(6);
        field(reply, "name").bulk(name);
        field(reply, "consumers").count(group.consumers().len());
        field(reply, "pending").count(group.pending_count());
        reply_progress(reply, group, stream.entries());
    });
    Ok(())
}

const CONSUMERS: Command = Command::new("xinfo|consumers", 4, consumers)
    .flags(&[ReadOnly])
    .keys(READS)
    .doc("5.0.0", "key group", "Describes the consumers of a group.");

fn consumers(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, name, now) = (args.key()?, args.bytes()?, db.now());
    let stream = db.read::<Stream>(key)?.ok_or(Error::NO_SUCH_KEY)?;
    let group = stream.group(name).ok_or_else(|| no_group(key.bytes, name))?;
    let since = |time| now.saturating_sub(time).max(0);
    reply_each(reply, group.consumers(), |reply, consumer| {
        reply.map(4);
        field(reply, "name").bulk(consumer.name());
        field(reply, "pending").count(consumer.pending_count());
        field(reply, "idle").int(since(consumer.seen_time));
        field(reply, "inactive").int(consumer.active_time.map_or(-1, since));
    });
    Ok(())
}
