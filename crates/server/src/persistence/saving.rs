//! Takes snapshots, on the jobs' thread.
//!
//! Invariant: the log's segments change exactly at the cut. The cut is a task that holds every shard
//! and the globals, so all earlier batches have been logged by then, and no later one has.

use super::folder::{claim_folder, places};
use super::jobs::{Outcome, Purpose, Transfer};
use crate::observe::now_ms;
use crate::observe::threads::spawn;
use crate::persistence::Persistence;
use shardwell_engine::{Keyspace, Reach, SnapshotSink};
use shardwell_persist::{Aux, Preface, Role, SLICE_BUDGET, Snapshot};
use std::io;
use std::time::{Duration, Instant};

impl Transfer {
    pub(super) fn run(self, persistence: &'static Persistence) {
        // A replica that does not compress must not be sent more than the limit holds plain.
        while persistence.engine.memory.limits_plain_size()
            && persistence.loops.run(Reach::Everything, |db| db.catch_up())
        {}
        let begin =
            |shards, compress| Snapshot::for_replicas(shards, compress, self.reader, self.least);
        let (snapshot, preface, ()) = cut(persistence, begin, |db| ((self.at_cut)(db), ()));
        let written =
            snapshot.write_merged(&self.file, &preface, |shard| next_slice(persistence, shard));
        (self.done)(written.inspect_err(|_| abandon(persistence)));
    }
}

/// Takes a snapshot into the data folder, and records how that went. `begun` is called at the cut.
pub fn save(
    persistence: &'static Persistence,
    purpose: Purpose,
    begun: impl FnOnce(Outcome),
) -> Outcome {
    let began = Instant::now();
    persistence.jobs.lock().record(purpose).attempts += 1;
    let outcome = write_and_adopt(persistence, purpose, begun);
    let mut jobs = persistence.jobs.lock();
    let record = jobs.record(purpose);
    (record.last_duration, record.last_end) = (Some(began.elapsed()), Some(Instant::now()));
    match &outcome {
        Ok(()) => log::info!("DB saved on disk, in {:.3} seconds", began.elapsed().as_secs_f64()),
        // That says nothing about the disk.
        Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {
            log::info!("The snapshot was given up: {cause}");
        }
        Err(cause) => {
            record.failures += 1;
            log::warn!("The snapshot failed, and the last good files stay: {cause}");
        }
    }
    drop(jobs);
    persistence.update_cannot_save(&persistence.settings.get());
    outcome.map_err(|cause| cause.to_string())
}

/// As in Redis, FLUSHALL succeeds and writes go on even if this save fails. But its reply must not
/// leave before the log has it.
pub fn save_flushed(persistence: &'static Persistence) -> Outcome {
    let saved = write_and_adopt(persistence, Purpose::Save, drop);
    persistence.update_cannot_save(&persistence.settings.get());
    let Err(cause) = saved else { return Ok(()) };
    log::warn!("Cannot save after FLUSHALL, and the last good files stay: {cause}");
    let Some(log) = persistence.log.get().filter(|log| log.is_open()) else { return Ok(()) };
    log.sync().recv().expect("the log's writer answers").map_err(|cause| cause.to_string())
}

fn write_and_adopt(
    persistence: &'static Persistence,
    purpose: Purpose,
    begun: impl FnOnce(Outcome),
) -> io::Result<()> {
    let places = places(&persistence.settings.get());
    let log = match claim_folder(persistence, &places) {
        Ok(log) => log,
        Err(cause) => {
            begun(Err(cause.clone()));
            return Err(io::Error::other(cause));
        }
    };
    let (store, jobs) = (log.store(), &persistence.jobs);
    let set = store.new_file_set(persistence.engine.shards);
    let (snapshot, preface, (is_logging, changes)) = cut(persistence, Snapshot::new, move |_| {
        let is_logging = persistence.needs_effects();
        if is_logging {
            log.begin_segment(set);
        }
        (
            persistence.stream_fields(),
            (is_logging, persistence.engine.total(|stats| &stats.changes)),
        )
    });
    begun(Ok(()));
    // Only a log has a use for a snapshot that is no save.
    let (is_save, dump) = (purpose == Purpose::Save || !is_logging, &places.dump());
    let role =
        if is_save { Role::Save { dump, is_followed_by_log: is_logging } } else { Role::LogBase };
    let written =
        snapshot.write_set(store, set, role, &preface, |shard| next_slice(persistence, shard));
    let adopted = written.inspect_err(|_| abandon(persistence)).and_then(|written| {
        log.adopt(written).recv().expect("the log's writer answers").map(|()| written)
    });
    store.sweep(set);
    let adopted = adopted?;
    if adopted.is_unsynced {
        // Until this has succeeded, a start loads the merged file.
        let complain = |cause| log::warn!("Cannot sync the shards' files: {cause}");
        spawn("sync", move || store.sync_snapshot().unwrap_or_else(complain))
            .unwrap_or_else(complain);
    }
    let mut jobs = jobs.lock();
    (jobs.snapshot_bytes, jobs.rewrites.failures) = (adopted.bytes, 0);
    if is_save {
        (jobs.saved_ms, jobs.saved_changes, jobs.saves.failures) = (now_ms(), changes, 0);
    }
    Ok(())
}

/// `at_cut` gives the place in the replication stream, if there is one.
fn cut<T: Send + 'static>(
    persistence: &'static Persistence,
    begin: impl FnOnce(usize, bool) -> (Snapshot, Vec<Box<dyn SnapshotSink>>),
    at_cut: impl FnOnce(&mut Keyspace) -> (Aux, T) + Send + 'static,
) -> (Snapshot, Preface, T) {
    // An abandoned snapshot has yet to pass over its keys. The cut would do that in one go.
    for shard in 0..persistence.engine.shards {
        while !persistence.loops.run(Reach::Shard(shard), |db| db.save_some(SLICE_BUDGET)) {}
    }
    let (snapshot, sinks) =
        begin(persistence.engine.shards, persistence.settings.get().rdbcompression);
    let (libraries, place, result) = persistence.loops.run(Reach::Everything, |db| {
        let (place, result) = at_cut(db);
        db.begin_snapshot(sinks, !place.is_empty());
        (persistence.engine.scripts.libraries(), place, result)
    });
    let aux = [
        ("redis-ver", "7.4.7"),
        ("shardwell-ver", env!("CARGO_PKG_VERSION")),
        ("ctime", &(now_ms() / 1000).to_string()),
    ];
    let aux = aux.iter().map(|&(name, value)| (name.into(), value.into())).chain(place).collect();
    (snapshot, Preface { aux, libraries }, result)
}

fn next_slice(persistence: &Persistence, shard: usize) -> io::Result<()> {
    if persistence.jobs.lock().is_cancelled {
        return Err(io::Error::new(io::ErrorKind::Interrupted, "it was cancelled"));
    }
    // A hidden setting, for tests that need a snapshot to last.
    if let Ok(micros @ 1..) = persistence.settings.get().rdb_key_save_delay.try_into() {
        std::thread::sleep(Duration::from_micros(micros));
    }
    persistence.loops.submit(Reach::Shard(shard), Box::new(|db| _ = db.save_some(SLICE_BUDGET)));
    Ok(())
}

fn abandon(persistence: &Persistence) {
    persistence.loops.run(Reach::Everything, |db| db.abandon_snapshot());
}
