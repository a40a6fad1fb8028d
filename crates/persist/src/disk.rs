//! The few calls that persistence makes on a disk, so that tests can put a faulty one in its place.
//!
//! What is assumed of a disk: a file's bytes outlast a power cut once the file is synced, and its
//! name once the folder is. A rename is atomic. Of what was not synced, a file keeps a prefix,
//! perhaps padded with zeros.

use crate::load::Progress;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// One flat folder.
pub trait Disk: Send + Sync {
    /// Makes an empty file, in place of any of that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Shortens a file to `len` bytes and syncs it.
    fn truncate(&self, name: &str, len: u64) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn list(&self) -> io::Result<Vec<String>>;
    fn sync_names(&self) -> io::Result<()>;
    /// What to call a file in a message.
    fn path(&self, name: &str) -> PathBuf;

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

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_from(&self, offset: u64, out: &mut [u8]) -> io::Result<usize> {
        self.read_at(out, offset)
    }

    fn write_to(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

/// A folder of the real file system.
pub struct Folder {
    path: PathBuf,
    /// Closing it, as the kernel does for a killed process, frees the folder.
    _lock: Option<File>,
}

impl Folder {
    /// For reading, whether or not a server is using the folder.
    pub fn unlocked(path: &Path) -> Self {
        Self { path: path.to_owned(), _lock: None }
    }

    /// Makes the folder if need be, and claims it. Fails with `WouldBlock` if it is claimed.
    pub fn locked(path: &Path) -> io::Result<Self> {
        match fs::create_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => created.and_then(|()| File::open(path.join(".."))?.sync_all())?,
        }
        let lock = File::create(path.join("LOCK"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::new(
                io::ErrorKind::WouldBlock,
                "another server is using it; give each server its own `dir`",
            ),
            TryLockError::Error(error) => error,
        })?;
        Ok(Self { path: path.to_owned(), _lock: Some(lock) })
    }
}

impl Disk for Folder {
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::create(self.path(name))?))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::open(self.path(name))?))
    }

    fn truncate(&self, name: &str, len: u64) -> io::Result<()> {
        let file = File::options().write(true).open(self.path(name))?;
        file.set_len(len)?;
        file.sync_all()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.path)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync_names(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Syncs that overlap share one commit of the file system's journal.
    fn sync_files(&self, files: &[&dyn DiskFile]) -> io::Result<()> {
        let Some((first, others)) = files.split_first() else { return Ok(()) };
        std::thread::scope(|scope| {
            let threads = others
                .iter()
                .map(|file| std::thread::Builder::new().spawn_scoped(scope, || file.sync()))
                .collect::<io::Result<Vec<_>>>()?;
            first.sync()?;
            threads.into_iter().try_for_each(|thread| thread.join().expect("a sync cannot panic"))
        })
    }
}

/// Reads a file as far as it reached when it was opened, though a server may be adding to it.
pub(crate) struct FileReader {
    file: Box<dyn DiskFile>,
    offset: u64,
    pub size: u64,
    pub path: Arc<Path>,
    progress: Arc<Progress>,
}

impl FileReader {
    pub fn open(disk: &dyn Disk, name: &str, progress: &Arc<Progress>) -> io::Result<Self> {
        Self::new(disk.open(name)?, disk.path(name), progress)
    }

    pub fn new(
        file: Box<dyn DiskFile>,
        path: PathBuf,
        progress: &Arc<Progress>,
    ) -> io::Result<Self> {
        let size = file.size()?;
        progress.total_bytes.fetch_add(size, Relaxed);
        Ok(Self { file, offset: 0, size, path: path.into(), progress: progress.clone() })
    }
}

impl Read for FileReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.size - self.offset).min(out.len() as u64) as usize;
        let count = self.file.read_from(self.offset, &mut out[..wanted])?;
        self.offset += count as u64;
        self.progress.loaded_bytes.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}
