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
use crate::data::types::packed::Element;
use crate::data::types::stream::{Group, Node, Producers, Stream, StreamId, Window};
use std::collections::HashSet;

const BAD_NODE: &str = "a stream node is malformed";
const BAD_GROUP: &str = "a consumer group contradicts itself";
const OUT_OF_ORDER: &str = "a stream's entries are out of order";

pub fn read(input: &mut Input, revision: u8, limits: &Limits) -> Result<Stream> {
    let (mut stream, mut bytes) = (Stream::default(), Vec::new());
    for _ in 0..input.number()? {
        input.string_into(&mut bytes)?;
        let base = bytes[..].try_into().map_err(|_| Error::Damaged(BAD_NODE))?;
        input.string_into(&mut bytes)?;
        let node = read_node(u128::from_be_bytes(base).into(), &bytes)?;
        require(node.is_none_or(|node| stream.append_node(node)), OUT_OF_ORDER)?;
    }
    let (len, last_id) = (input.number()?, read_id(input)?);
    require(len == stream.entries().len() as u64, "a stream's length is wrong")?;
    let (mut max_deleted_id, mut added) = (StreamId::MIN, len);
    if revision >= 2 {
        let _first_id = read_id(input)?;
        (max_deleted_id, added) = (read_id(input)?, input.number()?);
    }
    require(len <= added, "a stream's history is wrong")?;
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
        read_producers(input, &mut stream)?;
    } else {
        stream.adopt_window(limits);
    }
    Ok(stream)
}

fn read_producers(input: &mut Input, stream: &mut Stream) -> Result<()> {
    let window = Window { seconds: input.number()? as usize, messages: input.number()? as usize };
    let is_in_range =
        Window::SECONDS.contains(&window.seconds) && Window::MESSAGES.contains(&window.messages);
    require(is_in_range, "a stream's settings for producers are out of range")?;
    let mut producers = Producers::default();
    producers.set_window(window);
    for _ in 0..input.number()? {
        let name = input.string()?;
        for _ in 0..input.number()? {
            producers.record(&name, &input.string()?, read_id(input)?);
        }
    }
    (producers.added, producers.duplicates) = (input.number()?, input.number()?);
    if window != Window::default() || producers.len() > 0 || producers.added > 0 {
        *stream.producers_mut() = producers;
    }
    Ok(())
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

/// Keeps the writer's node as one, whatever our limits are. Shared names let a small node stand for
/// much data, and so they stay shared.
fn read_node(base: StreamId, bytes: &[u8]) -> Result<Option<Node>> {
    let elements = listpack::parse(bytes)?;
    let mut elements = Elements(&elements);
    let (live, _deleted, name_count) = (elements.int()?, elements.int()?, elements.int()?);
    let names: Vec<_> = elements.take(name_count)?.iter().map(|name| name.item()).collect();
    require(elements.int()? == 0, BAD_NODE)?;
    let (mut node, mut strings) = (None::<Node>, Vec::new());
    while !elements.0.is_empty() {
        let flags = elements.int()?;
        let ms = base.ms.wrapping_add_signed(elements.int()?);
        let id = StreamId::new(ms, base.seq.wrapping_add_signed(elements.int()?));
        let shares_names = flags & SAME_FIELDS != 0;
        let count = if shares_names { name_count } else { elements.int()?.saturating_mul(2) };
        strings.clear();
        strings.extend(elements.take(count)?.iter().map(|element| element.item()));
        let _element_count = elements.int()?;
        if flags & DELETED != 0 {
            continue;
        }
        require(count > 0, BAD_NODE)?;
        require(node.as_ref().is_none_or(|node| node.last_id() < id), OUT_OF_ORDER)?;
        let node = node.get_or_insert_with(|| Node::new(id, names.iter().map(|name| &**name)));
        node.push_as(id, strings.iter().map(|string| &**string), shares_names);
    }
    require(live == node.as_ref().map_or(0, Node::len) as i64, BAD_NODE)?;
    Ok(node)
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
