//! Runs work on two pinned threads, and measures how far apart their cores are.
//!
//! Cores that share no cache take several times longer to hand each other a cache line. A virtual
//! machine's cores may change between the two kinds from one second to the next.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

const HANDOVERS: u64 = 400;

#[derive(Default)]
#[repr(align(128))]
pub struct Baton(AtomicU64);

impl Baton {
    /// Both threads call this, as `side` 0 and 1. Returns the nanoseconds for one handover.
    pub fn pass(&self, side: usize) -> f64 {
        let take_turn = || {
            while self.0.load(SeqCst) % 2 != side as u64 {}
            self.0.fetch_add(1, SeqCst);
        };
        // Once these are over, both threads are running.
        (0..2).for_each(|_| take_turn());
        let began = Instant::now();
        (0..HANDOVERS / 2).for_each(|_| take_turn());
        began.elapsed().as_nanos() as f64 / HANDOVERS as f64
    }
}

/// Runs `work` for each item, on a core of its own.
pub fn on_each<T: Send, R: Send>(
    items: &mut [T],
    work: impl Fn(usize, &mut T) -> R + Sync,
) -> Vec<R> {
    let (cores, work) = (core_affinity::get_core_ids().unwrap_or_default(), &work);
    assert!(cores.len() >= items.len(), "this benchmark needs two cores");
    std::thread::scope(|scope| {
        let threads = items.iter_mut().zip(cores).enumerate().map(|(side, (item, core))| {
            scope.spawn(move || {
                core_affinity::set_for_current(core);
                work(side, item)
            })
        });
        let threads: Vec<_> = threads.collect();
        threads.into_iter().map(|thread| thread.join().expect("no thread panics")).collect()
    })
}
