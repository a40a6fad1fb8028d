//! Writes a running snapshot to files: one for each shard, one for all, or both.
//!
//! The writer asks a shard for its next slice only when the last has arrived, so a slow disk slows
//! the snapshot and not the server, and little waits in memory. Keys are encoded once: the file for
//! all gets a copy of the same bytes as they come.

mod sink;

use crate::disk::{Disk, DiskFile};
use crate::dump::Dump;
use crate::manifest::{FileSet, Merged};
use crate::rdb_writer::{Preface, RdbWriter, Records};
use crate::store::Store;
use crossbeam_channel::Receiver;
use shardwell_engine::SnapshotSink;
use shardwell_engine::rdb::Version;
use sink::{Chunk, Kind, Sink};
use std::collections::VecDeque;
use std::io;

/// The budget of a slice: a fraction of a millisecond's work.
pub const SLICE_BUDGET: usize = 192 << 10;
/// Syncing as the files grow keeps the disk busy meanwhile, and leaves little for the end.
const SYNC_EVERY_BYTES: usize = 8 << 20;

/// What a snapshot is for.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// Only for the log to start from.
    LogBase,
    /// It replaces the file at `dbfilename` too.
    Save { dump: &'a Dump, is_followed_by_log: bool },
}

/// A snapshot whose files are on disk, for the log to [adopt](crate::Log::adopt).
#[derive(Clone, Copy, Debug)]
pub struct Written {
    pub(crate) set: FileSet,
    pub(crate) merged: Option<Merged>,
    pub(crate) is_log_base: bool,
    /// Only the merged file is synced. Call [`Store::sync_snapshot`] once it is adopted.
    pub is_unsynced: bool,
    /// The size of the shards' files together.
    pub bytes: u64,
}

/// The receiving end of every shard's sink.
pub struct Snapshot {
    chunks: Receiver<Chunk>,
    shards: usize,
}

impl Snapshot {
    /// The sinks go to the shards, in order, at the cut.
    pub fn new(shards: usize, compress: bool) -> (Self, Vec<Box<dyn SnapshotSink>>) {
        Self::of(shards, || Records::new(compress))
    }

    /// As [`Snapshot::new`], for a full sync of replicas that load `reader`. The file has no
    /// older version than `least`.
    pub fn for_replicas(
        shards: usize,
        compress: bool,
        reader: Version,
        least: Version,
    ) -> (Self, Vec<Box<dyn SnapshotSink>>) {
        Self::of(shards, || Records::for_replica(compress, reader, least))
    }

    fn of(shards: usize, records: impl Fn() -> Records) -> (Self, Vec<Box<dyn SnapshotSink>>) {
        let (sender, chunks) = crossbeam_channel::unbounded();
        let sink = |shard| Box::new(Sink::new(shard, sender.clone(), records())) as _;
        (Self { chunks, shards }, (0..shards).map(sink).collect())
    }

    /// Writes the files of `set`, and makes the data safe. If one copy is enough for that, a large
    /// snapshot does not wait for the disk to take both.
    ///
    /// `request_slice` must see to it that the shard saves some more, now or soon. If the data is
    /// replaced meanwhile, the error is of the kind `Interrupted`.
    pub fn write_set(
        self,
        store: &Store,
        set: FileSet,
        role: Role,
        preface: &Preface,
        request_slice: impl FnMut(usize) -> io::Result<()>,
    ) -> io::Result<Written> {
        let files = store.create(set.snapshot_names())?;
        let files: Vec<&dyn DiskFile> = files.iter().map(|file| &**file).collect();
        let (dump, needs_files) = match role {
            Role::Save { dump, is_followed_by_log } if !dump.name.is_empty() => {
                (Some(dump), is_followed_by_log)
            }
            _ => (None, true),
        };
        let draft = dump.map(|dump| dump.create_draft(store)).transpose()?;
        let urgent =
            [if needs_files { &files[..] } else { &[] }, draft.as_deref().as_slice()].concat();
        let bytes = self.write_synced(
            &*store.disk(),
            &files,
            draft.as_deref(),
            &urgent,
            preface,
            request_slice,
        );
        let written = bytes.and_then(|bytes| {
            let is_unsynced = !needs_files && bytes >= SYNC_EVERY_BYTES as u64;
            if !needs_files && !is_unsynced {
                store.disk().sync_files(&files)?;
            }
            let merged = dump.map(|dump| dump.publish(store)).transpose()?;
            Ok(Written {
                set,
                merged,
                is_log_base: matches!(role, Role::LogBase),
                is_unsynced,
                bytes,
            })
        });
        written.inspect_err(|_| dump.iter().for_each(|dump| dump.discard_draft(store)))
    }

