//! Walks a database in the order of its keys' hashes, on the shards in view.
//!
//! Invariant: a cursor is a point in the hash space. So a key that exists throughout a scan is
//! returned exactly once, however tables grow or shrink, and however many shards there are.

use super::{Keyspace, Purpose};
use crate::data::args::OwnedArgs;
use crate::data::key::Key;
use crate::data::store::Entry;

/// A cursor is the high bits of a hash: few enough for the 14 digits in which Lua writes a number.
pub(crate) const CURSOR_BITS: u32 = 46;
const SHIFT: u32 = 64 - CURSOR_BITS;
/// A step spans about this many keys at most, so that its entries stay in the cache.
const STEP_KEYS: usize = 1024;

/// A key that a scan has come to.
#[derive(Clone, Copy)]
pub(crate) struct Met<'a> {
    /// The cursor that starts at it. Few keys share one.
    pub point: u64,
    pub entry: Entry<'a>,
    pub has_expired: bool,
}

impl Keyspace<'_> {
    /// Visits the keys at the first `count` points from `cursor` on that have any. Returns the next
    /// such point, or 0 at the end.
    ///
    /// Expired keys are left to the sampler if it runs, since how far each shard looks depends on
    /// their number.
    pub(crate) fn scan(
        &mut self,
        cursor: u64,
        mut count: usize,
        mut visit: impl FnMut(Met),
    ) -> u64 {
        let (db, keys_in_view) = (self.mode.db(), self.db_size().max(1) as u64);
        let now = if self.ignores_deadlines() { i64::MIN } else { self.expiry_time() };
        let (mut step, mut expired) = (Vec::<(Key, Entry)>::new(), OwnedArgs::default());
        let (mut from, mut next) = ((cursor >> CURSOR_BITS == 0).then_some(cursor << SHIFT), 0);
        while let Some(first) = from.filter(|_| next == 0) {
            let width = (u64::MAX / keys_in_view).saturating_mul(count.min(STEP_KEYS) as u64 + 2);
            let last = first.saturating_add(width) | ((1 << SHIFT) - 1);
            step.clear();
            step.extend(self.held.shards.iter().flat_map(|shard| shard.dbs[db].range(first, last)));
            step.sort_unstable_by_key(|(key, _)| (key.hash >> SHIFT, key.bytes));
            for keys in step.chunk_by(|one, other| one.0.hash >> SHIFT == other.0.hash >> SHIFT) {
                let point = keys[0].0.hash >> SHIFT;
                if count == 0 {
                    next = point;
                    break;
                }
                count -= 1;
                for &(key, entry) in keys {
                    let has_expired = entry.deadline().is_some_and(|deadline| deadline < now);
                    if has_expired && !self.held.rules.active_expiry {
                        expired.push(key.bytes);
                    }
                    visit(Met { point, entry, has_expired });
                }
            }
            from = last.checked_add(1);
        }
        for key in expired.iter() {
            self.locate(self.key(key), Purpose::Read);
        }
        next
    }

    /// Lists the `wanted` keys from the hash `first` on, in the order of their hashes, as far as one
    /// segment of each table in view goes. Returns the hash at which to go on.
    pub(crate) fn next_keys(
        &self,
        first: u64,
        wanted: impl Fn(&[u8]) -> bool,
        found: &mut OwnedArgs,
    ) -> Option<u64> {
        let tables = || self.held.shards.iter().map(|shard| &shard.dbs[self.mode.db()]);
        let (last, mut keys) = (tables().map(|table| table.segment_end(first)).min()?, Vec::new());
        for table in tables() {
            let entries = table.rest_of_segment(first);
            let matches = entries.filter(|entry| wanted(entry.key())).map(|it| table.key_of(it));
            keys.extend(matches.filter(|key| (first..=last).contains(&key.hash)));
        }
        keys.sort_by_key(|key| (key.hash, key.bytes));
        keys.iter().for_each(|key| found.push(key.bytes));
        last.checked_add(1)
    }

    /// Whether expired keys that may not be removed could be all that the database has in view.
    pub(crate) fn may_have_only_hidden_keys(&self) -> bool {
        let mut tables = self.held.shards.iter().map(|shard| &shard.dbs[self.mode.db()]);
        self.is_frozen() && tables.all(|table| table.volatile() == table.len())
    }
}
