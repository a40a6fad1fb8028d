//! One hash shard of the keyspace: a table for each database, and what waits on their keys.
//!
//! Invariant: one thread at a time has a shard, so nothing in it is locked.

pub(crate) mod access;
mod s3fifo;
pub(crate) mod snapshot;
mod usage;
mod victims;
mod watchers;

pub use usage::MemoryUsage;

use crate::data::key::{KeyHasher, KeyMap};
use crate::data::store::Table;
use crate::state::client::Waiters;
use watchers::Watchers;

pub(crate) struct Shard {
    pub number: usize,
    pub dbs: Vec<Table>,
    /// Databases from this index on have never held a key, so sums skip them.
    pub dbs_in_use: usize,
    pub watchers: Watchers,
    pub waiters: KeyMap<Waiters>,
    pub has_overlooked_waiters: bool,
    /// The mark of entries that no snapshot needs.
    pub epoch: bool,
    pub snapshot: Option<snapshot::Snapshot>,
    /// Tables that nothing needs any more, to be freed off the loop.
    pub spent_tables: Vec<Table>,
    pub victims: victims::Victims,
    pub queues: s3fifo::Queues,
    /// Where the sampler goes on: a database and a hash.
    pub sweep: (usize, u64),
    /// The due keys that the running sweep has found, and that the last whole one found.
    pub found_due: (usize, usize),
    /// What the usage counter was last told.
    published: usage::Usage,
    /// The memory in use after the last write.
    pub settled_bytes: usize,
    /// The commands run here, and the time spent on them and on upkeep.
    pub commands: u64,
    pub busy_nanos: u64,
}

impl Shard {
    pub fn new(number: usize, dbs: Vec<Table>) -> Self {
        Self {
            number,
            dbs_in_use: dbs.iter().rposition(|table| table.len() > 0).unwrap_or(0) + 1,
            dbs,
            watchers: Watchers::default(),
            waiters: KeyMap::default(),
            has_overlooked_waiters: false,
            epoch: false,
            snapshot: None,
            spent_tables: Vec::new(),
            victims: victims::Victims::default(),
            queues: s3fifo::Queues::default(),
            sweep: (0, 0),
            found_due: (0, 0),
            published: usage::Usage::default(),
            settled_bytes: 0,
            commands: 0,
            busy_nanos: 0,
        }
    }

    pub fn empty_dbs(count: usize, hasher: &KeyHasher) -> Vec<Table> {
        (0..count).map(|_| Table::new(hasher)).collect()
    }

    #[inline]
    pub fn tables(&self) -> impl Iterator<Item = &Table> + Clone {
        self.dbs[..self.dbs_in_use].iter()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.tables().map(Table::bytes).sum::<usize>() + self.queues.bytes()
    }

    pub fn keys(&self) -> usize {
        self.tables().map(Table::len).sum()
    }

    pub fn idle_bytes(&self) -> usize {
        self.tables().map(Table::idle_bytes).sum()
    }

    /// Gives one page back to the system. Entries are moved for it only in a table whose idle
    /// memory is over one part in `tolerance` of its size. Returns whether a page was freed.
    pub fn compact(&mut self, tolerance: usize) -> bool {
        self.dbs[..self.dbs_in_use]
            .iter_mut()
            .any(|table| table.compact(table.idle_bytes() > table.bytes() / tolerance))
    }
}
