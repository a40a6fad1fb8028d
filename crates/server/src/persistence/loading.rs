//! Fills the server from the data folder, or from Redis's files.
//!
//! Invariant: clients get LOADING until the data is in place and, with `appendonly`, until a restart
//! would find both that data and the log that follows it.

use super::folder::start_log;
use super::jobs::{Outcome, Purpose};
use super::saving;
use crate::observe::now_ms;
use crate::persistence::Persistence;
use crate::settings::Settings;
use shardwell_engine::{Keyspace, Reach};
use shardwell_persist::{BadTail, Data, FOLDER, LoadOptions, LogStart};
use shardwell_persist::{Progress, RedisFiles, Store};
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

pub fn redis_files(settings: &Settings) -> Result<Vec<RedisFiles>, String> {
    let Settings { dir, dbfilename, appenddirname, appendfilename, appendonly, .. } = settings;
    let found = RedisFiles::find(dir, dbfilename, appenddirname, appendfilename, *appendonly);
    found.map_err(|error| error.to_string())
}

fn load_options(persistence: &Persistence) -> LoadOptions {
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
        progress,
    }
}

/// Loads Redis's files, if there are any.
fn import(persistence: &Persistence, options: &LoadOptions) -> Result<Option<Data>, String> {
    let found = redis_files(&persistence.settings.get())?;
    let Some((files, others)) = found.split_first() else { return Ok(None) };
    log::info!("Moving in from {}", files.path().display());
    for other in others {
        log::warn!("Not loading {}; `appendonly` chooses between them", other.path().display());
    }
    let loaded = files.load(persistence.engine.empty_dataset(now_ms()), options);
    loaded.map(Some).map_err(|error| error.to_string())
}

pub fn load_at_start(persistence: &'static Persistence, store: Option<Store>) -> Outcome {
    let (began, settings, options) =
        (Instant::now(), persistence.settings.get(), load_options(persistence));
    let has_own_data = store.as_ref().is_some_and(Store::has_data);
    let imported = if has_own_data { None } else { import(persistence, &options)? };
    for files in redis_files(&settings)?.iter().filter(|_| has_own_data) {
        log::warn!("Not loading {}, since {FOLDER} holds the data", files.path().display());
    }
    let (data, mut start) = match (imported, &store) {
        (Some(data), _) => (data, LogStart::default()),
        (None, Some(store)) => {
            let recovered = store.recover(persistence.engine.empty_dataset(now_ms()), &options);
            recovered.map_err(|error| error.to_string())?
        }
        (None, None) => return Ok(()),
    };
    let keys = data.dataset.keys();
    start.is_complete &= settings.appendonly;
    let log = store.map(|store| start_log(persistence, store, start)).transpose()?;
    if let Some(log) = log {
        let total_bytes = options.progress.total_bytes.load(SeqCst);
        persistence.jobs.lock().snapshot_bytes = total_bytes - log.status().log_bytes;
    }
    persistence.loops.run(Reach::Barrier, move |db| {
        if let Some(log) = log.filter(|_| start.is_complete) {
            log.begin_segment(log.store().new_file_set(persistence.engine.shards));
        }
        db.change_rules(|rules| rules.logging |= persistence.needs_effects());
        replace(db, data)
    })?;
    log::info!("DB loaded from disk: {keys} keys in {:.3} seconds", began.elapsed().as_secs_f64());
    if settings.appendonly && !start.is_complete {
        saving::save(persistence, Purpose::Rewrite, drop)?;
    } else if settings.appendonly && start.segments >= MAX_SEGMENTS {
        persistence.jobs.lock().schedule(Purpose::Rewrite);
    }
    Ok(())
}

fn replace(db: &mut Keyspace, data: Data) -> Outcome {
    let loaded = db.replace_libraries(&data.libraries);
    loaded.map_err(|error| shardwell_persist::Error::Library(error).to_string())?;
    db.replace_dataset(data.dataset);
    Ok(())
}

/// Swaps in data that the files know nothing of, such as a primary's. Only a barrier may call this.
pub fn install(persistence: &Persistence, db: &mut Keyspace, data: Data) -> Outcome {
    let changes = data.dataset.keys() + 1;
    replace(db, data)?;
    db.stats().changes.add(changes as u64);
    persistence.restart_log();
    Ok(())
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
        let data = match persistence.log.get().map(|log| log.store()).filter(|s| s.has_data()) {
            Some(store) => store
                .load(persistence.engine.empty_dataset(now_ms()), &options)
                .map_err(|error| error.to_string())?,
            None => import(persistence, &options)?.ok_or("there is no file to load")?,
        };
        persistence.loops.run(Reach::Barrier, |db| replace(db, data))
    })();
    persistence.is_loading.store(false, SeqCst);
    outcome
}
