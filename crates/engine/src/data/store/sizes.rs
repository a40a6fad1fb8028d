//! How many of a table's values have each size.
//!
//! Invariant: the counts follow every change as it is made, so reading them walks no keys.

use crate::data::compressed::Compressed;
use crate::data::value::{Type, ValueRef};

/// The types whose sizes INFO reports.
const TYPES: [Type; 5] = [Type::String, Type::List, Type::Set, Type::SortedSet, Type::Hash];
/// Room for every type in a row of counts.
const ROW: usize = 8;

/// What a table's sums know of a value.
#[derive(Clone, Copy)]
pub struct Footprint {
    pub(super) heap_bytes: usize,
    pub(super) has_timed_fields: bool,
    kind: Type,
    size: usize,
}

impl Footprint {
    #[inline]
    pub fn of(value: ValueRef) -> Self {
        let has_timed_fields = value.field_deadline().is_some();
        Self {
            heap_bytes: value.heap_bytes(),
            has_timed_fields,
            kind: value.type_of(),
            // Hiding a hash's due fields is no edit, and so must not move it to another row.
            size: if let ValueRef::Hash(hash) = value { hash.stored_len() } else { value.size() },
        }
    }

    /// The sizes count it as they would the plain value.
    pub(super) fn of_compressed(value: Compressed) -> Self {
        Self { heap_bytes: 0, has_timed_fields: false, kind: value.type_of(), size: value.size() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sizes {
    /// A row for each number of bits in a size, as far as any has occurred.
    counts: Vec<isize>,
    hashes_with_timed_fields: isize,
}

impl Sizes {
    /// `change` is 1 for a value that comes, and -1 for one that goes.
    #[inline(always)]
    pub(super) fn count_string(&mut self, bytes: usize, change: isize) {
        self.count_at(position(Type::String, bytes), change);
    }

    #[inline]
    pub(super) fn count(&mut self, value: Footprint, change: isize) {
        self.count_at(position(value.kind, value.size), change);
        self.hashes_with_timed_fields += isize::from(value.has_timed_fields) * change;
    }

    #[inline(always)]
    fn count_at(&mut self, position: usize, change: isize) {
        match self.counts.get_mut(position) {
            Some(count) => *count += change,
            None => self.grow(position, change),
        }
    }

    #[cold]
    fn grow(&mut self, position: usize, count: isize) {
        self.counts.resize(position, 0);
        self.counts.push(count);
    }

    pub(crate) fn and(mut self, other: &Self) -> Self {
        other
            .counts
            .iter()
            .enumerate()
            .for_each(|(position, count)| self.count_at(position, *count));
        self.hashes_with_timed_fields += other.hashes_with_timed_fields;
        self
    }

    pub fn hashes_with_timed_fields(&self) -> usize {
        self.hashes_with_timed_fields as usize
    }

    /// For each type that has values, its name and bins: the least size of each, and its count.
    pub fn histograms(&self) -> impl Iterator<Item = (&'static str, Vec<(u64, usize)>)> {
        TYPES.into_iter().filter_map(|kind| {
            let counts = self.counts.iter().skip(kind as usize).step_by(ROW).enumerate();
            let bins = counts.filter(|(_, count)| **count != 0);
            let bins: Vec<_> =
                bins.map(|(bits, count)| (1 << bits >> 1, *count as usize)).collect();
            (!bins.is_empty()).then_some((kind.name(), bins))
        })
    }
}

#[inline(always)]
fn position(kind: Type, size: usize) -> usize {
    debug_assert!((kind as usize) < ROW);
    (usize::BITS - size.leading_zeros()) as usize * ROW + kind as usize
}
