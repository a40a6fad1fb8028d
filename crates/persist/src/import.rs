//! Moves in from a Redis or Valkey data directory. Its files are only ever read.

mod commands;
mod manifest;

use crate::disk::FileReader;
use crate::error::{Error, Result, WayOut};
use crate::load::{Aux, BadTail, Data, LoadOptions, load_input, load_rdb};
use crate::rdb_reader::{BUFFER_BYTES, has_signature};
use crate::replay::{Origin, Replay};
use shardwell_engine::Dataset;
use shardwell_engine::rdb::Input;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

/// One form in which Redis keeps its data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RedisFiles {
    Snapshot(PathBuf),
    /// The one append-only file of Redis 6 and earlier.
    SingleLog(PathBuf),
    /// The manifest of a multi-part append-only file.
    MultiPartLog(PathBuf),
}

impl RedisFiles {
    /// Those that are in `dir`, under the names that Redis's settings give. The first is the one
    /// that Redis would load, or the next best.
    pub fn find(
        dir: &Path,
        dbfilename: &str,
        appenddirname: &str,
        appendfilename: &str,
        appendonly: bool,
    ) -> Result<Vec<Self>> {
        let mut forms = [
            Self::MultiPartLog(dir.join(appenddirname).join(format!("{appendfilename}.manifest"))),
            Self::SingleLog(dir.join(appendfilename)),
            Self::Snapshot(dir.join(dbfilename)),
        ];
        forms.rotate_right(usize::from(!appendonly));
        let mut found = Vec::new();
        for form in forms {
            // An empty name leaves just the directory.
            if form.path() != dir && form.path().try_exists().map_err(Error::io(form.path()))? {
                found.push(form);
            }
        }
        Ok(found)
    }

    pub fn path(&self) -> &Path {
        let (Self::Snapshot(path) | Self::SingleLog(path) | Self::MultiPartLog(path)) = self;
        path
    }

    fn parts(&self) -> Result<Vec<PathBuf>> {
        let Self::MultiPartLog(path) = self else { return Ok(vec![self.path().to_owned()]) };
        manifest::parts(path, &fs::read(path).map_err(Error::io(path))?)
    }

    pub(crate) fn last_change(&self) -> Option<SystemTime> {
        let modified = |path| fs::metadata(path).and_then(|file| file.modified()).ok();
        self.parts().ok()?.into_iter().filter_map(modified).max()
    }

    /// Also returns a snapshot's auxiliary fields.
    pub fn load(&self, dataset: Dataset, options: &LoadOptions) -> Result<(Data, Aux)> {
        let open = |path: &PathBuf| {
            let file = File::open(path).map_err(|error| match error.kind() {
                std::io::ErrorKind::NotFound => Error::Missing(path.clone()),
                _ => Error::io(path)(error),
            })?;
            let file = FileReader::new(Arc::new(file), path.clone(), &options.progress);
            let file = file.map_err(Error::io(path))?;
            options.progress.total_bytes.fetch_add(file.size, Relaxed);
            Ok(file)
        };
        if let Self::Snapshot(path) = self {
            let preface = load_rdb(&mut open(path)?, path, &dataset, options)?;
            return Ok((Data { dataset, libraries: preface.libraries }, preface.aux));
        }
        let files = self.parts()?.iter().map(open).collect::<Result<_>>()?;
        let options = LoadOptions { expired_before: None, ..options.clone() };
        Ok((load_log(files, dataset, &options)?, Aux::new()))
    }
}

/// The first file may start with RDB data, and only the last may be torn.
fn load_log(files: Vec<FileReader>, dataset: Dataset, options: &LoadOptions) -> Result<Data> {
    let (mut data, count) = (Data { dataset, libraries: Vec::new() }, files.len());
    for (index, mut file) in files.into_iter().enumerate() {
        let (path, size, is_last) = (&file.path.clone(), file.size, index + 1 == count);
        let mut input = Input::new(&mut file, BUFFER_BYTES);
        if index == 0 && has_signature(&mut input, path)? {
            data.libraries = load_input(&mut input, path, &data.dataset, options)?.libraries;
        }
        let (mut replay, start) = (Replay::new(data, options, Origin::Redis)?, input.offset());
        let (end, damage) = commands::read(&mut input, path, start, |commands, offset| {
            replay.add(&commands::restore_names(commands, &options.renames), path, offset)
        })?;
        data = replay.finish()?;
        if let Some(damage) = damage {
            if !is_last || !options.may_drop(size - end) {
                return Err(damage);
            }
            log::warn!("Loading the log only up to this: {}", damage.summary());
        } else if end < size {
            if !is_last || options.bad_tail == BadTail::Refuse {
                return Err(Error::at(path, end, "the file is cut short", WayOut::FixRedisLog));
            }
            log::warn!("{} is torn at offset {end}; the rest is left out", path.display());
        }
    }
    Ok(data)
}
