//! Redis's compact forms other than the listpack. They are only ever read.

use super::Result;
use super::cursor::Cursor;
use crate::data::types::packed::Element;

const END: u8 = 0xFF;
/// Stands for a length too large for one byte, which follows in four.
const LONG: u8 = 0xFE;

/// Sorted integers of one width.
pub fn intset(bytes: &[u8]) -> Result<Vec<Element<'_>>> {
    let mut cursor = Cursor::new(bytes, "an integer set is malformed");
    let (width, count) = (cursor.unsigned(4)?, cursor.unsigned(4)?);
    cursor.require(matches!(width, 2 | 4 | 8) && cursor.left() == width * count)?;
    (0..count).map(|_| cursor.signed(width).map(Element::Int)).collect()
}

/// The listpack's forerunner, written up to Redis 6.2.
pub fn ziplist(bytes: &[u8]) -> Result<Vec<Element<'_>>> {
    let mut cursor = Cursor::new(bytes, "a ziplist is malformed");
    let (size, _last_offset, count) = (cursor.unsigned(4)?, cursor.take(4)?, cursor.unsigned(2)?);
    let (mut elements, mut previous_len) = (Vec::new(), 0);
    loop {
        let before = cursor.left();
        let Some(stated_len) = length(&mut cursor)? else { break };
        cursor.require(stated_len == previous_len)?;
        elements.push(match cursor.byte()? {
            tag @ ..0xC0 => {
                let (high, more) = if tag < 0x80 { (tag & 0x3F, tag >> 6) } else { (0, 4) };
                let big_endian = cursor.take(more.into())?.iter();
                let len = big_endian.fold(high.into(), |len, &byte| len << 8 | usize::from(byte));
                Element::new(cursor.take(len)?)
            }
            0xFE => Element::Int(cursor.signed(1)?),
            0xC0 => Element::Int(cursor.signed(2)?),
            0xF0 => Element::Int(cursor.signed(3)?),
            0xD0 => Element::Int(cursor.signed(4)?),
            0xE0 => Element::Int(cursor.signed(8)?),
            tag @ 0xF1..0xFE => Element::Int((tag - 0xF1).into()),
            _ => return Err(cursor.malformed()),
        });
        previous_len = before - cursor.left();
    }
    let is_counted = count == elements.len() || count == usize::from(u16::MAX);
    cursor.require(cursor.left() == 0 && size == bytes.len() && is_counted)?;
    Ok(elements)
}

/// Fields and values, as Redis 2.4 wrote small hashes.
pub fn zipmap(bytes: &[u8]) -> Result<Vec<Element<'_>>> {
    let mut cursor = Cursor::new(bytes, "a zipmap is malformed");
    let (_count, mut elements) = (cursor.byte()?, Vec::new());
    while let Some(field_len) = length(&mut cursor)? {
        elements.push(Element::new(cursor.take(field_len)?));
        let value_len = length(&mut cursor)?.ok_or(cursor.malformed())?;
        let padding = cursor.byte()?;
        elements.push(Element::new(cursor.take(value_len)?));
        cursor.take(padding.into())?;
    }
    cursor.require(cursor.left() == 0)?;
    Ok(elements)
}

/// `None` at the end mark.
fn length(cursor: &mut Cursor) -> Result<Option<usize>> {
    match cursor.byte()? {
        END => Ok(None),
        LONG => cursor.unsigned(4).map(Some),
        short => Ok(Some(short.into())),
    }
}
