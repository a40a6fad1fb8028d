//! `shardwell export` and `shardwell check`. Both are safe while a server is using the directory.

use crate::disk::{Disk, DiskFile, FileReader, if_found};
use crate::error::{Error, Result, WayOut};
use crate::folder::Folder;
use crate::load::{BadTail, LoadOptions};
use crate::manifest::{MANIFEST, Manifest};
use crate::places::{FOLDER, folders_in};
use crate::rdb_reader::{BUFFER_BYTES, Key, Reader, describe};
use crate::rdb_writer::{Preface, RdbWriter, Records};
use crate::recovery::Files;
use crate::store::Store;
use shardwell_engine::rdb::{self, Input};
use shardwell_engine::{Dataset, SavedKey};
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Half of the usual limit on open files.
const MAX_PINNED: usize = 512;

/// What a data directory or an RDB file holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub keys: usize,
    pub logged_batches: u64,
    /// The part of the log that follows the last whole batch.
    pub dropped_bytes: u64,
    /// The whole records in that part.
    pub stranded_records: u64,
}

/// Reads one RDB file, or loads a folder as a start would. With `fix`, which needs the server
/// stopped, it cuts the log at its first damage.
pub fn check(path: &Path, fix: bool) -> Result<Summary> {
    if path.is_file() {
        return check_rdb(path);
    }
    let folder = find_folder(path)?;
    let locked = fix.then(|| Folder::locked(&folder)).transpose()?;
    let bad_tail = if fix { BadTail::CutDamaged } else { BadTail::CutTorn };
    let options = LoadOptions { bad_tail, ..LoadOptions::default() };
    let (manifest, pinned) = pin(&folder)?;
    let files = Files::find(&manifest, &options, |name| pinned.open(name, &options))?;
    let (data, _, end) = files.load(empty_dataset(&manifest))?;
    if let Some(locked) = locked {
        Store::open(Box::new(locked), 0)?.cut_log(&end)?;
    }
    Ok(Summary {
        keys: data.dataset.keys(),
        logged_batches: end.batches,
        dropped_bytes: end.dropped_bytes,
        stranded_records: end.stranded_records,
    })
}

/// It keeps only a hash of each key, to find those that appear twice.
fn check_rdb(path: &Path) -> Result<Summary> {
    let mut file = File::open(path).map_err(Error::io(path))?;
    let (mut input, mut seen) = (Input::new(&mut file, BUFFER_BYTES), HashSet::new());
    let hashers = [RandomState::new(), RandomState::new()];
    Reader::new(&mut input, path, false)?.read_all(
        &mut input,
        &Default::default(),
        |key, offset| {
            if seen.insert(hashers.each_ref().map(|hasher| hasher.hash_one((key.db, key.name)))) {
                return Ok(());
            }
            let problem = describe(key.db, key.name) + "it appears twice";
            Err(Error::at(path, offset, problem, WayOut::Restore))
        },
    )?;
    Ok(Summary { keys: seen.len(), ..Summary::default() })
}

/// Writes a folder's snapshot and log into one RDB file, and returns the number of keys. The file
/// appears whole or not at all.
pub fn export(dir: &Path, out: &Path) -> Result<usize> {
    let (options, (manifest, pinned)) = (LoadOptions::default(), pin(&find_folder(dir)?)?);
    let files = Files::find(&manifest, &options, |name| pinned.open(name, &options))?;
    let dataset = empty_dataset(&manifest);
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
    Folder::unlocked(&out.canonicalize()?.with_file_name("")).sync_names()
}

/// Takes the server's `dir`, or the folder inside it.
fn find_folder(dir: &Path) -> Result<PathBuf> {
    if dir.join(MANIFEST).try_exists().map_err(Error::io(dir))? {
        return Ok(dir.to_owned());
    }
    let used = folders_in(dir).into_iter().filter(|(_, manifest)| manifest.has_data());
    match &used.map(|(name, _)| name).collect::<Vec<_>>()[..] {
        // If its manifest is damaged, reading that will say so.
        [] => Ok(dir.join(FOLDER)),
        [name] => Ok(dir.join(name)),
        names => Err(Error::SeveralFolders(dir.to_owned(), names.join(", "))),
    }
}

fn empty_dataset(manifest: &Manifest) -> Dataset {
    Dataset::new(1, manifest.databases.max(1), RandomState::new().hash_one(()))
}

/// Files that are kept open, so that a running server cannot take them away.
struct Pinned {
    folder: Folder,
    files: HashMap<String, Arc<dyn DiskFile>>,
}

fn pin(path: &Path) -> Result<(Manifest, Pinned)> {
    let folder = Folder::unlocked(path);
    let read = || Manifest::read(&folder)?.ok_or_else(|| Error::NoData(path.to_owned()));
    loop {
        let (manifest, mut files) = (read()?, HashMap::new());
        for name in manifest.names().take(MAX_PINNED) {
            files.extend(if_found(folder.open(&name))?.map(|file| (name, file.into())));
        }
        // Otherwise the server may just have replaced the files.
        if read()? == manifest {
            return Ok((manifest, Pinned { folder, files }));
        }
    }
}

impl Pinned {
    fn open(&self, name: &str, options: &LoadOptions) -> Result<FileReader> {
        let path = self.folder.path(name);
        match self.files.get(name) {
            Some(file) => FileReader::new(file.clone(), path.clone(), &options.progress),
            None => FileReader::open(&self.folder, name, &options.progress),
        }
        .map_err(Error::opening(&path))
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
        if files.log_bytes > 0 {
            let mut data = files.load(dataset)?.0;
            self.records.libraries(&Preface { libraries: data.libraries, aux: Vec::new() });
            return data.dataset.try_for_each(|key| self.add(key));
        }
        for name in files.snapshot_names() {
            let mut file = files.open(&name)?;
            let path = file.path.clone();
            let mut input = Input::new(&mut file, BUFFER_BYTES);
            let preface = Reader::new(&mut input, &path, false)?.read_all(
                &mut input,
                &options.limits,
                |key, _| {
                    let Key { db, name, deadline, value } = key;
                    self.add(SavedKey { db, key: name, deadline, value: value.as_ref() })
                },
            )?;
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
