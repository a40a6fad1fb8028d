//! A snapshot of one shard, taken without a fork.
//!
//! Invariant: the sink gets each key that existed at the cut exactly once, as it was then, and no
//! command waits while a large value is written.
//!
//! The cut flips the shard's epoch, which leaves every entry marked as unsaved. An entry is saved
//! and marked before its first change, or else when the background walk reaches it. New entries
//! are born marked. Tables that are flushed meanwhile are kept until the walk has been through them.
//!
//! Of a large value that is about to change, only a clone is kept, and later slices write that.
//! The clone shares its parts with the value. A long string is one part, so instead of a clone
//! there is an [`OldString`], and the entry stays unsaved until that is whole.

mod old_string;

use super::Shard;
use crate::data::key::KeyMap;
use crate::data::store::{Entry, Marks, Place, Table};
use crate::data::value::{Value, ValueRef};
use old_string::OldString;
use std::collections::VecDeque;
use std::ops::Range;

/// A larger entry is quicker to clone than to write.
const MAX_SAVED_AT_ONCE_BYTES: usize = 2 << 10;
/// A longer string is not copied whole when a part of it is overwritten.
const MAX_COPIED_STRING_BYTES: usize = 16 << 10;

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
    saver: Saver,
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

/// Takes entries to the sink. Databases are numbered as at the cut.
struct Saver {
    /// Without a sink entries are only marked, so that the next snapshot starts clean.
    sink: Option<Box<dyn SnapshotSink>>,
    epoch: bool,
    /// Keys with a deadline before this are left out.
    expired_before: i64,
    /// The key that the sink has a part of. If that is among `kept`, it is the first.
    half_saved: Option<(usize, Box<[u8]>)>,
    kept: VecDeque<Kept>,
    overwritten: KeyMap<Option<OldString>>,
}

/// A key that has changed since the cut, and that the sink has yet to get.
struct Kept {
    db: usize,
    key: Box<[u8]>,
    deadline: Option<i64>,
    /// The value, or what `old_string` is still to be rebuilt from.
    value: Option<Value<'static>>,
    old_string: Option<OldString>,
}

impl Saver {
    fn is_unsaved(&self, entry: Entry) -> bool {
        entry.marks().epoch != self.epoch
    }

    fn mark(&self, mut entry: Entry) {
        entry.set_marks(Marks { epoch: self.epoch, ..entry.marks() });
    }

    fn wants(&self, deadline: Option<i64>) -> bool {
        self.sink.is_some() && deadline.is_none_or(|deadline| deadline >= self.expired_before)
    }

    fn is_half_saved(&self, db: usize, key: &[u8]) -> bool {
        self.half_saved.as_ref().is_some_and(|half| half.0 == db && *half.1 == *key)
    }

    /// Returns false if the key is only partly saved.
    fn write(&mut self, key: SavedKey, budget: &mut usize) -> bool {
        let is_wanted = self.wants(key.deadline);
        let Some(sink) = self.sink.as_mut().filter(|_| is_wanted) else { return true };
        let is_whole = sink.save(key, budget);
        if !is_whole {
            self.half_saved = Some((key.db, key.key.into()));
        } else if self.is_half_saved(key.db, key.key) {
            self.half_saved = None;
        }
        is_whole
    }

    /// Saves and marks an unsaved entry. Returns false if the slice must end.
    fn save(&mut self, table: &Table, entry: Entry, db: usize, budget: &mut usize) -> bool {
        let mut expanded = None;
        if !self.overwritten.is_empty()
            && let key = table.key_of(entry)
            && self.overwritten.get(db, key).is_some()
            && let Some(old) = self.overwritten.get_or_default(db, key)
        {
            let live = table.plain(entry, &mut expanded).as_string();
            old.rebuild(live.as_deref().unwrap_or_default(), budget);
            if old.whole().is_some() {
                self.keep(table, entry, db);
            }
            return false;
        }
        let (key, deadline) = (entry.key(), entry.deadline());
        let is_whole = !self.wants(deadline) || {
            let value = table.plain(entry, &mut expanded);
            self.write(SavedKey { db, key, value, deadline }, budget)
        };
        if is_whole {
            self.mark(entry);
        }
        is_whole
    }

