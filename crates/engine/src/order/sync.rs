//! What the hand-off between threads is built from. The model checker in `loom/` puts its own in their place.

pub use crossbeam_channel::{Receiver, Sender, unbounded};
pub use parking_lot::{Mutex, MutexGuard};
pub use std::sync::atomic::{AtomicU64, fence};
