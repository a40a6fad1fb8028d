//! Listing a group's pending entries, acknowledging them and handing them back.

use super::{no_key_or_group, parse_end, parse_id, parse_start, reply_each, reply_id};
use crate::commands::prelude::*;
use crate::data::types::stream::{Group, Pending, Stream, StreamId};

pub const COMMANDS: &[Command] = &[XACK, XNACK, XPENDING];

const UPDATES: &[Keys] = &[Keys::at(1, Access::UPDATE)];

const XACK: Command = Command::new("xack", -4, xack).flags(&[Write, Fast]).keys(UPDATES).doc(
    "5.0.0",
    "key group id [id ...]",
    "Marks a group's pending entries as done.",
);

fn xack(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, name) = (args.key()?, args.bytes()?);
    let mut count = 0;
    if let Some(mut stream) = db.edit::<Stream>(key)?.filter(|stream| stream.group(name).is_some())
    {
        let ids = args.map(parse_id).collect::<Result<Vec<_>>>()?;
        stream.edit_group(name, |group, _| {
            count = ids.into_iter().filter(|id| group.acknowledge(*id)).count();
        });
    }
    if count > 0 {
        db.mark_changed(count);
    }
    reply.count(count);
    Ok(())
}

const XNACK: Command = Command::new("xnack", -7, xnack).flags(&[Write, Fast]).keys(UPDATES).doc(
    "8.8.0",
    "key group SILENT|FAIL|FATAL IDS numids id [id ...] [RETRYCOUNT count] [FORCE]",
    "Hands pending entries back to their group, for any consumer to claim at once.",
);

fn xnack(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, name) = (args.key()?, args.bytes()?);
    let stream = db.edit::<Stream>(key)?.filter(|stream| stream.group(name).is_some());
    let mut stream = stream.ok_or_else(|| no_key_or_group(key.bytes, name, ""))?;
    let recount: fn(u64) -> u64 = match args.keyword().as_deref() {
        Some(b"SILENT") => |count| count.saturating_sub(1),
        Some(b"FAIL") => |count| count,
        Some(b"FATAL") => |_| i64::MAX as u64,
        _ => return Err(Error::fixed("ERR mode must be SILENT, FAIL, or FATAL")),
    };
    let (mut ids, mut retry_count, mut force) = (None, None, false);
    while args.remaining() > 0 {
        if args.remaining() > 1 && args.eat("IDS") {
            let count = args.at_least(1, Error::fixed("ERR numids must be a positive integer"))?;
            if count > args.remaining() {
                return Err(Error::fixed("ERR number of IDs doesn't match numids"));
            }
            ids = Some(args.take(count).collect::<Vec<_>>());
        } else if args.remaining() > 1 && args.eat("RETRYCOUNT") {
            let negative = Error::fixed("ERR Invalid RETRYCOUNT value, must be >= 0");
            retry_count = Some(u64::try_from(args.int()?).or(Err(negative))?);
        } else if args.eat("FORCE") {
            force = true;
        } else {
            return Err(Error::quoting("ERR Unrecognized XNACK option '", args.bytes()?, "'"));
        }
    }
    let ids = ids.ok_or(Error::fixed("ERR syntax error, expected IDS keyword"))?;
    let ids = ids.into_iter().map(parse_id).collect::<Result<Vec<_>>>()?;

    let mut released = 0;
    stream.edit_group(name, |group, entries| {
        for id in ids {
            let count = group.pending(id).map(|pending| pending.delivery_count);
            if let Some(count) = count.or_else(|| (force && entries.get(id).is_some()).then_some(0))
            {
                group.assign(id, None, 0, retry_count.unwrap_or(recount(count)));
                released += 1;
            }
        }
    });
    if released > 0 {
        stream.amended();
    }
    reply.count(released);
    Ok(())
}

const XPENDING: Command = Command::new("xpending", -3, xpending)
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc(
        "5.0.0",
        "key group [[IDLE min-idle-time] start end count [consumer]]",
        "Sums up or lists a group's pending entries.",
    );

fn xpending(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, name, now) = (args.key()?, args.bytes()?, db.now());
    let listing = if args.remaining() == 0 { None } else { Some(Listing::parse(args)?) };
    let group = db.read::<Stream>(key)?.and_then(|stream| stream.group(name));
    let group = group.ok_or_else(|| no_key_or_group(key.bytes, name, ""))?;
    match listing {
        None => reply_summary(reply, group),
        Some(listing @ Listing { consumer: None, .. }) => {
            listing.reply(reply, group.pending_from(listing.start), now);
        }
        Some(listing @ Listing { consumer: Some(name), .. }) => {
            let ids =
                group.consumer(name).into_iter().flat_map(|it| it.pending_from(listing.start));
            listing.reply(reply, ids.filter_map(|id| Some((id, group.pending(id)?))), now);
        }
    }
    Ok(())
}

fn reply_summary(reply: &mut Reply, group: &Group) {
    reply.array(4);
    reply.count(group.pending_count());
    let mut ids = group.pending_from(StreamId::MIN).map(|(id, _)| id);
    let Some(first) = ids.next() else {
        reply.null();
        reply.null();
        return reply.null_array();
    };
    reply_id(reply, first);
    reply_id(reply, ids.next_back().unwrap_or(first));
    reply_each(reply, group.consumers().filter(|it| it.pending_count() > 0), |reply, consumer| {
        reply.array(2);
        reply.bulk(consumer.name());
        reply.bulk_int(consumer.pending_count() as i64);
    });
}

/// Which pending entries to list.
#[derive(Clone, Copy)]
struct Listing<'a> {
    min_idle: i64,
    start: StreamId,
    end: StreamId,
    count: usize,
    consumer: Option<&'a [u8]>,
}

impl<'a> Listing<'a> {
    fn parse(args: &mut Args<'a>) -> Result<Self> {
        if !(3..=6).contains(&args.remaining()) {
            return Err(Error::SYNTAX);
        }
        let min_idle = if args.eat("IDLE") { args.int()? } else { 0 };
        let (start, end, count) = (args.bytes()?, args.bytes()?, args.int()?.max(0) as usize);
        let (start, end) = (parse_start(start)?, parse_end(end)?);
        Ok(Self { min_idle, start, end, count, consumer: args.next() })
    }

    fn reply<'p>(
        &self,
        reply: &mut Reply,
        from_start: impl Iterator<Item = (StreamId, &'p Pending)>,
        now: i64,
    ) {
        let in_range = from_start.take_while(|(id, _)| *id <= self.end);
        let idle = in_range.filter(|(_, pending)| pending.has_idled(self.min_idle, now));
        reply_each(reply, idle.take(self.count), |reply, (id, pending)| {
            reply.array(4);
            reply_id(reply, id);
            reply.bulk(pending.owner().unwrap_or_default());
            reply.int(pending.idle(now).unwrap_or(-1));
            reply.int(pending.delivery_count as i64);
        });
    }
}
