//! What it costs to order work across shards, with the real planner, stamp, channels and driver but
//! no sockets; and what follows from that for hosts with more cores than this one.
//!
//! usage: scripts/bench ordering PIPELINED UNPIPELINED
//! The two figures are the whole server's operations per CPU-second with one shard.

mod cores;
mod worker;

use cores::{Baton, on_each};
use shardwell_engine::{CommandTable, Dataset, Engine, Rules};
use shardwell_resp::write_command;
use std::process::ExitCode;
use std::time::Duration;
use worker::{Work, Worker};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SHARDS: [usize; 6] = [1, 2, 8, 16, 32, 64];
const PROJECTED_CORES: [usize; 2] = [16, 64];
const ROUNDS: usize = 100;
const FEWEST_ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(8);
/// Cores that take more nanoseconds than this to hand over a cache line are far apart.
const FAR: f64 = 90.0;

/// The batches that a busy loop makes, and the keys that they use.
#[derive(Clone, Copy)]
struct Shape {
    connections: usize,
    pipeline: usize,
    keys: usize,
}

impl Shape {
    fn commands(self) -> f64 {
        (self.connections * self.pipeline) as f64
    }

    /// Each is what one connection sends at once: nine GETs to each SET.
    fn requests(self, seed: u64) -> Vec<Vec<u8>> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut one = || {
            let commands = (0..self.pipeline).map(|_| (rng.usize(..self.keys), rng.u8(..10) == 0));
            commands.flat_map(|(key, sets)| command(key, sets)).collect()
        };
        (0..self.keys.max(1 << 16) / self.pipeline).map(|_| one()).collect()
    }
}

/// A GET, or a SET of 100 bytes.
fn command(key: usize, sets: bool) -> Vec<u8> {
    let (key, mut bytes) = (format!("key:{key:010}"), Vec::new());
    match sets {
        true => write_command(&mut bytes, ["SET", &key, &"x".repeat(100)]),
        false => write_command(&mut bytes, ["GET", &key]),
    }
    bytes
}

/// One round's figures, in nanoseconds.
#[derive(Clone, Copy)]
struct Round {
    /// For a command: with one thread, and with two.
    alone: f64,
    shared: f64,
    stamp: f64,
    /// Before the round, and after it.
    handovers: [f64; 2],
}

fn quartiles(rounds: &[Round], figure: fn(&Round) -> f64) -> Option<[f64; 3]> {
    let mut figures: Vec<_> = rounds.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    (figures.len() >= FEWEST_ROUNDS).then(|| [1, 2, 3].map(|at| figures[figures.len() * at / 4]))
}

fn median(rounds: &[Round], figure: fn(&Round) -> f64) -> Option<f64> {
    quartiles(rounds, figure).map(|[_, median, _]| median)
}

fn round(workers: &mut [Worker; 2], requests: &[Vec<Vec<u8>>; 2], shape: Shape) -> Round {
    let run = |side: usize, worker: &mut Worker| {
        let (before, after) = requests[side].split_at(fastrand::usize(..requests[side].len()));
        worker.run(after.iter().chain(before).cycle(), ROUND)
    };
    let per_batch = |work: &[Work], time: fn(&Work) -> Duration| {
        let batches: usize = work.iter().map(|work| work.batches).sum();
        work.iter().map(time).sum::<Duration>().as_nanos() as f64 / batches as f64
    };
    let (alone, baton) = (on_each(&mut workers[..1], run), Baton::default());
    let between_handovers = |side, worker: &mut Worker| {
        let (before, work) = (baton.pass(side), run(side, worker));
        ([before, baton.pass(side)], work)
    };
    let (handovers, shared): (Vec<_>, Vec<_>) =
        on_each(workers, between_handovers).into_iter().unzip();
    Round {
        alone: per_batch(&alone, |work| work.spent) / shape.commands(),
        shared: per_batch(&shared, |work| work.spent) / shape.commands(),
        stamp: per_batch(&shared, |work| work.stamping),
        handovers: handovers[0],
    }
}

/// The rounds of each shard count. They take turns, so that all meet the same drift of the host.
fn measure(commands: &'static CommandTable, shape: Shape) -> [Vec<Round>; SHARDS.len()] {
    let requests = [0, 1].map(|seed| shape.requests(seed));
    let filling: Vec<_> = (0..shape.keys).map(|key| command(key, true)).collect();
    let mut pairs = SHARDS.map(|shards| {
        let engine = Engine::new(Dataset::new(shards, 1, 1), commands, Rules::default());
        let mut workers = Worker::pair(&engine, shape.connections);
        workers[0].run(filling.iter(), Duration::MAX);
        workers
    });
    let mut rounds = SHARDS.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (workers, rounds) in pairs.iter_mut().zip(&mut rounds) {
            rounds.push(round(workers, &requests, shape));
        }
    }
    rounds
}

