//! What all threads of a server share.

use crate::data::error::Error;
use crate::data::key::KeyHasher;
use crate::exec::command::{CommandTable, OwnedArgs};
use crate::order::{AllLocalTurns, Gate, Sequencer, TurnQueues};
use crate::script::Declarations;
use crate::state::client::{Client, Mode};
use crate::state::dataset::Dataset;
use crate::state::rules::Rules;
use crate::state::shard::MemoryUsage;
use crate::state::stats::Stats;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

pub struct Engine {
    pub commands: &'static CommandTable,
    pub shards: usize,
    pub databases: usize,
    pub memory: MemoryUsage,
    pub(crate) hasher: KeyHasher,
    pub(crate) sequencer: Sequencer,
    pub(crate) queues: TurnQueues,
    pub(crate) pockets: AllLocalTurns,
    pub(crate) gate: Gate,
    /// The client that tasks run as.
    pub(crate) system: Arc<Client>,
    rules: Mutex<Rules>,
    /// Rises with each change of the rules.
    epoch: AtomicU64,
    thread_stats: Mutex<Vec<Arc<Stats>>>,
    pub(crate) declarations: Declarations,
    busy: AtomicBool,
    busy_script: Mutex<Option<BusyScript>>,
}

/// A script that has run past the busy threshold.
#[derive(Clone)]
pub struct BusyScript {
    /// Its name, if it is a function.
    pub function: Option<Vec<u8>>,
    pub command: OwnedArgs,
    pub has_written: bool,
    pub is_from_primary: bool,
    pub running_nanos: u64,
    pub killed: bool,
}

impl BusyScript {
    pub fn error(&self) -> Error {
        let kind = if self.function.is_some() { "FUNCTION" } else { "SCRIPT" };
        Error::new(format!(
            "BUSY Redis is busy running a script. You can only call {kind} KILL or SHUTDOWN NOSAVE."
        ))
    }
}

impl Engine {
    pub fn new(dataset: Dataset, commands: &'static CommandTable, rules: Rules) -> Arc<Self> {
        let memory = MemoryUsage::default();
        Arc::new(Self {
            commands,
            shards: dataset.shards.len(),
            databases: dataset.databases,
            hasher: dataset.hasher.clone(),
            sequencer: Sequencer::new(dataset.shards.len()),
            queues: TurnQueues::new(dataset, &memory, &rules),
            memory,
            pockets: AllLocalTurns::default(),
            gate: Gate::default(),
            system: Client::new(0, Mode::default(), ()),
            rules: rules.into(),
            epoch: 0.into(),
            thread_stats: Mutex::default(),
            declarations: Declarations::default(),
            busy: false.into(),
            busy_script: None.into(),
        })
    }

    /// A dataset to fill, for [`Keyspace::replace_dataset`](crate::Keyspace::replace_dataset).
    pub fn empty_dataset(&self, now_ms: i64) -> Dataset {
        Dataset::new(self.shards, self.databases, self.hasher.seed())
            .used_at(self.rules().policy, now_ms)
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

    pub(crate) fn new_stats(&self) -> Arc<Stats> {
        let stats = Arc::new(Stats::new(self.commands.all().len()));
        self.thread_stats.lock().push(Arc::clone(&stats));
        stats
    }

    /// The counters of every thread that has run commands.
    pub fn thread_stats(&self) -> Vec<Arc<Stats>> {
        self.thread_stats.lock().clone()
    }

    /// One counter, summed over all threads.
    pub fn total(&self, counter: impl Fn(&Stats) -> &crate::Counter) -> u64 {
        self.thread_stats.lock().iter().map(|stats| counter(stats).get()).sum()
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.busy.load(SeqCst)
    }

    /// Reads or changes the record of the busy script. Setting `killed` makes the script stop.
    pub fn with_busy_script<T>(&self, visit: impl FnOnce(&mut Option<BusyScript>) -> T) -> T {
        let mut script = self.busy_script.lock();
        let result = visit(&mut script);
        self.busy.store(script.is_some(), SeqCst);
        result
    }
}
