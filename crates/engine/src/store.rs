//! One database of one shard: a segmented hash table of entries, and the memory behind them.
//!
//! All of the engine's `unsafe` code is here, behind the safe interfaces of [`Table`] and [`Handle`].
#![allow(unsafe_code)]

mod entry;
mod expires;
mod handle;
mod segment;
mod slab;
mod table;

pub use entry::{ACCESS_BITS, Entry, Marks};
pub use handle::{Buffer, Form, Handle};
pub use table::{Place, Table};

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint. It never faults, and every x86-64 processor has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is a hint, and never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, preserves_flags));
    }
}
