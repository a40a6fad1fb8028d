//! Fills the server from the data folder, or from Redis's files.
//!
//! Invariant: clients get LOADING until the data is in place and, with `appendonly`, until a restart
//! would find both that data and the log that follows it.

use super::folder::{places, start_log};
use super::jobs::{Job, Outcome, Purpose};
use super::saving;
use crate::observe::allocator::release_unused;
use crate::observe::now_ms;
use crate::persistence::Persistence;
use crate::settings::VersionCheck;
use crossbeam_channel::Receiver;
use shardwell_engine::{Keyspace, Reach};
use shardwell_persist::{BadTail, Data, LoadOptions, Loaded, Progress, Store};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

/// Each start adds a segment to the log. With this many, a snapshot replaces them.
const MAX_SEGMENTS: usize = 16;

/// The running load, or else the last.
#[derive(Clone)]
pub struct Load {
    pub progress: Arc<Progress>,
    pub began: Instant,
    pub reported: Instant,
}

impl Load {
    pub fn new() -> Self {
        Self { progress: Arc::default(), began: Instant::now(), reported: Instant::now() }
    }
}

/// For a new load, whose progress INFO then shows.
pub fn load_options(persistence: &Persistence) -> LoadOptions {
    let (settings, rules) = (persistence.settings.get(), persistence.engine.rules());
    let load = Load::new();
    let progress = Arc::clone(&load.progress);
    *persistence.loading.lock() = load;
    // A log must hear of each expiry, and a replica leaves expiry to its primary.
    let may_drop_keys = !settings.appendonly && settings.replicaof.is_none();
    LoadOptions {
        limits: rules.limits,
        policy: rules.policy,
        expired_before: may_drop_keys.then(now_ms),
        bad_tail: if settings.aof_load_truncated { BadTail::CutTorn } else { BadTail::Refuse },
        corrupt_tail_bytes: settings.aof_load_corrupt_tail_max_size,
        tries_any_version: settings.rdb_version_check == VersionCheck::Relaxed,
        renames: settings.renamed_commands.clone(),
        threads: None,
        progress,
        release_unused: (persistence.engine.rules().compression_limit() > 0)
            .then_some(release_unused),
    }
}

pub fn load_at_start(persistence: &'static Persistence, store: Option<Store>) -> Outcome {
    let (began, settings, options) =
        (Instant::now(), persistence.settings.get(), load_options(persistence));
    let dataset = persistence.engine.empty_dataset(now_ms());
    let loaded = places(&settings).recover(store.as_ref(), dataset, &options);
    let Loaded { data, start, aux, .. } = loaded.map_err(|error| error.to_string())?;
    let keys = data.dataset.keys();
    let log = store.map(|store| start_log(persistence, store, start)).transpose()?;
    persistence.jobs.lock().snapshot_bytes = start.snapshot_bytes;
    persistence.loops.run(Reach::Barrier, move |db| {
        if let Some(log) = log.filter(|_| start.is_complete) {
            log.begin_segment(log.store().new_file_set(persistence.engine.shards));
        }
        db.change_rules(|rules| rules.logging |= persistence.needs_effects());
        if !persistence.needs_effects() {
            // What only a log that is now off holds is unsaved.
            db.stats().changes.add(start.batches + u64::from(start.segments > 0));
        }
        replace(persistence, db, data)?;
        persistence.stream_place.get().inspect(|place| place.restore(db, &aux));
        Outcome::Ok(())
    })?;
    log::info!("DB loaded from disk: {keys} keys in {:.3} seconds", began.elapsed().as_secs_f64());
    if settings.appendonly && !start.is_complete {
        saving::save(persistence, Purpose::Rewrite, drop)?;
    } else if settings.appendonly && start.segments >= MAX_SEGMENTS {
        persistence.jobs.lock().schedule(Purpose::Rewrite);
    }
    Ok(())
}

fn replace(persistence: &Persistence, db: &mut Keyspace, data: Data) -> Outcome {
    let loaded = persistence.engine.scripts.replace_libraries(&data.libraries);
    loaded.map_err(|error| shardwell_persist::Error::Library(error).to_string())?;
    db.replace_dataset(data.dataset);
    Ok(())
}

/// Swaps in data that the files know nothing of, such as a primary's. Only a barrier may call this.
pub fn install(persistence: &Persistence, db: &mut Keyspace, data: Data) -> Outcome {
    let changes = data.dataset.keys() + 1;
    replace(persistence, db, data)?;
    db.stats().changes.add(changes as u64);
    persistence.restart_log();
    Ok(())
}

/// Has the running job give up, and runs `load` next, while clients get LOADING. It may empty the
/// server first, since nothing is saved meanwhile.
pub fn load_in_place(
    persistence: &'static Persistence,
    load: impl FnOnce() -> Outcome + Send + 'static,
) -> Receiver<Outcome> {
    let (done, outcome) = crossbeam_channel::bounded(1);
    persistence.jobs.lock().preempt(Job::Exclusive(Box::new(move || {
        persistence.loops.run(Reach::Barrier, |_| persistence.is_loading.store(true, SeqCst));
        let outcome = load();
        persistence.is_loading.store(false, SeqCst);
        _ = done.send(outcome);
    })));
    outcome
}

pub fn run_reload(persistence: &'static Persistence, save: bool) -> Outcome {
    persistence.loops.run(Reach::Barrier, |_| persistence.is_loading.store(true, SeqCst));
    let outcome = (|| {
        if save || persistence.needs_effects() && persistence.working_log().is_none() {
            saving::save(persistence, Purpose::Save, drop)?;
        }
        if let Some(log) = persistence.working_log() {
            log.sync().recv().expect("the log's writer answers").map_err(|e| e.to_string())?;
        }
        let options = load_options(persistence);
        let (store, dataset) = (
            persistence.log.get().map(|log| log.store()),
            persistence.engine.empty_dataset(now_ms()),
        );
        let loaded = places(&persistence.settings.get()).reload(store, dataset, &options);
        let data = loaded.map_err(|error| error.to_string())?.data;
        persistence.loops.run(Reach::Barrier, |db| replace(persistence, db, data))
    })();
    persistence.is_loading.store(false, SeqCst);
    outcome
}
