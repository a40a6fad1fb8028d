//! A packed sequence that is cheap to change and to read at both ends.
//!
//! Invariant: the elements, each with its trailer, fill `span()` of the buffer. A buffer of more
//! than 64 KiB holds one element, exactly, and is never added to.
//!
//! Popping only moves the span's start or end. Other buffers are a whole allocator size class, so
//! their slack costs nothing, and growing class by class takes amortised constant time.

use std::ops::Range;

use super::element::{Element, size_at, size_before, trailer_size};
use super::{listpack, make_gap};
use crate::data::handle::compact;
use crate::data::memory::allocated;

/// The header is four `u16`s, at these offsets.
const START: usize = 0;
const END: usize = 2;
const LEN: usize = 4;
const LISTPACK_BYTES: usize = 6;
const HEADER: usize = 8;

const MAX_BUFFER: usize = u16::MAX as usize;

compact! {
    /// Byte strings in one buffer. Add to it only what [`Self::can_hold`].
    pub struct PackedDeque(Buffer);
}

impl PackedDeque {
    /// A deque of one element, of any size.
    pub fn of(element: Element) -> Self {
        let mut deque = Self::default();
        if deque.can_hold(element.size_in_deque(), listpack::bytes(element)) {
            deque.push_back(element);
        } else {
            deque.0 = vec![0; HEADER + element.size_in_deque()].into_boxed_slice().into();
            element.write_with_trailer(&mut deque.0[HEADER..]);
            deque.set_field(LEN, 1);
        }
        deque
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.field(LEN)
    }

    /// The bytes that its buffer needs.
    #[inline]
    pub fn size(&self) -> usize {
        HEADER + self.span().len()
    }

    /// The bytes that the elements would take up in a listpack; roughly so for a giant one.
    #[inline]
    pub fn listpack_bytes(&self) -> usize {
        if self.is_giant() { self.0.len() } else { self.field(LISTPACK_BYTES) }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        allocated(self.0.len())
    }

    /// A copy of its buffer, with zeros for what removed elements have left in the slack.
    pub fn buffer(&self) -> Vec<u8> {
        let (mut bytes, header) = (vec![0; self.0.len()], ..HEADER.min(self.0.len()));
        bytes[header].copy_from_slice(&self.0[header]);
        bytes[self.span()].copy_from_slice(&self.0[self.span()]);
        bytes
    }

    pub fn from_buffer(bytes: Box<[u8]>) -> Self {
        Self(bytes.into())
    }

    /// Whether the header can describe this many more bytes, by both measures.
    #[inline]
    pub fn can_hold(&self, size: usize, listpack_bytes: usize) -> bool {
        self.size() + size <= MAX_BUFFER && self.listpack_bytes() + listpack_bytes <= MAX_BUFFER
    }

