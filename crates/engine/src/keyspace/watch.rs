//! WATCH.
//!
//! Invariant: a watch is spoiled by any change to one of its keys after the WATCH, in the order of
//! commands. EXEC borrows every shard, so by then all earlier changes have run and no later one has.

use super::Keyspace;
use super::lookup::Purpose;
use crate::data::key::{Key, KeyMap};
use crate::data::store::Table;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// The keys that a connection watches for one transaction. Dropping it ends the watching.
pub(crate) struct Watch {
    spoiled: AtomicBool,
    /// The earliest deadline among the keys: a key that expires has changed, even if nobody looked.
    deadline: AtomicI64,
}

impl Default for Watch {
    fn default() -> Self {
        Self { spoiled: false.into(), deadline: i64::MAX.into() }
    }
}

impl Watch {
    pub fn is_spoiled(&self, now: i64) -> bool {
        self.spoiled.load(Relaxed) || self.deadline.load(Relaxed) < now
    }
}

/// The watches on one shard's keys.
#[derive(Default)]
pub(crate) struct Watchers {
    by_key: KeyMap<Vec<Weak<Watch>>>,
    /// The size at which ended watches are next cleared out.
    purge_at: usize,
}

impl Watchers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }
    #[inline]
    pub fn touch(&mut self, db: usize, key: Key) {
        if !self.by_key.is_empty() {
            spoil(&self.by_key.remove(db, key).unwrap_or_default());
        }
    }

    /// Spoils the watches on those keys of `db` that `table` holds and that have not expired.
    pub fn touch_all(&self, db: usize, table: &Table, now: i64) {
        let is_live = |key: Key| {
            let deadline = table.find(key).map(|place| table.entry(place).deadline());
            deadline.is_some_and(|deadline| deadline.is_none_or(|deadline| deadline >= now))
        };
        let present =
            self.by_key.iter().filter(|(watched_db, key, _)| *watched_db == db && is_live(*key));
        present.for_each(|(_, _, watches)| spoil(watches));
    }

    pub fn purge(&mut self) {
        self.by_key.retain(|watches| {
            watches.retain(|watch| watch.strong_count() > 0);
            !watches.is_empty()
        });
        self.purge_at = self.by_key.len() * 2 + 1024;
    }

    /// The keys with a watch that has not ended.
    pub fn keys(&self) -> usize {
        self.by_key
            .iter()
            .filter(|(_, _, watches)| watches.iter().any(|watch| watch.strong_count() > 0))
            .count()
    }

    pub fn is_small(&self) -> bool {
        self.by_key.len() < 1024
    }
}

fn spoil(watches: &[Weak<Watch>]) {
    watches.iter().filter_map(Weak::upgrade).for_each(|watch| watch.spoiled.store(true, Relaxed));
}

impl Keyspace<'_> {
    pub(crate) fn watch(&mut self, key: Key) {
        let (db, Some(watch)) = (self.mode.db(), &self.context.watch) else { return };
        if let Some(deadline) = self
            .locate(key, Purpose::Read)
            .and_then(|place| self.table(key).entry(place).deadline())
        {
            watch.deadline.fetch_min(deadline, Relaxed);
        }
        let watchers = &mut self.shard(key).watchers;
        if watchers.by_key.len() > watchers.purge_at {
            watchers.purge();
        }
        let watches = watchers.by_key.get_or_default(db, key);
        watches.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(watch));
        watches.push(Arc::downgrade(watch));
    }
}
