//! The end of the stream, which all replicas read from.
//!
//! Invariant: every block but the last is full, so an offset finds its block by division, and the
//! backlog grows and shrinks without moving a byte.

use std::collections::VecDeque;

const BLOCK_BYTES: usize = 16 << 10;
/// A busy stream reuses its blocks, which are still in the processor's cache.
const SPARE_BLOCKS: usize = 32;

/// An offset is the number of bytes of the stream that come before a place.
pub struct Backlog {
    blocks: VecDeque<Vec<u8>>,
    last: Vec<u8>,
    spares: Vec<Vec<u8>>,
    start: u64,
}

impl Backlog {
    pub fn starting_at(start: u64) -> Self {
        let last = Vec::with_capacity(BLOCK_BYTES);
        Self { blocks: VecDeque::new(), last, spares: Vec::new(), start }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.start + (self.blocks.len() * BLOCK_BYTES + self.last.len()) as u64
    }

    pub fn heap_bytes(&self) -> usize {
        (self.blocks.len() + self.spares.len() + 1) * BLOCK_BYTES
    }

    #[inline]
    pub fn append(&mut self, mut bytes: &[u8]) {
        while let Some(filling) = bytes.split_off(..BLOCK_BYTES - self.last.len()) {
            self.last.extend_from_slice(filling);
            let next = self.spares.pop().unwrap_or_else(|| Vec::with_capacity(BLOCK_BYTES));
            self.blocks.push_back(std::mem::replace(&mut self.last, next));
        }
        self.last.extend_from_slice(bytes);
    }

    /// Frees the blocks that lie wholly before `offset`.
    pub fn forget_before(&mut self, offset: u64) {
        while self.start + BLOCK_BYTES as u64 <= offset
            && let Some(mut block) = self.blocks.pop_front()
        {
            self.start += BLOCK_BYTES as u64;
            if self.spares.len() < SPARE_BLOCKS {
                block.clear();
                self.spares.push(block);
            }
        }
    }

    /// Adds up to `most` bytes from `offset` on to `out`. Returns false if it lacks that offset.
    pub fn read(&self, offset: u64, mut most: usize, out: &mut Vec<u8>) -> bool {
        if !(self.start..=self.end()).contains(&offset) {
            return false;
        }
        let distance = (offset - self.start) as usize;
        let mut skip = distance % BLOCK_BYTES;
        for block in self.blocks.range(distance / BLOCK_BYTES..).chain([&self.last]) {
            let rest = &block[std::mem::take(&mut skip)..];
            out.extend_from_slice(&rest[..rest.len().min(most)]);
            if rest.len() >= most {
                break;
            }
            most -= rest.len();
        }
        true
    }
}
