//! Claims the data folder, and starts the thread that writes its log.

use super::sync_policy;
use crate::observe::threads::spawn;
use crate::persistence::Persistence;
use crate::settings::Settings;
use shardwell_engine::Reach;
use shardwell_persist::{Log, LogStart, Places, Store};

pub fn places(settings: &Settings) -> Places {
    Places {
        dir: settings.dir.clone(),
        dbfilename: settings.dbfilename.clone(),
        appenddirname: settings.appenddirname.clone(),
        appendfilename: settings.appendfilename.clone(),
        appendonly: settings.appendonly,
        databases: settings.databases,
    }
}

pub fn open_store(places: &Places) -> Result<Store, String> {
    places.open().map_err(|error| error.to_string())
}

/// The log, with a folder that is fit for a snapshot. It is opened if it has not been needed so far.
pub fn claim_folder(
    persistence: &'static Persistence,
    places: &Places,
) -> Result<&'static Log, String> {
    let log = match persistence.log.get() {
        Some(log) => log,
        None => start_log(persistence, open_store(places)?, LogStart::default())?,
    };
    places.prepare(log.store()).map(|()| log).map_err(|error| error.to_string())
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
