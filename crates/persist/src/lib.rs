//! Snapshot and append-only files, and recovery from them.
//!
//! A [`Store`] is a folder whose manifest names one [`Snapshot`] and the segments of the [`Log`]
//! that follow it. [`Places`] finds it, and decides between it and the [`Dump`] beside it.
//! `docs/persistence.md` gives the formats.

mod aof;
mod disk;
mod dump;
mod error;
mod folder;
mod import;
mod load;
mod manifest;
mod note;
mod places;
mod privacy;
mod rdb_reader;
mod rdb_writer;
mod recovery;
mod replay;
mod snapshot;
mod store;
mod tools;

pub use aof::{Log, LogStart, LogStatus, LogWriter, SyncPolicy};
pub use disk::{Disk, DiskFile, Progress};
pub use dump::Dump;
pub use error::{Error, Result, WayOut};
pub use folder::Folder;
pub use import::RedisFiles;
pub use load::{Aux, BadTail, Data, LoadOptions, load_rdb, verify_rdb};
pub use manifest::FileSet;
pub use places::Places;
pub use privacy::{error_text, hide_user_data, user_data};
pub use rdb_writer::Preface;
pub use recovery::Loaded;
pub use snapshot::{Role, SLICE_BUDGET, Snapshot, Written};
pub use store::Store;
pub use tools::{Summary, check, export};
