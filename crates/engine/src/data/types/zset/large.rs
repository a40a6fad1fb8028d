//! The large form of a sorted set: a dictionary for scores and a tree for order.
//!
//! Invariant: both hold the same members with the same scores. The dictionary owns long members,
//! so one leaves the tree before it leaves the dictionary.

use std::ops::Range;

use super::leaf::{Entry, MAX_INLINE_MEMBER, OwnedEntry};
use super::tree::Tree;
use super::{Change, Order};
use crate::data::memory::allocated;
use crate::data::types::dict::{Dict, Spill};

#[derive(Clone, Debug)]
pub struct Large {
    scores: Dict,
    tree: Tree,
}

/// Decodes a value of the dictionary.
pub fn score_of(value: &[u8]) -> f64 {
    value.first_chunk().copied().map_or(0.0, f64::from_le_bytes)
}

fn before<'a>(score: f64, member: &'a [u8], spill: &'a Spill) -> impl Fn(Entry) -> bool + 'a {
    move |entry| entry.precedes(score, member, spill)
}

impl Large {
    pub fn new() -> Self {
        Self { scores: Dict::spilling_keys_over(MAX_INLINE_MEMBER), tree: Tree::default() }
    }

    pub fn scores(&self) -> &Dict {
        &self.scores
    }

    pub fn heap_bytes(&self) -> usize {
        allocated(size_of::<Self>()) + self.scores.heap_bytes() + self.tree.heap_bytes()
    }

    pub fn rank(&self, member: &[u8], score: f64) -> usize {
        self.tree.count_while(before(score, member, self.scores.spill()))
    }

    pub fn count_while(&self, test: impl Fn(Entry, &Spill) -> bool) -> usize {
        self.tree.count_while(|entry| test(entry, self.scores.spill()))
    }

    pub fn update(
        &mut self,
        member: &[u8],
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> Change {
        let (entry, change) = match self.scores.find(member) {
            Ok(place) => {
                let old = score_of(self.scores.at(place).1);
                let Some(new) = decide(Some(old)).filter(|&new| new != old) else {
                    return Change::None;
                };
                self.unlink(member, old);
                self.scores.set_value(place, &new.to_le_bytes());
                (OwnedEntry::new(new, self.scores.stored_key(place)), Change::Rescored)
            }
            Err(vacancy) => {
                let Some(new) = decide(None) else { return Change::None };
                let value = new.to_le_bytes();
                let entry =
                    self.scores.fill(vacancy, member, &value, |key| OwnedEntry::new(new, key));
                (entry, Change::Added)
            }
        };
        self.tree.insert(entry.get(), before(entry.get().score(), member, self.scores.spill()));
        change
    }

    pub fn remove(&mut self, member: &[u8]) -> bool {
        let Ok(place) = self.scores.find(member) else { return false };
        self.unlink(member, score_of(self.scores.at(place).1));
        self.scores.remove_at(place);
        true
    }

    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        self.tree.remove(ranks, |entry| {
            if let Ok(place) = self.scores.find(entry.member(self.scores.spill())) {
                self.scores.remove_at(place);
            }
        });
    }

    pub fn range(
        &self,
        mut ranks: Range<usize>,
        order: Order,
    ) -> impl Iterator<Item = (&[u8], f64)> {
        let mut current = None;
        std::iter::from_fn(move || {
            let rank = order.next(&mut ranks)?;
            let (leaf, first) = match current {
                Some((leaf, first, end)) if (first..end).contains(&rank) => (leaf, first),
                _ => self.tree.leaf_at(rank),
            };
            current = Some((leaf, first, first + leaf.len()));
            let entry = leaf.get(rank - first);
            Some((entry.member(self.scores.spill()), entry.score()))
        })
    }

    fn unlink(&mut self, member: &[u8], score: f64) {
        let rank = self.rank(member, score);
        self.tree.remove(rank..rank + 1, |_| ());
    }
}
