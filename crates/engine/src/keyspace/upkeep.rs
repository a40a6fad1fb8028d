//! Work that no command asked for: the expiry sampler, eviction, and giving memory back.
//!
//! Invariant: each piece is bounded, by the write that caused it or by a slice of time.

use super::{Keyspace, Purpose};
use crate::data::args::OwnedArgs;
use crate::data::notify::Class;

/// Beyond its own growth, a write evicts this much towards a limit that was lowered.
const CATCH_UP_BYTES: usize = 16 << 10;
/// Entries are moved to free pages when one part in this many of a table is idle: in the
/// background, and inside writes once memory is near its limit.
const TOLERATED_IDLE: usize = 8;
const TOLERATED_IDLE_AT_LIMIT: usize = 14;

impl Keyspace<'_> {
    /// Does upkeep on the shard in view until its time is over. Returns whether more is due.
    pub(crate) fn upkeep_until(&mut self, is_over: impl Fn() -> bool) -> bool {
        let watchers = &mut self.held.shards[0].watchers;
        if watchers.is_small() {
            watchers.purge();
        }
        let chores: [fn(&mut Self) -> bool; 4] = [
            |view| view.evict(CATCH_UP_BYTES),
            Self::sweep,
            |view| view.held.shards[0].has_abandoned_snapshot() && !view.save_some(64 << 10),
            |view| view.held.shards[0].compact(TOLERATED_IDLE),
        ];
        chores.iter().any(|chore| {
            while chore(self) {
                if is_over() {
                    return true;
                }
            }
            false
        })
    }

    /// Whether the sampler's last round over the shard in view found anything.
    pub fn has_met_due_keys(&self) -> bool {
        self.held.shards[0].found_due.1 > 0
    }

    /// Gives back all the memory that the shards in view can spare.
    pub fn purge_memory(&mut self) {
        for shard in self.held.shards.iter_mut() {
            while shard.compact(usize::MAX) {}
        }
    }

    /// One step of the sampler. Returns false at the end of a round over the shard.
    fn sweep(&mut self) -> bool {
        if self.is_frozen() || !self.held.rules.active_expiry {
            return false;
        }
        let (now, shard, mut due) = (self.now(), &mut self.held.shards[0], OwnedArgs::default());
        let (from_db, mut first) = shard.sweep;
        let Some(db) = (from_db..shard.dbs_in_use).find(|db| shard.dbs[*db].may_be_due(now)) else {
            (shard.sweep, shard.found_due) = ((0, 0), (0, shard.found_due.0));
            return false;
        };
        if db != from_db {
            first = 0;
        }
        let next = shard.dbs[db].take_due(first, now, |entry| due.push(entry.key()));
        shard.sweep = next.map_or((db + 1, 0), |hash| (db, hash));
        shard.found_due.0 += due.spans.len();
        let stats = self.held.stats;
        let (keys, fields) = (stats.expired_keys.get(), stats.expired_fields.get());
        for key in due.iter() {
            self.unit += 1;
            self.in_db(db, |view| view.locate(view.key(key), Purpose::Read));
        }
        stats.swept_keys.add(stats.expired_keys.get() - keys);
        stats.swept_fields.add(stats.expired_fields.get() - fields);
        true
    }

    /// Whether this view has to evict what the shards could not evict alone.
    pub(crate) fn must_catch_up(&self) -> bool {
        self.has_all_shards() && self.held.common.memory.is_overrun(self.held.rules)
    }

    #[inline(always)]
    pub(crate) fn has_grown(&self) -> bool {
        self.unsettled.has_changed && self.held.rules.maxmemory > 0
    }

    /// Evicts for what the last command added.
    pub(crate) fn make_room(&mut self) {
        self.unsettled.has_changed = false;
        let mut growth = 0;
        for shard in self.held.shards.iter_mut() {
            let bytes = shard.bytes();
            growth += bytes.saturating_sub(std::mem::replace(&mut shard.settled_bytes, bytes));
        }
        self.evict(growth + CATCH_UP_BYTES);
    }

    /// Evicts towards the limit, but not much over `most_bytes`. Returns whether to go on.
    fn evict(&mut self, most_bytes: usize) -> bool {
        let (limit, policy, common) =
            (self.held.rules.maxmemory, self.held.rules.policy, self.held.common);
        let excess = self.used_memory().saturating_sub(limit);
        if limit == 0 || excess == 0 || self.is_frozen() || self.is_replay() {
            return false;
        }
        // A shard alone evicts only while it has its share of the keys. Otherwise a hot shard would
        // empty itself; as it is, memory overruns a little and the next batch borrows all shards.
        let fair_share = if self.has_all_shards() {
            0
        } else {
            common.memory.evictable() / common.shards * 3 / 4
        };
        let (mut freed, mut key_bytes) = (0, std::mem::take(&mut self.evicted_key));
        while freed < excess.min(most_bytes) {
            let shards = self.held.shards.iter_mut().map(|shard| (shard.evictable(policy), shard));
            let Some((_, shard)) =
                shards.max_by_key(|(keys, _)| *keys).filter(|(keys, _)| *keys >= fair_share)
            else {
                break;
            };
            let Some((db, place)) =
                shard.next_victim(self.held.rules, self.held.stamp.now_seconds, &mut self.rng)
            else {
                break;
            };
            let entry = shard.dbs[db].entry(place);
            freed += entry.bytes();
            shard.settled_bytes = shard.settled_bytes.saturating_sub(entry.bytes());
            key_bytes.clear();
            key_bytes.extend_from_slice(entry.key());
            self.held.stats.evicted_keys.add(1);
            self.in_db(db, |view| {
                view.drop_key(view.key(&key_bytes), place, Class::Evicted, "evicted")
            });
        }
        self.evicted_key = key_bytes;
        freed >= most_bytes
    }

    /// What follows each part: telling the usage counter, and keeping resident memory near the limit.
    pub(crate) fn report_memory(&mut self) {
        let (common, rules) = (self.held.common, &*self.held.rules);
        let is_near_limit =
            rules.maxmemory > 0 && common.memory.bytes() > rules.maxmemory - rules.maxmemory / 8;
        for shard in self.held.shards.iter_mut() {
            shard.report(&common.memory, rules, common.shards);
            if is_near_limit && shard.idle_bytes() > shard.bytes() / TOLERATED_IDLE_AT_LIMIT {
                (0..8).take_while(|_| shard.compact(TOLERATED_IDLE_AT_LIMIT)).for_each(drop);
            }
            if !shard.spent_tables.is_empty() {
                let tables = std::mem::take(&mut shard.spent_tables);
                self.unsettled.garbage.push(Box::new(tables));
            }
        }
    }
}
