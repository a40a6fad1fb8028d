//! Searches for many keys at once, so that their cache misses overlap.
//!
//! Invariant: a hint is only a guess. It is checked against the table before it is followed, so a
//! stale one, or one for another key or table, costs time and nothing else.
//!
//! A load that misses the TLB holds up the instructions behind it. So addresses are worked out
//! first, and then loaded in a loop that does nothing else.

use super::{Place, Table, is_same};
use crate::data::key::Key;
use crate::data::store::Entry;
use crate::data::store::prefetch::{draw_near, prefetch};
use crate::data::store::segment::{Segment, Slot, seek_in};
use arrayvec::ArrayVec;

/// The most keys in one burst.
pub const BURST_KEYS: usize = 64;
/// These offsets reach every cache line of an entry's first 120 bytes.
const ENTRY_LINES: [usize; 3] = [0, 64, 119];

const LONG_ENTRY_BYTES: usize = 256;
/// The processor follows a longer copy by itself. Asked for much more at once, it drops the excess.
const MOST_PREFETCHED_BYTES: usize = 2 << 10;

/// Where a key probably lies.
#[derive(Clone, Copy)]
pub struct Hint {
    place: Place,
    slot: Slot,
    /// The addresses of the segment and the slot, which a lookup reads to check the hint.
    path: [*const u8; 2],
}

impl Hint {
    pub const NONE: Self = Self {
        place: Place { segment: u32::MAX, index: 0 },
        slot: Slot::EMPTY,
        path: [std::ptr::null(); 2],
    };

    /// To be called a command or two before the lookup.
    #[inline(always)]
    pub fn draw_near(&self) {
        if !self.slot.is_empty() {
            self.path.into_iter().for_each(draw_near);
            for offset in ENTRY_LINES {
                draw_near(self.slot.address().wrapping_add(offset));
            }
        }
    }
}

/// Writes a hint for each hash in its table, and starts loading the entries. It takes at most
/// [`BURST_KEYS`] of them.
#[inline(always)]
pub fn search_ahead<'a>(hashes: impl Iterator<Item = (&'a Table, u64)>, hints: &mut [Hint]) {
    let mut segments = ArrayVec::<(&Segment, u64), BURST_KEYS>::new();
    for ((table, hash), hint) in hashes.zip(hints.iter_mut().take(BURST_KEYS)) {
        let (number, segment) = table.segment(hash);
        prefetch(segment);
        hint.place.segment = number as u32;
        hint.path[0] = std::ptr::from_ref(segment).cast();
        segments.push((segment, hash));
    }
    let mut searches = ArrayVec::<(&[Slot], u16), BURST_KEYS>::new();
    for (&(segment, hash), hint) in segments.iter().zip(&mut *hints) {
        let tag = segment.tag_of(hash);
        let home = segment.home(tag);
        hint.place.index = home as u32;
        searches.push((&segment.slots[home..], tag));
    }
    for (slots, _) in &searches {
        prefetch(slots.as_ptr());
        prefetch(slots.as_ptr().wrapping_add(7));
    }
    let hints = &mut hints[..searches.len()];
    for ((slots, tag), hint) in searches.iter().zip(&mut *hints) {
        let distance = seek_in(slots, *tag);
        hint.place.index += distance as u32;
        hint.path[1] = slots[distance..].as_ptr().cast();
        hint.slot = if slots[distance].tag() == *tag { slots[distance] } else { Slot::EMPTY };
    }
    for hint in hints.iter().filter(|hint| !hint.slot.is_empty()) {
        for offset in ENTRY_LINES {
            prefetch(hint.slot.address().wrapping_add(offset));
        }
    }
}

impl Table {
    /// As [`Table::lookup`]. With the right hint, no load waits for another.
    #[inline(always)]
    pub fn lookup_with(&self, key: Key, hint: &Hint) -> Option<(Place, Entry<'_>)> {
        match self.hinted(hint) {
            Some(entry) if is_same(entry.key(), key.bytes) => Some((hint.place, entry)),
            _ => self.search(key).map(|place| (place, self.entry(place))),
        }
    }

    #[inline(always)]
    fn hinted(&self, &Hint { place, slot, .. }: &Hint) -> Option<Entry<'_>> {
        let is_true = !slot.is_empty()
            && self.segments.get(place.segment as usize)?.slots.get(place.index as usize)? == &slot;
        is_true.then(|| self.entry_in(slot))
    }

    /// For how many entries at a time to call [`Table::prefetch_rest`], if they are long enough for it.
    #[inline]
    pub fn long_stride(&self) -> Option<usize> {
        let bytes = self.slab.live_bytes();
        (bytes > self.len * LONG_ENTRY_BYTES)
            .then(|| (MOST_PREFETCHED_BYTES * self.len / bytes).max(1))
    }

    /// Starts loading what [`search_ahead`] leaves of a long entry.
    #[inline]
    pub fn prefetch_rest(&self, hint: &Hint) {
        let bytes = self.hinted(hint).map_or(0, |entry| entry.layout().size());
        for offset in (128..bytes.min(MOST_PREFETCHED_BYTES) + 63).step_by(64) {
            prefetch(hint.slot.address().wrapping_add(offset));
        }
    }

    #[inline(never)]
    fn search(&self, key: Key) -> Option<Place> {
        self.find(key)
    }
}
