//! Compresses values as memory runs short, and expands them for commands.
//!
//! Invariant: a handler sees only plain values, and a read never takes memory over the limit.
//!
//! A read expands a copy. Now and then it leaves the value plain instead, so a key that is read
//! often soon costs nothing to read, and it stays so for as long as it is in use.

use super::Keyspace;
use crate::data::key::Key;
use crate::data::store::Place;
use crate::data::value::ValueRef;
use crate::state::client::Is;
use crate::state::rules::{Compression, Need};
use crate::state::shard::MemoryUsage;
use crate::state::shard::compressor::{MIN_ROUND_BYTES, Terms};
use crate::state::training::Training;

/// While memory is short, one read in this many leaves the value plain.
const READS_PER_EXPANSION: u32 = 16;
/// Eviction does not wait for compression to shrink the data to less than one part in this many.
const HOPELESS_EXCESS: usize = 16;
/// A step of upkeep compresses as if the shard had grown by this much.
const UPKEEP_BYTES: usize = 8 << 10;

impl Keyspace<'_> {
    /// The compressed value at `place`, for a command that reads it.
    #[inline(never)]
    pub(super) fn read_compressed(&mut self, key: Key, place: Place) -> ValueRef<'_> {
        self.held.stats.expansions.add(1);
        let (index, db) = (self.shard_index(key), self.mode.db());
        if self.may_stay_plain(key, place) {
            self.held.shards[index].dbs[db].expand(place);
        }
        let table = &self.held.shards[index].dbs[db];
        self.expanded.resize(1, None);
        table.plain(table.entry(place), &mut self.expanded[0])
    }

    fn may_stay_plain(&mut self, key: Key, place: Place) -> bool {
        let goal = self.held.rules.compression_goal();
        if self.mode.is(Is::NoTouch) || goal.compression == Compression::Forced {
            return false;
        }
        let entry = self.table(key).entry(place);
        let growth = entry.bytes().saturating_sub(entry.stored_bytes());
        let used = self.used_memory() + growth;
        let shard = self.shard(key);
        let is_plentiful = goal.need(used).is_none_or(|need| need == Need::Dictionary);
        if !is_plentiful && shard.rng.u32(..READS_PER_EXPANSION) != 0 {
            return false;
        }
        // Other shards' use is known only roughly. So close to the limit, reads take only a share of
        // what writes have asked for, and reads alone never cause an eviction.
        goal.limit == 0
            || used <= goal.limit - goal.limit / 128
            || used <= goal.limit - goal.limit / 1024 && shard.spend_allowance(growth)
    }

    /// Stores a value plain, if it is not, for a command that is about to change it.
    #[inline(always)]
    pub(super) fn expand_for_edit(&mut self, key: Key, place: Place) {
        if self.table(key).entry(place).is_compressed() {
            self.held.stats.expansions.add(1);
            self.table_mut(key).expand(place);
        }
    }

    fn need(&self) -> Option<Need> {
        let (memory, rules) = (&self.held.common.memory, &*self.held.rules);
        let (goal, used) = (rules.compression_goal(), self.used_memory());
        if memory.limits_plain_size() && goal.compression == Compression::WhenFull {
            return None;
        }
        // A cache that evicts is a little over its limit much of the time.
        let evicts = memory.evictable() > 0 && rules.maxmemory > 0 && self.may_evict();
        match goal.need(used)? {
            Need::Urgent if evicts && used <= MemoryUsage::overrun_from(rules) => Some(Need::Room),
            need => Some(need),
        }
    }

    /// Whether the shards in view need a [`Keyspace::compress`] after what has run on them.
    #[inline]
    pub(crate) fn must_compress(&mut self) -> bool {
        self.held.rules.compression_goal().is_set() && self.has_compression_due()
    }

    #[inline(never)]
    fn has_compression_due(&mut self) -> bool {
        self.held.shards.iter_mut().for_each(|shard| _ = shard.take_growth());
        let Some(need) = self.need() else {
            self.held.shards.iter_mut().for_each(|shard| shard.compressor.relax());
            return false;
        };
        self.held.shards.iter().any(|shard| shard.must_compress(need))
    }

    /// Runs a round on each shard in view that is due for one. In upkeep all are. Returns whether
    /// to go on at once.
    pub(crate) fn compress(&mut self, is_upkeep: bool, mut train: impl FnMut(Training)) -> bool {
        let Some(need) = self.need() else { return false };
        let terms = Terms {
            need,
            limit: self.held.rules.compression_goal().limit,
            trainer: &self.held.common.trainer,
            policy: self.held.rules.policy,
            now_seconds: self.held.stamp.now_seconds,
        };
        let mut has_more = false;
        for shard in self.held.shards.iter_mut().filter(|it| is_upkeep || it.must_compress(need)) {
            let least_bytes = if is_upkeep { UPKEEP_BYTES } else { MIN_ROUND_BYTES };
            let outcome = shard.compressor.run(&mut shard.dbs, terms, least_bytes);
            shard.settled_bytes = shard.bytes();
            self.held.stats.compressions.add(outcome.compressed);
            outcome.training.map(&mut train);
            has_more |= outcome.has_more
                || need == Need::Urgent && !shard.compressor.is_spent(shard.keys());
        }
        has_more
    }

    /// Whether an excess is left to compression for now, and not evicted.
    pub(super) fn compression_has_plenty(&self) -> bool {
        self.need().is_some()
            && self.used_memory() / HOPELESS_EXCESS <= self.held.rules.maxmemory
            && !self.held.common.memory.limits_plain_size()
            && (self.held.shards.iter().any(|shard| shard.compressor.has_plenty())
                || self.held.common.memory.compressing_shards()
                    > self.held.shards.iter().filter(|it| it.has_reported_plenty()).count())
    }
}
