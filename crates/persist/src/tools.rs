//! `shardwell export` and `shardwell check`. Both are safe while a server is using the directory.

use crate::FOLDER;
use crate::disk::{Disk, Folder};
use crate::error::{Error, Result};
use crate::load::{BadTail, LoadOptions};
use crate::manifest::{MANIFEST, Manifest};
use crate::rdb_reader::{self, BUFFER_BYTES, Key};
use crate::rdb_writer::{Preface, RdbWriter, Records};
use crate::recovery::Files;
use crate::store::Store;
use shardwell_engine::rdb::{self, Input};
use shardwell_engine::{Dataset, SavedKey};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};

/// What a data directory holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub keys: usize,
    pub logged_batches: u64,
    /// The part of the log that follows the last whole batch.
    pub dropped_bytes: u64,
}

/// Loads everything, as a start would. With `fix`, which needs the server stopped, it cuts the log
/// at its first damage.
pub fn check(dir: &Path, fix: bool) -> Result<Summary> {
    let folder = find_folder(dir)?;
    let locked = fix.then(|| Folder::locked(&folder).map_err(Error::io(&folder))).transpose()?;
    let bad_tail = if fix { BadTail::CutDamaged } else { BadTail::CutTorn };
    let options = LoadOptions { bad_tail, ..LoadOptions::default() };
    let (files, dataset) = open(&Folder::unlocked(&folder), &options)?;
    let (data, end) = files.load(dataset, &options)?;
    if let Some(locked) = locked {
        Store::open(Box::new(locked), 0)?.cut_log(&end)?;
    }
    let keys = data.dataset.keys();
    Ok(Summary { keys, logged_batches: end.batches, dropped_bytes: end.dropped_bytes })
}

/// Writes what a start would load into one RDB file, and returns the number of keys. The file
/// appears whole or not at all.
pub fn export(dir: &Path, out: &Path) -> Result<usize> {
    let options = LoadOptions::default();
    let (files, dataset) = open(&Folder::unlocked(&find_folder(dir)?), &options)?;
    let draft = out.with_added_extension(format!("{}.part", std::process::id()));
    let file = File::create_new(&draft).map_err(Error::io(out))?;
    let mut export =
        Export { writer: RdbWriter::new(&file), records: Records::new(true), out, keys: 0 };
    let exported = export.fill(files, dataset, &options).and_then(|()| {
        let keys = export.keys;
        let written = export.finish().and_then(|_| file.sync_all());
        written.and_then(|()| put_in_place(&draft, out)).map(|()| keys).map_err(Error::io(out))
    });
    exported.inspect_err(|_| _ = fs::remove_file(&draft))
}

fn put_in_place(draft: &Path, out: &Path) -> io::Result<()> {
    fs::rename(draft, out)?;
    File::open(out.canonicalize()?.with_file_name(""))?.sync_all()
}

/// Takes the server's `dir`, or the folder inside it.
fn find_folder(dir: &Path) -> Result<PathBuf> {
    for folder in [dir.join(FOLDER), dir.to_owned()] {
        if folder.join(MANIFEST).try_exists().map_err(Error::io(&folder))? {
            return Ok(folder);
        }
    }
    Err(Error::NoData(dir.to_owned()))
}

fn open(disk: &dyn Disk, options: &LoadOptions) -> Result<(Files, Dataset)> {
    let read = || Manifest::read(disk)?.ok_or_else(|| Error::NoData(disk.path("")));
    loop {
        let manifest = read()?;
        match Files::open(disk, &manifest, options) {
            // The server has just replaced the files.
            Err(Error::Missing(_)) if read()? != manifest => {}
            files => {
                let seed = RandomState::new().hash_one(());
                return Ok((files?, Dataset::new(1, manifest.databases.max(1), seed)));
            }
        }
    }
}

struct Export<'a> {
    writer: RdbWriter<'a>,
    records: Records,
    out: &'a Path,
    keys: usize,
}

impl Export<'_> {
    /// Without a log the keys pass straight through, and need no memory.
    fn fill(&mut self, files: Files, dataset: Dataset, options: &LoadOptions) -> Result<()> {
        if files.has_log() {
            let mut data = files.load(dataset, options)?.0;
            self.records.libraries(&Preface { libraries: data.libraries, aux: Vec::new() });
            return data.dataset.try_for_each(|key| self.add(key));
        }
        for mut file in files.snapshot {
            let path = file.path.clone();
            let mut input = Input::new(&mut file, BUFFER_BYTES);
            let preface = rdb_reader::read(&mut input, &path, &options.limits, |key, _| {
                let Key { db, name, deadline, value } = key;
                self.add(SavedKey { db, key: name, deadline, value: value.as_ref() })
            })?;
            self.records.libraries(&preface);
        }
        Ok(())
    }

    fn add(&mut self, key: SavedKey) -> Result<()> {
        self.records.start_key(key);
        rdb::write_value(&mut self.records.out, key.value, None, usize::MAX);
        self.keys += 1;
        if self.records.out.bytes.len() >= BUFFER_BYTES {
            self.writer.write_records(&mut self.records).map_err(Error::io(self.out))?;
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<u64> {
        self.writer.write_records(&mut self.records)?;
        self.writer.finish()
    }
}
