//! Claims the data folder, and fills the server from it or from Redis's files.
//!
//! Invariant: clients get LOADING until the data is in place and, with `appendonly`, until a restart
//! would find both that data and the log that follows it.

use super::jobs::{Job, Outcome, Purpose};
use super::{saving, sync_policy};
use crate::process::launch;
use crate::server::{Server, now_ms};
use crate::settings::Settings;
use crate::threads::spawn;
use shardwell_engine::{Args, Error, Keyspace, Reach};
use shardwell_persist::{BadTail, Data, FOLDER, Folder, LoadOptions, Log, LogStart};
use shardwell_persist::{Progress, RedisFiles, Store};
use shardwell_resp::Reply;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// A load that takes no longer than this is over before the first connection is accepted.
const QUICK_LOAD: Duration = Duration::from_millis(500);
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

/// Called with the loops running, before the first connection is accepted.
pub fn start(server: &'static Server) -> Outcome {
    let settings = server.settings();
    // A server that only might save, and has nothing to load, can do without its folder for now.
    let store = if settings.appendonly || settings.dir.join(FOLDER).exists() {
        Some(open_store(&settings)?)
    } else if settings.save.is_empty() {
        None
    } else {
        open_store(&settings).inspect_err(|cause| log::warn!("Saving will fail: {cause}")).ok()
    };
    let has_data =
        store.as_ref().is_some_and(Store::has_data) || !redis_files(&settings)?.is_empty();
    let (loading, loaded) = crossbeam_channel::bounded::<()>(0);
    let thread = spawn("snapshots", move || {
        if let Err(cause) = load_at_start(server, store) {
            log::error!("Cannot load the data: {cause}");
            eprintln!("shardwell: cannot load the data: {cause}");
            launch::announce_exit(&settings);
            server.listeners.remove_socket_file(&settings);
            std::process::exit(1);
        }
        server.persistence.is_loading.store(false, SeqCst);
        launch::announce_ready();
        drop(loading);
        crate::memory::release_unused();
        server.persistence.jobs.run(server)
    });
    thread.map_err(|error| format!("cannot start: {error}"))?;
    _ = loaded.recv_timeout(if has_data { QUICK_LOAD } else { Duration::MAX });
    Ok(())
}

fn open_store(settings: &Settings) -> Result<Store, String> {
    let path = settings.dir.join(FOLDER);
    let folder =
        Folder::locked(&path).map_err(|error| format!("cannot use {}: {error}", path.display()))?;
    Store::open(Box::new(folder), settings.databases).map_err(|error| error.to_string())
}

/// The log, after opening the data folder if that has not been needed so far.
pub fn claim_folder(server: &'static Server) -> Result<&'static Log, String> {
    match server.persistence.log.get() {
        Some(log) => Ok(log),
        None => start_log(server, open_store(&server.settings())?, LogStart::default()),
    }
}

fn start_log(
    server: &'static Server,
    store: Store,
    start: LogStart,
) -> Result<&'static Log, String> {
    let (log, writer) = Log::new(store.into(), start);
    let moved = move |took| {
        server.wake_loops();
        server.observer.spike("aof-fsync", took);
    };
    spawn("log", move || writer.run(moved)).map_err(|error| error.to_string())?;
    // In the order, so that no change of the setting is missed.
    Ok(server.run(Reach::Everything, move |_| {
        log.set_policy(sync_policy(&server.settings()));
        &**server.persistence.log.get_or_init(|| log)
    }))
}

fn redis_files(settings: &Settings) -> Result<Vec<RedisFiles>, String> {
    let Settings { dir, dbfilename, appenddirname, appendfilename, appendonly, .. } = settings;
    let found = RedisFiles::find(dir, dbfilename, appenddirname, appendfilename, *appendonly);
    found.map_err(|error| error.to_string())
}

