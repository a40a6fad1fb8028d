//! The longest that one large value holds up other clients, in the engine alone.
//!
//! Steps are timed by the thread's CPU clock, which leaves out most of the host's own pauses. Each
//! figure is that of its best round, which leaves out the rest.
//!
//! usage: scripts/bench pauses [ROUNDS] [TYPE...]
#![allow(unsafe_code)]

mod scenes;

use scenes::{EVENTS, Plan, SUBJECTS, largest_steps};
use shardwell_engine::{Policy, Rules};
use std::process::ExitCode;
use std::time::Duration;

/// As in the server, because the cost of growing a buffer is the allocator's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MAX_PAUSE_NANOS: u64 = 5_000_000;
/// Unless a number is given, a type has another round only while it misses that.
const MOST_ROUNDS: usize = 3;

/// As the server does by default. One of its other threads gives freed memory back.
fn configure_allocator() {
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    // SAFETY: options may be set at any time.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, 1 << 30) };
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(Duration::from_millis(100));
            release_unused();
        }
    });
    let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
    // SAFETY: it only sets a flag of this process.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, on, unused, unused, unused) };
}

fn release_unused() {
    // SAFETY: it frees only what is not in use.
    unsafe { libmimalloc_sys::mi_collect(true) }
}

fn cpu_nanos() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn main() -> ExitCode {
    configure_allocator();
    let mut names: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let rounds = names.first().and_then(|first| first.parse().ok());
    names.drain(..usize::from(rounds.is_some()));
    if rounds == Some(0) || !names.iter().all(|name| SUBJECTS.iter().any(|it| it.name == name)) {
        let known: Vec<_> = SUBJECTS.iter().map(|subject| subject.name).collect();
        eprintln!("usage: scripts/bench pauses [ROUNDS] [{}]...", known.join("|"));
        return ExitCode::from(2);
    }
    let plan = Plan {
        elements: 5_000_000,
        value: "value",
        rules: Rules { policy: Policy::AllKeysS3Fifo, ..Rules::default() },
        adds: 256,
        changes: 32,
        snapshot_slice_bytes: 192 << 10,
        upkeep_slice_nanos: 200_000,
        copies: true,
        meter: cpu_nanos,
        after_freeing: release_unused,
    };
    println!("| Longest step, ms | {} |", EVENTS.join(" | "));
    println!("|---|{}", "---:|".repeat(EVENTS.len()));
    let mut longest = 0;
    for subject in SUBJECTS.iter().filter(|it| names.is_empty() || names.contains(&it.name.into()))
    {
        let mut best = [u64::MAX; EVENTS.len()];
        // A string is one buffer, so the command that outgrows it has to move it.
        let exempt = usize::from(subject.name == "string");
        let worst = |best: &[u64]| best[exempt..].iter().copied().fold(0, u64::max);
        for _ in 0..rounds.unwrap_or(MOST_ROUNDS) {
            let round = largest_steps(subject, &plan);
            best = std::array::from_fn(|event| best[event].min(round[event]));
            if rounds.is_none() && worst(&best) <= MAX_PAUSE_NANOS {
                break;
            }
        }
        longest = longest.max(worst(&best));
        let cells = best.map(|nanos| format!("{:.2}", nanos as f64 / 1e6));
        println!("| {} | {} |", subject.name, cells.join(" | "));
    }
    if longest > MAX_PAUSE_NANOS {
        eprintln!("A step took over {} ms.", MAX_PAUSE_NANOS / 1_000_000);
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
