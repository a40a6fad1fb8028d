//! One link of the bus: a socket that does not block, and its buffers.

use crate::net::transport::{Link, Received};
use shardwell_cluster::Message;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::sync::Arc;

/// One link gives the others a turn after this much.
const READ_BYTES: usize = 256 << 10;
const KEPT_INPUT_BYTES: usize = 4 << 10;
const SLICES_PER_WRITE: usize = 64;

pub struct Connection {
    pub link: Link,
    pub is_connecting: bool,
    /// The start of a message.
    partial: Vec<u8>,
    queue: VecDeque<Arc<[u8]>>,
    /// How much of the queue's first message has been sent.
    sent_bytes: usize,
    pub unsent_bytes: usize,
}

impl Connection {
    pub fn new(link: Link, is_connecting: bool) -> Self {
        Self {
            link,
            is_connecting,
            partial: Vec::new(),
            queue: VecDeque::new(),
            sent_bytes: 0,
            unsent_bytes: 0,
        }
    }

    /// Reads once, and hands over each whole message. A malformed one ends the link.
    pub fn receive(&mut self, scratch: &mut Vec<u8>, mut handle: impl FnMut(Message)) -> Received {
        scratch.clear();
        let outcome = self.link.receive(scratch, READ_BYTES);
        self.partial.extend_from_slice(scratch);
        let mut rest = &self.partial[..];
        loop {
            match Message::decode(&mut rest) {
                Ok(Some(message)) => handle(message),
                Ok(None) => break,
                Err(error) => {
                    log::info!("Cluster: closing a link, since {error}");
                    return Received::End;
                }
            }
        }
        if let used @ 1.. = self.partial.len() - rest.len() {
            self.partial.drain(..used);
            self.partial.shrink_to(KEPT_INPUT_BYTES);
        }
        outcome
    }

    pub fn enqueue(&mut self, bytes: Arc<[u8]>) {
        self.unsent_bytes += bytes.len();
        self.queue.push_back(bytes);
    }

    /// Sends what the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        match self.send_all() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            outcome => outcome,
        }
    }

    fn send_all(&mut self) -> io::Result<()> {
        if self.is_connecting {
            return Ok(());
        }
        while let Some(first) = self.queue.front() {
            let later = self.queue.iter().take(SLICES_PER_WRITE).skip(1).map(|bytes| &bytes[..]);
            let slices: Vec<_> =
                [&first[self.sent_bytes..]].into_iter().chain(later).map(IoSlice::new).collect();
            let count = self.link.write_vectored(&slices)?;
            if count == 0 {
                return Err(ErrorKind::WouldBlock.into());
            }
            self.unsent_bytes -= count;
            self.sent_bytes += count;
            while let Some(sent) = self.queue.pop_front_if(|first| first.len() <= self.sent_bytes) {
                self.sent_bytes -= sent.len();
            }
        }
        self.link.flush()
    }
}
