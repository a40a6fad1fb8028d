//! A packed sequence that is cheap to change and to read at both ends.
//!
//! Invariant: the elements, each with its trailer, fill `start..end` of the buffer.
//!
//! Popping only moves `start` or `end`. The buffer is always a whole allocator size class, so its
//! slack costs nothing, and growing class by class takes amortised constant time.

use std::ops::Range;

use super::element::{Element, size_at, size_before, trailer_size};
use crate::memory::allocated;

/// The header is three `u32`s, at these offsets.
const START: usize = 0;
const END: usize = 4;
const LEN: usize = 8;
const HEADER: usize = 12;

/// Byte strings in one buffer. Its owner keeps [`Self::size`] under 2 GiB.
#[derive(Clone, Debug, Default)]
pub struct PackedDeque(Box<[u8]>);

impl PackedDeque {
    pub fn len(&self) -> usize {
        self.field(LEN)
    }

    /// The bytes that the elements take up: the sum of their [`Element::size_in_deque`].
    pub fn size(&self) -> usize {
        self.field(END) - self.field(START)
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn iter(&self) -> DequeIter<'_> {
        DequeIter { bytes: &self.0[self.field(START)..self.field(END)], len: self.len() }
    }

    pub fn push_front(&mut self, element: Element) {
        element.write_with_trailer(self.open(0, element.size_in_deque(), 1));
    }

    pub fn push_back(&mut self, element: Element) {
        element.write_with_trailer(self.open(self.size(), element.size_in_deque(), 1));
    }

    pub fn insert(&mut self, index: usize, element: Element) {
        element.write_with_trailer(self.open(self.offset(index), element.size_in_deque(), 1));
    }

    /// The element's bytes stay in the buffer until the next change, so they can be lent.
    pub fn pop_front(&mut self) -> Option<Element<'_>> {
        let start = self.field(START);
        let len = self.len().checked_sub(1)?;
        self.set_field(LEN, len);
        self.set_field(START, start + size_at(&self.0[start..]) + trailer_size(self.0[start]));
        Some(Element::read(&self.0[start..]).0)
    }

    pub fn pop_back(&mut self) -> Option<Element<'_>> {
        let len = self.len().checked_sub(1)?;
        let end = self.field(END) - size_before(&self.0[..self.field(END)]);
        self.set_field(LEN, len);
        self.set_field(END, end);
        Some(Element::read(&self.0[end..]).0)
    }

    /// Removes the elements at `indexes`, which must exist.
    pub fn remove(&mut self, indexes: Range<usize>) {
        if indexes.is_empty() {
            return;
        }
        let (start, end) = (self.field(START), self.field(END));
        let (from, to) = (start + self.offset(indexes.start), start + self.offset(indexes.end));
        if from == start {
            self.set_field(START, to);
        } else {
            self.0.copy_within(to..end, from);
            self.set_field(END, end - (to - from));
        }
        self.set_field(LEN, self.len() - indexes.len());
    }

    /// Moves the elements from `index` on into a new deque.
    pub fn split_off(&mut self, index: usize) -> Self {
        let mut tail = Self::default();
        tail.extend_from(&self.iter().bytes[self.offset(index)..], self.len() - index);
        self.remove(index..self.len());
        tail
    }

    pub fn append(&mut self, other: &Self) {
        self.extend_from(other.iter().bytes, other.len());
    }

    /// Gives back the room that removals left, if that reaches a smaller size class.
    pub fn shrink_to_fit(&mut self) {
        if allocated(HEADER + self.size()) < self.0.len() {
            *self = self.split_off(0);
        }
    }

    fn extend_from(&mut self, encoded: &[u8], count: usize) {
        self.open(self.size(), encoded.len(), count).copy_from_slice(encoded);
    }

    /// The bytes before element `index`, counted from whichever end is nearer.
    fn offset(&self, index: usize) -> usize {
        let mut iter = self.iter();
        if index <= self.len() / 2 {
            iter.skip_front(index);
            self.size() - iter.bytes.len()
        } else {
            iter.skip_back(self.len() - index);
            iter.bytes.len()
        }
    }

    /// Makes a gap of `size` bytes for `count` elements, `offset` bytes after the start.
    #[inline]
    fn open(&mut self, offset: usize, size: usize, count: usize) -> &mut [u8] {
        let (mut start, end) = (self.field(START), self.field(END));
        let total = end - start + size;
        if offset == 0 && start >= HEADER + size {
            start -= size;
        } else if start + offset != end || end + size > self.0.len() || self.0.is_empty() {
            start = self.rearrange(offset, size);
        }
        self.set_field(START, start);
        self.set_field(END, start + total);
        self.set_field(LEN, self.len() + count);
        &mut self.0[start + offset..][..size]
    }

    /// Moves the elements apart, with all slack at the end that is growing. Returns the new start.
    fn rearrange(&mut self, offset: usize, size: usize) -> usize {
        let (start, end) = (self.field(START), self.field(END));
        let total = end - start + size;
        if HEADER + total > self.0.len() {
            let mut bytes = std::mem::take(&mut self.0).into_vec();
            let capacity = allocated(HEADER + total);
            bytes.reserve_exact(capacity - bytes.len());
            bytes.resize(capacity, 0);
            self.0 = bytes.into_boxed_slice();
        }
        if offset == 0 && end > start {
            let new_start = self.0.len() - total;
            self.0.copy_within(start..end, new_start + size);
            return new_start;
        }
        if start != HEADER {
            self.0.copy_within(start..start + offset, HEADER);
        }
        self.0.copy_within(start + offset..end, HEADER + offset + size);
        HEADER
    }

    #[inline]
    fn field(&self, at: usize) -> usize {
        let bytes = self.0.get(at..).and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |bytes| u32::from_le_bytes(*bytes) as usize)
    }

    #[inline]
    fn set_field(&mut self, at: usize, value: usize) {
        self.0[at..at + 4].copy_from_slice(&(value as u32).to_le_bytes());
    }
}

