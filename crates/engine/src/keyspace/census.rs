//! What the shards in view hold, for INFO and metrics.

use super::Keyspace;
use crate::shard::Shard;
use crate::store::Table;

#[derive(Clone, Copy, Debug, Default)]
pub struct DbCensus {
    pub keys: usize,
    pub expires: usize,
    pub average_ttl_ms: i64,
    /// The memory of the hash tables themselves.
    pub index_bytes: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ShardCensus {
    pub keys: usize,
    pub expires: usize,
    /// Keys, values and tables, with allocator rounding.
    pub bytes: usize,
    /// Resident memory that compaction may give back.
    pub idle_bytes: usize,
    pub commands: u64,
    pub busy_nanos: u64,
    /// The keys that the sampler's last whole round found past their deadlines.
    pub found_due: usize,
    pub watched_keys: usize,
    /// The keys that clients wait for, and those of them whose removal would end a wait.
    pub blocking_keys: usize,
    pub blocking_keys_minding_removal: usize,
}

impl Keyspace<'_> {
    pub fn db_census(&self, db: usize) -> DbCensus {
        let tables = || self.held.shards.iter().map(|shard| &shard.dbs[db]);
        let expires: usize = tables().map(Table::volatile).sum();
        let average_deadline =
            tables().map(Table::deadline_sum).sum::<i128>() / expires.max(1) as i128;
        DbCensus {
            keys: tables().map(Table::len).sum(),
            expires,
            average_ttl_ms: (average_deadline as i64).saturating_sub(self.now()).max(0),
            index_bytes: tables().map(Table::index_bytes).sum(),
        }
    }

    pub fn shard_census(&self) -> Vec<ShardCensus> {
        let census = |shard: &Shard| ShardCensus {
            keys: shard.keys(),
            expires: shard.tables().map(Table::volatile).sum(),
            bytes: shard.bytes(),
            idle_bytes: shard.idle_bytes(),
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
        self.held.shards.iter().map(|shard| census(shard)).collect()
    }

    /// The bytes that count against `maxmemory`, exact for the shards in view.
    pub fn used_memory(&self) -> usize {
        let reported = self.held.engine.memory.bytes();
        self.held
            .shards
            .iter()
            .fold(reported, |used, shard| used.wrapping_add(shard.unreported_bytes()))
    }
}
