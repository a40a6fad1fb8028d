//! A worker for a thread with one connection, which waits for each batch: a replica's link, or a replay.

use super::batch::{Batch, Reach, Task};
use super::engine::Engine;
use super::session::Session;
use super::worker::{Planning, Stop, Worker};
use crate::exec::host::Host;
use crossbeam_channel::Receiver;
use shardwell_resp::Reply;
use std::sync::Arc;

/// A batch is offered this much input, or more if its first request is longer.
const WINDOW_BYTES: usize = 128 << 10;
/// Another thread is woken for each this many commands of a batch. Fewer are not worth the wake-up.
const OPS_PER_HELPER: usize = 256;

pub struct BlockingWorker {
    engine: Arc<Engine>,
    worker: Worker,
    finished: Receiver<Box<Batch>>,
}

/// What one batch did.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The input that it took.
    pub bytes: usize,
    /// See [`Batch::log_position`].
    pub log_position: u64,
}

impl BlockingWorker {
    pub fn new(engine: &Arc<Engine>) -> Self {
        let (home, finished) = crossbeam_channel::bounded(1);
        let worker = Worker::new(engine, move |batch| drop(home.send(batch)));
        Self { engine: Arc::clone(engine), worker, finished }
    }

    /// Runs some of the requests at the start of `input` as one batch, and adds their replies to `out`.
    ///
    /// It takes nothing if no request is whole, if something is in the way for now, or if `may_run`
    /// says no. That is asked with the batch open, so no barrier comes between it and the requests.
    pub fn run(
        &mut self,
        session: &mut Session,
        input: &[u8],
        out: &mut Reply,
        host: &mut Host,
        may_run: impl Fn(&Session) -> bool,
    ) -> Progress {
        let (mut is_barrier, mut window) = (false, WINDOW_BYTES);
        while let Some(mut batch) = self.worker.begin(is_barrier) {
            let may_run = may_run(session);
            let offered = if may_run { input.len().min(window) } else { 0 };
            batch.input.extend_from_slice(&input[..offered]);
            let planning = Planning { token: 0, restricted: false };
            let planned = self.worker.plan(&mut batch, session, 0..offered, planning, host);
            let mut batch = self.complete(batch, host);
            if batch.segments() > 0
                && let Some(bytes) = batch.replies(0, session, &self.engine, u64::MAX, out)
            {
                out.raw(bytes);
            }
            let progress = Progress { bytes: planned.end, log_position: batch.log_position() };
            self.worker.recycle(batch);
            match planned.stop {
                Stop::Barrier if planned.end == 0 => is_barrier = true,
                Stop::Unfinished if planned.end == 0 => {}
                Stop::Drained if planned.end == 0 && may_run && window < input.len() => window *= 4,
                _ => return progress,
            }
        }
        Progress::default()
    }

    /// Runs a task, or returns it if a barrier or a busy script is in the way.
    pub fn run_task(&mut self, reach: Reach, task: Task, host: &mut Host) -> Option<Task> {
        let Some(mut batch) = self.worker.begin(reach == Reach::Barrier) else { return Some(task) };
        let refused = self.worker.plan_task(&mut batch, reach, task);
        let batch = self.complete(batch, host);
        self.worker.recycle(batch);
        refused
    }

    fn complete(&mut self, batch: Box<Batch>, host: &mut Host) -> Box<Batch> {
        let helpers = (batch.weight() / OPS_PER_HELPER).min(self.engine.shards - 1);
        self.worker.submit(batch, host.clock).unwrap_or_else(|| {
            if helpers > 0 {
                self.worker.share_turns();
                (1..=helpers).for_each(|shard| host.sink.summon(shard, shard));
            }
            self.worker.drive(host, usize::MAX);
            self.finished.recv().expect("the worker keeps the sender")
        })
    }
}
