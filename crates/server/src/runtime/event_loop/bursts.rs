//! Gathers the short reads and writes of several connections into one system call each.
//!
//! Invariant: a connection with a staged reply is left alone until that is sent, which happens
//! before the loop next runs a part or waits.

use super::EventLoop;
use crate::net::transport::{MAX_SOCKETS, READ_BYTES, Ring};
use std::ops::Range;
use std::os::fd::RawFd;

/// With fewer sockets than this, a call for each is as cheap.
const MIN_SOCKETS: usize = 2;
/// A longer reply costs more to copy than a call of its own.
const MAX_STAGED_BYTES: usize = 8 << 10;

pub struct Bursts {
    ring: Ring,
    reads: Vec<(usize, RawFd)>,
    staged: Vec<(usize, RawFd, Range<usize>)>,
    staged_bytes: Vec<u8>,
}

impl Bursts {
    pub fn new(ring: Ring) -> Self {
        Self { ring, reads: Vec::new(), staged: Vec::new(), staged_bytes: Vec::new() }
    }

    /// Keeps a reply for [`EventLoop::send_staged`], if it is short enough and there is room.
    pub fn stage(&mut self, token: usize, socket: RawFd, bytes: &[u8]) -> bool {
        let fits = (1..=MAX_STAGED_BYTES).contains(&bytes.len()) && self.staged.len() < MAX_SOCKETS;
        if fits {
            let start = self.staged_bytes.len();
            self.staged_bytes.extend_from_slice(bytes);
            self.staged.push((token, socket, start..self.staged_bytes.len()));
        }
        fits
    }
}

impl EventLoop {
    /// Reads for the first connections in the queue of those that are ready, at most `most`.
    /// Returns how many of the queue it has seen to.
    pub(super) fn read_ahead(&mut self, most: usize) -> usize {
        let Some(bursts) = self.bursts.as_mut().filter(|_| most >= MIN_SOCKETS) else {
            return most;
        };
        let count = most.min(MAX_SOCKETS);
        bursts.reads.extend(self.ready.iter().take(count).filter_map(|token| {
            let connection = self.slots.get_mut(*token)?;
            let socket = connection.link.plain_fd()?;
            (connection.may_plan() && connection.input.begin_short_read(READ_BYTES))
                .then_some((*token, socket))
        }));
        let received = bursts.ring.receive(bursts.reads.iter().map(|(_, socket)| *socket));
        for ((token, _), bytes) in bursts.reads.iter().zip(received) {
            let connection = self.slots.get_mut(*token).expect("it was there before the call");
            connection.input.end_short_read(bytes, READ_BYTES);
        }
        bursts.reads.clear();
        count
    }

    pub(super) fn send_staged(&mut self) {
        let Some(bursts) = self.bursts.as_mut().filter(|bursts| !bursts.staged.is_empty()) else {
            return;
        };
        let (mut staged, bytes) = (std::mem::take(&mut bursts.staged), &bursts.staged_bytes);
        // A limit may have closed one meanwhile, and its descriptor may be another's by now.
        staged.retain(|(token, ..)| self.slots.get_mut(*token).is_some());
        let burst = if staged.len() >= MIN_SOCKETS { &staged[..] } else { &[] };
        let writes = burst.iter().map(|(_, socket, range)| (*socket, &bytes[range.clone()]));
        let mut sent = bursts.ring.send(writes);
        for (token, _, range) in &staged {
            let connection = self.slots.get_mut(*token).expect("it was there before the call");
            let count = sent.next().and_then(|sent| connection.output.account(sent)).unwrap_or(0);
            connection.output.send_bytes(&mut connection.link, &bytes[range.clone()][count..]);
            connection.is_staged = false;
        }
        drop(sent);
        bursts.staged_bytes.clear();
        staged.drain(..).for_each(|(token, ..)| self.attend(token));
        if let Some(bursts) = &mut self.bursts {
            bursts.staged = staged;
        }
    }
}