fn load_options(server: &Server) -> LoadOptions {
    let (settings, rules) = (server.settings(), server.engine.rules());
    let load = Load::new();
    let progress = Arc::clone(&load.progress);
    *server.persistence.loading.lock() = load;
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
fn import(server: &Server, options: &LoadOptions) -> Result<Option<Data>, String> {
    let found = redis_files(&server.settings())?;
    let Some((files, others)) = found.split_first() else { return Ok(None) };
    log::info!("Moving in from {}", files.path().display());
    for other in others {
        log::warn!("Not loading {}; `appendonly` chooses between them", other.path().display());
    }
    let loaded = files.load(server.engine.empty_dataset(now_ms()), options);
    loaded.map(Some).map_err(|error| error.to_string())
}

fn load_at_start(server: &'static Server, store: Option<Store>) -> Outcome {
    let (began, settings, options) = (Instant::now(), server.settings(), load_options(server));
    let has_own_data = store.as_ref().is_some_and(Store::has_data);
    let imported = if has_own_data { None } else { import(server, &options)? };
    for files in redis_files(&settings)?.iter().filter(|_| has_own_data) {
        log::warn!("Not loading {}, since {FOLDER} holds the data", files.path().display());
    }
    let (data, mut start) = match (imported, &store) {
        (Some(data), _) => (data, LogStart::default()),
        (None, Some(store)) => {
            let recovered = store.recover(server.engine.empty_dataset(now_ms()), &options);
            recovered.map_err(|error| error.to_string())?
        }
        (None, None) => return Ok(()),
    };
    let keys = data.dataset.keys();
    start.is_complete &= settings.appendonly;
    let log = store.map(|store| start_log(server, store, start)).transpose()?;
    if let Some(log) = log {
        let total_bytes = options.progress.total_bytes.load(SeqCst);
        server.persistence.jobs.lock().snapshot_bytes = total_bytes - log.status().log_bytes;
    }
    server.run(Reach::Barrier, move |db| {
        if let Some(log) = log.filter(|_| start.is_complete) {
            log.begin_segment(log.store().new_file_set(server.engine.shards));
        }
        server.update_logging(db);
        replace(db, data)
    })?;
    log::info!("DB loaded from disk: {keys} keys in {:.3} seconds", began.elapsed().as_secs_f64());
    if settings.appendonly && !start.is_complete {
        saving::save(server, Purpose::Rewrite, drop)?;
    } else if settings.appendonly && start.segments >= MAX_SEGMENTS {
        server.persistence.jobs.lock().schedule(Purpose::Rewrite);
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
pub fn install(db: &mut Keyspace, data: Data) -> Outcome {
    let changes = data.dataset.keys() + 1;
    replace(db, data)?;
    db.stats().changes.add(changes as u64);
    Server::of(db).persistence.restart_log();
    Ok(())
}

/// `DEBUG RELOAD [NOSAVE]`: saves, and loads the files again.
pub fn debug_reload(db: &mut Keyspace, args: &mut Args, _: &mut Reply) -> Result<(), Error> {
    let save = !args.eat("NOSAVE");
    args.end().or(Err(Error::fixed("ERR DEBUG RELOAD only supports the NOSAVE option.")))?;
    reload(db, save)
}

/// `DEBUG LOADAOF`: loads the snapshot and the log again.
pub fn debug_loadaof(db: &mut Keyspace, _: &mut Args, _: &mut Reply) -> Result<(), Error> {
    reload(db, false)
}

fn reload(db: &mut Keyspace, save: bool) -> Result<(), Error> {
    if !db.may_block() {
        return Err(Error::fixed("ERR Command not allowed inside a transaction"));
    }
    let done = super::commands::answer(db, "OK");
    Server::of(db).persistence.jobs.lock().push(Job::Reload { save, done });
    Ok(())
}

pub fn run_reload(server: &'static Server, save: bool) -> Outcome {
    let persistence = &server.persistence;
    server.run(Reach::Barrier, |_| persistence.is_loading.store(true, SeqCst));
    let outcome = (|| {
        if save || persistence.needs_effects() && persistence.working_log().is_none() {
            saving::save(server, Purpose::Save, drop)?;
        }
        if let Some(log) = persistence.working_log() {
            log.sync().recv().expect("the log's writer answers").map_err(|e| e.to_string())?;
        }
        let options = load_options(server);
        let data = match persistence.log.get().map(|log| log.store()).filter(|s| s.has_data()) {
            Some(store) => store
                .load(server.engine.empty_dataset(now_ms()), &options)
                .map_err(|error| error.to_string())?,
            None => import(server, &options)?.ok_or("there is no file to load")?,
        };
        server.run(Reach::Barrier, |db| replace(db, data))
    })();
    persistence.is_loading.store(false, SeqCst);
    outcome
}
