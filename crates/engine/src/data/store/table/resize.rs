//! Grows and shrinks a table one segment at a time (extendible hashing).
//!
//! Invariant: the segments' ranges tile the hash space, and the directory names the segment for
//! every prefix. No step touches more than two segments' keys, so none is a pause.

use super::Table;
use crate::data::store::expires::{Expires, GROUPS};
use crate::data::store::pool::Pool;
use crate::data::store::segment::{MAX_SLOTS, Segment, Slot};

/// Segments are this deep from about 100,000 keys on. For fewer, a pool's pages would be half empty.
const POOLED_DEPTH: u32 = 8;

impl Table {
    fn pool_for(&mut self, depth: u32) -> Option<Pool> {
        (depth >= POOLED_DEPTH).then(|| self.pool.get_or_insert_default().clone())
    }

    #[inline]
    pub(super) fn segment_with_room(&mut self, hash: u64) -> usize {
        let number = self.segment_of(hash);
        if !self.segments[number].is_full() {
            return number;
        }
        self.grow(number);
        self.segment_of(hash)
    }

    #[cold]
    fn grow(&mut self, number: usize) {
        let segment = &self.segments[number];
        // Keys that share a long prefix must not blow up the directory.
        let may_split =
            segment.depth < self.depth || self.depth < 32 && self.directory.len() < self.len * 4;
        if segment.slots.len() >= MAX_SLOTS && may_split {
            self.split(number);
        } else {
            self.change_segment(number, Segment::resize);
        }
    }

    fn split(&mut self, number: usize) {
        let segment = &self.segments[number];
        let (first_hash, depth) = (segment.first_hash, segment.depth + 1);
        let mut halves: [(Vec<Slot>, Expires); 2] = Default::default();
        segment.occupied_from(0).for_each(|(_, slot)| slot.prefetch_key());
        for (_, slot) in segment.occupied_from(0) {
            let entry = self.entry_in(slot);
            let tag = (self.hasher.key(entry.key()).hash << depth >> 48) as u16;
            let (slots, expires) = &mut halves[usize::from(slot.tag() >> 15)];
            slots.push(slot.with_tag(tag));
            if let Some(deadline) = entry.next_deadline() {
                expires.lower(Expires::group_of(tag), deadline);
            }
        }
        if depth > self.depth {
            self.directory = self.directory.iter().flat_map(|number| [*number; 2]).collect();
            self.depth = depth;
        }
        let mut next_hash = first_hash;
        let [low, high] = halves.map(|(mut slots, expires)| {
            slots.sort_by_key(|slot| slot.tag());
            let half = Segment::new(next_hash, depth, &slots, expires, self.pool_for(depth));
            next_hash = half.last_hash().wrapping_add(1);
            half
        });
        self.change_segment(number, |segment| *segment = low);
        self.index_bytes += high.heap_bytes();
        self.segments.push(high);
        self.enter(self.segments.len() - 1);
    }

    #[cold]
    pub(super) fn shrink(&mut self, number: usize) {
        let segment = &self.segments[number];
        let sibling = self.segment_of(segment.first_hash ^ (1u64 << 63 >> segment.depth << 1));
        let other = &self.segments[sibling];
        if sibling != number
            && other.depth == segment.depth
            && ((other.len + segment.len) as usize) < MAX_SLOTS / 4
        {
            self.merge(number.min(sibling), number.max(sibling));
        } else {
            self.change_segment(number, Segment::resize);
        }
    }

    fn merge(&mut self, kept: usize, dropped: usize) {
        let mut halves = [&self.segments[kept], &self.segments[dropped]];
        halves.sort_by_key(|half| half.first_hash);
        let (mut slots, mut expires) = (Vec::new(), Expires::default());
        for (side, half) in halves.iter().enumerate() {
            let retag = |slot: Slot| slot.with_tag((side as u16) << 15 | slot.tag() >> 1);
            slots.extend(half.occupied_from(0).map(|(_, slot)| retag(slot)));
            for group in 0..GROUPS {
                expires.lower((side * GROUPS + group) / 2, half.expires.bound(group));
            }
        }
        let (first_hash, depth) = (halves[0].first_hash, halves[0].depth - 1);
        let merged = Segment::new(first_hash, depth, &slots, expires, self.pool_for(depth));
        self.change_segment(kept, |segment| *segment = merged);
        self.enter(kept);
        self.index_bytes -= self.segments.swap_remove(dropped).heap_bytes();
        if dropped < self.segments.len() {
            self.enter(dropped);
        }
        if self.segments.len().is_power_of_two() {
            self.segments.shrink_to_fit();
            while self.depth > 0 && self.directory.chunks(2).all(|pair| pair[0] == pair[1]) {
                self.directory = self.directory.iter().copied().step_by(2).collect();
                self.depth -= 1;
            }
        }
    }

    /// Points the directory at a segment.
    fn enter(&mut self, number: usize) {
        let segment = &self.segments[number];
        let first = (segment.first_hash >> 1 >> (63 - self.depth)) as usize;
        self.directory[first..first + (1 << (self.depth - segment.depth))].fill(number as u32);
    }
}
