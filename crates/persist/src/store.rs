//! The data folder of a running server.
//!
//! Invariant: whichever manifest a crash leaves behind, every file that it names is there.
//! So files are synced before a manifest relies on them, and removed only after one that does not
//! name them is known to be on disk. Only what a snapshot has replaced is ever removed; whatever
//! else is given up goes into a subfolder `aside-N`.

use crate::disk::{Disk, DiskFile, FileReader, if_found};
use crate::error::{Error, Result, WayOut};
use crate::manifest::{FileSet, MANIFEST, Manifest, generation_of};
use parking_lot::{Mutex, RwLock};
use std::collections::HashSet;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const NEXT_MANIFEST: &str = "MANIFEST.next";
const ASIDE: &str = "aside-";

pub struct Store {
    disk: RwLock<Arc<dyn Disk>>,
    next_generation: AtomicU64,
    state: Mutex<State>,
}

struct State {
    manifest: Manifest,
    /// A switch failed half-way, so the disk may hold another manifest than this one.
    in_doubt: bool,
    /// Files were taken away, so no log can follow them before the next snapshot.
    has_lost_files: bool,
}

impl Store {
    /// Takes over a folder, and clears away what an interrupted job left in it.
    pub fn open(disk: Box<dyn Disk>, databases: usize) -> Result<Self> {
        let names = disk.list()?;
        let last_generation = names.iter().filter_map(|name| generation_of(name)).max();
        let manifest = Manifest::read(&*disk)?;
        let is_new = manifest.is_none();
        if is_new && last_generation.is_some() {
            let problem = "the manifest is missing, though there are data files beside it";
            return Err(Error::at(&disk.path(MANIFEST), 0, problem, WayOut::Restore));
        }
        let mut manifest = manifest.unwrap_or_default();
        manifest.databases = manifest.databases.max(databases);
        let asides = names.iter().filter_map(|name| name.strip_prefix(ASIDE)?.parse().ok());
        let last_generation = asides.chain(last_generation).fold(manifest.aside, u64::max);
        // The last server may have died between renaming the manifest and syncing its name.
        disk.sync_names()?;
        let store = Self {
            disk: RwLock::new(disk.into()),
            next_generation: AtomicU64::new(last_generation.saturating_add(1)),
            state: Mutex::new(State { manifest, in_doubt: is_new, has_lost_files: false }),
        };
        store.remove_unnamed(|_| true);
        Ok(store)
    }

    pub(crate) fn disk(&self) -> Arc<dyn Disk> {
        self.disk.read().clone()
    }

    /// Whether anything has been saved or logged here, even if that was no key at all.
    pub fn has_data(&self) -> bool {
        self.manifest().has_data()
    }

    pub(crate) fn manifest(&self) -> Manifest {
        self.state.lock().manifest.clone()
    }

    /// Names the files of a new snapshot, and of the log segment that starts at its cut.
    pub fn new_file_set(&self, files: usize) -> FileSet {
        FileSet { generation: self.new_generation(), files }
    }

    pub(crate) fn new_generation(&self) -> u64 {
        self.next_generation.fetch_add(1, Relaxed)
    }

    /// Goes on in the folder of `other`, which gets the data with the next snapshot.
    pub(crate) fn move_to(&self, other: Self) {
        let mut state = self.state.lock();
        *state = State { has_lost_files: true, ..other.state.into_inner() };
        // A log that is there already is not this data's, so that snapshot must set it aside.
        state.manifest.is_retired = true;
        *self.disk.write() = other.disk.into_inner();
        self.next_generation.fetch_max(other.next_generation.into_inner(), Relaxed);
    }

    /// Looks whether the folder, and the files that the manifest names, are still there.
    pub(crate) fn look_for_losses(&self) {
        let (mut state, disk) = (self.state.lock(), self.disk());
        let Ok(present) = disk.list() else { return state.has_lost_files |= !disk.is_held() };
        let present: HashSet<String> = present.into_iter().collect();
        let manifest = (!state.in_doubt).then(|| MANIFEST.to_owned());
        let is_whole = state.manifest.names().chain(manifest).all(|name| present.contains(&name));
        state.in_doubt |= !present.contains(MANIFEST);
        state.has_lost_files |= !is_whole || !disk.is_held();
    }

    /// Fails from when a loss was seen until a snapshot has made up for it.
    pub(crate) fn require_whole(&self) -> io::Result<()> {
        if self.state.lock().has_lost_files { Err(self.loss()) } else { Ok(()) }
    }

    fn loss(&self) -> io::Error {
        io::Error::other(format!("files were removed from {}", self.disk().path("").display()))
    }

    pub(crate) fn create(
        &self,
        names: impl Iterator<Item = String>,
    ) -> io::Result<Vec<Box<dyn DiskFile>>> {
        // Data files never lack a manifest, so that its loss cannot pass for an empty folder.
        if self.state.lock().in_doubt {
            self.switch(|_| {})?;
        }
        let disk = self.disk();
        let files = names.map(|name| disk.create(&name)).collect::<io::Result<_>>()?;
        disk.sync_names()?;
        Ok(files)
    }

    /// Replaces the manifest. The files that the new one names must be synced.
    pub(crate) fn switch(&self, change: impl FnOnce(&mut Manifest)) -> io::Result<()> {
        self.switch_locked(&mut self.state.lock(), change)
    }

