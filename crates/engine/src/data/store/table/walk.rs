//! Visits a table's keys in the order of their hashes.
//!
//! Invariant: a position is a hash, so it means the same however the table is resized meanwhile.

use super::{Place, Table};
use crate::data::key::Key;
use crate::data::slot::slot_of;
use crate::data::store::entry::Entry;
use crate::data::store::expires::{Expires, GROUPS};
use crate::data::store::prefetch::prefetch;
use crate::data::store::segment::Slot;

/// How many entries are prefetched as a walk starts.
const LOOK_AHEAD: usize = 16;
/// The later ones go in bursts: one by one, each would wait alone for its address translation.
const PREFETCHED_TOGETHER: usize = 32;

impl Table {
    pub fn key_of<'a>(&self, entry: Entry<'a>) -> Key<'a> {
        self.hasher.key(entry.key())
    }

    /// The keys from `first` on. A few with the same tag, but a lower hash, may come along.
    pub fn places_from(&self, first: u64, timed_only: bool) -> impl Iterator<Item = Place> {
        let hashes =
            std::iter::successors(Some(first), |hash| self.segment_end(*hash).checked_add(1));
        hashes
            .filter(move |hash| {
                !timed_only || self.segments[self.segment_of(*hash)].expires.earliest() < i64::MAX
            })
            .flat_map(move |hash| self.places_in_segment(hash, timed_only))
    }

    /// Goes round from `first` until it has met `count` keys with deadlines. Segments on the way
    /// that no longer have any leave the expires table, so that later walks pass over them.
    pub fn forget_lost_deadlines(&mut self, first: u64, mut count: usize) {
        let mut hash = first;
        for _ in 0..self.segments.len() {
            let number = self.segment_of(hash);
            let segment = &self.segments[number];
            hash = segment.last_hash().wrapping_add(1);
            if segment.expires.earliest() < i64::MAX {
                let timed = segment.occupied_from(0).filter(|(_, slot)| slot.is_timed());
                match timed.take(count).count() {
                    met if met == count => return,
                    0 => self.change_segment(number, |it| it.expires = Expires::default()),
                    met => count -= met,
                }
            }
        }
    }

    /// The last hash of the segment that holds `hash`.
    pub fn segment_end(&self, hash: u64) -> u64 {
        self.segments[self.segment_of(hash)].last_hash()
    }

    /// As [`Table::places_from`], up to the end of that segment.
    pub fn places_in_segment(&self, first: u64, timed_only: bool) -> impl Iterator<Item = Place> {
        let number = self.segment_of(first);
        let segment = &self.segments[number];
        let wanted = move |(_, slot): &(usize, Slot)| !timed_only || slot.is_timed();
        let slots = segment.occupied_from(segment.tag_of(first)).filter(wanted);
        let mut ahead = slots.clone().map(|(_, slot)| slot.prefetch_key());
        ahead.nth(LOOK_AHEAD);
        slots.enumerate().map(move |(passed, (index, _))| {
            if passed % PREFETCHED_TOGETHER == LOOK_AHEAD * 3 / 4 {
                ahead.by_ref().take(PREFETCHED_TOGETHER).for_each(drop);
            }
            Place { segment: number as u32, index: index as u32 }
        })
    }

    /// The entries from `first` to the end of its segment, for a caller that will read all their keys.
    /// Their cache misses overlap more if they are started in a loop of their own.
    pub fn rest_of_segment(&self, first: u64) -> impl Iterator<Item = Entry<'_>> {
        let (_, segment) = self.segment(first);
        let slots = segment.occupied_from(segment.tag_of(first));
        slots.clone().for_each(|(_, slot)| slot.prefetch_key());
        slots.map(|(_, slot)| self.entry_in(slot))
    }

    /// The keys whose hashes lie between `first` and `last`, both included.
    pub fn range(&self, first: u64, last: u64) -> impl Iterator<Item = (Key<'_>, Entry<'_>)> {
        // Within a tag, hashes come in any order.
        let past = last | u64::MAX >> (self.segments[self.segment_of(last)].depth + 16);
        let entries = self.places_from(first, false).map(|place| self.entry(place));
        entries
            .map(|entry| (self.key_of(entry), entry))
            .take_while(move |(key, _)| key.hash <= past)
            .filter(move |(key, _)| (first..=last).contains(&key.hash))
    }

    pub fn count_in_slot(&self, slot: u16) -> usize {
        self.by_slot.as_ref().map_or(0, |index| index.count(slot))
    }

    /// A slot's keys, in the order of the first three bytes of their hashes, from those of `first` on.
    pub fn in_slot(&self, slot: u16, first: u64) -> impl Iterator<Item = (Key<'_>, Entry<'_>)> {
        let ranges = self.by_slot.iter().flat_map(move |index| index.ranges(slot, first));
        let near = ranges.flat_map(|(first, last)| self.range(first, last));
        near.filter(move |(key, _)| slot_of(key.hash) == slot)
    }

    /// Whether a key or field may have a deadline before `now`.
    pub fn may_be_due(&self, now: i64) -> bool {
        self.earliest < now
    }

    /// Finds the next segment from `first` on that may have deadlines before `now`, and visits the
    /// entries that do. The caller must remove each, or report it as [`Table::edited`].
    /// Once `due` has returned false, it is only shown the rest of that group.
    ///
    /// Returns where to go on, or `None` at the end of the table.
    pub fn take_due(
        &mut self,
        first: u64,
        now: i64,
        mut due: impl FnMut(Entry) -> bool,
    ) -> Option<u64> {
        let mut hashes =
            std::iter::successors(Some(first), |hash| self.segment_end(*hash).checked_add(1));
        let Some(hash) =
            hashes.find(|hash| self.segments[self.segment_of(*hash)].expires.earliest() < now)
        else {
            self.earliest = self.segments.iter().map(|segment| segment.expires.earliest()).min()?;
            return None;
        };
        let number = self.segment_of(hash);
        let mut expires = std::mem::take(&mut self.segments[number].expires);
        let (groups, earliest) = (expires.due_groups(now), expires.earliest());
        expires.reset_due(now);

        let segment = &self.segments[number];
        let groups = (0..GROUPS).filter(|group| groups >> group & 1 == 1);
        let timed_in = |group| {
            let slots = segment.occupied_from(Expires::first_tag_of(group)).map(|(_, slot)| slot);
            slots
                .take_while(move |slot| Expires::group_of(slot.tag()) == group)
                .filter(|slot| slot.is_timed())
        };
        groups.clone().flat_map(timed_in).for_each(|slot| prefetch(slot.address()));
        let mut wants_more = true;
        for group in groups {
            if !wants_more {
                expires.lower(group, earliest);
                continue;
            }
            for entry in timed_in(group).map(|slot| self.entry_in(slot)) {
                match entry.next_deadline() {
                    Some(deadline) if deadline < now => wants_more &= due(entry),
                    Some(deadline) => expires.lower(group, deadline),
                    None => {}
                }
            }
        }
        self.segments[number].expires = expires;
        if wants_more { self.segment_end(hash).checked_add(1) } else { Some(hash) }
    }
}
