//! The keys of one database in one shard.
//!
//! Invariant: every occupied slot points to a live entry in this table's slab, and no other slot
//! points to it. That is what makes the `unsafe` code here and in the submodules sound.

mod burst;
mod compression;
mod resize;
#[cfg(test)]
mod tests;
mod walk;

pub use burst::{BURST_KEYS, Hint, search_ahead};

use super::entry::{Entry, Layout, Marks};
use super::expires::Expires;
use super::pool::Pool;
use super::prefetch::prefetch;
use super::segment::{Segment, Slot};
use super::sizes::{Footprint, Sizes};
use super::slab::{self, Slab};
use super::slot_index::SlotIndex;
use crate::data::key::{Key, KeyHasher, Placement};
use crate::data::value::{Value, ValueMut};
use compression::CompressedValues;
use std::ptr::NonNull;

/// Where a key lies. It holds until a key is added to the table or removed from it.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    segment: u32,
    index: u32,
}

pub struct Table {
    /// The segment for each prefix of `depth` bits.
    directory: Vec<u32>,
    depth: u32,
    segments: Vec<Segment>,
    slab: Slab,
    /// Only a table that has been large has one.
    pool: Option<Pool>,
    hasher: KeyHasher,
    /// Only a cluster node has one.
    by_slot: Option<Box<SlotIndex>>,
    len: usize,
    /// The keys with a deadline, and the sum of their deadlines.
    volatile: usize,
    deadline_sum: i128,
    /// No key or field has a deadline before this.
    earliest: i64,
    /// The memory of the segments' slots, and that behind the values' handles.
    index_bytes: usize,
    handle_bytes: usize,
    /// Entries that own memory outside the slab.
    owners: usize,
    sizes: Sizes,
    compressed: CompressedValues,
}

impl Table {
    pub fn new(hasher: &KeyHasher) -> Self {
        let segment = Segment::new(0, 0, &[], Expires::default(), None);
        Self {
            directory: vec![0],
            depth: 0,
            index_bytes: segment.heap_bytes(),
            segments: vec![segment],
            slab: Slab::default(),
            pool: None,
            hasher: hasher.clone(),
            by_slot: (hasher.placement == Placement::Slot).then(Box::default),
            len: 0,
            volatile: 0,
            deadline_sum: 0,
            earliest: i64::MAX,
            handle_bytes: 0,
            owners: 0,
            sizes: Sizes::default(),
            compressed: CompressedValues::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn volatile(&self) -> usize {
        self.volatile
    }

    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    pub fn deadline_sum(&self) -> i128 {
        self.deadline_sum
    }

    /// The memory in use, with allocator rounding.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.slab.live_bytes() + self.handle_bytes + self.index_bytes()
    }

    /// The part of [`Table::bytes`] that is not keys and values.
    #[inline]
    pub fn index_bytes(&self) -> usize {
        self.index_bytes
            + self.directory.capacity() * 4
            + self.segments.capacity() * size_of::<Segment>()
    }

    /// The memory that [`Table::compact`] may give back.
    pub fn idle_bytes(&self) -> usize {
        self.slab.idle_bytes()
    }

    #[inline(always)]
    fn segment_of(&self, hash: u64) -> usize {
        self.segment(hash).0
    }

    /// The segment for a hash, with its number.
    #[inline(always)]
    fn segment(&self, hash: u64) -> (usize, &Segment) {
        // SAFETY: the directory has an item for each prefix of `depth` bits, and each names a segment.
        unsafe {
            let number = *self.directory.get_unchecked((hash >> 32 << self.depth >> 32) as usize);
            (number as usize, self.segments.get_unchecked(number as usize))
        }
    }

    /// The first step of a prefetch: the slots for a hash.
    #[inline(always)]
    pub fn prefetch_slots(&self, hash: u64) {
        let (_, segment) = self.segment(hash);
        let home = segment.slots.as_ptr().wrapping_add(segment.home(segment.tag_of(hash)));
        prefetch(home);
        prefetch(home.wrapping_add(7));
    }

    /// The second step: the entry that those slots lead to.
    #[inline(always)]
    pub fn prefetch_entry(&self, hash: u64) {
        let (_, segment) = self.segment(hash);
        let tag = segment.tag_of(hash);
        let slot = segment.slots[segment.seek(tag)];
        if slot.tag() == tag {
            for offset in [0, 64, 119] {
                prefetch(slot.address().wrapping_add(offset));
            }
        }
    }

    /// Whether a key with this hash, or one of its fields, may have a deadline before `now`.
    #[inline(always)]
    pub fn may_be_due_at(&self, hash: u64, now: i64) -> bool {
        self.earliest < now && self.segment(hash).1.expires.earliest() < now
    }

    #[inline(always)]
    pub fn lookup(&self, key: Key) -> Option<(Place, Entry<'_>)> {
        self.lookup_by(
            key.hash,
            #[inline(always)]
            |entry| is_same(entry.key(), key.bytes),
        )
    }

    #[inline]
    pub fn find(&self, key: Key) -> Option<Place> {
        self.lookup(key).map(|(place, _)| place)
    }

    /// Finds a key by the high bits of its hash and a test of its entry.
    #[inline(always)]
    pub fn lookup_by(
        &self,
        hash: u64,
        is_it: impl Fn(Entry) -> bool,
    ) -> Option<(Place, Entry<'_>)> {
        let (number, segment) = self.segment(hash);
        let (index, entry) = segment.find(
            segment.tag_of(hash),
            #[inline(always)]
            |slot| {
                let entry = self.entry_in(slot);
                is_it(entry).then_some(entry)
            },
        )?;
        Some((Place { segment: number as u32, index: index as u32 }, entry))
    }

    #[inline]
    fn slot(&self, place: Place) -> Slot {
        self.segments[place.segment as usize].slots[place.index as usize]
    }

    /// `slot` must be one of this table's.
    #[inline(always)]
    fn entry_in(&self, slot: Slot) -> Entry<'_> {
        // SAFETY: by the table's invariant; changes need `&mut self`, so none happens meanwhile.
        unsafe { entry_in(slot) }
    }

