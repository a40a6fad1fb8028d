//! The queues at which a turn is due while the thread that knows it is busy at another.
//!
//! Invariant: an offer is only a hint. Whoever made it still visits the queue, so none need be taken.

use super::shard_set::ShardSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Offers(AtomicU64);

impl Offers {
    pub fn add(&self, queues: ShardSet) {
        if !queues.is_empty() {
            self.0.fetch_or(queues.0, Relaxed);
        }
    }

    /// Takes the first from `queue` on, so that threads that look together take different ones.
    pub fn take(&self, queue: usize) -> ShardSet {
        let all = self.0.load(Relaxed);
        if all == 0 {
            return ShardSet::default();
        }
        let first = ShardSet::of(queue + all.rotate_right(queue as u32).trailing_zeros() as usize);
        ShardSet(self.0.fetch_and(!first.0, Relaxed) & first.0)
    }
}
