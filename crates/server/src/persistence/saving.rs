//! Takes snapshots, on the jobs' thread.
//!
//! Invariant: the log's segments change exactly at the cut. The cut is a task that holds every shard
//! and the globals, so all earlier batches have been logged by then, and no later one has.

use super::jobs::{Outcome, Purpose};
use super::loading::claim_folder;
use crate::server::{Server, now_ms};
use shardwell_engine::{Keyspace, Reach};
use shardwell_persist::{Preface, SLICE_BUDGET, Snapshot};
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

type Aux = Vec<(Vec<u8>, Vec<u8>)>;

/// A request for all the data as one standard RDB file.
pub struct Transfer {
    /// Empty. It is a valid file only once `done` is called.
    pub file: File,
    /// Runs in the cut's task, and returns auxiliary fields for the file.
    pub at_cut: Box<dyn FnOnce(&mut Keyspace) -> Aux + Send>,
    /// Gets the file's length.
    pub done: Box<dyn FnOnce(io::Result<u64>) + Send>,
}

impl Transfer {
    pub(super) fn run(self, server: &'static Server) {
        let (snapshot, mut preface, aux) = cut(server, self.at_cut);
        preface.aux.extend(aux);
        let written =
            snapshot.write_merged(&self.file, &preface, |shard| next_slice(server, shard));
        (self.done)(written.inspect_err(|_| abandon(server)));
    }
}

/// Takes a snapshot into the data folder, and records how that went. `begun` is called at the cut.
pub fn save(server: &'static Server, purpose: Purpose, begun: impl FnOnce(Outcome)) -> Outcome {
    let (persistence, began) = (&server.persistence, Instant::now());
    persistence.jobs.lock().record(purpose).attempts += 1;
    let outcome = write_and_adopt(server, begun);
    let mut jobs = persistence.jobs.lock();
    let record = jobs.record(purpose);
    (record.last_duration, record.last_end) = (Some(began.elapsed()), Some(Instant::now()));
    match &outcome {
        Ok(()) => (jobs.saves.failures, jobs.rewrites.failures) = (0, 0),
        Err(_) => record.failures += 1,
    }
    drop(jobs);
    persistence.update_cannot_save(&server.settings());
    match &outcome {
        Ok(()) => log::info!("DB saved on disk, in {:.3} seconds", began.elapsed().as_secs_f64()),
        Err(cause) => log::warn!("The snapshot failed, and the last good files stay: {cause}"),
    }
    outcome
}

fn write_and_adopt(server: &'static Server, begun: impl FnOnce(Outcome)) -> Outcome {
    let log = match claim_folder(server) {
        Ok(log) => log,
        Err(cause) => {
            begun(Err(cause.clone()));
            return Err(cause);
        }
    };
    let (store, jobs) = (log.store(), &server.persistence.jobs);
    let set = store.new_file_set(server.engine.shards);
    let (snapshot, preface, changes) = cut(server, move |_| {
        if server.persistence.needs_effects() {
            log.begin_segment(set);
        }
        server.engine.total(|stats| &stats.changes)
    });
    begun(Ok(()));
    let written = snapshot.write_set(store, set, &preface, |shard| next_slice(server, shard));
    let adopted = written
        .inspect_err(|_| abandon(server))
        .and_then(|bytes| log.adopt(set).recv().expect("the log's writer answers").map(|()| bytes));
    store.sweep(set);
    let bytes = adopted.map_err(|error| error.to_string())?;
    let mut jobs = jobs.lock();
    (jobs.saved_ms, jobs.saved_changes, jobs.snapshot_bytes) = (now_ms(), changes, bytes);
    Ok(())
}

fn cut<T: Send + 'static>(
    server: &'static Server,
    at_cut: impl FnOnce(&mut Keyspace) -> T + Send + 'static,
) -> (Snapshot, Preface, T) {
    let (snapshot, sinks) = Snapshot::new(server.engine.shards, server.settings().rdbcompression);
    let (libraries, result) = server.run(Reach::Everything, |db| {
        db.begin_snapshot(sinks);
        (db.libraries(), at_cut(db))
    });
    let aux = [
        ("redis-ver", "7.4.7"),
        ("shardwell-ver", env!("CARGO_PKG_VERSION")),
        ("ctime", &(now_ms() / 1000).to_string()),
    ];
    let aux = aux.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    (snapshot, Preface { aux, libraries }, result)
}

fn next_slice(server: &Server, shard: usize) -> io::Result<()> {
    if server.persistence.jobs.lock().is_cancelled {
        return Err(io::Error::other("the server is shutting down"));
    }
    // A hidden setting, for tests that need a snapshot to last.
    if let Ok(micros @ 1..) = server.settings().rdb_key_save_delay.try_into() {
        std::thread::sleep(Duration::from_micros(micros));
    }
    server.submit(Reach::Shard(shard), Box::new(|db| _ = db.save_some(SLICE_BUDGET)));
    Ok(())
}

fn abandon(server: &Server) {
    server.run(Reach::Everything, |db| db.abandon_snapshot());
}
