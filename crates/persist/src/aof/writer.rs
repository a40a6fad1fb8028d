//! Carries the log's queue to the disk, one round at a time. One sync covers a whole round.
//!
//! A failed write is tried again at the same offset. A failed sync is not, because the kernel may
//! have dropped the pages and would report success the second time. The files then have a gap,
//! and only a new snapshot makes them complete again.

use super::{Log, LogStart, LogStatus, Step, SyncPolicy, record};
use crate::disk::DiskFile;
use crate::manifest::{Segment, generation_of};
use crate::snapshot::Written;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

const SYNC_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// Unless replies are waiting, writes gather for this long, so that loops seldom wake the writer.
const GATHER_FOR: Duration = Duration::from_millis(1);
/// Writes to a file that was removed succeed, so the folder is looked at now and then.
const INSPECT_EVERY: Duration = Duration::from_secs(1);
const MAX_SPARE_BYTES: usize = 2 << 20;

pub struct LogWriter {
    log: Arc<Log>,
    steps: VecDeque<Step>,
    segment: Option<OpenSegment>,
    /// Whether the files that the manifest names hold every ticket up to `written`.
    is_complete: bool,
    /// The error that made them incomplete, if it was one.
    gap: Option<String>,
    written: u64,
    last_sync: Instant,
    last_inspection: Instant,
    log_bytes: u64,
}

struct OpenSegment {
    entry: Segment,
    files: Vec<OpenFile>,
}

struct OpenFile {
    file: Box<dyn DiskFile>,
    len: u64,
    synced_len: u64,
}

impl LogWriter {
    pub(super) fn new(log: Arc<Log>, start: LogStart) -> Self {
        let (log_bytes, needs_snapshot) = (start.log_bytes, !start.is_complete);
        log.queue.lock().status = LogStatus { log_bytes, needs_snapshot, ..LogStatus::default() };
        Self {
            log,
            steps: VecDeque::new(),
            segment: None,
            is_complete: start.is_complete,
            gap: None,
            written: start.last_ticket,
            last_sync: Instant::now(),
            last_inspection: Instant::now(),
            log_bytes: start.log_bytes,
        }
    }

    /// Serves the log for good. When a round releases a ticket that was waited for, or syncs a new
    /// one, `moved` is told how long it took.
    pub fn run(mut self, moved: impl Fn(Duration)) -> ! {
        let log = self.log.clone();
        loop {
            let (released, synced, began) = (log.released(), log.synced(), Instant::now());
            self.round(began);
            let awaited = log.awaited.load(Ordering::SeqCst);
            if log.synced() > synced || (log.released() > released && awaited > released) {
                moved(began.elapsed());
            }
            if !self.steps.is_empty() {
                std::thread::sleep(RETRY_AFTER);
                continue;
            }
            if awaited <= released {
                std::thread::sleep(GATHER_FOR);
            }
            let mut queue = log.queue.lock();
            if queue.steps.is_empty() {
                match self.sync_due(queue.policy) {
                    Some(due) => _ = log.has_work.wait_until(&mut queue, due),
                    None => log.has_work.wait(&mut queue),
                }
            }
        }
    }

    /// Does what has been queued, as far as the disk lets it.
    pub fn round(&mut self, now: Instant) {
        let policy = {
            let mut queue = self.log.queue.lock();
            self.steps.append(&mut queue.steps);
            queue.round_started = Some(now);
            queue.policy
        };
        if now >= self.last_inspection + INSPECT_EVERY {
            self.last_inspection = now;
            self.inspect();
        }
        let mut error = None;
        while let Some(mut step) = self.steps.pop_front() {
            let Err(cause) = self.perform(&mut step) else {
                self.recycle(step);
                continue;
            };
            self.steps.push_front(step);
            if !self.skip_to_fresh_start(&cause) {
                self.refuse_requests(&cause);
                error = Some(cause.to_string());
                break;
            }
        }
        if self.sync_due(policy).is_some_and(|due| due <= now) || policy == SyncPolicy::Always {
            self.last_sync = now;
            self.sync();
        }
        self.report(error.or_else(|| self.gap.clone()));
    }