    #[inline(always)]
    pub fn entry(&self, place: Place) -> Entry<'_> {
        self.entry_in(self.slot(place))
    }

    /// Whether the key or one of its fields may have a deadline.
    #[inline]
    pub fn is_timed(&self, place: Place) -> bool {
        self.slot(place).is_timed()
    }

    /// After changing the handle, call [`Table::edited`].
    #[inline]
    pub fn handle_mut(&mut self, place: Place) -> Option<ValueMut<'_>> {
        // SAFETY: `&mut self` excludes other borrows for as long as the result lives.
        unsafe { self.entry(place).handle_mut() }
    }

    /// Accounts for a change to a handle.
    /// Returns by how many bytes the value has grown or shrunk.
    #[inline]
    pub fn edited(&mut self, place: Place, before: Footprint) -> usize {
        let after = Footprint::of(self.entry(place).value());
        self.handle_bytes = self.handle_bytes + after.heap_bytes - before.heap_bytes;
        self.sizes.count(before, -1);
        self.sizes.count(after, 1);
        if after.has_timed_fields || self.is_timed(place) || self.slot(place).is_tried() {
            self.link(place, self.entry(place).start(), None);
        }
        after.heap_bytes.abs_diff(before.heap_bytes)
    }

    /// Adds a key that is not in the table.
    #[inline]
    pub fn insert(&mut self, key: Key, value: Value, deadline: Option<i64>, marks: Marks) -> Place {
        let value = value.fit_for_entry();
        let layout = Layout::new(key.bytes, &value, deadline.is_some());
        let start = self.slab.allocate(layout.size());
        // SAFETY: the cell was allocated for this layout, which was made for this key and value.
        let entry = unsafe {
            let entry = Entry::write(start, layout, key.bytes, marks);
            entry.write_deadline(deadline);
            entry.write_value(value);
            entry
        };
        self.count_in(entry);
        self.len += 1;
        if let Some(index) = &mut self.by_slot {
            index.insert(key.hash, &mut self.index_bytes);
        }

        let number = self.segment_with_room(key.hash);
        let index = self.change_segment(number, |segment| {
            segment.insert(Slot::new(segment.tag_of(key.hash), start, false))
        });
        let place = Place { segment: number as u32, index: index as u32 };
        if entry.next_deadline().is_some() {
            self.link(place, start, None);
        }
        place
    }

    /// Gives a key a new value and deadline, and returns the old value if it had a handle.
    #[inline(always)]
    pub fn replace(
        &mut self,
        place: Place,
        value: Value,
        deadline: Option<i64>,
    ) -> Option<Value<'static>> {
        let value = value.fit_for_entry();
        // SAFETY: the old value is taken once, and a new one is written before the entry is read
        // again. The cell is kept only if it is the right size for the new layout.
        unsafe {
            let slot = self.slot(place);
            let old = entry_in(slot);
            let (layout, known_deadline) =
                (Layout::new(old.key(), &value, deadline.is_some()), old.deadline());
            let mut entry = old;
            // The usual overwrite changes no count by size, no slot, and no bound of a deadline.
            if old.is_shaped_like(layout, &value) && known_deadline <= deadline && !slot.is_tried()
            {
                entry.reshape(layout);
                entry.write_deadline(deadline);
                entry.write_value(value);
                self.deadline_sum +=
                    i128::from(deadline.unwrap_or(0)) - i128::from(known_deadline.unwrap_or(0));
                return None;
            }
            self.count_out(old);
            let handle = if old.has_handle() { old.take_handle() } else { None };
            if slab::interchangeable(old.layout().size(), layout.size()) {
                entry.reshape(layout);
            } else {
                entry =
                    Entry::write(self.slab.allocate(layout.size()), layout, old.key(), old.marks());
                self.slab.free(old.start(), old.layout().size());
            }
            entry.write_deadline(deadline);
            entry.write_value(value);
            self.count_in(entry);
            let is_linked = entry.start() == old.start()
                && !(old.has_handle() | entry.has_handle() | slot.is_tried())
                && known_deadline.is_some() == deadline.is_some()
                && known_deadline <= deadline;
            if !is_linked {
                self.link(place, entry.start(), known_deadline);
            }
            handle
        }
    }

    pub fn set_deadline(&mut self, place: Place, deadline: Option<i64>) {
        self.keeping_dictionary(place, |table| table.write_deadline(place, deadline));
    }

    fn write_deadline(&mut self, place: Place, deadline: Option<i64>) {
        // SAFETY: if the layout changes, the value is moved to a new cell made for the new layout,
        // and the old cell is freed without dropping it.
        unsafe {
            let old = entry_in(self.slot(place));
            let (mut entry, known_deadline) = (old, old.deadline());
            self.count_out(old);
            if known_deadline.is_some() != deadline.is_some() {
                let layout = old.layout().with_deadline(deadline.is_some());
                entry =
                    Entry::write(self.slab.allocate(layout.size()), layout, old.key(), old.marks());
                entry.move_value_from(old);
                self.slab.free(old.start(), old.layout().size());
            }
            entry.write_deadline(deadline);
            self.count_in(entry);
            self.link(place, entry.start(), known_deadline);
        }
    }

    /// Removes a key, and returns its value if it had a handle.
    #[inline]
    pub fn remove(&mut self, place: Place) -> Option<Value<'static>> {
        // SAFETY: the slot is removed below, so nothing reads the entry again.
        let handle = unsafe {
            let entry = entry_in(self.slot(place));
            if let Some(index) = &mut self.by_slot {
                index.remove(self.hasher.key(entry.key()).hash, &mut self.index_bytes);
            }
            self.count_out(entry);
            let handle = entry.take_handle();
            self.slab.free(entry.start(), entry.layout().size());
            handle
        };
        self.len -= 1;
        let segment = &mut self.segments[place.segment as usize];
        segment.remove(place.index as usize);
        if segment.is_sparse() {
            self.shrink(place.segment as usize);
        }
        handle
    }

    /// Gives one page of memory back, moving entries if `may_move`. Returns whether it did.
    pub fn compact(&mut self, may_move: bool) -> bool {
        let mut slab = std::mem::take(&mut self.slab);
        let progressed = slab.release_page()
            || may_move
                && slab.compact_page(|from, to| {
                    // SAFETY: the slab has copied a live entry there.
                    let hash = self.hasher.key(unsafe { Entry::at(to) }.key()).hash;
                    let number = self.segment_of(hash);
                    let segment = &mut self.segments[number];
                    let found = segment.find(segment.tag_of(hash), |slot| {
                        (slot.address() == from.as_ptr()).then_some(slot)
                    });
                    let (index, slot) = found.expect("every live entry has a slot");
                    segment.slots[index] = slot.moved_to(to);
                });
        self.slab = slab;
        progressed
    }

    /// Points a slot at its entry, and enters the entry's deadline in the expires table unless
    /// that already holds `known_deadline` and this one is no earlier.
    #[inline]
    fn link(&mut self, place: Place, start: NonNull<u8>, known_deadline: Option<i64>) {
        // SAFETY: callers pass the live entry that belongs in this slot.
        let deadline = unsafe { Entry::at(start) }.next_deadline();
        let slot = &mut self.segments[place.segment as usize].slots[place.index as usize];
        let tag = slot.tag();
        let linked = Slot::new(tag, start, deadline.is_some());
        if *slot != linked {
            *slot = linked;
        }
        if let Some(deadline) =
            deadline.filter(|new| known_deadline.is_none_or(|known| *new < known))
        {
            self.earliest = self.earliest.min(deadline);
            self.change_segment(place.segment as usize, |segment| {
                segment.expires.lower(Expires::group_of(tag), deadline)
            });
        }
    }

    #[inline]
    fn change_segment<T>(&mut self, number: usize, change: impl FnOnce(&mut Segment) -> T) -> T {
        let segment = &mut self.segments[number];
        self.index_bytes -= segment.heap_bytes();
        let result = change(segment);
        self.index_bytes += segment.heap_bytes();
        result
    }

    #[inline(always)]
    fn count_size(&mut self, entry: Entry, change: isize) {
        #[inline(never)]
        fn count_other(table: &mut Table, entry: Entry, change: isize) {
            match entry.compressed() {
                Some(value) => table.count_compressed(entry, value, change),
                None => table.sizes.count(Footprint::of(entry.value()), change),
            }
        }

        match entry.text() {
            Some(text) => self.sizes.count_string(text.len(), change),
            None => count_other(self, entry, change),
        }
    }

    #[inline(always)]
    fn count_in(&mut self, entry: Entry) {
        self.count_size(entry, 1);
        if let Some(deadline) = entry.deadline() {
            self.volatile += 1;
            self.deadline_sum += i128::from(deadline);
        }
        if owns_memory(entry) {
            self.owners += 1;
            self.handle_bytes += entry.heap_bytes();
        }
    }

    #[inline(always)]
    fn count_out(&mut self, entry: Entry) {
        self.count_size(entry, -1);
        if let Some(deadline) = entry.deadline() {
            self.volatile -= 1;
            self.deadline_sum -= i128::from(deadline);
        }
        if owns_memory(entry) {
            self.owners -= 1;
            self.handle_bytes -= entry.heap_bytes();
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if self.owners == 0 {
            return;
        }
        for (_, slot) in self.segments.iter().flat_map(|segment| segment.occupied_from(0)) {
            // SAFETY: each entry is visited once, and the table is not used again.
            unsafe {
                let entry = entry_in(slot);
                drop(entry.take_handle());
                if slab::is_oversized(entry.layout().size()) {
                    self.slab.free(entry.start(), entry.layout().size());
                }
            }
        }
    }
}

/// Compares keys of the usual lengths without a call.
#[inline(always)]
fn is_same(stored: &[u8], wanted: &[u8]) -> bool {
    match stored.len() {
        len if len != wanted.len() => false,
        len @ 8..=16 => {
            stored[..8] == wanted[..8] && stored[len - 8..][..8] == wanted[len - 8..][..8]
        }
        len @ 17..=32 => {
            stored[..16] == wanted[..16] && stored[len - 16..][..16] == wanted[len - 16..][..16]
        }
        _ => stored == wanted,
    }
}

#[inline(always)]
fn owns_memory(entry: Entry) -> bool {
    entry.has_handle() || slab::is_oversized(entry.layout().size())
}

/// # Safety
/// `slot` must be in a table, and the entry must not be used once it is changed or freed.
#[inline(always)]
unsafe fn entry_in<'a>(slot: Slot) -> Entry<'a> {
    assert!(!slot.is_empty(), "a place outlived its key");
    // SAFETY: an occupied slot points to a live entry.
    unsafe { Entry::at(NonNull::new_unchecked(slot.address())) }
}
