//! The side of a snapshot that runs on a shard: it encodes keys and passes on the bytes.

use crate::rdb_writer::Records;
use crossbeam_channel::Sender;
use shardwell_engine::rdb::{self, Place, Version};
use shardwell_engine::{SavedKey, SnapshotSink};

const CHUNK_BYTES: usize = 256 << 10;
/// A value is not cut short before this much effort, so that only large ones ever are.
const MIN_PIECE_EFFORT: usize = 32 << 10;

pub(super) struct Chunk {
    pub shard: usize,
    pub bytes: Vec<u8>,
    pub version: Version,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Whole records.
    Keys,
    /// Bytes that end inside a value. Nothing may come between them and the rest of it.
    Piece,
    LastPiece,
    /// Whole records, after which the shard waits to be asked for another slice.
    EndOfSlice,
    EndOfShard,
    Abandoned,
}

pub(super) struct Sink {
    shard: usize,
    chunks: Sender<Chunk>,
    records: Records,
    half_saved: Option<HalfSaved>,
    is_finished: bool,
}

struct HalfSaved {
    db: usize,
    key: Vec<u8>,
    place: Place,
}

impl Sink {
    pub fn new(shard: usize, chunks: Sender<Chunk>, records: Records) -> Self {
        Self { shard, chunks, records, half_saved: None, is_finished: false }
    }

    fn send(&mut self, kind: Kind) {
        let room = self.records.out.bytes.len().min(CHUNK_BYTES) * 9 / 8;
        let (bytes, version) = self.records.take(Vec::with_capacity(room));
        // If the writer has given up, the snapshot is about to be abandoned.
        _ = self.chunks.send(Chunk { shard: self.shard, bytes, version, kind });
    }
}

impl SnapshotSink for Sink {
    fn save(&mut self, key: SavedKey, budget: &mut usize) -> bool {
        let resumed = self.half_saved.take_if(|half| half.db == key.db && half.key == key.key);
        let is_resumed = resumed.is_some();
        if is_resumed {
            self.send(Kind::Keys);
        }
        let start = self.records.out.effort();
        if !is_resumed {
            self.records.start_key(key);
        }
        let allowed = if self.half_saved.is_none() { *budget } else { usize::MAX };
        let limit = start.saturating_add(allowed.max(MIN_PIECE_EFFORT));
        let from = resumed.map(|half| half.place);
        let stopped = rdb::write_value(&mut self.records.out, key.value, from, limit);
        *budget = budget.saturating_sub(self.records.out.effort() - start);
        let is_whole = stopped.is_none();
        if let Some(place) = stopped {
            self.half_saved = Some(HalfSaved { db: key.db, key: key.key.to_vec(), place });
            self.send(Kind::Piece);
        } else if is_resumed {
            self.send(Kind::LastPiece);
        } else if self.records.out.bytes.len() >= CHUNK_BYTES {
            self.send(Kind::Keys);
        }
        is_whole
    }

    fn flush(&mut self, finished: bool) {
        self.is_finished = finished;
        self.send(if finished { Kind::EndOfShard } else { Kind::EndOfSlice });
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        if !self.is_finished {
            self.send(Kind::Abandoned);
        }
    }
}
