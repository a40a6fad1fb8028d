//! Writes a stream as Redis 7.2 does. It can stop within any of the lists that a stream has.

use super::{NEVER, NOBODY, SAME_FIELDS};
use crate::data::rdb::{Output, listpack};
use crate::data::types::stream::{Entry, Group, Stream, StreamId};

/// What is to be written next.
#[derive(Clone, Debug)]
pub enum Progress {
    Nodes(StreamId),
    Group(Vec<u8>, InGroup),
}

/// `unowned` counts the pending entries without a consumer that have been met.
#[derive(Clone, Debug)]
pub enum InGroup {
    Head,
    Pending {
        from: StreamId,
        unowned: usize,
    },
    /// Without an id, the consumer has not been begun.
    Consumer {
        name: Vec<u8>,
        from: Option<StreamId>,
        unowned: usize,
    },
    Unowned(StreamId),
}

/// Writes a stream from its start, or from where an earlier call stopped. Once the effort reaches
/// `limit` it may stop, and then says where.
pub fn write(
    out: &mut Output,
    stream: &Stream,
    from: Option<Progress>,
    limit: usize,
) -> Result<(), Progress> {
    let from = from.unwrap_or_else(|| {
        out.count(stream.entries().filled_node_count());
        Progress::Nodes(StreamId::MIN)
    });
    let (first_name, mut step) = match from {
        Progress::Nodes(start) => {
            write_entries(out, stream, start, limit).map_err(Progress::Nodes)?;
            out.count(stream.groups().len());
            (Vec::new(), InGroup::Head)
        }
        Progress::Group(name, step) => (name, step),
    };
    for (name, group) in stream.groups_from(&first_name) {
        let stopped = |step| Progress::Group(name.to_vec(), step);
        if out.effort() >= limit && name != first_name {
            return Err(stopped(InGroup::Head));
        }
        let step = std::mem::replace(&mut step, InGroup::Head);
        write_group(out, name, group, step, limit).map_err(stopped)?;
    }
    Ok(())
}

fn write_entries(
    out: &mut Output,
    stream: &Stream,
    start: StreamId,
    limit: usize,
) -> Result<(), StreamId> {
    let entries = stream.entries();
    for node in entries.nodes_from(start) {
        let node: Vec<_> = node.collect();
        write_node(out, &node);
        out.spend(node.len() * 3);
        node.last().map_or(Ok(()), |entry| stop_after(entry.id, out, limit))?;
    }
    out.count(entries.len());
    for id in [entries.last_id(), entries.first_id(), entries.max_deleted_id()] {
        write_id(out, id);
    }
    out.number(entries.added());
    Ok(())
}

/// Gives the id to go on from, if the limit is reached.
fn stop_after(id: StreamId, out: &Output, limit: usize) -> Result<(), StreamId> {
    id.next().filter(|_| out.effort() >= limit).map_or(Ok(()), Err)
}

fn write_node(out: &mut Output, entries: &[Entry]) {
    let first = &entries[0];
    let names = || first.fields().map(|(name, _)| name);
    let mut node = listpack::Builder::default();
    [entries.len(), 0, names().len()].into_iter().for_each(|count| node.int(count as i64));
    names().for_each(|name| node.string(name));
    node.int(0);
    for entry in entries {
        let count = entry.fields().len() as i64;
        let has_same_names = entry.fields().map(|(name, _)| name).eq(names());
        node.int(if has_same_names { SAME_FIELDS } else { 0 });
        node.int(entry.id.ms.wrapping_sub(first.id.ms) as i64);
        node.int(entry.id.seq.wrapping_sub(first.id.seq) as i64);
        if has_same_names {
            entry.fields().for_each(|(_, value)| node.string(value));
            node.int(count + 3);
        } else {
            node.int(count);
            entry.fields().flat_map(<[_; 2]>::from).for_each(|text| node.string(text));
            node.int(2 * count + 4);
        }
    }
    out.string(&raw(first.id));
    out.string(&node.finish());
}

