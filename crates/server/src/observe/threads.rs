//! Starts threads, under the names that `top` and debuggers show.
//!
//! Invariant: a new thread may run on all of the process's cores, even if a pinned loop starts it.

/// Any thread may end up running a script, and Lua's deepest nesting takes about 2 MiB.
const STACK_BYTES: usize = 8 << 20;

pub fn spawn(name: impl Into<String>, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    let unpinned_work = || {
        unpin();
        work();
    };
    thread.spawn(unpinned_work).map(drop)
}

/// Takes the cores of the main thread, which is never pinned. A refusal costs only speed.
#[allow(unsafe_code)]
fn unpin() {
    // SAFETY: all zeros is an empty set, and both calls are given a live set and its size.
    unsafe {
        let (mut cores, size) = (std::mem::zeroed(), size_of::<libc::cpu_set_t>());
        if libc::sched_getaffinity(libc::getpid(), size, &mut cores) == 0 {
            libc::sched_setaffinity(0, size, &cores);
        }
    }
}
