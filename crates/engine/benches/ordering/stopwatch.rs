//! Times the simulation's one thread, without the time for which it lost its core.

use std::time::Instant;

/// The CPU clock takes a system call, so it is asked only about laps longer than this.
const SUSPECT_NANOS: u64 = 20_000;

#[allow(unsafe_code)]
pub fn cpu_nanos() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub struct Stopwatch {
    lap_began: Instant,
    /// Both clocks, when they were last compared.
    compared: (Instant, u64),
}

impl Stopwatch {
    pub fn start() -> Self {
        let (cpu, now) = (cpu_nanos(), Instant::now());
        Self { lap_began: now, compared: (now, cpu) }
    }

    /// The nanoseconds since the last call.
    pub fn lap(&mut self) -> u64 {
        let now = Instant::now();
        let lap = (now - std::mem::replace(&mut self.lap_began, now)).as_nanos() as u64;
        if lap < SUSPECT_NANOS {
            return lap;
        }
        let (then, cpu_then) = std::mem::replace(self, Self::start()).compared;
        let (now, cpu_now) = self.compared;
        let lost = ((now - then).as_nanos() as u64).saturating_sub(cpu_now - cpu_then);
        lap.saturating_sub(lost)
    }
}
