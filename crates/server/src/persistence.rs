//! Connects the running server to its files.
//!
//! Invariant: no loop touches the disk. Loops only append to the log's queue and encode slices of a
//! snapshot; one thread writes the log, and another runs the jobs: loading and saving, one at a time.

mod folder;
mod info;
pub mod jobs;
mod loading;
mod saving;
mod schedule;
mod thread;
mod tools;

pub use info::info;
pub use loading::{install, load_in_place, load_options};
pub use schedule::{shut_down, tick};
pub use thread::start;
pub use tools::{check, export};

use crate::net::loops::Loops;
use crate::observe::Observer;
use crate::settings::Refused;
use crate::settings::{AppendFsync, LiveSettings, Settings};
use jobs::{Job, Jobs, Purpose, Transfer};
use loading::Load;
use parking_lot::Mutex;
use shardwell_engine::{Call, Commit, Engine, Error, Executor, Result};
use shardwell_persist::{Aux, Log, SyncPolicy};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

const LOADING: Error = Error::fixed("LOADING Redis is loading the dataset in memory");
const CANNOT_SAVE: Error = Error::fixed(
    "MISCONF Redis is configured to save RDB snapshots, but it's currently unable to persist to \
     disk. Commands that may modify the data set are disabled, because this instance is configured \
     to report errors during writes if RDB snapshotting fails (stop-writes-on-bgsave-error option). \
     Please check the Redis logs for details about the RDB error.",
);

/// Where the data lies in the replication stream. It is saved with the data, to resume from.
pub trait StreamPlace: Send + Sync {
    /// Empty if nothing can resume. No write may be under way.
    fn fields(&self) -> Aux;

    /// The data that had these fields has been loaded, in this barrier.
    fn restore(&self, db: &mut Executor, fields: &Aux);
}

pub struct Persistence {
    engine: Arc<Engine>,
    settings: &'static LiveSettings,
    loops: &'static Loops,
    observer: &'static Observer,
    /// Set once the data folder is claimed. Without `appendonly` it stays closed.
    log: OnceLock<Arc<Log>>,
    /// The `appendonly` setting, as of the last barrier.
    wants_log: AtomicBool,
    is_loading: AtomicBool,
    /// The last save failed, and the settings say that this stops writes.
    cannot_save: AtomicBool,
    loading: Mutex<Load>,
    pub jobs: Jobs,
    /// Set before `start`.
    pub stream_place: OnceLock<Box<dyn StreamPlace>>,
}

impl Persistence {
    pub fn new(
        engine: Arc<Engine>,
        settings: &'static LiveSettings,
        loops: &'static Loops,
        observer: &'static Observer,
    ) -> Self {
        Self {
            engine,
            settings,
            loops,
            observer,
            log: OnceLock::new(),
            wants_log: settings.get().appendonly.into(),
            is_loading: true.into(),
            cannot_save: false.into(),
            loading: Load::new().into(),
            jobs: Jobs::new(),
            stream_place: OnceLock::new(),
        }
    }

    /// Whether `commit` wants effects. After it changes, call `Replication::update_logging` in a barrier.
    pub fn needs_effects(&self) -> bool {
        self.wants_log.load(SeqCst)
    }

    pub fn is_loading(&self) -> bool {
        self.is_loading.load(SeqCst)
    }

    /// Whether `admit` might refuse anything.
    pub fn is_restricting(&self) -> bool {
        self.is_loading() || self.cannot_save.load(SeqCst) || self.is_log_failing()
    }

    pub fn is_log_failing(&self) -> bool {
        self.log.get().is_some_and(|log| log.is_failing())
    }

    /// Replies up to this log position may leave. When it moves, the loops are woken.
    pub fn released(&self) -> u64 {
        self.log.get().map_or(0, |log| log.released())
    }

    /// The position of the last batch that was logged.
    pub fn log_position(&self) -> u64 {
        self.log.get().map_or(0, |log| log.appended())
    }

    /// How far the log is safe on disk. `None` while it is off, or has no snapshot to follow.
    pub fn synced_position(&self) -> Option<u64> {
        self.working_log().map(|log| log.synced())
    }

    /// Syncs the log soon, whatever `appendfsync` says.
    pub fn request_sync(&self) {
        self.working_log().filter(|log| log.synced() < log.appended()).map(|log| log.sync());
    }

    /// What waits in memory for the log's thread.
    pub fn unwritten_bytes(&self) -> usize {
        self.log.get().map_or(0, |log| log.status().queued_bytes)
    }

    /// Queues a snapshot into one file, for a replica.
    pub fn request_transfer(&self, transfer: Transfer) {
        self.jobs.lock().push(Job::Transfer(transfer));
    }

    pub fn admit(&self, call: &Call) -> Result<()> {
        if self.is_loading() && !call.command.has(shardwell_engine::Flag::Loading) {
            return Err(LOADING);
        }
        // PING fails too, so that health checks notice.
        if !call.writes && call.command.name != "ping" {
            return Ok(());
        }
        self.takes_writes()
    }

    /// Fails while a disk that does not work makes the server refuse writes.
    pub fn takes_writes(&self) -> Result<()> {
        if self.cannot_save.load(SeqCst) {
            return Err(CANNOT_SAVE);
        }
        match self.log.get().filter(|log| log.is_failing()).and_then(|log| log.status().failure) {
            Some(cause) => {
                Err(Error::new(format!("MISCONF Errors writing to the AOF file: {cause}")))
            }
            None => Ok(()),
        }
    }

    /// Returns the log position that the batch's replies must wait for.
    pub fn commit(&self, commit: &Commit) -> u64 {
        self.log.get().map_or(0, |log| log.commit(commit))
    }

    /// Returns whether the log was turned on or off.
    pub fn reconfigure(&self, old: &Settings, new: &Settings) -> Result<bool, Refused> {
        let is_switching = new.appendonly != self.needs_effects();
        if is_switching && self.is_loading() {
            return Err(("appendonly", "it cannot change while the dataset is loading".into()));
        }
        if let Some(log) = self.log.get() {
            if new.dir != old.dir && old.appendonly && new.appendonly {
                return Err((
                    "dir",
                    "the log is in use; switch `appendonly` off to move it".into(),
                ));
            }
            log.set_policy(sync_policy(new));
        }
        if is_switching {
            self.wants_log.store(new.appendonly, SeqCst);
            match self.log.get() {
                Some(log) if !new.appendonly => log.retire(),
                _ => self.restart_log(),
            }
        }
        self.update_cannot_save(new);
        Ok(is_switching)
    }

    fn stream_fields(&self) -> Aux {
        self.stream_place.get().map(|place| place.fields()).unwrap_or_default()
    }

    fn working_log(&self) -> Option<&Arc<Log>> {
        self.log.get().filter(|log| log.is_open() && !log.status().needs_snapshot)
    }

    /// Has the log start afresh at a new snapshot, if it is wanted.
    fn restart_log(&self) {
        if let Some(log) = self.log.get() {
            log.close();
        }
        if self.needs_effects() {
            self.jobs.lock().schedule(Purpose::Rewrite);
        }
    }

    fn update_cannot_save(&self, settings: &Settings) {
        let is_strict = settings.stop_writes_on_bgsave_error && !settings.save.is_empty();
        self.cannot_save.store(is_strict && self.jobs.lock().saves.failures > 0, SeqCst);
    }
}

fn sync_policy(settings: &Settings) -> SyncPolicy {
    match settings.appendfsync {
        AppendFsync::Always => SyncPolicy::Always,
        AppendFsync::EverySec => SyncPolicy::EverySecond,
        AppendFsync::No => SyncPolicy::Never,
    }
}
