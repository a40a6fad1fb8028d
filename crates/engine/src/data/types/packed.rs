//! Sequences of byte strings in one buffer: the compact form of every small collection.
//!
//! Invariant: a buffer holds whole elements in [`element`]'s encoding, and its header counts them.
//!
//! [`Packed`] is read forwards and has no spare room, which suits hashes and sets. [`PackedDeque`]
//! spends a byte per element and a little slack to be used from both ends, which suits lists.

mod deque;
mod element;
pub(super) mod listpack;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use deque::PackedDeque;
pub use element::{Element, Item};
pub(super) use element::{int_width, read_int};

use crate::data::handle::compact;
use crate::data::memory::allocated;

/// Three bytes of count, then the mark.
const HEADER: usize = 4;

compact! {
    /// Byte strings, back to back. Places in it are byte offsets, which any change makes stale.
    pub struct Packed(Buffer);
}

impl Packed {
    /// The most elements that the header can count.
    pub(super) const MAX_LEN: usize = (1 << 24) - 1;

    /// Whether there is room for a few more elements of `bytes` in all, whatever the settings say.
    pub fn can_grow_by(&self, bytes: usize) -> bool {
        self.len() + 4 < Self::MAX_LEN && self.0.len() + bytes < 1 << 30
    }

    /// Packs records of `stride` elements at once. Gives nothing if there are more than
    /// `max_records`, an element is longer than `max_len`, or two records start alike.
    pub(super) fn with_records(
        mut self,
        elements: &[Element],
        stride: usize,
        max_records: usize,
        max_len: usize,
    ) -> Option<Self> {
        let fits = elements.len() / stride <= max_records
            && !elements.iter().any(|element| element.is_longer_than(max_len))
            && elements.iter().map(Element::size).sum::<usize>() < Self::MAX_LEN;
        (fits && are_distinct(elements.iter().copied().step_by(stride))).then(|| {
            self.push(elements);
            self
        })
    }

    pub fn len(&self) -> usize {
        self.0.first_chunk().map_or(0, |&[a, b, c]| u32::from_le_bytes([a, b, c, 0]) as usize)
    }

    pub fn heap_bytes(&self) -> usize {
        allocated(self.0.len())
    }

    pub(super) fn buffer(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn from_buffer(bytes: Box<[u8]>) -> Self {
        Self(bytes.into())
    }

    /// The place after the last element.
    pub fn end(&self) -> usize {
        self.body().len()
    }

    pub fn iter(&self) -> Iter<'_> {
        self.iter_at(0)
    }

