//! Fair random choices from a collection.

use fastrand::Rng;
use foldhash::HashSet;

use super::Dict;

/// How many elements to choose, from a collection that is not empty.
#[derive(Clone, Copy, Debug)]
pub enum Draw {
    /// No element twice, so at most all of them.
    Distinct(usize),
    Repeating(usize),
}

impl Draw {
    /// How many choices it makes from `len` elements.
    pub fn count(self, len: usize) -> usize {
        match self {
            Self::Distinct(count) => count.min(len),
            Self::Repeating(count) => count,
        }
    }

    /// Chooses in one pass over `len` items.
    pub fn among<T: Copy>(
        self,
        mut items: impl Iterator<Item = T>,
        len: usize,
        rng: &mut Rng,
        mut visit: impl FnMut(T),
    ) {
        match self {
            Self::Distinct(1) | Self::Repeating(1) => {
                items.nth(rng.usize(..len)).into_iter().for_each(visit);
            }
            Self::Distinct(mut wanted) => {
                for (item, left) in items.zip((1..=len).rev()) {
                    if rng.usize(..left) < wanted {
                        wanted -= 1;
                        visit(item);
                    }
                }
            }
            Self::Repeating(count) => {
                let items: Vec<T> = items.collect();
                (0..count).for_each(|_| visit(items[rng.usize(..len)]));
            }
        }
    }
}

impl Dict {
    /// Takes time in proportion to the number of choices.
    pub fn draw(&self, draw: Draw, rng: &mut Rng, mut visit: impl FnMut(&[u8], &[u8])) {
        let mut visit = |(key, value)| visit(key, value);
        match draw {
            Draw::Repeating(count) => (0..count).for_each(|_| visit(self.at(self.random(rng)))),
            Draw::Distinct(count) if count < self.len / 8 => {
                let mut taken = HashSet::default();
                while taken.len() < count {
                    let place = self.random(rng);
                    if taken.insert((place.bucket, place.slot)) {
                        visit(self.at(place));
                    }
                }
            }
            Draw::Distinct(_) => draw.among(self.iter(), self.len, rng, visit),
        }
    }
}