    /// Like `switch`, for a change that builds on the files named so far. Returns whether it could.
    pub(crate) fn extend(&self, change: impl FnOnce(&mut Manifest)) -> io::Result<bool> {
        let mut state = self.state.lock();
        if state.has_lost_files {
            Ok(false)
        } else {
            self.switch_locked(&mut state, change).map(|()| true)
        }
    }

    /// Like `switch`, for a change that names only new files. With `sets_aside`, those named so far
    /// will be kept, with their manifest, if they are older than that generation.
    pub(crate) fn replace(
        &self,
        sets_aside: Option<u64>,
        change: impl FnOnce(&mut Manifest),
    ) -> io::Result<()> {
        let (mut state, disk) = (self.state.lock(), self.disk());
        let mut next = state.manifest.clone();
        change(&mut next);
        let present = disk.list()?;
        if !next.names().all(|name| present.contains(&name)) {
            return Err(self.loss());
        }
        if let Some(generation) = sets_aside {
            let (aside, mut kept) = (self.aside(generation)?, state.manifest.clone());
            kept.segments.retain(|segment| segment.set.generation < generation);
            write_file(&*aside, MANIFEST, kept.to_text().as_bytes())?;
            aside.sync_names()?;
            next.aside = generation;
            log::warn!("Setting the earlier files aside, in {}", aside.path("").display());
        }
        self.switch_locked(&mut state, |manifest| *manifest = next)?;
        state.has_lost_files = false;
        Ok(())
    }

    fn switch_locked(
        &self,
        state: &mut State,
        change: impl FnOnce(&mut Manifest),
    ) -> io::Result<()> {
        let (mut manifest, disk) = (state.manifest.clone(), self.disk());
        change(&mut manifest);
        write_file(&*disk, NEXT_MANIFEST, manifest.to_text().as_bytes())?;
        state.in_doubt = true;
        disk.rename(NEXT_MANIFEST, MANIFEST)?;
        disk.sync_names()?;
        (state.manifest, state.in_doubt) = (manifest, false);
        Ok(())
    }

    fn aside(&self, generation: u64) -> io::Result<Box<dyn Disk>> {
        self.disk().subfolder(&format!("{ASIDE}{generation}"))
    }

    /// Copies each of these files, from its offset on, into a new subfolder, and returns its path.
    pub(crate) fn copy_aside(&self, tails: &[(String, u64)]) -> io::Result<PathBuf> {
        let (aside, mut buffer) = (self.aside(self.new_generation())?, vec![0; 256 << 10]);
        for (name, from) in tails {
            let mut tail = FileReader::open(&*self.disk(), name, &Arc::default())?;
            tail.offset = *from;
            let copy = aside.create(&format!("{name}.from-{from}"))?;
            while let count @ 1.. = tail.read(&mut buffer)? {
                copy.write_to(tail.offset - count as u64 - from, &buffer[..count])?;
            }
            copy.sync()?;
        }
        aside.sync_names().map(|()| aside.path(""))
    }

    /// Syncs the snapshot's files, if only its merged copy has been.
    pub fn sync_snapshot(&self) -> io::Result<()> {
        let (manifest, disk) = (self.manifest(), self.disk());
        let Some(set) = manifest.snapshot.filter(|_| manifest.is_unsynced) else { return Ok(()) };
        for name in set.snapshot_names() {
            // The next snapshot may have removed it.
            let Some(file) = if_found(disk.open(&name))? else { return Ok(()) };
            file.sync()?;
        }
        self.switch(|manifest| manifest.is_unsynced &= manifest.snapshot != Some(set))
    }

    /// Clears up after the snapshot `set`: what it replaced if it was adopted, and else itself.
    pub fn sweep(&self, set: FileSet) {
        if self.manifest().snapshot == Some(set) {
            self.remove_unnamed(|name| generation_of(name) < Some(set.generation));
        } else {
            self.remove_unnamed(|name| set.snapshot_names().any(|own| own == name));
        }
    }

    /// Removes those of our files that `is_done_with` picks by name and no manifest can name, or
    /// moves them if the manifest has set them aside.
    pub(crate) fn remove_unnamed(&self, is_done_with: impl Fn(&str) -> bool) {
        let (named, aside): (HashSet<String>, _) = match &*self.state.lock() {
            State { in_doubt: true, .. } => return,
            State { manifest, .. } => (manifest.names().collect(), manifest.aside),
        };
        let disk = self.disk();
        let remove = |name: &String| match generation_of(name) {
            Some(generation) if generation < aside => {
                self.aside(aside)?;
                disk.rename(name, &format!("{ASIDE}{aside}/{name}"))
            }
            _ => disk.remove(name),
        };
        let removed = disk.list().and_then(|names| {
            let ours = names.iter().filter(|name| generation_of(name).is_some());
            ours.filter(|name| !named.contains(*name) && is_done_with(name)).try_for_each(remove)
        });
        if let Err(error) = removed {
            log::warn!("Cannot remove old files: {error}");
        }
    }
}

fn write_file(disk: &dyn Disk, name: &str, bytes: &[u8]) -> io::Result<()> {
    let file = disk.create(name)?;
    file.write_to(0, bytes)?;
    file.sync()
}
