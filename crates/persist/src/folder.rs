//! A folder of the real file system.

use crate::disk::{Disk, DiskFile};
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

const LOCK: &str = "LOCK";

pub struct Folder {
    path: PathBuf,
    /// Closing it, as the kernel does for a killed process, frees the folder.
    lock: Option<File>,
}

/// Puts the path into an error's message.
fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn make_folder(path: &Path) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        created => created.map_err(at(path)).and_then(|()| sync_folder(&path.join(".."))),
    }
}

/// Some network and shared file systems have no such call, and say so with EINVAL.
fn sync_folder(path: &Path) -> io::Result<()> {
    match File::open(path).and_then(|folder| folder.sync_all()) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        synced => synced.map_err(at(path)),
    }
}

impl Folder {
    /// For a folder that others may be using too.
    pub fn unlocked(path: &Path) -> Self {
        Self { path: path.to_owned(), lock: None }
    }

    /// Makes the folder if need be, and claims it. Fails with `WouldBlock` if it is claimed.
    pub fn locked(path: &Path) -> io::Result<Self> {
        make_folder(path)?;
        let lock = File::create(path.join(LOCK)).map_err(at(path))?;
        let locked = lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::new(
                io::ErrorKind::WouldBlock,
                "another server is using it; give each server its own `dir` or `dbfilename`",
            ),
            TryLockError::Error(error) => error,
        });
        locked.map_err(at(path))?;
        Ok(Self { path: path.to_owned(), lock: Some(lock) })
    }

    fn file(
        &self,
        name: &str,
        open: fn(&Path) -> io::Result<File>,
    ) -> io::Result<Box<dyn DiskFile>> {
        let path = self.path(name);
        let file = open(&path).map_err(at(&path))?;
        Ok(Box::new(NamedFile { file, path }))
    }
}

impl Disk for Folder {
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.file(name, |path| File::create(path))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.file(name, |path| File::open(path))
    }

    fn truncate(&self, name: &str, len: u64) -> io::Result<()> {
        let path = self.path(name);
        let file = File::options().write(true).open(&path);
        file.and_then(|file| file.set_len(len).and_then(|()| file.sync_all())).map_err(at(&path))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to)).map_err(at(&self.path(to)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name)).map_err(at(&self.path(name)))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let names = fs::read_dir(&self.path).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        });
        names.map_err(at(&self.path))
    }

    fn sync_names(&self) -> io::Result<()> {
        sync_folder(&self.path)
    }

    fn subfolder(&self, name: &str) -> io::Result<Box<dyn Disk>> {
        make_folder(&self.path(name))?;
        Ok(Box::new(Self::unlocked(&self.path(name))))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn identity(&self) -> Option<u64> {
        let made = fs::metadata(&self.path).and_then(|folder| folder.created()).ok()?;
        Some(made.duration_since(UNIX_EPOCH).ok()?.as_micros() as u64)
    }

    fn is_held(&self) -> bool {
        let inode = |file: io::Result<fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        let held = self.lock.as_ref().and_then(|lock| inode(lock.metadata()));
        held.is_some() && held == inode(fs::metadata(self.path(LOCK)))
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

/// Readers name the file themselves, with the offset.
struct NamedFile {
    file: File,
    path: PathBuf,
}

impl DiskFile for NamedFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_from(&self, offset: u64, out: &mut [u8]) -> io::Result<usize> {
        self.file.read_from(offset, out)
    }

    fn write_to(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_to(offset, bytes).map_err(at(&self.path))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync().map_err(at(&self.path))
    }
}
