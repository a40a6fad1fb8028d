//! A queue of bytes on disk, for the changes that pile up during a full sync.
//!
//! Its files have no names, so a crash leaves nothing behind. Each is freed once it has been read.

use crate::replication::Replication;
use shardwell_repl::CHUNK_BYTES;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const FILE_BYTES: u64 = 32 << 20;

/// In `dir`, or else in the system's folder for temporary files.
pub fn scratch_file(replication: &Replication) -> io::Result<File> {
    let dir = &replication.settings.get().dir;
    tempfile::tempfile_in(dir).or_else(|error| {
        let explained = format!("cannot create a file in {}: {error}", dir.display());
        tempfile::tempfile().or(Err(io::Error::other(explained)))
    })
}

#[derive(Default)]
pub struct Spool {
    /// Each with its length.
    files: VecDeque<(File, u64)>,
    /// How much of the first has been read.
    read_bytes: u64,
}

impl Spool {
    /// Adds all of a piece of `CHUNK_BYTES`, or none of it.
    pub fn push(&mut self, replication: &Replication, bytes: &[u8]) -> io::Result<()> {
        if self.files.back().is_none_or(|(_, length)| *length >= FILE_BYTES) {
            self.files.push_back((scratch_file(replication)?, 0));
        }
        let (file, length) = self.files.back_mut().expect("one was just added");
        file.write_all_at(bytes, *length)?;
        *length += bytes.len() as u64;
        Ok(())
    }

    /// Replaces the contents of `out` with the oldest piece.
    pub fn pop(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        let Some((file, length)) = self.files.front() else { return Ok(()) };
        out.resize(CHUNK_BYTES, 0);
        file.read_exact_at(out, self.read_bytes)?;
        self.read_bytes += out.len() as u64;
        if self.read_bytes == *length {
            self.files.pop_front();
            self.read_bytes = 0;
        }
        Ok(())
    }
}
