//! What each thread has recorded of the calls that it timed: how long they took, and their keys.
//!
//! Invariant: a thread has a recorder of its own, so only a reader contends for its lock.

use std::time::Instant;

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use shardwell_engine::{Call, Measured};

use super::heaviest::Heaviest;
use super::hot_keys::{Costs, PERIOD, Plan, Sampler};

/// A longer call counts as this long, as in Redis.
const MAX_NANOS: u64 = 1_000_000_000;

#[derive(Default)]
#[repr(align(128))]
pub struct Recorder(Mutex<Records>);

#[derive(Default)]
struct Records {
    /// Nanoseconds, by command id.
    histograms: Vec<Option<Box<Histogram<u64>>>>,
    sampler: Sampler,
    /// Set while a HOTKEYS session runs.
    plan: Option<Plan>,
    costs: Costs,
}

fn empty() -> Histogram<u64> {
    Histogram::new_with_max(MAX_NANOS, 2).expect("the bounds are valid")
}

impl Recorder {
    pub(super) fn record(&self, call: &Call, measured: Measured, keeps_timings: bool) {
        let (records, Measured { nanos, weight, reply_bytes }) = (&mut *self.0.lock(), measured);
        if keeps_timings {
            let histogram =
                records.histograms[call.command.id].get_or_insert_with(|| empty().into());
            histogram.saturating_record_n(nanos.clamp(1, MAX_NANOS), weight);
        }
        records.sampler.offer(call, weight);
        if let Some(plan) = &records.plan {
            records.costs.add(plan, call, nanos, reply_bytes);
        }
    }
}

pub struct Recorders {
    commands: usize,
    all: Mutex<Vec<&'static Recorder>>,
    /// When the samplers' running period began, and the one before.
    periods: Mutex<[Instant; 2]>,
}

impl Recorders {
    pub fn new(commands: usize) -> Self {
        Self { commands, all: Mutex::default(), periods: [Instant::now(); 2].into() }
    }

    pub fn add(&self) -> &'static Recorder {
        let records = Records { histograms: vec![None; self.commands], ..Records::default() };
        let recorder = Box::leak(Box::new(Recorder(records.into())));
        self.all.lock().push(recorder);
        recorder
    }

    fn each(&self, mut visit: impl FnMut(&mut Records)) {
        self.all.lock().iter().for_each(|recorder| visit(&mut recorder.0.lock()));
    }

    /// One command's calls on all threads, if any was timed.
    pub fn timings(&self, command_id: usize) -> Option<Histogram<u64>> {
        let mut sum = None;
        self.each(|records| {
            if let Some(histogram) = &records.histograms[command_id] {
                *sum.get_or_insert_with(empty) += &**histogram;
            }
        });
        sum
    }

    pub(super) fn reset_timings(&self) {
        self.each(|records| records.histograms.fill(None));
    }

    pub(super) fn tick(&self) {
        let mut periods = self.periods.lock();
        if periods[0].elapsed() >= PERIOD {
            *periods = [Instant::now(), periods[0]];
            self.each(|records| records.sampler.begin_period());
        }
    }

    /// Each database and key with its recent calls a second, the hottest first.
    pub fn hottest_keys(&self) -> impl Iterator<Item = (usize, Box<[u8]>, f64)> {
        let (periods, mut sum) = (self.periods.lock(), Heaviest::default());
        self.each(|records| records.sampler.add_to(&mut sum));
        let seconds = periods[1].elapsed().as_secs_f64();
        sum.ranked().into_iter().map(move |((db, key), calls)| (db, key, calls as f64 / seconds))
    }

    /// Starts or stops measuring what keys cost.
    pub(super) fn set_plan(&self, plan: Option<&Plan>) {
        self.each(|records| records.plan = plan.cloned());
    }

    pub fn costs(&self) -> Costs {
        let mut sum = Costs::default();
        self.each(|records| sum.merge(&records.costs));
        sum
    }

    pub fn forget_costs(&self) {
        self.each(|records| records.costs = Costs::default());
    }
}
