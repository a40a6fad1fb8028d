//! What the server knows of itself: the time, its threads and memory, its log, slow commands,
//! latency and rates.
//!
//! Invariant: a call that is neither slow nor sampled never gets here, and one that is only sampled
//! takes no lock that another loop takes.

pub mod allocator;
pub mod logging;
mod monitor;
pub mod oom_score;
pub mod process;
mod rates;
mod redact;
mod slowlog;
mod spikes;
pub mod threads;
mod timings;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use shardwell_engine::{Call, CommandTable, Flag};

use crate::settings::Settings;

pub use monitor::monitor_line;
pub use rates::Totals;
pub use spikes::{History, Spikes};
pub use timings::Recorder;

/// How often the main thread does its periodic work.
pub const TICK: Duration = Duration::from_millis(100);

/// Unix time in milliseconds.
pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

/// Who sent a command.
pub trait Origin {
    /// `ip:port`, or `path:0` for a Unix socket.
    fn address(&self) -> &str;
    fn name(&self) -> Box<[u8]>;
}

pub struct Observer {
    pub started: Instant,
    pub slowlog: Mutex<slowlog::Slowlog>,
    pub spikes: Mutex<Spikes>,
    pub timings: timings::Timings,
    pub rates: Mutex<rates::Rates>,
    /// Tells Sentinel that the process has restarted.
    pub run_id: String,
    pub resident_at_start: usize,
    peak_memory: AtomicUsize,
    /// Copies of settings. A threshold is `u64::MAX` when it is off.
    slow_micros: AtomicU64,
    slowlog_len: AtomicUsize,
    spike_millis: AtomicU64,
    keeps_timings: AtomicBool,
}

impl Observer {
    pub fn new(settings: &Settings, commands: &'static CommandTable) -> Self {
        let mut run_id = [0; 20];
        getrandom::fill(&mut run_id).expect("the hash seed came from the same source");
        let observer = Self {
            started: Instant::now(),
            slowlog: Mutex::default(),
            spikes: Mutex::default(),
            timings: timings::Timings::new(commands.all().len()),
            rates: Mutex::default(),
            run_id: hex::encode(run_id),
            resident_at_start: process::resident_bytes(),
            peak_memory: 0.into(),
            slow_micros: 0.into(),
            slowlog_len: 0.into(),
            spike_millis: 0.into(),
            keeps_timings: false.into(),
        };
        observer.reconfigure(settings);
        observer
    }

    pub fn reconfigure(&self, settings: &Settings) {
        let spike_millis = Some(settings.latency_monitor_threshold).filter(|millis| *millis > 0);
        self.slow_micros.store(settings.slowlog_log_slower_than as u64, Relaxed);
        self.slowlog_len.store(settings.slowlog_max_len, Relaxed);
        self.spike_millis.store(spike_millis.unwrap_or(u64::MAX), Relaxed);
        self.keeps_timings.store(settings.latency_tracking, Relaxed);
    }

    pub fn new_recorder(&self) -> &'static Recorder {
        self.timings.new_recorder()
    }

    /// A call took this long, and stands for `weight` calls.
    pub fn timed(
        &self,
        recorder: &Recorder,
        call: &Call,
        origin: &dyn Origin,
        nanos: u64,
        weight: u64,
    ) {
        if self.keeps_timings.load(Relaxed) {
            recorder.record(call.command.id, nanos, weight);
        }
        let event = if call.command.has(Flag::Fast) { "fast-command" } else { "command" };
        self.spike(event, Duration::from_nanos(nanos));
        if nanos / 1000 >= self.slow_micros.load(Relaxed) && !call.command.has(Flag::SkipSlowlog) {
            self.log_slow(call, origin, nanos / 1000);
        }
    }

    #[cold]
    fn log_slow(&self, call: &Call, origin: &dyn Origin, micros: u64) {
        let slow = slowlog::SlowCall {
            id: 0,
            unix_seconds: now_ms() / 1000,
            micros,
            args: slowlog::abridged(call),
            address: origin.address().into(),
            client_name: origin.name(),
        };
        self.slowlog.lock().add(slow, self.slowlog_len.load(Relaxed));
    }

    /// Tells the latency monitor how long an event took.
    pub fn spike(&self, event: &'static str, took: Duration) {
        let millis = took.as_millis() as u64;
        if millis >= self.spike_millis.load(Relaxed) {
            let spike = spikes::Spike { unix_seconds: now_ms() / 1000, millis };
            self.spikes.lock().entry(event).or_default().add(spike);
        }
    }

    /// The most memory seen in use, `used` included.
    pub fn peak_memory(&self, used: usize) -> usize {
        self.peak_memory.fetch_max(used, Relaxed).max(used)
    }

    pub fn reset_stats(&self) {
        self.timings.reset();
        self.rates.lock().reset();
        self.peak_memory.store(0, Relaxed);
    }

    pub fn tick(&self, used_bytes: usize, totals: Totals) {
        self.peak_memory(used_bytes);
        self.rates.lock().sample(totals);
    }
}
