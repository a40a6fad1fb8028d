//! The allocator.
#![allow(unsafe_code)]

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// The allocator would give memory back from within whichever call finds it due, which can take a
/// loop 10 ms. So it is never due, and [`release_unused`] is called instead.
const NEVER_MS: libc::c_long = 1 << 30;

pub fn configure(allows_huge_pages: bool) {
    // SAFETY: options may be set at any time.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, NEVER_MS) };
    // zstd trains in 10 MB from the C library, which would otherwise keep that once it has been freed.
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a threshold.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10)
    };
    // The first touch of a huge page can hold up a loop for milliseconds.
    if !allows_huge_pages {
        let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
        // SAFETY: it only sets a flag of this process. A kernel without huge pages may refuse.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, on, unused, unused, unused) };
    }
}

/// Gives this thread's unused pages back to the system, and those that other threads have let go of.
pub fn release_unused() {
    // SAFETY: it frees only what is not in use.
    unsafe { libmimalloc_sys::mi_collect(true) };
}