    fn inspect(&mut self) {
        if self.is_complete && self.segment.is_some() {
            self.log.store.look_for_losses();
            if let Err(loss) = self.log.store.require_whole() {
                self.give_up_segment(&loss);
            }
        }
    }

    fn sync_due(&self, policy: SyncPolicy) -> Option<Instant> {
        let is_behind = self.is_complete && self.log.synced() < self.written;
        match policy {
            SyncPolicy::Always if is_behind => Some(self.last_sync),
            SyncPolicy::EverySecond if is_behind => Some(self.last_sync + SYNC_EVERY),
            _ => None,
        }
    }

    fn report(&self, failure: Option<String>) {
        let queue = &mut *self.log.queue.lock();
        match (&queue.status.failure, &failure) {
            (None, Some(cause)) => log::warn!("Cannot write the log, so writes stop: {cause}"),
            (Some(_), None) => log::warn!("The log is in order again, and writes go on"),
            _ => {}
        }
        // The policy may have turned to `always` since the round began.
        let may_skip_sync = queue.policy != SyncPolicy::Always || !self.is_complete;
        let released = if failure.is_none() && may_skip_sync { self.written } else { 0 };
        self.log.released.fetch_max(released.max(self.log.synced()), Ordering::SeqCst);
        if failure.is_some() != self.log.is_failing() {
            self.log.outage.fetch_add(1, Ordering::AcqRel);
        }
        (queue.round_started, queue.is_stalled) = (None, false);
        queue.status.failure = failure;
        queue.status.needs_snapshot = !self.is_complete;
        queue.status.log_bytes = self.log_bytes;
    }

    /// An error leaves the step fit to be tried again.
    fn perform(&mut self, step: &mut Step) -> io::Result<()> {
        match step {
            Step::Append { buffers, last_ticket } => {
                self.append(buffers)?;
                self.written = *last_ticket;
            }
            Step::Begin(entry) => self.begin(*entry)?,
            Step::Close => {
                self.sync();
                (self.segment, self.is_complete, self.gap) = (None, false, None);
            }
            Step::Retire => {
                if let Err(error) = self.log.store.switch(|manifest| manifest.is_retired = true) {
                    log::warn!("Cannot record that the log is off: {error}");
                }
            }
            Step::Sync(answer) => {
                self.sync();
                self.inspect();
                let gap = self.gap.as_deref().unwrap_or("the log has no snapshot to follow yet");
                _ = answer.send(if self.is_complete { Ok(()) } else { Err(io::Error::other(gap)) });
            }
            Step::Adopt(snapshot, answer) => _ = answer.send(self.adopt(*snapshot)),
        }
        Ok(())
    }

    fn append(&mut self, buffers: &mut [Vec<u8>]) -> io::Result<()> {
        let Some(segment) = &mut self.segment else { return Ok(()) };
        for (open, records) in segment.files.iter().zip(&mut *buffers) {
            record::seal(records);
            if !records.is_empty() {
                open.file.write_to(open.len, records)?;
            }
        }
        for (open, records) in segment.files.iter_mut().zip(buffers) {
            open.len += records.len() as u64;
            self.log_bytes += records.len() as u64;
        }
        Ok(())
    }

    fn begin(&mut self, entry: Segment) -> io::Result<()> {
        self.sync();
        let files = self.log.store.create(entry.set.log_names())?;
        if self.is_complete {
            self.is_complete = self.log.store.extend(|manifest| {
                manifest.segments.retain(|old| old.first_ticket < entry.first_ticket);
                manifest.segments.push(entry);
                manifest.is_retired = false;
            })?;
            self.gap = self.log.store.require_whole().err().map(|loss| loss.to_string());
        }
        // Those of an empty segment, or of one whose snapshot failed.
        let is_older = |name: &str| generation_of(name) < Some(entry.set.generation);
        self.log.store.remove_unnamed(|name| name.ends_with(".aof") && is_older(name));
        let files = files.into_iter().map(|file| OpenFile { file, len: 0, synced_len: 0 });
        self.segment = Some(OpenSegment { entry, files: files.collect() });
        Ok(())
    }

