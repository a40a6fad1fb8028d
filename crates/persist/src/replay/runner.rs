//! One thread's share of a replay.
//!
//! Invariant: a batch is planned and stamped under one lock, which holds the place in the log. Each
//! has a session of its own, so the next need not wait for it to run.

use super::chunk::{Chunk, Failure, Origin};
use crate::error::{Error, Result};
use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex};
use shardwell_engine::{Batch, Client, Engine, Host, Is, ManualClock, Mode, Planning};
use shardwell_engine::{Session, Stop, Unrestricted, Worker};
use shardwell_resp::Reply;
use std::collections::VecDeque;
use std::sync::Arc;

/// A batch is offered this much, or more if its first command is longer.
const WINDOW_BYTES: usize = 48 << 10;
/// While one batch waits for its turns, the thread plans the next.
const MAX_IN_FLIGHT: usize = 2;

/// What the threads share.
pub struct Pending {
    engine: Arc<Engine>,
    origin: Origin,
    clock: ManualClock,
    queue: Mutex<Queue>,
    has_changed: Condvar,
    verdict: Mutex<Verdict>,
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<Arc<Chunk>>,
    /// The place in the first chunk, and the database that is selected there.
    at: usize,
    db: usize,
    batches: usize,
    is_closed: bool,
}

#[derive(Default)]
struct Verdict {
    /// The earliest, with its batch's number.
    fatal: Option<(usize, Error)>,
    skipped: u64,
}

impl Pending {
    pub fn new(engine: &Arc<Engine>, origin: Origin, now_ms: i64) -> Self {
        let (queue, has_changed, verdict) = Default::default();
        Self {
            engine: engine.clone(),
            origin,
            clock: ManualClock(now_ms),
            queue,
            has_changed,
            verdict,
        }
    }

    pub fn push(&self, chunk: Chunk) {
        if !chunk.commands.is_empty() {
            self.queue.lock().chunks.push_back(chunk.into());
            self.has_changed.notify_all();
        }
    }

    /// Drops what has not been planned, and lets the helpers end.
    pub fn close(&self) {
        *self.queue.lock() = Queue { is_closed: true, ..Queue::default() };
        self.has_changed.notify_all();
    }

    pub fn has_failed(&self) -> bool {
        self.verdict.lock().fatal.is_some()
    }

    /// For when every batch has finished.
    pub fn outcome(&self) -> Result<()> {
        let Verdict { fatal, skipped } = std::mem::take(&mut *self.verdict.lock());
        if skipped > 1 {
            log::warn!("{skipped} logged commands did not fit the data, and were skipped");
        }
        fatal.map_or(Ok(()), |(_, error)| Err(error))
    }

    fn record(&self, batch: usize, Failure { error, is_fatal }: Failure) {
        let verdict = &mut *self.verdict.lock();
        if !is_fatal {
            if verdict.skipped == 0 {
                log::warn!("Skipping a command: {}", error.summary());
            }
            verdict.skipped += 1;
        } else if verdict.fatal.as_ref().is_none_or(|(earliest, _)| batch < *earliest) {
            verdict.fatal = Some((batch, error));
        }
    }
}

pub struct Runner {
    pending: Arc<Pending>,
    worker: Worker,
    home: Sender<Box<Batch>>,
    finished: Receiver<Box<Batch>>,
    in_flight: Vec<Flight>,
    replies: Reply,
}

/// A batch on its way.
struct Flight {
    number: usize,
    session: Session,
    chunk: Arc<Chunk>,
    start: usize,
}

impl Runner {
    pub fn new(pending: &Arc<Pending>) -> Self {
        let (home, finished) = crossbeam_channel::unbounded();
        let sender = home.clone();
        let worker = Worker::new(&pending.engine, move |batch| drop(sender.send(batch)));
        let (in_flight, replies) = (Vec::new(), Reply::new(false));
        Self { pending: pending.clone(), worker, home, finished, in_flight, replies }
    }

