//! Writes a stream as Redis 7.2 does.

use super::{NEVER, NOBODY, SAME_FIELDS};
use crate::data::rdb::{Output, listpack};
use crate::data::types::stream::{Entry, Group, Stream, StreamId};

pub fn write_node_count(out: &mut Output, stream: &Stream) {
    out.count(stream.entries().nodes_from(StreamId::MIN).count());
}

/// Writes the nodes from `start` on, then the rest. Once the effort reaches `limit`, it stops
/// between nodes and says where to go on.
pub fn write(out: &mut Output, stream: &Stream, start: StreamId, limit: usize) -> Option<StreamId> {
    let entries = stream.entries();
    for node in entries.nodes_from(start) {
        let node: Vec<_> = node.collect();
        write_node(out, &node);
        if out.effort() >= limit
            && let Some(next) = node.last().and_then(|entry| entry.id.next())
        {
            return Some(next);
        }
    }
    out.count(entries.len());
    for id in [entries.last_id(), entries.first_id(), entries.max_deleted_id()] {
        write_id(out, id);
    }
    out.number(entries.added());
    out.count(stream.groups().len());
    for (name, group) in stream.groups() {
        out.string(name);
        write_group(out, group);
    }
    None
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

fn write_group(out: &mut Output, group: &Group) {
    write_id(out, group.last_id);
    out.number(group.entries_read.unwrap_or(u64::MAX));
    out.count(group.pending_count());
    let mut unowned = Vec::new();
    for (id, pending) in group.pending_from(StreamId::MIN) {
        out.raw(&raw(id));
        out.time(pending.delivery_time);
        out.number(pending.delivery_count);
        unowned.extend(pending.owner().is_none().then_some(id));
    }
    out.count(group.consumers().len() + usize::from(!unowned.is_empty()));
    for consumer in group.consumers() {
        out.string(consumer.name());
        out.time(consumer.seen_time);
        out.time(consumer.active_time.unwrap_or(-1));
        out.count(consumer.pending_count());
        consumer.pending_from(StreamId::MIN).for_each(|id| out.raw(&raw(id)));
    }
    if !unowned.is_empty() {
        let mut name = NOBODY.to_vec();
        while group.consumer(&name).is_some() {
            name.push(b'+');
        }
        out.string(&name);
        out.time(NEVER);
        out.time(-1);
        out.count(unowned.len());
        unowned.into_iter().for_each(|id| out.raw(&raw(id)));
    }
}

fn write_id(out: &mut Output, id: StreamId) {
    out.number(id.ms);
    out.number(id.seq);
}

fn raw(id: StreamId) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}