    pub fn iter_at(&self, place: usize) -> Iter<'_> {
        Iter { body: self.body(), place }
    }

    /// The elements two by two.
    pub fn pairs(&self) -> impl Iterator<Item = (Element<'_>, Element<'_>)> {
        let mut iter = self.iter();
        std::iter::from_fn(move || Some((iter.next()?, iter.next()?)))
    }

    /// Searches records of `stride` elements by their first. Gives the record's index and place.
    #[inline]
    pub fn find(&self, needle: &[u8], stride: usize) -> Option<(usize, usize)> {
        let (body, needle) = (self.body(), Element::new(needle).needle());
        let (mut index, mut place) = (0, 0);
        while place < body.len() {
            if needle.starts(&body[place..]) {
                return Some((index, place));
            }
            for _ in 0..stride {
                place += element::size_at(&body[place..]);
            }
            index += 1;
        }
        None
    }

    /// Removes what [`Self::find`] finds, and returns whether there was any.
    pub fn remove_record(&mut self, needle: &[u8], stride: usize) -> bool {
        self.find(needle, stride).map(|(_, place)| self.splice(place, stride, &[])).is_some()
    }

    pub fn push(&mut self, elements: &[Element]) {
        self.splice(self.end(), 0, elements);
    }

    /// Replaces `removed` elements from `place` on.
    pub fn splice(&mut self, place: usize, removed: usize, added: &[Element]) {
        let end = self.iter_at(place).skipping(removed).place;
        let size = added.iter().map(Element::size).sum();
        let mut gap = self.reshape(place..end, size, self.len() + added.len() - removed);
        for element in added {
            let written = element.write(gap);
            gap = &mut gap[written..];
        }
    }

    /// A byte for the owner's use, zero at first. With it an owner can tell its own layouts of the
    /// body from this one, and keep them all behind the same handle.
    pub(super) fn mark(&self) -> u8 {
        self.0.get(HEADER - 1).copied().unwrap_or(0)
    }

    pub(super) fn marked(mark: u8) -> Self {
        Self(Box::<[u8]>::from([0, 0, 0, mark]).into())
    }

    pub(super) fn body(&self) -> &[u8] {
        self.0.get(HEADER..).unwrap_or_default()
    }

    /// Turns `range` of the body into a gap of `size` bytes for the caller to fill, and records
    /// the new element count.
    pub(super) fn reshape(&mut self, range: Range<usize>, size: usize, len: usize) -> &mut [u8] {
        if self.0.is_empty() {
            self.0 = vec![0; HEADER + size].into_boxed_slice().into();
        } else {
            self.0
                .edit(|bytes| _ = make_gap(bytes, HEADER + range.start..HEADER + range.end, size));
        }
        self.0[..3].copy_from_slice(&len.to_le_bytes()[..3]);
        &mut self.0[HEADER + range.start..][..size]
    }
}

fn are_distinct<'a>(elements: impl Iterator<Item = Element<'a>>) -> bool {
    let mut sorted: Vec<_> = elements.collect();
    sorted.sort_unstable();
    sorted.is_sorted_by(|a, b| a != b)
}

/// Turns `range` of `buffer` into a gap of `size` bytes for the caller to fill.
///
/// The buffer keeps no spare room of its own: within a size class the allocator resizes in place.
pub(super) fn make_gap(buffer: &mut Box<[u8]>, range: Range<usize>, size: usize) -> &mut [u8] {
    if size != range.len() {
        let mut bytes = std::mem::take(buffer).into_vec();
        let (old_size, new_size) = (bytes.len(), bytes.len() - range.len() + size);
        if new_size > old_size {
            bytes.reserve_exact(new_size - old_size);
            bytes.resize(new_size, 0);
        }
        bytes.copy_within(range.end..old_size, range.start + size);
        bytes.truncate(new_size);
        *buffer = bytes.into_boxed_slice();
    }
    &mut buffer[range.start..][..size]
}

/// Reads a [`Packed`] forwards.
#[derive(Clone)]
pub struct Iter<'a> {
    body: &'a [u8],
    place: usize,
}

impl Iter<'_> {
    /// Where the next element starts.
    pub fn place(&self) -> usize {
        self.place
    }

    /// Passes over `count` elements, or all that are left, without decoding them.
    pub fn skipping(mut self, mut count: usize) -> Self {
        while count > 0 && self.place < self.body.len() {
            self.place += element::size_at(&self.body[self.place..]);
            count -= 1;
        }
        self
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = Element<'a>;

    #[inline]
    fn next(&mut self) -> Option<Element<'a>> {
        let rest = self.body.get(self.place..).filter(|rest| !rest.is_empty())?;
        let (element, size) = Element::read(rest);
        self.place += size;
        Some(element)
    }

    fn nth(&mut self, n: usize) -> Option<Element<'a>> {
        *self = self.clone().skipping(n);
        self.next()
    }
}

/// An iterator over whichever of two forms a collection is in.
pub enum Either<L, R> {
    Left(L),
    Right(R),
}

impl<L: Iterator, R: Iterator<Item = L::Item>> Iterator for Either<L, R> {
    type Item = L::Item;

    #[inline]
    fn next(&mut self) -> Option<L::Item> {
        match self {
            Self::Left(left) => left.next(),
            Self::Right(right) => right.next(),
        }
    }
}
