//! Writes values, a piece at a time if need be.

use super::{Output, Version, array, stream, tag};
use crate::data::types::Collection;
use crate::data::types::hash::Hash;
use crate::data::types::zset::Order;
use crate::data::value::ValueRef;

/// Longer strings go uncompressed, so that they can be written in pieces.
const MAX_WHOLE_STRING_BYTES: usize = 256 << 10;
/// How many elements of a hash table are written between looks at the limit.
const SCAN_STEP: usize = 16;

/// How far a value has been written. It holds for the value as it was then, and for its clones.
#[derive(Clone, Debug)]
pub enum Place {
    /// An offset, index or cursor.
    At(usize),
    InStream(stream::Progress),
}

/// Returns the oldest version that holds the value.
pub fn write_tag(out: &mut Output, value: ValueRef) -> Version {
    let (tag, version) = match value {
        ValueRef::Int(_) | ValueRef::Text(_) | ValueRef::Raw(_) => (tag::STRING, Version::PLAIN),
        ValueRef::List(_) => (tag::LIST, Version::PLAIN),
        ValueRef::Set(_) => (tag::SET, Version::PLAIN),
        ValueRef::SortedSet(_) => (tag::ZSET, Version::PLAIN),
        ValueRef::Hash(hash) if hash.next_deadline().is_none() => (tag::HASH, Version::PLAIN),
        ValueRef::Hash(_) if out.reader.is_valkey() => (tag::TIMED_HASH_DRAFT, Version::VALKEY),
        ValueRef::Hash(_) => (tag::TIMED_HASH, Version::FIELD_DEADLINES),
        ValueRef::Array(_) => (tag::ARRAY, Version::ARRAYS),
        ValueRef::Stream(entries) => stream::encoding(entries, out.reader),
    };
    out.byte(tag);
    version
}

/// Writes a value from its start, or from where an earlier call stopped. Once [`Output::effort`]
/// reaches `limit` it may stop, and then says where.
pub fn write_value(
    out: &mut Output,
    value: ValueRef,
    from: Option<Place>,
    limit: usize,
) -> Option<Place> {
    if let Some(string) = value.as_string()
        && string.len() <= MAX_WHOLE_STRING_BYTES
    {
        out.string(&string);
        return None;
    }
    let (index, in_stream) = match from {
        Some(Place::At(index)) => (index, None),
        Some(Place::InStream(progress)) => (0, Some(progress)),
        None => {
            write_head(out, value);
            (0, None)
        }
    };
    let next = match value {
        ValueRef::Int(_) | ValueRef::Text(_) | ValueRef::Raw(_) => {
            let string = value.as_string()?;
            let end = string.len().min(index.saturating_add(limit.saturating_sub(out.effort())));
            out.raw(&string[index..end]);
            (end < string.len()).then_some(end)
        }
        ValueRef::List(list) => {
            let mut next = index;
            list.find_from(index, |element| {
                out.string(&element.item());
                next += 1;
                (out.effort() >= limit && next < list.len()).then_some(next)
            })
        }
        ValueRef::SortedSet(zset) => {
            let members = zset.range(index..zset.len(), Order::Ascending);
            by_index(out, members, index, limit, |out, (member, score)| {
                out.string(&member);
                out.raw(&score.to_le_bytes());
            })
        }
        ValueRef::Set(set) => by_cursor(out, index, limit, |out, cursor| {
            set.scan(cursor, SCAN_STEP, |member| out.string(member))
        }),
        ValueRef::Hash(hash) => by_cursor(out, index, limit, |out, cursor| {
            hash.scan_stored(cursor, SCAN_STEP, |field, value| write_field(out, hash, field, value))
        }),
        ValueRef::Array(elements) => {
            array::write(out, elements, index as u64, limit).map(|index| index as usize)
        }
        ValueRef::Stream(entries) => {
            return stream::write(out, entries, in_stream, limit).err().map(Place::InStream);
        }
    };
    next.map(Place::At)
}

fn write_head(out: &mut Output, value: ValueRef) {
    match value {
        ValueRef::Int(_) | ValueRef::Text(_) | ValueRef::Raw(_) => {
            out.count(value.as_string().map_or(0, |string| string.len()))
        }
        ValueRef::List(list) => out.count(list.len()),
        ValueRef::Set(set) => out.count(set.len()),
        ValueRef::SortedSet(zset) => out.count(zset.len()),
        ValueRef::Hash(hash) => {
            if let Some(earliest) = hash.next_deadline().filter(|_| !out.reader.is_valkey()) {
                out.time(earliest);
            }
            out.count(hash.stored_len());
        }
        ValueRef::Array(elements) => array::write_head(out, elements),
        ValueRef::Stream(_) => {}
    }
}

fn write_field(out: &mut Output, hash: &Hash, field: &[u8], value: &[u8]) {
    let Some(earliest) = hash.next_deadline() else {
        return [field, value].into_iter().for_each(|string| out.string(string));
    };
    // Finding the deadline is a search of its own.
    out.spend(4);
    let (deadline, is_for_valkey) = (hash.stored_deadline(field), out.reader.is_valkey());
    if !is_for_valkey {
        out.number(deadline.map_or(0, |deadline| deadline.abs_diff(earliest) + 1));
    }
    out.string(field);
    out.string(value);
    if is_for_valkey {
        out.time(deadline.unwrap_or(-1));
    }
}

fn by_index<T>(
    out: &mut Output,
    elements: impl Iterator<Item = T>,
    first: usize,
    limit: usize,
    mut write: impl FnMut(&mut Output, T),
) -> Option<usize> {
    for (index, element) in (first..).zip(elements) {
        if out.effort() >= limit && index > first {
            return Some(index);
        }
        write(out, element);
    }
    None
}

fn by_cursor(
    out: &mut Output,
    cursor: usize,
    limit: usize,
    mut step: impl FnMut(&mut Output, u64) -> u64,
) -> Option<usize> {
    let mut cursor = step(out, cursor as u64);
    while cursor != 0 && out.effort() < limit {
        cursor = step(out, cursor);
    }
    (cursor != 0).then_some(cursor as usize)
}
