//! How much of each core other processes leave to its loop.

use crate::net::loops::LoopHandle;
use std::collections::BTreeMap;
use std::time::Instant;

/// The kernel reports in hundredths of a second on every architecture that we run on.
const NANOS_PER_TICK: u64 = 10_000_000;

/// For each loop, the time that it has used of its core and that nobody has, up to one moment.
pub struct Rooms {
    at: Instant,
    /// Absent if the kernel does not tell.
    nanos: Vec<Option<u64>>,
}

impl Rooms {
    /// `cores` has the core of each loop, or is empty if loops may be on any.
    pub fn of(loops: &[LoopHandle], cores: &[usize]) -> Self {
        let idle = idle_nanos();
        let room = |index: usize| Some(loops[index].cpu_nanos() + idle.get(cores.get(index)?)?);
        Self { at: Instant::now(), nanos: (0..loops.len()).map(room).collect() }
    }

    /// As shares of the time since `earlier`. An unknown core counts as free.
    pub fn since(&self, earlier: &Self) -> Vec<f64> {
        let elapsed = (self.at - earlier.at).as_nanos() as f64;
        let share = |(now, then): (&Option<u64>, &Option<u64>)| {
            now.zip(*then).map_or(1.0, |(now, then)| now.saturating_sub(then) as f64 / elapsed)
        };
        self.nanos.iter().zip(&earlier.nanos).map(share).collect()
    }
}

/// By core, from `/proc/stat`.
fn idle_nanos() -> BTreeMap<usize, u64> {
    let core = |line: &str| {
        let mut fields = line.strip_prefix("cpu")?.split(' ');
        let core = fields.next()?.parse().ok()?;
        // After user, nice and system time come idle time, and idle time with I/O pending.
        let ticks: u64 = fields.skip(3).take(2).filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
        Some((core, ticks * NANOS_PER_TICK))
    };
    std::fs::read_to_string("/proc/stat").unwrap_or_default().lines().filter_map(core).collect()
}
