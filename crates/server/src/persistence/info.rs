//! The fields of INFO's Persistence section.

use super::jobs::{Purpose, Record};
use crate::observe::now_ms;
use crate::persistence::Persistence;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

/// Passes each field to `field`.
pub fn info(persistence: &Persistence, field: &mut dyn FnMut(&str, &dyn Display)) {
    let changes = persistence.engine.total(|stats| &stats.changes);
    let loading = persistence.loading.lock().clone();
    let jobs = persistence.jobs.lock();
    let log = persistence.log.get().map(|log| log.status()).unwrap_or_default();
    let verdict = |is_ok| if is_ok { "ok" } else { "err" };
    let is_current = |purpose| u8::from(jobs.current() == Some(purpose));
    let last_seconds = |record: &Record| record.last_duration.map_or(-1, |t| t.as_secs() as i64);
    let running_seconds = |purpose| {
        let running = jobs.running.filter(|(running, _)| *running == purpose);
        running.map_or(-1, |(_, began)| began.elapsed().as_secs() as i64)
    };

    field("loading", &u8::from(persistence.is_loading()));
    field("rdb_changes_since_last_save", &changes.saturating_sub(jobs.saved_changes));
    field("rdb_bgsave_in_progress", &is_current(Purpose::Save));
    field("rdb_last_save_time", &(jobs.saved_ms / 1000));
    field("rdb_last_bgsave_status", &verdict(jobs.saves.failures == 0));
    field("rdb_last_bgsave_time_sec", &last_seconds(&jobs.saves));
    field("rdb_current_bgsave_time_sec", &running_seconds(Purpose::Save));
    field("rdb_saves", &jobs.saves.attempts);
    field("rdb_saves_consecutive_failures", &jobs.saves.failures);
    field("rdb_last_load_keys_expired", &loading.progress.keys_expired.load(Relaxed));
    field("rdb_last_load_keys_loaded", &loading.progress.keys_loaded.load(Relaxed));
    field("aof_enabled", &u8::from(persistence.needs_effects()));
    field("aof_rewrite_in_progress", &is_current(Purpose::Rewrite));
    field("aof_rewrite_scheduled", &u8::from(jobs.is_waiting(Purpose::Rewrite)));
    field("aof_last_rewrite_time_sec", &last_seconds(&jobs.rewrites));
    field("aof_current_rewrite_time_sec", &running_seconds(Purpose::Rewrite));
    field("aof_last_bgrewrite_status", &verdict(jobs.rewrites.failures == 0));
    field("aof_rewrites", &jobs.rewrites.attempts);
    field("aof_rewrites_consecutive_failures", &jobs.rewrites.failures);
    field("aof_last_write_status", &verdict(log.failure.is_none()));
    // Tools expect these, though nothing here forks or serves old data during a load.
    for name in [
        "async_loading",
        "current_cow_peak",
        "current_cow_size",
        "current_cow_size_age",
        "rdb_last_cow_size",
        "aof_last_cow_size",
        "module_fork_in_progress",
        "module_fork_last_cow_size",
    ] {
        field(name, &0);
    }
    if persistence.needs_effects() {
        field("aof_current_size", &(jobs.snapshot_bytes + log.log_bytes));
        field("aof_base_size", &jobs.snapshot_bytes);
        field("aof_pending_rewrite", &u8::from(jobs.is_waiting(Purpose::Rewrite)));
        field("aof_buffer_length", &log.queued_bytes);
        let is_behind = persistence.synced_position() < Some(persistence.log_position());
        field("aof_pending_bio_fsync", &u8::from(is_behind));
        field("aof_delayed_fsync", &log.delays);
    }
    if persistence.is_loading() {
        let total = loading.progress.total_bytes.load(Relaxed);
        let (done, elapsed) =
            (loading.progress.loaded_bytes.load(Relaxed), loading.began.elapsed());
        let share = done.max(1) as f64 / total.max(1) as f64;
        field("loading_start_time", &(now_ms() / 1000 - elapsed.as_secs() as i64));
        field("loading_total_bytes", &total);
        field("loading_loaded_bytes", &done);
        field("loading_loaded_perc", &format_args!("{:.2}", 100.0 * share));
        field("loading_eta_seconds", &((elapsed.as_secs_f64() * (1.0 / share - 1.0)) as u64));
    }
}
