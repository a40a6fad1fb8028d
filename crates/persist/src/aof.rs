//! The append-only log, as the event loops see it: a queue in memory and a few positions.
//!
//! Invariant: under `appendfsync always`, `released` passes a ticket only once every part of that
//! ticket and of all earlier ones is synced, in files that the manifest names.
//!
//! Each batch that changed something takes the next ticket. Each of its parts becomes a record,
//! which is queued for its shard's file. Only the [`LogWriter`] touches those.

pub(crate) mod merge;
mod record;
mod writer;

pub use writer::LogWriter;

use crate::manifest::{FileSet, Segment};
use crate::snapshot::Written;
use crate::store::Store;
use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex};
use shardwell_engine::Commit;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// Past either of these, replies wait for the disk whatever the policy.
const MAX_QUEUED_BYTES: usize = 32 << 20;
const MAX_ROUND: Duration = Duration::from_secs(1);

/// When the log is synced: the `appendfsync` setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SyncPolicy {
    Always,
    #[default]
    EverySecond,
    Never,
}

/// Where recovery left the files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogStart {
    pub last_ticket: u64,
    pub(crate) log_bytes: u64,
    pub snapshot_bytes: u64,
    /// How many were replayed.
    pub batches: u64,
    /// Each start adds one, until a snapshot replaces them.
    pub segments: usize,
    /// Whether the files hold exactly the data in memory, so that a log can simply follow them.
    pub is_complete: bool,
}

/// The log's state, for INFO and for deciding on a rewrite.
#[derive(Clone, Debug, Default)]
pub struct LogStatus {
    /// Why writes are not reaching the disk.
    pub failure: Option<String>,
    /// The files lack writes that only a new snapshot can supply.
    pub needs_snapshot: bool,
    /// The size of the segments since the last snapshot.
    pub log_bytes: u64,
    pub queued_bytes: usize,
    /// How often a slow disk has held replies back.
    pub delays: u64,
}

pub struct Log {
    store: Arc<Store>,
    queue: Mutex<Queue>,
    has_work: Condvar,
    /// The last ticket given out, safe on disk, and free to be revealed.
    appended: AtomicU64,
    synced: AtomicU64,
    released: AtomicU64,
    /// The last ticket that replies must wait for, from the moment that it is given out.
    awaited: AtomicU64,
    is_open: AtomicBool,
    /// Counts the starts and ends of outages, so it is odd while the disk is failing.
    outage: AtomicU64,
    /// An outage in which no client's write is still on its way.
    drained_outage: AtomicU64,
}

#[derive(Default)]
struct Queue {
    steps: VecDeque<Step>,
    /// Emptied buffers, kept for their capacity.
    spare: Vec<Vec<u8>>,
    files: usize,
    policy: SyncPolicy,
    round_started: Option<Instant>,
    is_stalled: bool,
    status: LogStatus,
}

enum Step {
    /// A buffer of records for each file.
    Append {
        buffers: Vec<Vec<u8>>,
        last_ticket: u64,
    },
    Begin(Segment),
    Close,
    Retire,
    Sync(Sender<io::Result<()>>),
    Adopt(Written, Sender<io::Result<()>>),
}

