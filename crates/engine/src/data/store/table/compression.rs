//! A table's compressed values, and the dictionaries that they need.
//!
//! Invariant: a table holds a dictionary for exactly as long as one of its values names it. So a
//! table can be swapped, kept for a snapshot or dropped whole, and a dictionary goes with its last value.

use super::{Place, Table, entry_in};
use crate::data::codec::Dictionary;
use crate::data::compressed::{self, Compressed, MAX_DICTIONARIES};
use crate::data::store::entry::Entry;
use crate::data::store::sizes::Footprint;
use crate::data::value::{Value, ValueRef};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct CompressedValues {
    /// Each with the count of its values, at the number that names it less one.
    dictionaries: Vec<Option<(Arc<Dictionary>, usize)>>,
    count: usize,
    saved_bytes: isize,
}

impl CompressedValues {
    /// The number that `dictionary` has, or can be given.
    fn number_for(&self, dictionary: &Arc<Dictionary>) -> Option<usize> {
        let held = || self.dictionaries.iter().map(|held| held.as_ref().map(|held| &held.0));
        let index = held().position(|held| held.is_some_and(|it| Arc::ptr_eq(it, dictionary)));
        let free = || held().take_while(Option::is_some).count();
        Some(index.unwrap_or_else(free) + 1).filter(|number| *number <= MAX_DICTIONARIES)
    }

    fn named(&self, number: usize) -> Option<&Arc<Dictionary>> {
        Some(&self.dictionaries[number.checked_sub(1)?].as_ref()?.0)
    }

    /// Changes the count of a dictionary's values, and lets it go with the last.
    fn count_uses(&mut self, number: usize, change: isize) {
        if let Some(index) = number.checked_sub(1) {
            self.dictionaries[index].take_if(|(_, uses)| {
                *uses = uses.strict_add_signed(change);
                *uses == 0
            });
        }
    }
}

impl Table {
    pub fn compressed_values(&self) -> usize {
        self.compressed.count
    }

    /// How much more [`Table::bytes`] would be if no value were compressed.
    #[inline]
    pub fn saved_bytes(&self) -> isize {
        self.compressed.saved_bytes
    }

    pub fn dictionary_of(&self, value: Compressed) -> Option<&Arc<Dictionary>> {
        self.compressed.named(value.dictionary)
    }

    /// The dictionaries, with the counts of their values.
    pub fn dictionaries(&self) -> impl Iterator<Item = &(Arc<Dictionary>, usize)> {
        self.compressed.dictionaries.iter().flatten()
    }

    /// The value of one of this table's entries. A compressed one is expanded into `scratch`.
    #[inline]
    pub fn plain<'a>(
        &self,
        entry: Entry<'a>,
        scratch: &'a mut Option<Value<'static>>,
    ) -> ValueRef<'a> {
        match entry.is_compressed() {
            true => scratch.insert(self.copy_value(entry)).as_ref(),
            false => entry.value(),
        }
    }

    /// A plain copy of the value of one of this table's entries.
    pub fn copy_value(&self, entry: Entry) -> Value<'static> {
        match entry.compressed() {
            Some(value) => value.expand(self.dictionary_of(value).map(Arc::as_ref)),
            None => entry.value().to_owned(),
        }
    }

    /// Stores a compressed value plain again, as one that is in use.
    #[inline(never)]
    pub fn expand(&mut self, place: Place) {
        let entry = self.entry(place);
        let (value, deadline) = (self.copy_value(entry), entry.deadline());
        self.replace(place, value, deadline);
        self.entry(place).set_idle(false);
    }

    /// Stores `bytes`, the compressed form of the value at `place`, unless the entry would then take
    /// more than `most_bytes`. Returns whether it did.
    pub fn store_compressed(
        &mut self,
        place: Place,
        bytes: &mut [u8],
        dictionary: Option<&Arc<Dictionary>>,
        most_bytes: usize,
    ) -> bool {
        let layout = self.entry(place).layout().compressed(bytes.len());
        let number = dictionary.map_or(Some(0), |it| self.compressed.number_for(it));
        let Some(number) = number.filter(|_| layout.bytes_with(bytes.len()) <= most_bytes) else {
            return false;
        };
        if let Some(dictionary) = dictionary {
            let held = &mut self.compressed.dictionaries;
            held.resize(held.len().max(number), None);
            held[number - 1].get_or_insert_with(|| (Arc::clone(dictionary), 0));
            compressed::name_dictionary(bytes, number);
        }
        // SAFETY: the new cell is allocated for its layout, which was made for this key and these
        // bytes. The old entry gives up its handle and its cell, and its slot is linked anew.
        unsafe {
            let old = entry_in(self.slot(place));
            let start = self.slab.allocate(layout.size());
            let entry = Entry::write(start, layout, old.key(), old.marks());
            entry.write_deadline(old.deadline());
            entry.write_compressed(bytes);
            self.count_in(entry);
            self.count_out(old);
            drop(old.take_handle());
            self.slab.free(old.start(), old.layout().size());
            self.link(place, start, entry.deadline());
        }
        true
    }

    /// Notes that the value is as small as it gets. The note goes when the value changes.
    pub fn mark_tried(&mut self, place: Place) {
        self.segments[place.segment as usize].slots[place.index as usize].mark_tried();
    }

    /// The next key from `first` on that is not [marked as tried](Table::mark_tried), or any if
    /// `is_thorough`, and where to go on unless the table ends there. It looks only within a
    /// segment, at no entry, and at about as many keys as it subtracts from `steps`.
    pub fn next_untried(
        &self,
        first: u64,
        is_thorough: bool,
        steps: &mut usize,
    ) -> (Option<Place>, Option<u64>) {
        let (number, segment) = self.segment(first);
        let at_start = *steps;
        for (index, slot) in segment.occupied_from(segment.tag_of(first)) {
            *steps = steps.saturating_sub(1);
            let is_wanted = is_thorough || !slot.is_tried();
            if is_wanted || *steps == 0 {
                let place = Place { segment: number as u32, index: index as u32 };
                // Keys with one tag lie in any order, so the rest of them wait for another turn.
                return (is_wanted.then_some(place), segment.last_hash_of(slot).checked_add(1));
            }
        }
        *steps = at_start.saturating_sub(1).min(*steps);
        (None, segment.last_hash().checked_add(1))
    }

    pub(super) fn count_compressed(&mut self, entry: Entry, value: Compressed, change: isize) {
        self.sizes.count(Footprint::of_compressed(value), change);
        let all = &mut self.compressed;
        all.count = all.count.strict_add_signed(change);
        all.saved_bytes += (entry.bytes() as isize - entry.stored_bytes() as isize) * change;
        all.count_uses(value.dictionary, change);
    }

    /// Runs `change`, which counts the entry at `place` out and in again, without losing its dictionary.
    #[inline(always)]
    pub(super) fn keeping_dictionary(&mut self, place: Place, change: impl FnOnce(&mut Self)) {
        let number = self.entry(place).compressed().map_or(0, |value| value.dictionary);
        self.compressed.count_uses(number, 1);
        change(self);
        self.compressed.count_uses(number, -1);
    }
}
