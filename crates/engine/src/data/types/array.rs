//! Arrays: strings at indexes of the user's choice, with any gaps between them.
//!
//! Invariant: no slice is empty, and `count` and `slice_bytes` are sums over the slices.
//!
//! The indexes are cut into slices of one size, and only those with an element exist. Clones share
//! their slices until one changes.

mod slice;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use imbl::OrdMap;
pub use slice::Layout;
use slice::Slice;
use triomphe::Arc;

use super::packed::Item;
use super::{Collection, Limits};
use crate::data::memory::allocated;

#[derive(Clone, Debug, Default)]
pub struct Array(Box<Inner>);

#[derive(Clone, Debug, Default)]
struct Inner {
    slices: OrdMap<u64, Arc<Slice>>,
    /// A slice has two to this power indexes. It is fixed when the first element is set.
    slice_bits: u32,
    count: usize,
    slice_bytes: usize,
    cursor: u64,
}

impl Array {
    /// One more would not leave room for the array's length.
    pub const MAX_INDEX: u64 = u64::MAX - 1;

    /// The highest index that is set, plus one.
    pub fn end(&self) -> u64 {
        self.range(0..=Self::MAX_INDEX).next_back().map_or(0, |(index, _)| index + 1)
    }

    /// The index after that of the last insertion, or zero if there has been none.
    pub fn cursor(&self) -> u64 {
        self.0.cursor
    }

    pub fn seek(&mut self, cursor: u64) {
        self.0.cursor = cursor;
    }

    pub fn get(&self, index: u64) -> Option<Item<'_>> {
        let (id, offset) = self.split(index);
        self.0.slices.get(&id)?.get(offset)
    }

    /// Returns whether the index was empty.
    pub fn set(&mut self, index: u64, value: &[u8], limits: &Limits) -> bool {
        if self.0.count == 0 {
            self.0.slice_bits = limits.array_slice_size.ilog2();
        }
        let ((id, offset), size, count) = (self.split(index), self.slice_size(), self.0.count);
        self.edit(id, |slice| slice.set(offset, value, size, limits));
        self.0.count > count
    }

    /// Returns how many elements there were in the range.
    pub fn remove(&mut self, indexes: RangeInclusive<u64>, limits: &Limits) -> usize {
        let (count, mut ids) = (self.0.count, self.slice_ids(&indexes));
        while let Some((&id, slice)) = self.0.slices.range(ids.clone()).next() {
            let offsets = self.offsets(id, &indexes);
            if offsets == (0..=self.slice_size() - 1) {
                let (len, bytes) = (slice.len(), slice.heap_bytes());
                self.0.count -= len;
                self.0.slice_bytes -= bytes;
                self.0.slices.remove(&id);
            } else if slice.range(offsets.clone()).next().is_some() {
                self.edit(id, |slice| slice.remove(offsets, limits));
            }
            if id == *ids.end() {
                break;
            }
            ids = id + 1..=*ids.end();
        }
        count - self.0.count
    }

    /// The elements in a range, with their indexes.
    pub fn range(
        &self,
        indexes: RangeInclusive<u64>,
    ) -> impl DoubleEndedIterator<Item = (u64, Item<'_>)> {
        self.0.slices.range(self.slice_ids(&indexes)).flat_map(move |(&id, slice)| {
            let elements = slice.range(self.offsets(id, &indexes));
            elements.map(move |(offset, value)| (id << self.0.slice_bits | offset as u64, value))
        })
    }

    pub fn slice_size(&self) -> usize {
        1 << self.0.slice_bits
    }

    pub fn layouts(&self) -> impl ExactSizeIterator<Item = Layout> {
        self.0.slices.values().map(|slice| slice.layout())
    }

    /// An index's slice, and its offset there.
    fn split(&self, index: u64) -> (u64, usize) {
        (index >> self.0.slice_bits, index as usize & (self.slice_size() - 1))
    }

    fn slice_ids(&self, indexes: &RangeInclusive<u64>) -> RangeInclusive<u64> {
        self.split(*indexes.start()).0..=self.split(*indexes.end()).0
    }

    /// The part of a slice that lies within `indexes`.
    fn offsets(&self, id: u64, indexes: &RangeInclusive<u64>) -> RangeInclusive<usize> {
        let within = |index: &u64| Some(self.split(*index)).filter(|(slice, _)| *slice == id);
        let first = within(indexes.start()).map_or(0, |(_, offset)| offset);
        first..=within(indexes.end()).map_or(self.slice_size() - 1, |(_, offset)| offset)
    }

    /// Changes a slice, which need not exist before or after, and keeps the totals right.
    fn edit(&mut self, id: u64, change: impl FnOnce(&mut Slice)) {
        let Inner { slices, count, slice_bytes, .. } = &mut *self.0;
        let slice = slices.entry(id).or_default();
        (*count, *slice_bytes) = (*count - slice.len(), *slice_bytes - slice.heap_bytes());
        let slice = Arc::make_mut(slice);
        change(slice);
        (*count, *slice_bytes) = (*count + slice.len(), *slice_bytes + slice.heap_bytes());
        if slice.len() == 0 {
            slices.remove(&id);
        }
    }
}

impl Collection for Array {
    fn len(&self) -> usize {
        self.0.count
    }

    fn heap_bytes(&self) -> usize {
        // The tree's leaves have room for 16 slices, and are at least half full.
        let tree = self.0.slices.len().max(8) * 2 * size_of::<(u64, Arc<Slice>)>();
        allocated(size_of::<Inner>()) + tree + self.0.slice_bytes
    }

    fn encoding(&self) -> &'static str {
        "sliced-array"
    }
}
