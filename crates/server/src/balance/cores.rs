//! How idle each core has been, from `/proc/stat`.

use std::collections::BTreeMap;

/// The kernel reports in hundredths of a second on every architecture that we run on.
const NANOS_PER_TICK: u64 = 10_000_000;

/// By core. It is empty if the kernel does not tell.
pub fn idle_nanos() -> BTreeMap<usize, u64> {
    let core = |line: &str| {
        let mut fields = line.strip_prefix("cpu")?.split(' ');
        let core = fields.next()?.parse().ok()?;
        // After user, nice and system time come idle time, and idle time with I/O pending.
        let ticks: u64 = fields.skip(3).take(2).filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
        Some((core, ticks * NANOS_PER_TICK))
    };
    std::fs::read_to_string("/proc/stat").unwrap_or_default().lines().filter_map(core).collect()
}
