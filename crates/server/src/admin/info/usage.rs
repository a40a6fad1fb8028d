//! The figures behind INFO memory and MEMORY STATS.

use std::sync::atomic::Ordering::Relaxed;

use shardwell_engine::Executor;

use crate::admin::Server;
use crate::observe::process;

/// All in bytes.
pub struct Usage {
    /// What counts against `maxmemory`.
    pub used: usize,
    pub peak: usize,
    /// Two parts of `used`. The rest is hash tables.
    pub dataset: usize,
    pub backlog: usize,
    /// What does not count against it.
    pub clients: usize,
    pub scripts: usize,
    pub functions: usize,
    pub resident_at_start: usize,
    /// Free room in the pages that hold keys.
    pub idle: usize,
    pub resident: usize,
}

impl Usage {
    /// Needs everything, or a survey.
    pub fn of(server: &Server, db: &mut Executor) -> Self {
        let (shards, lua) = (db.shard_stats(), server.engine.scripts.stats());
        let tables: usize = db.databases_in_use().iter().map(|(_, it)| it.index_bytes).sum();
        let backlog = server.engine.memory.overhead();
        let dictionaries = server.engine.memory.dictionary_bytes();
        let used = backlog + dictionaries + shards.iter().map(|shard| shard.bytes).sum::<usize>();
        Self {
            used,
            peak: server.observer.peak_memory(used),
            dataset: used.saturating_sub(tables + backlog),
            backlog,
            clients: server.loops.iter().map(|it| it.buffer_bytes.load(Relaxed)).sum(),
            scripts: lua.script_vm_bytes,
            functions: lua.function_vm_bytes,
            resident_at_start: server.observer.resident_at_start,
            idle: shards.iter().map(|shard| shard.idle_bytes).sum(),
            resident: process::resident_bytes(),
        }
    }

    pub fn overhead(&self) -> usize {
        self.used - self.dataset
    }

    pub fn dataset_percent(&self) -> f64 {
        100.0 * self.dataset as f64 / self.used.max(1) as f64
    }

    pub fn peak_percent(&self) -> f64 {
        100.0 * self.used as f64 / self.peak.max(1) as f64
    }

    /// What is allocated, the pages that hold it, and all that became resident since the start.
    pub fn of_allocator(&self) -> [usize; 3] {
        let allocated = self.explained() - self.resident_at_start;
        let active = allocated + self.idle;
        [allocated, active, active.max(self.resident.saturating_sub(self.resident_at_start))]
    }

    fn explained(&self) -> usize {
        self.used + self.clients + self.scripts + self.functions + self.resident_at_start
    }

    pub fn unexplained(&self) -> usize {
        self.resident.saturating_sub(self.explained())
    }

    pub fn fragmentation(&self) -> f64 {
        self.resident as f64 / self.explained().max(1) as f64
    }
}
