//! Arrays: reading them, and the syntax of indexes that their commands share.

mod aggregate;
mod grep;
mod regex;
mod write;

use super::prelude::*;
use crate::data::types::array::{Array, Layout};
use crate::data::types::packed::{Either, Item};
use crate::exec::command::Handler;
use std::ops::RangeInclusive;

pub const FAMILY: Family = Family {
    group: Group::Array,
    commands: &[
        &[ARGET, ARMGET, ARGETRANGE, ARSCAN, ARLASTITEMS, ARLEN, ARCOUNT, ARNEXT, ARINFO],
        &[aggregate::AROP, grep::ARGREP],
        write::COMMANDS,
    ],
};

const INVALID_INDEX: Error = Error::fixed("ERR invalid array index");
/// Gaps are in ARGETRANGE's reply too, so a short request could otherwise ask for any amount.
const MAX_RANGE: u64 = 1_000_000;

/// Like C's parsers, this allows leading spaces, a sign and zeros.
fn parse_position(text: &[u8]) -> Result<u64> {
    let text = str::from_utf8(text.trim_ascii_start()).or(Err(INVALID_INDEX))?;
    let number = text.parse::<i128>().ok().and_then(|number| number.try_into().ok());
    number.ok_or(INVALID_INDEX)
}

fn parse_index(text: &[u8]) -> Result<u64> {
    Some(parse_position(text)?).filter(|index| *index <= Array::MAX_INDEX).ok_or(INVALID_INDEX)
}

fn parse_limit(args: &mut Args) -> Result<usize> {
    let limit @ 1.. = args.int()? else { return Err(Error::fixed("ERR LIMIT must be positive")) };
    Ok(limit as usize)
}

/// A number too large for an integer reply goes as text.
fn reply_index(reply: &mut Reply, index: u64) {
    let mut digits = itoa::Buffer::new();
    match i64::try_from(index) {
        Ok(index) => reply.int(index),
        Err(_) if reply.is_resp3() => reply.big_number(digits.format(index).as_bytes()),
        Err(_) => reply.bulk(digits.format(index)),
    }
}

/// Replies with the elements' indexes, each paired with its value if `with_values`.
fn reply_elements<'a>(
    reply: &mut Reply,
    elements: impl Iterator<Item = (u64, Item<'a>)>,
    with_values: bool,
) {
    let (open, mut count) = (reply.open(), 0);
    for (index, value) in elements {
        count += 1;
        if with_values {
            reply.array(2);
            reply_index(reply, index);
            reply.bulk(value);
        } else {
            reply_index(reply, index);
        }
    }
    reply.close_array(open, count);
}

/// The indexes from one to another, both included, which may run downwards.
#[derive(Clone, Copy)]
struct Span {
    from: u64,
    to: u64,
}

impl Span {
    fn parse(args: &mut Args) -> Result<Self> {
        Ok(Self { from: parse_index(args.bytes()?)?, to: parse_index(args.bytes()?)? })
    }

    fn ascending(self) -> RangeInclusive<u64> {
        self.from.min(self.to)..=self.from.max(self.to)
    }

    fn elements(self, array: Option<&Array>) -> impl Iterator<Item = (u64, Item<'_>)> {
        let elements = array.into_iter().flat_map(move |array| array.range(self.ascending()));
        if self.from > self.to { Either::Left(elements.rev()) } else { Either::Right(elements) }
    }
}

const fn reader(name: &'static str, arity: i32, run: Handler) -> Command {
    Command::new(name, arity, run).flags(&[ReadOnly]).keys(&const { [Keys::at(1, Access::READ)] })
}

const ARGET: Command = reader("arget", 3, arget).flags(&[Fast]).doc(
    "8.8.0",
    "key index",
    "Returns the element at an index.",
);

fn arget(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (array, index) = (db.read::<Array>(args.key()?)?, parse_index(args.bytes()?)?);
    reply.bulk_or_null(array.and_then(|array| array.get(index)));
    Ok(())
}

const ARMGET: Command = reader("armget", -3, armget).flags(&[Fast]).doc(
    "8.8.0",
    "key index [index ...]",
    "Returns the elements at several indexes.",
);

fn armget(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let array = db.read::<Array>(args.key()?)?;
    let indexes = args.map(parse_index).collect::<Result<Vec<_>>>()?;
    reply.array(indexes.len());
    indexes.into_iter().for_each(|index| reply.bulk_or_null(array.and_then(|it| it.get(index))));
    Ok(())
}

const ARGETRANGE: Command = reader("argetrange", 4, argetrange).doc(
    "8.8.0",
    "key start end",
    "Returns what is at each index of a range, with null for a gap.",
);

