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
/// RANDOMKEY looks at about a hundred keys, eight at a time, before it settles for an expired one.
const MAX_STEPS_AMONG_EXPIRED: usize = 13;

impl Keyspace<'_> {
    /// Visits about `count` keys from `cursor` on, and returns the next cursor, or 0 at the end.
    pub(crate) fn scan(&mut self, cursor: u64, count: usize, mut visit: impl FnMut(Entry)) -> u64 {
        let (db, now, is_replay, shift) =
            (self.mode.db(), self.expiry_time(), self.is_replay(), 64 - CURSOR_BITS);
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
        let (mut rng, mut keys, db) = (self.rng(), Vec::new(), self.mode.db());
        // Expired keys that may not be removed could be all that there is to find.
        let mut tables = self.held.shards.iter().map(|shard| &shard.dbs[db]);
        let may_all_be_hidden = self.is_frozen() && tables.all(|it| it.volatile() == it.len());
        let mut steps = 0..if may_all_be_hidden { MAX_STEPS_AMONG_EXPIRED } else { usize::MAX };
        // The keys near a random point, and failing that the first ones.
        let start = rng.u64(..1 << CURSOR_BITS);
        for cursor in [start, 0] {
            let mut next = Some(cursor);
            while let Some(cursor) = next.filter(|_| keys.is_empty() && steps.next().is_some()) {
                next = Some(self.scan(cursor, 8, |entry| keys.push(entry.key().to_vec())))
                    .filter(|next| *next > 0);
            }
        }
        // As in Redis, an expired key is then the answer.
        rng.choice(keys).or_else(|| {
            let first_from = |first| {
                let tables = self.held.shards.iter().map(|shard| &shard.dbs[db]);
                let near = tables.flat_map(|table| table.range(first, u64::MAX).take(8));
                near.map(|(key, _)| (key.hash, key.bytes)).min().map(|(_, key)| key.to_vec())
            };
            first_from(start << (64 - CURSOR_BITS)).or_else(|| first_from(0))
        })
    }
}
