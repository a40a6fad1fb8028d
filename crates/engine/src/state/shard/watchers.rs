//! Who watches which of a shard's keys.

use crate::data::key::{Key, KeyMap};
use crate::data::store::Table;
use crate::state::client::Watch;
use std::sync::{Arc, Weak};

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

    pub fn add(&mut self, db: usize, key: Key, watch: &Arc<Watch>) {
        if self.by_key.len() > self.purge_at {
            self.purge();
        }
        let watches = self.by_key.get_or_default(db, key);
        watches.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(watch));
        watches.push(Arc::downgrade(watch));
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
    watches.iter().filter_map(Weak::upgrade).for_each(|watch| watch.spoil());
}
