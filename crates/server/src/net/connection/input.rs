//! Requests that have arrived, but are not in a batch yet.
//!
//! Invariant: memory follows the bytes that have arrived. A length that was only declared reserves
//! three times as much at most, or one read's worth.

use crate::net::transport::{Link, Received};
use shardwell_resp::{Framer, LEAD_BYTES, RequestLimits};
use std::io;
use std::ops::Range;

/// How much one connection adds to a batch, unless a single request is longer.
const WINDOW_BYTES: usize = 64 << 10;
/// A shorter leftover is put in front of the next read, and parsed again.
const SHORT_BYTES: usize = 16 << 10;
/// Room for what follows a long argument. A read that leaves some of it shows the socket to be empty.
const SPARE_BYTES: usize = 1 << 10;
/// The most that one read takes, so that a flood cannot starve other connections.
const MAX_READ_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct Input {
    /// The leftover is `buffer[start..]`.
    buffer: Vec<u8>,
    start: usize,
    framer: Framer,
    /// Whether the leftover may hold a whole request.
    has_request: bool,
    is_readable: bool,
    /// Whether the peer has shut its side, so that a short read is not the last.
    is_hung_up: bool,
    has_ended: bool,
    /// What has been read since the loop last asked.
    received_bytes: usize,
    last_read_bytes: usize,
}

/// Where in a batch a connection's requests were put.
pub struct Window {
    pub range: Range<usize>,
    /// Whether the bytes are a copy, and still in the leftover too.
    is_copy: bool,
}

impl Input {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// Whether a long request is arriving. An empty batch can take its buffer instead of a copy.
    #[inline]
    pub fn wants_own_batch(&self) -> bool {
        self.bytes() >= SHORT_BYTES && !self.has_request
    }

    #[inline]
    pub fn is_readable(&self) -> bool {
        self.is_readable
    }

