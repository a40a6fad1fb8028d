//! No step's work grows with the size of a value. Work is counted as the allocator sees it.
#![allow(unsafe_code)]

#[path = "../../benches/pauses/scenes.rs"]
mod scenes;

use scenes::{EVENTS, Plan, SUBJECTS, largest_steps};
use shardwell_engine::{Limits, Policy, Rules};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    /// One for each call of the allocator, and for each 64 bytes that it hands out.
    static WORK: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        WORK.set(WORK.get() + 1 + layout.size() as u64 / 64);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        WORK.set(WORK.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(start, layout) }
    }

    /// A buffer that is reserved ahead, or grows by doubling, is paid for as it is filled.
    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        WORK.set(WORK.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.realloc(start, layout, size) }
    }
}

#[test]
fn a_value_four_times_as_large_takes_no_larger_steps_to_save_evict_delete_or_expire() {
    let limits =
        Limits { list_max_listpack_size: 8, stream_node_max_entries: 8, ..Limits::default() };
    let plan = |elements| Plan {
        elements,
        value: "a-value-that-is-long-enough-to-make-these-few-large",
        rules: Rules { policy: Policy::AllKeysS3Fifo, limits, ..Rules::default() },
        adds: 100,
        changes: 1,
        snapshot_slice_bytes: 4 << 10,
        upkeep_slice_nanos: 0,
        copies: false,
        meter: || WORK.get(),
        after_freeing: || (),
    };
    for subject in SUBJECTS {
        let [small, large] = [1500, 6000].map(|elements| largest_steps(subject, &plan(elements)));
        for (event, name) in EVENTS.into_iter().enumerate().skip(1) {
            let (small, large) = (small[event], large[event]);
            assert!(large < 2 * small + 300, "{name} of {}: {small}, then {large}", subject.name);
        }
    }
}
