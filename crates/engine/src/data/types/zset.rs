//! Sorted sets: members in order of score, and of their bytes where scores tie.
//!
//! Invariant: no score is NaN.
//!
//! Every kind of range is first turned into ranks, so that there is one way to read a range and
//! one way to remove it.

mod large;
mod leaf;
mod small;
#[cfg(test)]
mod tests;
mod tree;

use std::ops::Range;

use fastrand::Rng;
use large::{Large, score_of};

use super::dict::Draw;
use super::packed::{Either, Element, Item, Packed};
use super::{Collection, Limits, Packable};
use crate::data::handle::{Form, Handle};
use std::borrow::Cow;

#[derive(Clone, Debug)]
pub struct SortedSet(Handle<Packed, Large>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
}

impl Order {
    fn next(self, ranks: &mut Range<usize>) -> Option<usize> {
        match self {
            Self::Ascending => ranks.next(),
            Self::Descending => ranks.next_back(),
        }
    }

    /// Narrows `ranks` to at most `count`, after the first `offset` in this order.
    pub fn limit(self, ranks: Range<usize>, offset: usize, count: usize) -> Range<usize> {
        let offset = offset.min(ranks.len());
        let count = count.min(ranks.len() - offset);
        match self {
            Self::Ascending => ranks.start + offset..ranks.start + offset + count,
            Self::Descending => ranks.end - offset - count..ranks.end - offset,
        }
    }
}

/// What [`SortedSet::update`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    None,
    Added,
    Rescored,
}

impl Default for SortedSet {
    fn default() -> Self {
        Self(Handle::small(Packed::default()))
    }
}

impl Packable for SortedSet {
    fn packed(&self) -> Option<Cow<'_, [u8]>> {
        let Form::Small(small) = self.0.form() else { return None };
        Some(small.buffer().into())
    }

    fn from_packed(bytes: Box<[u8]>) -> Self {
        Self(Handle::small(Packed::from_buffer(bytes)))
    }
}

impl Collection for SortedSet {
    fn len(&self) -> usize {
        match self.0.form() {
            Form::Small(packed) => packed.len() / 2,
            Form::Large(large) => large.scores().len(),
        }
    }

    fn heap_bytes(&self) -> usize {
        match self.0.form() {
            Form::Small(packed) => packed.heap_bytes(),
            Form::Large(large) => large.heap_bytes(),
        }
    }

    fn encoding(&self) -> &'static str {
        match self.0.form() {
            Form::Small(_) => "listpack",
            Form::Large(_) => "skiplist",
        }
    }
}

impl SortedSet {
    /// Builds a set from members in any order. Gives nothing if one repeats.
    pub fn from_scored(members: &[(Element, f64)], limits: &Limits) -> Option<Self> {
        let mut members = members.to_vec();
        Self::sort(&mut members);
        if let Some(packed) = small::from_sorted(&members, limits) {
            return Some(Self(Handle::small(packed)));
        }
        let mut set = Self::default();
        let large = set.enlarge();
        let add = |(member, score): &(Element, f64)| {
            large.update(&member.item(), |_| Some(*score)) == Change::Added
        };
        members.iter().all(add).then_some(set)
    }

    /// Puts members in a sorted set's order.
    pub fn sort(members: &mut [(Element, f64)]) {
        // Adding zero makes the two zeros equal.
        members.sort_unstable_by(|a, b| {
            (a.1 + 0.0).total_cmp(&(b.1 + 0.0)).then_with(|| a.0.item().cmp(&b.0.item()))
        });
    }

    /// Converts at once if `count` members, about to be added, are too many for the compact form.
    pub fn prepare_for(&mut self, count: usize, limits: &Limits) {
        if count > limits.zset_max_listpack_entries {
            self.enlarge();
        }
    }

    pub fn score(&self, member: &[u8]) -> Option<f64> {
        match self.0.form() {
            Form::Small(packed) => small::find(packed, member).map(|(_, _, score)| score),
            Form::Large(large) => large.scores().get(member).map(score_of),
        }
    }

