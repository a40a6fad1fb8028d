//! One element of a packed buffer.
//!
//! Invariant: a string has exactly one encoding, so a search compares bytes and decodes nothing.
//!
//! | Tag | What follows |
//! |---|---|
//! | `0nnnnnnn` | a string of `n` bytes |
//! | `10nnnnnn` | nothing: the integer `n` |
//! | `110nnnnn` | the low byte of a 13-bit integer |
//! | `1110_0nnn` | a signed integer of `n + 1` bytes |
//! | `1111_0nnn` | a length of `n + 1` bytes, then that string |
//!
//! To be read backwards, an element of more than one byte is followed by a trailer: its length
//! bytes, if it has any, and then its tag again.

use std::ops::Deref;

use shardwell_resp::parse_int;

const TINY_INT: u8 = 0x80;
const SMALL_INT: u8 = 0xC0;
const WIDE_INT: u8 = 0xE0;
const LONG_STRING: u8 = 0xF0;

/// The longest spelling of an integer.
const MAX_DIGITS: usize = 20;

/// A byte string as it is stored: an integer if it is the usual spelling of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Element<'a> {
    Bytes(&'a [u8]),
    Int(i64),
}

impl<'a> Element<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        match bytes.first() {
            Some(b'0'..=b'9' | b'-') => parse_int(bytes).map_or(Self::Bytes(bytes), Self::Int),
            _ => Self::Bytes(bytes),
        }
    }

    /// The string itself, with an integer spelled out on the stack.
    #[inline]
    pub fn item(self) -> Item<'a> {
        match self {
            Self::Bytes(bytes) => bytes.into(),
            Self::Int(value) => {
                let mut buffer = itoa::Buffer::new();
                let text = buffer.format(value).as_bytes();
                let mut digits = [0; MAX_DIGITS];
                digits[..text.len()].copy_from_slice(text);
                Item(Text::Digits(digits, text.len() as u8))
            }
        }
    }

    pub fn is_longer_than(self, limit: usize) -> bool {
        match self {
            Self::Bytes(bytes) => bytes.len() > limit,
            Self::Int(_) => limit < MAX_DIGITS && self.item().len() > limit,
        }
    }

    /// The bytes that it takes up, without a trailer.
    pub fn size(&self) -> usize {
        let head = self.needle();
        head.len + head.string.len()
    }

    /// The bytes that it takes up in a [`PackedDeque`](super::PackedDeque).
    pub fn size_in_deque(&self) -> usize {
        let head = self.needle();
        head.len + head.string.len() + trailer_size(head.bytes[0])
    }

    /// Its encoded form.
    #[inline]
    pub(super) fn needle(&self) -> Needle<'a> {
        let (tag, number, width, string) = match *self {
            Self::Bytes(string) if string.len() < 0x80 => (string.len() as u8, 0, 0, string),
            Self::Bytes(string) => {
                let width = string.len().ilog2() as u8 / 8 + 1;
                (LONG_STRING + width - 1, string.len() as i64, width, string)
            }
            Self::Int(value @ 0..0x40) => (TINY_INT + value as u8, 0, 0, &[][..]),
            Self::Int(value @ 0x40..0x2000) => (SMALL_INT + (value >> 8) as u8, value, 1, &[][..]),
            Self::Int(value) => {
                let width = int_width(value);
                (WIDE_INT + width - 1, value, width, &[][..])
            }
        };
        let mut bytes = [tag; 9];
        bytes[1..].copy_from_slice(&number.to_le_bytes());
        Needle { bytes, len: 1 + usize::from(width), string }
    }

    /// Encodes it at the start of `out` and returns its size.
    #[inline]
    pub(super) fn write(&self, out: &mut [u8]) -> usize {
        let Needle { bytes, len, string } = self.needle();
        out[0] = bytes[0];
        if len > 1 {
            out[1..len].copy_from_slice(&bytes[1..len]);
        }
        out[len..len + string.len()].copy_from_slice(string);
        len + string.len()
    }

    /// Encodes it with its trailer into exactly [`Self::size_in_deque`] bytes.
    #[inline]
    pub(super) fn write_with_trailer(&self, out: &mut [u8]) {
        let size = self.write(out);
        if out[0] >= LONG_STRING {
            out.copy_within(1..=width(out[0]), size);
        }
        out[out.len() - 1] = out[0];
    }

    /// The element at the start of `bytes`, and its size.
    #[inline]
    pub(super) fn read(bytes: &'a [u8]) -> (Self, usize) {
        let (tag, size) = (bytes[0], size_at(bytes));
        let element = match tag {
            ..TINY_INT => Self::Bytes(&bytes[1..size]),
            TINY_INT..SMALL_INT => Self::Int(i64::from(tag - TINY_INT)),
            SMALL_INT..WIDE_INT => Self::Int(i64::from(tag - SMALL_INT) << 8 | i64::from(bytes[1])),
            WIDE_INT..LONG_STRING => Self::Int(read_int(&bytes[1..size])),
            LONG_STRING.. => Self::Bytes(&bytes[1 + width(tag)..size]),
        };
        (element, size)
    }
}