/// The rounds in which the cores stayed near, and those in which they stayed far.
fn near_and_far(rounds: &[Round]) -> [Vec<Round>; 2] {
    [false, true].map(|is_far| {
        let fits = |round: &&Round| round.handovers.iter().all(|nanos| (*nanos > FAR) == is_far);
        rounds.iter().filter(fits).copied().collect()
    })
}

fn print_costs(measured: &[Vec<Round>]) {
    println!("| Shards | One thread | Two, near | Two, far | Stamp, near | Stamp, far |");
    println!("|---|---:|---:|---:|---:|---:|");
    let cell = |rounds: &[Round], figure| match quartiles(rounds, figure) {
        Some([low, median, high]) => format!("{median:.0} ({low:.0}-{high:.0})"),
        None => "-".into(),
    };
    for (shards, rounds) in SHARDS.iter().zip(measured) {
        let [near, far] = near_and_far(rounds);
        let cells = [
            cell(rounds, |round| round.alone),
            cell(&near, |round| round.shared),
            cell(&far, |round| round.shared),
            cell(&near, |round| round.stamp),
            cell(&far, |round| round.stamp),
        ];
        println!("| {shards} | {} |", cells.join(" | "));
    }
    let [near, far] = near_and_far(&measured.concat()).map(|rounds| {
        format!("{} ns in {} rounds", cell(&rounds, |round| round.handovers[0]), rounds.len())
    });
    println!("\nA handover took {near} when near, and {far} when far.");
}

/// Millions of commands a second, the efficiency, and the share of time that the stamp's lock is
/// held. `overhead` is what a command costs on top of `server_nanos`.
fn project(cores: usize, server_nanos: f64, overhead: f64, stamp_per_command: f64) -> [f64; 3] {
    let unlocked_rate = cores as f64 / (server_nanos + overhead);
    let rate = unlocked_rate.min(1.0 / stamp_per_command);
    [rate * 1e3, rate * server_nanos / cores as f64, rate * stamp_per_command]
}

fn print_projections(measured: &[Vec<Round>], shape: Shape, server_nanos: f64) {
    println!("| Cores, projected | Million ops per second | Efficiency | Stamp lock in use |");
    println!("|---|---:|---:|---:|");
    let alone = |rounds| median(rounds, |round| round.alone).expect("there are rounds");
    let projected = SHARDS.iter().zip(measured).filter(|(n, _)| PROJECTED_CORES.contains(n));
    for (cores, all) in projected {
        for (distance, rounds) in ["near", "far"].into_iter().zip(near_and_far(all)) {
            let crossing = median(&rounds, |round| round.shared - round.alone);
            let Some((crossing, stamp)) = crossing.zip(median(&rounds, |round| round.stamp)) else {
                continue;
            };
            // With two threads a cache line was last on another core half the time; with many, always.
            let overhead = alone(all) - alone(&measured[0]) + 2.0 * crossing.max(0.0);
            let [rate, efficiency, locked] =
                project(*cores, server_nanos, overhead, stamp / shape.commands());
            let (efficiency, locked) = (100.0 * efficiency, 100.0 * locked);
            println!("| {cores}, {distance} | {rate:.1} | {efficiency:.0}% | {locked:.0}% |");
        }
    }
}

fn report(commands: &'static CommandTable, shape: Shape, server_rate: f64) {
    let (Shape { connections, pipeline, keys }, measured) = (shape, measure(commands, shape));
    println!("\n{connections} connections at pipeline {pipeline} in a batch, on {keys} keys.");
    println!("Nanoseconds for a command, or for a stamp: the median and quartiles.\n");
    print_costs(&measured);
    println!();
    print_projections(&measured, shape, 1e9 / server_rate);
}

fn main() -> ExitCode {
    let rates = std::env::args().skip(1).filter(|arg| arg != "--bench").map(|arg| arg.parse());
    let [Ok(pipelined @ 1.0..), Ok(unpipelined @ 1.0..)] = rates.collect::<Vec<_>>()[..] else {
        eprintln!("Give the server's operations per CPU-second at pipelines of 16 and of 1.");
        return ExitCode::FAILURE;
    };
    let commands = &*Box::leak(Box::new(shardwell_engine::command_table()));
    // Few keys stay in the caches, and move between them. Many come from memory, a part at a time.
    report(commands, Shape { connections: 16, pipeline: 16, keys: 4096 }, pipelined);
    report(commands, Shape { connections: 16, pipeline: 16, keys: 1_000_000 }, pipelined);
    report(commands, Shape { connections: 32, pipeline: 1, keys: 4096 }, unpipelined);
    ExitCode::SUCCESS
}
