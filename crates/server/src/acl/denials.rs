//! The record of refused commands and logins, for ACL LOG and INFO.

use std::collections::VecDeque;

use parking_lot::Mutex;

/// A repeat is counted with an earlier entry if that is among the newest, and recent.
const GROUPED_ENTRIES: usize = 10;
const GROUPED_MS: i64 = 60_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Auth,
    Command,
    Key,
    Channel,
    TlsCert,
    Database,
}

impl Reason {
    pub fn name(self) -> &'static str {
        ["auth", "command", "key", "channel", "tls-cert", "database"][self as usize]
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Attempt {
    pub reason: Reason,
    /// `toplevel`, `multi` or `lua`.
    pub context: &'static str,
    /// The command, key, channel or database.
    pub object: Vec<u8>,
    pub user_name: Vec<u8>,
}

#[derive(Clone)]
pub struct Entry {
    pub attempt: Attempt,
    pub id: usize,
    pub count: usize,
    /// The CLIENT LIST row of the last client that made the attempt.
    pub client_info: Vec<u8>,
    pub created_ms: i64,
    pub updated_ms: i64,
}

#[derive(Default)]
pub struct Denials(Mutex<Record>);

#[derive(Default)]
struct Record {
    /// Newest first.
    entries: VecDeque<Entry>,
    next_id: usize,
    totals: [u64; 6],
}

impl Denials {
    pub fn record(&self, attempt: Attempt, client_info: Vec<u8>, now_ms: i64, max_entries: usize) {
        let record = &mut *self.0.lock();
        record.totals[attempt.reason as usize] += 1;
        let is_repeat =
            |old: &Entry| old.attempt == attempt && (now_ms - old.updated_ms).abs() <= GROUPED_MS;
        let earlier = record.entries.iter().take(GROUPED_ENTRIES).position(is_repeat);
        let entry = match earlier.and_then(|at| record.entries.remove(at)) {
            Some(old) => Entry { count: old.count + 1, client_info, updated_ms: now_ms, ..old },
            None => {
                let id = record.next_id;
                record.next_id += 1;
                Entry { attempt, id, count: 1, client_info, created_ms: now_ms, updated_ms: now_ms }
            }
        };
        record.entries.push_front(entry);
        record.entries.truncate(max_entries);
    }

    pub fn newest(&self, count: usize) -> Vec<Entry> {
        self.0.lock().entries.iter().take(count).cloned().collect()
    }

    pub fn clear(&self) {
        self.0.lock().entries.clear();
    }

    /// How often access was denied for this reason, since the statistics were reset.
    pub fn total(&self, reason: Reason) -> u64 {
        self.0.lock().totals[reason as usize]
    }

    pub fn reset_totals(&self) {
        self.0.lock().totals = Default::default();
    }
}
