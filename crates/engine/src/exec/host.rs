//! What the engine asks of the thread that runs it: a clock, a policy, and a sink for what it produces.

use super::admission::{AccessPolicy, Call};
use crate::state::side_effects::Commit;
use crate::state::training::Training;

pub trait Clock {
    /// Unix time in milliseconds.
    fn now_ms(&self) -> i64;

    /// A monotonic clock, for durations.
    fn nanos(&self) -> u64;

    /// [`Clock::nanos`] after a thread has run some steps of the batch with this number, while it
    /// still holds their shards. No command is under way, so a simulation may switch threads here.
    fn nanos_after_steps(&self, _batch: u64, _shards: usize, _steps: usize) -> u64 {
        self.nanos()
    }

    /// The wait between two looks at a queue.
    fn pause(&self) {
        std::hint::spin_loop();
    }
}

/// What is known of a call that was timed.
#[derive(Clone, Copy)]
pub struct Measured {
    pub nanos: u64,
    /// How many calls it stands for.
    pub weight: u64,
    pub reply_bytes: u64,
}

pub trait Sink {
    /// Takes a batch's effects. It is called in stamp order, for every batch while logging is on.
    /// Returns the log position that must be durable before the batch's replies leave.
    fn commit(&mut self, commit: &Commit) -> u64;

    /// Frees something large, off the loop.
    fn dispose(&mut self, garbage: Box<dyn Send>);

    /// Runs a training, off the loop.
    fn train(&mut self, training: Training);

    fn timed(&mut self, call: &Call, measured: Measured);

    /// What MONITOR shows for a command.
    fn monitor_line(&self, call: &Call) -> Option<Vec<u8>>;

    /// Lets clients be answered while a busy script holds this thread.
    fn serve_while_busy(&mut self);

    /// Has the thread that looks after one shard visit a queue: see [`Worker::attend`](crate::Worker::attend).
    fn summon(&mut self, owner_of: usize, queue: usize);

    /// Workers that were turned away, by a barrier or a busy script, may try again.
    fn resume_planning(&mut self);
}

pub struct Host<'a> {
    pub clock: &'a dyn Clock,
    pub policy: &'a dyn AccessPolicy,
    pub sink: &'a mut dyn Sink,
}

impl Host<'_> {
    pub(crate) fn reborrow(&mut self) -> Host<'_> {
        Host { clock: self.clock, policy: self.policy, sink: self.sink }
    }
}
