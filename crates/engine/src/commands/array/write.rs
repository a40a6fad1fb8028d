//! Setting, inserting and removing an array's elements.
//!
//! Invariant: every index is checked before anything changes.

use super::{Span, backwards, parse_index, parse_position, reply_index};
use crate::commands::prelude::*;
use crate::data::types::Limits;
use crate::data::types::array::Array;
use std::ops::RangeInclusive;

pub const COMMANDS: &[Command] = &[ARSET, ARMSET, ARINSERT, ARRING, ARSEEK, ARDEL, ARDELRANGE];

const UPDATES: &[Keys] = &[Keys::at(1, Access::UPDATE)];
const DELETES: &[Keys] = &[Keys::at(1, Access::DELETE)];

const ARSET: Command = Command::new("arset", -4, arset)
    .flags(&[Write, DenyOom, Fast])
    .keys(UPDATES)
    .doc("8.8.0", "key index value [value ...]", "Sets the elements from an index on.");

fn arset(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, first) = (args.key()?, parse_index(args.bytes()?)?);
    let end = first.checked_add(args.remaining() as u64);
    let end = end.ok_or(Error::fixed("ERR array index overflow"))?;
    reply.count(set(db, key, (first..end).zip(args), "arset")?);
    Ok(())
}

const ARMSET: Command = Command::new("armset", -4, armset)
    .flags(&[Write, DenyOom, Fast])
    .keys(UPDATES)
    .doc("8.8.0", "key index value [index value ...]", "Sets the elements at several indexes.");

fn armset(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let key = args.key()?;
    if args.remaining() % 2 == 1 {
        return Err(Error::arity("armset"));
    }
    let indexes = args.clone().step_by(2).map(parse_index).collect::<Result<Vec<_>>>()?;
    reply.count(set(db, key, indexes.into_iter().zip(args.skip(1).step_by(2)), "armset")?);
    Ok(())
}

/// Returns how many of the indexes were empty.
fn set<'a>(
    db: &mut Keyspace,
    key: Key,
    elements: impl Iterator<Item = (u64, &'a [u8])>,
    event: &'static str,
) -> Result<usize> {
    let limits = &db.limits();
    let mut array = db.edit_or_create::<Array>(key)?;
    let before = array.len();
    let count =
        elements.map(|(index, value)| array.set(index, value, limits)).fold(0, |n, _| n + 1);
    array.changed_by(count, event);
    Ok(array.len() - before)
}

const ARINSERT: Command =
    Command::new("arinsert", -3, arinsert).flags(&[Write, DenyOom, Fast]).keys(UPDATES).doc(
        "8.8.0",
        "key value [value ...]",
        "Sets the elements from the cursor on, and moves it past them.",
    );

fn arinsert(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, limits) = (args.key()?, &db.limits());
    let (mut array, count) = (db.edit_or_create::<Array>(key)?, args.remaining());
    let first = array.cursor();
    let end = first.checked_add(count as u64).ok_or(Error::fixed("ERR insert index overflow"))?;
    (first..end).zip(args).for_each(|(index, value)| _ = array.set(index, value, limits));
    array.seek(end);
    array.changed_by(count, "arinsert");
    reply_index(reply, end - 1);
    Ok(())
}

const ARRING: Command =
    Command::new("arring", -4, arring).flags(&[Write, DenyOom]).keys(UPDATES).doc(
        "8.8.0",
        "key size value [value ...]",
        "Inserts elements into a ring of some size, over the oldest.",
    );

fn arring(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, limits) = (args.key()?, &db.limits());
    let size @ 1.. = args.int_or(Error::fixed("ERR invalid size"))? else {
        return Err(Error::fixed("ERR size must be positive"));
    };
    let (mut array, size, count) =
        (db.edit_or_create::<Array>(key)?, size as u64, args.remaining());
    let end = array.end();
    let has_wrapped = (1..end).contains(&array.cursor());
    if size < end || (size > end && has_wrapped) {
        *array = unrolled(&array, size, limits);
    }
    for value in args {
        let index = array.cursor() % size;
        array.set(index, value, limits);
        array.seek(index + 1);
    }
    array.changed_by(count, "arring");
    reply_index(reply, array.cursor() - 1);
    Ok(())
}

/// For a ring that changes its size: the newest elements back to a gap, oldest first from index 0.
fn unrolled(ring: &Array, size: u64, limits: &Limits) -> Array {
    let cursor = ring.cursor().checked_sub(1).map_or(0, |last| last % ring.end() + 1);
    let newest = backwards(cursor, ring.end()).map_while(|index| ring.get(index));
    let (kept, mut array) = (newest.take(size as usize).collect::<Vec<_>>(), Array::default());
    (0..).zip(kept.iter().rev()).for_each(|(index, value)| _ = array.set(index, value, limits));
    array.seek(kept.len() as u64);
    array
}

const ARSEEK: Command = Command::new("arseek", 3, arseek).flags(&[Write, Fast]).keys(UPDATES).doc(
    "8.8.0",
    "key index",
    "Moves the cursor of ARINSERT and ARRING.",
);

fn arseek(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, cursor) = (args.key()?, parse_position(args.bytes()?)?);
    let mut array = db.edit::<Array>(key)?;
    if let Some(array) = &mut array {
        array.seek(cursor);
        array.changed("arseek");
    }
    reply.int(array.is_some().into());
    Ok(())
}

const ARDEL: Command = Command::new("ardel", -3, ardel).flags(&[Write, Fast]).keys(DELETES).doc(
    "8.8.0",
    "key index [index ...]",
    "Removes the elements at several indexes.",
);

fn ardel(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let key = args.key()?;
    let ranges = args.map(|text| parse_index(text).map(|index| index..=index));
    reply.count(remove(db, key, ranges.collect::<Result<_>>()?, "ardel")?);
    Ok(())
}

const ARDELRANGE: Command = Command::new("ardelrange", -4, ardelrange)
    .flags(&[Write])
    .keys(DELETES)
    .doc("8.8.0", "key start end [start end ...]", "Removes the elements in several ranges.");

fn ardelrange(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let key = args.key()?;
    if args.remaining() % 2 == 1 {
        return Err(Error::arity("ardelrange"));
    }
    let ranges = (0..args.remaining() / 2).map(|_| Span::parse(args).map(Span::ascending));
    reply.count(remove(db, key, ranges.collect::<Result<_>>()?, "ardelrange")?);
    Ok(())
}

fn remove(
    db: &mut Keyspace,
    key: Key,
    ranges: Vec<RangeInclusive<u64>>,
    event: &'static str,
) -> Result<usize> {
    let limits = &db.limits();
    let Some(mut array) = db.edit::<Array>(key)? else { return Ok(0) };
    let takes_all =
        |range: &RangeInclusive<u64>| *range.start() == 0 && *range.end() >= array.end() - 1;
    if ranges.iter().any(takes_all) {
        let count = array.len();
        array.changed_by(count, event);
        array.discard();
        return Ok(count);
    }
    let count = ranges.into_iter().map(|range| array.remove(range, limits)).sum();
    array.changed_by(count, event);
    Ok(count)
}
