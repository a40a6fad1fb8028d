//! A connection's WATCH.
//!
//! Invariant: it is spoiled by any change to one of its keys after the WATCH, in the order of
//! commands. EXEC holds their shards, so by then all earlier changes have run and no later one has.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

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
    pub fn spoil(&self) {
        self.spoiled.store(true, Relaxed);
    }

    pub fn note_deadline(&self, deadline: i64) {
        self.deadline.fetch_min(deadline, Relaxed);
    }

    pub fn is_spoiled(&self, now: i64) -> bool {
        self.spoiled.load(Relaxed) || self.deadline.load(Relaxed) < now
    }
}
