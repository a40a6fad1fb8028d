//! Hash tags, and the slots by which a cluster divides its keys.

use crc::{CRC_16_XMODEM, Crc, Table};

pub const SLOTS: usize = 16384;

static CRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);
/// Multiplying by the first deals any range of slots out evenly, and the second undoes that.
const SCATTER: [u16; 2] = [10125, 13125];

#[inline(never)]
pub fn key_slot(key: &[u8]) -> u16 {
    CRC.checksum(tag_of(key).unwrap_or(key)) % SLOTS as u16
}

/// The text between the first `{` and the next `}`, unless that is empty.
#[inline]
pub(crate) fn tag_of(key: &[u8]) -> Option<&[u8]> {
    if surely_has_no_tag(key) {
        return None;
    }
    let rest = &key[key.iter().position(|byte| *byte == b'{')? + 1..];
    Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

/// Most keys are short and have no tag, which two or three words show sooner than a call would.
#[inline(always)]
pub(crate) fn surely_has_no_tag(key: &[u8]) -> bool {
    const ONES: u64 = u64::MAX / 255;
    let has_brace = |word: &[u8; 8]| {
        let difference = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'{'));
        difference.wrapping_sub(ONES) & !difference & ONES << 7 != 0
    };
    let (Some(first), Some(last)) = (key.first_chunk(), key.last_chunk()) else { return false };
    !(has_brace(first) | has_brace(last))
        && (key.len() <= 16 || !key[8..].as_chunks().0.iter().any(has_brace))
}

/// The low 16 bits of the hashes of a slot's keys, on a cluster node.
#[inline]
pub(crate) fn slot_bits(slot: u16) -> u64 {
    (slot.wrapping_mul(SCATTER[0]) << 2).into()
}

#[inline]
pub(crate) fn slot_of(hash: u64) -> u16 {
    (hash as u16 >> 2).wrapping_mul(SCATTER[1]) % SLOTS as u16
}