fn write_group(
    out: &mut Output,
    name: &[u8],
    group: &Group,
    mut step: InGroup,
    limit: usize,
) -> Result<(), InGroup> {
    if let InGroup::Head = step {
        out.string(name);
        write_id(out, group.last_id);
        out.number(group.entries_read.unwrap_or(u64::MAX));
        out.count(group.pending_count());
        step = InGroup::Pending { from: StreamId::MIN, unowned: 0 };
    }
    if let InGroup::Pending { from, mut unowned } = step {
        for (id, pending) in group.pending_from(from) {
            out.raw(&raw(id));
            out.time(pending.delivery_time);
            out.number(pending.delivery_count);
            unowned += usize::from(pending.owner().is_none());
            stop_after(id, out, limit).map_err(|from| InGroup::Pending { from, unowned })?;
        }
        out.count(group.consumers().len() + usize::from(unowned > 0));
        step = InGroup::Consumer { name: Vec::new(), from: None, unowned };
    }
    if let InGroup::Consumer { name, from, unowned } = step {
        write_consumers(out, group, &name, from, limit)
            .map_err(|(name, from)| InGroup::Consumer { name: name.to_vec(), from, unowned })?;
        if unowned == 0 {
            return Ok(());
        }
        let mut name = NOBODY.to_vec();
        while group.consumer(&name).is_some() {
            name.push(b'+');
        }
        out.string(&name);
        out.time(NEVER);
        out.time(-1);
        out.count(unowned);
        step = InGroup::Unowned(StreamId::MIN);
    }
    if let InGroup::Unowned(from) = step {
        for (id, pending) in group.pending_from(from) {
            match pending.owner() {
                Some(_) => out.spend(1),
                None => out.raw(&raw(id)),
            }
            stop_after(id, out, limit).map_err(InGroup::Unowned)?;
        }
    }
    Ok(())
}

fn write_consumers<'a>(
    out: &mut Output,
    group: &'a Group,
    first_name: &[u8],
    mut from: Option<StreamId>,
    limit: usize,
) -> Result<(), (&'a [u8], Option<StreamId>)> {
    for consumer in group.consumers_from(first_name) {
        let name = consumer.name();
        if out.effort() >= limit && name != first_name {
            return Err((name, None));
        }
        let from = from.take().unwrap_or_else(|| {
            out.string(name);
            out.time(consumer.seen_time);
            out.time(consumer.active_time.unwrap_or(-1));
            out.count(consumer.pending_count());
            StreamId::MIN
        });
        for id in consumer.pending_from(from) {
            out.raw(&raw(id));
            stop_after(id, out, limit).map_err(|from| (name, Some(from)))?;
        }
    }
    Ok(())
}

fn write_id(out: &mut Output, id: StreamId) {
    out.number(id.ms);
    out.number(id.seq);
}

fn raw(id: StreamId) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}

#[test]
fn no_list_of_groups_consumers_or_pending_entries_is_written_in_one_go() {
    let (mut stream, mut group) = (Stream::default(), Group::new(StreamId::MAX, None));
    for n in 0..3000 {
        let name = if n == 0 { String::new() } else { n.to_string() };
        stream.add_group(name.as_bytes(), Group::new(StreamId::MIN, None));
        group.add_consumer(name.as_bytes(), 1, None);
        let owner = [None, Some(&b""[..]), Some(name.as_bytes())][n % 3];
        group.assign(StreamId::new(n as u64, 1), owner, 1, 1);
    }
    stream.add_group(b"15+", group);
    let (mut whole, mut cut) = (Output::new(false), Output::new(false));
    write(&mut whole, &stream, None, usize::MAX).unwrap();
    let mut progress = None;
    while cut.effort() == 0 || progress.is_some() {
        let limit = cut.effort() + 500;
        progress = write(&mut cut, &stream, progress, limit).err();
        assert!(cut.effort() < limit + 200, "{progress:?}");
    }
    assert!(cut.bytes == whole.bytes);
}
