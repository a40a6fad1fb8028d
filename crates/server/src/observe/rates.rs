//! Recent rates, from running totals that are sampled at each tick.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Rates are over this many ticks.
const WINDOW: usize = 16;

pub struct Totals {
    pub at: Instant,
    pub commands: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub replication_read_bytes: u64,
    pub replication_written_bytes: u64,
    pub loop_busy_nanos: Vec<u64>,
}

#[derive(Default)]
pub struct Rates {
    samples: VecDeque<Totals>,
    /// The shards' busy times at two earlier moments, the older first.
    shard_marks: [(Duration, Vec<u64>); 2],
}

impl Rates {
    pub(super) fn sample(&mut self, totals: Totals) {
        if self.samples.len() == WINDOW {
            self.samples.pop_front();
        }
        self.samples.push_back(totals);
    }

    pub(super) fn reset(&mut self) {
        self.samples.clear();
    }

    pub fn per_second(&self, total: impl Fn(&Totals) -> u64) -> f64 {
        match (self.samples.front(), self.samples.back()) {
            (Some(first), Some(last)) if last.at > first.at => {
                total(last).saturating_sub(total(first)) as f64 / (last.at - first.at).as_secs_f64()
            }
            _ => 0.0,
        }
    }

    /// The share of the time that each shard has been busy. Only a command can read a shard, so this
    /// looks back to an earlier call: at least a second, or else to the start.
    pub fn shard_busy_shares(&mut self, uptime: Duration, busy_nanos: Vec<u64>) -> Vec<f64> {
        if uptime >= self.shard_marks[1].0 + Duration::from_secs(1) {
            self.shard_marks.swap(0, 1);
            self.shard_marks[1] = (uptime, busy_nanos.clone());
        }
        let (then, before) = &self.shard_marks[0];
        let before = before.iter().copied().chain(std::iter::repeat(0));
        let share = |(now, before): (u64, u64)| {
            now.saturating_sub(before) as f64 / (uptime - *then).as_nanos() as f64
        };
        busy_nanos.into_iter().zip(before).map(share).collect()
    }
}
