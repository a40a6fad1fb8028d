//! What the shards in view hold, for INFO and metrics.

use super::{Keyspace, Met, Purpose};
use crate::data::key::Key;
use crate::data::store::{Sizes, Table};
use crate::state::shard::Shard;
use parking_lot::MutexGuard;
use std::collections::BTreeMap;

/// What a key takes in its table.
const SLOT_BYTES: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct DbStats {
    pub keys: usize,
    pub expires: usize,
    pub average_ttl_ms: i64,
    /// The memory of the hash tables themselves.
    pub index_bytes: usize,
    pub sizes: Sizes,
    deadline_sum: i128,
}

/// By shard, what a batch's shards have gathered for a command that runs with the globals alone.
#[derive(Default)]
pub(crate) struct Survey(BTreeMap<usize, (ShardStats, Vec<(usize, DbStats)>)>);

#[derive(Clone, Copy, Debug, Default)]
pub struct ShardStats {
    pub keys: usize,
    pub expires: usize,
    /// Keys, values and tables, with allocator rounding.
    pub bytes: usize,
    /// Resident memory that compaction may give back.
    pub idle_bytes: usize,
    /// The values that are compressed, and how much more they would take plain.
    pub compressed: usize,
    pub saved_bytes: usize,
    pub commands: u64,
    pub busy_nanos: u64,
    /// The keys that the sampler's last whole round found past their deadlines.
    pub found_due: usize,
    pub watched_keys: usize,
    /// The keys that clients wait for, and those of them whose removal would end a wait.
    pub blocking_keys: usize,
    pub blocking_keys_minding_removal: usize,
}

/// How one key is stored.
#[derive(Clone, Copy, Debug)]
pub struct KeyStats {
    /// The key, its value and its share of the table.
    pub bytes: usize,
    pub encoding: &'static str,
}

impl DbStats {
    fn of(table: &Table) -> Self {
        Self {
            keys: table.len(),
            expires: table.volatile(),
            average_ttl_ms: 0,
            index_bytes: table.index_bytes(),
            sizes: table.sizes().clone(),
            deadline_sum: table.deadline_sum(),
        }
    }

    fn add(&mut self, other: &Self, now: i64) {
        self.keys += other.keys;
        self.expires += other.expires;
        self.index_bytes += other.index_bytes;
        self.sizes = std::mem::take(&mut self.sizes).and(&other.sizes);
        self.deadline_sum += other.deadline_sum;
        let average_deadline = self.deadline_sum / self.expires.max(1) as i128;
        self.average_ttl_ms = (average_deadline as i64).saturating_sub(now).max(0);
    }
}

impl Keyspace<'_> {
    /// This is not a use of the key, and counts no hit.
    pub fn key_stats(&mut self, key: Key) -> Option<KeyStats> {
        let place = self.locate(key, Purpose::Read)?;
        let entry = self.table(key).entry(place);
        Some(KeyStats { bytes: entry.bytes() + SLOT_BYTES, encoding: entry.encoding() })
    }

    /// Visits about `count` random keys of the selected database, or all if it has no more, each
    /// with its bytes and whether it expires. Returns how many keys each one stands for.
    pub fn sample_keys(&mut self, count: usize, mut visit: impl FnMut(&[u8], usize, bool)) -> f64 {
        // Keys lie in the order of a seeded hash, so any run of them is a fair sample.
        let mut seen = 0usize;
        self.scan(0, count, |Met { entry, .. }| {
            seen += 1;
            visit(entry.key(), entry.bytes() + SLOT_BYTES, entry.deadline().is_some());
        });
        self.db_size() as f64 / seen.max(1) as f64
    }

    /// Adds the one shard in view to the batch's survey.
    pub(crate) fn add_to_survey(&self) {
        let gathered = (self.shard_stats()[0], self.databases_in_use());
        self.held.survey.lock().0.insert(self.held.shards[0].number, gathered);
    }

    fn survey(&self) -> Option<MutexGuard<'_, Survey>> {
        self.held.shards.is_empty().then(|| self.held.survey.lock())
    }

    /// The databases that have keys, by index.
    pub fn databases_in_use(&self) -> Vec<(usize, DbStats)> {
        let mut all = BTreeMap::<usize, DbStats>::new();
        let mut add = |db: usize, part: &DbStats| all.entry(db).or_default().add(part, self.now());
        if let Some(survey) = self.survey() {
            survey.0.values().flat_map(|(_, dbs)| dbs).for_each(|(db, part)| add(*db, part));
        }
        for shard in self.held.shards.iter() {
            shard.dbs.in_use_from(0).for_each(|db| add(db, &DbStats::of(&shard.dbs[db])));
        }
        all.into_iter().filter(|(_, stats)| stats.keys > 0).collect()
    }

    pub fn shard_stats(&self) -> Vec<ShardStats> {
        if let Some(survey) = self.survey() {
            return survey.0.values().map(|(stats, _)| *stats).collect();
        }
        let stats = |shard: &Shard| ShardStats {
            keys: shard.keys(),
            expires: shard.dbs.totals().volatile,
            bytes: shard.bytes(),
            idle_bytes: shard.idle_bytes(),
            compressed: shard.dbs.totals().compressed,
            saved_bytes: (shard.dbs.totals().saved_bytes as isize).max(0) as usize,
            commands: shard.commands,
            busy_nanos: shard.busy_nanos,
            found_due: shard.found_due.1,
            watched_keys: shard.watchers.keys(),
            blocking_keys: shard.waiters.len(),
            blocking_keys_minding_removal: shard
                .waiters
                .iter()
                .filter(|(_, _, waiters)| waiters.minds_removal())
                .count(),
        };
        self.held.shards.iter().map(|shard| stats(shard)).collect()
    }

    /// The bytes in use, exact for the shards in view.
    pub fn used_memory(&self) -> usize {
        let reported = self.held.common.memory.bytes();
        self.held
            .shards
            .iter()
            .fold(reported, |used, shard| used.wrapping_add(shard.unreported_bytes()))
    }

    /// Likewise, the bytes that count against `maxmemory`.
    pub(super) fn charged_memory(&self) -> usize {
        let memory = &self.held.common.memory;
        if !memory.limits_plain_size() {
            return self.used_memory();
        }
        self.held.shards.iter().fold(memory.charged_bytes(), |used, shard| {
            used.wrapping_add(shard.unreported_bytes()).wrapping_add(shard.unreported_saved_bytes())
        })
    }
}
