//! The deadlines that a writable replica's own clients have set. Its primary never hears of them, and
//! so never sends the deletions.
//!
//! Invariant: both collections hold the same keys, with the same deadlines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A database and a key.
type Name = (usize, Arc<[u8]>);

#[derive(Default)]
pub(crate) struct OwnDeadlines {
    by_name: BTreeMap<Name, i64>,
    by_time: BTreeSet<(i64, Name)>,
}

impl OwnDeadlines {
    pub fn set(&mut self, db: usize, key: &[u8], deadline: Option<i64>) {
        if deadline.is_none() && self.by_name.is_empty() {
            return;
        }
        let name = (db, Arc::from(key));
        if let Some((name, old)) = self.by_name.remove_entry(&name) {
            self.by_time.remove(&(old, name));
        }
        if let Some(deadline) = deadline {
            self.by_name.insert(name.clone(), deadline);
            self.by_time.insert((deadline, name));
        }
    }

    /// Takes the earliest, if it is before `time`.
    pub fn take_before(&mut self, time: i64) -> Option<(i64, Name)> {
        self.by_time.first().filter(|(deadline, _)| *deadline < time)?;
        self.by_time.pop_first().inspect(|(_, name)| _ = self.by_name.remove(name))
    }

    pub fn forget_db(&mut self, db: usize) {
        let names = (db, Arc::default())..(db + 1, Arc::default());
        for (name, deadline) in self.by_name.extract_if(names, |_, _| true) {
            self.by_time.remove(&(deadline, name));
        }
    }
}
