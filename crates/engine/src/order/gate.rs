//! Keeps workers out while a barrier changes what planning relies on.
//!
//! Invariant: from the moment `close` returns true until `open`, no other worker is between
//! `enter` and `leave`. So every batch planned under the old rules is stamped before the barrier.

use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Set while its worker is planning. It has a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Presence(AtomicBool);

impl Presence {
    pub fn leave(&self) {
        self.0.store(false, SeqCst);
    }
}

#[derive(Default)]
pub(super) struct Gate {
    closed: AtomicBool,
    workers: Mutex<Vec<Arc<Presence>>>,
}

impl Gate {
    pub(super) fn register(&self) -> Arc<Presence> {
        let (presence, mut workers) = (Arc::<Presence>::default(), self.workers.lock());
        workers.retain(|other| Arc::strong_count(other) > 1);
        workers.push(Arc::clone(&presence));
        presence
    }

    pub(super) fn enter(&self, presence: &Presence) -> bool {
        presence.0.store(true, SeqCst);
        let is_open = !self.closed.load(SeqCst);
        if !is_open {
            presence.leave();
        }
        is_open
    }

    /// Returns false if another barrier has closed it. The wait is short: a worker only reads and
    /// parses, and runs nothing that can take long.
    pub(super) fn close(&self) -> bool {
        if self.closed.swap(true, SeqCst) {
            return false;
        }
        while self.workers.lock().iter().any(|presence| presence.0.load(SeqCst)) {
            std::thread::yield_now();
        }
        true
    }

    pub(super) fn open(&self) {
        self.closed.store(false, SeqCst);
    }
}
