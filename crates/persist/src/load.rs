//! Fills a dataset from RDB data.

use crate::error::{Error, Result, WayOut};
use crate::rdb_reader::{self, BUFFER_BYTES, Key};
use crate::rdb_writer::Preface;
use shardwell_engine::rdb::Input;
use shardwell_engine::{Dataset, Limits, Policy};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    pub limits: Limits,
    pub policy: Policy,
    /// Keys with an earlier deadline are left out, unless a log follows, which may still use them.
    pub expired_before: Option<i64>,
    pub bad_tail: BadTail,
    pub progress: Arc<Progress>,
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

/// Counts that another thread may watch.
#[derive(Debug, Default)]
pub struct Progress {
    pub total_bytes: AtomicU64,
    pub loaded_bytes: AtomicU64,
    pub keys_loaded: AtomicU64,
    pub keys_expired: AtomicU64,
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

pub(crate) fn load_input(
    input: &mut Input,
    path: &Path,
    dataset: &Dataset,
    options: &LoadOptions,
) -> Result<Preface> {
    let (mut loader, mut loaded, mut expired) = (dataset.loader(), 0, 0);
    let preface = rdb_reader::read(input, path, &options.limits, |key, offset| {
        let Key { db, name, deadline, value } = key;
        if db >= dataset.databases() {
            let problem = rdb_reader::describe(db, name) + "there is no such database";
            return Err(Error::at(path, offset, problem, WayOut::MoreDatabases));
        }
        if deadline.is_some() && deadline < options.expired_before {
            expired += 1;
            return Ok(());
        }
        loaded += 1;
        let inserted = loader.insert(db, name, value, deadline);
        inserted.map_err(|duplicate| Error::at(path, offset, duplicate, WayOut::Restore))
    })?;
    let finished = loader.finish();
    finished.map_err(|duplicate| Error::at(path, input.offset(), duplicate, WayOut::Restore))?;
    options.progress.keys_loaded.fetch_add(loaded, Relaxed);
    options.progress.keys_expired.fetch_add(expired, Relaxed);
    Ok(preface)
}
