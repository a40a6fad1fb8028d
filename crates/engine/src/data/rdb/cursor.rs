//! Checked reads of the compact forms that an RDB string can hold.

use super::{Error, Result};

pub struct Cursor<'a> {
    rest: &'a [u8],
    complaint: &'static str,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], complaint: &'static str) -> Self {
        Self { rest: bytes, complaint }
    }

    pub fn malformed(&self) -> Error {
        Error::Damaged(self.complaint)
    }

    pub fn require(&self, condition: bool) -> Result<()> {
        if condition { Ok(()) } else { Err(self.malformed()) }
    }

    pub fn left(&self) -> usize {
        self.rest.len()
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| self.malformed())
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// A little-endian number of one to eight bytes.
    pub fn unsigned(&mut self, width: usize) -> Result<usize> {
        Ok(self.take(width)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    pub fn signed(&mut self, width: usize) -> Result<i64> {
        let unused = 64 - 8 * width;
        Ok((self.unsigned(width)? << unused) as i64 >> unused)
    }

    /// A string after its length of `width` bytes.
    pub fn prefixed(&mut self, width: usize) -> Result<&'a [u8]> {
        let len = self.unsigned(width)?;
        self.take(len)
    }
}
