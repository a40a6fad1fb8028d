//! Reading streams: by range, from an id on, and as a member of a group.

use super::journal::{Visit, Visitor};
use super::{
    no_key_or_group, parse_end, parse_id, parse_start, reply_each, reply_entry, reply_id,
    reply_id_and_fields,
};
use crate::commands::prelude::*;
use crate::data::args::{Keyword, OwnedArgs};
use crate::data::types::stream::{Entries, Entry, Stream, StreamId};
use crate::data::value::{Stored, Type};
use crate::keyspace::Block;

pub const COMMANDS: &[Command] = &[XLEN, XRANGE, XREVRANGE, XREAD, XREADGROUP];

const XLEN: Command = Command::new("xlen", 2, xlen)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::INSPECT)])
    .doc("5.0.0", "key", "Counts the entries of a stream.");

fn xlen(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.count(db.read::<Stream>(args.key()?)?.map_or(0, Stream::len));
    Ok(())
}

const XRANGE: Command = Command::new("xrange", -4, |db, args, reply| range(db, args, reply, false))
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("5.0.0", "key start end [COUNT count]", "Gets a stream's entries between two ids.");

const XREVRANGE: Command =
    Command::new("xrevrange", -4, |db, args, reply| range(db, args, reply, true))
        .flags(&[ReadOnly])
        .keys(&[Keys::at(1, Access::READ)])
        .doc(
            "5.0.0",
            "key end start [COUNT count]",
            "Gets a stream's entries between two ids, newest first.",
        );

fn range(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, is_reversed: bool) -> Result<()> {
    let (key, first, second) = (args.key()?, args.bytes()?, args.bytes()?);
    let (start, end) = if is_reversed { (second, first) } else { (first, second) };
    let (start, end) = (parse_start(start)?, parse_end(end)?);
    let mut count = usize::MAX;
    while args.eat("COUNT") {
        count = args.int()?.max(0) as usize;
    }
    args.end()?;
    match db.read::<Stream>(key)?.map(Stream::entries) {
        None => reply.array(0),
        Some(_) if count == 0 => reply.null_array(),
        Some(entries) if is_reversed => {
            reply_each(reply, entries.range_rev(start, end).take(count), reply_entry);
        }
        Some(entries) => reply_each(reply, entries.range(start, end).take(count), reply_entry),
    }
    Ok(())
}

/// The keys are the first half of what follows STREAMS, which may also be a group's name.
fn find_streams(args: &Args, visit: &mut dyn FnMut(usize)) -> bool {
    let mut at = 1;
    while let Some(option) = args.get(at) {
        at += match &*Keyword::new(option) {
            b"BLOCK" | b"COUNT" | b"CLAIM" => 2,
            b"GROUP" => 3,
            b"NOACK" => 1,
            b"STREAMS" => {
                let rest = args.total() - at - 1;
                (at + 1..=at + rest / 2).for_each(visit);
                return rest > 0 && rest.is_multiple_of(2);
            }
            _ => break,
        };
    }
    false
}

/// The options of XREAD and XREADGROUP.
struct Request<'a> {
    count: usize,
    /// Present with BLOCK: the deadline, if there is one.
    wait: Option<Option<i64>>,
    /// The group and the consumer.
    member: Option<(&'a [u8], &'a [u8])>,
    no_ack: bool,
    /// CLAIM: pending entries that have been idle for so many milliseconds come before new ones.
    min_idle: Option<i64>,
    keys: Vec<Key<'a>>,
}

impl<'a> Request<'a> {
    /// Leaves `args` at the first id.
    fn parse(args: &mut Args<'a>, now: i64, in_group: bool) -> Result<Self> {
        let (mut count, mut wait, mut member, mut no_ack) = (0, None, None, false);
        let mut min_idle = None;
        loop {
            match args.keyword().as_deref() {
                Some(b"BLOCK") => wait = Some(args.timeout_millis(now)?),
                Some(b"COUNT") => count = args.int()?,
                Some(b"GROUP") if in_group => member = Some((args.bytes()?, args.bytes()?)),
                Some(b"NOACK") if in_group => no_ack = true,
                Some(b"CLAIM") if in_group => min_idle = Some(parse_min_idle(args)?),
                Some(b"CLAIM") if args.remaining() == 0 => return Err(Error::SYNTAX),
                Some(b"GROUP") if args.remaining() < 2 => return Err(Error::SYNTAX),
                Some(option @ (b"GROUP" | b"NOACK" | b"CLAIM")) => {
                    let why = " option is only supported by XREADGROUP. You called XREAD instead.";
                    return Err(Error::quoting("ERR The ", option, why));
                }
                Some(b"STREAMS") if args.remaining() > 0 => break,
                _ => return Err(Error::SYNTAX),
            }
        }
        if !args.remaining().is_multiple_of(2) {
            let (name, ids) =
                if in_group { ("xreadgroup", " or '>'") } else { ("xread", ", '+', or '$'") };
            return Err(Error::new(format!(
                "ERR Unbalanced '{name}' list of streams: for each stream key an ID{ids} must be \
                 specified."
            )));
        }
        let count = if count > 0 { count as usize } else { usize::MAX };
        Ok(Self { count, wait, member, no_ack, min_idle, keys: args.keys(args.remaining() / 2)? })
    }

