//! How long each command takes, as histograms of nanoseconds.
//!
//! Invariant: a thread records into histograms of its own, so only a reader contends for its lock.

use hdrhistogram::Histogram;
use parking_lot::Mutex;

/// A longer call counts as this long, as in Redis.
const MAX_NANOS: u64 = 1_000_000_000;

/// One thread's histograms, by command id.
#[repr(align(128))]
pub struct Recorder(Mutex<Vec<Option<Box<Histogram<u64>>>>>);

pub struct Timings {
    commands: usize,
    recorders: Mutex<Vec<&'static Recorder>>,
}

fn empty() -> Histogram<u64> {
    Histogram::new_with_max(MAX_NANOS, 2).expect("the bounds are valid")
}

impl Recorder {
    pub(super) fn record(&self, command_id: usize, nanos: u64, calls: u64) {
        let mut histograms = self.0.lock();
        let histogram = histograms[command_id].get_or_insert_with(|| empty().into());
        histogram.saturating_record_n(nanos.clamp(1, MAX_NANOS), calls);
    }
}

impl Timings {
    pub fn new(commands: usize) -> Self {
        Self { commands, recorders: Mutex::default() }
    }

    pub fn new_recorder(&self) -> &'static Recorder {
        let recorder = Box::leak(Box::new(Recorder(vec![None; self.commands].into())));
        self.recorders.lock().push(recorder);
        recorder
    }

    /// One command's calls on all threads, if any was timed.
    pub fn of(&self, command_id: usize) -> Option<Histogram<u64>> {
        let mut sum = None;
        for recorder in self.recorders.lock().iter() {
            if let Some(histogram) = &recorder.0.lock()[command_id] {
                *sum.get_or_insert_with(empty) += &**histogram;
            }
        }
        sum
    }

    pub fn reset(&self) {
        self.recorders.lock().iter().for_each(|recorder| recorder.0.lock().fill(None));
    }
}
