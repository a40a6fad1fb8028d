//! What the server knows of itself: the time, its threads and memory, its log, slow commands,
//! hot keys, latency and rates.
//!
//! Invariant: a call that is neither slow nor sampled never gets here, and one that is only sampled
//! takes no lock that another loop takes.

pub mod allocator;
mod command_log;
mod heaviest;
pub mod hot_keys;
pub mod logging;
mod monitor;
pub mod oom_score;
pub mod process;
mod rates;
mod recorders;
mod redact;
mod spikes;
pub mod threads;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use shardwell_engine::{Call, CommandTable, Flag, Keyspace, Measured};

use crate::settings::Settings;

pub use command_log::{CommandLog, Excess, request_bytes};
pub use monitor::monitor_line;
pub use rates::Totals;
pub use recorders::Recorder;
pub use spikes::{History, Spikes};

/// How often the main thread does its periodic work.
pub const TICK: Duration = Duration::from_millis(100);

/// Unix time in milliseconds.
pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

pub struct Observer {
    pub started: Instant,
    pub slow_calls: CommandLog,
    pub large_requests: CommandLog,
    pub large_replies: CommandLog,
    pub spikes: Mutex<Spikes>,
    pub recorders: recorders::Recorders,
    /// The running session of HOTKEYS, or else the last.
    hot_keys: Mutex<Option<hot_keys::Session>>,
    pub rates: Mutex<rates::Rates>,
    /// Tells Sentinel that the process has restarted.
    pub run_id: String,
    pub resident_at_start: usize,
    /// The most bytes seen in use, and when.
    peak_memory: Mutex<(usize, i64)>,
    /// Copies of settings. A threshold is `u64::MAX` when it is off.
    spike_millis: AtomicU64,
    keeps_timings: AtomicBool,
}

impl Observer {
    pub fn new(settings: &Settings, commands: &'static CommandTable) -> Self {
        let mut run_id = [0; 20];
        getrandom::fill(&mut run_id).expect("the hash seed came from the same source");
        let observer = Self {
            started: Instant::now(),
            slow_calls: CommandLog::default(),
            large_requests: CommandLog::default(),
            large_replies: CommandLog::default(),
            spikes: Mutex::default(),
            recorders: recorders::Recorders::new(commands.all().len()),
            hot_keys: None.into(),
            rates: Mutex::default(),
            run_id: hex::encode(run_id),
            resident_at_start: process::resident_bytes(),
            peak_memory: Mutex::default(),
            spike_millis: 0.into(),
            keeps_timings: false.into(),
        };
        observer.reconfigure(settings);
        observer
    }

    pub fn reconfigure(&self, settings: &Settings) {
        let spike_millis = Some(settings.latency_monitor_threshold).filter(|millis| *millis > 0);
        let Settings { slowlog_log_slower_than, slowlog_max_len, .. } = *settings;
        self.slow_calls.reconfigure(slowlog_log_slower_than, slowlog_max_len, settings);
        self.large_requests.reconfigure(
            settings.commandlog_request_larger_than,
            settings.commandlog_large_request_max_len,
            settings,
        );
        self.large_replies.reconfigure(
            settings.commandlog_reply_larger_than,
            settings.commandlog_large_reply_max_len,
            settings,
        );
        self.spike_millis.store(spike_millis.unwrap_or(u64::MAX), Relaxed);
        self.keeps_timings.store(settings.latency_tracking, Relaxed);
    }

    pub fn new_recorder(&self) -> &'static Recorder {
        self.recorders.add()
    }

    pub fn timed(&self, recorder: &Recorder, call: &Call, measured: Measured) {
        recorder.record(call, measured, self.keeps_timings.load(Relaxed));
        let event = if call.command.has(Flag::Fast) { "fast-command" } else { "command" };
        self.spike(event, Duration::from_nanos(measured.nanos));
        self.slow_calls.offer(call, measured.nanos / 1000);
    }

    /// Whether a sample of the quick commands is not enough.
    pub fn times_every_call(&self) -> bool {
        // A quick command never takes a millisecond, so only a lower threshold needs to see them all.
        self.slow_calls.wants(999) || self.hot_keys().is_some_and(|session| session.is_active())
    }

    pub fn hot_keys(&self) -> Option<hot_keys::Session> {
        self.hot_keys.lock().clone()
    }

    /// Starts, stops or forgets the session of HOTKEYS. Only a barrier may call this.
    pub fn set_hot_keys(&self, db: &mut Keyspace, session: Option<hot_keys::Session>) {
        self.recorders.set_plan(session.as_ref().filter(|it| it.is_active()).map(|it| &it.plan));
        *self.hot_keys.lock() = session;
        db.change_rules(|rules| rules.time_every_call = self.times_every_call());
    }

    /// Stops the session if its DURATION is over. Only a barrier may call this.
    pub fn stop_overdue_hot_keys(&self, db: &mut Keyspace) {
        if let Some(session) = self.hot_keys().filter(|session| session.is_overdue()) {
            self.set_hot_keys(db, Some(session.stopped()));
        }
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
        let mut peak = self.peak_memory.lock();
        if used > peak.0 {
            *peak = (used, now_ms());
        }
        peak.0
    }

    pub fn peak_memory_ms(&self) -> i64 {
        self.peak_memory.lock().1
    }

    pub fn reset_stats(&self) {
        self.recorders.reset_timings();
        self.slow_calls.kept.lock().excess.clear();
        self.rates.lock().reset();
        *self.peak_memory.lock() = (0, now_ms());
    }

    pub fn tick(&self, used_bytes: usize, totals: Totals) {
        self.peak_memory(used_bytes);
        self.recorders.tick();
        self.rates.lock().sample(totals);
    }
}
