//! The keys of blocked commands that have several keys, as a filter by hash.
//!
//! Invariant: the reach of a key has every shard that serving its waiters may take, and those that
//! they wake in turn. It may have more.

use crate::order::batch::Awaited;
use crate::order::shard_set::ShardSet;

const SLOTS: usize = 4096;
/// A longer chain of moves, or a ring of them, reaches every shard.
const MOST_HOPS: usize = 8;

#[derive(Clone, Copy, Default)]
struct Slot {
    waiters: u32,
    shards: ShardSet,
    /// The slot of the key that its waiters add to.
    feeds: Option<u16>,
}

pub struct AwaitedKeys {
    slots: Box<[Slot]>,
    total: usize,
}

impl Default for AwaitedKeys {
    fn default() -> Self {
        Self { slots: vec![Slot::default(); SLOTS].into(), total: 0 }
    }
}

fn slot_of(hash: u64) -> usize {
    (hash >> 16) as usize % SLOTS
}

impl AwaitedKeys {
    pub fn is_empty(&self) -> bool {
        self.total == 0
    }

    pub fn add(&mut self, key: &Awaited) {
        let (slot, feeds) = (&mut self.slots[slot_of(key.hash)], key.feeds.map(slot_of));
        slot.shards = slot.shards.union(key.shards);
        if let Some(feeds) = feeds.map(|slot| slot as u16)
            && slot.feeds.replace(feeds).is_some_and(|other| other != feeds)
        {
            slot.shards = ShardSet::ALL;
        }
        slot.waiters += 1;
        self.total += 1;
    }

    pub fn remove(&mut self, key: &Awaited) {
        let slot = &mut self.slots[slot_of(key.hash)];
        slot.waiters -= 1;
        if slot.waiters == 0 {
            *slot = Slot::default();
        }
        self.total -= 1;
    }

    #[inline]
    pub fn reach(&self, hash: u64) -> ShardSet {
        let (mut at, mut reach) = (slot_of(hash), ShardSet::default());
        for _ in 0..MOST_HOPS {
            reach = reach.union(self.slots[at].shards);
            match self.slots[at].feeds.map(usize::from) {
                Some(next) if next != at => at = next,
                _ => return reach,
            }
        }
        ShardSet::ALL
    }
}
