//! The id of a stream entry.

use std::ops::Deref;

/// A time in milliseconds and a sequence number within it, written `ms-seq`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId {
    pub ms: u64,
    pub seq: u64,
}

impl StreamId {
    /// No entry has this id.
    pub const MIN: Self = Self::new(0, 0);
    pub const MAX: Self = Self::new(u64::MAX, u64::MAX);

    pub const fn new(ms: u64, seq: u64) -> Self {
        Self { ms, seq }
    }

    pub fn next(self) -> Option<Self> {
        u128::from(self).checked_add(1).map(Self::from)
    }

    pub fn previous(self) -> Option<Self> {
        u128::from(self).checked_sub(1).map(Self::from)
    }

    /// The `ms-seq` form, without allocating.
    pub fn text(self) -> IdText {
        let mut text = IdText { bytes: [b'-'; _], len: 0 };
        text.push(self.ms);
        text.len += 1;
        text.push(self.seq);
        text
    }
}

/// As one number, whose big-endian bytes are the id's form in an RDB file.
impl From<StreamId> for u128 {
    fn from(id: StreamId) -> Self {
        Self::from(id.ms) << 64 | Self::from(id.seq)
    }
}

impl From<u128> for StreamId {
    fn from(number: u128) -> Self {
        Self::new((number >> 64) as u64, number as u64)
    }
}

/// An id in writing: two numbers of up to 20 digits and a dash.
pub struct IdText {
    bytes: [u8; 41],
    len: usize,
}

impl IdText {
    fn push(&mut self, number: u64) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number).as_bytes();
        self.bytes[self.len..][..digits.len()].copy_from_slice(digits);
        self.len += digits.len();
    }
}

impl Deref for IdText {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}
