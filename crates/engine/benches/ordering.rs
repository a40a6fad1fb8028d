//! What it costs to order work across shards, with the real planner, stamp, channels and driver but
//! no sockets; and what follows from that for hosts with more cores than this one.
//!
//! usage: scripts/bench ordering PIPELINED UNPIPELINED
//! The two figures are the whole server's operations per CPU-second with one shard.

use crossbeam_channel::{Receiver, Sender};
use shardwell_engine::{
    Batch, Client, CommandTable, Dataset, Driver, Engine, Host, Mode, Planner, Planning, Rules,
    Session,
};
use shardwell_resp::{Reply, write_command};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

const SHARDS: [usize; 6] = [1, 2, 8, 16, 32, 64];
const PROJECTED_CORES: [usize; 2] = [16, 64];
/// Few enough to stay in the processor's caches, so that the differences are those of ordering.
const KEYS: usize = 4096;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(100);
/// As in the server.
const IN_FLIGHT: usize = 2;

/// The batches that a busy loop makes.
#[derive(Clone, Copy)]
struct Shape {
    connections: usize,
    pipeline: usize,
}

impl Shape {
    fn commands(self) -> f64 {
        (self.connections * self.pipeline) as f64
    }
}

struct Homes(Vec<Sender<Box<Batch>>>);

impl Host for Homes {
    fn now_ms(&self) -> i64 {
        0
    }

    fn nanos(&self) -> u64 {
        0
    }

    fn finished(&mut self, batch: Box<Batch>) {
        // A thread whose time is up has had all its batches back.
        self.0[batch.home()].send(batch).expect("the batch's thread is waiting for it");
    }
}

/// A loop without its sockets.
struct Worker {
    engine: Arc<Engine>,
    planner: Planner,
    driver: Driver,
    homes: Homes,
    inbox: Receiver<Box<Batch>>,
    shape: Shape,
    sessions: Vec<Session>,
    idle: Vec<usize>,
    requests: Vec<Vec<u8>>,
    batches: usize,
    stamping: Duration,
}

impl Worker {
    fn submit(&mut self) {
        let mut batch = self.planner.begin().expect("there is no barrier");
        for index in 0..self.shape.connections {
            let (token, first) = (self.idle.pop().expect("a session is idle"), batch.input.len());
            let requests = (self.batches * self.shape.connections + index) % self.requests.len();
            batch.input.extend_from_slice(&self.requests[requests]);
            let (range, planning) = (first..batch.input.len(), Planning { token, screened: false });
            let session = &mut self.sessions[token];
            self.planner.plan(&mut batch, session, range, planning, &mut self.homes);
        }
        // The first parcel leaves just after the lock is released, so this bounds the time held.
        let (began, mut held) = (Instant::now(), None);
        self.planner.stamp(batch, 0, |parcel| {
            held.get_or_insert_with(|| began.elapsed());
            self.driver.send(parcel);
        });
        self.stamping += held.unwrap_or_default();
        self.batches += 1;
    }

    fn run(mut self) -> Self {
        let (began, mut out) = (Instant::now(), Reply::default());
        loop {
            if began.elapsed() > ROUND {
                if self.idle.len() == self.sessions.len() {
                    return self;
                }
            } else if self.idle.len() >= self.shape.connections {
                self.submit();
            }
            self.driver.drive(&mut self.homes, usize::MAX);
            for mut batch in self.inbox.try_iter() {
                for segment in 0..batch.segments() {
                    let token = batch.token(segment);
                    let session = &mut self.sessions[token];
                    std::hint::black_box(batch.replies(
                        segment,
                        session,
                        &self.engine,
                        0,
                        &mut out,
                    ));
                    out.clear(usize::MAX);
                    self.idle.push(token);
                }
                self.planner.recycle(batch);
            }
        }
    }
}

/// Each is what one connection sends at once: nine GETs to each SET, of 100 bytes.
fn requests(pipeline: usize, seed: u64) -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut one = || {
        let mut bytes = Vec::new();
        for _ in 0..pipeline {
            let key = format!("key:{:010}", rng.usize(..KEYS));
            match rng.u8(..10) {
                0 => write_command(&mut bytes, ["SET", &key, &"x".repeat(100)]),
                _ => write_command(&mut bytes, ["GET", &key]),
            }
        }
        bytes
    };
    (0..16 * KEYS / pipeline).map(|_| one()).collect()
}

