//! One server's turn at one scenario: where it and its load run, and the steps that scenarios share.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use core_affinity::CoreId;
use shardwell_rig::{Launch, Server, wait_within};

use crate::load::{Keys, Load, Report, Request, Running, only, set_line};

pub const MILLION: u64 = 1_000_000;
/// The size of a value, unless a scenario says otherwise. Keys take 14 bytes.
pub const VALUE_BYTES: usize = 100;

/// All the servers trim their buffers after about two idle seconds.
pub const REST: Duration = Duration::from_millis(2500);

pub struct Contender {
    pub name: &'static str,
    pub binary: PathBuf,
    pub is_peer: bool,
}

/// How the server and the load divide the cores.
#[derive(Clone, Copy)]
pub enum Layout {
    /// The server has this many cores and shards, and the load as many other cores.
    Apart(usize),
    /// The server has two shards on two cores, which the load also uses.
    Shared,
}

#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub contender: &'a Contender,
    pub peers: &'a [Contender],
    pub layout: Layout,
    pub cores: &'a [CoreId],
    pub duration: Duration,
    pub scale: f64,
}

impl Trial<'_> {
    /// A count or size, shrunk by `--scale`.
    pub fn scaled(&self, count: u64) -> u64 {
        ((count as f64 * self.scale) as u64).max(1)
    }

    /// The server's cores, then the load's own.
    fn split_cores(&self) -> (&[CoreId], &[CoreId]) {
        match self.layout {
            Layout::Apart(count) => self.cores[..2 * count].split_at(count),
            Layout::Shared => (&self.cores[..2], &[]),
        }
    }

    pub fn start(&self, flags: &str) -> Server {
        self.start_on(self.server_cores(), flags)
    }

    /// A second server, which keeps off the first one's cores if the layout has others.
    pub fn start_second(&self, flags: &str) -> Server {
        let (servers, loads) = self.split_cores();
        self.start_on(if loads.is_empty() { servers } else { loads }, flags)
    }

    pub fn server_cores(&self) -> &[CoreId] {
        self.split_cores().0
    }

    fn start_on(&self, cores: &[CoreId], flags: &str) -> Server {
        let shards = format!("--shards {}", cores.len());
        Launch::new(&self.contender.binary)
            .wrapper(&format!("taskset -c {}", core_list(cores)))
            .flags(if self.contender.is_peer { "" } else { &shards })
            .flags(flags)
            .start()
    }

    /// A timed load of `mix` over a million keys, from 50 connections on each of its threads.
    pub fn load(&self, mix: Vec<(usize, Request)>, pipeline: usize) -> Load {
        let cores = self.split_cores().1.to_vec();
        let threads = cores.len().max(1);
        Load {
            mix,
            pipeline,
            keys: Keys::Uniform(self.scaled(MILLION)),
            duration: self.duration,
            connections: 50 * threads,
            threads,
            spin: !cores.is_empty(),
            cores,
            ..Load::default()
        }
    }

    /// A load that runs `mix` once for each key number in `first..end`, as fast as it can.
    pub fn sweep(&self, mix: Vec<(usize, Request)>, first: u64, end: u64) -> Load {
        let load = self.load(mix, 64).untimed();
        Load {
            keys: Keys::From(first),
            operations: end - first,
            connections: 8 * load.threads,
            ..load
        }
    }

    /// Sets the keys that [`Trial::load`] uses, with SET's `options`.
    pub fn fill(&self, server: &Server, keys: u64, options: &str) -> Result<Report> {
        self.sweep(only(&set_line(options), VALUE_BYTES), 0, keys).run(server.port())
    }

    /// A light load at a fixed rate, to see how long other clients wait. It runs until stopped.
    pub fn probe(&self, mix: Vec<(usize, Request)>, rate: f64) -> Load {
        Load { rate: Some(rate), connections: 4, ..self.load(mix, 1).untimed() }
    }
}

/// As `taskset -c` takes them.
pub fn core_list(cores: &[CoreId]) -> String {
    cores.iter().map(|core| core.id.to_string()).collect::<Vec<_>>().join(",")
}

impl Load {
    pub fn untimed(self) -> Load {
        Load { duration: Load::default().duration, ..self }
    }
}

/// Operations per second of the server's CPU time, which a slow load or a busy host cannot skew.
pub fn efficiency(server: &Server, load: &Load) -> Result<(f64, Report)> {
    efficiency_of(server, load.start(server.port())?)
}

pub fn efficiency_of(server: &Server, running: Running) -> Result<(f64, Report)> {
    let before = server.cpu_seconds();
    let report = running.wait()?;
    let served = report.operations.saturating_sub(report.refusals);
    let cpu_seconds = server.cpu_seconds() - before;
    ensure!(cpu_seconds > 0.0, "the load was too short to measure");
    Ok((served as f64 / cpu_seconds, report))
}

pub fn resting_bytes(server: &Server) -> f64 {
    sleep(REST);
    server.resident_bytes() as f64
}

/// The seconds until `done`.
pub fn time_until(what: &str, done: impl FnMut() -> bool) -> Result<f64> {
    let start = Instant::now();
    ensure!(wait_within(Duration::from_secs(300), done), "timed out waiting until {what}");
    Ok(start.elapsed().as_secs_f64())
}

/// The seconds until `done`, and the most resident bytes meanwhile.
pub fn peak_until(
    server: &Server,
    what: &str,
    mut done: impl FnMut() -> bool,
) -> Result<(f64, f64)> {
    let (mut peak, mut next_sample) = (0, Instant::now());
    let seconds = time_until(what, || {
        let start = Instant::now();
        if start >= next_sample {
            peak = peak.max(server.resident_bytes());
            // Measuring a forked server is slow, and must not take its CPU.
            next_sample = start + start.elapsed() * 20;
        }
        done()
    })?;
    Ok((seconds, peak.max(server.resident_bytes()) as f64))
}
