//! One hash shard of the keyspace: a table for each database, and what waits on their keys.
//!
//! Invariant: one thread at a time has a shard, so nothing in it is locked.

pub(crate) mod access;
pub(crate) mod compressor;
mod databases;
mod own_deadlines;
mod s3fifo;
pub(crate) mod snapshot;
mod usage;
mod victims;
mod watchers;

pub use databases::Databases;
pub use usage::MemoryUsage;

use super::step_cost::StepCost;
use crate::data::key::{KeyHasher, KeyMap};
use crate::data::store::Table;
use crate::state::client::Waiters;
use crate::state::rules::Need;
use arrayvec::ArrayVec;
use watchers::Watchers;

/// How many tables a step of compaction tries.
const TABLES_PER_STEP: usize = 32;
/// Reads may expand values by one part in this many of what writes add, and save up so much.
const ALLOWANCE_SHARE: usize = 4;
const MAX_ALLOWANCE_BYTES: usize = 128 << 10;

pub(crate) struct Shard {
    pub number: usize,
    pub dbs: Databases,
    pub watchers: Watchers,
    pub waiters: KeyMap<Waiters>,
    pub has_overlooked_waiters: bool,
    /// No alarm of `waiters` is set for earlier than this.
    pub next_alarm: i64,
    /// The mark of entries that no snapshot needs.
    pub epoch: bool,
    pub snapshot: Option<snapshot::Snapshot>,
    /// What nothing needs any more, to be freed off the loop.
    pub garbage: Vec<Box<dyn Send>>,
    pub victims: victims::Victims,
    pub queues: s3fifo::Queues,
    pub compressor: compressor::Compressor,
    /// By how much reads may grow a shard whose memory is full.
    allowance_bytes: usize,
    /// For choices that no reply depends on.
    pub rng: fastrand::Rng,
    pub own_deadlines: own_deadlines::OwnDeadlines,
    /// Where the sampler goes on: a database and a hash.
    pub sweep: (usize, u64),
    /// The due keys that the running sweep has found, and that the last whole one found.
    pub found_due: (usize, usize),
    /// The database at which compaction goes on.
    compacting: usize,
    /// What it last reported to [`MemoryUsage`].
    published: usage::Usage,
    /// The memory in use after the last write or part.
    pub settled_bytes: usize,
    /// The commands run here, and the time spent on them and on upkeep.
    pub commands: u64,
    pub busy_nanos: u64,
    /// `commands` at the start of the last two slices of upkeep.
    pub commands_at_upkeep: [u64; 2],
    pub step_cost: StepCost,
}

impl Shard {
    pub fn new(number: usize, dbs: Databases) -> Self {
        Self {
            number,
            settled_bytes: dbs.totals().bytes,
            dbs,
            watchers: Watchers::default(),
            waiters: KeyMap::default(),
            has_overlooked_waiters: false,
            next_alarm: i64::MAX,
            epoch: false,
            snapshot: None,
            garbage: Vec::new(),
            victims: victims::Victims::default(),
            queues: s3fifo::Queues::default(),
            compressor: compressor::Compressor::default(),
            allowance_bytes: 0,
            rng: fastrand::Rng::with_seed(number as u64),
            own_deadlines: Default::default(),
            sweep: (0, 0),
            found_due: (0, 0),
            published: usage::Usage::default(),
            compacting: 0,
            commands: 0,
            busy_nanos: 0,
            commands_at_upkeep: [0; 2],
            step_cost: StepCost::default(),
        }
    }

    pub fn empty_dbs(count: usize, hasher: &KeyHasher) -> Databases {
        Databases::new((0..count).map(|_| Table::new(hasher)).collect())
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.dbs.totals().bytes + self.queues.bytes()
    }

    #[inline]
    pub fn keys(&self) -> usize {
        self.dbs.totals().keys
    }

    pub fn idle_bytes(&self) -> usize {
        self.dbs.totals().idle_bytes
    }

    /// By how much the shard has grown since this was last asked, or it last gave memory back.
    #[inline]
    pub fn take_growth(&mut self) -> usize {
        let bytes = self.bytes();
        let growth = bytes.saturating_sub(std::mem::replace(&mut self.settled_bytes, bytes));
        self.compressor.note_growth(growth);
        growth
    }

    #[inline]
    pub fn earn_allowance(&mut self, written_bytes: usize) {
        self.allowance_bytes =
            MAX_ALLOWANCE_BYTES.min(self.allowance_bytes + written_bytes / ALLOWANCE_SHARE);
    }

    pub fn spend_allowance(&mut self, bytes: usize) -> bool {
        self.allowance_bytes.checked_sub(bytes).map(|left| self.allowance_bytes = left).is_some()
    }

    pub fn must_compress(&self, need: Need) -> bool {
        match need {
            Need::Forced => self.keys() > self.dbs.totals().compressed,
            Need::Urgent if self.compressor.has_plenty() => true,
            _ => self.compressor.is_due(),
        }
    }

    /// Gives one page back to the system. Entries are moved for it only in a table whose idle
    /// memory is over one part in `tolerance` of its size. Returns whether a page was freed.
    pub fn compact(&mut self, tolerance: usize) -> bool {
        let earlier = self.dbs.in_use_from(0).take_while(|db| *db < self.compacting);
        let in_turn = self.dbs.in_use_from(self.compacting).chain(earlier);
        let dbs: ArrayVec<_, TABLES_PER_STEP> = in_turn.take(TABLES_PER_STEP).collect();
        dbs.into_iter().any(|db| {
            self.compacting = db;
            let table = &mut self.dbs[db];
            table.compact(table.idle_bytes() > table.bytes() / tolerance)
        })
    }

    /// Gives back every page that can be spared.
    pub fn compact_fully(&mut self) {
        for db in self.dbs.in_use_from(0).collect::<Vec<_>>() {
            while self.dbs[db].compact(true) {}
        }
    }
}
