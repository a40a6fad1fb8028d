//! Writes a stream in the oldest revision that holds it. It can stop within any of the lists that a
//! stream has.

use super::{NEVER, NOBODY, SAME_FIELDS};
use crate::data::rdb::{Output, Version, listpack, tag};
use crate::data::types::stream::{Group, Node, Producers, Stream, StreamId};

/// What is to be written next.
#[derive(Clone, Debug)]
pub enum Progress {
    Nodes(StreamId),
    Group(Version, Vec<u8>, InGroup),
    Producer(Vec<u8>),
}

#[derive(Clone, Debug)]
pub enum InGroup {
    Head,
    Pending(StreamId),
    /// Without an id, the consumer has not been begun.
    Consumer(Vec<u8>, Option<StreamId>),
    Unowned {
        turn: u64,
    },
}

/// The tag and version for a stream, leaving out what `reader` has no place for.
pub fn encoding(stream: &Stream, reader: Version) -> (u8, Version) {
    let groups = || stream.groups().map(|(_, group)| group);
    // An older reader takes the time when a consumer was seen for the time when it was active.
    let has_active_times =
        || groups().flat_map(Group::consumers).any(|it| it.active_time != Some(it.seen_time));
    if reader.reads(Version::ARRAYS) && groups().any(|group| group.unowned_count() > 0) {
        (tag::STREAM_5, Version::ARRAYS)
    } else if reader.reads(Version::PRODUCERS) && stream.producers().is_some() {
        (tag::STREAM_4, Version::PRODUCERS)
    } else if reader.reads(Version::ACTIVE_TIMES) && has_active_times() {
        (tag::STREAM_3, Version::ACTIVE_TIMES)
    } else {
        (tag::STREAM_2, Version::PORTABLE)
    }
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
    let (version, first_name, mut step) = match from {
        Progress::Nodes(start) => {
            write_entries(out, stream, start, limit).map_err(Progress::Nodes)?;
            out.count(stream.groups().len());
            (encoding(stream, out.reader).1, Vec::new(), InGroup::Head)
        }
        Progress::Group(version, name, step) => (version, name, step),
        Progress::Producer(name) => return write_producers(out, stream, Some(&name), limit),
    };
    for (name, group) in stream.groups_from(&first_name) {
        let stopped = |step| Progress::Group(version, name.to_vec(), step);
        if out.effort() >= limit && name != first_name {
            return Err(stopped(InGroup::Head));
        }
        let step = std::mem::replace(&mut step, InGroup::Head);
        write_group(out, (name, group), version, step, limit).map_err(stopped)?;
    }
    if version >= Version::PRODUCERS {
        write_producers(out, stream, None, limit)?;
    }
    Ok(())
}

fn write_producers(
    out: &mut Output,
    stream: &Stream,
    from: Option<&[u8]>,
    limit: usize,
) -> Result<(), Progress> {
    let none = Producers::default();
    let producers = stream.producers().unwrap_or(&none);
    if from.is_none() {
        let window = producers.window();
        [window.seconds, window.messages, producers.len()].into_iter().for_each(|n| out.count(n));
    }
    for (name, producer) in producers.iter_from(from.unwrap_or_default()) {
        if out.effort() >= limit && Some(name) != from {
            return Err(Progress::Producer(name.to_vec()));
        }
        out.string(name);
        out.count(producer.records().len());
        for (message, id) in producer.records() {
            out.string(message);
            write_id(out, id);
        }
    }
    out.number(producers.added);
    out.number(producers.duplicates);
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
        out.spend(node.len() * 3);
        stop_after(write_node(out, node), out, limit)?;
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

/// Names stay shared as they are in the node, so the listpack is about as small. Returns the id of
/// the last entry.
fn write_node(out: &mut Output, node: &Node) -> StreamId {
    let first_id = node.entries().next().map_or(StreamId::MIN, |entry| entry.id);
    let (mut pack, mut last_id) = (listpack::Builder::default(), first_id);
    [node.len(), 0, node.names().len()].into_iter().for_each(|count| pack.int(count as i64));
    node.names().for_each(|name| pack.string(name));
    pack.int(0);
    for entry in node.entries() {
        let count = entry.fields().len() as i64;
        pack.int(if entry.shares_names() { SAME_FIELDS } else { 0 });
        pack.int(entry.id.ms.wrapping_sub(first_id.ms) as i64);
        pack.int(entry.id.seq.wrapping_sub(first_id.seq) as i64);
        if entry.shares_names() {
            entry.fields().for_each(|(_, value)| pack.string(value));
            pack.int(count + 3);
        } else {
            pack.int(count);
            entry.fields().flat_map(<[_; 2]>::from).for_each(|text| pack.string(text));
            pack.int(2 * count + 4);
        }
        last_id = entry.id;
    }
    out.string(&raw(first_id));
    out.string(&pack.finish());
    last_id
}

fn write_group(
    out: &mut Output,
    (name, group): (&[u8], &Group),
    version: Version,
    mut step: InGroup,
    limit: usize,
) -> Result<(), InGroup> {
    let needs_stand_in = version < Version::ARRAYS && group.unowned_count() > 0;
    if let InGroup::Head = step {
        out.string(name);
        write_id(out, group.last_id);
        out.number(group.entries_read.unwrap_or(u64::MAX));
        out.count(group.pending_count());
        step = InGroup::Pending(StreamId::MIN);
    }
    if let InGroup::Pending(from) = step {
        for (id, pending) in group.pending_from(from) {
            out.raw(&raw(id));
            out.time(pending.delivery_time);
            out.number(pending.delivery_count);
            stop_after(id, out, limit).map_err(InGroup::Pending)?;
        }
        out.count(group.consumers().len() + usize::from(needs_stand_in));
        step = InGroup::Consumer(Vec::new(), None);
    }
    if let InGroup::Consumer(name, from) = step {
        write_consumers(out, group, version, (&name, from), limit)
            .map_err(|(name, from)| InGroup::Consumer(name.to_vec(), from))?;
        if needs_stand_in {
            let mut name = NOBODY.to_vec();
            while group.consumer(&name).is_some() {
                name.push(b'+');
            }
            introduce(out, &name, (NEVER, None), version);
        } else if version < Version::ARRAYS {
            return Ok(());
        }
        out.count(group.unowned_count());
        step = InGroup::Unowned { turn: 0 };
    }
    if let InGroup::Unowned { turn: first } = step {
        for (turn, id) in group.unowned_from(first) {
            if out.effort() >= limit && turn > first {
                return Err(InGroup::Unowned { turn });
            }
            out.raw(&raw(id));
        }
    }
    Ok(())
}

fn write_consumers<'a>(
    out: &mut Output,
    group: &'a Group,
    version: Version,
    (first_name, mut from): (&[u8], Option<StreamId>),
    limit: usize,
) -> Result<(), (&'a [u8], Option<StreamId>)> {
    for consumer in group.consumers_from(first_name) {
        let name = consumer.name();
        if out.effort() >= limit && name != first_name {
            return Err((name, None));
        }
        let from = from.take().unwrap_or_else(|| {
            introduce(out, name, (consumer.seen_time, consumer.active_time), version);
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

fn introduce(out: &mut Output, name: &[u8], (seen, active): (i64, Option<i64>), version: Version) {
    out.string(name);
    out.time(seen);
    if version >= Version::ACTIVE_TIMES {
        out.time(active.unwrap_or(-1));
    }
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
    (0..3000).for_each(|n| stream.producers_mut().record(&[n as u8], b"m", StreamId::new(n, 1)));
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
