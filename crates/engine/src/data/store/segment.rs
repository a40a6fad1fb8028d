//! The slots for one range of hashes.
//!
//! Invariant: slots are sorted by tag, each at or after its home with no gap between, and the last
//! slot is empty.
//!
//! The tag is the 16 bits of the hash that follow the segment's prefix, and the home rises with
//! the tag. So a search for a missing key ends as soon as one for a present key would, a segment
//! is resized without reading any key, and walking the slots walks the hashes in order.

use super::expires::Expires;
use super::pool::{Array, Pool};
use super::prefetch::prefetch;
use std::ptr::NonNull;

/// A segment that would need more slots than this is split.
pub const MAX_SLOTS: usize = 1024;

/// A tag, the address of an entry, whether the entry has any deadline, and whether the compressor has
/// tried its value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot(u64);

impl Slot {
    /// Sorts after every other slot.
    pub const EMPTY: Self = Self(u64::MAX);
    const TIMED: u64 = 1;
    const TRIED: u64 = 2;
    const ADDRESS: u64 = (1 << 48) - 8;

    #[inline]
    pub fn new(tag: u16, entry: NonNull<u8>, timed: bool) -> Self {
        let address = entry.as_ptr().expose_provenance() as u64;
        assert!(address & !Self::ADDRESS == 0, "addresses fit in 48 bits");
        Self(u64::from(tag) << 48 | address | u64::from(timed))
    }

    #[inline]
    pub fn tag(self) -> u16 {
        (self.0 >> 48) as u16
    }

    pub fn with_tag(self, tag: u16) -> Self {
        Self(u64::from(tag) << 48 | self.0 << 16 >> 16)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self == Self::EMPTY
    }

    #[inline]
    pub fn is_timed(self) -> bool {
        self.0 & Self::TIMED != 0 && !self.is_empty()
    }

    #[inline]
    pub fn is_tried(self) -> bool {
        self.0 & Self::TRIED != 0
    }

    pub fn mark_tried(&mut self) {
        self.0 |= Self::TRIED;
    }

    /// The same slot, for an entry that has moved.
    pub fn moved_to(self, entry: NonNull<u8>) -> Self {
        Self(self.0 & !Self::ADDRESS | Self::new(0, entry, false).0)
    }

    #[inline]
    pub fn address(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut((self.0 & Self::ADDRESS) as usize)
    }

    /// Starts loading the entry's header and a key of the usual length, which may span two lines.
    #[inline]
    pub fn prefetch_key(self) {
        prefetch(self.address());
        prefetch(self.address().wrapping_add(31));
    }
}

/// It fills one cache line.
#[repr(align(64))]
pub struct Segment {
    pub slots: Array<Slot>,
    homes: u32,
    pub len: u32,
    /// The lowest hash that belongs here, and the number of its leading bits that all share.
    pub first_hash: u64,
    pub depth: u32,
    pub expires: Expires,
}

impl Segment {
    /// Lays out `sorted` with some room to grow.
    pub fn new(
        first_hash: u64,
        depth: u32,
        sorted: &[Slot],
        expires: Expires,
        pool: Option<Pool>,
    ) -> Self {
        let slots = Array::filled(Slot::EMPTY, with_room(sorted.len()), pool);
        let mut segment = Self { slots, homes: 0, len: 0, first_hash, depth, expires };
        segment.fill(sorted.len(), sorted.iter().copied());
        segment
    }

    pub fn resize(&mut self) {
        let empty = self.slots.sibling(Slot::EMPTY, with_room(self.len as usize));
        let old = std::mem::replace(&mut self.slots, empty);
        self.fill(self.len as usize, old.iter().copied().filter(|slot| !slot.is_empty()));
    }

    fn fill(&mut self, len: usize, sorted: impl Iterator<Item = Slot>) {
        let capacity = self.slots.len();
        self.homes = (capacity - capacity / 64 - 2) as u32;
        self.len = len as u32;
        let mut next = 0;
        for slot in sorted {
            let index = self.home(slot.tag()).max(next);
            self.slots[index] = slot;
            next = index + 1;
            self.keep_last_empty(index);
        }
    }

