//! List commands.

mod pop;

use super::prelude::*;
use crate::data::types::list::{End, List};
use crate::data::types::packed::Element;
use std::ops::Range;

pub const FAMILY: Family = Family { group: Group::List, commands: &[COMMANDS, pop::COMMANDS] };

const COMMANDS: &[Command] =
    &[LPUSH, RPUSH, LPUSHX, RPUSHX, LINSERT, LSET, LREM, LTRIM, LLEN, LINDEX, LRANGE, LPOS];

const INSERTS: &[Keys] = &[Keys::at(1, Access::INSERT)];
const READS: &[Keys] = &[Keys::at(1, Access::READ)];
const DELETES: &[Keys] = &[Keys::at(1, Access::DELETE)];

#[inline]
fn reply_element(reply: &mut Reply, element: Element) {
    match element {
        Element::Bytes(bytes) => reply.bulk(bytes),
        Element::Int(value) => reply.bulk_int(value),
    }
}

/// The element that `index` names, counting from the back if it is negative.
fn position(index: i64, len: usize) -> Option<usize> {
    let from_front = if index < 0 { index + len as i64 } else { index };
    usize::try_from(from_front).ok().filter(|at| *at < len)
}

/// The elements from `start` to `stop` inclusive, as far as they exist.
fn positions(start: i64, stop: i64, len: usize) -> Range<usize> {
    let len = len as i64;
    let from_front = |index| if index < 0 { index + len } else { index };
    let (start, end) = (from_front(start).max(0), from_front(stop).min(len - 1) + 1);
    if start < end { start as usize..end as usize } else { 0..0 }
}

fn push_event(end: End) -> &'static str {
    match end {
        End::Front => "lpush",
        End::Back => "rpush",
    }
}

const LPUSH: Command =
    Command::new("lpush", -3, |db, args, reply| push(db, args, reply, End::Front))
        .flags(&[Write, DenyOom, Fast])
        .keys(INSERTS)
        .doc("1.0.0", "key element [element ...]", "Adds elements at the head of a list.");

const RPUSH: Command =
    Command::new("rpush", -3, |db, args, reply| push(db, args, reply, End::Back))
        .flags(&[Write, DenyOom, Fast])
        .keys(INSERTS)
        .doc("1.0.0", "key element [element ...]", "Adds elements at the tail of a list.");

#[inline]
fn push(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, end: End) -> Result<()> {
    let limits = &db.limits();
    let mut list = db.edit_or_create::<List>(args.key()?)?;
    list.push_all(end, args.clone(), limits);
    list.changed_by(args.remaining(), push_event(end));
    reply.count(list.len());
    Ok(())
}

const LPUSHX: Command =
    Command::new("lpushx", -3, |db, args, reply| push_if_present(db, args, reply, End::Front))
        .flags(&[Write, DenyOom, Fast])
        .keys(INSERTS)
        .doc(
            "2.2.0",
            "key element [element ...]",
            "Adds elements at the head of a list that exists.",
        );

const RPUSHX: Command =
    Command::new("rpushx", -3, |db, args, reply| push_if_present(db, args, reply, End::Back))
        .flags(&[Write, DenyOom, Fast])
        .keys(INSERTS)
        .doc(
            "2.2.0",
            "key element [element ...]",
            "Adds elements at the tail of a list that exists.",
        );

fn push_if_present(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, end: End) -> Result<()> {
    if db.read::<List>(args.clone().key()?)?.is_some() {
        return push(db, args, reply, end);
    }
    reply.int(0);
    Ok(())
}

const LINSERT: Command = Command::new("linsert", 5, linsert)
    .flags(&[Write, DenyOom])
    .keys(INSERTS)
    .doc("2.2.0", "key BEFORE|AFTER pivot element", "Adds an element next to another in a list.");

fn linsert(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, limits) = (args.key()?, &db.limits());
    let offset = match args.keyword().as_deref() {
        Some(b"BEFORE") => 0,
        Some(b"AFTER") => 1,
        _ => return Err(Error::SYNTAX),
    };
    let (pivot, element) = (Element::new(args.bytes()?), args.bytes()?);
    let Some(mut list) = db.edit::<List>(key)? else {
        reply.int(0);
        return Ok(());
    };
    let mut indexes = 0..;
    let Some(at) = list.find(End::Front, |other| indexes.next().filter(|_| other == pivot)) else {
        reply.int(-1);
        return Ok(());
    };
    list.insert(at + offset, element, limits);
    list.changed("linsert");
    reply.count(list.len());
    Ok(())
}

const LSET: Command = Command::new("lset", 4, lset)
    .flags(&[Write, DenyOom])
    .keys(&[Keys::at(1, Access::UPDATE)])
    .doc("1.0.0", "key index element", "Replaces the element at an index of a list.");

