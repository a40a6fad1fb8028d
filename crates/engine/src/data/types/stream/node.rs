//! A run of consecutive stream entries in one buffer.
//!
//! The buffer starts with the field names of the node's first entry, which later entries with the
//! same names share. Each entry follows as
//!
//! ```text
//! body length << 2 | flags,  milliseconds after the base id,  sequence number,  body
//! ```
//!
//! where the body is the values alone, or a count and then names and values in turn. Numbers are
//! varints and strings have a varint length. Deleting an entry only sets its flag.
//!
//! Invariant: a node is full exactly when Redis's node would be, because approximate trimming
//! removes whole nodes and so shows their boundaries to clients.

use super::StreamId;
use crate::data::memory::allocated;
use crate::data::types::Limits;
use crate::data::types::packed::{Element, listpack};

const DELETED: u64 = 1;
const OWN_NAMES: u64 = 2;
const FLAG_BITS: u32 = 2;

/// The size of a node when no setting bounds it.
const MAX_BYTES: usize = 1 << 30;

#[derive(Debug)]
pub struct Node {
    buffer: Vec<u8>,
    /// The id of the first entry ever added.
    base: StreamId,
    /// The id of the last entry added, which may have been deleted since.
    last_id: StreamId,
    /// Where the first entry that is not deleted starts.
    head: usize,
    /// What the names and entries would take in Redis's node.
    listpack_bytes: usize,
    live: u32,
    deleted: u32,
}

/// A clone has the same capacity, so that it can take the original's place in a sum of memory.
impl Clone for Node {
    fn clone(&self) -> Self {
        let mut buffer = Vec::with_capacity(self.buffer.capacity());
        buffer.extend_from_slice(&self.buffer);
        Self { buffer, ..*self }
    }
}

/// An entry, borrowed from its stream.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub id: StreamId,
    /// Starts with the count of names if they are the node's; empty if the body has them.
    shared_names: &'a [u8],
    body: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Whether its names are those that its node stores.
    pub fn shares_names(&self) -> bool {
        !self.shared_names.is_empty()
    }

    /// The pairs of name and value.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + Clone + use<'a> {
        let Self { shared_names: mut names, mut body, .. } = *self;
        let is_shared = !names.is_empty();
        let count = take_number(if is_shared { &mut names } else { &mut body });
        (0..count as usize).map(move |_| {
            let name = take_string(if is_shared { &mut names } else { &mut body });
            (name, take_string(&mut body))
        })
    }
}

/// An entry and where it lies in its node.
struct Slot<'a> {
    entry: Entry<'a>,
    start: usize,
    end: usize,
    is_deleted: bool,
}

