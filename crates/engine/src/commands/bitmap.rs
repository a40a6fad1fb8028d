//! Commands that treat a string as an array of bits.

mod bits;
mod fields;

use self::bits::Operation;
use super::prelude::*;
use crate::data::value::{Type, Value};
use shardwell_resp::parse_int;
use std::ops::Range;
use std::sync::Arc;

pub const FAMILY: Family = Family {
    group: Group::Bitmap,
    commands: &[&[SETBIT, GETBIT, BITCOUNT, BITPOS, BITOP], fields::COMMANDS],
};

const READS: &[Keys] = &[Keys::at(1, Access::READ)];

/// The bit that `text` names, counting in steps of `width`. It must lie within the longest string.
fn parse_offset(db: &Keyspace, text: &[u8], width: usize) -> Result<usize> {
    // A primary's limit may be higher than ours, but no string that it sends exceeds 4 GiB.
    let max_bytes = db.limits().proto_max_bulk_len.max(if db.is_replay() { 1 << 32 } else { 0 });
    let offset = parse_int(text).and_then(|index| usize::try_from(index).ok()?.checked_mul(width));
    let offset = offset.filter(|offset| offset / 8 < max_bytes);
    offset.ok_or(Error::fixed("ERR bit offset is not an integer or out of range"))
}

fn parse_bit(value: i64) -> Option<bool> {
    matches!(value, 0 | 1).then_some(value == 1)
}

const SETBIT: Command = Command::new("setbit", 4, setbit)
    .flags(&[Write, DenyOom, Brief])
    .keys(&[Keys::at(1, Access::EXCHANGE)])
    .doc("2.2.0", "key offset value", "Sets or clears a bit of a string, and gets its old value.");

fn setbit(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, offset) = (args.key()?, parse_offset(db, args.bytes()?, 1)?);
    let bit = parse_int(args.bytes()?).and_then(parse_bit);
    let bit = bit.ok_or(Error::fixed("ERR bit is not an integer or out of range"))?;
    let mut string = db.edit_string(key)?;
    let (old, grows) = (bits::get(&string, offset), offset / 8 >= string.len());
    if grows || old != bit {
        bits::set(string.overwrite(offset / 8..offset / 8 + 1), offset, bit);
        string.changed("setbit");
    }
    reply.int(old.into());
    Ok(())
}

const GETBIT: Command = Command::new("getbit", 3, getbit).flags(&[ReadOnly, Fast]).keys(READS).doc(
    "2.2.0",
    "key offset",
    "Gets a bit of a string.",
);

fn getbit(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, offset) = (args.key()?, parse_offset(db, args.bytes()?, 1)?);
    reply.int(db.string(key)?.is_some_and(|string| bits::get(&string, offset)).into());
    Ok(())
}

/// A part of a string, from `start` to `end` inclusive. Negative numbers count from its end.
struct Span {
    start: i64,
    end: i64,
    bits_per_unit: usize,
}

impl Span {
    const WHOLE: Self = Self { start: 0, end: -1, bits_per_unit: 8 };

    fn parse_unit(args: &mut Args) -> Result<usize> {
        match args.keyword().as_deref() {
            None | Some(b"BYTE") => Ok(8),
            Some(b"BIT") => Ok(1),
            Some(_) => Err(Error::SYNTAX),
        }
    }

    /// Its bits in a string of `len` bytes. An end before the string stands for its first unit.
    fn bits(&self, len: usize) -> Range<usize> {
        let units = (len * 8 / self.bits_per_unit) as i64;
        let from_front = |index: i64| if index < 0 { (index + units).max(0) } else { index };
        let (start, end) = (from_front(self.start), from_front(self.end).min(units - 1) + 1);
        let bit = |unit| unit as usize * self.bits_per_unit;
        if start < end { bit(start)..bit(end) } else { 0..0 }
    }
}

const BITCOUNT: Command = Command::new("bitcount", -2, bitcount)
    .flags(&[ReadOnly])
    .keys(READS)
    .doc("2.6.0", "key [start [end [BYTE|BIT]]]", "Counts the bits of a string that are set.");