    #[inline]
    pub fn has_request(&self) -> bool {
        self.has_request
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    #[inline]
    pub fn signal(&mut self, is_hung_up: bool) {
        self.is_readable = !self.has_ended;
        self.is_hung_up |= is_hung_up;
    }

    #[inline]
    pub fn take_received_bytes(&mut self) -> usize {
        std::mem::take(&mut self.received_bytes)
    }

    pub fn into_leftover(mut self) -> Vec<u8> {
        self.buffer.split_off(self.start)
    }

    #[inline]
    fn receive(&mut self, link: &mut Link, buffer: &mut Vec<u8>, most: usize) {
        let before = buffer.len();
        let received = link.receive(buffer, most);
        self.note(received, buffer.len() - before);
    }

    #[inline]
    fn note(&mut self, received: Received, count: usize) {
        (self.received_bytes, self.last_read_bytes) = (self.received_bytes + count, count);
        self.has_ended = received == Received::End;
        self.is_readable =
            received == Received::Some || received == Received::All && self.is_hung_up && count > 0;
    }

    /// Whether a read is due that will probably bring less than `most`. If so, the caller must make
    /// it, and call [`Input::end_short_read`].
    #[inline]
    pub fn begin_short_read(&mut self, most: usize) -> bool {
        self.bytes() == 0 && self.last_read_bytes < most && std::mem::take(&mut self.is_readable)
    }

    #[inline]
    pub fn end_short_read(&mut self, bytes: io::Result<&[u8]>, most: usize) {
        self.buffer.extend_from_slice(bytes.as_deref().unwrap_or_default());
        self.has_request = self.bytes() > 0;
        self.note(Received::of(bytes.map(<[u8]>::len), most), self.bytes());
    }

    /// Reads from the socket into the leftover.
    pub fn absorb(&mut self, link: &mut Link) {
        let mut buffer = std::mem::take(&mut self.buffer);
        if self.start > buffer.len() / 2 {
            buffer.drain(..std::mem::take(&mut self.start));
        }
        let (before, spare) = (buffer.len(), buffer.capacity() - buffer.len());
        let most = if spare >= SPARE_BYTES { spare } else { (before * 4).max(SHORT_BYTES) };
        self.receive(link, &mut buffer, most.min(MAX_READ_BYTES));
        self.has_request |= buffer.len() > before;
        if buffer.len() > self.start {
            self.buffer = buffer;
        } else {
            self.start = 0;
        }
    }

    /// Adds the next requests to a batch's input. Afterwards call [`Input::consume`].
    #[inline]
    pub fn fill(&mut self, link: &mut Link, batch: &mut Vec<u8>, limits: RequestLimits) -> Window {
        let first = batch.len();
        if self.bytes() >= SHORT_BYTES {
            return self.fill_from_leftover(link, batch, limits);
        }
        if self.bytes() > 0 {
            batch.extend_from_slice(&self.buffer[self.start..]);
            self.clear();
        }
        if self.is_readable {
            self.receive(link, batch, WINDOW_BYTES);
            // A request that is nearly there is read on where it lies, so that it need not be moved.
            let mut framer = Framer::default();
            if self.is_readable
                && framer.advance(&batch[first..], limits) == Ok(None)
                && framer.arriving(&batch[first..], limits).end < 2 * WINDOW_BYTES
            {
                self.receive(link, batch, WINDOW_BYTES);
                self.last_read_bytes = batch.len() - first;
            }
        }
        Window { range: first..batch.len(), is_copy: false }
    }

    fn fill_from_leftover(
        &mut self,
        link: &mut Link,
        batch: &mut Vec<u8>,
        limits: RequestLimits,
    ) -> Window {
        let mut framed = self.framer.advance(&self.buffer[self.start..], limits);
        if framed == Ok(None) && self.is_readable {
            self.make_room(self.framer.arriving(&self.buffer[self.start..], limits));
            self.absorb(link);
            framed = self.framer.advance(&self.buffer[self.start..], limits);
        }
        let (first, available) = (batch.len(), self.bytes());
        let len = match framed {
            Ok(None) => 0,
            Ok(Some(len)) => len.max(WINDOW_BYTES.min(available)),
            // The planner finds the same error, and answers it.
            Err(_) => available,
        };
        if first == 0 && len >= WINDOW_BYTES && len > available - len {
            // A long request takes its buffer along instead of being copied.
            std::mem::swap(batch, &mut self.buffer);
            let range = self.start..batch.len();
            self.clear();
            return Window { range, is_copy: false };
        }
        batch.extend_from_slice(&self.buffer[self.start..][..len]);
        Window { range: first..first + len, is_copy: true }
    }

    /// Grows the leftover towards the end of an argument, and no further if that is most of the
    /// request: the keyspace may then keep the buffer as it is.
    fn make_room(&mut self, argument: Range<usize>) {
        let (arrived, missing) = (self.bytes(), argument.end - self.bytes());
        if self.buffer.capacity() - self.buffer.len() < missing.min(MAX_READ_BYTES) + SPARE_BYTES {
            let room = missing.min((3 * arrived).max(MAX_READ_BYTES)).max(argument.start);
            let mut buffer = Vec::with_capacity(LEAD_BYTES + arrived + room + SPARE_BYTES);
            buffer.resize(LEAD_BYTES, 0);
            buffer.extend_from_slice(&self.buffer[self.start..]);
            (self.buffer, self.start) = (buffer, LEAD_BYTES);
        }
    }

    /// Keeps what the planner did not take: the window from `end` on. `is_drained` says that no
    /// whole request is among that.
    #[inline]
    pub fn consume(&mut self, batch: &[u8], window: Window, end: usize, is_drained: bool) {
        let rest = end..window.range.end;
        if window.is_copy {
            self.start += end - window.range.start;
            self.has_request = self.bytes() > 0
                && !window.range.is_empty()
                && (!is_drained || self.bytes() > rest.len());
            if self.bytes() == 0 {
                self.clear();
            }
        } else {
            self.has_request = !is_drained && !rest.is_empty();
            if !rest.is_empty() {
                self.buffer = batch[rest].to_vec();
            }
        }
    }

    fn clear(&mut self) {
        (self.buffer, self.start, self.framer) = (Vec::new(), 0, Framer::default());
    }
}
