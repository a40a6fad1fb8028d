//! `daemonize yes`.
//!
//! Invariant: the command returns success only once the server is ready. Until then the server
//! keeps the terminal, so that whoever started it sees why it did not.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;

use parking_lot::Mutex;

/// The parent waits on this for one byte.
static TO_PARENT: Mutex<Option<PipeWriter>> = Mutex::new(None);

/// Returns only in the child. Call it before starting any thread.
#[allow(unsafe_code)]
pub fn fork() -> io::Result<()> {
    let (mut from_child, to_parent) = io::pipe()?;
    // SAFETY: no other thread runs yet, so the child inherits no held lock.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            // SAFETY: it takes no argument, and cannot fail in a new child.
            unsafe { libc::setsid() };
            *TO_PARENT.lock() = Some(to_parent);
            Ok(())
        }
        _ => {
            drop(to_parent);
            std::process::exit(from_child.read_exact(&mut [0]).is_err().into());
        }
    }
}

/// Lets go of the terminal, and has the parent exit with success. Does nothing without one.
#[allow(unsafe_code)]
pub fn release_parent() -> io::Result<()> {
    let Some(mut parent) = TO_PARENT.lock().take() else { return Ok(()) };
    let null = File::options().read(true).write(true).open("/dev/null");
    for (null, standard) in null.iter().flat_map(|null| [(null, 0), (null, 1), (null, 2)]) {
        // SAFETY: both descriptors are open, and the standard one stays so.
        unsafe { libc::dup2(null.as_raw_fd(), standard) };
    }
    parent.write_all(&[0]).and(null.map(drop))
}
