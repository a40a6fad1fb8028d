//! The thread that loads the data, and then runs the jobs.

use super::folder::{open_store, places};
use super::jobs::{Job, Listener, Outcome};
use super::loading::{load_at_start, run_reload};
use super::saving::{save, save_flushed};
use crate::observe::allocator::release_unused;
use crate::observe::threads::spawn;
use crate::persistence::Persistence;
use shardwell_persist::Store;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// A load that takes no longer than this is over before the first connection is accepted.
const QUICK_LOAD: Duration = Duration::from_millis(500);

/// Called with the loops running, before the first connection is accepted.
/// `loaded` hears how the load went, and must end the process if it failed.
pub fn start(
    persistence: &'static Persistence,
    loaded: impl FnOnce(Outcome) + Send + 'static,
) -> Outcome {
    let settings = persistence.settings.get();
    let places = places(&settings);
    // A server that only might save, and has nothing to load, can do without its folder for now.
    let store = if settings.appendonly || places.folder().exists() {
        Some(open_store(&places)?)
    } else if settings.save.is_empty() {
        None
    } else {
        open_store(&places).inspect_err(|cause| log::warn!("Saving will fail: {cause}")).ok()
    };
    let redis_files = places.redis_files().map_err(|error| error.to_string())?;
    let has_data = store.as_ref().is_some_and(Store::has_data) || !redis_files.is_empty();
    let (loading, is_over) = crossbeam_channel::bounded::<()>(0);
    let thread = spawn("snapshots", move || {
        let outcome = load_at_start(persistence, store);
        persistence.is_loading.store(outcome.is_err(), SeqCst);
        loaded(outcome);
        drop(loading);
        loop {
            release_unused();
            run(persistence, persistence.jobs.take());
        }
    });
    thread.map_err(|error| format!("cannot start: {error}"))?;
    _ = is_over.recv_timeout(if has_data { QUICK_LOAD } else { Duration::MAX });
    Ok(())
}

fn run(persistence: &'static Persistence, job: Job) {
    // Whoever hears that a job is over must find the thread free for the next.
    let finish = || persistence.jobs.lock().running = None;
    match job {
        Job::Snapshot(purpose, Listener::AtEnd(done)) => {
            let outcome = save(persistence, purpose, drop);
            finish();
            done(outcome);
        }
        Job::Snapshot(purpose, Listener::AtCut(begun)) => _ = save(persistence, purpose, begun),
        Job::Snapshot(purpose, Listener::Nobody) => _ = save(persistence, purpose, drop),
        Job::Flush(waiting) => {
            let outcome = save_flushed(persistence);
            finish();
            waiting.into_iter().for_each(|done| done(outcome.clone()));
        }
        Job::Transfer(transfer) => transfer.run(persistence),
        Job::Exclusive(work) => work(),
        Job::Reload { save, done } => {
            let outcome = run_reload(persistence, save);
            finish();
            done(outcome);
        }
    }
    finish();
}
