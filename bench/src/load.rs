//! The load generator. It reaches loopback only, and every load ends at a time limit.

mod replies;
mod request;
mod transport;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use core_affinity::CoreId;
use hdrhistogram::Histogram;

pub use request::{Keys, MAX_KEYS, Request};
pub use transport::trusting;
use worker::Worker;

/// How long a silent server is waited for.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Load {
    /// Requests and their weights.
    pub mix: Vec<(usize, Request)>,
    /// What a connection asks first, to see that it is served.
    pub greeting: Request,
    pub keys: Keys,
    pub connections: usize,
    pub pipeline: usize,
    /// Operations per second. Without it, each connection sends a batch when the last is answered.
    pub rate: Option<f64>,
    /// The load ends after this time or this many operations, whichever comes first.
    pub duration: Duration,
    pub operations: u64,
    /// Further connections, which subscribe to `channel` and expect a message per operation.
    pub subscribers: usize,
    pub tls: Option<Arc<rustls::ClientConfig>>,
    pub threads: usize,
    /// A core for each thread, or none to leave them unpinned.
    pub cores: Vec<CoreId>,
    /// Never sleep, so that the server does not pay for waking the load, and a rate is kept to the
    /// microsecond. For a load that has cores of its own.
    pub spin: bool,
}

impl Default for Load {
    fn default() -> Load {
        Load {
            mix: Vec::new(),
            greeting: Request::new("PING", 0),
            keys: Keys::Uniform(1),
            connections: 50,
            pipeline: 1,
            rate: None,
            duration: Duration::from_secs(600),
            operations: u64::MAX,
            subscribers: 0,
            tls: None,
            threads: 1,
            cores: Vec::new(),
            spin: false,
        }
    }
}

/// One request alone; see [`Request::new`].
pub fn only(line: &str, value_bytes: usize) -> Vec<(usize, Request)> {
    vec![(1, Request::new(line, value_bytes))]
}

/// The SET of [`get_and_set`], with `options` such as `EX 60`.
pub fn set_line(options: &str) -> String {
    format!("SET key:{{n}} {{value}} {options}")
}

pub fn get_and_set(
    read_percent: usize,
    value_bytes: usize,
    options: &str,
) -> Vec<(usize, Request)> {
    vec![
        (read_percent, Request::new("GET key:{n}", 0)),
        (100 - read_percent, Request::new(&set_line(options), value_bytes)),
    ]
}

impl Load {
    pub fn run(&self, port: u16) -> Result<Report> {
        self.start(port)?.wait()
    }

    /// Connects, and runs in the background.
    pub fn start(&self, port: u16) -> Result<Running> {
        ensure!(self.threads <= self.connections, "each thread needs a connection");
        ensure!(self.subscribers == 0 || self.threads == 1, "subscribers need a single thread");
        let waits = self.mix.iter().any(|(_, request)| request.second_trip.is_some());
        let in_step = self.pipeline == 1 && self.rate.is_none();
        ensure!(in_step || !waits, "`;;` needs a closed loop without a pipeline");

        let workers = (0..self.threads).map(|thread| Worker::connect(self, port, thread));
        let workers = workers.collect::<Result<Vec<_>>>()?;
        let stop = Arc::new(AtomicBool::new(false));
        let spawn = |(thread, worker): (usize, Worker)| {
            let (stop, core) = (stop.clone(), self.cores.get(thread).copied());
            thread::spawn(move || {
                ensure!(core.is_none_or(core_affinity::set_for_current), "cannot pin the load");
                worker.run(&stop)
            })
        };
        Ok(Running { threads: workers.into_iter().enumerate().map(spawn).collect(), stop })
    }
}

/// A load in progress. Dropping it ends the load.
pub struct Running {
    threads: Vec<JoinHandle<Result<Report>>>,
    stop: Arc<AtomicBool>,
}

impl Running {
    pub fn is_finished(&self) -> bool {
        self.threads.iter().all(JoinHandle::is_finished)
    }

    /// Sends no more, and waits for the outstanding replies.
    pub fn stop(self) -> Result<Report> {
        self.stop.store(true, Ordering::Relaxed);
        self.wait()
    }

    pub fn wait(mut self) -> Result<Report> {
        let mut total = Report::new();
        for thread in self.threads.drain(..) {
            let report = thread.join().map_err(|_| anyhow!("a load thread panicked"))??;
            total.operations += report.operations;
            total.nulls += report.nulls;
            total.refusals += report.refusals;
            total.elapsed = total.elapsed.max(report.elapsed);
            total.latency_ns.add(report.latency_ns)?;
        }
        Ok(total)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

pub struct Report {
    pub operations: u64,
    /// Null replies: misses, for GET.
    pub nulls: u64,
    /// OOM errors and redirects.
    pub refusals: u64,
    pub elapsed: Duration,
    latency_ns: Histogram<u64>,
}

impl Report {
    fn new() -> Report {
        const HOUR_NS: u64 = 3_600_000_000_000;
        let latency_ns = Histogram::new_with_max(HOUR_NS, 3).expect("the bounds are valid");
        Report { operations: 0, nulls: 0, refusals: 0, elapsed: Duration::ZERO, latency_ns }
    }

    fn record(&mut self, latency: Duration, operations: u64) {
        self.operations += operations;
        self.latency_ns.saturating_record_n(latency.as_nanos() as u64, operations);
    }

    pub fn per_second(&self) -> f64 {
        self.operations as f64 / self.elapsed.as_secs_f64()
    }

    /// The latency at a percentile; 100 gives the worst.
    pub fn latency_ms(&self, percentile: f64) -> f64 {
        self.latency_ns.value_at_percentile(percentile) as f64 / 1e6
    }
}

#[cfg(test)]
mod tests {
    use shardwell_rig::Peer;

    use super::*;

    #[test]
    #[ignore = "needs a peer"]
    fn a_counted_load_writes_each_key_once() {
        let server = Peer::Redis74.start("");
        let mix = only(&set_line(""), 100_000);
        let load = Load { mix, keys: Keys::From(0), operations: 1001, ..Load::default() };
        let report = Load { pipeline: 7, threads: 3, ..load }.run(server.port()).unwrap();
        assert_eq!(report.operations, 1001);
        assert_eq!(server.client().call("DBSIZE"), 1001);
        assert_eq!(server.client().call("STRLEN key:0000001000"), 100_000);
    }

    #[test]
    #[ignore = "needs a peer"]
    fn a_stall_counts_against_every_request_that_was_due_in_it() {
        let server = Peer::Redis74.start("");
        server.client().must("CLIENT PAUSE 1000 WRITE");
        let load = Load { mix: only("INCR n", 0), connections: 1, ..Load::default() };
        let load = Load { rate: Some(1000.0), operations: 100, ..load };
        let report = load.run(server.port()).unwrap();
        assert!(report.latency_ms(10.0) > report.latency_ms(100.0) - 110.0);
    }
}
