//! A long string as it was at the cut, while the live one is overwritten where it lies.
//!
//! Invariant: each block of the old string is in `rebuilt`, or in `blocks`, or unchanged in the
//! live string. Strings never shrink in place.

use std::collections::BTreeMap;
use std::ops::Range;

const BLOCK_BYTES: usize = 4 << 10;

pub struct OldString {
    pub deadline: Option<i64>,
    len: usize,
    /// Its first blocks.
    rebuilt: Vec<u8>,
    /// Later blocks that have been overwritten, by their offsets.
    blocks: BTreeMap<usize, Box<[u8]>>,
}

impl OldString {
    pub fn new(len: usize, deadline: Option<i64>) -> Self {
        Self { deadline, len, rebuilt: Vec::new(), blocks: BTreeMap::new() }
    }

    /// Copies the blocks in which `range` of the live string lies, before that changes.
    pub fn preserve(&mut self, live: &[u8], range: Range<usize>) {
        let first = (range.start - range.start % BLOCK_BYTES).max(self.rebuilt.len());
        for start in (first..range.end.min(self.len)).step_by(BLOCK_BYTES) {
            let block = start..self.len.min(start + BLOCK_BYTES);
            self.blocks.entry(start).or_insert_with(|| live[block].into());
        }
    }

    /// Rebuilds about `budget` bytes more, which it subtracts.
    pub fn rebuild(&mut self, live: &[u8], budget: &mut usize) {
        while self.whole().is_none() && *budget > 0 {
            let block = self.rebuilt.len()..self.len.min(self.rebuilt.len() + BLOCK_BYTES);
            let preserved = self.blocks.remove(&block.start);
            self.rebuilt.extend_from_slice(preserved.as_deref().unwrap_or(&live[block]));
            self.rebuilt.reserve_exact(self.len - self.rebuilt.len());
            *budget = budget.saturating_sub(BLOCK_BYTES);
        }
    }

    pub fn whole(&self) -> Option<&[u8]> {
        (self.rebuilt.len() == self.len).then_some(&self.rebuilt)
    }
}