/// Reads a [`PackedDeque`] from either end. `nth` and `nth_back` skip without decoding.
#[derive(Clone, Default)]
pub struct DequeIter<'a> {
    bytes: &'a [u8],
    len: usize,
}

impl DequeIter<'_> {
    fn skip_front(&mut self, count: usize) {
        for _ in 0..count.min(self.len) {
            self.bytes = &self.bytes[size_at(self.bytes) + trailer_size(self.bytes[0])..];
        }
        self.len = self.len.saturating_sub(count);
    }

    fn skip_back(&mut self, count: usize) {
        for _ in 0..count.min(self.len) {
            self.bytes = &self.bytes[..self.bytes.len() - size_before(self.bytes)];
        }
        self.len = self.len.saturating_sub(count);
    }
}

impl<'a> Iterator for DequeIter<'a> {
    type Item = Element<'a>;

    #[inline]
    fn next(&mut self) -> Option<Element<'a>> {
        self.len = self.len.checked_sub(1)?;
        let (element, size) = Element::read(self.bytes);
        self.bytes = &self.bytes[size + trailer_size(self.bytes[0])..];
        Some(element)
    }

    fn nth(&mut self, n: usize) -> Option<Element<'a>> {
        self.skip_front(n);
        self.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl DoubleEndedIterator for DequeIter<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.len = self.len.checked_sub(1)?;
        let (rest, last) = self.bytes.split_at(self.bytes.len() - size_before(self.bytes));
        self.bytes = rest;
        Some(Element::read(last).0)
    }

    fn nth_back(&mut self, n: usize) -> Option<Self::Item> {
        self.skip_back(n);
        self.next_back()
    }
}

impl ExactSizeIterator for DequeIter<'_> {}