    /// How to wait, if the request asks to and may.
    fn block(&self, db: &Keyspace) -> Option<Block<'_>> {
        let deadline = self.wait.filter(|_| db.may_block())?;
        Some(Block::until(Type::Stream, &self.keys, deadline))
    }

    /// Up to `count` entries after `id`.
    fn entries_after<'e>(
        &self,
        entries: &'e Entries,
        id: StreamId,
    ) -> std::iter::Peekable<impl Iterator<Item = Entry<'e>> + use<'e>> {
        let range = id.next().map(|start| entries.range(start, StreamId::MAX));
        range.into_iter().flatten().take(self.count).peekable()
    }
}

fn parse_min_idle(args: &mut Args) -> Result<i64> {
    match args.int_or(Error::fixed("ERR min-idle-time is not an integer or out of range"))? {
        ..0 => Err(Error::fixed("ERR min-idle-time must be a positive integer")),
        millis => Ok(millis),
    }
}

/// A reply that pairs keys with their entries: a map in RESP3, and an array of pairs in RESP2.
struct Answer<'a> {
    reply: &'a mut Reply,
    open: shardwell_resp::Open,
    keys: usize,
}

impl<'a> Answer<'a> {
    fn new(reply: &'a mut Reply) -> Self {
        Self { open: reply.open(), reply, keys: 0 }
    }

    /// Starts a key's part. Its entries come next.
    fn about(&mut self, key: Key) -> &mut Reply {
        self.keys += 1;
        if !self.reply.is_resp3() {
            self.reply.array(2);
        }
        self.reply.bulk(key.bytes);
        self.reply
    }

    /// With nothing to tell, hands back `block`, or without that replies with null.
    fn finish(self, block: Option<Block>) -> Option<Block> {
        match self.keys {
            0 if block.is_some() => return block,
            0 => self.reply.null_array(),
            keys if self.reply.is_resp3() => self.reply.close_map(self.open, keys),
            keys => self.reply.close_array(self.open, keys),
        }
        None
    }
}

const XREAD: Command = Command::new("xread", -4, xread)
    .flags(&[ReadOnly, Blocking])
    .keys(&[Keys::found_by(find_streams, Access::READ)])
    .doc(
        "5.0.0",
        "[COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]",
        "Gets the entries after an id from each of several streams, and may wait for one.",
    );

fn xread(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    const NEEDS_GROUP: Error = Error::fixed(
        "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> \
         <consumer> option.",
    );
    let request = Request::parse(args, db.now(), false)?;
    let first_id_at = args.cursor();
    let mut ids = Vec::with_capacity(request.keys.len());
    let mut streams = Vec::with_capacity(request.keys.len());
    for (value, text) in db.values(&request.keys).into_iter().zip(args.clone()) {
        let stream = value.map(|value| Stream::from_ref(value).ok_or(Error::WRONG_TYPE));
        let entries = stream.transpose()?.map(Stream::entries);
        streams.push(entries);
        ids.push(match text {
            b"$" => entries.map(Entries::last_id).unwrap_or_default(),
            b"+" => entries.and_then(|entries| entries.last()?.id.previous()).unwrap_or_default(),
            b">" => return Err(NEEDS_GROUP),
            _ => parse_id(text)?,
        });
    }

    let mut answer = Answer::new(reply);
    for ((&key, &id), entries) in request.keys.iter().zip(&ids).zip(streams) {
        let Some(entries) = entries else { continue };
        let mut entries = request.entries_after(entries, id);
        if entries.peek().is_some() {
            reply_each(answer.about(key), entries, reply_entry);
        }
    }
    if let Some(block) = answer.finish(request.block(db)) {
        // `$` means the last id as of now, not as of the next attempt.
        let mut again: OwnedArgs = args.whole().take(first_id_at).collect();
        for (arg, id) in args.clone().zip(ids) {
            if arg == b"$" { again.push(&id.text()) } else { again.push(arg) }
        }
        db.block(args, Block { retry_as: Some(again), ..block });
    }
    Ok(())
}

const XREADGROUP: Command = Command::new("xreadgroup", -7, xreadgroup)
    .flags(&[Write, Blocking])
    .keys(&[Keys::found_by(find_streams, Access::READ)])
    .doc(
        "5.0.0",
        "GROUP group consumer [COUNT count] [BLOCK milliseconds] [CLAIM min-idle-time] [NOACK] \
         STREAMS key [key ...] id [id ...]",
        "Delivers a group's next entries to a consumer, or those that it has pending.",
    );

