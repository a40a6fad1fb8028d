//! Where a thread keeps the parcels that it means to run itself.
//!
//! Invariant: any thread may empty any pocket. So an owner that is slow, or has lost its core, holds
//! up only the station that it is at.

use super::station::Parcel;
use parking_lot::{Mutex, RwLock};
use std::collections::VecDeque;
use std::sync::Arc;

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Pocket(pub Mutex<VecDeque<Parcel>>);

#[derive(Default)]
pub(crate) struct Pockets(RwLock<Vec<Arc<Pocket>>>);

impl Pockets {
    pub(super) fn add(&self) -> Arc<Pocket> {
        let pocket = Arc::default();
        self.0.write().push(Arc::clone(&pocket));
        pocket
    }

    /// Empties every pocket that no thread has its hand in.
    pub(super) fn empty_into(&self, parcels: &mut Vec<Parcel>) {
        for mut pocket in self.0.read().iter().filter_map(|pocket| pocket.0.try_lock()) {
            parcels.extend(pocket.drain(..));
        }
    }
}
