//! The bottom of the tree: a sorted run of entries in one allocation.
//!
//! Invariant: every entry of a leaf is padded to the width of the longest it has held, so the
//! n-th is found by arithmetic. Members of one set tend to be of a length, so little is wasted.

use std::ops::Range;

use crate::data::memory::allocated;
use crate::data::types::dict::{Spill, Stored};
use crate::data::types::packed::make_gap;

/// A member up to this long is copied into the tree. A longer one is shared with the dictionary.
pub const MAX_INLINE_MEMBER: u8 = 31;

/// An entry is a score, a member's code, and that member's body.
const CODE: usize = 8;
const BODY: usize = 9;

#[derive(Clone, Copy)]
pub struct Entry<'a>(&'a [u8]);

impl<'a> Entry<'a> {
    #[inline]
    pub fn score(self) -> f64 {
        self.0.first_chunk().copied().map_or(0.0, f64::from_le_bytes)
    }

    #[inline]
    pub fn member(self, spill: &'a Spill) -> &'a [u8] {
        spill.read(self.stored())
    }

    /// Whether it sorts before `member` at `score`.
    #[inline]
    pub fn precedes(self, score: f64, member: &[u8], spill: &Spill) -> bool {
        self.score() < score || self.score() == score && self.member(spill) < member
    }

    #[inline]
    fn stored(self) -> Stored<'a> {
        Stored::at(self.0[CODE], &self.0[BODY..])
    }

    fn unpadded(self) -> &'a [u8] {
        &self.0[..BODY + Stored::size(self.0[CODE])]
    }
}

/// An entry outside any leaf.
#[derive(Clone, Copy, Debug)]
pub struct OwnedEntry([u8; BODY + MAX_INLINE_MEMBER as usize]);

impl OwnedEntry {
    pub fn new(score: f64, member: Stored) -> Self {
        let mut bytes = [0; _];
        bytes[..CODE].copy_from_slice(&score.to_le_bytes());
        bytes[CODE] = member.code;
        bytes[BODY..][..member.body.len()].copy_from_slice(member.body);
        Self(bytes)
    }

    pub fn get(&self) -> Entry<'_> {
        Entry(&self.0)
    }
}

impl From<Entry<'_>> for OwnedEntry {
    fn from(entry: Entry) -> Self {
        Self::new(entry.score(), entry.stored())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Leaf {
    bytes: Box<[u8]>,
    width: u8,
    len: u8,
}

impl Leaf {
    pub fn len(&self) -> usize {
        self.len.into()
    }

    pub fn heap_bytes(&self) -> usize {
        allocated(self.bytes.len())
    }

    #[inline]
    pub fn get(&self, index: usize) -> Entry<'_> {
        Entry(&self.bytes[self.span(index..index + 1)])
    }

    /// How many entries pass `test`, which passes all up to some point and no others.
    pub fn count_while(&self, test: impl Fn(Entry) -> bool) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            if test(self.get(middle)) { low = middle + 1 } else { high = middle }
        }
        low
    }

    pub fn insert(&mut self, index: usize, entry: Entry) {
        let entry = entry.unpadded();
        if entry.len() > self.width.into() {
            *self = Self::of(self.entries(0..self.len()), entry.len());
        }
        let at = self.span(index..index);
        make_gap(&mut self.bytes, at, self.width.into())[..entry.len()].copy_from_slice(entry);
        self.len += 1;
    }

    pub fn remove(&mut self, indexes: Range<usize>) {
        self.len -= indexes.len() as u8;
        let span = self.span(indexes);
        make_gap(&mut self.bytes, span, 0);
    }

    pub fn split_off(&mut self, index: usize) -> Self {
        let tail = Self::of(self.entries(index..self.len()), 0);
        *self = Self::of(self.entries(0..index), 0);
        tail
    }

    pub fn append(&mut self, other: &Self) {
        *self = Self::of(self.entries(0..self.len()).chain(other.entries(0..other.len())), 0);
    }

    pub fn entries(&self, indexes: Range<usize>) -> impl Iterator<Item = Entry<'_>> + Clone {
        indexes.map(|index| self.get(index))
    }

    fn of<'a>(entries: impl Iterator<Item = Entry<'a>> + Clone, min_width: usize) -> Self {
        let entries = entries.map(Entry::unpadded);
        let (len, width) =
            entries.clone().fold((0, min_width), |(len, width), e| (len + 1, width.max(e.len())));
        let mut bytes = vec![0; len * width].into_boxed_slice();
        for (index, entry) in entries.enumerate() {
            bytes[index * width..][..entry.len()].copy_from_slice(entry);
        }
        Self { bytes, width: width as u8, len: len as u8 }
    }

    fn span(&self, indexes: Range<usize>) -> Range<usize> {
        indexes.start * usize::from(self.width)..indexes.end * usize::from(self.width)
    }
}