    /// Runs whatever comes, until the queue is closed.
    pub fn help(mut self) {
        loop {
            self.run_until_left(0);
            self.finish_batches();
            let (pending, is_idle) =
                (&self.pending, |queue: &mut Queue| queue.chunks.is_empty() && !queue.is_closed);
            let mut queue = pending.queue.lock();
            pending.has_changed.wait_while(&mut queue, is_idle);
            if queue.is_closed {
                return;
            }
        }
    }

    /// Runs batches until no more than this many chunks are waiting.
    pub fn run_until_left(&mut self, chunks: usize) {
        let (pending, sink) = (self.pending.clone(), &mut Vec::new());
        let host = &mut Host { clock: &pending.clock, policy: &Unrestricted, sink };
        loop {
            let mut queue = pending.queue.lock();
            if queue.chunks.len() <= chunks {
                return;
            }
            self.submit_next(&mut queue, host);
            drop(queue);
            self.worker.drive(host, usize::MAX);
            while !self.finished.is_empty() || self.in_flight.len() >= MAX_IN_FLIGHT {
                self.check_next();
            }
        }
    }

    pub fn finish_batches(&mut self) {
        while !self.in_flight.is_empty() {
            self.check_next();
        }
    }

    fn submit_next(&mut self, queue: &mut Queue, host: &mut Host) {
        let (chunk, start, number) = (queue.chunks[0].clone(), queue.at, queue.batches);
        let mode = Mode::default().with(Is::Primary, true).with_db(queue.db);
        let mut session = Session::new(Client::new(number as u64 + 1, mode));
        let (rest, mut window, mut is_barrier) = (&chunk.commands[start..], WINDOW_BYTES, false);
        let taken = loop {
            // Only a barrier, which the thread that stamped it is running, can be in the way.
            let Some(mut batch) = self.worker.begin(is_barrier) else {
                std::thread::yield_now();
                continue;
            };
            let (offered, planning) =
                (rest.len().min(window), Planning { token: number, restricted: false });
            batch.input.extend_from_slice(&rest[..offered]);
            let planned = self.worker.plan(&mut batch, &mut session, 0..offered, planning, host);
            let is_empty = batch.segments() == 0;
            self.worker
                .submit(batch, host.clock)
                .into_iter()
                .for_each(|run| _ = self.home.send(run));
            if !is_empty {
                break planned.end;
            }
            self.worker.drive(host, usize::MAX);
            match planned.stop {
                Stop::Barrier => is_barrier = true,
                Stop::Drained if offered < rest.len() => window *= 4,
                _ => break 0,
            }
        };
        (queue.at, queue.db, queue.batches) = (start + taken, session.mode().db(), number + 1);
        if taken == 0 || taken == rest.len() {
            queue.chunks.pop_front();
            queue.at = 0;
        }
        let flight = Flight { number, session, chunk, start };
        if flight.session.is_in_batch() {
            self.in_flight.push(flight);
        } else {
            self.judge(&flight, &[], true);
        }
    }

    fn check_next(&mut self) {
        let mut batch = self.finished.recv().expect("the runner keeps a sender");
        let is_its = |flight: &Flight| batch.segments() > 0 && flight.number == batch.token(0);
        if let Some(index) = self.in_flight.iter().position(is_its) {
            let (mut flight, mut replies) =
                (self.in_flight.swap_remove(index), std::mem::take(&mut self.replies));
            let session = &mut flight.session;
            let whole = batch.replies(0, session, &self.pending.engine, u64::MAX, &mut replies);
            let is_stuck = !session.is_idle()
                || session.client().queued_commands().is_some()
                || session.mode().is(Is::Closing);
            self.judge(&flight, whole.unwrap_or_else(|| replies.flatten()), is_stuck);
            replies.clear(WINDOW_BYTES);
            self.replies = replies;
        }
        self.worker.recycle(batch);
    }

    fn judge(&self, flight: &Flight, replies: &[u8], is_stuck: bool) {
        let Pending { origin, engine, .. } = &*self.pending;
        let failures =
            flight.chunk.failures(flight.start, replies, is_stuck, *origin, engine.commands);
        failures.into_iter().for_each(|failure| self.pending.record(flight.number, failure));
    }
}
