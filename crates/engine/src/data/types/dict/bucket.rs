//! A few records in one allocation.
//!
//! Invariant: the buffer is one three-byte head per record (a tag from the hash, the key's code and
//! the value's code), then each record's key and value, in the same order.
//!
//! The heads come first so that a search reads one cache line and then only the record it wants.

use super::Stored;
use crate::data::memory::allocated;
use crate::data::types::packed::make_gap;

const HEAD: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Bucket {
    bytes: Box<[u8]>,
    len: usize,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub tag: u8,
    pub key: Stored<'a>,
    pub value: Stored<'a>,
}

/// A record's position among the heads, and where its key starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slot {
    index: usize,
    start: usize,
}

impl Record<'_> {
    fn size(&self) -> usize {
        self.key.body.len() + self.value.body.len()
    }

    fn write(&self, bytes: &mut [u8], slot: Slot) {
        let head = [self.tag, self.key.code, self.value.code];
        bytes[slot.index * HEAD..][..HEAD].copy_from_slice(&head);
        let (key, value) = bytes[slot.start..][..self.size()].split_at_mut(self.key.body.len());
        key.copy_from_slice(self.key.body);
        value.copy_from_slice(self.value.body);
    }
}

impl Bucket {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn heap_bytes(&self) -> usize {
        allocated(self.bytes.len())
    }

    #[inline]
    pub fn find(&self, tag: u8, is_key: impl Fn(Stored) -> bool) -> Option<Slot> {
        let matches = |&(slot, found): &(Slot, u8)| found == tag && is_key(self.record(slot).key);
        self.slots().find(matches).map(|(slot, _)| slot)
    }

    pub fn slot(&self, index: usize) -> Option<Slot> {
        // Deciding by the length alone leaves the buffer out of the cache.
        (index < self.len).then(|| self.slots().nth(index))?.map(|(slot, _)| slot)
    }

    #[inline]
    pub fn record(&self, slot: Slot) -> Record<'_> {
        let head = &self.bytes[slot.index * HEAD..][..HEAD];
        let key = Stored::at(head[1], &self.bytes[slot.start..]);
        let value = Stored::at(head[2], &self.bytes[slot.start + key.body.len()..]);
        Record { tag: head[0], key, value }
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        self.slots().map(|(slot, _)| self.record(slot))
    }

    pub fn push(&mut self, record: Record) {
        let (heads, end) = (self.len * HEAD, self.bytes.len());
        make_gap(&mut self.bytes, end..end, HEAD + record.size());
        self.bytes.copy_within(heads..end, heads + HEAD);
        record.write(&mut self.bytes, Slot { index: self.len, start: end + HEAD });
        self.len += 1;
    }

    pub fn set_value(&mut self, slot: Slot, value: Stored) {
        let old = self.record(slot);
        let range = slot.start + old.key.body.len()..slot.start + old.size();
        make_gap(&mut self.bytes, range, value.body.len()).copy_from_slice(value.body);
        self.bytes[slot.index * HEAD + 2] = value.code;
    }

    pub fn remove(&mut self, slot: Slot) {
        let end = slot.start + self.record(slot).size();
        self.bytes.copy_within((slot.index + 1) * HEAD..slot.start, slot.index * HEAD);
        make_gap(&mut self.bytes, slot.start - HEAD..end, 0);
        self.len -= 1;
    }

    pub fn append(&mut self, other: &Self) {
        *self = Self::of(self.records().chain(other.records()));
    }

    /// The records whose keys pass `test`, and the rest.
    pub fn partition(&self, test: impl Fn(Stored) -> bool) -> (Self, Self) {
        let (mut passed, mut rest) = (Vec::with_capacity(self.len), Vec::with_capacity(self.len));
        for record in self.records() {
            if test(record.key) { &mut passed } else { &mut rest }.push(record);
        }
        (Self::of(passed.iter().copied()), Self::of(rest.iter().copied()))
    }

    fn of<'a>(records: impl Iterator<Item = Record<'a>> + Clone) -> Self {
        let (len, size) = records.clone().fold((0, 0), |(len, size), r| (len + 1, size + r.size()));
        let mut start = len * HEAD;
        let mut bytes = vec![0; start + size].into_boxed_slice();
        for (index, record) in records.enumerate() {
            record.write(&mut bytes, Slot { index, start });
            start += record.size();
        }
        Self { bytes, len }
    }

    /// Each record's slot and tag.
    #[inline]
    fn slots(&self) -> impl Iterator<Item = (Slot, u8)> + Clone {
        let mut next = self.len * HEAD;
        let (heads, _) = self.bytes[..next].as_chunks::<HEAD>();
        heads.iter().enumerate().map(move |(index, &[tag, key, value])| {
            let start = next;
            next += Stored::size(key) + Stored::size(value);
            (Slot { index, start }, tag)
        })
    }
}
