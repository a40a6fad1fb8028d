//! The thread that frees large values, and gives freed memory back to the system.

use crate::observe::allocator::release_unused;
use crate::observe::threads::spawn;
use crossbeam_channel::{RecvTimeoutError, Sender};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Freeing that takes this long has freed much.
const LONG_JOB: Duration = Duration::from_millis(1);
const RELEASE_INTERVAL: Duration = Duration::from_millis(100);

pub struct LazyFree {
    garbage: Sender<Box<dyn Send>>,
    /// The number of values handed over, and of those freed.
    counts: Arc<[AtomicU64; 2]>,
}

impl LazyFree {
    pub fn start() -> std::io::Result<Self> {
        let (garbage, bin) = crossbeam_channel::unbounded::<Box<dyn Send>>();
        let lazy_free = Self { garbage, counts: Arc::default() };
        let counts = Arc::clone(&lazy_free.counts);
        spawn("lazy-free", move || {
            let mut release_at = Instant::now();
            loop {
                let (item, began) = (bin.recv_deadline(release_at), Instant::now());
                let has_freed = match item.map(drop) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    outcome => outcome.is_ok(),
                };
                if began >= release_at || began.elapsed() > LONG_JOB {
                    release_unused();
                    release_at = Instant::now() + RELEASE_INTERVAL;
                }
                counts[1].fetch_add(has_freed.into(), Relaxed);
            }
        })?;
        Ok(lazy_free)
    }

    pub fn dispose(&self, item: Box<dyn Send>) {
        self.counts[0].fetch_add(1, Relaxed);
        self.garbage.send(item).expect("its thread never stops");
    }

    pub fn freed(&self) -> u64 {
        self.counts[1].load(Relaxed)
    }

    pub fn pending(&self) -> u64 {
        self.counts[0].load(Relaxed).saturating_sub(self.freed())
    }
}
