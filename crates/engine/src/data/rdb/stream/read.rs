//! Reads the five revisions of the stream encoding.
//!
//! | Revision | Since | Adds |
//! |---|---|---|
//! | 2 | Redis 7.0 | the history, and how much each group has read |
//! | 3 | Redis 7.2 | when each consumer was last active |
//! | 4 | Redis 8.6 | the state of idempotent producers |
//! | 5 | Redis 8.8 | pending entries with no consumer |

use super::{DELETED, NEVER, NOBODY, SAME_FIELDS};
use crate::data::rdb::{Error, Input, Result, listpack, require};
use crate::data::types::Limits;
use crate::data::types::packed::{Element, Item};
use crate::data::types::stream::{Group, Stream, StreamId};
use std::collections::HashSet;

const BAD_NODE: &str = "a stream node is malformed";
const BAD_GROUP: &str = "a consumer group contradicts itself";
/// Shared field names let a small node stand for much data. With Redis's 100 entries to a node the
/// factor stays below 100.
const MAX_EXPANSION: usize = 1000;

pub fn read(input: &mut Input, revision: u8, limits: &Limits) -> Result<Stream> {
    let (mut stream, mut bytes) = (Stream::default(), Vec::new());
    for _ in 0..input.number()? {
        input.string_into(&mut bytes)?;
        let base = bytes[..].try_into().map_err(|_| Error::Damaged(BAD_NODE))?;
        input.string_into(&mut bytes)?;
        read_node(&mut stream, u128::from_be_bytes(base).into(), &bytes, limits)?;
    }
    let (len, last_id) = (input.number()?, read_id(input)?);
    require(len == stream.entries().len() as u64, "a stream's length is wrong")?;
    let (mut max_deleted_id, mut added) = (StreamId::MIN, len);
    if revision >= 2 {
        let _first_id = read_id(input)?;
        (max_deleted_id, added) = (read_id(input)?, input.number()?);
    }
    require((len..=i64::MAX as u64).contains(&added), "a stream's history is wrong")?;
    stream.set_history(last_id, max_deleted_id, added);
    for _ in 0..input.number()? {
        let (name, last_id) = (input.string()?, read_id(input)?);
        let entries_read = match revision {
            1 => stream.entries().added_through(last_id),
            _ => Some(input.number()?).filter(|&count| count <= i64::MAX as u64),
        };
        let mut group = Group::new(last_id, entries_read);
        read_pending(input, &mut group, revision)?;
        require(stream.add_group(&name, group), "a consumer group is repeated")?;
    }
    if revision >= 4 {
        let (_duration, _capacity, producers) = (input.number()?, input.number()?, input.number()?);
        if producers > 0 {
            return Err(Error::Unsupported("a stream with idempotent producers (IDMP)".into()));
        }
        let (_added, _duplicates) = (input.number()?, input.number()?);
    }
    Ok(stream)
}

struct Elements<'a, 'b>(&'b [Element<'a>]);

impl<'a, 'b> Elements<'a, 'b> {
    fn take(&mut self, count: i64) -> Result<&'b [Element<'a>]> {
        let taken = usize::try_from(count).ok().and_then(|count| self.0.split_off(..count));
        taken.ok_or(Error::Damaged(BAD_NODE))
    }

    fn int(&mut self) -> Result<i64> {
        match self.take(1)? {
            [Element::Int(int)] => Ok(*int),
            _ => Err(Error::Damaged(BAD_NODE)),
        }
    }
}

fn read_node(stream: &mut Stream, base: StreamId, bytes: &[u8], limits: &Limits) -> Result<()> {
    let elements = listpack::parse(bytes)?;
    let mut elements = Elements(&elements);
    let (mut live, _deleted, name_count) = (elements.int()?, elements.int()?, elements.int()?);
    let names = elements.take(name_count)?;
    require(elements.int()? == 0, BAD_NODE)?;
    let name_bytes: usize = names.iter().map(|name| name.item().len()).sum();
    let expansion = usize::try_from(live).ok().and_then(|live| live.checked_mul(name_bytes));
    require(expansion.is_some_and(|size| size <= MAX_EXPANSION * bytes.len()), BAD_NODE)?;
    let mut fields: Vec<Item> = Vec::new();
    while !elements.0.is_empty() {
        let flags = elements.int()?;
        let ms = base.ms.wrapping_add_signed(elements.int()?);
        let id = StreamId::new(ms, base.seq.wrapping_add_signed(elements.int()?));
        fields.clear();
        if flags & SAME_FIELDS == 0 {
            let count = elements.int()?.saturating_mul(2);
            fields.extend(elements.take(count)?.iter().map(|element| element.item()));
        } else {
            let pairs = names.iter().zip(elements.take(name_count)?);
            fields.extend(pairs.flat_map(|(name, value)| [name.item(), value.item()]));
        }
        let _element_count = elements.int()?;
        if flags & DELETED == 0 {
            require(live > 0 && !fields.is_empty(), BAD_NODE)?;
            live -= 1;
            let in_order = stream.append(id, fields.iter().map(|item| &**item), limits);
            require(in_order, "a stream's entries are out of order")?;
        }
    }
    require(live == 0, BAD_NODE)
}

/// Reads a group's pending entries, and the consumers that claim each of them once.
fn read_pending(input: &mut Input, group: &mut Group, revision: u8) -> Result<()> {
    let mut unclaimed = HashSet::new();
    for _ in 0..input.number()? {
        let (id, time, count) = (read_raw_id(input)?, input.time()?, input.number()?);
        require(unclaimed.insert(u128::from(id)), BAD_GROUP)?;
        group.assign(id, None, time.max(0), count.min(i64::MAX as u64));
    }
    let mut read_claims = |input: &mut Input, group: &mut Group, owner: Option<&[u8]>| {
        for _ in 0..input.number()? {
            let id = read_raw_id(input)?;
            let pending = group.pending(id).filter(|_| unclaimed.remove(&u128::from(id)));
            let pending = pending.ok_or(Error::Damaged(BAD_GROUP))?;
            group.assign(id, owner, pending.delivery_time, pending.delivery_count);
        }
        Result::Ok(())
    };
    for _ in 0..input.number()? {
        let (name, seen) = (input.string()?, input.time()?.max(0));
        let active = Some(if revision >= 3 { input.time()? } else { seen }).filter(|&ms| ms >= 0);
        let owner = (seen != NEVER || !name.starts_with(NOBODY)).then_some(&name[..]);
        require(owner.is_none_or(|name| group.add_consumer(name, seen, active)), BAD_GROUP)?;
        read_claims(input, group, owner)?;
    }
    if revision >= 5 {
        read_claims(input, group, None)?;
    }
    require(unclaimed.is_empty(), BAD_GROUP)
}

fn read_id(input: &mut Input) -> Result<StreamId> {
    Ok(StreamId::new(input.number()?, input.number()?))
}

fn read_raw_id(input: &mut Input) -> Result<StreamId> {
    Ok(u128::from_be_bytes(input.array()?).into())
}