fn lset(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let limits = &db.limits();
    let mut list = db.edit::<List>(args.key()?)?.ok_or(Error::NO_SUCH_KEY)?;
    let at = position(args.int()?, list.len()).ok_or(Error::fixed("ERR index out of range"))?;
    list.set(at, args.bytes()?, limits);
    list.changed("lset");
    reply.ok();
    Ok(())
}

const LREM: Command = Command::new("lrem", 4, lrem).flags(&[Write]).keys(DELETES).doc(
    "1.0.0",
    "key count element",
    "Removes occurrences of an element from a list.",
);

fn lrem(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, limits) = (args.key()?, &db.limits());
    let count = args.between(-i64::MAX, i64::MAX)?;
    let from = if count < 0 { End::Back } else { End::Front };
    let most = if count == 0 { usize::MAX } else { count.unsigned_abs() as usize };
    let mut removed = 0;
    if let Some(mut list) = db.edit::<List>(key)? {
        removed = list.remove_equal(from, args.bytes()?, most, limits);
        list.changed_by(removed, "lrem");
    }
    reply.count(removed);
    Ok(())
}

const LTRIM: Command = Command::new("ltrim", 4, ltrim).flags(&[Write]).keys(DELETES).doc(
    "1.0.0",
    "key start stop",
    "Keeps only a range of a list.",
);

fn ltrim(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, start, stop, limits) = (args.key()?, args.int()?, args.int()?, &db.limits());
    if let Some(mut list) = db.edit::<List>(key)? {
        let len = list.len();
        let kept = positions(start, stop, len);
        list.cut(End::Front, kept.start, limits);
        list.cut(End::Back, len - kept.end, limits);
        // Even a trim that removes nothing is announced.
        list.changed_quietly(len - kept.len());
        list.notify("ltrim");
    }
    reply.ok();
    Ok(())
}

const LLEN: Command = Command::new("llen", 2, llen)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::INSPECT)])
    .doc("1.0.0", "key", "Counts the elements of a list.");

fn llen(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.count(db.read::<List>(args.key()?)?.map_or(0, List::len));
    Ok(())
}

const LINDEX: Command = Command::new("lindex", 3, lindex).flags(&[ReadOnly]).keys(READS).doc(
    "1.0.0",
    "key index",
    "Gets the element at an index of a list.",
);

fn lindex(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let found = match db.read::<List>(args.key()?)? {
        Some(list) => position(args.int()?, list.len()).map(|at| (list, at)),
        None => None,
    };
    match found {
        Some((list, at)) => list.visit(at..at + 1, |element| reply_element(reply, element)),
        None => reply.null(),
    }
    Ok(())
}

const LRANGE: Command = Command::new("lrange", 4, lrange).flags(&[ReadOnly]).keys(READS).doc(
    "1.0.0",
    "key start stop",
    "Gets a range of a list.",
);

fn lrange(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, start, stop) = (args.key()?, args.int()?, args.int()?);
    let Some(list) = db.read::<List>(key)? else {
        reply.array(0);
        return Ok(());
    };
    let range = positions(start, stop, list.len());
    reply.array(range.len());
    list.visit(range, |element| reply_element(reply, element));
    Ok(())
}

const LPOS: Command = Command::new("lpos", -3, lpos).flags(&[ReadOnly]).keys(READS).doc(
    "6.0.6",
    "key element [RANK rank] [COUNT num-matches] [MAXLEN len]",
    "Finds the indexes at which a list holds an element.",
);

const ZERO_RANK: Error = Error::fixed(
    "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use \
     negative to start from the end of the list",
);

fn lpos(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, needle) = (args.key()?, Element::new(args.bytes()?));
    let (mut rank, mut count, mut max_len) = (1, None, 0);
    while let Some(option) = args.keyword() {
        match &*option {
            b"RANK" => rank = args.between(-i64::MAX, i64::MAX)?,
            b"COUNT" => {
                count = Some(args.at_least(0, Error::fixed("ERR COUNT can't be negative"))?)
            }
            b"MAXLEN" => {
                max_len = args.at_least(0, Error::fixed("ERR MAXLEN can't be negative"))?
            }
            _ => return Err(Error::SYNTAX),
        }
        if rank == 0 {
            return Err(ZERO_RANK);
        }
    }

    let unless_zero = |limit| if limit == 0 { usize::MAX } else { limit };
    let mut found = Vec::new();
    if let Some(list) = db.read::<List>(key)? {
        let end = if rank > 0 { End::Front } else { End::Back };
        let (mut passed, mut skipped) = (0, 1..rank.unsigned_abs());
        list.find(end, |element| {
            if element == needle && skipped.next().is_none() {
                found.push(if rank > 0 { passed } else { list.len() - 1 - passed });
            }
            passed += 1;
            (passed == unless_zero(max_len) || found.len() == count.map_or(1, unless_zero))
                .then_some(())
        });
    }
    match count {
        Some(_) => reply.array(found.len()),
        None if found.is_empty() => reply.null(),
        None => {}
    }
    found.into_iter().for_each(|index| reply.count(index));
    Ok(())
}
