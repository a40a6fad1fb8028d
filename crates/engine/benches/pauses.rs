//! The longest that a growing table holds up a batch, apart from the host's own pauses.
//!
//! The engine is deterministic, so its own slow steps fall on the same batch in every round, and
//! the host's do not. Each batch therefore counts with its quickest round.
//!
//! usage: scripts/bench pauses

use shardwell_engine::{Dataset, Mode, Policy, Rules, Standalone};
use shardwell_resp::{Reply, write_command};
use std::time::{Duration, Instant};

/// As in the server, because the cost of growing a buffer is the allocator's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCH: usize = 256;
const ROUNDS: usize = 3;

/// How long each batch takes. `#` in `command` stands for a number that counts up.
fn grow(command: &str, count: usize, policy: Policy) -> Vec<Duration> {
    let mut standalone =
        Standalone::new(Dataset::new(1, 1, 1), Rules { policy, ..Rules::default() }, 0);
    let mut session = standalone.connect(Mode::default());
    let (words, mut input, mut reply) =
        (command.split(' ').collect::<Vec<_>>(), Vec::new(), Reply::default());
    let batch = |first: usize| {
        input.clear();
        for number in (first..first + BATCH).map(|number| number.to_string()) {
            write_command(&mut input, words.iter().map(|word| word.replace('#', &number)));
        }
        reply.clear(usize::MAX);
        let began = Instant::now();
        standalone.run(&mut session, &input, &mut reply);
        let took = began.elapsed();
        assert!(!reply.unshared().starts_with(b"-"), "{}", reply.unshared().escape_ascii());
        took
    };
    (0..count).step_by(BATCH).map(batch).collect()
}

/// As the server does by default.
#[allow(unsafe_code)]
fn refuse_huge_pages() {
    let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
    // SAFETY: it only sets a flag of this process.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, on, unused, unused, unused) };
}

fn main() {
    refuse_huge_pages();
    println!("| Command | Times | Policy | Longest batch, ms |");
    println!("|---|---:|---|---:|");
    for (command, millions, policy) in [
        ("SET key:# value", 20, Policy::NoEviction),
        ("SET key:# value EX 3600", 20, Policy::AllKeysS3Fifo),
        ("HSET hash field:# value", 5, Policy::NoEviction),
        ("ZADD zset # member:#", 5, Policy::NoEviction),
    ] {
        let rounds = [(); ROUNDS].map(|()| grow(command, millions * 1_000_000, policy));
        let quickest = |batch| rounds.iter().map(|round: &Vec<_>| round[batch]).min();
        let longest = (0..rounds[0].len()).filter_map(quickest).max().unwrap_or_default();
        let millis = longest.as_secs_f64() * 1e3;
        println!("| `{command}` | {millions}M | {policy:?} | {millis:.2} |");
    }
}
