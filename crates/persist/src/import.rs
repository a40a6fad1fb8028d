//! Moves in from a Redis or Valkey data directory. Its files are only ever read.

mod commands;
mod manifest;

use crate::disk::FileReader;
use crate::error::{Error, Result, WayOut};
use crate::load::{BadTail, Data, LoadOptions, load_input, load_rdb};
use crate::rdb_reader::{BUFFER_BYTES, has_signature};
use crate::replay::Replay;
use shardwell_engine::Dataset;
use shardwell_engine::rdb::Input;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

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
            if form.path().try_exists().map_err(Error::io(form.path()))? {
                found.push(form);
            }
        }
        Ok(found)
    }

    pub fn path(&self) -> &Path {
        let (Self::Snapshot(path) | Self::SingleLog(path) | Self::MultiPartLog(path)) = self;
        path
    }

    pub fn load(&self, dataset: Dataset, options: &LoadOptions) -> Result<Data> {
        let open = |path: &PathBuf| {
            let file = File::open(path).map_err(Error::opening(path))?;
            FileReader::new(Box::new(file), path.clone(), &options.progress)
                .map_err(Error::io(path))
        };
        let files = match self {
            Self::Snapshot(path) => {
                let libraries = load_rdb(&mut open(path)?, path, &dataset, options)?.libraries;
                return Ok(Data { dataset, libraries });
            }
            Self::SingleLog(path) => vec![open(path)?],
            Self::MultiPartLog(path) => {
                let text = fs::read(path).map_err(Error::io(path))?;
                manifest::parts(path, &text)?.iter().map(open).collect::<Result<_>>()?
            }
        };
        load_log(files, dataset, &LoadOptions { expired_before: None, ..options.clone() })
    }
}

/// The first file may start with RDB data, and only the last may be torn.
fn load_log(files: Vec<FileReader>, dataset: Dataset, options: &LoadOptions) -> Result<Data> {
    let (mut data, count) = (Data { dataset, libraries: Vec::new() }, files.len());
    for (index, mut file) in files.into_iter().enumerate() {
        let (path, size) = (&file.path.clone(), file.size);
        let mut input = Input::new(&mut file, BUFFER_BYTES);
        if index == 0 && has_signature(&mut input, path)? {
            data.libraries = load_input(&mut input, path, &data.dataset, options)?.libraries;
        }
        let (mut replay, start) =
            (Replay::new(data, options, WayOut::RemoveAtSource)?, input.offset());
        let end = commands::read(&mut input, path, start, |commands, offset| {
            replay.add(commands, path, offset)
        })?;
        data = replay.finish()?;
        if end < size {
            if index + 1 < count || options.bad_tail == BadTail::Refuse {
                return Err(Error::at(path, end, "the file is cut short", WayOut::FixRedisLog));
            }
            log::warn!("{} is torn at offset {end}; the rest is left out", path.display());
        }
    }
    Ok(data)
}