impl Log {
    /// A closed log. Nothing reaches the disk until its writer runs.
    pub fn new(store: Arc<Store>, start: LogStart) -> (Arc<Self>, LogWriter) {
        let log = Arc::new(Self {
            store,
            queue: Mutex::default(),
            has_work: Condvar::new(),
            appended: start.last_ticket.into(),
            synced: start.last_ticket.into(),
            released: start.last_ticket.into(),
            awaited: 0.into(),
            is_open: false.into(),
            outage: 0.into(),
            drained_outage: 0.into(),
        });
        (log.clone(), LogWriter::new(log, start))
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn set_policy(&self, policy: SyncPolicy) {
        self.queue.lock().policy = policy;
        self.has_work.notify_one();
    }

    fn push(&self, step: Step) {
        self.queue.lock().steps.push_back(step);
        self.has_work.notify_one();
    }

    /// Sends later batches to new files. Call it at the start, and exactly at a snapshot's cut.
    pub fn begin_segment(&self, set: FileSet) {
        let mut queue = self.queue.lock();
        queue.files = set.files;
        queue.steps.push_back(Step::Begin(Segment { set, first_ticket: self.appended() + 1 }));
        self.is_open.store(true, Ordering::Release);
        self.has_work.notify_one();
    }

    /// Stops logging. The files stay valid, but a later segment needs a snapshot before it.
    pub fn close(&self) {
        let mut queue = self.queue.lock();
        self.is_open.store(false, Ordering::Release);
        queue.status.needs_snapshot = true;
        queue.steps.push_back(Step::Close);
        self.has_work.notify_one();
    }

    /// Stops logging for good: a start will load the files so far only if it has `appendonly`.
    pub fn retire(&self) {
        self.close();
        self.push(Step::Retire);
    }

    /// Logs a batch's effects, if the log is open. Returns the ticket that must be released before
    /// its replies leave. While the disk is failing, writes are refused and reads go on without it.
    pub fn commit(&self, commit: &Commit) -> u64 {
        if self.is_open() {
            let parts = commit.parts.iter().filter(|(_, effects)| record::has_payload(effects));
            self.append(parts.map(|&(shard, effects)| {
                (shard, |out: &mut Vec<u8>| record::write_effects(out, effects))
            }));
        }
        let is_read = |outage| {
            commit.parts.is_empty() || outage == self.drained_outage.load(Ordering::Acquire)
        };
        if self.outage().is_some_and(is_read) { 0 } else { self.awaited.load(Ordering::Acquire) }
    }

    /// Logs one batch, if the log is open. Each part is a shard and a writer of its record's
    /// payload. Several may have the same shard: the header counts records, as recovery does.
    pub fn append<W: FnOnce(&mut Vec<u8>)>(&self, parts: impl Iterator<Item = (usize, W)> + Clone) {
        let count = parts.clone().count() as u32;
        if count == 0 {
            return;
        }
        let queue = &mut *self.queue.lock();
        if !self.is_open() {
            return;
        }
        if !matches!(queue.steps.back(), Some(Step::Append { .. })) {
            let buffers = (0..queue.files).map(|_| queue.spare.pop().unwrap_or_default()).collect();
            queue.steps.push_back(Step::Append { buffers, last_ticket: 0 });
            self.has_work.notify_one();
        }
        let Some(Step::Append { buffers, last_ticket }) = queue.steps.back_mut() else { return };
        *last_ticket = self.appended() + 1;
        for (shard, payload) in parts {
            let buffer = &mut buffers[shard % queue.files];
            let before = buffer.len();
            record::append(buffer, *last_ticket, count, payload);
            queue.status.queued_bytes += buffer.len() - before;
        }
        self.appended.store(*last_ticket, Ordering::Release);
        let is_behind = queue.is_stalled || queue.status.queued_bytes > MAX_QUEUED_BYTES;
        if queue.policy == SyncPolicy::Always || is_behind {
            self.awaited.store(*last_ticket, Ordering::Release);
        }
    }

    pub fn released(&self) -> u64 {
        self.released.load(Ordering::Acquire)
    }

    pub fn appended(&self) -> u64 {
        self.appended.load(Ordering::Acquire)
    }

    pub fn synced(&self) -> u64 {
        self.synced.load(Ordering::Acquire)
    }

    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Acquire)
    }

    pub fn is_failing(&self) -> bool {
        self.outage().is_some()
    }

    /// While the disk is failing, a number that tells this outage from others.
    pub fn outage(&self) -> Option<u64> {
        Some(self.outage.load(Ordering::Acquire)).filter(|count| count % 2 == 1)
    }

    /// Says that every write admitted before `outage` has committed. Effects in the rest of it come
    /// from expiry, and need not hold up the reads that caused them.
    pub fn mark_drained(&self, outage: u64) {
        self.drained_outage.store(outage, Ordering::Release);
    }

    /// Syncs what has been logged so far, whatever the policy.
    pub fn sync(&self) -> Receiver<io::Result<()>> {
        let (answer, outcome) = crossbeam_channel::bounded(1);
        self.push(Step::Sync(answer));
        outcome
    }

    /// Makes a finished snapshot the start of the data, in place of everything before its cut.
    pub fn adopt(&self, snapshot: Written) -> Receiver<io::Result<()>> {
        let (answer, outcome) = crossbeam_channel::bounded(1);
        self.push(Step::Adopt(snapshot, answer));
        outcome
    }

    /// Notices a disk that has stopped answering. Call it a few times a second.
    pub fn watch(&self, now: Instant) {
        let queue = &mut *self.queue.lock();
        if !queue.is_stalled && queue.round_started.is_some_and(|then| now - then > MAX_ROUND) {
            queue.is_stalled = true;
            queue.status.delays += 1;
        }
    }

    pub fn status(&self) -> LogStatus {
        self.queue.lock().status.clone()
    }
}