fn xreadgroup(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let request = Request::parse(args, db.now(), true)?;
    let (group, consumer) =
        request.member.ok_or(Error::fixed("ERR Missing GROUP option for XREADGROUP"))?;
    // Where each history starts. There is none after the greatest id, which so means the same as `>`.
    let mut starts = Vec::with_capacity(request.keys.len());
    for (&key, text) in request.keys.iter().zip(args.clone()) {
        if db.read::<Stream>(key)?.and_then(|stream| stream.group(group)).is_none() {
            return Err(no_key_or_group(key.bytes, group, " in XREADGROUP with GROUP option"));
        }
        starts.push(match *text {
            [b'>'] => None,
            [symbol @ (b'$' | b'+')] => return Err(meaningless_id(symbol.into())),
            _ => parse_id(text)?.next(),
        });
    }

    let (mut answer, mut alarms) = (Answer::new(reply), Vec::new());
    for (&key, start) in request.keys.iter().zip(starts) {
        Visitor { key, group, consumer }.visit(db, |visit, entries| match start {
            Some(start) => {
                let held = visit.group.consumer(consumer).into_iter();
                let ids =
                    held.flat_map(|held| held.pending_from(start)).take(request.count).collect();
                deliver_again(visit, entries, ids, answer.about(key));
            }
            None => {
                let (idle, next_due) = request.idle_entries(visit, entries);
                alarms.extend(next_due.map(|time| (key, time)));
                let mut new = request.entries_after(entries, visit.group.last_id);
                if !idle.is_empty() || new.peek().is_some() {
                    request.deliver(visit, entries, idle, new, answer.about(key));
                }
            }
        })?;
    }
    if let Some(block) = answer.finish(request.block(db)) {
        db.block(args, Block { minds_removal: true, ..block });
        alarms.into_iter().for_each(|(key, time)| db.wake_at(key, time));
    }
    Ok(())
}

impl Request<'_> {
    /// The pending entries that CLAIM takes, and when the next will have been idle long enough.
    fn idle_entries<'e>(
        &self,
        visit: &mut Visit,
        entries: &'e Entries,
    ) -> (Vec<Entry<'e>>, Option<i64>) {
        let (mut idle, Some(min_idle)) = (Vec::new(), self.min_idle) else {
            return (Vec::new(), None);
        };
        for (id, pending) in visit.group.longest_idle() {
            if !pending.has_idled(min_idle, visit.now) || idle.len() == self.count {
                return (idle, pending.delivery_time.checked_add(min_idle));
            }
            idle.extend(entries.get(id));
        }
        (idle, None)
    }

    /// With CLAIM, each entry also tells how long it was idle and how often it was delivered before.
    fn deliver<'e>(
        &self,
        visit: &mut Visit,
        entries: &Entries,
        idle: Vec<Entry<'e>>,
        new: impl Iterator<Item = Entry<'e>>,
        reply: &mut Reply,
    ) {
        let claims = idle.into_iter().map(|entry| (entry, true));
        let all = claims.chain(new.map(|entry| (entry, false))).take(self.count);
        reply_each(reply, all, |reply, (entry, is_claim)| {
            let before = is_claim.then(|| visit.group.pending(entry.id)).flatten();
            let (time, count) =
                before.map_or((visit.now, 0), |it| (it.delivery_time, it.delivery_count));
            if is_claim {
                visit.changes += 1;
            } else {
                visit.group.advance(entry.id, entries);
            }
            if is_claim || !self.no_ack {
                visit.take(entry.id, visit.now, count.saturating_add(1));
            }
            if self.min_idle.is_none() {
                return reply_entry(reply, entry);
            }
            reply.array(4);
            reply_id_and_fields(reply, entry);
            reply.int(visit.now.saturating_sub(time).max(0));
            reply.int(count as i64);
        });
        if !self.no_ack {
            visit.mark_active();
        }
    }
}

fn meaningless_id(symbol: char) -> Error {
    Error::new(format!(
        "ERR The {symbol} ID is meaningless in the context of XREADGROUP: you want to read the \
         history of this consumer by specifying a proper ID, or use the > ID to get new messages. \
         The {symbol} ID would just return an empty result set."
    ))
}

fn deliver_again(visit: &mut Visit, entries: &Entries, ids: Vec<StreamId>, reply: &mut Reply) {
    reply.array(ids.len());
    for id in ids {
        if let Some(entry) = entries.get(id) {
            let count = visit.group.pending(id).map_or(0, |pending| pending.delivery_count);
            visit.take(id, visit.now, count.saturating_add(1));
            reply_entry(reply, entry);
        } else {
            reply.array(2);
            reply_id(reply, id);
            reply.null_array();
        }
    }
}
