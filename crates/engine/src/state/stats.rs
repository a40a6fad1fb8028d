//! One thread's counters.
//!
//! Invariant: only that thread adds to them, so counting takes no lock and no atomic
//! read-modify-write. Any thread may read them.

use crate::data::error::Error;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Scripts can make up error codes, so only this many are told apart.
const MAX_ERROR_CODES: usize = 128;

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, count: u64) {
        self.0.store(count, Relaxed);
    }

    pub fn reset(&self) {
        self.set(0);
    }
}

#[derive(Default)]
pub struct CommandStats {
    pub calls: Counter,
    pub rejected: Counter,
    pub failed: Counter,
    /// The calls that had to hold several shards at once, and all of them.
    pub held_several: Counter,
    pub held_all: Counter,
    /// The time of all calls. For quick commands it is estimated from a sample.
    pub nanos: Counter,
    /// For a quick command, the count of calls at which the next is timed.
    pub(crate) next_timed: Counter,
}

#[derive(Default)]
#[repr(align(128))]
pub struct Stats {
    /// By command id.
    pub commands: Box<[CommandStats]>,
    pub hits: Counter,
    pub misses: Counter,
    pub expired_keys: Counter,
    pub expired_fields: Counter,
    /// Those of them that the sampler found.
    pub swept_keys: Counter,
    pub swept_fields: Counter,
    pub evicted_keys: Counter,
    /// Values that were compressed, and that were expanded for a command.
    pub compressions: Counter,
    pub expansions: Counter,
    pub compression_nanos: Counter,
    /// Keys with a TTL that a plain SET, GETSET or MSET made permanent.
    pub ttl_overwrites: Counter,
    pub error_replies: Counter,
    pub error_codes: Mutex<BTreeMap<Vec<u8>, u64>>,
    /// Changes to data, for the save rules. It is never reset.
    pub changes: Counter,
}

impl Stats {
    pub(crate) fn new(commands: usize) -> Self {
        Self {
            commands: (0..commands).map(|_| CommandStats::default()).collect(),
            ..Self::default()
        }
    }

    /// Counts an error reply.
    #[cold]
    pub fn error(&self, error: &Error) {
        self.error_replies.add(1);
        let mut codes = self.error_codes.lock();
        let code = Some(error.code())
            .filter(|code| code.len() < error.as_bytes().len().min(33))
            .unwrap_or(b"ERR");
        if let Some(count) = codes.get_mut(code) {
            *count += 1;
        } else if codes.len() < MAX_ERROR_CODES {
            codes.insert(code.to_vec(), 1);
        }
    }

    /// Counts a command that was refused before it ran.
    pub fn reject(&self, command_id: Option<usize>, error: &Error) {
        self.error(error);
        if let Some(id) = command_id {
            self.commands[id].rejected.add(1);
        }
    }

    /// For CONFIG RESETSTAT, which is a barrier, so that no thread is counting.
    pub fn reset(&self) {
        let of_commands = self.commands.iter().flat_map(|of| {
            [
                &of.calls,
                &of.rejected,
                &of.failed,
                &of.held_several,
                &of.held_all,
                &of.nanos,
                &of.next_timed,
            ]
        });
        let expiry =
            [&self.expired_keys, &self.expired_fields, &self.evicted_keys, &self.ttl_overwrites];
        of_commands
            .chain(expiry)
            .chain([&self.hits, &self.misses, &self.error_replies])
            .chain([&self.swept_keys, &self.swept_fields])
            .chain([&self.compressions, &self.expansions, &self.compression_nanos])
            .for_each(Counter::reset);
        self.error_codes.lock().clear();
    }
}
