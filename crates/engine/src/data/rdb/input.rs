//! Reads RDB's lengths and strings from a stream.
//!
//! Invariant: memory is taken only for bytes that have arrived, never for a declared length.

use super::{Error, Result, lzf};
use crc_fast::{CrcAlgorithm, Digest};
use std::io::{self, Read};

/// A buffered source that knows its offset and the checksum of what was consumed.
pub struct Input<'a> {
    source: &'a mut dyn Read,
    buffer: Vec<u8>,
    /// `buffer[at..end]` is unread.
    at: usize,
    end: usize,
    /// The count and checksum of the bytes before the buffer.
    passed: u64,
    digest: Digest,
    compressed: Vec<u8>,
}

/// The first bytes of a string: a length, or the number of a special form.
enum Prefix {
    Length(u64),
    Special(u8),
}

impl<'a> Input<'a> {
    pub fn new(source: &'a mut dyn Read, buffer_bytes: usize) -> Self {
        Self {
            source,
            buffer: vec![0; buffer_bytes.max(16)],
            at: 0,
            end: 0,
            passed: 0,
            digest: Digest::new(CrcAlgorithm::Crc64Redis),
            compressed: Vec::new(),
        }
    }

    /// How many bytes were consumed.
    pub fn offset(&self) -> u64 {
        self.passed + self.at as u64
    }

    /// The checksum of the bytes consumed.
    pub fn checksum(&self) -> u64 {
        let mut digest = self.digest;
        digest.update(&self.buffer[..self.at]);
        digest.finalize()
    }

    /// Whether the unread bytes start with `prefix`, of at most 16 bytes.
    pub fn starts_with(&mut self, prefix: &[u8]) -> Result<bool> {
        while self.end - self.at < prefix.len() && self.refill()? {}
        Ok(self.buffer[self.at..self.end].starts_with(prefix))
    }

    /// The unread bytes that have arrived.
    pub fn buffered(&self) -> &[u8] {
        &self.buffer[self.at..self.end]
    }

    /// Passes over `count` of the buffered bytes.
    pub fn consume(&mut self, count: usize) {
        self.at = self.end.min(self.at + count);
    }

    #[cold]
    fn refill(&mut self) -> io::Result<bool> {
        self.digest.update(&self.buffer[..self.at]);
        self.buffer.copy_within(self.at..self.end, 0);
        self.passed += self.at as u64;
        (self.at, self.end) = (0, self.end - self.at);
        loop {
            match self.source.read(&mut self.buffer[self.end..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                count => {
                    let count = count?;
                    self.end += count;
                    return Ok(count > 0);
                }
            }
        }
    }

    /// Takes the next few bytes: at most 16.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        loop {
            if let Some(bytes) = self.buffer[self.at..self.end].first_chunk() {
                self.at += N;
                return Ok(*bytes);
            }
            if !self.refill()? {
                return Err(Error::Truncated);
            }
        }
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    /// A time in milliseconds.
    pub fn time(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    #[inline]
    fn prefix(&mut self) -> Result<Prefix> {
        Ok(match self.byte()? {
            first @ ..0x40 => Prefix::Length(first.into()),
            first @ 0x40..0x80 => {
                Prefix::Length(u16::from_be_bytes([first & 0x3F, self.byte()?]).into())
            }
            0x80 => Prefix::Length(u32::from_be_bytes(self.array()?).into()),
            0x81 => Prefix::Length(u64::from_be_bytes(self.array()?)),
            first @ 0xC0.. => Prefix::Special(first & 0x3F),
            _ => return Err(Error::Damaged("a length is malformed")),
        })
    }

    /// A length, count or other unsigned number.
    pub fn number(&mut self) -> Result<u64> {
        match self.prefix()? {
            Prefix::Length(number) => Ok(number),
            Prefix::Special(_) => Err(Error::Damaged("a string stands where a number should")),
        }
    }

    /// Replaces `out` with the next `len` bytes.
    #[inline]
    pub(super) fn bytes_into(&mut self, mut len: u64, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        loop {
            let count = len.min((self.end - self.at) as u64) as usize;
            out.extend_from_slice(&self.buffer[self.at..self.at + count]);
            self.at += count;
            len -= count as u64;
            if len == 0 {
                return Ok(());
            }
            if !self.refill()? {
                return Err(Error::Truncated);
            }
        }
    }

    /// Replaces `out` with the next string.
    pub fn string_into(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let int = match self.prefix()? {
            Prefix::Length(len) => return self.bytes_into(len, out),
            Prefix::Special(0) => i8::from_le_bytes(self.array()?).into(),
            Prefix::Special(1) => i16::from_le_bytes(self.array()?).into(),
            Prefix::Special(2) => i32::from_le_bytes(self.array()?),
            Prefix::Special(3) => return self.decompress_into(out),
            Prefix::Special(_) => return Err(Error::Damaged("a string has an unknown form")),
        };
        out.clear();
        out.extend_from_slice(itoa::Buffer::new().format(int).as_bytes());
        Ok(())
    }

    pub fn string(&mut self) -> Result<Vec<u8>> {
        let mut string = Vec::new();
        self.string_into(&mut string)?;
        Ok(string)
    }

    fn decompress_into(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let (compressed_len, len) = (self.number()?, self.number()?);
        let mut compressed = std::mem::take(&mut self.compressed);
        self.bytes_into(compressed_len, &mut compressed)?;
        lzf::decompress(&compressed, len as usize, out)?;
        self.compressed = compressed;
        Ok(())
    }
}

/// Gives what follows the RDB data, such as the commands of an append-only file.
impl Read for Input<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.at == self.end {
            self.refill()?;
        }
        let count = (&self.buffer[self.at..self.end]).read(out)?;
        self.at += count;
        Ok(count)
    }
}