    /// The member's ascending rank, and its score.
    pub fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        match self.0.form() {
            Form::Small(packed) => {
                small::find(packed, member).map(|(rank, _, score)| (rank, score))
            }
            Form::Large(large) => {
                self.score(member).map(|score| (large.rank(member, score), score))
            }
        }
    }

    /// How many members pass `test`, which passes all up to some rank and no others.
    pub fn count_by_score(&self, test: impl Fn(f64) -> bool) -> usize {
        match self.0.form() {
            Form::Small(packed) => small::iter(packed).take_while(|pair| test(pair.1)).count(),
            Form::Large(large) => large.count_while(|entry, _| test(entry.score())),
        }
    }

    /// Like [`Self::count_by_score`], for a set whose scores are all the same.
    pub fn count_by_member(&self, test: impl Fn(&[u8]) -> bool) -> usize {
        match self.0.form() {
            Form::Small(packed) => packed.pairs().take_while(|pair| test(&pair.0.item())).count(),
            Form::Large(large) => large.count_while(|entry, spill| test(entry.member(spill))),
        }
    }

    /// Returns whether the member is new.
    pub fn insert(&mut self, member: &[u8], score: f64, limits: &Limits) -> bool {
        self.update(member, limits, |_| Some(score)) == Change::Added
    }

    /// Shows `decide` the member's score, if it has one, and gives it the score returned, if any.
    pub fn update(
        &mut self,
        member: &[u8],
        limits: &Limits,
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> Change {
        let packed = match self.0.form_mut() {
            Form::Small(packed) => packed,
            Form::Large(large) => return large.update(member, decide),
        };
        let found = small::find(packed, member);
        let old = found.map(|(_, _, score)| score);
        let Some(new) = decide(old).filter(|&new| Some(new) != old) else { return Change::None };
        if let Some((_, place, _)) = found {
            packed.splice(place, 2, &[]);
        } else if !fits(packed, member, limits) {
            return self.enlarge().update(member, |_| Some(new));
        }
        small::insert(packed, member, new);
        if found.is_some() { Change::Rescored } else { Change::Added }
    }

    pub fn remove(&mut self, member: &[u8]) -> bool {
        match self.0.form_mut() {
            Form::Small(packed) => packed.remove_record(member, 2),
            Form::Large(large) => large.remove(member),
        }
    }

    /// Removes the members at `ranks`, which must exist.
    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        match self.0.form_mut() {
            Form::Small(packed) => {
                let place = packed.iter().skipping(2 * ranks.start).place();
                packed.splice(place, 2 * ranks.len(), &[]);
            }
            Form::Large(large) => large.remove_ranks(ranks),
        }
    }

    /// All members, ascending.
    pub fn iter(&self) -> impl Iterator<Item = (Item<'_>, f64)> {
        self.range(0..self.len(), Order::Ascending)
    }

    /// The members at `ranks`, which must exist and count upwards whatever the `order`.
    pub fn range(
        &self,
        ranks: Range<usize>,
        order: Order,
    ) -> impl Iterator<Item = (Item<'_>, f64)> {
        match self.0.form() {
            Form::Small(packed) => Either::Left(small::range(packed, ranks, order)),
            Form::Large(large) => Either::Right(
                large.range(ranks, order).map(|(member, score)| (member.into(), score)),
            ),
        }
    }

    /// See [`Dict::scan`](super::dict::Dict::scan). The compact form is visited whole.
    pub fn scan(&self, cursor: u64, count: usize, mut visit: impl FnMut(&[u8], f64)) -> u64 {
        if let Form::Large(large) = self.0.form() {
            return large
                .scores()
                .scan(cursor, count, |member, value| visit(member, score_of(value)));
        }
        self.iter().for_each(|(member, score)| visit(&member, score));
        0
    }

    pub fn draw(&self, draw: Draw, rng: &mut Rng, mut visit: impl FnMut(&[u8], f64)) {
        match self.0.form() {
            Form::Small(packed) => {
                let visit = |(member, score): (Element, f64)| visit(&member.item(), score);
                draw.among(small::iter(packed), self.len(), rng, visit);
            }
            Form::Large(large) => {
                large.scores().draw(draw, rng, |member, value| visit(member, score_of(value)));
            }
        }
    }

    fn enlarge(&mut self) -> &mut Large {
        if let Form::Small(packed) = self.0.form() {
            let mut large = Box::new(Large::new());
            for (member, score) in small::iter(packed) {
                large.update(&member.item(), |_| Some(score));
            }
            self.0 = Handle::large(large);
        }
        let Form::Large(large) = self.0.form_mut() else {
            unreachable!("it has just been converted")
        };
        large
    }
}

/// Whether the compact form can take one more member.
fn fits(packed: &Packed, member: &[u8], limits: &Limits) -> bool {
    packed.len() / 2 < limits.zset_max_listpack_entries
        && member.len() <= limits.zset_max_listpack_value
        && packed.can_grow_by(member.len())
}
