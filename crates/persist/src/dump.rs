//! The file at `dir/dbfilename`: all the data as one standard RDB file, for backups and for Redis.
//!
//! Invariant: the manifest knows a file's fingerprint before the file gets that name. So a file
//! there that the manifest does not know was put there by someone else.

use crate::disk::{Disk, DiskFile, FileReader, if_found};
use crate::manifest::{Fingerprint, Merged, hash_of};
use crate::store::Store;
use std::io::{self, Read};
use std::sync::Arc;

/// An RDB file starts with the time of its making, and ends with a checksum of the whole.
const SAMPLE_BYTES: u64 = 4096;

#[derive(Clone)]
pub struct Dump {
    pub dir: Arc<dyn Disk>,
    /// If it is empty, there is no such file.
    pub name: String,
}

impl Dump {
    /// `None` if there is no file.
    pub(crate) fn fingerprint(&self) -> io::Result<Option<Fingerprint>> {
        if self.name.is_empty() { Ok(None) } else { if_found(fingerprint(&*self.dir, &self.name)) }
    }

    /// One name for each data folder, so that a crash leaves one such file at most.
    fn draft_name(store: &Store) -> String {
        format!("temp-{}.rdb", store.disk().path("").file_name().unwrap_or_default().display())
    }

    pub(crate) fn create_draft(&self, store: &Store) -> io::Result<Box<dyn DiskFile>> {
        self.dir.create(&Self::draft_name(store))
    }

    pub(crate) fn discard_draft(&self, store: &Store) {
        _ = self.dir.remove(&Self::draft_name(store));
    }

    /// Gives the draft, which must be synced, its name.
    pub(crate) fn publish(&self, store: &Store) -> io::Result<Merged> {
        let draft = Self::draft_name(store);
        let fingerprint = fingerprint(&*self.dir, &draft)?;
        store.switch(|manifest| {
            manifest.see(fingerprint);
            manifest.owner.iter_mut().for_each(|owner| owner.dump = hash_of(self.name.as_bytes()));
        })?;
        self.dir.rename(&draft, &self.name)?;
        self.dir.sync_names()?;
        let folder = store.disk().identity().unwrap_or(0);
        Ok(Merged { fingerprint, folder })
    }
}

fn fingerprint(dir: &dyn Disk, name: &str) -> io::Result<Fingerprint> {
    let mut file = FileReader::open(dir, name, &Arc::default())?;
    let mut sample = file.size.to_le_bytes().to_vec();
    for offset in [0, file.size.saturating_sub(SAMPLE_BYTES)] {
        file.offset = offset;
        file.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    }
    Ok(Fingerprint(hash_of(&sample)))
}
