//! Claims the data folder, and starts the thread that writes its log.

use super::sync_policy;
use crate::observe::threads::spawn;
use crate::persistence::Persistence;
use crate::settings::Settings;
use shardwell_engine::Reach;
use shardwell_persist::{FOLDER, Folder, Log, LogStart, Store};

pub fn open_store(settings: &Settings) -> Result<Store, String> {
    let path = settings.dir.join(FOLDER);
    let folder =
        Folder::locked(&path).map_err(|error| format!("cannot use {}: {error}", path.display()))?;
    Store::open(Box::new(folder), settings.databases).map_err(|error| error.to_string())
}

/// The log, after opening the data folder if that has not been needed so far.
pub fn claim_folder(persistence: &'static Persistence) -> Result<&'static Log, String> {
    match persistence.log.get() {
        Some(log) => Ok(log),
        None => {
            start_log(persistence, open_store(&persistence.settings.get())?, LogStart::default())
        }
    }
}

pub fn start_log(
    persistence: &'static Persistence,
    store: Store,
    start: LogStart,
) -> Result<&'static Log, String> {
    let (log, writer) = Log::new(store.into(), start);
    let moved = move |took| {
        persistence.loops.wake();
        persistence.observer.spike("aof-fsync", took);
    };
    spawn("log", move || writer.run(moved)).map_err(|error| error.to_string())?;
    // In the order, so that no change of the setting is missed.
    Ok(persistence.loops.run(Reach::Everything, move |_| {
        log.set_policy(sync_policy(&persistence.settings.get()));
        &**persistence.log.get_or_init(|| log)
    }))
}
