//! Work that no command asked for: the expiry sampler, eviction, and giving memory back.
//!
//! Invariant: each piece is bounded, by the write that caused it or by a slice of time.

use super::Keyspace;
use crate::data::notify::Class;
use crate::state::shard::MemoryUsage;

/// How much a step evicts towards a limit that was lowered, and a write beyond its own growth.
const CATCH_UP_BYTES: usize = 16 << 10;
const CATCH_UP_BYTES_PER_WRITE: usize = 512;
/// A write that is the first to overrun the limit leaves any more victims than this to later steps.
const MAX_VICTIMS_PER_WRITE: usize = 1024;
/// While values are compressed, writes keep one part in this many of the limit free, for reads to
/// expand those that are in use.
const ROOM_FOR_READS: usize = 256;
/// Entries are moved to free pages when one part in this many of a table is idle: in the
/// background, and inside writes once memory is near its limit.
const TOLERATED_IDLE: usize = 8;
const TOLERATED_IDLE_AT_LIMIT: usize = 14;
/// Compression leaves many gaps. A shard that runs no commands has the time to close them.
const TOLERATED_IDLE_AT_REST: usize = 64;

impl Keyspace<'_> {
    /// Does upkeep on the shard in view until its time is over. Returns whether more is due.
    pub(crate) fn upkeep_until(&mut self, is_over: impl Fn() -> bool) -> bool {
        let watchers = &mut self.held.shards[0].watchers;
        if watchers.is_small() {
            watchers.purge();
        }
        let shard = &mut self.held.shards[0];
        shard.commands_at_upkeep = [shard.commands_at_upkeep[1], shard.commands];
        self.ring_alarms();
        let chores: [fn(&mut Self) -> bool; 6] = [
            |view| {
                let limit = view.held.rules.maxmemory;
                !view.compression_has_plenty() && view.evict(limit, CATCH_UP_BYTES, usize::MAX)
            },
            Self::sweep,
            Self::sweep_own_key,
            |view| view.held.shards[0].has_abandoned_snapshot() && !view.save_some(64 << 10),
            |view| view.held.shards[0].trim_queues(),
            Self::compact_some,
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

    fn compact_some(&mut self) -> bool {
        let shard = &mut self.held.shards[0];
        let is_at_rest = shard.commands_at_upkeep[0] == shard.commands;
        let has_compressed = shard.dbs.totals().compressed > 0;
        shard.compact(if is_at_rest && has_compressed {
            TOLERATED_IDLE_AT_REST
        } else {
            TOLERATED_IDLE
        })
    }

    /// Gives back all the memory that the shards in view can spare.
    pub fn purge_memory(&mut self) {
        self.held.shards.iter_mut().for_each(|shard| shard.compact_fully());
    }

    /// Whether this view has to evict what the shards could not evict alone.
    pub(crate) fn must_catch_up(&self) -> bool {
        self.has_all_shards() && self.held.common.memory.is_overrun(self.held.rules)
    }

    #[inline(always)]
    pub(crate) fn has_grown(&self) -> bool {
        self.unsettled.has_changed && self.held.rules.maxmemory > 0
    }

    /// Evicts for what the last command added. Without a change it takes a step towards the limit.
    pub(crate) fn make_room(&mut self) {
        let has_changed = std::mem::take(&mut self.unsettled.has_changed);
        let mut growth = 0;
        for shard in self.held.shards.iter_mut() {
            let bytes = shard.take_growth();
            shard.earn_allowance(bytes);
            growth += bytes;
        }
        let (used, rules) = (self.charged_memory(), &*self.held.rules);
        let is_saving = self.held.common.memory.is_saving();
        let limit = rules.maxmemory - if is_saving { rules.maxmemory / ROOM_FOR_READS } else { 0 };
        if used > limit {
            let was_overrun = used.saturating_sub(growth) > MemoryUsage::overrun_from(rules);
            let catch_up_bytes = match has_changed {
                _ if used - limit > growth && self.compression_has_plenty() => 0,
                true => CATCH_UP_BYTES_PER_WRITE,
                false => CATCH_UP_BYTES,
            };
            self.evict(
                limit,
                growth + catch_up_bytes,
                if was_overrun { usize::MAX } else { MAX_VICTIMS_PER_WRITE },
            );
        }
    }

    pub(crate) fn may_evict(&self) -> bool {
        let rules = &*self.held.rules;
        !rules.paused
            && !rules.importing
            && if rules.replica { rules.replica_evicts } else { !self.is_replay() }
    }

    /// Evicts towards `limit`, but not much over `most_bytes`. Returns whether to go on.
    fn evict(&mut self, limit: usize, most_bytes: usize, most_victims: usize) -> bool {
        let (policy, common) = (self.held.rules.policy, self.held.common);
        let excess = self.charged_memory().saturating_sub(limit);
        if limit == 0 || excess == 0 || !self.may_evict() {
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
        for _ in 0..most_victims {
            if freed >= excess.min(most_bytes) {
                break;
            }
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
            let (bytes_before, entry) = (shard.bytes(), shard.dbs[db].entry(place));
            if common.memory.limits_plain_size() {
                freed += entry.bytes().saturating_sub(entry.stored_bytes());
            }
            key_bytes.clear();
            key_bytes.extend_from_slice(entry.key());
            let key = self.key(&key_bytes);
            self.held.stats.evicted_keys.add(1);
            self.in_db(db, |view| view.drop_key(key, place, Class::Evicted, "evicted"));
            // The table shrinks along with its keys.
            let shard = self.shard(key);
            shard.settled_bytes = shard.bytes();
            freed += bytes_before.saturating_sub(shard.settled_bytes);
        }
        self.evicted_key = key_bytes;
        freed >= most_bytes
    }

    /// What follows each part: reporting the memory in use, and keeping resident memory near the limit.
    pub(crate) fn report_memory(&mut self) {
        let (common, rules) = (self.held.common, &*self.held.rules);
        let limit = rules.compression_goal().limit;
        let is_near_limit = limit > 0 && common.memory.bytes() > limit - limit / 4;
        for shard in self.held.shards.iter_mut() {
            shard.report(&common.memory, rules, common.shards);
            shard.settled_bytes = shard.bytes();
            if is_near_limit && shard.idle_bytes() > shard.bytes() / TOLERATED_IDLE_AT_LIMIT {
                // A page takes two steps, and time for each of its entries.
                let steps = (shard.bytes() / shard.keys().max(1) / 32).clamp(2, 8);
                (0..steps).take_while(|_| shard.compact(TOLERATED_IDLE_AT_LIMIT)).for_each(drop);
            }
            if !shard.garbage.is_empty() {
                self.unsettled.garbage.push(Box::new(std::mem::take(&mut shard.garbage)));
            }
        }
    }
}
