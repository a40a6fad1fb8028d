//! What each piece of the engine's work took while one loop ran alone.
//!
//! Invariant: no time is taken while several loops run. They share the one real core's cache, and
//! on the host that is simulated each has its own.

use fastrand::Rng;

/// A time is drawn from at least this many samples.
const NEIGHBOURS: usize = 16;

/// Each includes the driver's work that leads up to it.
#[derive(Clone, Copy)]
pub enum Activity {
    /// Its size is the ops that one connection adds.
    Plan,
    /// What comes before the stamp's lock, under it, and after it. Their size is the batch's ops.
    Arrange,
    Stamp,
    Submit,
    /// Their size is their steps.
    GlobalPart,
    ShardPart,
    Lend,
    /// Its size is the parts that have effects.
    Commit,
    EndOfDrive,
    Reply,
    Recycle,
}

pub struct Timings {
    /// For each activity, pairs of a size and nanoseconds.
    samples: [Vec<(usize, u64)>; Activity::Recycle as usize + 1],
    rng: Rng,
}

impl Timings {
    pub fn new() -> Self {
        Self { samples: Default::default(), rng: Rng::with_seed(1) }
    }

    pub fn record(&mut self, activity: Activity, size: usize, nanos: u64) {
        self.samples[activity as usize].push((size, nanos));
    }

    /// Ends the recording.
    pub fn sort(&mut self) {
        self.samples.iter_mut().for_each(|samples| samples.sort_by_key(|(size, _)| *size));
    }

    /// A random sample of this size, or else of one near it and in proportion.
    pub fn draw(&mut self, activity: Activity, size: usize) -> u64 {
        let samples = &self.samples[activity as usize];
        let mut near = samples.partition_point(|(other, _)| *other < size)
            ..samples.partition_point(|(other, _)| *other <= size);
        if near.len() < NEIGHBOURS {
            near = near.start.saturating_sub(NEIGHBOURS / 2)
                ..samples.len().min(near.end + NEIGHBOURS / 2);
        }
        assert!(!near.is_empty(), "the loop that ran alone never did this");
        let (sampled_size, nanos) = samples[self.rng.usize(near)];
        nanos * (size as u64 + 1) / (sampled_size as u64 + 1)
    }
}