    /// Marks an unsaved entry, and keeps what is needed to write it later.
    fn keep(&mut self, table: &Table, entry: Entry, db: usize) {
        self.mark(entry);
        let old_string = self.overwritten.remove(db, table.key_of(entry)).flatten();
        let deadline = old_string.as_ref().map_or(entry.deadline(), |old| old.deadline);
        if self.wants(deadline) {
            let needs_value = old_string.as_ref().and_then(OldString::whole).is_none();
            let value = needs_value.then(|| table.copy_value(entry));
            let kept = Kept { db, key: entry.key().into(), deadline, value, old_string };
            if self.is_half_saved(db, entry.key()) {
                self.kept.push_front(kept);
            } else {
                self.kept.push_back(kept);
            }
        }
    }

    /// Writes kept values, unless the walk has to finish one first. Returns those that are done.
    fn write_kept(&mut self, budget: &mut usize) -> Vec<Kept> {
        let mut done = Vec::new();
        while *budget > 0
            && let Some(first) = self.kept.front()
            && (self.half_saved.is_none() || self.is_half_saved(first.db, &first.key))
            && let Some(mut kept) = self.kept.pop_front()
        {
            if kept.saved_key(budget).is_some_and(|key| self.write(key, budget)) {
                done.push(kept);
            } else {
                self.kept.push_front(kept);
                *budget = 0;
            }
        }
        done
    }

    fn walk(&mut self, table: &Table, walk: &mut Walk, budget: &mut usize) {
        while let Some(first) = walk.next_hash.filter(|_| *budget > 0) {
            let mut passed = 0;
            for entry in table.places_in_segment(first, false).map(|place| table.entry(place)) {
                if *budget == 0
                    || self.is_unsaved(entry) && !self.save(table, entry, walk.db, budget)
                {
                    // The next slice starts the segment over. Keys with one tag lie in any order, so
                    // after a split, going on from this key's hash could pass over some.
                    *budget = 0;
                    return;
                }
                passed += 1;
            }
            // Passing over keys costs time too, even if nothing is written.
            *budget = budget.saturating_sub(passed * 16);
            walk.next_hash = table.segment_end(first).checked_add(1);
        }
    }
}

impl Kept {
    /// Gives nothing if the budget runs out while a string is rebuilt.
    fn saved_key(&mut self, budget: &mut usize) -> Option<SavedKey<'_>> {
        let value = self.value.as_ref().map(Value::as_ref);
        let value = match &mut self.old_string {
            Some(old) => {
                old.rebuild(
                    value.and_then(ValueRef::as_string).as_deref().unwrap_or_default(),
                    budget,
                );
                ValueRef::Text(old.whole()?)
            }
            None => value?,
        };
        Some(SavedKey { db: self.db, key: &self.key, value, deadline: self.deadline })
    }
}

impl Shard {
    /// If a snapshot was abandoned, this first marks all entries that [`Shard::save_some`] has not.
    pub fn begin_snapshot(&mut self, sink: Box<dyn SnapshotSink>, expired_before: i64) {
        self.abandon_snapshot();
        while !self.save_some(usize::MAX) {}
        self.epoch = !self.epoch;
        let saver = Saver {
            sink: Some(sink),
            epoch: self.epoch,
            expired_before,
            half_saved: None,
            kept: VecDeque::new(),
            overwritten: KeyMap::default(),
        };
        let walk =
            |(db, table): (_, &Table)| Walk { db, next_hash: (table.len() > 0).then_some(0) };
        let walks = self.dbs.iter().enumerate().map(walk).collect();
        self.snapshot = Some(Snapshot { saver, walks, flushed: Vec::new() });
    }

    pub fn abandon_snapshot(&mut self) {
        let Some(Snapshot { saver, flushed, .. }) = &mut self.snapshot else { return };
        saver.sink = None;
        if !(saver.kept.is_empty() && saver.overwritten.is_empty() && flushed.is_empty()) {
            use std::mem::take;
            let held = (take(&mut saver.kept), take(&mut saver.overwritten), take(flushed));
            self.garbage.push(Box::new(held));
        }
    }

