//! A snapshot of one shard, taken without a fork or a copy.
//!
//! Invariant: the sink gets each key that existed at the cut exactly once, as it was then.
//!
//! The cut flips the shard's epoch, which leaves every entry marked as unsaved. An entry is saved
//! and marked before its first change, or else when the background walk reaches it. New entries
//! are born marked. Tables that are flushed meanwhile are kept until the walk has been through them.

use super::Shard;
use crate::data::store::{Marks, Place, Table};
use crate::data::value::ValueRef;

/// A key as it was at the cut.
#[derive(Clone, Copy)]
pub struct SavedKey<'a> {
    pub db: usize,
    pub key: &'a [u8],
    pub value: ValueRef<'a>,
    pub deadline: Option<i64>,
}

/// Takes one shard's keys. It is dropped when it has them all, or the snapshot is abandoned.
pub trait SnapshotSink: Send {
    /// Saves a key, and subtracts the bytes written from `budget`.
    ///
    /// When the budget runs out inside a large value it may return false. It then gets that key
    /// again, unchanged, and goes on where it was. Other keys may come between, with no limit.
    fn save(&mut self, key: SavedKey, budget: &mut usize) -> bool;

    /// The end of a slice. `finished` says that no key is left.
    fn flush(&mut self, finished: bool);
}

pub(crate) struct Snapshot {
    /// Without a sink the walk only marks entries, so that the next snapshot starts clean.
    sink: Option<Box<dyn SnapshotSink>>,
    /// Keys with a deadline before this are left out.
    expired_before: i64,
    /// For each of the shard's tables, how far the walk has come.
    walks: Vec<Walk>,
    flushed: Vec<(Walk, Table)>,
}

#[derive(Clone, Copy)]
struct Walk {
    /// The table's database at the cut.
    db: usize,
    next_hash: Option<u64>,
}

impl Snapshot {
    /// Returns false if the key is only partly saved.
    fn save(
        &mut self,
        table: &mut Table,
        place: Place,
        db: usize,
        epoch: bool,
        budget: &mut usize,
    ) -> bool {
        let entry = table.entry(place);
        let (marks, deadline) = (entry.marks(), entry.deadline());
        if marks.epoch == epoch {
            return true;
        }
        if let Some(sink) = &mut self.sink
            && deadline.is_none_or(|deadline| deadline >= self.expired_before)
            && !sink.save(SavedKey { db, key: entry.key(), value: entry.value(), deadline }, budget)
        {
            return false;
        }
        table.entry(place).set_marks(Marks { epoch, ..marks });
        true
    }

    fn walk(&mut self, table: &mut Table, walk: &mut Walk, epoch: bool, budget: &mut usize) {
        let mut places = Vec::new();
        while let Some(first) = walk.next_hash.filter(|_| *budget > 0) {
            places.clear();
            places.extend(table.places_in_segment(first, false));
            for &place in &places {
                if *budget == 0 || !self.save(table, place, walk.db, epoch, budget) {
                    // The next slice starts the segment over. Keys with one tag lie in any order, so
                    // after a split, going on from this key's hash could pass over some.
                    *budget = 0;
                    return;
                }
            }
            // Passing over keys costs time too, even if nothing is written.
            *budget = budget.saturating_sub(places.len() * 16);
            walk.next_hash = table.segment_end(first).checked_add(1);
        }
    }
}

impl Shard {
    pub fn begin_snapshot(&mut self, sink: Box<dyn SnapshotSink>, expired_before: i64) {
        self.abandon_snapshot();
        while !self.save_some(usize::MAX) {}
        self.epoch = !self.epoch;
        let walks = (0..self.dbs.len()).map(|db| Walk { db, next_hash: Some(0) }).collect();
        self.snapshot =
            Some(Snapshot { sink: Some(sink), expired_before, walks, flushed: Vec::new() });
    }

    pub fn abandon_snapshot(&mut self) {
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.sink = None;
        }
    }

    /// Ends a snapshot without marking the entries that it has not reached.
    pub fn discard_snapshot(&mut self) {
        let flushed = self.snapshot.take().into_iter().flat_map(|snapshot| snapshot.flushed);
        self.spent_tables.extend(flushed.map(|(_, table)| table));
    }

    pub fn has_abandoned_snapshot(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|snapshot| snapshot.sink.is_none())
    }

    /// Must be called before an entry is changed or removed.
    #[inline]
    pub fn save_before_change(&mut self, db: usize, place: Place) {
        if let Some(snapshot) = &mut self.snapshot {
            let (db_at_cut, mut unlimited) = (snapshot.walks[db].db, usize::MAX);
            snapshot.save(&mut self.dbs[db], place, db_at_cut, self.epoch, &mut unlimited);
        }
    }

    /// Saves about `budget` bytes. Returns whether the snapshot is over.
    pub fn save_some(&mut self, mut budget: usize) -> bool {
        let Some(mut snapshot) = self.snapshot.take() else { return true };
        let (mut walks, mut flushed) =
            (std::mem::take(&mut snapshot.walks), std::mem::take(&mut snapshot.flushed));
        let live = walks.iter_mut().zip(&mut self.dbs);
        let mut tables: Vec<_> =
            live.chain(flushed.iter_mut().map(|(walk, table)| (walk, table))).collect();
        // In the order of the cut, so that a half-saved value is the first to be met again.
        tables.sort_by_key(|(walk, _)| walk.db);
        for (walk, table) in &mut tables {
            snapshot.walk(table, walk, self.epoch, &mut budget);
        }
        let finished = tables.iter().all(|(walk, _)| walk.next_hash.is_none());
        if let Some(sink) = &mut snapshot.sink {
            sink.flush(finished);
        }
        (snapshot.walks, snapshot.flushed) = (walks, flushed);
        self.snapshot = Some(snapshot);
        if finished {
            self.discard_snapshot();
        }
        finished
    }

    /// Puts `table`, whose entries bear this shard's epoch, in the place of a database.
    pub fn replace_db(&mut self, db: usize, table: Table) {
        if table.len() > 0 {
            self.dbs_in_use = self.dbs_in_use.max(db + 1);
        }
        let old = std::mem::replace(&mut self.dbs[db], table);
        match &mut self.snapshot {
            Some(snapshot) if snapshot.sink.is_some() && snapshot.walks[db].next_hash.is_some() => {
                snapshot.flushed.push((snapshot.walks[db], old));
                snapshot.walks[db].next_hash = None;
            }
            _ => self.spent_tables.push(old),
        }
    }

    pub fn swap_dbs(&mut self, first: usize, second: usize) {
        self.dbs.swap(first, second);
        self.dbs_in_use = self.dbs_in_use.max(first.max(second) + 1);
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.walks.swap(first, second);
        }
    }
}
