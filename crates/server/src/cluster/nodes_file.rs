//! nodes.conf on disk.
//!
//! Invariant: the file is replaced whole and never by an older view, and this process holds its lock,
//! so that no two nodes share an identity.
//!
//! Replacing a file waits for the disk, and a reshard changes the view four times for each slot. So
//! until the next sync a view goes to a second file, in place. That one counts only if its checksum,
//! which also covers nodes.conf, is right.

use crc_fast::{CrcAlgorithm::Crc64Redis, Digest};
use shardwell_cluster::{Node, Promises, View};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub struct NodesFile {
    path: PathBuf,
    locked: File,
    /// What nodes.conf holds.
    text: String,
    /// The second file, while it is in use.
    recent: Option<File>,
    written_revision: u64,
    synced: Option<(u64, Promises)>,
    is_failing: bool,
}

/// A view, ready to be written without the node's lock.
pub struct Draft {
    text: String,
    revision: u64,
    promises: Promises,
}

impl From<&Node> for Draft {
    fn from(node: &Node) -> Self {
        Self {
            text: node.view().to_file(),
            revision: node.revision(),
            promises: node.view().promises(),
        }
    }
}

fn recent_path(path: &Path) -> PathBuf {
    path.with_added_extension("recent")
}

fn checksum(base: &str, recent: &str) -> String {
    let mut digest = Digest::new(Crc64Redis);
    [base, recent].iter().for_each(|text| digest.update(text.as_bytes()));
    format!("checksum {:016x}\n", digest.finalize())
}

/// The view that was written after `base`. The rest of a longer one may follow its checksum.
fn read_recent(path: &Path, base: &str) -> Option<String> {
    let contents = fs::read(recent_path(path)).ok()?;
    let contents = String::from_utf8_lossy(&contents);
    let (recent, rest) = contents.split_at(contents.find("\nchecksum ")? + 1);
    rest.starts_with(&checksum(base, recent)).then(|| recent.into())
}

impl NodesFile {
    /// A file that is missing or empty holds no view.
    pub fn open(path: &Path, tls: bool) -> Result<(Self, Option<View>), String> {
        let fail =
            |cause: &dyn std::fmt::Display| format!("cannot use {}: {cause}", path.display());
        let locked = File::options().read(true).append(true).create(true).open(path);
        let locked = locked.map_err(|error| fail(&error))?;
        locked.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                fail(&"another node has it; give each its own `cluster-config-file`")
            }
            TryLockError::Error(error) => fail(&error),
        })?;
        let text = io::read_to_string(&locked).map_err(|error| fail(&error))?;
        let latest = read_recent(path, &text).unwrap_or_else(|| text.clone());
        let view = (!latest.trim().is_empty()).then(|| View::from_file(&latest, tls));
        let file = Self {
            path: path.into(),
            locked,
            text,
            recent: None,
            written_revision: 0,
            synced: None,
            is_failing: false,
        };
        Ok((file, view.transpose().map_err(|error| fail(&error))?))
    }

    pub fn is_synced(&self, node: &Node) -> bool {
        self.synced.is_some_and(|(revision, _)| revision == node.revision())
    }

    /// Syncs the view if it has new promises, and otherwise writes it if `always`. Returns whether the
    /// promises are on disk.
    pub fn keep_up(&mut self, node: &Node, always: bool) -> bool {
        let promises = Some(node.view().promises());
        let is_stored = |file: &Self| file.synced.map(|(_, promises)| promises) == promises;
        if always || !is_stored(self) {
            self.write_or_log(&node.into(), !is_stored(self));
        }
        is_stored(self)
    }

    pub fn write_or_log(&mut self, draft: &Draft, sync: bool) {
        let outcome = self.write(draft, sync);
        if let (Err(error), false) = (&outcome, self.is_failing) {
            log::error!("Cannot write {}: {error}", self.path.display());
        }
        self.is_failing = outcome.is_err();
    }

    pub fn write(&mut self, draft: &Draft, sync: bool) -> io::Result<()> {
        if draft.revision < self.written_revision {
            return Ok(());
        }
        if sync { self.replace(draft) } else { self.write_recent(draft) }
    }

    fn write_recent(&mut self, draft: &Draft) -> io::Result<()> {
        let file = match &mut self.recent {
            Some(file) => file,
            none => none.insert(File::create(recent_path(&self.path))?),
        };
        let contents = draft.text.clone() + &checksum(&self.text, &draft.text);
        file.write_all_at(contents.as_bytes(), 0)?;
        self.written_revision = draft.revision;
        Ok(())
    }

    fn replace(&mut self, draft: &Draft) -> io::Result<()> {
        let temporary = self.path.with_added_extension("tmp");
        let mut file = File::create(&temporary)?;
        file.try_lock()?;
        file.write_all(draft.text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&temporary, &self.path)?;
        (self.locked, self.written_revision) = (file, draft.revision);
        (self.text, self.recent) = (draft.text.clone(), None);
        // There may be none, and one that stays no longer has the right checksum.
        let _ = fs::remove_file(recent_path(&self.path));
        File::open(self.path.with_file_name("."))?.sync_all()?;
        self.synced = Some((draft.revision, draft.promises));
        Ok(())
    }
}
