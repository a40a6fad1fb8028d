//! Why data could not be loaded, in words that tell an operator what to do.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Disk(#[from] io::Error),
    #[error(
        "{} is missing, though the manifest names it. Put it back or restore a backup; \
         to start from the RDB file alone, move the folder away",
        .0.display()
    )]
    Missing(PathBuf),
    #[error("{} holds no Shardwell data", .0.display())]
    NoData(PathBuf),
    #[error("{} holds the data of several servers; name one of the folders {}", .0.display(), .1)]
    SeveralFolders(PathBuf, String),
    #[error("a saved function library does not load: {0}")]
    Library(shardwell_engine::Error),
    #[error("{} at offset {offset}: {problem}. {way_out}", path.display())]
    Content { path: PathBuf, offset: u64, problem: String, way_out: WayOut },
}

/// What an operator can do about a file's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WayOut {
    #[error("Restore a backup")]
    Restore,
    #[error(
        "Restore a backup, or run `shardwell check --fix DIR`, which sets every write from there \
         on aside"
    )]
    FixLog,
    #[error("Restore a backup, or repair a copy with `redis-check-aof --fix`")]
    FixRedisLog,
    #[error("Remove that on the server that wrote the file, and save or rewrite again")]
    RemoveAtSource,
    #[error("Raise the `databases` setting")]
    MoreDatabases,
    #[error("Use a newer release of Shardwell")]
    Upgrade,
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }

    /// For failing to open a file that a manifest names.
    pub(crate) fn opening(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| match source.kind() {
            io::ErrorKind::NotFound => Self::Missing(path.to_owned()),
            _ => Self::Disk(source),
        }
    }

    /// The message, without its advice.
    pub(crate) fn summary(&self) -> String {
        match self {
            Self::Content { path, offset, problem, .. } => {
                format!("{} at offset {offset}: {problem}", path.display())
            }
            other => other.to_string(),
        }
    }

    pub(crate) fn at(path: &Path, offset: u64, problem: impl ToString, way_out: WayOut) -> Self {
        Self::Content { path: path.to_owned(), offset, problem: problem.to_string(), way_out }
    }
}