impl Node {
    /// An empty node that is to start at `base`, and whose entries may share `names`.
    pub fn new<'a>(base: StreamId, names: impl Iterator<Item = &'a [u8]> + Clone) -> Self {
        let count = names.clone().count();
        let mut buffer = Vec::new();
        put_number(&mut buffer, count as u64);
        let mut listpack_bytes = int_bytes(count as i64) + int_bytes(0);
        for name in names {
            put_string(&mut buffer, name);
            listpack_bytes += listpack::bytes(Element::new(name));
        }
        let head = buffer.len();
        Self { buffer, base, last_id: base, head, listpack_bytes, live: 0, deleted: 0 }
    }

    pub fn len(&self) -> usize {
        self.live as usize
    }

    pub fn last_id(&self) -> StreamId {
        self.last_id
    }

    pub fn heap_bytes(&self) -> usize {
        allocated(size_of::<(usize, Self)>()) + allocated(self.buffer.capacity())
    }

    /// Whether an entry whose names and values total `text_bytes` belongs in this node.
    pub fn has_room(&self, text_bytes: usize, limits: &Limits) -> bool {
        let max_bytes = match limits.stream_node_max_bytes {
            0 => MAX_BYTES,
            bytes => bytes.min(MAX_BYTES),
        };
        let counters = int_bytes(self.live.into()) + int_bytes(self.deleted.into());
        let max_entries = limits.stream_node_max_entries;
        listpack::FRAME_BYTES + counters + self.listpack_bytes + text_bytes < max_bytes
            && (max_entries == 0 || ((self.live + self.deleted) as usize) < max_entries)
    }

    /// Gives back the room that was kept for more entries.
    pub fn seal(&mut self) {
        self.buffer.shrink_to_fit();
    }

    /// Adds an entry whose id is above all others.
    pub fn push<'a>(&mut self, id: StreamId, fields: impl Iterator<Item = &'a [u8]> + Clone) {
        let shares_names = self.names().eq(fields.clone().step_by(2));
        let skipped = usize::from(shares_names);
        self.push_as(id, fields.skip(skipped).step_by(1 + skipped), shares_names);
    }

    /// As [`Node::push`], given only the values if the entry shares the node's names.
    pub fn push_as<'a>(
        &mut self,
        id: StreamId,
        strings: impl Iterator<Item = &'a [u8]> + Clone,
        shares_names: bool,
    ) {
        let (mut count, mut body_len) = (0, 0);
        for string in strings.clone() {
            count += 1;
            body_len += number_len(string.len() as u64) + string.len();
            self.listpack_bytes += listpack::bytes(Element::new(string));
        }
        let own_names = (!shares_names).then_some(count / 2);
        body_len += own_names.map_or(0, number_len);

        let ms_after = id.ms - self.base.ms;
        let seq_after = id.seq.wrapping_sub(self.base.seq);
        // Redis also stores flags, the two differences, any count of names, and a closing count.
        let closing_count = count + 3 + u64::from(own_names.is_some());
        self.listpack_bytes += [0, ms_after, seq_after, closing_count]
            .into_iter()
            .chain(own_names)
            .map(|number| int_bytes(number as i64))
            .sum::<usize>();

        let flags = if own_names.is_some() { OWN_NAMES } else { 0 };
        put_number(&mut self.buffer, (body_len as u64) << FLAG_BITS | flags);
        put_number(&mut self.buffer, ms_after);
        put_number(&mut self.buffer, if ms_after == 0 { seq_after } else { id.seq });
        self.buffer.reserve(body_len);
        if let Some(count) = own_names {
            put_number(&mut self.buffer, count);
        }
        strings.for_each(|string| put_string(&mut self.buffer, string));
        self.last_id = id;
        self.live += 1;
    }

    /// The names that entries may share.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let mut stored = &self.buffer[..];
        (0..take_number(&mut stored) as usize).map(move |_| take_string(&mut stored))
    }

    fn slot_at(&self, start: usize) -> Option<Slot<'_>> {
        let mut rest = self.buffer.get(start..).filter(|rest| !rest.is_empty())?;
        let header = take_number(&mut rest);
        let ms_after = take_number(&mut rest);
        let seq = take_number(&mut rest) + if ms_after == 0 { self.base.seq } else { 0 };
        let (body, rest) = rest.split_at((header >> FLAG_BITS) as usize);
        let shared_names = if header & OWN_NAMES == 0 { &self.buffer[..] } else { &[] };
        Some(Slot {
            entry: Entry { id: StreamId::new(self.base.ms + ms_after, seq), shared_names, body },
            start,
            end: self.buffer.len() - rest.len(),
            is_deleted: header & DELETED != 0,
        })
    }

    fn live_slots(&self, mut offset: usize) -> impl Iterator<Item = Slot<'_>> {
        let slots = std::iter::from_fn(move || self.slot_at(offset).inspect(|at| offset = at.end));
        slots.filter(|slot| !slot.is_deleted)
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.live_slots(self.head).map(|slot| slot.entry)
    }

    /// Returns whether the entry was there.
    pub fn delete(&mut self, id: StreamId) -> bool {
        let found = self.live_slots(self.head).find(|slot| slot.entry.id >= id);
        let Some(Slot { start, .. }) = found.filter(|slot| slot.entry.id == id) else {
            return false;
        };
        self.delete_at(start);
        true
    }

    /// Asks `decide` about each entry in turn whether to delete it, until it answers `None`.
    pub fn delete_while(&mut self, mut decide: impl FnMut(StreamId) -> Option<bool>) {
        let mut offset = self.head;
        loop {
            let next = self.live_slots(offset).next().map(|at| (at.entry.id, at.start, at.end));
            let Some((id, start, end)) = next else { return };
            match decide(id) {
                None => return,
                Some(true) => self.delete_at(start),
                Some(false) => {}
            }
            offset = end;
        }
    }

    fn delete_at(&mut self, start: usize) {
        self.buffer[start] |= DELETED as u8;
        self.live -= 1;
        self.deleted += 1;
        if start == self.head {
            let next = self.live_slots(start).next().map(|slot| slot.start);
            self.head = next.unwrap_or(self.buffer.len());
        }
    }
}

fn int_bytes(number: i64) -> usize {
    listpack::bytes(Element::Int(number))
}

fn number_len(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

fn put_number(buffer: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        buffer.push(number as u8 | 0x80);
        number >>= 7;
    }
    buffer.push(number as u8);
}

fn take_number(bytes: &mut &[u8]) -> u64 {
    let (mut number, mut shift) = (0, 0);
    while let Some(&byte) = bytes.split_off_first() {
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
        shift += 7;
    }
    number
}

fn put_string(buffer: &mut Vec<u8>, string: &[u8]) {
    put_number(buffer, string.len() as u64);
    buffer.extend_from_slice(string);
}

fn take_string<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let len = take_number(bytes) as usize;
    let (string, rest) = bytes.split_at(len);
    *bytes = rest;
    string
}
