//! Reads from many sockets, or writes to them, in one system call.
//!
//! Invariant: nothing is in the kernel's hands between calls. No operation waits for its socket,
//! and all have completed before their results are returned.
//!
//! Entering the kernel can cost as much as several commands, and evicts their code from the caches.
#![allow(unsafe_code)]

use io_uring::{IoUring, opcode, squeue, types::Fd};
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;

/// The most sockets in one call.
pub const MAX_SOCKETS: usize = 32;
/// The most that is read from one socket: more costs more to copy than a call of its own. It is no
/// power of two, so that the buffers' first lines do not compete for one place in the cache.
pub const READ_BYTES: usize = (3 << 10) + 320;

pub struct Ring {
    queues: IoUring,
    buffers: Box<[u8]>,
    results: [i32; MAX_SOCKETS],
}

impl Ring {
    /// Fails before Linux 5.7, and where io_uring is forbidden, as in most containers.
    pub fn new() -> io::Result<Self> {
        let queues = IoUring::new(MAX_SOCKETS as u32)?;
        if !queues.params().is_feature_fast_poll() {
            return Err(ErrorKind::Unsupported.into());
        }
        queues.submit()?;
        let buffers = vec![0; MAX_SOCKETS * READ_BYTES].into();
        Ok(Self { queues, buffers, results: [0; MAX_SOCKETS] })
    }

    /// What each socket had, up to [`READ_BYTES`].
    pub fn receive(
        &mut self,
        sockets: impl Iterator<Item = RawFd>,
    ) -> impl Iterator<Item = io::Result<&[u8]>> {
        let reads = sockets.zip(self.buffers.chunks_mut(READ_BYTES)).map(|(socket, buffer)| {
            let read = opcode::Recv::new(Fd(socket), buffer.as_mut_ptr(), READ_BYTES as u32);
            read.flags(libc::MSG_DONTWAIT).build()
        });
        // SAFETY: each read has a buffer of its own, which is borrowed for the whole call.
        let results = unsafe { complete(&mut self.queues, reads, &mut self.results) };
        let buffers = self.buffers.chunks(READ_BYTES);
        results.iter().zip(buffers).map(|(result, buffer)| Ok(&buffer[..outcome(result)?]))
    }

    /// How many of its bytes each socket took.
    pub fn send<'a>(
        &mut self,
        writes: impl Iterator<Item = (RawFd, &'a [u8])>,
    ) -> impl Iterator<Item = io::Result<usize>> {
        let writes = writes.map(|(socket, bytes)| {
            let write = opcode::Send::new(Fd(socket), bytes.as_ptr(), bytes.len() as u32);
            write.flags(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL).build()
        });
        // SAFETY: the bytes are borrowed for the whole call.
        unsafe { complete(&mut self.queues, writes, &mut self.results) }.iter().map(outcome)
    }
}

/// Runs at most [`MAX_SOCKETS`] operations, and gives their results in the same order.
///
/// # Safety
/// The memory that they point to must stay valid until this returns.
unsafe fn complete<'a>(
    queues: &mut IoUring,
    operations: impl Iterator<Item = squeue::Entry>,
    results: &'a mut [i32],
) -> &'a [i32] {
    let (mut submission, mut count) = (queues.submission(), 0);
    for operation in operations {
        // SAFETY: the caller vouches for the memory, and the loop below waits for every operation.
        unsafe { submission.push(&operation.user_data(count as u64)) }.expect("the ring has room");
        count += 1;
    }
    drop(submission);

    let mut left = count;
    while left > 0 {
        // A signal or a shortage of kernel memory leaves the rest in the queue.
        if let Err(error) = queues.submit_and_wait(left) {
            let is_passing = matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock);
            assert!(is_passing, "io_uring failed: {error}");
        }
        for completion in queues.completion() {
            results[completion.user_data() as usize] = completion.result();
            left -= 1;
        }
    }
    &results[..count]
}

fn outcome(result: &i32) -> io::Result<usize> {
    usize::try_from(*result).map_err(|_| io::Error::from_raw_os_error(-result))
}