    fn sync(&mut self) {
        let Some(segment) = &mut self.segment else { return };
        let unsynced = segment.files.iter().filter(|open| open.synced_len < open.len);
        let files: Vec<_> = unsynced.map(|open| &*open.file).collect();
        if let Err(error) = self.log.store.disk().sync_files(&files) {
            return self.give_up_segment(&error);
        }
        segment.files.iter_mut().for_each(|open| open.synced_len = open.len);
        if self.is_complete {
            self.log.synced.store(self.written, Ordering::Release);
        }
    }

    fn give_up_segment(&mut self, cause: &io::Error) {
        (self.segment, self.is_complete, self.gap) = (None, false, Some(cause.to_string()));
    }

    fn adopt(&mut self, written: Written) -> io::Result<()> {
        self.sync();
        let (snapshot, before) = (written.set, self.log.store.manifest());
        let following = self.segment.as_ref().filter(|open| open.entry.set == snapshot);
        // The data in memory need not include a log that was switched off.
        let sets_aside = (before.is_retired && before.has_log()).then_some(snapshot.generation);
        self.log.store.replace(sets_aside, |manifest| {
            manifest.snapshot = Some(snapshot);
            (manifest.merged, manifest.is_log_base) = (written.merged, written.is_log_base);
            manifest.is_unsynced = written.is_unsynced;
            if let Some(merged) = written.merged {
                manifest.seen = vec![merged.fingerprint];
            }
            manifest.segments.retain(|old| old.set == snapshot && following.is_none());
            manifest.segments.extend(following.map(|open| open.entry));
            manifest.is_retired &= following.is_none() && manifest.has_log();
        })?;
        self.log_bytes = following.iter().flat_map(|open| &open.files).map(|open| open.len).sum();
        self.is_complete = following.is_some();
        if self.is_complete {
            self.gap = None;
            self.log.synced.store(self.written, Ordering::Release);
        }
        // Whoever waits for the snapshot looks at the status next.
        self.report(self.gap.clone());
        Ok(())
    }

    /// Drops a step that fails, and those behind it, if a later one does not depend on them: the
    /// log's closing, or the cut of a snapshot that has since been finished.
    fn skip_to_fresh_start(&mut self, cause: &io::Error) -> bool {
        let is_finished = |cut: &Segment| {
            self.steps.iter().any(|step| matches!(step, Step::Adopt(new, _) if new.set == cut.set))
        };
        let fresh_start = self.steps.iter().position(|step| match step {
            Step::Begin(cut) => is_finished(cut),
            step => matches!(step, Step::Close),
        });
        let Some(skipped @ 1..) = fresh_start else { return false };
        self.give_up_segment(cause);
        for step in self.steps.drain(..skipped).collect::<Vec<_>>() {
            if let Step::Append { last_ticket, .. } = step {
                self.written = last_ticket;
            }
            refuse(&step, cause);
            self.recycle(step);
        }
        true
    }

    /// Nobody is kept waiting behind a step that may never succeed.
    fn refuse_requests(&mut self, cause: &io::Error) {
        self.steps.retain(|step| !refuse(step, cause));
    }

    fn recycle(&self, step: Step) {
        let Step::Append { buffers, .. } = step else { return };
        let bytes: usize = buffers.iter().map(Vec::len).sum();
        let small = buffers.into_iter().filter(|buffer| buffer.capacity() <= MAX_SPARE_BYTES);
        let mut spare: Vec<_> = small.collect();
        spare.iter_mut().for_each(Vec::clear);
        let mut queue = self.log.queue.lock();
        queue.status.queued_bytes -= bytes;
        if queue.spare.is_empty() {
            queue.spare = spare;
        }
    }
}

/// Answers a step with an error, if it is one that takes an answer.
fn refuse(step: &Step, cause: &io::Error) -> bool {
    let (Step::Sync(answer) | Step::Adopt(_, answer)) = step else { return false };
    _ = answer.send(Err(io::Error::new(cause.kind(), cause.to_string())));
    true
}
