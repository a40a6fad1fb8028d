//! Writes RDB's lengths and strings into a buffer.

use super::Version;
use super::lzf::Compressor;
use shardwell_resp::parse_int;

/// Shorter strings are not worth compressing.
const COMPRESS_FROM_BYTES: usize = 21;

pub struct Output {
    pub bytes: Vec<u8>,
    /// The newest version that the reader is known to load. A stream's bookkeeping that it has no
    /// place for is left out, rather than cost it the whole file. Data is never left out.
    pub reader: Version,
    compressor: Option<Compressor>,
    compressed: Vec<u8>,
    unseen_effort: usize,
}

impl Output {
    pub fn new(compress: bool) -> Self {
        let compressor = compress.then(Compressor::default);
        let (bytes, compressed) = (Vec::new(), Vec::new());
        Self { bytes, reader: Version::NEWEST, compressor, compressed, unseen_effort: 0 }
    }

    /// A measure of the time spent: the bytes written, as if uncompressed, and a few per string.
    pub fn effort(&self) -> usize {
        self.bytes.len() + self.unseen_effort
    }

    /// Counts work on `elements` that the bytes written do not show.
    #[inline]
    pub fn spend(&mut self, elements: usize) {
        self.unseen_effort += 16 * elements;
    }

    pub fn byte(&mut self, byte: u8) {
        self.bytes.push(byte);
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// A time in milliseconds.
    pub fn time(&mut self, ms: i64) {
        self.raw(&ms.to_le_bytes());
    }

    /// A length, count or other unsigned number.
    #[inline]
    pub fn number(&mut self, number: u64) {
        match number {
            ..0x40 => self.byte(number as u8),
            0x40..0x4000 => self.raw(&(number as u16 | 0x4000).to_be_bytes()),
            0x4000..=0xFFFF_FFFF => {
                self.byte(0x80);
                self.raw(&(number as u32).to_be_bytes());
            }
            _ => {
                self.byte(0x81);
                self.raw(&number.to_be_bytes());
            }
        }
    }

    pub fn count(&mut self, count: usize) {
        self.number(count as u64);
    }

    pub fn string(&mut self, string: &[u8]) {
        self.spend(1);
        if string.len() <= 11
            && let Some(int) = parse_int(string).and_then(|int| i32::try_from(int).ok())
        {
            return self.small_int(int);
        }
        if string.len() >= COMPRESS_FROM_BYTES
            && let Some(compressor) = &mut self.compressor
            && compressor.compress(string, &mut self.compressed)
        {
            self.unseen_effort += string.len() - self.compressed.len();
            self.byte(0xC3);
            self.count(self.compressed.len());
            self.count(string.len());
            return self.bytes.extend_from_slice(&self.compressed);
        }
        self.count(string.len());
        self.raw(string);
    }

    fn small_int(&mut self, int: i32) {
        let [a, b, c, d] = int.to_le_bytes();
        match int {
            -0x80..0x80 => self.raw(&[0xC0, a]),
            -0x8000..0x8000 => self.raw(&[0xC1, a, b]),
            _ => self.raw(&[0xC2, a, b, c, d]),
        }
    }
}
