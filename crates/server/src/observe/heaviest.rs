//! Finds the heaviest items of a stream in bounded memory (Misra and Gries, 1982).
//!
//! Invariant: an item's weight is never overstated, and is short by at most one part in `KEPT` of
//! the stream's. With no more than twice `KEPT` different items, it is exact.

use std::collections::HashMap;
use std::hash::Hash;

const KEPT: usize = 256;

pub struct Heaviest<T>(HashMap<T, u64>);

impl<T> Default for Heaviest<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Clone + Hash + Ord> Heaviest<T> {
    pub fn add(&mut self, item: T, weight: u64) {
        *self.0.entry(item).or_default() += weight;
        if self.0.len() > 2 * KEPT {
            let mut weights: Vec<_> = self.0.values().copied().collect();
            let median = *weights.select_nth_unstable(KEPT).1;
            self.0.values_mut().for_each(|weight| *weight = weight.saturating_sub(median));
            self.0.retain(|_, weight| *weight > 0);
        }
    }

    /// Takes in all that another has kept, so that nothing more is lost.
    pub fn merge(&mut self, other: &Self) {
        for (item, weight) in &other.0 {
            *self.0.entry(item.clone()).or_default() += weight;
        }
    }

    /// The heaviest first.
    pub fn ranked(self) -> Vec<(T, u64)> {
        let mut items: Vec<_> = self.0.into_iter().collect();
        items.sort_unstable_by(|one, other| other.1.cmp(&one.1).then_with(|| one.0.cmp(&other.0)));
        items
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_items_stand_out_of_any_number_of_light_ones() {
        let (mut heaviest, rounds) = (Heaviest::default(), 50_000);
        for round in 0..rounds {
            heaviest.add(round + 2, 10);
            heaviest.add(round % 2, 1 + round % 2);
        }
        let (ranked, slack) = (heaviest.ranked(), rounds * 12 / KEPT as u64);
        assert!(ranked.len() <= 2 * KEPT);
        assert_eq!([ranked[0].0, ranked[1].0], [1, 0]);
        assert!((rounds - slack..=rounds).contains(&ranked[0].1));
    }
}