#[derive(Clone, Copy)]
struct Cost {
    command_nanos: f64,
    stamp_nanos: f64,
}

/// The median of some rounds. Time that a thread spends waiting for the other counts as cost.
fn measure(commands: &'static CommandTable, shards: usize, threads: usize, shape: Shape) -> Cost {
    let engine = Engine::new(Dataset::new(shards, 1, 1), commands, Rules::default());
    let (senders, inboxes): (Vec<_>, Vec<_>) =
        (0..threads).map(|_| crossbeam_channel::unbounded()).unzip();
    let worker = |(home, inbox)| {
        let ((planner, driver), count) =
            (Planner::new(&engine, home), IN_FLIGHT * shape.connections);
        let session = |id| Session::new(Client::new(id as u64, Mode::default(), ()));
        Worker {
            engine: Arc::clone(&engine),
            planner,
            driver,
            homes: Homes(senders.clone()),
            inbox,
            shape,
            sessions: (1..=count).map(|number| session(home * count + number)).collect(),
            idle: (0..count).collect(),
            requests: requests(shape.pipeline, home as u64),
            batches: 0,
            stamping: Duration::ZERO,
        }
    };
    let mut workers: Vec<_> = inboxes.into_iter().enumerate().map(worker).collect();
    let mut costs = Vec::new();
    for _ in 0..ROUNDS {
        let running: Vec<_> =
            workers.into_iter().map(|worker| std::thread::spawn(|| worker.run())).collect();
        workers = running.into_iter().map(|thread| thread.join().expect("no panic")).collect();
        let (mut batches, mut stamping) = (0.0, 0.0);
        for worker in &mut workers {
            batches += std::mem::take(&mut worker.batches) as f64;
            stamping += std::mem::take(&mut worker.stamping).as_nanos() as f64;
        }
        let spent = (ROUND.as_nanos() * threads as u128) as f64;
        costs.push(Cost {
            command_nanos: spent / batches / shape.commands(),
            stamp_nanos: stamping / batches,
        });
    }
    costs.sort_by(|one, other| one.command_nanos.total_cmp(&other.command_nanos));
    costs[ROUNDS / 2]
}

fn report(commands: &'static CommandTable, shape: Shape, server_rate: f64) {
    println!("\n{} connections at pipeline {} in a batch\n", shape.connections, shape.pipeline);
    println!("| Shards | ns per command, one thread | Two threads | Stamp, ns, two threads |");
    println!("|---|---|---|---|");
    let costs = SHARDS.map(|shards| {
        let [alone, shared] = [1, 2].map(|threads| measure(commands, shards, threads, shape));
        println!(
            "| {shards} | {:.0} | {:.0} | {:.0} |",
            alone.command_nanos, shared.command_nanos, shared.stamp_nanos
        );
        (shards, alone, shared)
    });

    println!("\n| Cores, projected | Million ops per second | Efficiency | Stamp lock in use |");
    println!("|---|---|---|---|");
    let (one_shard, server_nanos) = (costs[0].1.command_nanos, 1e9 / server_rate);
    for (cores, alone, shared) in costs.iter().filter(|cost| PROJECTED_CORES.contains(&cost.0)) {
        // With two threads a cache line was last on another core half the time; with many, always.
        let crossing = (shared.command_nanos - alone.command_nanos).max(0.0);
        let nanos = server_nanos - one_shard + alone.command_nanos + 2.0 * crossing;
        let rate = *cores as f64 / nanos;
        let locked = rate / shape.commands() * shared.stamp_nanos;
        let rate = rate / locked.max(1.0);
        println!(
            "| {cores} | {:.1} | {:.0}% | {:.0}% |",
            rate * 1e3,
            100.0 * rate * server_nanos / *cores as f64,
            100.0 * locked.min(1.0)
        );
    }
}

fn main() -> ExitCode {
    let rates = std::env::args().skip(1).filter(|arg| arg != "--bench").map(|arg| arg.parse());
    let [Ok(pipelined @ 1.0..), Ok(unpipelined @ 1.0..)] = rates.collect::<Vec<_>>()[..] else {
        eprintln!("Give the server's operations per CPU-second at pipelines of 16 and of 1.");
        return ExitCode::FAILURE;
    };
    let commands = CommandTable::with(&[]);
    report(commands, Shape { connections: 16, pipeline: 16 }, pipelined);
    report(commands, Shape { connections: 32, pipeline: 1 }, unpipelined);
    ExitCode::SUCCESS
}
