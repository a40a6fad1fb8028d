//! Where a thread keeps the turns that it means to take itself.
//!
//! Invariant: any thread may take them all away. So an owner that is slow, or has lost its core,
//! holds up only the queue that it is at.

use super::batch::Share;
use parking_lot::{Mutex, RwLock};
use std::collections::VecDeque;
use std::sync::Arc;

/// A batch's turn at one queue.
pub(super) struct Turn {
    pub queue: usize,
    pub number: u64,
    pub share: Share,
}

#[derive(Default)]
#[repr(align(128))]
pub(super) struct LocalTurns(pub Mutex<VecDeque<Turn>>);

#[derive(Default)]
pub(super) struct AllLocalTurns(RwLock<Vec<Arc<LocalTurns>>>);

impl AllLocalTurns {
    pub fn add(&self) -> Arc<LocalTurns> {
        let local = Arc::default();
        self.0.write().push(Arc::clone(&local));
        local
    }

    /// Takes the turns of every thread that is not looking at its own just now.
    pub fn steal_into(&self, turns: &mut Vec<Turn>) {
        for mut local in self.0.read().iter().filter_map(|local| local.0.try_lock()) {
            turns.extend(local.drain(..));
        }
    }
}