fn argetrange(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, span) = (args.key()?, Span::parse(args)?);
    let (array, len) = (db.read::<Array>(key)?, span.from.abs_diff(span.to) + 1);
    if len > MAX_RANGE {
        return Err(Error::new(format!("ERR range exceeds maximum of {MAX_RANGE} items")));
    }
    reply.array(len as usize);
    let mut elements = span.elements(array).peekable();
    for step in 0..len {
        let element = elements.next_if(|(index, _)| index.abs_diff(span.from) == step);
        reply.bulk_or_null(element.map(|(_, value)| value));
    }
    Ok(())
}

const ARSCAN: Command = reader("arscan", -4, arscan).doc(
    "8.8.0",
    "key start end [LIMIT limit]",
    "Returns the elements in a range, with their indexes.",
);

fn arscan(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, span) = (args.key()?, Span::parse(args)?);
    let limit = match args.remaining() {
        0 => usize::MAX,
        2 if args.eat("LIMIT") => parse_limit(args)?,
        2 => return Err(Error::SYNTAX),
        _ => return Err(Error::arity("arscan")),
    };
    reply_elements(reply, span.elements(db.read::<Array>(key)?).take(limit), true);
    Ok(())
}

const ARLASTITEMS: Command = reader("arlastitems", -3, arlastitems).doc(
    "8.8.0",
    "key count [REV]",
    "Returns the elements that were inserted last.",
);

fn arlastitems(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, count) = (args.key()?, args.int_or(Error::fixed("ERR invalid COUNT"))?);
    if count <= 0 {
        reply.array(0);
        return Ok(());
    }
    if args.remaining() > 1 {
        return Err(Error::arity("arlastitems"));
    }
    let is_newest_first = args.eat("REV");
    args.end()?;
    let mut values = Vec::new();
    if let Some(array) = db.read::<Array>(key)? {
        let indexes = backwards(array.cursor(), array.end());
        values.extend(indexes.take(array.len().min(count as usize)).map(|at| array.get(at)));
    }
    if !is_newest_first {
        values.reverse();
    }
    reply.array(values.len());
    values.into_iter().for_each(|value| reply.bulk_or_null(value));
    Ok(())
}

/// The indexes before `cursor`, newest first, and then those before `end`, as in a ring.
fn backwards(cursor: u64, end: u64) -> impl Iterator<Item = u64> {
    (0..cursor).rev().chain((cursor..end).rev())
}

const ARLEN: Command = reader("arlen", 2, |db, args, reply| {
    reply_index(reply, db.read::<Array>(args.key()?)?.map_or(0, Array::end));
    Ok(())
})
.flags(&[Fast])
.doc("8.8.0", "key", "Returns the highest index that is set, plus one.");

const ARCOUNT: Command = reader("arcount", 2, |db, args, reply| {
    reply.count(db.read::<Array>(args.key()?)?.map_or(0, Array::len));
    Ok(())
})
.flags(&[Fast])
.doc("8.8.0", "key", "Counts the elements.");

const ARNEXT: Command = reader("arnext", 2, arnext).flags(&[Fast]).doc(
    "8.8.0",
    "key",
    "Returns the index at which ARINSERT will go on.",
);

fn arnext(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    match db.read::<Array>(args.key()?)?.map_or(0, Array::cursor) {
        u64::MAX => reply.null(),
        cursor => reply_index(reply, cursor),
    }
    Ok(())
}

const ARINFO: Command =
    reader("arinfo", -2, arinfo).doc("8.8.0", "key [FULL]", "Describes how an array is stored.");

fn arinfo(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, is_full) = (args.key()?, args.eat("FULL"));
    args.end()?;
    let array = db.read::<Array>(key)?.ok_or(Error::NO_SUCH_KEY)?;
    let slices = array.layouts().len() as u64;
    let mut counts = vec![
        ("count", array.len() as u64),
        ("len", array.end()),
        ("next-insert-index", array.cursor() % u64::MAX),
        ("slices", slices),
        // The slices are in a tree, which has one level of entries and no spare ones.
        ("directory-size", slices),
        ("super-dir-entries", 0),
        ("slice-size", array.slice_size() as u64),
    ];
    let mut means = Vec::new();
    if is_full {
        let (dense, sparse): (Vec<_>, Vec<_>) = array.layouts().partition(|slice| slice.is_dense);
        let cells = |slices: &[Layout]| slices.iter().map(|slice| slice.cells).sum::<usize>();
        let ratio = |part: usize, whole: usize| part as f64 / whole.max(1) as f64;
        counts
            .extend([("dense-slices", dense.len() as u64), ("sparse-slices", sparse.len() as u64)]);
        means.extend([
            ("avg-dense-size", ratio(cells(&dense), dense.len())),
            ("avg-dense-fill", ratio(dense.iter().map(|it| it.elements).sum(), cells(&dense))),
            ("avg-sparse-size", ratio(cells(&sparse), sparse.len())),
        ]);
    }
    reply.map(counts.len() + means.len());
    for (name, count) in counts {
        reply.bulk(name);
        reply_index(reply, count);
    }
    for (name, mean) in means {
        reply.bulk(name);
        reply.double(mean);
    }
    Ok(())
}
