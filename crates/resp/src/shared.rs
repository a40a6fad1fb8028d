//! Strings that requests, the keyspace and replies pass on without copying them.
//!
//! Invariant: a string is a range of its buffer, and nothing outside that range is ever sent.

use std::ops::{Deref, Range};
use std::sync::Arc;

pub type Shared = Arc<Excerpt>;

/// Shorter strings are cheaper to copy than to share.
pub const SHARED_FROM_BYTES: usize = 12 << 10;

/// The room to leave in front of a long string. Its buffer starts on a page, and so does the
/// kernel's, which gets the string just behind a short header. AMD's Zen 3 and 4 copy many times
/// slower to a target that lies up to 32 bytes further into its page than the source.
pub const LEAD_BYTES: usize = 256;

/// A string, and the buffer that it lies in.
#[derive(Clone, Debug, Default)]
pub struct Excerpt {
    buffer: Vec<u8>,
    /// The number of other bytes in front of it, and behind it.
    lead: u32,
    tail: u32,
}

impl Excerpt {
    /// The buffer must be under 4 GiB.
    pub fn new(buffer: Vec<u8>, range: Range<usize>) -> Self {
        Self { lead: range.start as u32, tail: (buffer.len() - range.end) as u32, buffer }
    }

    /// A copy that is quick to send: see [`LEAD_BYTES`].
    pub fn copy_of(bytes: &[u8]) -> Self {
        Self { buffer: [&[0; LEAD_BYTES], bytes].concat(), lead: LEAD_BYTES as u32, tail: 0 }
    }

    pub fn buffer(&self) -> &Vec<u8> {
        &self.buffer
    }

    /// The string alone. The first call moves it to the front of its buffer.
    pub fn to_mut(&mut self) -> &mut Vec<u8> {
        self.buffer.truncate(self.buffer.len() - std::mem::take(&mut self.tail) as usize);
        self.buffer.drain(..std::mem::take(&mut self.lead) as usize);
        &mut self.buffer
    }
}

impl From<Vec<u8>> for Excerpt {
    fn from(buffer: Vec<u8>) -> Self {
        Self { buffer, lead: 0, tail: 0 }
    }
}

impl Deref for Excerpt {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[self.lead as usize..self.buffer.len() - self.tail as usize]
    }
}