    /// Writes all shards into one file, which is not synced, and returns its length.
    pub fn write_merged(
        self,
        file: &dyn DiskFile,
        preface: &Preface,
        request_slice: impl FnMut(usize) -> io::Result<()>,
    ) -> io::Result<u64> {
        self.write(&[], Some(file), preface, request_slice, drop)?;
        file.size()
    }

    /// Syncs those of the files that are `urgent`.
    fn write_synced(
        self,
        disk: &dyn Disk,
        files: &[&dyn DiskFile],
        merged: Option<&dyn DiskFile>,
        urgent: &[&dyn DiskFile],
        preface: &Preface,
        request_slice: impl FnMut(usize) -> io::Result<()>,
    ) -> io::Result<u64> {
        std::thread::scope(|scope| {
            let (ask_for_sync, requests) = crossbeam_channel::bounded(1);
            let syncer = std::thread::Builder::new().spawn_scoped(scope, || {
                requests.into_iter().try_for_each(|()| disk.sync_files(urgent))
            })?;
            let mut unsynced = 0;
            let bytes = self.write(files, merged, preface, request_slice, move |written| {
                unsynced += written;
                if unsynced >= SYNC_EVERY_BYTES && ask_for_sync.try_send(()).is_ok() {
                    unsynced = 0;
                }
            })?;
            syncer.join().expect("a sync cannot panic")?;
            disk.sync_files(urgent).map(|()| bytes)
        })
    }

    /// `files` has one for each shard, or none. Returns their size.
    fn write(
        self,
        files: &[&dyn DiskFile],
        merged: Option<&dyn DiskFile>,
        preface: &Preface,
        mut request_slice: impl FnMut(usize) -> io::Result<()>,
        mut on_written: impl FnMut(usize),
    ) -> io::Result<u64> {
        (0..self.shards).try_for_each(&mut request_slice)?;
        let outlets =
            files.iter().enumerate().map(|(shard, file)| Outlet::new(*file, preface, shard == 0));
        let mut outlets = outlets.collect::<io::Result<Vec<_>>>()?;
        let mut merged = merged.map(|file| Outlet::new(file, preface, true)).transpose()?;
        let (mut shards_left, mut ready) = (self.shards, VecDeque::new());
        while shards_left > 0 {
            let chunk = ready.pop_front().or_else(|| self.chunks.recv().ok());
            let mut chunk =
                chunk.filter(|chunk| chunk.kind != Kind::Abandoned).ok_or_else(|| {
                    io::Error::new(io::ErrorKind::Interrupted, "the data was replaced meanwhile")
                })?;
            let is_slice_end = chunk.kind == Kind::EndOfSlice;
            let is_piece = matches!(chunk.kind, Kind::Piece | Kind::LastPiece);
            // What the merged file can take now, its shard's own file can too.
            let strictest = merged.as_mut().unwrap_or_else(|| &mut outlets[chunk.shard]);
            if let Some(owner) = strictest.inside_value_of
                && !(owner == chunk.shard && is_piece)
            {
                // The shard with the open value must go on. Others wait with their chunks.
                if owner == chunk.shard && is_slice_end {
                    request_slice(owner)?;
                    chunk.kind = Kind::Keys;
                }
                strictest.held.push(chunk);
                continue;
            }
            match chunk.kind {
                Kind::EndOfSlice => request_slice(chunk.shard)?,
                Kind::Piece => strictest.inside_value_of = Some(chunk.shard),
                Kind::LastPiece => {
                    strictest.inside_value_of = None;
                    strictest.held.drain(..).rev().for_each(|chunk| ready.push_front(chunk));
                }
                Kind::EndOfShard => shards_left -= 1,
                _ => {}
            }
            for outlet in outlets.get_mut(chunk.shard).into_iter().chain(&mut merged) {
                outlet.writer.write(&chunk.bytes, chunk.version)?;
            }
            on_written(chunk.bytes.len());
        }
        merged.map(|outlet| outlet.writer.finish()).transpose()?;
        outlets.into_iter().map(|outlet| outlet.writer.finish()).sum()
    }
}

/// A file, and the chunks that wait for a large value in it to end.
struct Outlet<'a> {
    writer: RdbWriter<'a>,
    inside_value_of: Option<usize>,
    held: Vec<Chunk>,
}

impl<'a> Outlet<'a> {
    fn new(file: &'a dyn DiskFile, preface: &Preface, has_libraries: bool) -> io::Result<Self> {
        let (mut writer, mut records) = (RdbWriter::new(file), Records::new(false));
        records.aux(preface);
        if has_libraries {
            records.libraries(preface);
        }
        writer.write_records(&mut records)?;
        Ok(Self { writer, inside_value_of: None, held: Vec::new() })
    }
}
