//! What a loop does by the clock: timeouts of blocked commands, and its shard's upkeep.

use super::{EventLoop, Message};
use shardwell_engine::{Executor, Reach, ShardSet};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// A slice of upkeep. The loop serves its clients between slices.
const SLICE_NANOS: u64 = 200_000;
/// The pause between rounds of upkeep: short while keys keep falling due, long otherwise.
const BUSY_INTERVAL: Duration = Duration::from_millis(10);
const IDLE_INTERVAL: Duration = Duration::from_millis(100);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A loop is quiet if it made fewer reads than this in an idle interval. It then gives back its
/// spare memory once per sweep interval, or at once if it has made many reads since it last did.
const QUIET_READS: u64 = 10;
const MANY_READS: u64 = 2000;

pub struct Timers {
    /// The deadlines of blocked commands, in Unix milliseconds, with their connections.
    blocked: BTreeSet<(i64, usize)>,
    /// Absent while a slice is on its way.
    upkeep_at: Option<Instant>,
    sweep_at: Instant,
    /// The time and the count of reads, when it last looked whether it is quiet, and last gave back.
    looked: (Instant, u64),
    released: (Instant, u64),
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            blocked: BTreeSet::new(),
            upkeep_at: Some(Instant::now()),
            sweep_at: Instant::now(),
            looked: (Instant::now(), 0),
            released: (Instant::now(), 0),
        }
    }
}

impl Timers {
    pub fn reset(&mut self, token: usize, timer_ms: &mut Option<i64>, deadline_ms: Option<i64>) {
        if let Some(old) = std::mem::replace(timer_ms, deadline_ms) {
            self.blocked.remove(&(old, token));
        }
        self.blocked.extend(deadline_ms.map(|deadline| (deadline, token)));
    }
}

impl EventLoop {
    pub(super) fn time_to_next_timer(&self) -> Duration {
        let timers = &self.timers;
        let periodic = timers
            .upkeep_at
            .unwrap_or(timers.sweep_at)
            .min(timers.sweep_at)
            .saturating_duration_since(Instant::now());
        let until = |(deadline, _): &(i64, usize)| {
            Duration::from_millis(deadline.saturating_sub(self.now_ms - 1).max(0) as u64)
        };
        timers.blocked.first().map_or(periodic, |first| until(first).min(periodic))
    }

    pub(super) fn fire_timers(&mut self, now: Instant) {
        let (mut timed_out, mut shards) = (Vec::new(), ShardSet::default());
        while let Some((deadline, token)) =
            self.timers.blocked.first().copied().filter(|(deadline, _)| *deadline < self.now_ms)
        {
            self.timers.blocked.pop_first();
            if let Some(connection) = self.slots.get_mut(token) {
                shards = shards.union(connection.session.awaited_shards(&self.runtime.engine));
                timed_out.push((connection.session.client().clone(), deadline));
            }
        }
        if !timed_out.is_empty() {
            let time_out = move |db: &mut Executor| {
                // It may have been served, and have blocked again, since the timer fired.
                let still_blocked = timed_out
                    .iter()
                    .filter(|(client, deadline)| client.blocked_until() == Some(*deadline));
                still_blocked.for_each(|(client, _)| _ = db.unblock(client, None));
            };
            self.tasks.push_back((Reach::Shards(shards), Box::new(time_out)));
        }

        if self.timers.upkeep_at.take_if(|at| *at <= now).is_some() {
            let handle = self.handle;
            let upkeep = move |db: &mut Executor| {
                let again_after = match db.upkeep(SLICE_NANOS) {
                    true => Duration::ZERO,
                    false if db.has_met_due_keys() => BUSY_INTERVAL,
                    false => IDLE_INTERVAL,
                };
                if db.has_overlooked_waiters() {
                    let wake = |db: &mut Executor| db.wake_overlooked_waiters();
                    handle.send(Message::Task(Reach::Everything, Box::new(wake)));
                }
                handle.send(Message::Upkept { again_after });
            };
            self.tasks.push_back((Reach::Shard(self.index), Box::new(upkeep)));
        }

        if self.timers.sweep_at <= now {
            self.timers.sweep_at = now + SWEEP_INTERVAL;
            self.sweep_connections();
            self.evict_clients();
        }
        if now >= self.timers.looked.0 + IDLE_INTERVAL {
            self.release_if_quiet(now);
        }
    }

    /// Shards move between threads, so much of what this thread allocated is freed by others. The
    /// allocator leaves that resident until this thread collects it.
    fn release_if_quiet(&mut self, now: Instant) {
        let reads = self.handle.traffic.reads.get();
        let (_, looked_reads) = std::mem::replace(&mut self.timers.looked, (now, reads));
        let (released_at, released_reads) = self.timers.released;
        if reads.wrapping_sub(looked_reads) < QUIET_READS
            && (now >= released_at + SWEEP_INTERVAL
                || reads.wrapping_sub(released_reads) >= MANY_READS)
        {
            self.timers.released = (now, reads);
            self.worker.release_buffers();
            self.scratch.clear(0);
            crate::observe::allocator::release_unused();
        }
    }

    pub(super) fn upkept(&mut self, again_after: Duration) {
        self.is_amid_long_work |= again_after.is_zero();
        self.timers.upkeep_at = Some(Instant::now() + again_after);
    }
}
