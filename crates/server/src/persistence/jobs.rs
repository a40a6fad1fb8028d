//! The queue of jobs, and the record of how they went.

use crate::observe::now_ms;
use parking_lot::{Condvar, Mutex, MutexGuard};
use shardwell_engine::Keyspace;
use shardwell_engine::rdb::Version;
use shardwell_persist::Aux;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

/// Why a snapshot is taken. Only a save replaces the file at `dbfilename`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Save,
    Rewrite,
}

pub type Outcome = Result<(), String>;

/// Who hears of a snapshot, and when.
pub enum Listener {
    Nobody,
    AtCut(Box<dyn FnOnce(Outcome) + Send>),
    AtEnd(Box<dyn FnOnce(Outcome) + Send>),
}

/// A request for all the data as one standard RDB file.
pub struct Transfer {
    /// Empty. It is a valid file only once `done` is called.
    pub file: File,
    /// The version that the replicas load, and the oldest that the file may have.
    pub reader: Version,
    pub least: Version,
    /// Runs in the cut's task, and returns auxiliary fields for the file.
    pub at_cut: Box<dyn FnOnce(&mut Keyspace) -> Aux + Send>,
    /// Gets the file's length.
    pub done: Box<dyn FnOnce(io::Result<u64>) + Send>,
}

pub enum Job {
    Snapshot(Purpose, Listener),
    /// The save that follows a FLUSHALL, and the clients that wait for it.
    Flush(Vec<Box<dyn FnOnce(Outcome) + Send>>),
    Transfer(Transfer),
    /// Something during which no snapshot may be cut.
    Exclusive(Box<dyn FnOnce() + Send>),
    Reload {
        save: bool,
        done: Box<dyn FnOnce(Outcome) + Send>,
    },
}

impl Job {
    fn purpose(&self) -> Purpose {
        if let Self::Snapshot(purpose, _) = self { *purpose } else { Purpose::Save }
    }
}

/// How snapshots with one purpose have gone.
#[derive(Default)]
pub struct Record {
    pub attempts: u64,
    /// Since the last snapshot that succeeded.
    pub failures: u32,
    pub last_duration: Option<Duration>,
    pub last_end: Option<Instant>,
}

#[derive(Default)]
pub struct State {
    queue: VecDeque<Job>,
    pub running: Option<(Purpose, Instant)>,
    /// Tells the running job to give up.
    pub is_cancelled: bool,
    /// Whether the running job is a save that nobody waits for.
    is_background_save: bool,
    pub saves: Record,
    pub rewrites: Record,
    /// When the last snapshot was finished, and the count of changes at its cut.
    pub saved_ms: i64,
    pub saved_changes: u64,
    pub snapshot_bytes: u64,
}

pub struct Jobs {
    state: Mutex<State>,
    has_job: Condvar,
}

/// The state, locked.
pub struct Queue<'a> {
    state: MutexGuard<'a, State>,
    has_job: &'a Condvar,
}

impl Jobs {
    pub(super) fn new() -> Self {
        let state = State { saved_ms: now_ms(), ..State::default() };
        Self { state: state.into(), has_job: Condvar::new() }
    }

    pub fn lock(&self) -> Queue<'_> {
        Queue { state: self.state.lock(), has_job: &self.has_job }
    }

    /// Waits for a job, and notes that it is running.
    pub(super) fn take(&self) -> Job {
        let mut state = self.state.lock();
        self.has_job.wait_while(&mut state, |state| state.queue.is_empty());
        let job = state.queue.pop_front().expect("the queue is not empty");
        (state.running, state.is_cancelled) = (Some((job.purpose(), Instant::now())), false);
        state.is_background_save =
            matches!(job, Job::Snapshot(Purpose::Save, Listener::Nobody | Listener::AtCut(_)));
        job
    }
}

impl State {
    /// The purpose of the job that is running, or is just about to.
    pub fn current(&self) -> Option<Purpose> {
        self.running.map(|(purpose, _)| purpose).or(self.queue.front().map(Job::purpose))
    }

    pub fn is_waiting(&self, purpose: Purpose) -> bool {
        let mut waiting = self.queue.iter().skip(self.running.is_none().into());
        waiting.any(|job| matches!(job, Job::Snapshot(queued, _) if *queued == purpose))
    }

    pub fn record(&mut self, purpose: Purpose) -> &mut Record {
        if purpose == Purpose::Save { &mut self.saves } else { &mut self.rewrites }
    }
}

impl Queue<'_> {
    pub fn push(&mut self, job: Job) {
        self.queue.push_back(job);
        self.has_job.notify_one();
    }

    /// Sees to it that a snapshot is cut after this moment.
    pub fn schedule(&mut self, purpose: Purpose) {
        if !self.is_waiting(purpose) {
            self.push(Job::Snapshot(purpose, Listener::Nobody));
        }
    }

    /// A background save of the flushed data is not worth waiting for.
    pub fn save_after_flush(&mut self, done: Option<Box<dyn FnOnce(Outcome) + Send>>) {
        self.is_cancelled |= self.running.is_some() && self.is_background_save;
        match self.queue.back_mut() {
            Some(Job::Flush(waiting)) => waiting.extend(done),
            _ => self.push(Job::Flush(done.into_iter().collect())),
        }
    }

    /// Drops the saves that nobody waits for, and returns whether there were any.
    pub fn unschedule_saves(&mut self) -> bool {
        let before = self.queue.len();
        self.queue.retain(|job| !matches!(job, Job::Snapshot(Purpose::Save, Listener::Nobody)));
        self.queue.len() < before
    }

    /// Runs `job` next, and has the running one give up.
    pub fn preempt(&mut self, job: Job) {
        self.is_cancelled = true;
        self.queue.push_front(job);
        self.has_job.notify_one();
    }
}

impl Deref for Queue<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Queue<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
