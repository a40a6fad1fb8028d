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
    pub fn draw(&self, draw: Draw, rng: &mut Rng, visit: impl FnMut(&[u8], &[u8])) {
        self.draw_where(draw, self.len, |_| true, rng, visit);
    }

    /// Draws among the `len` keys that pass `test`. If those are few, it takes a pass over all.
    pub fn draw_where(
        &self,
        draw: Draw,
        len: usize,
        test: impl Fn(&[u8]) -> bool,
        rng: &mut Rng,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) {
        let mut visit = |(key, value)| visit(key, value);
        let mut random = || loop {
            let place = self.random(rng);
            if test(self.at(place).0) {
                return place;
            }
        };
        match draw {
            Draw::Repeating(count) if len == self.len || count < len / 8 => {
                (0..count).for_each(|_| visit(self.at(random())));
            }
            Draw::Distinct(count) if count < len / 8 => {
                let mut taken = HashSet::default();
                while taken.len() < count {
                    let place = random();
                    if taken.insert((place.bucket, place.slot)) {
                        visit(self.at(place));
                    }
                }
            }
            _ => draw.among(self.iter().filter(|(key, _)| test(key)), len, rng, visit),
        }
    }
}
