//! What every thread may read, whichever shards it holds.

use super::dataset::Dataset;
use super::rules::Rules;
use super::shard::MemoryUsage;
use super::slot_map::SlotMap;
use super::stats::{Counter, Stats};
use super::training::Trainer;
use crate::data::key::{KeyHasher, Placement};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub struct Common {
    pub shards: usize,
    pub databases: usize,
    pub memory: MemoryUsage,
    /// Only a cluster node has one.
    pub slots: Option<Box<SlotMap>>,
    pub(crate) hasher: KeyHasher,
    pub(crate) trainer: Arc<Trainer>,
    /// Each name that `rename-command` gave, with the original one.
    pub(crate) renames: Vec<(&'static [u8], &'static str)>,
    rules: Mutex<Rules>,
    /// Rises with each change of the rules.
    epoch: AtomicU64,
    thread_stats: Mutex<Vec<Arc<Stats>>>,
}

impl Common {
    pub(crate) fn new(
        dataset: &Dataset,
        renames: Vec<(&'static [u8], &'static str)>,
        rules: Rules,
    ) -> Self {
        Self {
            shards: dataset.shards.len(),
            databases: dataset.databases,
            memory: MemoryUsage::new(Arc::clone(&dataset.trainer.dictionary_bytes)),
            trainer: Arc::clone(&dataset.trainer),
            slots: (dataset.hasher.placement == Placement::Slot).then(Box::default),
            hasher: dataset.hasher.clone(),
            renames,
            rules: rules.into(),
            epoch: 0.into(),
            thread_stats: Mutex::default(),
        }
    }

    /// A dataset to fill, for [`Keyspace::replace_dataset`](crate::Keyspace::replace_dataset).
    pub fn empty_dataset(&self, now_ms: i64) -> Dataset {
        Dataset::with_placement(
            self.shards,
            self.databases,
            self.hasher.seed(),
            self.hasher.placement,
        )
        .under(&self.rules(), self.trainer.sibling(), now_ms)
    }

    pub fn rules(&self) -> Rules {
        *self.rules.lock()
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }

    pub(crate) fn change_rules(&self, change: impl FnOnce(&mut Rules)) -> Rules {
        let mut rules = self.rules.lock();
        change(&mut rules);
        self.epoch.fetch_add(1, SeqCst);
        *rules
    }

    pub(crate) fn new_stats(&self, commands: usize) -> Arc<Stats> {
        let stats = Arc::new(Stats::new(commands));
        self.thread_stats.lock().push(Arc::clone(&stats));
        stats
    }

    /// The counters of every thread that has run commands.
    pub fn thread_stats(&self) -> Vec<Arc<Stats>> {
        self.thread_stats.lock().clone()
    }

    /// One counter, summed over all threads.
    pub fn total(&self, counter: impl Fn(&Stats) -> &Counter) -> u64 {
        self.thread_stats.lock().iter().map(|stats| counter(stats).get()).sum()
    }
}
