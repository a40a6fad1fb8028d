//! Snapshots that nobody asked for: by the `save` rules, to shorten or mend the log, and at the end.

use super::jobs::{Job, Listener, Outcome, Purpose, Record, State};
use crate::observe::now_ms;
use crate::persistence::Persistence;
use crate::settings::{SaveRule, Settings};
use shardwell_engine::Reach;
use shardwell_persist::LogStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const RETRY_AFTER: Duration = Duration::from_secs(5);
const REPORT_EVERY: Duration = Duration::from_secs(2);

pub fn tick(persistence: &'static Persistence) {
    let settings = persistence.settings.get();
    if persistence.is_loading() {
        return report_progress(persistence);
    }
    let log = persistence.log.get();
    if let Some(log) = log {
        log.watch(Instant::now());
        if let Some(outage) = log.outage() {
            persistence.loops.submit(Reach::Barrier, Box::new(move |_| log.mark_drained(outage)));
        }
    }
    let changes = persistence.engine.total(|stats| &stats.changes);
    // Locked first, so that the log's status cannot be older than the end of the last job.
    let mut jobs = persistence.jobs.lock();
    if jobs.current().is_some() {
        return;
    }
    let status = log.filter(|log| log.is_open()).map(|log| log.status());
    if persistence.needs_effects() && is_rewrite_due(&jobs, status, &settings) {
        jobs.schedule(Purpose::Rewrite);
    } else if is_save_due(&jobs, changes, &settings.save) {
        jobs.schedule(Purpose::Save);
    }
}

fn may_retry(record: &Record, pause: Duration) -> bool {
    record.failures == 0 || record.last_end.is_none_or(|end| end.elapsed() >= pause)
}

fn is_save_due(jobs: &State, changes: u64, rules: &[SaveRule]) -> bool {
    let unsaved = changes.saturating_sub(jobs.saved_changes);
    let seconds = (now_ms() - jobs.saved_ms).max(0) as u64 / 1000;
    let is_met = |rule: &SaveRule| unsaved >= rule.changes && seconds >= rule.seconds;
    // After a failure writes may be refused, so no rule could come to be met.
    let is_retry = jobs.saves.failures > 0 && !rules.is_empty();
    (is_retry || rules.iter().any(is_met)) && may_retry(&jobs.saves, RETRY_AFTER)
}

fn is_rewrite_due(jobs: &State, status: Option<LogStatus>, settings: &Settings) -> bool {
    let Some(status) = status.filter(|status| !status.needs_snapshot && status.failure.is_none())
    else {
        return may_retry(&jobs.rewrites, RETRY_AFTER);
    };
    let (base, percentage) = (jobs.snapshot_bytes, settings.auto_aof_rewrite_percentage);
    // Each attempt adds a segment to the log, so those that can wait get ever rarer.
    let pause = RETRY_AFTER * (1 << jobs.rewrites.failures.min(9));
    percentage > 0
        && base + status.log_bytes > settings.auto_aof_rewrite_min_size
        && status.log_bytes > (base / 100).saturating_mul(percentage)
        && may_retry(&jobs.rewrites, pause)
}

fn report_progress(persistence: &Persistence) {
    let mut loading = persistence.loading.lock();
    if loading.reported.elapsed() >= REPORT_EVERY {
        loading.reported = Instant::now();
        let (done, total) = (&loading.progress.loaded_bytes, &loading.progress.total_bytes);
        log::info!("Loading: {} of {} MiB", done.load(Relaxed) >> 20, total.load(Relaxed) >> 20);
    }
}

/// Makes the files hold everything that they should, and with `save` all the data.
///
/// It runs with writes paused, or without `save` while a script is busy.
pub fn shut_down(persistence: &'static Persistence, save: bool) -> Outcome {
    let synced = persistence.log.get().map(|log| log.sync().recv());
    let is_logged = matches!(synced, Some(Ok(Ok(()))));
    if is_logged && !save {
        note_stream_place(persistence);
    }
    if persistence.is_loading() || !save && (is_logged || !persistence.needs_effects()) {
        return Ok(());
    }
    if persistence.engine.is_busy() {
        return Err("the log is incomplete, and a busy script is in the way of a snapshot".into());
    }
    log::info!("Saving the final snapshot before exiting");
    let (sender, outcome) = crossbeam_channel::bounded(1);
    let done = Listener::AtEnd(Box::new(move |outcome| _ = sender.send(outcome)));
    persistence.jobs.lock().preempt(Job::Snapshot(Purpose::Save, done));
    outcome.recv().expect("every job is answered")
}

/// Lets replication resume after a start from the log.
fn note_stream_place(persistence: &Persistence) {
    let is_still = persistence.engine.rules().paused && !persistence.is_loading();
    let Some(log) = persistence.working_log().filter(|_| is_still) else { return };
    let fields = persistence.stream_fields();
    if !fields.is_empty()
        && let Err(error) = log.store().leave_note(log.appended(), fields)
    {
        log::warn!("Cannot note the replication offset, so a full sync will follow: {error}");
    }
}