    #[inline]
    pub fn iter(&self) -> DequeIter<'_> {
        DequeIter { bytes: &self.0[self.span()], len: self.len() }
    }

    /// The elements from `index` on.
    pub fn iter_from(&self, index: usize) -> DequeIter<'_> {
        let index = index.min(self.len());
        DequeIter { bytes: &self.iter().bytes[self.offset(index)..], len: self.len() - index }
    }

    #[inline]
    pub fn push_front(&mut self, element: Element) {
        self.insert_at(0, element);
    }

    #[inline]
    pub fn push_back(&mut self, element: Element) {
        self.insert_at(self.span().len(), element);
    }

    pub fn insert(&mut self, index: usize, element: Element) {
        self.insert_at(self.offset(index), element);
    }

    /// The element's bytes stay in the buffer until the next change, so they can be lent.
    #[inline]
    pub fn pop_front(&mut self) -> Option<Element<'_>> {
        let start = self.span().start;
        self.len().checked_sub(1)?;
        let (element, size) = Element::read(&self.0[start..]);
        let listpack_bytes = listpack::bytes(element);
        self.set_field(START, start + size + trailer_size(self.0[start]));
        self.count_removed(1, listpack_bytes);
        Some(Element::read(&self.0[start..]).0)
    }

    #[inline]
    pub fn pop_back(&mut self) -> Option<Element<'_>> {
        let end = self.span().end;
        self.len().checked_sub(1)?;
        let start = end - size_before(&self.0[..end]);
        self.set_field(END, start);
        self.count_removed(1, listpack::bytes(Element::read(&self.0[start..]).0));
        Some(Element::read(&self.0[start..]).0)
    }

    /// Removes the elements at `indexes`, which must exist.
    pub fn remove(&mut self, indexes: Range<usize>) {
        if indexes.len() == self.len() {
            *self = Self::default();
        } else if !indexes.is_empty() {
            let start = self.span().start;
            let gap = start + self.offset(indexes.start)..start + self.offset(indexes.end);
            let removed = DequeIter { bytes: &self.0[gap.clone()], len: indexes.len() };
            self.count_removed(indexes.len(), removed.map(listpack::bytes).sum());
            self.close(gap);
        }
    }

    /// Removes the first `most` elements equal to `needle`, or the last. Returns how many it found.
    pub fn remove_equal(&mut self, needle: Element, most: usize, from_back: bool) -> usize {
        let (span, size) = (self.span(), needle.size_in_deque());
        let mut iter = self.iter();
        let mut starts = Vec::new();
        while starts.len() < most {
            let start = if from_back {
                iter.rfind(|element| *element == needle).map(|_| span.start + iter.bytes.len())
            } else {
                iter.find(|element| *element == needle).map(|_| span.end - iter.bytes.len() - size)
            };
            let Some(start) = start else { break };
            starts.push(start);
        }
        if starts.len() == self.len() {
            *self = Self::default();
        } else if !starts.is_empty() {
            starts.sort_unstable();
            let mut to = starts[0];
            for pair in starts.windows(2) {
                self.0.copy_within(pair[0] + size..pair[1], to);
                to += pair[1] - pair[0] - size;
            }
            self.count_removed(starts.len(), starts.len() * listpack::bytes(needle));
            self.close(to..to + starts.len() * size);
        }
        starts.len()
    }

    /// Moves the elements from `index` on into a new deque.
    pub fn split_off(&mut self, index: usize) -> Self {
        if index == 0 {
            return std::mem::take(self);
        }
        let mut tail = self.clone();
        tail.remove(0..index);
        self.remove(index..self.len());
        tail
    }

    pub fn append(&mut self, other: &Self) {
        let bytes = other.iter().bytes;
        self.open(self.span().len(), bytes.len(), other.len(), other.listpack_bytes())
            .copy_from_slice(bytes);
    }

    /// Gives back the room that removals left, once that is more than half of the buffer.
    #[inline]
    pub fn shrink_to_fit(&mut self) {
        if self.0.len() > 2 * self.size().max(32) {
            let old = std::mem::take(self);
            if old.len() > 0 {
                self.append(&old);
            }
        }
    }

    #[inline]
    fn is_giant(&self) -> bool {
        self.0.len() > MAX_BUFFER
    }

    #[inline]
    fn span(&self) -> Range<usize> {
        match self.is_giant() {
            false => self.field(START)..self.field(END),
            true if self.len() == 0 => 0..0,
            true => HEADER..self.0.len(),
        }
    }

    /// The bytes before element `index`, counted from whichever end is nearer.
    fn offset(&self, index: usize) -> usize {
        let mut iter = self.iter();
        if index <= self.len() / 2 {
            iter.skip_front(index);
            self.span().len() - iter.bytes.len()
        } else {
            iter.skip_back(self.len() - index);
            iter.bytes.len()
        }
    }

    #[inline]
    fn insert_at(&mut self, offset: usize, element: Element) {
        let gap = self.open(offset, element.size_in_deque(), 1, listpack::bytes(element));
        element.write_with_trailer(gap);
    }

    /// Makes a gap of `size` bytes for `count` elements, `offset` bytes after the start.
    #[inline]
    fn open(&mut self, offset: usize, size: usize, count: usize, listpack: usize) -> &mut [u8] {
        let Range { mut start, end } = self.span();
        let total = end - start + size;
        if offset == 0 && start >= HEADER + size {
            start -= size;
        } else if start + offset != end || end + size > self.0.len() || self.0.is_empty() {
            start = self.rearrange(offset, size);
        }
        self.set_field(START, start);
        self.set_field(END, start + total);
        self.set_field(LEN, self.len() + count);
        self.set_field(LISTPACK_BYTES, self.field(LISTPACK_BYTES) + listpack);
        &mut self.0[start + offset..][..size]
    }

    /// Moves the elements apart, with all slack at the end that is growing. Returns the new start.
    fn rearrange(&mut self, offset: usize, size: usize) -> usize {
        let Range { start, end } = self.span();
        let total = end - start + size;
        if HEADER + total > self.0.len() {
            let (len, capacity) = (self.0.len(), allocated(HEADER + total).min(MAX_BUFFER));
            self.0.edit(|bytes| _ = make_gap(bytes, len..len, capacity - len));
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

    /// Closes a gap in the buffer by moving the shorter side.
    fn close(&mut self, gap: Range<usize>) {
        let Range { start, end } = self.span();
        if gap.start - start <= end - gap.end {
            self.0.copy_within(start..gap.start, start + gap.len());
            self.set_field(START, start + gap.len());
        } else {
            self.0.copy_within(gap.end..end, gap.start);
            self.set_field(END, end - gap.len());
        }
    }

    #[inline]
    fn count_removed(&mut self, count: usize, listpack_bytes: usize) {
        self.set_field(LEN, self.len() - count);
        self.set_field(LISTPACK_BYTES, self.field(LISTPACK_BYTES).saturating_sub(listpack_bytes));
    }

    #[inline]
    fn field(&self, at: usize) -> usize {
        let header = self.0.first_chunk::<HEADER>().unwrap_or(&[0; HEADER]);
        u16::from_le_bytes([header[at], header[at + 1]]).into()
    }

    #[inline]
    fn set_field(&mut self, at: usize, value: usize) {
        self.0[at..at + 2].copy_from_slice(&(value as u16).to_le_bytes());
    }
}

/// Reads a [`PackedDeque`] from either end.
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
}

impl ExactSizeIterator for DequeIter<'_> {}
