//! Replaces a replica's data with its primary's snapshot.
//!
//! Invariant: the old data goes only once the snapshot is known to be whole. So the snapshot is either
//! loaded beside it, or checked on its way into a file, and loaded from there in its place.

use super::Replication;
use super::spool::scratch_file;
use crate::observe::{allocator, now_ms};
use crate::persistence;
use crate::settings::DisklessLoad;
use shardwell_engine::{Executor, Reach};
use shardwell_persist::{Data, LoadOptions, Preface, load_rdb, verify_rdb};
use shardwell_repl::{Cut, KEEPALIVE_INTERVAL, LinkId, Point};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::time::{Duration, Instant};

const NAME: &str = "the primary's snapshot";
const PAUSE_POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct FullSync {
    pub replication: &'static Replication,
    pub link: LinkId,
    pub point: Point,
}

/// A snapshot that has been checked.
pub struct Received {
    file: File,
    preface: Preface,
}

/// Copies what is read to a file.
struct Tee<'a>(&'a mut dyn Read, &'a File);

impl Read for Tee<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let explain = |error| {
            io::Error::other(format!(
                "cannot keep it in a file: {error}; `repl-diskless-load swapdb` needs none"
            ))
        };
        self.1.write_all(&buffer[..count]).map_err(explain).map(|()| count)
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

impl FullSync {
    /// Reads the whole snapshot. Unless that has replaced the data, it is returned for `load`.
    pub fn receive(self, payload: &mut dyn Read) -> Result<Option<Received>, String> {
        let Some(file) = self.file_if_needed() else {
            let (data, cut) = self.read(payload)?;
            self.replication.loops.run(Reach::Barrier, move |db| {
                if self.is_current() {
                    self.install(db, data, Some(cut))
                } else {
                    discard(db, data)
                }
            })?;
            allocator::release_unused();
            return Ok(None);
        };
        let (tee, databases) = (&mut Tee(payload, &file), self.replication.engine.databases);
        let preface = verify_rdb(tee, NAME.as_ref(), databases, &self.options()).map_err(text)?;
        io::copy(payload, &mut io::sink()).map_err(text)?;
        self.cut(&preface)?;
        Ok(Some(Received { file, preface }))
    }

    /// Frees the old data, and then loads the new. It calls `keep_alive` now and then.
    pub fn load(self, received: Received, mut keep_alive: impl FnMut()) -> Result<(), String> {
        // The load would cancel the last save of a shutdown.
        while self.replication.pause.is_on() {
            keep_alive();
            std::thread::sleep(PAUSE_POLL);
        }
        let persistence = self.replication.persistence;
        let outcome = persistence::load_in_place(persistence, move || self.replace(received));
        loop {
            match outcome.recv_timeout(KEEPALIVE_INTERVAL) {
                Ok(outcome) => return outcome,
                Err(_) => keep_alive(),
            }
        }
    }

    fn replace(self, Received { mut file, preface }: Received) -> Result<(), String> {
        let (loops, engine) = (self.replication.loops, &self.replication.engine);
        file.rewind().map_err(text)?;
        // A library that does not load fails here, and leaves the old data.
        let none = Data { dataset: engine.empty_dataset(now_ms()), libraries: preface.libraries };
        loops.run(Reach::Barrier, move |db| {
            if self.is_current() { self.install(db, none, None) } else { discard(db, none) }
        })?;
        // Garbage is freed in order, so this goes after the old tables.
        let (garbage, freed) = crossbeam_channel::bounded::<()>(0);
        loops.run(Reach::Everything, |db| db.dispose(Box::new(garbage)));
        _ = freed.recv();
        let (data, cut) = self.read(&mut file)?;
        loops.run(Reach::Barrier, move |db| self.install(db, data, Some(cut)))
    }

    fn file_if_needed(self) -> Option<File> {
        let replication = self.replication;
        let is_empty =
            || replication.loops.run(Reach::Everything, |db| db.databases_in_use().is_empty());
        if replication.settings.get().repl_diskless_load == DisklessLoad::SwapDb || is_empty() {
            return None;
        }
        let file = scratch_file(replication);
        file.inspect_err(|error| log::warn!("Loading beside the old data: {error}")).ok()
    }

    fn options(self) -> LoadOptions {
        LoadOptions {
            expired_before: None,
            ..persistence::load_options(self.replication.persistence)
        }
    }

    fn read(self, source: &mut dyn Read) -> Result<(Data, Cut), String> {
        let (began, dataset) = (Instant::now(), self.replication.engine.empty_dataset(now_ms()));
        let preface = load_rdb(source, NAME.as_ref(), &dataset, &self.options()).map_err(text)?;
        io::copy(source, &mut io::sink()).map_err(text)?;
        let (cut, seconds) = (self.cut(&preface)?, began.elapsed().as_secs_f64());
        log::info!("Loaded {} keys from the primary in {seconds:.3} seconds", dataset.keys());
        Ok((Data { dataset, libraries: preface.libraries }, cut))
    }

    fn cut(self, preface: &Preface) -> Result<Cut, String> {
        let cut = Cut::at(self.point, &preface.aux);
        let lacks_db = || format!("there is no database {}: raise 'databases'", cut.db);
        (cut.db < self.replication.engine.databases).then_some(cut).ok_or_else(lacks_db)
    }

    fn is_current(self) -> bool {
        self.replication.lock().link(self.link).is_some()
    }

    fn install(self, db: &mut Executor, data: Data, cut: Option<Cut>) -> Result<(), String> {
        persistence::install(self.replication.persistence, db, data)?;
        self.replication
            .in_barrier(db, |node| node.link(self.link).map(|mut it| it.replace_data(cut)));
        Ok(())
    }
}

fn discard(db: &mut Executor, data: Data) -> Result<(), String> {
    db.dispose(Box::new(data));
    Err("the link has been replaced".into())
}
