//! The keys in most use: always, from the calls that are timed anyway, and exactly during a
//! session of HOTKEYS START.
//!
//! Invariant: each thread counts for itself, in bounded memory. The more calls it sees, the fewer of
//! them it samples, so the work outside a session grows only with the logarithm of the load.

use std::ops::AddAssign;
use std::time::{Duration, Instant};

use shardwell_cluster::SlotSet;
use shardwell_engine::{Call, Caller, Flag, key_slot};

use super::command_log::request_bytes;
use super::heaviest::Heaviest;
use super::{now_ms, process};

/// The hottest keys are those of the running period and the one before.
pub const PERIOD: Duration = Duration::from_secs(10);
/// After each this many samples in a period, they are taken half as often.
const SAMPLES_PER_RATE: u64 = 1024;
/// Longer keys are known by their start.
const MAX_KEY_BYTES: usize = 1024;

type Name = Box<[u8]>;

fn for_each_key(call: &Call, mut visit: impl FnMut(Name)) {
    if !call.command.has(Flag::PubSub) {
        call.command.find_keys(call.args, |at, _| {
            visit(call.args[at][..call.args[at].len().min(MAX_KEY_BYTES)].into())
        });
    }
}

/// One thread's estimate of the calls that named each database and key.
#[derive(Default)]
pub struct Sampler {
    /// The running period comes first.
    periods: [Heaviest<(usize, Name)>; 2],
    samples: u64,
}

impl Sampler {
    /// The call stands for `weight` calls.
    pub fn offer(&mut self, call: &Call, weight: u64) {
        let one_in = 1 << (self.samples / SAMPLES_PER_RATE).min(32);
        if weight >= one_in || fastrand::u64(..one_in) < weight {
            for_each_key(call, |key| {
                self.periods[0].add((call.mode.db(), key), weight.max(one_in));
                self.samples += 1;
            });
        }
    }

    pub fn begin_period(&mut self) {
        self.periods[1] = std::mem::take(&mut self.periods[0]);
        self.samples = 0;
    }

    pub fn add_to(&self, sum: &mut Heaviest<(usize, Name)>) {
        self.periods.iter().for_each(|period| sum.merge(period));
    }
}

/// What HOTKEYS START asked for.
#[derive(Clone)]
pub struct Plan {
    pub by_time: bool,
    pub by_bytes: bool,
    pub count: usize,
    pub duration: Option<Duration>,
    /// One call in this many counts towards its keys.
    pub sample_ratio: u64,
    /// Only calls with keys in these slots count towards their keys.
    pub slots: Option<SlotSet>,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub nanos: u64,
    pub bytes: u64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.nanos += other.nanos;
        self.bytes += other.bytes;
    }
}

/// What one thread, or all, have measured during a session.
#[derive(Default)]
pub struct Costs {
    pub all: Cost,
    /// Of the calls in the plan's slots, and of the sample among those.
    pub selected: Cost,
    pub sampled: Cost,
    pub nanos_by_key: Heaviest<Name>,
    pub bytes_by_key: Heaviest<Name>,
}

impl Costs {
    /// A call's cost is shared equally among its keys.
    pub fn add(&mut self, plan: &Plan, call: &Call, nanos: u64, reply_bytes: u64) {
        // A script answers for its calls, and a transaction's commands for themselves.
        if call.caller == Caller::Script || call.command.name == "exec" {
            return;
        }
        let cost = Cost { nanos, bytes: request_bytes(call) + reply_bytes };
        self.all += cost;
        let (mut keys, mut last) = (0, None);
        call.command.find_keys(call.args, |at, _| (keys, last) = (keys + 1, Some(at)));
        if let Some(slots) = &plan.slots
            && !last.is_some_and(|at| slots.contains(key_slot(&call.args[at])))
        {
            return;
        }
        self.selected += cost;
        if fastrand::u64(..plan.sample_ratio) == 0 {
            self.sampled += cost;
            for_each_key(call, |key| {
                self.nanos_by_key.add(key.clone(), cost.nanos / keys);
                self.bytes_by_key.add(key, cost.bytes / keys);
            });
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.all += other.all;
        self.selected += other.selected;
        self.sampled += other.sampled;
        self.nanos_by_key.merge(&other.nanos_by_key);
        self.bytes_by_key.merge(&other.bytes_by_key);
    }
}

#[derive(Clone)]
pub struct Session {
    pub plan: Plan,
    pub began_ms: i64,
    began: Moment,
    ended: Option<Moment>,
}

/// With the process's seconds in the kernel and outside it.
type Moment = (Instant, [f64; 2]);

fn now() -> Moment {
    (Instant::now(), process::cpu_seconds())
}

impl Session {
    pub fn new(plan: Plan) -> Self {
        Self { plan, began_ms: now_ms(), began: now(), ended: None }
    }

    pub fn is_active(&self) -> bool {
        self.ended.is_none()
    }

    pub fn is_overdue(&self) -> bool {
        self.is_active() && self.plan.duration.is_some_and(|most| self.began.0.elapsed() >= most)
    }

    pub fn stopped(self) -> Self {
        Self { ended: Some(now()), ..self }
    }

    /// How long it has lasted, and the process's seconds meanwhile in the kernel and outside it.
    pub fn spent(&self) -> (Duration, [f64; 2]) {
        let (at, seconds) = self.ended.unwrap_or_else(now);
        (at - self.began.0, [0, 1].map(|kind| seconds[kind] - self.began.1[kind]))
    }
}
