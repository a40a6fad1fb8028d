//! Writes a running snapshot to files: one for each shard, or one for all.
//!
//! The writer asks a shard for its next slice only when the last has arrived, so a slow disk slows
//! the snapshot and not the server, and little waits in memory.

mod sink;

use crate::disk::DiskFile;
use crate::manifest::FileSet;
use crate::rdb_writer::{Preface, RdbWriter, Records};
use crate::store::Store;
use crossbeam_channel::Receiver;
use shardwell_engine::SnapshotSink;
use sink::{Chunk, Kind, Sink};
use std::collections::VecDeque;
use std::io;

/// The budget of a slice: a fraction of a millisecond's work.
pub const SLICE_BUDGET: usize = 192 << 10;
/// Syncing as the files grow keeps the disk busy meanwhile, and leaves little for the end.
const SYNC_EVERY_BYTES: usize = 8 << 20;

/// The receiving end of every shard's sink.
pub struct Snapshot {
    chunks: Receiver<Chunk>,
    shards: usize,
}

impl Snapshot {
    /// The sinks go to the shards, in order, at the cut.
    pub fn new(shards: usize, compress: bool) -> (Self, Vec<Box<dyn SnapshotSink>>) {
        let (sender, chunks) = crossbeam_channel::unbounded();
        let sink = |shard| Box::new(Sink::new(shard, sender.clone(), compress)) as _;
        (Self { chunks, shards }, (0..shards).map(sink).collect())
    }

    /// Writes and syncs the files of `set`, which the log can then put in place.
    ///
    /// `request_slice` must see to it that the shard saves some more, now or soon.
    pub fn write_set(
        self,
        store: &Store,
        set: FileSet,
        preface: &Preface,
        request_slice: impl FnMut(usize) -> io::Result<()>,
    ) -> io::Result<u64> {
        let files = store.create(set.snapshot_names())?;
        let files: Vec<&dyn DiskFile> = files.iter().map(|file| &**file).collect();
        std::thread::scope(|scope| {
            let (ask_for_sync, requests) = crossbeam_channel::bounded(1);
            let syncer = std::thread::Builder::new().spawn_scoped(scope, || {
                requests.into_iter().try_for_each(|()| store.disk.sync_files(&files))
            })?;
            let mut unsynced = 0;
            let bytes = self.write(&files, preface, request_slice, move |written| {
                unsynced += written;
                if unsynced >= SYNC_EVERY_BYTES && ask_for_sync.try_send(()).is_ok() {
                    unsynced = 0;
                }
            })?;
            syncer.join().expect("a sync cannot panic")?;
            store.disk.sync_files(&files).map(|()| bytes)
        })
    }

    /// Writes all shards into one file, which is not synced, and returns its length.
    pub fn write_merged(
        self,
        file: &dyn DiskFile,
        preface: &Preface,
        request_slice: impl FnMut(usize) -> io::Result<()>,
    ) -> io::Result<u64> {
        self.write(&[file], preface, request_slice, drop)
    }

    fn write(
        self,
        files: &[&dyn DiskFile],
        preface: &Preface,
        mut request_slice: impl FnMut(usize) -> io::Result<()>,
        mut on_written: impl FnMut(usize),
    ) -> io::Result<u64> {
        (0..self.shards).try_for_each(&mut request_slice)?;
        let mut outlets: Vec<_> = files.iter().map(|file| Outlet::new(*file)).collect();
        for (index, outlet) in outlets.iter_mut().enumerate() {
            let mut records = Records::new(false);
            records.aux(preface);
            if index == 0 {
                records.libraries(preface);
            }
            outlet.writer.write_records(&mut records)?;
        }
        let (mut shards_left, mut ready) = (self.shards, VecDeque::new());
        while shards_left > 0 {
            let chunk = ready.pop_front().or_else(|| self.chunks.recv().ok());
            let chunk = chunk.filter(|chunk| chunk.kind != Kind::Abandoned);
            let mut chunk =
                chunk.ok_or_else(|| io::Error::other("the data was replaced meanwhile"))?;
            let outlet = &mut outlets[chunk.shard % files.len()];
            let is_slice_end = chunk.kind == Kind::EndOfSlice;
            let is_piece = matches!(chunk.kind, Kind::Piece | Kind::LastPiece);
            if let Some(owner) = outlet.inside_value_of
                && !(owner == chunk.shard && is_piece)
            {
                // The shard with the open value must go on. Others wait with their chunks.
                if owner == chunk.shard && is_slice_end {
                    request_slice(owner)?;
                    chunk.kind = Kind::Keys;
                }
                outlet.held.push(chunk);
                continue;
            }
            if is_slice_end {
                request_slice(chunk.shard)?;
            }
            outlet.writer.write(&chunk.bytes, chunk.version)?;
            on_written(chunk.bytes.len());
            match chunk.kind {
                Kind::Piece => outlet.inside_value_of = Some(chunk.shard),
                Kind::LastPiece => {
                    outlet.inside_value_of = None;
                    outlet.held.drain(..).rev().for_each(|chunk| ready.push_front(chunk));
                }
                Kind::EndOfShard => shards_left -= 1,
                _ => {}
            }
        }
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
    fn new(file: &'a dyn DiskFile) -> Self {
        Self { writer: RdbWriter::new(file), inside_value_of: None, held: Vec::new() }
    }
}