    /// Ends a snapshot without marking the entries that it has not reached.
    pub fn discard_snapshot(&mut self) {
        self.abandon_snapshot();
        self.snapshot = None;
    }

    pub fn has_abandoned_snapshot(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|snapshot| snapshot.saver.sink.is_none())
    }

    /// Must be called before an entry is changed or removed.
    #[inline]
    pub fn save_before_change(&mut self, db: usize, place: Place) {
        if self.snapshot.is_some() {
            self.save_or_keep(db, place, None);
        }
    }

    /// May be called instead, each time that only the deadline is about to change, or that `range`
    /// of a string behind a handle is about to be written where it lies.
    #[inline]
    pub fn save_before_overwrite(&mut self, db: usize, place: Place, range: Range<usize>) {
        if self.snapshot.is_some() {
            self.save_or_keep(db, place, Some(range));
        }
    }

    #[inline(never)]
    fn save_or_keep(&mut self, db: usize, place: Place, overwritten: Option<Range<usize>>) {
        let Some(Snapshot { saver, walks, .. }) = &mut self.snapshot else { return };
        let (table, db) = (&self.dbs[db], walks[db].db);
        let entry = table.entry(place);
        if !saver.is_unsaved(entry) {
            return;
        }
        if let Some(range) = overwritten.filter(|_| !entry.is_compressed())
            && let ValueRef::Raw(string) = entry.value()
            && string.len() > MAX_COPIED_STRING_BYTES
            && saver.sink.is_some()
        {
            let old = saver.overwritten.get_or_default(db, table.key_of(entry));
            let new = || OldString::new(string.len(), entry.deadline());
            old.get_or_insert_with(new).preserve(string, range);
        } else if entry.bytes() > MAX_SAVED_AT_ONCE_BYTES {
            saver.keep(table, entry, db);
        } else {
            saver.save(table, entry, db, &mut { usize::MAX });
        }
    }

    /// Saves about `budget` bytes. Returns whether the snapshot is over.
    pub fn save_some(&mut self, mut budget: usize) -> bool {
        let Some(Snapshot { saver, walks, flushed }) = &mut self.snapshot else { return true };
        let done = saver.write_kept(&mut budget);
        if !done.is_empty() {
            self.garbage.push(Box::new(done));
        }
        let live = walks.iter_mut().zip(self.dbs.iter());
        let all = live.chain(flushed.iter_mut().map(|(walk, table)| (walk, &*table)));
        let mut tables: Vec<_> = all.filter(|(walk, _)| walk.next_hash.is_some()).collect();
        // In the order of the cut, so that a half-saved value is the first to be met again.
        tables.sort_by_key(|(walk, _)| walk.db);
        for (walk, table) in &mut tables {
            saver.walk(table, walk, &mut budget);
        }
        let finished =
            saver.kept.is_empty() && tables.iter().all(|(walk, _)| walk.next_hash.is_none());
        if let Some(sink) = &mut saver.sink {
            sink.flush(finished);
        }
        if finished {
            self.discard_snapshot();
        }
        finished
    }

    /// Puts `table`, whose entries bear this shard's epoch, in the place of a database.
    pub fn replace_db(&mut self, db: usize, table: Table) {
        let old = std::mem::replace(&mut self.dbs[db], table);
        self.own_deadlines.forget_db(db);
        self.settled_bytes = self.bytes();
        match &mut self.snapshot {
            Some(Snapshot { saver, walks, flushed })
                if saver.sink.is_some() && walks[db].next_hash.is_some() =>
            {
                flushed.push((walks[db], old));
                walks[db].next_hash = None;
            }
            _ => self.garbage.push(Box::new(old)),
        }
    }

    pub fn swap_dbs(&mut self, first: usize, second: usize) {
        self.dbs.swap(first, second);
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.walks.swap(first, second);
        }
    }
}
