//! Snapshot and append-only files, and recovery from them.
//!
//! A [`Store`] is a folder whose manifest names one [`Snapshot`] and the segments of the [`Log`]
//! that follow it. `docs/persistence.md` gives the formats.

mod aof;
mod disk;
mod error;
mod import;
mod load;
mod manifest;
mod rdb_reader;
mod rdb_writer;
mod recovery;
mod replay;
mod snapshot;
mod store;
mod tools;

pub use aof::{Log, LogStart, LogStatus, LogWriter, SyncPolicy};
pub use disk::{Disk, DiskFile, Folder};
pub use error::{Error, Result, WayOut};
pub use import::RedisFiles;
pub use load::{BadTail, Data, LoadOptions, Progress, load_rdb};
pub use manifest::FileSet;
pub use rdb_writer::Preface;
pub use snapshot::{SLICE_BUDGET, Snapshot};
pub use store::Store;
pub use tools::{Summary, check, export};

/// The name of the data folder, inside the server's `dir`.
pub const FOLDER: &str = "shardwell-data";