    #[inline]
    fn keep_last_empty(&mut self, filled: usize) {
        if filled + 1 == self.slots.len() {
            self.lengthen();
        }
    }

    #[cold]
    fn lengthen(&mut self) {
        let mut longer = self.slots.sibling(Slot::EMPTY, self.slots.len() * 17 / 16 + 1);
        longer[..self.slots.len()].copy_from_slice(&self.slots);
        self.slots = longer;
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len * 6 >= self.homes * 5
    }

    #[inline]
    pub fn is_sparse(&self) -> bool {
        self.len * 3 + 16 < self.homes
    }

    pub fn last_hash(&self) -> u64 {
        self.first_hash | u64::MAX >> self.depth
    }

    /// The last hash with this slot's tag.
    pub fn last_hash_of(&self, slot: Slot) -> u64 {
        self.first_hash | (u64::from(slot.tag()) << 48 | u64::MAX >> 16) >> self.depth
    }

    #[inline(always)]
    pub fn tag_of(&self, hash: u64) -> u16 {
        (hash << self.depth >> 48) as u16
    }

    #[inline]
    pub fn home(&self, tag: u16) -> usize {
        (usize::from(tag) * self.homes as usize) >> 16
    }

    /// The index of the first slot with this tag, or of where it would go.
    #[inline(always)]
    pub fn seek(&self, tag: u16) -> usize {
        let home = self.home(tag);
        home + seek_in(&self.slots[home..], tag)
    }

    /// The first slot with this tag for which `test` gives something, with its index.
    #[inline(always)]
    pub fn find<T>(&self, tag: u16, mut test: impl FnMut(Slot) -> Option<T>) -> Option<(usize, T)> {
        let mut index = self.seek(tag);
        while let slot = self.slots[index]
            && slot.tag() == tag
            && !slot.is_empty()
        {
            if let Some(found) = test(slot) {
                return Some((index, found));
            }
            index += 1;
        }
        None
    }

    /// The occupied slots from this tag on, with their indexes.
    pub fn occupied_from(&self, tag: u16) -> impl Iterator<Item = (usize, Slot)> + Clone {
        let first = self.seek(tag);
        (first..).zip(self.slots[first..].iter().copied()).filter(|(_, slot)| !slot.is_empty())
    }

    #[inline]
    pub fn insert(&mut self, slot: Slot) -> usize {
        let index = self.seek(slot.tag());
        let (mut at, mut carried) = (index, slot);
        loop {
            carried = std::mem::replace(&mut self.slots[at], carried);
            if carried.is_empty() {
                break;
            }
            at += 1;
        }
        self.keep_last_empty(at);
        self.len += 1;
        index
    }

    #[inline]
    pub fn remove(&mut self, mut index: usize) {
        while let next = self.slots[index + 1]
            && !next.is_empty()
            && self.home(next.tag()) <= index
        {
            self.slots[index] = next;
            index += 1;
        }
        self.slots[index] = Slot::EMPTY;
        self.len -= 1;
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.slots) + self.expires.heap_bytes()
    }
}

fn with_room(len: usize) -> usize {
    len + len * 3 / 8 + 8
}

/// How far the first slot with this tag, or its place, lies from its home, where `slots` start.
#[inline(always)]
pub fn seek_in(slots: &[Slot], tag: u16) -> usize {
    let (mut index, floor) = (0, u64::from(tag) << 48);
    // The slot is nearly always this close, and halving has no branch to mispredict. Slots past
    // a gap have later homes, so they are not below the floor either.
    if let Some(near) = slots.first_chunk::<8>() {
        index = 4 * usize::from(near[3].0 < floor);
        index += 2 * usize::from(near[index + 1].0 < floor);
        index += usize::from(near[index].0 < floor);
    }
    while slots[index].0 < floor {
        index += 1;
    }
    index
}