/// An encoded element, in two pieces.
pub(super) struct Needle<'a> {
    bytes: [u8; 9],
    len: usize,
    string: &'a [u8],
}

impl Needle<'_> {
    /// Whether this is the element at the start of `bytes`.
    #[inline]
    pub(super) fn starts(&self, bytes: &[u8]) -> bool {
        let size = self.len + self.string.len();
        // Neighbours tend to share a prefix, so the last byte rejects most of them.
        let last = self.string.last().unwrap_or(&self.bytes[self.len - 1]);
        bytes[0] == self.bytes[0]
            && bytes.get(size - 1) == Some(last)
            && (self.len == 1 || bytes[..self.len] == self.bytes[..self.len])
            && bytes[self.len..size] == *self.string
    }
}

/// The size of the element at the start of `bytes`, without a trailer.
#[inline]
pub(super) fn size_at(bytes: &[u8]) -> usize {
    size_from(bytes[0], |width| &bytes[1..=width])
}

/// The size of the element that ends `bytes`, with its trailer.
#[inline]
pub(super) fn size_before(bytes: &[u8]) -> usize {
    let last = bytes.len() - 1;
    size_from(bytes[last], |width| &bytes[last - width..last]) + trailer_size(bytes[last])
}

#[inline]
fn size_from<'a>(tag: u8, length_bytes: impl FnOnce(usize) -> &'a [u8]) -> usize {
    match tag {
        ..TINY_INT => 1 + usize::from(tag),
        TINY_INT..SMALL_INT => 1,
        SMALL_INT..WIDE_INT => 2,
        WIDE_INT..LONG_STRING => 1 + width(tag),
        LONG_STRING.. => 1 + width(tag) + number(length_bytes(width(tag))) as usize,
    }
}

#[inline]
pub(super) fn trailer_size(tag: u8) -> usize {
    match tag {
        0 | TINY_INT..SMALL_INT => 0,
        LONG_STRING.. => 1 + width(tag),
        _ => 1,
    }
}

fn width(tag: u8) -> usize {
    usize::from(tag & 7) + 1
}

/// The fewest bytes that hold `value` with its sign.
pub fn int_width(value: i64) -> u8 {
    (64 - (value ^ (value >> 63)).leading_zeros()) as u8 / 8 + 1
}

/// A signed integer of one to eight bytes.
#[inline]
pub fn read_int(little_endian: &[u8]) -> i64 {
    let unused = 64 - 8 * little_endian.len();
    (number(little_endian) << unused) as i64 >> unused
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// A byte string lent by a collection, without allocation. It derefs to `[u8]`.
#[derive(Clone, Copy, Debug)]
pub struct Item<'a>(Text<'a>);

#[derive(Clone, Copy, Debug)]
enum Text<'a> {
    Borrowed(&'a [u8]),
    Digits([u8; MAX_DIGITS], u8),
}

impl<'a> Item<'a> {
    /// Unlike the bytes that it derefs to, this lives as long as the collection is borrowed.
    pub fn element(self) -> Element<'a> {
        match self.0 {
            Text::Borrowed(bytes) => Element::new(bytes),
            Text::Digits(..) => Element::Int(parse_int(&self).unwrap_or_default()),
        }
    }
}

impl<'a> From<&'a [u8]> for Item<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self(Text::Borrowed(bytes))
    }
}

impl AsRef<[u8]> for Item<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Deref for Item<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Text::Borrowed(bytes) => bytes,
            Text::Digits(digits, len) => &digits[..usize::from(*len)],
        }
    }
}
