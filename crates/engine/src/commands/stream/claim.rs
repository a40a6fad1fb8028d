//! Taking over entries that other consumers have left pending.

use super::journal::{Visit, Visitor};
use super::{no_key_or_group, parse_id, parse_start, reply_entry, reply_id};
use crate::commands::prelude::*;
use crate::data::types::stream::{Entry, Stream, StreamId};

pub const COMMANDS: &[Command] = &[XCLAIM, XAUTOCLAIM];

/// XAUTOCLAIM looks at this many pending entries for each that it is asked for.
const ATTEMPTS_PER_CLAIM: usize = 10;

/// On what terms entries are claimed.
#[derive(Default)]
struct Terms {
    min_idle: i64,
    delivery_time: Option<i64>,
    delivery_count: Option<u64>,
    /// Claim entries that are not pending too.
    force: bool,
    just_id: bool,
}

impl Terms {
    /// Returns whether the entry was claimed.
    fn claim(&self, visit: &mut Visit, entry: Entry) -> bool {
        let count = match visit.group.pending(entry.id) {
            Some(pending) if pending.has_idled(self.min_idle, visit.now) => pending.delivery_count,
            None if self.force => 1,
            _ => return false,
        };
        let count = self.delivery_count.unwrap_or(count.saturating_add((!self.just_id).into()));
        let time = self.delivery_time.filter(|time| (0..visit.now).contains(time));
        visit.take(entry.id, time.unwrap_or(visit.now), count);
        visit.mark_active();
        visit.changes += 1;
        true
    }

    fn reply(&self, reply: &mut Reply, claimed: Vec<Entry>) {
        reply.array(claimed.len());
        for entry in claimed {
            if self.just_id { reply_id(reply, entry.id) } else { reply_entry(reply, entry) }
        }
    }
}

fn parse_visitor<'a>(args: &mut Args<'a>) -> Result<Visitor<'a>> {
    Ok(Visitor { key: args.key()?, group: args.bytes()?, consumer: args.bytes()? })
}

const XCLAIM: Command = Command::new("xclaim", -6, xclaim)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::UPDATE)])
    .doc(
        "5.0.0",
        "key group consumer min-idle-time id [id ...] [IDLE ms] [TIME unix-time-milliseconds] \
         [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID lastid]",
        "Gives a consumer pending entries that have been idle long enough.",
    );

fn xclaim(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let visitor @ Visitor { key, group, .. } = parse_visitor(args)?;
    if db.read::<Stream>(key)?.and_then(|stream| stream.group(group)).is_none() {
        return Err(no_key_or_group(key.bytes, group, ""));
    }
    let number = |args: &mut Args, what: &str| {
        args.int().map_err(|_| Error::new(format!("ERR Invalid {what} argument for XCLAIM")))
    };
    let mut terms = Terms { min_idle: number(args, "min-idle-time")?, ..Terms::default() };
    let mut ids = Vec::new();
    while let Some(Ok(id)) = args.peek().map(parse_id) {
        ids.push(id);
        args.next();
    }
    let mut last_id = StreamId::MIN;
    while let Some(option) = args.peek() {
        match args.keyword().as_deref().zip(Some(args.remaining() > 0)) {
            Some((b"FORCE", _)) => terms.force = true,
            Some((b"JUSTID", _)) => terms.just_id = true,
            Some((b"IDLE", true)) => {
                terms.delivery_time = db.now().checked_sub(number(args, "IDLE option")?);
            }
            Some((b"TIME", true)) => terms.delivery_time = Some(number(args, "TIME option")?),
            Some((b"RETRYCOUNT", true)) => {
                terms.delivery_count = u64::try_from(number(args, "RETRYCOUNT option")?).ok();
            }
            Some((b"LASTID", true)) => last_id = parse_id(args.bytes()?)?,
            _ => return Err(Error::quoting("ERR Unrecognized XCLAIM option '", option, "'")),
        }
    }

    visitor.visit(db, |visit, entries| {
        visit.group.last_id = last_id.max(visit.group.last_id);
        let mut claimed = Vec::new();
        for id in ids {
            match entries.get(id) {
                Some(entry) if terms.claim(visit, entry) => claimed.push(entry),
                Some(_) => {}
                None => visit.drop_pending(id),
            }
        }
        terms.reply(reply, claimed);
    })
}

const XAUTOCLAIM: Command = Command::new("xautoclaim", -6, xautoclaim)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::DELETE)])
    .doc(
        "6.2.0",
        "key group consumer min-idle-time start [COUNT count] [JUSTID]",
        "Scans a group's pending entries, and gives a consumer those that have been idle long enough.",
    );

fn xautoclaim(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    const BAD_COUNT: Error = Error::fixed("ERR COUNT must be > 0");
    const MAX_COUNT: usize = i64::MAX as usize / 16;
    let visitor = parse_visitor(args)?;
    let min_idle =
        args.int_or(Error::fixed("ERR Invalid min-idle-time argument for XAUTOCLAIM"))?;
    let start = parse_start(args.bytes()?)?;
    let (mut terms, mut count) = (Terms { min_idle, ..Terms::default() }, 100);
    while let Some(option) = args.keyword() {
        match &*option {
            b"COUNT" => count = args.at_least(1, BAD_COUNT)?,
            b"JUSTID" => terms.just_id = true,
            _ => return Err(Error::SYNTAX),
        }
        if count > MAX_COUNT {
            return Err(BAD_COUNT);
        }
    }

    visitor.visit(db, |visit, entries| {
        let first_from = |visit: &Visit, id| visit.group.pending_from(id).next().map(|(id, _)| id);
        let (mut claimed, mut gone) = (Vec::new(), Vec::new());
        let mut cursor = first_from(visit, start);
        for _ in 0..count * ATTEMPTS_PER_CLAIM {
            let Some(id) = cursor.filter(|_| claimed.len() + gone.len() < count) else { break };
            match entries.get(id) {
                Some(entry) if terms.claim(visit, entry) => claimed.push(entry),
                Some(_) => {}
                None => {
                    visit.drop_pending(id);
                    gone.push(id);
                }
            }
            cursor = id.next().and_then(|next| first_from(visit, next));
        }
        reply.array(3);
        reply_id(reply, cursor.unwrap_or_default());
        terms.reply(reply, claimed);
        reply.array(gone.len());
        gone.into_iter().for_each(|id| reply_id(reply, id));
    })
}
