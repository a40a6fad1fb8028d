//! The few calls that persistence makes on a disk, so that tests can put a faulty one in its place.
//!
//! What is assumed of a disk: a file's bytes outlast a power cut once the file is synced, and its
//! name once the folder is. A rename is atomic. Of what was not synced, a file keeps a prefix,
//! perhaps padded with zeros.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One folder. Its errors name the file that they concern, except those of reading one.
pub trait Disk: Send + Sync {
    /// Makes an empty file, in place of any of that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Shortens a file to `len` bytes and syncs it.
    fn truncate(&self, name: &str, len: u64) -> io::Result<()>;
    /// `to` may lie in a subfolder.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn list(&self) -> io::Result<Vec<String>>;
    fn sync_names(&self) -> io::Result<()>;
    /// A folder in this one, which is made if need be.
    fn subfolder(&self, name: &str) -> io::Result<Box<dyn Disk>>;
    /// What to call a file in a message.
    fn path(&self, name: &str) -> PathBuf;
    /// A number that tells this folder from a copy of it, if the file system allows that.
    fn identity(&self) -> Option<u64>;
    /// Whether the folder that was locked is still in its place.
    fn is_held(&self) -> bool;

    fn sync_files(&self, files: &[&dyn DiskFile]) -> io::Result<()> {
        files.iter().try_for_each(|file| file.sync())
    }
}

/// An open file.
pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_from(&self, offset: u64, out: &mut [u8]) -> io::Result<usize>;
    fn write_to(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// Counts of a load, which another thread may watch.
#[derive(Debug, Default)]
pub struct Progress {
    pub total_bytes: AtomicU64,
    pub loaded_bytes: AtomicU64,
    pub keys_loaded: AtomicU64,
    pub keys_expired: AtomicU64,
}

/// Reads a file as far as it reached when it was opened, though a server may be adding to it.
pub(crate) struct FileReader {
    file: Arc<dyn DiskFile>,
    pub offset: u64,
    pub size: u64,
    pub path: Arc<Path>,
    progress: Arc<Progress>,
}

impl FileReader {
    pub fn open(disk: &dyn Disk, name: &str, progress: &Arc<Progress>) -> io::Result<Self> {
        Self::new(disk.open(name)?.into(), disk.path(name), progress)
    }

    pub fn new(
        file: Arc<dyn DiskFile>,
        path: PathBuf,
        progress: &Arc<Progress>,
    ) -> io::Result<Self> {
        Ok(Self {
            size: file.size()?,
            file,
            offset: 0,
            path: path.into(),
            progress: progress.clone(),
        })
    }
}

impl Read for FileReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size.saturating_sub(self.offset).min(out.len() as u64) as usize;
        let count = self.file.read_from(self.offset, &mut out[..wanted])?;
        self.offset += count as u64;
        self.progress.loaded_bytes.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

/// `None` if the file is not there.
pub(crate) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
