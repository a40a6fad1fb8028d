//! GET, SET and bytes per key beside memcached, each server in its own protocol.

use std::net::TcpStream;
use std::process::{Child, Command};
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use shardwell_rig::{Server, cpu_seconds, free_port, resident_bytes, wait_until};

use super::{Figure, ONE_CORE, Rivals, Scenario, lower, per_cpu_second};
use crate::load::{Load, Request, get_and_set};
use crate::trial::{Layout, MILLION, REST, Trial, VALUE_BYTES, core_list};

pub fn scenarios() -> Vec<Scenario> {
    let timed = |name, read_percent, pipeline| {
        Scenario::new(name, ONE_CORE, move |trial| efficiency(trial, read_percent, pipeline))
    };
    let scenarios = [
        timed("memcached-get", 100, 1),
        timed("memcached-set", 0, 1),
        timed("memcached-get-16", 100, 16),
        timed("memcached-set-16", 0, 16),
        Scenario::new("memcached-keys", Layout::Shared, bytes_per_key).long(),
    ];
    scenarios.map(|scenario| Scenario { rivals: Rivals::Memcached, ..scenario }).into()
}

fn efficiency(trial: &Trial, read_percent: usize, pipeline: usize) -> Result<Vec<Figure>> {
    let cache = Cache::start(trial)?;
    cache.fill(trial, trial.scaled(MILLION))?;
    let running = cache.translate(trial.load(Vec::new(), pipeline), read_percent);
    let (running, before) = (running.start(cache.port())?, cpu_seconds(cache.pid()));
    let report = running.wait()?;
    ensure!(report.nulls == 0, "{} stored keys were missing", report.nulls);
    Ok(per_cpu_second(report.operations as f64 / (cpu_seconds(cache.pid()) - before)))
}

fn bytes_per_key(trial: &Trial) -> Result<Vec<Figure>> {
    let (cache, keys) = (Cache::start(trial)?, trial.scaled(MILLION));
    let empty = resident_bytes(cache.pid());
    cache.fill(trial, keys)?;
    sleep(REST);
    Ok(vec![lower("bytes per key", (resident_bytes(cache.pid()) - empty) as f64 / keys as f64)])
}

enum Cache {
    Shardwell(Box<Server>),
    Memcached { process: Child, port: u16 },
}

impl Cache {
    fn start(trial: &Trial) -> Result<Self> {
        if !trial.contender.is_peer {
            return Ok(Self::Shardwell(Box::new(trial.start(""))));
        }
        let (cores, port, binary) = (trial.server_cores(), free_port(), &trial.contender.binary);
        let version = Command::new(binary).arg("--version").output();
        version.context("memcached is not on PATH; Debian has a package of that name")?;
        // It refuses to run as root, and ignores `--user` otherwise.
        let flags = format!(
            "--listen=127.0.0.1 --port={port} --threads={} --memory-limit=4096 --user=nobody",
            cores.len()
        );
        let mut command = Command::new("taskset");
        command.args(["-c", &core_list(cores)]).arg(binary).args(flags.split(' '));
        let cache = Self::Memcached { process: command.spawn()?, port };
        wait_until("memcached listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Ok(cache)
    }

    fn port(&self) -> u16 {
        match self {
            Self::Shardwell(server) => server.port(),
            Self::Memcached { port, .. } => *port,
        }
    }

    fn pid(&self) -> u32 {
        match self {
            Self::Shardwell(server) => server.pid(),
            Self::Memcached { process, .. } => process.id(),
        }
    }

    fn fill(&self, trial: &Trial, keys: u64) -> Result<()> {
        self.translate(trial.sweep(Vec::new(), 0, keys), 0).run(self.port()).map(drop)
    }

    /// Gives a load its GETs and SETs, in this server's protocol.
    fn translate(&self, load: Load, read_percent: usize) -> Load {
        if let Self::Shardwell(_) = self {
            return Load { mix: get_and_set(read_percent, VALUE_BYTES, ""), ..load };
        }
        let set = format!("set key:{{n}} 0 0 {VALUE_BYTES}\r\n{{value}}");
        let mix = vec![
            (read_percent, Request::inline("get key:{n}", 0)),
            (100 - read_percent, Request::inline(&set, VALUE_BYTES)),
        ];
        Load { mix, greeting: Request::inline("version", 0), ..load }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        if let Self::Memcached { process, .. } = self {
            // Either fails only if the process is gone already.
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
