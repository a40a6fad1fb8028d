//! Fills a dataset from RDB data, on a thread for each shard.
//!
//! One thread reads. It only measures runs of records, and hands them to the others; it decodes
//! what it cannot measure, and what they have no time for.

use crate::disk::Progress;
use crate::error::{Error, Result, WayOut};
use crate::rdb_reader::{self, BUFFER_BYTES, Key, Reader, Run};
use crate::rdb_writer::Preface;
use crossbeam_channel::Sender;
use shardwell_engine::rdb::Input;
use shardwell_engine::{Dataset, Limits, Loader, Policy};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Fewer bytes than this are not worth passing to another thread, and more leave it waiting.
const RUN_BYTES: std::ops::Range<usize> = 8 << 10..64 << 10;

const KEYS_PER_RELEASE: u64 = 16 << 10;

/// The auxiliary fields of an RDB file: names and values.
pub type Aux = Vec<(Vec<u8>, Vec<u8>)>;

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    pub limits: Limits,
    pub policy: Policy,
    /// Keys with an earlier deadline are left out, unless a log follows, which may still use them.
    pub expired_before: Option<i64>,
    pub bad_tail: BadTail,
    /// A damaged log loads if less than this is lost: `aof-load-corrupt-tail-max-size`.
    pub corrupt_tail_bytes: u64,
    /// Whether to try RDB versions that are newer than those known: `rdb-version-check relaxed`.
    pub tries_any_version: bool,
    /// The `rename-command` pairs under which Redis wrote its log.
    pub renames: Vec<(String, String)>,
    /// By default one for each shard, as far as there are cores.
    pub threads: Option<usize>,
    pub progress: Arc<Progress>,
    /// Each thread calls it now and then, to give back the memory that others have freed for it.
    pub release_unused: Option<fn()>,
}

impl LoadOptions {
    /// Whether the log may lose this much from its first damage on.
    pub(crate) fn may_drop(&self, bytes: u64) -> bool {
        self.bad_tail == BadTail::CutDamaged || bytes < self.corrupt_tail_bytes
    }
}

pub(crate) fn load_threads(dataset: &Dataset, options: &LoadOptions) -> usize {
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    options.threads.unwrap_or_else(|| cores().min(dataset.shards()))
}

/// What to do about a log that does not end cleanly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BadTail {
    Refuse,
    /// Drop a tail that a crash has torn, and refuse damage.
    #[default]
    CutTorn,
    /// Also drop everything from a damaged record on.
    CutDamaged,
}

/// Everything that a server keeps.
pub struct Data {
    pub dataset: Dataset,
    /// The sources of the function libraries.
    pub libraries: Vec<Vec<u8>>,
}

/// Loads one RDB file or stream, which messages call `name`. It may read past the end of the data.
pub fn load_rdb(
    source: &mut dyn Read,
    name: &Path,
    dataset: &Dataset,
    options: &LoadOptions,
) -> Result<Preface> {
    load_input(&mut Input::new(source, BUFFER_BYTES), name, dataset, options)
}

/// Reads RDB data as [`load_rdb`] does, but keeps nothing. It does not notice a key that comes twice.
pub fn verify_rdb(
    source: &mut dyn Read,
    name: &Path,
    databases: usize,
    options: &LoadOptions,
) -> Result<Preface> {
    let input = &mut Input::new(source, BUFFER_BYTES);
    let reader = Reader::new(input, name, options.tries_any_version)?;
    reader.read_all(input, &options.limits, |key, offset| check_db(&key, databases, name, offset))
}

fn check_db(key: &Key, databases: usize, path: &Path, offset: u64) -> Result<()> {
    if key.db < databases {
        return Ok(());
    }
    let problem = rdb_reader::describe(key.db, key.name) + "there is no such database";
    Err(Error::at(path, offset, problem, WayOut::MoreDatabases))
}

pub(crate) fn load_input(
    input: &mut Input,
    path: &Path,
    dataset: &Dataset,
    options: &LoadOptions,
) -> Result<Preface> {
    let mut reader = Reader::new(input, path, options.tries_any_version)?;
    // Replicas that resume from this data must hear of each key that expires.
    let has_replicas = reader.preface.aux.iter().any(|(name, _)| name == b"repl-id");
    let expired_before = options.expired_before.filter(|_| !has_replicas);
    let inserter = || Inserter {
        loader: dataset.loader(),
        dataset,
        path,
        options,
        expired_before,
        loaded: 0,
        expired: 0,
    };
    let helpers = load_threads(dataset, options) - 1;
    std::thread::scope(|scope| {
        let (runs, queue) = crossbeam_channel::bounded::<Run>(2 * helpers);
        let spawn = |queue: crossbeam_channel::Receiver<Run>| {
            scope.spawn(move || {
                let (mut inserter, mut offset) = (inserter(), 0);
                for run in queue {
                    offset = run.offset;
                    run.read(path, &options.limits, |key, offset| inserter.insert(key, offset))?;
                }
                inserter.finish(offset)
            })
        };
        let helpers: Vec<_> = std::iter::repeat_n(queue, helpers).map(spawn).collect();
        let read = share_out(&mut reader, input, inserter(), runs);
        let helped = helpers.into_iter().map(|helper| helper.join().expect("loading cannot panic"));
        // What a helper was given lies before what stopped the reader.
        helped.fold(read, |first, own| own.and(first))
    })?;
    Ok(reader.preface)
}

fn share_out(
    reader: &mut Reader,
    input: &mut Input,
    mut own: Inserter,
    runs: Sender<Run>,
) -> Result<()> {
    let mut own_until = if runs.capacity() == Some(0) { u64::MAX } else { 0 };
    loop {
        if input.offset() >= own_until {
            let len = Reader::measure_run(input, RUN_BYTES.end);
            if len >= RUN_BYTES.start
                && !runs.is_full()
                && runs.send(reader.run(input, len)).is_ok()
            {
                input.consume(len);
                continue;
            }
            own_until = input.offset() + len as u64;
        }
        if !reader.next(input, &own.options.limits, |key, offset| own.insert(key, offset))? {
            return own.finish(input.offset());
        }
    }
}

/// One thread's way into the dataset.
struct Inserter<'a> {
    loader: Loader<'a>,
    dataset: &'a Dataset,
    path: &'a Path,
    options: &'a LoadOptions,
    expired_before: Option<i64>,
    loaded: u64,
    expired: u64,
}

impl Inserter<'_> {
    fn insert(&mut self, key: Key, offset: u64) -> Result<()> {
        check_db(&key, self.dataset.databases(), self.path, offset)?;
        let Key { db, name, deadline, value } = key;
        if deadline.is_some() && deadline < self.expired_before {
            self.expired += 1;
            return Ok(());
        }
        self.loaded += 1;
        if self.loaded.is_multiple_of(KEYS_PER_RELEASE) {
            self.options.release_unused.inspect(|release| release());
        }
        let inserted = self.loader.insert(db, name, value, deadline);
        inserted.map_err(|duplicate| Error::at(self.path, offset, duplicate, WayOut::Restore))
    }

    fn finish(self, offset: u64) -> Result<()> {
        self.options.progress.keys_loaded.fetch_add(self.loaded, Relaxed);
        self.options.progress.keys_expired.fetch_add(self.expired, Relaxed);
        let finished = self.loader.finish();
        finished.map_err(|duplicate| Error::at(self.path, offset, duplicate, WayOut::Restore))
    }
}
