//! Redis's listpack: a size, a count, then elements that each end with their own length.

use super::Result;
use super::cursor::Cursor;
use crate::data::types::packed::Element;

const END: u8 = 0xFF;
const HEADER_BYTES: usize = 6;

pub fn parse(bytes: &[u8]) -> Result<Vec<Element<'_>>> {
    let mut cursor = Cursor::new(bytes, "a listpack is malformed");
    let (size, count) = (cursor.unsigned(4)?, cursor.unsigned(2)?);
    let mut elements = Vec::with_capacity(count.min(bytes.len() / 2));
    loop {
        let before = cursor.left();
        elements.push(match cursor.byte()? {
            END => break,
            tag @ ..0x80 => Element::Int(tag.into()),
            tag @ 0x80..0xC0 => Element::new(cursor.take(usize::from(tag & 0x3F))?),
            tag @ 0xC0..0xE0 => {
                Element::Int((i16::from_be_bytes([tag, cursor.byte()?]) << 3 >> 3).into())
            }
            tag @ 0xE0..0xF0 => {
                let len = u16::from_be_bytes([tag & 0x0F, cursor.byte()?]);
                Element::new(cursor.take(len.into())?)
            }
            0xF0 => Element::new(cursor.prefixed(4)?),
            tag @ 0xF1..0xF4 => Element::Int(cursor.signed(usize::from(tag - 0xEF))?),
            0xF4 => Element::Int(cursor.signed(8)?),
            _ => return Err(cursor.malformed()),
        });
        let len = before - cursor.left();
        let trailer = cursor.take(trailer_bytes(len))?;
        cursor.require(trailer.iter().copied().eq(self::trailer(len)))?;
    }
    let is_counted = count == elements.len() || count == usize::from(u16::MAX);
    cursor.require(cursor.left() == 0 && size == bytes.len() && is_counted)?;
    Ok(elements)
}

/// The odd limits are the format's own.
fn trailer_bytes(len: usize) -> usize {
    1 + [128, 16_383, 2_097_151, 268_435_455].iter().filter(|&&limit| len >= limit).count()
}

/// An element's length in groups of seven bits, to be read backwards.
fn trailer(len: usize) -> impl Iterator<Item = u8> {
    let count = trailer_bytes(len);
    let group = move |index| (len >> (7 * (count - 1 - index))) as u8 & 0x7F;
    (0..count).map(move |index| group(index) | if index > 0 { 0x80 } else { 0 })
}

pub struct Builder {
    bytes: Vec<u8>,
    count: usize,
}

impl Default for Builder {
    fn default() -> Self {
        Self { bytes: vec![0; HEADER_BYTES], count: 0 }
    }
}

impl Builder {
    pub fn int(&mut self, int: i64) {
        self.push(Element::Int(int));
    }

    pub fn string(&mut self, string: &[u8]) {
        self.push(Element::new(string));
    }

    fn push(&mut self, element: Element) {
        let out = &mut self.bytes;
        let start = out.len();
        match element {
            Element::Int(int @ 0..0x80) => out.push(int as u8),
            Element::Int(int @ -0x1000..0x1000) => {
                out.extend((int as u16 & 0x1FFF | 0xC000).to_be_bytes());
            }
            Element::Int(int) => {
                let (tag, width) = match int {
                    -0x8000..0x8000 => (0xF1, 2),
                    -0x80_0000..0x80_0000 => (0xF2, 3),
                    -0x8000_0000..0x8000_0000 => (0xF3, 4),
                    _ => (0xF4, 8),
                };
                out.push(tag);
                out.extend(&int.to_le_bytes()[..width]);
            }
            Element::Bytes(string) => {
                match string.len() {
                    len @ ..0x40 => out.push(0x80 | len as u8),
                    len @ 0x40..0x1000 => out.extend((0xE000 | len as u16).to_be_bytes()),
                    len => out.extend([0xF0].into_iter().chain((len as u32).to_le_bytes())),
                }
                out.extend_from_slice(string);
            }
        }
        out.extend(trailer(out.len() - start));
        self.count += 1;
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.push(END);
        let (size, count) = (self.bytes.len() as u32, self.count.try_into().unwrap_or(u16::MAX));
        self.bytes[..4].copy_from_slice(&size.to_le_bytes());
        self.bytes[4..HEADER_BYTES].copy_from_slice(&count.to_le_bytes());
        self.bytes
    }
}
