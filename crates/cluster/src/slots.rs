//! Sets of hash slots.
//!
//! Invariant: a set has one form, the ascending list of the slots at which membership flips. Nodes
//! mostly own a few runs, so sets are small, and equal sets compare equal at once.

use std::fmt;
use std::ops::{BitAnd, BitOr, RangeInclusive, Sub};

pub type Slot = u16;
pub const SLOTS: usize = 16384;
pub(crate) const BITMAP_BYTES: usize = SLOTS / 8;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct SlotSet {
    edges: Vec<u16>,
}

impl SlotSet {
    /// The slots from `first` to `last`, unless these are out of order or out of range.
    pub fn run(first: Slot, last: Slot) -> Option<Self> {
        (first <= last && usize::from(last) < SLOTS).then(|| Self { edges: vec![first, last + 1] })
    }

    pub fn all() -> Self {
        Self { edges: vec![0, SLOTS as u16] }
    }

    pub fn is_empty(&self) -> bool {
        self.edges.is_empty()
    }

    pub fn len(&self) -> usize {
        self.runs().map(|run| run.len()).sum()
    }

    pub fn contains(&self, slot: Slot) -> bool {
        self.edges.partition_point(|&edge| edge <= slot) % 2 == 1
    }

    pub fn runs(&self) -> impl ExactSizeIterator<Item = RangeInclusive<Slot>> {
        self.edges.as_chunks().0.iter().map(|&[first, end]| first..=end - 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        self.runs().flatten()
    }

    /// Slot 0 is the lowest bit of the first byte.
    pub(crate) fn from_bitmap(bitmap: &[u8; BITMAP_BYTES]) -> Self {
        let (mut edges, mut carry) = (Vec::new(), 0);
        for (base, bytes) in (0..).step_by(64).zip(bitmap.as_chunks().0) {
            let word = u64::from_le_bytes(*bytes);
            let mut flips = word ^ (word << 1 | carry);
            carry = word >> 63;
            while flips != 0 {
                edges.push(base + flips.trailing_zeros() as u16);
                flips &= flips - 1;
            }
        }
        edges.extend((carry == 1).then_some(SLOTS as u16));
        Self { edges }
    }

    pub(crate) fn to_bitmap(&self) -> [u8; BITMAP_BYTES] {
        let mut bitmap = [0; BITMAP_BYTES];
        for run in self.runs() {
            let (first, last) = (usize::from(*run.start()), usize::from(*run.end()));
            let (head, tail) = (0xff << (first % 8), 0xff >> (7 - last % 8));
            match &mut bitmap[first / 8..=last / 8] {
                [start, middle @ .., end] => {
                    *start |= head;
                    middle.fill(0xff);
                    *end |= tail;
                }
                only => only[0] |= head & tail,
            }
        }
        bitmap
    }

    fn combine(&self, other: &Self, keep: fn(bool, bool) -> bool) -> Self {
        let (mut left, mut right, mut edges) = (0, 0, Vec::new());
        while let Some(&edge) = self.edges.get(left).into_iter().chain(other.edges.get(right)).min()
        {
            left += usize::from(self.edges.get(left) == Some(&edge));
            right += usize::from(other.edges.get(right) == Some(&edge));
            if keep(left % 2 == 1, right % 2 == 1) != (edges.len() % 2 == 1) {
                edges.push(edge);
            }
        }
        Self { edges }
    }
}

/// Slots out of range are left out.
impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut bitmap = [0; BITMAP_BYTES];
        for slot in slots {
            if let Some(byte) = bitmap.get_mut(usize::from(slot / 8)) {
                *byte |= 1 << (slot % 8);
            }
        }
        Self::from_bitmap(&bitmap)
    }
}

impl BitOr for &SlotSet {
    type Output = SlotSet;

    fn bitor(self, other: Self) -> SlotSet {
        self.combine(other, |left, right| left || right)
    }
}

impl BitAnd for &SlotSet {
    type Output = SlotSet;

    fn bitand(self, other: Self) -> SlotSet {
        self.combine(other, |left, right| left && right)
    }
}

impl Sub for &SlotSet {
    type Output = SlotSet;

    fn sub(self, other: Self) -> SlotSet {
        self.combine(other, |left, right| left && !right)
    }
}

/// As in CLUSTER NODES: each run follows a space.
impl fmt::Display for SlotSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.runs().try_for_each(|run| match run.into_inner() {
            (first, last) if first == last => write!(out, " {first}"),
            (first, last) => write!(out, " {first}-{last}"),
        })
    }
}

impl fmt::Debug for SlotSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_list().entries(self.runs()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn sets_behave_as_ordinary_sets_and_survive_the_bitmap() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = || -> BTreeSet<Slot> {
            let runs = (0..random.usize(..20)).map(|_| {
                let first = [0, 16380, random.u16(..16384)][random.usize(..3)];
                first..(first + random.u16(..300)).min(16384)
            });
            runs.flatten().collect()
        };
        for _ in 0..100 {
            let (left, right) = (draw(), draw());
            let [a, b] = [&left, &right].map(|slots| slots.iter().copied().collect::<SlotSet>());
            assert_eq!(&a | &b, (&left | &right).into_iter().collect());
            assert_eq!(&a & &b, (&left & &right).into_iter().collect());
            assert_eq!(&a - &b, (&left - &right).into_iter().collect());
            assert!(a.iter().eq(left.iter().copied()) && a.len() == left.len());
            assert!(right.iter().all(|slot| a.contains(*slot) == left.contains(slot)));
            assert_eq!(SlotSet::from_bitmap(&a.to_bitmap()), a);
        }
    }
}
