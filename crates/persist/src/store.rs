//! The data folder of a running server.
//!
//! Invariant: whichever manifest a crash leaves behind, every file that it names is there.
//! So files are synced before a manifest names them, and removed only after one that does not
//! name them is known to be on disk.

use crate::disk::{Disk, DiskFile};
use crate::error::{Error, Result, WayOut};
use crate::manifest::{FileSet, MANIFEST, Manifest, generation_of};
use parking_lot::Mutex;
use std::collections::HashSet;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const NEXT_MANIFEST: &str = "MANIFEST.next";

pub struct Store {
    pub(crate) disk: Box<dyn Disk>,
    next_generation: AtomicU64,
    state: Mutex<State>,
}

struct State {
    manifest: Manifest,
    /// A switch failed half-way, so the disk may hold another manifest than this one.
    in_doubt: bool,
}

impl Store {
    /// Takes over a folder, and clears away what an interrupted job left in it.
    pub fn open(disk: Box<dyn Disk>, databases: usize) -> Result<Self> {
        let folder = disk.path("");
        let names = disk.list().map_err(Error::io(&folder))?;
        let last_generation = names.iter().filter_map(|name| generation_of(name)).max();
        let manifest = Manifest::read(&*disk)?;
        let is_new = manifest.is_none();
        if is_new && last_generation.is_some() {
            let problem = "the manifest is missing, though there are data files beside it";
            return Err(Error::at(&disk.path(MANIFEST), 0, problem, WayOut::Restore));
        }
        let mut manifest = manifest.unwrap_or_default();
        manifest.databases = manifest.databases.max(databases);
        let store = Self {
            disk,
            next_generation: AtomicU64::new(last_generation.unwrap_or(0).saturating_add(1)),
            state: Mutex::new(State { manifest, in_doubt: is_new }),
        };
        // The last server may have died between renaming the manifest and syncing its name.
        store.disk.sync_names().map_err(Error::io(&folder))?;
        store.remove_unnamed(|_| true);
        Ok(store)
    }

    /// Whether anything has been saved or logged here, even if that was no key at all.
    pub fn has_data(&self) -> bool {
        self.manifest().names().next().is_some()
    }

    pub(crate) fn manifest(&self) -> Manifest {
        self.state.lock().manifest.clone()
    }

    /// Names the files of a new snapshot, and of the log segment that starts at its cut.
    pub fn new_file_set(&self, files: usize) -> FileSet {
        FileSet { generation: self.next_generation.fetch_add(1, Relaxed), files }
    }

    pub(crate) fn create(
        &self,
        names: impl Iterator<Item = String>,
    ) -> io::Result<Vec<Box<dyn DiskFile>>> {
        // Data files never lack a manifest, so that its loss cannot pass for an empty folder.
        if self.state.lock().in_doubt {
            self.switch(|_| {})?;
        }
        let files = names.map(|name| self.disk.create(&name)).collect::<io::Result<_>>()?;
        self.disk.sync_names()?;
        Ok(files)
    }

    /// Replaces the manifest. The files that the new one names must be synced.
    pub(crate) fn switch(&self, change: impl FnOnce(&mut Manifest)) -> io::Result<()> {
        let mut state = self.state.lock();
        let mut manifest = state.manifest.clone();
        change(&mut manifest);
        let file = self.disk.create(NEXT_MANIFEST)?;
        file.write_to(0, manifest.to_text().as_bytes())?;
        file.sync()?;
        state.in_doubt = true;
        self.disk.rename(NEXT_MANIFEST, MANIFEST)?;
        self.disk.sync_names()?;
        *state = State { manifest, in_doubt: false };
        Ok(())
    }

    /// Clears up after the snapshot `set`: what it replaced if it was adopted, and else itself.
    pub fn sweep(&self, set: FileSet) {
        if self.manifest().snapshot == Some(set) {
            self.remove_unnamed(|name| generation_of(name) < Some(set.generation));
        } else {
            self.remove_unnamed(|name| set.snapshot_names().any(|own| own == name));
        }
    }

    /// Removes those of our files that `is_done_with` picks by name and no manifest can name.
    pub(crate) fn remove_unnamed(&self, is_done_with: impl Fn(&str) -> bool) {
        let named: HashSet<String> = match &*self.state.lock() {
            State { in_doubt: true, .. } => return,
            State { manifest, .. } => manifest.names().collect(),
        };
        let removed = self.disk.list().and_then(|names| {
            let ours = names.iter().filter(|name| generation_of(name).is_some());
            ours.filter(|name| !named.contains(*name) && is_done_with(name))
                .try_for_each(|name| self.disk.remove(name))
        });
        if let Err(error) = removed {
            log::warn!("Cannot remove old files from {}: {error}", self.disk.path("").display());
        }
    }
}