fn bitcount(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let key = args.key()?;
    let span = match args.remaining() {
        0 => Span::WHOLE,
        1 => Span { start: args.int()?, ..Span::WHOLE },
        2 | 3 => {
            Span { start: args.int()?, end: args.int()?, bits_per_unit: Span::parse_unit(args)? }
        }
        _ => return Err(Error::SYNTAX),
    };
    let is_backwards = span.end < span.start && span.start < 0;
    let string = db.string(key)?.filter(|_| !is_backwards);
    reply.count(string.map_or(0, |string| bits::count(&string, span.bits(string.len()))));
    Ok(())
}

const BITPOS: Command = Command::new("bitpos", -3, bitpos).flags(&[ReadOnly]).keys(READS).doc(
    "2.8.7",
    "key bit [start [end [BYTE|BIT]]]",
    "Finds the first bit of a string that is set, or clear.",
);

fn bitpos(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let key = args.key()?;
    let wanted =
        parse_bit(args.int()?).ok_or(Error::fixed("ERR The bit argument must be 1 or 0."))?;
    let has_end = args.remaining() > 1;
    let span = match args.remaining() {
        0 => Span::WHOLE,
        1 => Span { start: args.int()?, ..Span::WHOLE },
        2 | 3 => {
            // The end is checked after the unit.
            let (start, end, bits_per_unit) = (args.int()?, args.int(), Span::parse_unit(args)?);
            Span { start, end: end?, bits_per_unit }
        }
        _ => return Err(Error::SYNTAX),
    };
    let found = match db.string(key)? {
        None => (!wanted).then_some(0),
        Some(string) => {
            let range = span.bits(string.len());
            // Unless the search has an end, the string counts as going on with clear bits.
            let beyond = (!wanted && !has_end && !range.is_empty()).then_some(range.end);
            bits::find(&string, range, wanted).or(beyond)
        }
    };
    reply.int(found.map_or(-1, |index| index as i64));
    Ok(())
}

const BITOP: Command = Command::new("bitop", -4, bitop)
    .flags(&[Write, DenyOom])
    .keys(&[Keys::at(2, Access::OVERWRITE), Keys::range(3, -1, 1, Access::READ)])
    .doc(
        "2.6.0",
        "AND|OR|XOR|NOT|DIFF|DIFF1|ANDOR|ONE destkey key [key ...]",
        "Combines strings bit by bit, and stores the result.",
    );

fn bitop(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    db.count_lookups(true);
    let name = args.keyword().ok_or(Error::SYNTAX)?;
    let (target, keys) = (args.key()?, args.keys(args.remaining())?);
    let operation = match &*name {
        b"NOT" if keys.len() > 1 => {
            return Err(Error::fixed("ERR BITOP NOT must be called with a single source key."));
        }
        b"DIFF" | b"DIFF1" | b"ANDOR" if keys.len() < 2 => {
            let why = " must be called with at least two source keys.";
            return Err(Error::quoting("ERR BITOP ", &name, why));
        }
        b"AND" => Operation::And,
        b"OR" => Operation::Or,
        b"XOR" => Operation::Xor,
        b"NOT" => Operation::Not,
        b"DIFF" => Operation::Diff,
        b"DIFF1" => Operation::Diff1,
        b"ANDOR" => Operation::AndOr,
        b"ONE" => Operation::One,
        _ => return Err(Error::SYNTAX),
    };
    let values = db.values(&keys).into_iter();
    let strings =
        values.map(|value| value.map(|it| it.as_string().ok_or(Error::WRONG_TYPE)).transpose());
    let strings = strings.collect::<Result<Vec<_>>>()?;
    let sources = strings.iter().map(|string| string.as_deref().unwrap_or_default());
    let result = bits::combine(operation, sources.collect());

    reply.count(result.len());
    // Only Redis 8 knows the other operators, so they are logged as their result.
    let is_recent = !matches!(&*name, b"AND" | b"OR" | b"XOR" | b"NOT");
    if result.is_empty() {
        if db.delete(target) && is_recent {
            db.log_as(&[b"DEL", target.bytes]);
        }
    } else {
        let result = Arc::new(result.into());
        db.notify_overwrite(target, Type::String);
        db.set_string(target, Value::Raw(Arc::clone(&result)), Ttl::Clear, "set");
        if is_recent {
            db.log_as(&[b"SET", target.bytes, &result]);
        }
    }
    Ok(())
}
