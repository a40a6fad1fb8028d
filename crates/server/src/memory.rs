//! The allocator, and the thread that frees large values.
#![allow(unsafe_code)]

use crate::threads::spawn;
use crossbeam_channel::Sender;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

pub fn configure_allocator(allows_huge_pages: bool) {
    // SAFETY: options may be set at any time.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, 100) };
    // The first touch of a huge page can hold up a loop for milliseconds.
    if !allows_huge_pages {
        let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
        // SAFETY: it only sets a flag of this process. A kernel without huge pages may refuse.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, on, unused, unused, unused) };
    }
}

/// Gives this thread's unused pages back to the system. The allocator would otherwise do so only
/// when the thread next needs memory.
pub fn release_unused() {
    // SAFETY: it frees only what is not in use.
    unsafe { libmimalloc_sys::mi_collect(true) };
}

/// Freeing that takes this long has freed much.
const LONG_JOB: Duration = Duration::from_millis(1);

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
        spawn("janitor", move || {
            for item in bin {
                let began = Instant::now();
                drop(item);
                // Or a loop would give it all back to the system, on its next allocation.
                if began.elapsed() > LONG_JOB {
                    release_unused();
                }
                counts[1].fetch_add(1, Relaxed);
            }
        })?;
        Ok(lazy_free)
    }

    pub fn dispose(&self, item: Box<dyn Send>) {
        self.counts[0].fetch_add(1, Relaxed);
        self.garbage.send(item).expect("the janitor never stops");
    }

    pub fn freed(&self) -> u64 {
        self.counts[1].load(Relaxed)
    }

    pub fn pending(&self) -> u64 {
        self.counts[0].load(Relaxed).saturating_sub(self.freed())
    }
}
