//! Finds where records end without decoding them, so that other threads can decode them.
//!
//! It knows only the encodings that are nothing but counts and strings, and checks nothing.

use super::{opcode, tag};

/// The length of the key's record at the start of `bytes`. `None` if there is anything else, or not
/// all of it.
#[inline]
pub fn record_len(bytes: &[u8]) -> Option<usize> {
    let mut rest = Rest(bytes);
    let tag = loop {
        match rest.byte()? {
            opcode::DEADLINE_MS => rest.skip(8)?,
            opcode::FREQUENCY => rest.skip(1)?,
            opcode::IDLE => _ = rest.number()?,
            tag => break tag,
        }
    };
    let element: fn(&mut Rest) -> Option<()> = match tag {
        tag::STRING
        | tag::HASH_ZIPMAP..=tag::HASH_ZIPLIST
        | tag::HASH_LISTPACK
        | tag::ZSET_LISTPACK
        | tag::SET_LISTPACK => {
            rest.string()?;
            rest.string()?;
            return Some(bytes.len() - rest.0.len());
        }
        tag::LIST | tag::SET | tag::LIST_ZIPLISTS => |rest| rest.string(),
        tag::HASH => |rest| rest.string().and_then(|()| rest.string()),
        tag::ZSET => |rest| rest.string().and_then(|()| rest.skip(8)),
        tag::LIST_LISTPACKS => |rest| rest.number().and_then(|_| rest.string()),
        _ => return None,
    };
    rest.string()?;
    // Each element takes a byte at least.
    let count = rest.number().filter(|count| *count <= rest.0.len() as u64)?;
    (0..count).try_for_each(|_| element(&mut rest))?;
    Some(bytes.len() - rest.0.len())
}

struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn skip(&mut self, count: u64) -> Option<()> {
        self.0.split_off(..count as usize).map(drop)
    }

    fn number(&mut self) -> Option<u64> {
        match self.byte()? {
            first @ ..0x40 => Some(first.into()),
            first @ 0x40..0x80 => Some(u16::from_be_bytes([first & 0x3F, self.byte()?]).into()),
            0x80 => Some(u32::from_be_bytes(self.0.split_off(..4)?.try_into().ok()?).into()),
            _ => None,
        }
    }

    #[inline]
    fn string(&mut self) -> Option<()> {
        let len = match *self.0.first()? {
            integer @ 0xC0..=0xC2 => 1 + (1 << (integer & 3)),
            0xC3 => {
                self.skip(1)?;
                let compressed_len = self.number()?;
                self.number().map(|_| compressed_len)?
            }
            _ => self.number()?,
        };
        self.skip(len)
    }
}
