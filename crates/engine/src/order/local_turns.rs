//! Where a thread keeps the parcels that it means to run itself.
//!
//! Invariant: any thread may empty any pocket. So an owner that is slow, or has lost its core, holds
//! up only the queue that it is at.

use super::turn_queue::Turn;
use parking_lot::{Mutex, RwLock};
use std::collections::VecDeque;
use std::sync::Arc;

#[derive(Default)]
#[repr(align(128))]
pub(super) struct LocalTurns(pub Mutex<VecDeque<Turn>>);

#[derive(Default)]
pub(crate) struct AllLocalTurns(RwLock<Vec<Arc<LocalTurns>>>);

impl AllLocalTurns {
    pub(super) fn add(&self) -> Arc<LocalTurns> {
        let pocket = Arc::default();
        self.0.write().push(Arc::clone(&pocket));
        pocket
    }

    /// Empties every pocket that no thread has its hand in.
    pub(super) fn empty_into(&self, parcels: &mut Vec<Turn>) {
        for mut pocket in self.0.read().iter().filter_map(|pocket| pocket.0.try_lock()) {
            parcels.extend(pocket.drain(..));
        }
    }
}
