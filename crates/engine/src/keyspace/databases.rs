//! Whole databases: flushing, swapping, loading and snapshots. All but `save_some` need every shard.

use super::Keyspace;
use crate::data::store::Table;
use crate::state::dataset::Dataset;
use crate::state::shard::Shard;
use crate::state::shard::snapshot::SnapshotSink;
use std::ops::Range;

impl Keyspace<'_> {
    pub fn db_size(&self) -> usize {
        self.held.shards.iter().map(|shard| shard.dbs[self.mode.db()].len()).sum()
    }

    pub fn flush(&mut self, dbs: Range<usize>) {
        let (hasher, mut removed) = (&self.held.common.hasher, 0);
        for shard in self.held.shards.iter_mut() {
            let in_use = shard.dbs.in_use_from(dbs.start).take_while(|db| *db < dbs.end);
            for db in in_use.collect::<Vec<_>>() {
                removed += shard.dbs[db].len();
                shard.watchers.touch_all(db, &shard.dbs[db], self.held.stamp.now_ms);
                shard.replace_db(db, Table::new(hasher));
            }
        }
        if self.held.shards.iter().all(|shard| shard.keys() == 0) {
            self.held.common.trainer.forget();
        }
        self.mark_changed(removed);
        self.all_keys_changed(dbs);
    }

    pub(crate) fn swap_dbs(&mut self, first: usize, second: usize) {
        for shard in self.held.shards.iter_mut().filter(|_| first != second) {
            for watched in [first, second] {
                shard.watchers.touch_all(watched, &shard.dbs[first], self.held.stamp.now_ms);
                shard.watchers.touch_all(watched, &shard.dbs[second], self.held.stamp.now_ms);
            }
            shard.swap_dbs(first, second);
        }
        self.mark_changed(1);
        self.wake_all(first);
        self.wake_all(second);
    }

    /// Swaps in a dataset from [`Common::empty_dataset`](crate::Common::empty_dataset). Nothing is
    /// logged, and a running snapshot is abandoned.
    pub fn replace_dataset(&mut self, dataset: Dataset) {
        assert_eq!(dataset.hasher.seed(), self.held.common.hasher.seed());
        self.held.common.trainer.take_over(&dataset.trainer);
        for (shard, dbs) in self.held.shards.iter_mut().zip(dataset.shards) {
            shard.discard_snapshot();
            shard.epoch = false;
            for (db, table) in dbs.into_inner().into_tables().into_iter().enumerate() {
                shard.watchers.touch_all(db, &shard.dbs[db], self.held.stamp.now_ms);
                shard.watchers.touch_all(db, &table, self.held.stamp.now_ms);
                shard.replace_db(db, table);
            }
        }
        self.all_keys_changed(0..self.held.common.databases);
    }

    /// Takes all the data out, leaving none.
    pub(crate) fn take_dataset(&mut self) -> Dataset {
        let mut dataset = self.held.common.empty_dataset(self.now());
        for (shard, dbs) in self.held.shards.iter_mut().zip(&mut dataset.shards) {
            assert!(!shard.epoch, "a dataset's entries bear no snapshot's mark");
            std::mem::swap(&mut shard.dbs, dbs.get_mut());
        }
        dataset.trainer.take_over(&self.held.common.trainer);
        dataset
    }

    fn all_keys_changed(&mut self, dbs: Range<usize>) {
        dbs.for_each(|db| self.wake_all(db));
        let (globals, mut outbox) = self.globals_and_outbox();
        globals.tracking.invalidate_all(&mut outbox);
    }

    /// Makes the cut: each shard's sink will get that shard's keys as they are now. A snapshot that
    /// is still running is abandoned. A primary leaves out keys that have expired, unless it
    /// `is_resumable`: replicas that outlast a start from the snapshot must still hear of them.
    pub fn begin_snapshot(&mut self, sinks: Vec<Box<dyn SnapshotSink>>, is_resumable: bool) {
        let expired_before =
            if self.held.rules.replica || is_resumable { i64::MIN } else { self.expiry_time() };
        for (shard, sink) in self.held.shards.iter_mut().zip(sinks) {
            shard.begin_snapshot(sink, expired_before);
        }
    }

    /// Saves about `budget_bytes` of each shard in view. Returns whether they are all done.
    pub fn save_some(&mut self, budget_bytes: usize) -> bool {
        self.held
            .shards
            .iter_mut()
            .map(|shard| shard.save_some(budget_bytes))
            .filter(|done| !done)
            .count()
            == 0
    }

    /// Drops the sinks of the shards in view.
    pub fn abandon_snapshot(&mut self) {
        self.held.shards.iter_mut().map(Box::as_mut).for_each(Shard::abandon_snapshot);
    }
}
