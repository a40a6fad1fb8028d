//! Walks a database in the order of its keys' hashes. Needs every shard.
//!
//! Invariant: a cursor is a point in the hash space. So a key that exists throughout a scan is
//! returned exactly once, however tables grow or shrink, and however many shards there are.

use super::{Keyspace, Purpose};
use crate::data::args::OwnedArgs;
use crate::data::key::Key;
use crate::data::store::Entry;

/// A cursor is the high bits of a hash: few enough for the 14 digits in which Lua writes a number.
const CURSOR_BITS: u32 = 46;
/// A step spans at most this many keys, so that its entries stay in the cache.
const STEP_KEYS: usize = 1024;

impl Keyspace<'_> {
    /// Visits about `count` keys from `cursor` on, and returns the next cursor, or 0 at the end.
    pub(crate) fn scan(&mut self, cursor: u64, count: usize, mut visit: impl FnMut(Entry)) -> u64 {
        let (db, now, is_replay, shift) =
            (self.mode.db(), self.now(), self.is_replay(), 64 - CURSOR_BITS);
        let (total, mut seen, mut expired) = (self.db_size(), 0, OwnedArgs::default());
        let mut next = (cursor >> CURSOR_BITS == 0).then_some(cursor << shift);
        let mut step: Vec<(Key, Entry)> = Vec::new();
        while let Some(first) = next.filter(|_| seen < count) {
            let share = (count - seen).min(STEP_KEYS) as u64;
            let last = first.saturating_add((u64::MAX / total.max(1) as u64).saturating_mul(share))
                | ((1 << shift) - 1);
            step.clear();
            step.extend(self.held.shards.iter().flat_map(|shard| shard.dbs[db].range(first, last)));
            step.sort_unstable_by_key(|(key, _)| (key.hash, key.bytes));
            for (key, entry) in &step {
                match entry.deadline() {
                    Some(deadline) if deadline < now && !is_replay => expired.push(key.bytes),
                    _ => visit(*entry),
                }
            }
            seen += step.len();
            next = last.checked_add(1);
        }
        for key in expired.iter() {
            self.locate(self.key(key), Purpose::Read);
        }
        next.map_or(0, |hash| hash >> shift)
    }

    pub(crate) fn random_key(&mut self) -> Option<Vec<u8>> {
        let (mut rng, mut keys) = (self.rng(), Vec::new());
        // The keys near a random point, and failing that the first ones.
        for cursor in [rng.u64(..1 << CURSOR_BITS), 0] {
            let mut next = Some(cursor);
            while let Some(cursor) = next.filter(|_| keys.is_empty()) {
                next = Some(self.scan(cursor, 8, |entry| keys.push(entry.key().to_vec())))
                    .filter(|next| *next > 0);
            }
        }
        rng.choice(keys)
    }
}
